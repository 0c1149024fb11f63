"""A study's tables of counts: what they will spend, and then the spending."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from cohortveil.data.cohort import Cohort
from cohortveil.errors import InputError, suggestion
from cohortveil.privacy import gaussian
from cohortveil.privacy.guarantee import Guarantee
from cohortveil.privacy.mechanisms import DiscreteGaussian, Gaussian, ThresholdedGaussian
from cohortveil.privacy.noise import Randomness
from cohortveil.settings import Unit
from cohortveil.synthesis.budget import (
    THRESHOLD_SHARE_OF_DELTA,
    OneUse,
    TooSmall,
    UnitCount,
    repeats,
)
from cohortveil.synthesis.counts.keys import public_keys
from cohortveil.synthesis.counts.noisy import TablePlan
from cohortveil.synthesis.counts.table import CountTable
from cohortveil.synthesis.settings import DEFAULT_EPSILON, CountSettings

_NAMING_SHARE = 0.3
_BOUND_SHARE = 0.05
_DELTA_MARGIN = 2
"""Less than a model's 10. That keeps a count's error within 4 for up to 100,000 patients."""
_LEAST_DEVIATIONS = 10
"""A cohort is refused if even a cell that held everyone would be under this many errors."""
_COVERS = (
    "Every count, total and interval.",
    "Which values are named, how they are spelled, and the bound on a patient's cells.",
)


@dataclass(frozen=True, eq=False)
class CountsPlan:
    """So far it has spent one noisy count. `count` spends the rest of `guarantee`, once."""

    guarantee: Guarantee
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
) -> CountsPlan | TooSmall:
    """With a seed the noise repeats, so the tables protect nobody and must not be handed out."""
    if not tables:
        raise InputError('The study has no table of counts. Add [counts.NAME] with by = ["COLUMN"].')
    cohorts = {name: _columns_of(cohort, name, table) for name, table in tables.items()}
    epsilons = {name: table.epsilon or DEFAULT_EPSILON for name, table in tables.items()}
    stated = min(filter(None, (table.delta for table in tables.values())), default=None)
    randomness, least = Randomness(seed), min(epsilons.values())
    count = UnitCount.of(cohort, unit, least, stated or ledger_delta, randomness)
    delta = count.delta(stated, ledger_delta, _DELTA_MARGIN)

    unlisted = [name for name, it in cohorts.items() if not all(map(public_keys, it.fields.values()))]
    threshold_delta = THRESHOLD_SHARE_OF_DELTA * delta * bool(unlisted)
    sharing = sum(table.epsilon is None for table in tables.values())
    plans = {}
    for name, table in tables.items():
        # Gaussian mechanisms add up in 1 / noise², so that is what is shared out.
        whole = gaussian.noise_for(epsilons[name], delta - threshold_delta) ** -2
        budget = count.remaining(whole) / (1 if table.epsilon else sharing)
        keys = bound = None
        if name in unlisted:
            keys = ThresholdedGaussian(
                name=f"{name} keys",
                noise=(budget * _NAMING_SHARE) ** -0.5,
                threshold_delta=threshold_delta / len(unlisted),
            )
        if repeats(cohort, unit) and not table.cells_per_patient:
            bound = Gaussian(name=f"{name} bound", noise=(budget * _BOUND_SHARE) ** -0.5)
        budget -= math.fsum(part.noise**-2 for part in (keys, bound) if part)
        cells = DiscreteGaussian(name=f"{name} cells", noise=budget**-0.5)
        plans[name] = TablePlan(cohorts[name], unit, keys, bound, cells, table.cells_per_patient or 1)

    noise, name = max((plan.cells.noise * plan.stated_bound**0.5, name) for name, plan in plans.items())
    if refusal := count.refusal(epsilons[name], delta, _LEAST_DEVIATIONS * noise):
        return refusal
    mechanisms = [part for plan in plans.values() for part in plan.mechanisms]
    return CountsPlan(count.guarantee(delta, _COVERS, *mechanisms), plans, OneUse(randomness))


def _columns_of(cohort: Cohort, name: str, table: CountSettings) -> Cohort:
    """Whatever is wrong with the settings is found here, before anything is spent."""
    for column in table.by:
        if column not in cohort.fields:
            raise InputError(
                f"[counts.{name}] is by '{column}', which is not a quasi, sensitive or feature "
                f"column, or the outcome.{suggestion(column, cohort.fields)}"
            )
    fields = {column: cohort.fields[column] for column in table.by}
    return replace(cohort, fields=fields).generalized(table.generalize)
