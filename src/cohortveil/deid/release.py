"""Applying a strategy: shift dates, recode, then suppress."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import narwhals as nw
import numpy as np

from cohortveil.arrays import BoolArray
from cohortveil.data.cohort import Cohort
from cohortveil.data.engine import RECORDS, Frame, count, fetched, pinned, tallied
from cohortveil.data.schema import Level
from cohortveil.deid.classes import CLASS, Sizes, classified
from cohortveil.deid.criteria.linked import KEPT
from cohortveil.deid.criteria.requirement import Requirement
from cohortveil.deid.loss import Scores, column_weights, discernibility, loss
from cohortveil.deid.recode.keys import read_key, with_shifted_dates
from cohortveil.deid.recode.recoder import Recoded, Recoder, check_names
from cohortveil.deid.strategy import Strategy
from cohortveil.errors import InputError
from cohortveil.settings import Unit


@dataclass(frozen=True, eq=False)
class Release:
    """What a strategy makes of a cohort."""

    strategy: Strategy
    requirement: Requirement
    recoded: Recoded
    marked: Frame
    """The rows of `cohort`, with `CLASS` and `KEPT`."""

    @classmethod
    def of(cls, strategy: Strategy, requirement: Requirement, recoded: Recoded) -> "Release":
        frame = pinned(classified(recoded.cohort, recoded.cohort.named("quasi")))
        recoded = replace(recoded, cohort=replace(recoded.cohort, frame=frame.drop(CLASS)))
        return cls(strategy, requirement, recoded, requirement.marked(frame))

    @property
    def cohort(self) -> Cohort:
        """Every source record in the source's order, recoded, whether it is released or not."""
        return self.recoded.cohort

    @property
    def kept(self) -> BoolArray:
        return fetched(self.marked.select(KEPT))[KEPT].to_numpy()

    @cached_property
    def released(self) -> Cohort:
        return replace(self.cohort, frame=self.marked.filter(nw.col(KEPT)).drop(CLASS, KEPT))

    @cached_property
    def source_records(self) -> int:
        return count(self.marked)

    @cached_property
    def suppressed_records(self) -> int:
        return self.source_records - count(self.released.frame)

    @property
    def levels(self) -> Mapping[str, Level]:
        """The level of each column that has one level for all of its records."""
        fields = self.cohort.fields
        return {name: field.level for name, field in fields.items() if field.level is not None}

    @property
    def optimal(self) -> bool | None:
        """Whether a global search proved its levels the best. None if there was none."""
        return self.recoded.optimal

    @property
    def depends_on_data(self) -> bool:
        """Whether one patient's records can change what is released of the others."""
        strategy = self.strategy
        pools_years = strategy.safe_harbor and any(
            field.column.type == "date" for field in self.cohort.fields.values()
        )
        return bool(strategy.suppresses or strategy.group_rare or pools_years)

    @property
    def reusable(self) -> Strategy:
        """The strategy with the chosen levels. A local search has none, and stays a search."""
        if self.strategy.search == "global":
            return self.strategy.with_levels(self.levels)
        return self.strategy

    @cached_property
    def loss(self) -> float:
        names = self.cohort.named("quasi")
        costs = np.full(len(names), float(self.suppressed_records))
        for place, name in enumerate(names):
            used = fetched(tallied(self.released.frame, name)).sort(name)
            costs[place] += self.recoded.costs(name)[used[name]] @ used[RECORDS].to_numpy()
        return loss(costs / self.source_records, column_weights(names, self.strategy.weights))

    @property
    def discernibility(self) -> float:
        sizes = Sizes.of(self.marked.filter(nw.col(KEPT)), per_patient=False)
        return discernibility(sizes.lengths, sizes.classes, self.source_records)


def apply_strategy(cohort: Cohort, strategy: Strategy, unit: Unit) -> Release:
    _check(cohort, strategy)
    key = read_key(strategy.key_file)
    if strategy.date_shift:
        cohort = with_shifted_dates(cohort, key, strategy.date_shift)
    recoder = Recoder(cohort, strategy, unit)
    recoded = recoder.at(recoder.fixed_steps)
    requirement = Requirement.of(recoded.cohort, strategy, unit)
    records = count(cohort.frame)
    # The allowance keeps 0.29 of 100 records from being rounded down to 28.
    budget = math.floor(strategy.suppression_limit * records + 1e-9)
    if strategy.search:
        from cohortveil.deid.search.searching import searched

        recoded = searched(
            recoder, requirement, min(budget, records - 1), partial(_scores, strategy, requirement)
        )
    release = Release.of(strategy, requirement, recoded)
    _check_suppression(release, budget, unit)
    return release


def _scores(strategy: Strategy, requirement: Requirement, recoded: Recoded) -> Scores:
    release = Release.of(strategy, requirement, recoded)
    return Scores(release.suppressed_records, release.loss, release.discernibility)


def _check(cohort: Cohort, strategy: Strategy) -> None:
    released = "a quasi, sensitive or feature column"
    check_names(strategy.generalize, "generalize", cohort.fields, released)
    check_names(strategy.group_rare, "group_rare", cohort.fields, released)
    for key in ("weights", "min_level", "max_level"):
        check_names(getattr(strategy, key), key, cohort.named("quasi"), "a quasi-identifier")
    if (strategy.link_records or strategy.date_shift) and cohort.patient_column is None:
        raise InputError("link_records and date_shift need [data] patient.")
    if strategy.search and not cohort.named("quasi"):
        raise InputError('A search needs a column with role = "quasi".')


def _check_suppression(release: Release, budget: int, unit: Unit) -> None:
    suppressed, records = release.suppressed_records, release.source_records
    if suppressed == records:
        raise InputError(
            f"Nothing can be released: no class of the {records:,} records meets "
            f"{release.strategy.demands(unit)}. Generalize further, or ask for less."
        )
    if suppressed > budget:
        raise InputError(
            f"Meeting {release.strategy.demands(unit)} would suppress {suppressed:,} of "
            f"{records:,} records, and max_suppressed = {release.strategy.suppression_limit:g} "
            f"allows {budget:,}. Generalize further, or raise max_suppressed."
        )
