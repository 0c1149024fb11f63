"""The outcome's two sides, by which losses are counted and large tables are sampled."""

from typing import NamedTuple

import narwhals as nw
import numpy as np

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.data.cohort import LABEL, Cohort
from cohortveil.data.engine import RECORDS, fetched, tallied

CLASSES = ("no_outcome", "outcome")


class Classes(NamedTuple):
    by_code: IntArray
    """The class of each of the outcome column's values."""
    records: FloatArray
    """In each class."""


def classes_of(source: Cohort, name: str) -> Classes:
    labels = source.frame.select(name, nw.col(LABEL).cast(nw.Int32))
    counts = fetched(tallied(labels, name, LABEL))
    by_code = np.zeros(len(source.fields[name].values), int)
    by_code[counts[name]] = counts[LABEL]
    return Classes(by_code, np.bincount(counts[LABEL], counts[RECORDS], len(CLASSES)) * 1.0)
