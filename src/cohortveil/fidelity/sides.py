"""The two tables that are compared, each with the weight of its patients under every code."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import polars as pl

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.data import engine
from cohortveil.data.cohort import PATIENT, Cohort
from cohortveil.settings import Unit

WEIGHT = "__weight"
DIGITS = 9
"""Sums are rounded to this, since the engines add in different orders and ties must stay ties."""

Item = TypeVar("Item")
Result = TypeVar("Result")


class Both(NamedTuple, Generic[Item]):
    before: Item
    after: Item

    def each(self, function: Callable[[Item], Result]) -> "Both[Result]":
        return Both(function(self.before), function(self.after))


@dataclass(frozen=True, eq=False)
class Side:
    cohort: Cohort
    """With `WEIGHT`, if a patient can have several records."""
    weights: Mapping[str, FloatArray]
    """The patients under each code of each column, each split over their records."""
    units: Mapping[str, FloatArray]
    """What Table 1 counts: `weights`, or records if those are the study's unit."""
    patients: int
    records: int

    @classmethod
    def of(cls, cohort: Cohort, names: Sequence[str], unit: Unit) -> "Side":
        cohort = cohort.only(names)
        sizes = {name: len(cohort.fields[name].values) for name in names}
        weight = WEIGHT if cohort.patient_column else None
        if weight:
            cohort = replace(cohort, frame=engine.with_split_weights(cohort.frame, PATIENT, weight))

        def totals(weight: str | None) -> dict[str, FloatArray]:
            sums = engine.weighed(cohort.frame, sizes, weight)
            return {name: it.to_numpy().round(DIGITS) for name, it in sums.items()}

        weights = totals(weight)
        units = totals(None) if weight and unit == "record" else weights
        return cls(cohort, weights, units, round(weights[names[0]].sum()), len(cohort))

    @property
    def has_repeats(self) -> bool:
        return self.records > self.patients

    @property
    def counts_records(self) -> bool:
        return self.has_repeats and self.units is not self.weights

    def patients_in(self, groups: Mapping[str, IntArray]) -> dict[str, IntArray]:
        """How many patients have a record in each group, given each code's group."""
        if not self.has_repeats:
            return {
                name: np.bincount(it, self.weights[name]).astype(int) for name, it in groups.items()
            }
        lookups = {name: pl.Series(it) for name, it in groups.items()}
        counts = engine.distinct_by_group(self.cohort.frame, lookups, PATIENT)
        return {name: it.to_numpy() for name, it in counts.items()}
