"""Equivalence classes: the records that agree on some columns, and how many people they hold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import narwhals as nw
import numpy as np
import polars as pl

from cohortveil.arrays import BoolArray, IntArray
from cohortveil.data import engine
from cohortveil.data.cohort import PATIENT, Cohort
from cohortveil.data.engine import RECORDS, Frame
from cohortveil.settings import Unit

CLASS = "__class"
WHOLE_CLASS = "__whole_class"
"""A record's class from before it was split."""
SIZE = "__size"
KEPT = "__kept"
ORIGIN = "__origin_"
"""Before a column's name, this names the column of its codes in the source."""


def counts_patients(cohort: Cohort, unit: Unit) -> bool:
    """Whether several records can count as one."""
    return unit == "patient" and cohort.patient_column is not None


def classified(cohort: Cohort, names: Sequence[str]) -> Frame:
    """The cohort's records with `CLASS`. With no columns, all are in one class."""
    return engine.keyed(
        cohort.frame, {name: len(cohort.fields[name].values) for name in names}, CLASS
    )


def refined(frame: Frame, sizes: Mapping[str, int]) -> Frame:
    """Split the classes by more columns, given each one's number of values."""
    if not sizes:
        return frame
    classes = engine.figures(frame, nw.col(CLASS).max())[0] + 1
    return engine.keyed(frame, {CLASS: classes, **sizes}, CLASS)


def among_classes(frame: Frame, classes: pl.Series) -> Frame:
    marks = classes.unique().to_frame(CLASS).with_columns(__chosen=True)
    return engine.left_join(frame, marks, CLASS).drop_nulls("__chosen").drop("__chosen")


def kept_records(frame: Frame) -> Frame:
    return frame.filter(nw.col(KEPT))


def group_sizes(frame: Frame, name: str, per_patient: bool) -> Frame:
    """`RECORDS` and `SIZE`, in patients or in records, for each value of a column."""
    if not per_patient:
        return engine.tallied(frame, name).with_columns(nw.col(RECORDS).alias(SIZE))
    return engine.tallied_with_distinct(frame, name, PATIENT, SIZE)


def class_table(frame: Frame, names: Sequence[str]) -> Frame:
    """Each class's codes and `RECORDS`."""
    codes = (nw.col(name).min() for name in names)
    return frame.group_by(CLASS).agg(*codes, nw.len().cast(nw.Int64).alias(RECORDS))


def singled_out(frame: Frame) -> tuple[int, int]:
    """How many patients are alone in some class, and how many records those classes hold."""
    classes = frame.group_by(CLASS).agg(
        nw.col(PATIENT).min(), nw.col(PATIENT).max().alias("__last"), nw.len().alias(RECORDS)
    )
    alone = classes.filter(nw.col(PATIENT) == nw.col("__last"))
    patients, records = engine.figures(alone, nw.col(PATIENT).n_unique(), nw.col(RECORDS).sum())
    return patients, records


@dataclass(frozen=True)
class Sizes:
    """A histogram: `classes[i]` classes have size `sizes[i]` and `lengths[i]` records each."""

    sizes: IntArray
    lengths: IntArray
    classes: IntArray

    @classmethod
    def of(cls, frame: Frame, per_patient: bool) -> "Sizes":
        groups = group_sizes(frame, CLASS, per_patient).rename({RECORDS: "__length"})
        histogram = engine.fetched(engine.tallied(groups, SIZE, "__length")).sort(SIZE, "__length")
        return cls(*(histogram[name].to_numpy() for name in (SIZE, "__length", RECORDS)))

    @property
    def records(self) -> IntArray:
        return self.lengths * self.classes

    @property
    def smallest(self) -> int:
        return int(self.sizes[0])

    @property
    def average_risk(self) -> float:
        """The mean over records of one over the size of their class."""
        return float(np.average(1 / self.sizes, weights=self.records))

    def share(self, chosen: BoolArray) -> float:
        """The share of all records that lies in the chosen rows of the histogram."""
        return float(self.records[chosen].sum() / self.records.sum())

    def share_above(self, threshold: float) -> float:
        """The share of records whose chance of being picked from their class is higher."""
        return self.share(1 / self.sizes > threshold)
