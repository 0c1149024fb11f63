"""A study's tables of counts: what they will spend, and then the spending."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import polars as pl

from cohortveil.data.cohort import PATIENT, Cohort
from cohortveil.data.engine import left_join, numbered, with_row_ids
from cohortveil.data.levels import single_codes
from cohortveil.data.parse.values import in_natural_order, positions
from cohortveil.errors import InputError, suggestion
from cohortveil.privacy.guarantee import Guarantee
from cohortveil.privacy.mechanisms import DiscreteGaussian, Gaussian, ThresholdedGaussian
from cohortveil.privacy.noise import Randomness
from cohortveil.settings import Unit
from cohortveil.synthesis.budget import THRESHOLD_SHARE_OF_DELTA, OneUse, TooSmall, UnitCount
from cohortveil.synthesis.counts.keys import check_size, public_keys
from cohortveil.synthesis.counts.noisy import TablePlan
from cohortveil.synthesis.counts.table import CountTable
from cohortveil.synthesis.settings import DEFAULT_EPSILON, CountSettings
from cohortveil.synthesis.weights import repeats

_NAMING_SHARE = 0.3
_BOUND_SHARE = 0.03
_DELTA_MARGIN = 2
"""Less than a model's 10. That keeps a count's error within 4 for up to 100,000 patients."""
_LEAST_DEVIATIONS = 10
"""A cohort is refused if even a cell that held everyone would be under this many errors."""
_CODE = "__code"
_COVERS = (
    "Every count, total and interval.",
    "Which values are named, how they are spelled, and the bound on a patient's cells.",
)


@dataclass(frozen=True, eq=False)
class CountsPlan:
    """So far it has spent one noisy count. `count` spends the rest of `guarantee`, once."""

    guarantee: Guarantee
    refusal: TooSmall | None
    tables: Mapping[str, TablePlan]
    _randomness: OneUse = field(repr=False)

    def count(self) -> dict[str, CountTable]:
        randomness = self._randomness.taken()
        return {name: table.counted(randomness) for name, table in self.tables.items()}


def plan_counts(
    cohort: Cohort,
    tables: Mapping[str, CountSettings],
    unit: Unit = "patient",
    ledger_delta: float | None = None,
    seed: int | None = None,
) -> CountsPlan:
    """With a seed the noise repeats, so the tables protect nobody and must not be handed out."""
    cohorts = {name: _columns_of(cohort, name, table, unit) for name, table in tables.items()}
    epsilons = {name: table.epsilon or DEFAULT_EPSILON for name, table in tables.items()}
    stated = min(filter(None, (table.delta for table in tables.values())), default=None)
    randomness, least = Randomness(seed), min(epsilons.values())
    count = UnitCount.of(cohort, unit, least, stated or ledger_delta, randomness)
    delta = count.delta(stated, ledger_delta, _DELTA_MARGIN)

    unlisted = [
        name for name, (own, _) in cohorts.items() if not all(map(public_keys, own.fields.values()))
    ]
    threshold_delta = THRESHOLD_SHARE_OF_DELTA * delta * bool(unlisted)
    sharing = sum(table.epsilon is None for table in tables.values())
    plans = {}
    for name, table in tables.items():
        precision = count.precision_left(epsilons[name], delta - threshold_delta)
        precision /= 1 if table.epsilon else sharing
        (own, has_repeats), keys, bound = cohorts[name], None, None
        if name in unlisted:
            keys = ThresholdedGaussian(
                name=f"{name} keys",
                noise=(precision * _NAMING_SHARE) ** -0.5,
                threshold_delta=threshold_delta / len(unlisted),
            )
        if has_repeats and not table.cells_per_patient:
            bound = Gaussian(name=f"{name} bound", noise=(precision * _BOUND_SHARE) ** -0.5)
        precision -= math.fsum(part.noise**-2 for part in (keys, bound) if part)
        cells = DiscreteGaussian(name=f"{name} cells", noise=precision**-0.5)
        stated_bound = (has_repeats and table.cells_per_patient) or 1
        plans[name] = TablePlan(own, has_repeats, keys, bound, cells, stated_bound)

    noise = max(plan.cells.noise * plan.stated_bound**0.5 for plan in plans.values())
    mechanisms = [part for plan in plans.values() for part in plan.mechanisms]
    return CountsPlan(
        count.guarantee(delta, _COVERS, *mechanisms),
        count.refusal(delta, _LEAST_DEVIATIONS * noise),
        plans,
        OneUse(randomness),
    )


def _columns_of(cohort: Cohort, name: str, table: CountSettings, unit: Unit) -> tuple[Cohort, bool]:
    """Also whether a unit can have several rows. Bad settings are found here, before spending."""
    for column in table.by:
        if column not in cohort.fields:
            raise InputError(
                f"[counts.{name}] is by '{column}', which is not a quasi, sensitive or feature "
                f"column, or the outcome.{suggestion(column, cohort.fields)}"
            )
    fields = {column: cohort.fields[column] for column in table.by}
    own = replace(cohort, frame=cohort.frame.select(*fields, PATIENT), fields=fields)
    lists = [column for column in fields if fields[column].column.separator]
    if lists and not repeats(cohort, unit):
        rows = with_row_ids(own.frame.drop(PATIENT), PATIENT)
        own = replace(own, frame=numbered(rows, PATIENT, True)[0])
    for column in lists:
        own = _with_a_row_for_each_code(own, column)
    own = own.generalized(table.generalize)
    check_size(own, name)
    return own, bool(lists) or repeats(cohort, unit)


def _with_a_row_for_each_code(cohort: Cohort, name: str) -> Cohort:
    owners, codes = single_codes(cohort.fields[name])
    values = in_natural_order(codes.values, codes.column.type)
    pairs = pl.DataFrame({name: owners.astype("int32"), _CODE: positions(codes.values, values)})
    frame = left_join(cohort.frame, pairs, name).drop(name).rename({_CODE: name})
    return replace(
        cohort, frame=frame, fields={**cohort.fields, name: replace(codes, values=values)}
    )
