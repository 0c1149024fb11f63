"""What a strategy makes of a cohort."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import narwhals as nw
import numpy as np

from cohortveil.arrays import BoolArray, FloatArray
from cohortveil.data.cohort import LABEL, PATIENT, Cohort
from cohortveil.data.engine import RECORDS, Frame, count, fetched, pinned, tallied
from cohortveil.data.schema import Level
from cohortveil.data.spelling import OTHER_LABEL
from cohortveil.deid.classes import KEPT, ORIGIN, Sizes, classified, kept_records
from cohortveil.deid.criteria.disclosure import Secret
from cohortveil.deid.criteria.requirement import Requirement
from cohortveil.deid.loss import Scores, column_weights, discernibility, entropy_loss, loss
from cohortveil.deid.recode.recoder import RareValues, Recoded, Recoder, Step, size_of
from cohortveil.deid.strategy import Strategy

FEATURE_WEIGHT = 0.25


@dataclass(frozen=True, eq=False)
class Plan:
    """All that is settled of a release before any search."""

    recoder: Recoder
    """Its source has the released columns only, and as quasi-identifiers all that k covers."""
    requirement: Requirement
    secrets: tuple[Secret, ...]
    restating: Mapping[str, tuple[str, ...]]
    """The released columns that restate quasi-identifiers, and which."""
    source: Cohort
    """Every declared column, as it was read."""

    def weights(self, names: Sequence[str]) -> FloatArray:
        """A feature that k covers counts less than a quasi-identifier, which it may only repeat."""
        features = dict.fromkeys(self.source.named("feature"), FEATURE_WEIGHT)
        return column_weights(names, features | self.recoder.strategy.weights)


@dataclass(frozen=True, eq=False)
class Release:
    plan: Plan
    recoded: Recoded
    marked: Frame
    """The rows of `cohort`, with `CLASS`, `KEPT`, and the `ORIGIN` of each column that changed."""
    uncovered: bool = False
    """Whether k was reached without the restating columns, since that would remove too much."""

    @classmethod
    def of(cls, plan: Plan, recoded: Recoded, ignored: tuple[str, ...] = ()) -> "Release":
        """Suppression pays no heed to the `ignored` columns, but they still count toward k."""
        cohort, requirement = recoded.cohort, plan.requirement
        quasi = cohort.named("quasi")
        frame = classified(cohort, [name for name in quasi if name not in ignored])
        frame = pinned(frame.with_columns(_is_common(plan, recoded).alias(KEPT)))
        cohort = replace(cohort, frame=_codes_only(frame, cohort))
        marked = (replace(requirement, restating={}) if ignored else requirement).marked(frame)
        if ignored:
            marked = pinned(classified(replace(cohort, frame=marked), quasi))
        return cls(plan, replace(recoded, cohort=cohort), marked, bool(ignored))

    @property
    def strategy(self) -> Strategy:
        return self.plan.recoder.strategy

    @property
    def requirement(self) -> Requirement:
        return self.plan.requirement

    @property
    def cohort(self) -> Cohort:
        """Every source record in the source's order, recoded, whether it is released or not."""
        return self.recoded.cohort

    @property
    def known_columns(self) -> tuple[str, ...]:
        """What k counts: the quasi-identifiers, and the columns that restate them."""
        return (*self.cohort.named("quasi"), *self.requirement.restating)

    @property
    def kept(self) -> BoolArray:
        return fetched(self.marked.select(KEPT))[KEPT].to_numpy()

    @cached_property
    def kept_rows(self) -> Frame:
        return kept_records(self.marked)

    @cached_property
    def released(self) -> Cohort:
        return replace(self.cohort, frame=_codes_only(self.kept_rows, self.cohort))

    @property
    def before(self) -> Cohort:
        """The released columns of every source record as they were read, with `KEPT`."""
        source = self.plan.source.only(self.cohort.fields)
        was = (nw.col(self.origin(name)).alias(name) for name in source.frame.columns)
        return replace(source, frame=self.marked.select(*was, KEPT))

    def origin(self, name: str) -> str:
        """The column of `marked` that holds a released column's codes in the source."""
        return ORIGIN + name if ORIGIN + name in self.marked.columns else name

    def for_models(self) -> Cohort:
        """`cohort` in memory, with the columns that were kept back, at the strategy's levels."""
        source, ours = self.plan.source, self.cohort
        rest = source.only([name for name in source.fields if name not in ours.fields])
        recoder = replace(self.plan.recoder, source=rest)
        rest = recoder.at(recoder.fixed_steps).cohort
        recoded = {**ours.fields, **rest.fields}
        fields = {it: replace(recoded[it], column=source.fields[it].column) for it in source.fields}
        table = rest.table.with_columns(ours.table[name] for name in ours.fields)
        return replace(source, frame=nw.from_native(table[source.frame.columns]), fields=fields)

    @cached_property
    def source_records(self) -> int:
        return count(self.marked)

    @cached_property
    def suppressed_records(self) -> int:
        return self.source_records - count(self.kept_rows)

    @property
    def levels(self) -> Mapping[str, Level]:
        """The level of each column that has one level for all of its records."""
        fields = self.cohort.fields
        return {name: field.level for name, field in fields.items() if field.level is not None}

    @property
    def local_columns(self) -> list[str]:
        """The columns whose level differs from record to record."""
        return [name for name, steps in self.recoded.steps.items() if len(steps) > 1]

    @property
    def rare(self) -> dict[str, RareValues]:
        """What became of the rare values of each column that has some."""
        steps = self.recoded.steps
        return {name: how for name in steps if (how := steps[name][0].rare)}

    @property
    def hides_all(self) -> bool:
        quasi = self.cohort.named("quasi")
        return bool(quasi) and all(self.cohort.fields[name].blanks.all() for name in quasi)

    @property
    def optimal(self) -> bool | None:
        """Whether a global search proved its levels the best. None if there was none."""
        return self.recoded.optimal

    @property
    def depends_on_data(self) -> bool:
        """Whether one patient's records can change what is released of the others."""
        strategy = self.strategy
        pools_years = strategy.safe_harbor and any(
            field.column.type == "date" for field in self.plan.source.fields.values()
        )
        return bool(strategy.suppresses or strategy.group_rare or pools_years)

    @property
    def reusable(self) -> Strategy:
        """The strategy with the chosen levels. A local search has none, and stays a search."""
        if self.strategy.search == "global":
            return self.strategy.with_levels({**self.strategy.generalize, **self.levels})
        return self.strategy

    @cached_property
    def loss(self) -> float:
        costs = self._summed(lambda name, step: step.costs) + self.suppressed_records
        return loss(costs / self.source_records, self._weights)

    @cached_property
    def bits(self) -> FloatArray:
        """What each quasi-identifier still tells of an average source record."""
        return self._summed(self.plan.recoder.bits) / self.source_records

    @property
    def scores(self) -> Scores:
        by_entropy = self.strategy.objective == "entropy"
        lost = entropy_loss(self.bits, self._weights) if by_entropy else self.loss
        return Scores(self.suppressed_records, lost, self.discernibility)

    @property
    def discernibility(self) -> float:
        sizes = Sizes.of(self.kept_rows, per_patient=False)
        return discernibility(sizes.lengths, sizes.classes, self.source_records)

    @property
    def _weights(self) -> FloatArray:
        return self.plan.weights(self.cohort.named("quasi"))

    def _summed(self, figure: Callable[[str, Step], FloatArray]) -> FloatArray:
        """For each quasi-identifier, a figure of its labels summed over the released records."""
        sums = []
        for name in self.cohort.named("quasi"):
            used = fetched(tallied(self.kept_rows, name)).sort(name)
            by_label = self.recoded.by_label(name, partial(figure, name))
            sums.append(by_label[used[name]] @ used[RECORDS].to_numpy())
        return np.array(sums, float)


def _is_common(plan: Plan, recoded: Recoded) -> nw.Expr:
    """False for the records of an Other that is too rare to release."""
    common, cohort = nw.lit(True), recoded.cohort
    for name, steps in recoded.steps.items():
        if any(step.rare == "suppressed" for step in steps):
            other = cohort.fields[name].values.eq_missing(OTHER_LABEL).to_numpy()
            size = size_of(cohort.frame, name, other, plan.requirement.per_patient)
            if 0 < size < plan.recoder.strategy.group_rare[name]:
                common = (nw.col(name) != int(other.argmax())) & common
    return common


def _codes_only(frame: Frame, cohort: Cohort) -> Frame:
    return frame.select(it for it in frame.columns if it in cohort.fields or it in (PATIENT, LABEL))
