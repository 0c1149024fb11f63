"""What is audited: a column of scores, one of our own models, or a model trained elsewhere."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import narwhals as nw
import numpy as np

from cohortveil.arrays import BoolArray, FloatArray
from cohortveil.attacks.target import Predict, Refit, Scored
from cohortveil.data.coding import source_columns
from cohortveil.data.cohort import Cohort
from cohortveil.data.load import read_table
from cohortveil.errors import InputError
from cohortveil.jobs.audit.records import AuditInput
from cohortveil.jobs.train import refit
from cohortveil.learn.contents import Orders, Search
from cohortveil.learn.export.model_file import own_model
from cohortveil.learn.model import Model, require_same_outcome
from cohortveil.learn.scoring import coded_records, predict_records
from cohortveil.outcomes.task import Truth
from cohortveil.privacy.guarantee import Guarantee

_REPRODUCED = 1e-3
"""The mean difference in risk below which a refit on the members is the model itself."""


@dataclass(frozen=True, eq=False)
class AuditedModel:
    kind: str
    cohort: Cohort
    """The records in the form that `predict` and `refit` take."""
    scored: Scored
    predict: Predict | None = None
    refit: Refit | None = None
    guessed_recipe: bool = False
    columns: tuple[str, ...] = ()
    """What the model reads."""
    guarantee: Guarantee | None = None
    inspect: Callable[[Orders, Search], None] | None = None


def from_scores(records: AuditInput, members: BoolArray, score: str) -> AuditedModel:
    return AuditedModel("scores", records.cohort, Scored(members, records.scores(score)))


def from_model(
    records: AuditInput, members: BoolArray, model: Any, module: str | None
) -> AuditedModel:
    if isinstance(model, str | PathLike):
        model = own_model(path := Path(model).expanduser(), module) or path
    if isinstance(model, Model):
        require_same_outcome(model, records.outcome)
        return _from_own(records.for_model(model.head.support), members, model)
    support = getattr(model, "classes_", getattr(model, "horizons", None))
    return _from_external(records.for_model(support), members, model)


def _from_own(records: AuditInput, members: BoolArray, model: Model) -> AuditedModel:
    """It reads raw cells as `predict` does, whatever this study declares of them."""
    from cohortveil.learn.external.cells import Verbatim

    columns = tuple(source_columns(model.columns))
    text = read_table(records.source, columns, records.data, records.outcome)
    verbatim = Verbatim.of(records.cohort, text)

    def predict(queries: Cohort) -> FloatArray:
        return records.outcome.aligned(
            predict_records(model, verbatim.cells(queries)), model.head.support
        )

    def refit_own(cohort: Cohort, seed: int) -> Predict:
        fields = {name: cohort.fields[name] for name in model.inputs}
        inputs = replace(cohort, fields=fields).generalized(model.levels)
        return refit(model.recipe, model.unit, inputs, seed)

    def inspect(orders: Orders, search: Search) -> None:
        truth = Truth.of(records.cohort)[members]
        model.inspect(truth.given_to(coded_records(model, text.filter(members))), orders, search)

    declared = {name: field.column.type for name, field in records.cohort.fields.items()}
    alike = all(declared.get(name) == column.type for name, column in model.columns.items())
    return AuditedModel(
        "cohortveil",
        verbatim.cohort,
        Scored(members, predict(verbatim.cohort)),
        predict,
        refit_own if alike else None,
        columns=tuple(model.inputs),
        guarantee=None if model.seeded else model.guarantee,
        inspect=inspect,
    )


def _from_external(records: AuditInput, members: BoolArray, model: Any) -> AuditedModel:
    # These bring in pandas, of which an audit of scores has no need.
    from cohortveil.learn.external.adapt import adapt
    from cohortveil.learn.external.cells import Verbatim, read_cells
    from cohortveil.learn.external.contents.categories import flag_columns
    from cohortveil.learn.external.model import Risks, checked_risks

    external, cohort = adapt(model, records.outcome), records.cohort
    inputs = {name: cohort.fields[name].column for name in cohort.inputs}
    columns = external.columns or tuple(source_columns(inputs))
    cells = read_cells(external, columns, members, records.source, records.data, records.outcome)
    verbatim = Verbatim.of(cohort, cells)

    def answers(risks: Risks, queries: Cohort) -> FloatArray:
        return checked_risks(risks, verbatim.cells(queries))

    def refit_external(training: Cohort, seed: int) -> Predict:
        return partial(
            answers, external.refitted(verbatim.cells(training), Truth.of(training), seed)
        )

    def inspect(orders: Orders, search: Search) -> None:
        frame = nw.from_native(verbatim.cells(verbatim.cohort.take(members)), eager_only=True)
        columns = (it[orders(place)] for place, it in enumerate(frame.iter_columns()))
        own = frame.with_columns(map(nw.maybe_reset_index, columns)).to_native()
        if external.columns:
            flag_columns(own, search)
        external.inspect(own, search)

    # A PrivateClassifier on its own stores nothing but what its guarantee covers.
    is_ours = isinstance(getattr(model, "model_", None), Model) and not model.model_.seeded
    guarantee = model.guarantee_ if is_ours else None
    scored = Scored(members, answers(external.risks, verbatim.cohort))
    guessed = external.guessed_recipe
    if guessed:
        with suppress(InputError):  # then surrogates will stand in
            again = refit_external(verbatim.cohort.take(members), 0)(verbatim.cohort)
            guessed = bool(np.abs(again - scored.answers).mean() > _REPRODUCED)
    return AuditedModel(
        external.kind,
        verbatim.cohort,
        scored,
        partial(answers, external.risks),
        refit_external if external.refit else None,
        guessed,
        columns,
        guarantee=guarantee,
        inspect=(lambda *_: None) if guarantee else inspect,
    )
