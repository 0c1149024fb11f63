"""What a release loses, by each objective of a search.

Loss is ARX's. A cell costs the share of its column's other possible values that its label also
covers: 0 for a value as it is, and 1 for a hidden or suppressed one. With L the mean cost of a
column, the loss is the weighted geometric mean of 1 + L over the quasi-identifiers, less 1.

Entropy counts the bits that a column's labels still tell of an average source record, as
non-uniform entropy does (de Waal and Willenborg, 1999), so a nearly empty column is worth little.
A search maximizes the geometric mean of 1 + bits, so that a column's first bits count most.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cohortveil.arrays import FloatArray, IntArray


class Scores(NamedTuple):
    """What one way of recoding costs, once the records that break a requirement are gone."""

    suppressed: int
    loss: float
    """By entropy, if that is the objective."""
    discernibility: float


def column_weights(names: Sequence[str], given: Mapping[str, float]) -> FloatArray:
    weights = np.array([given.get(name, 1.0) for name in names])
    return weights / weights.sum() if names else weights


def loss(mean_costs: FloatArray, weights: FloatArray) -> float:
    return float(np.expm1(np.log1p(mean_costs) @ weights))


def entropy_loss(bits: FloatArray, weights: FloatArray) -> float:
    """1 where nothing is left, and nearer 0 the more is."""
    return float(np.exp(-np.log1p(np.maximum(bits, 0)) @ weights))


def discernibility(lengths: IntArray, classes: IntArray | int, records: int) -> float:
    """A released record costs the length of its class, and any other the length of the table."""
    released = lengths.astype(np.float64) * classes
    return float((released * lengths).sum() + (records - released.sum()) * records)
