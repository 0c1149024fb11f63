"""All that depends on the kind of outcome: its classes, and the loss and link of its regression."""

from typing import NamedTuple

import narwhals as nw
import numpy as np

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.data.cohort import LABEL, Cohort
from cohortveil.data.engine import RECORDS, fetched, tallied

CLASSES = ("no_outcome", "outcome")
EFFECT = "odds_ratio"
"""What `effect` makes of a coefficient."""
effect = np.exp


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


def link(mean: float) -> float:
    return float(np.log(mean / (1 - mean)))


def loss(predictor: FloatArray, response: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Each record's logistic loss, and its first and second derivative by the predictor."""
    small = np.exp(-np.abs(predictor))
    likelier = 1 / (1 + small)
    risk = np.where(predictor > 0, likelier, small * likelier)
    losses = np.log1p(small) + np.maximum(predictor, 0) - response * predictor
    return losses, risk - response, small * likelier**2
