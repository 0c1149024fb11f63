"""How many records a patient has. It is modelled like a column, and never written."""

import numpy as np

from cohortveil.arrays import FloatArray
from cohortveil.privacy.weighted import NoisySums
from cohortveil.synthesis.columns.marginal import Marginal, Measured

MOST_RECORDS = 4096
_EDGES = np.unique(np.round(2 ** np.arange(0, 12.6, 0.5)))
_SIZES = np.sqrt(_EDGES[:-1] * (_EDGES[1:] - 1))


def measure_visits(weights: FloatArray, units: int, sums: NoisySums, weight: float) -> Measured:
    """`weights[n]` is the number of patients with `n` records, up to `MOST_RECORDS`."""
    classes = np.searchsorted(_EDGES[1:-1], np.arange(len(weights)), side="right")
    counts = sums.noisy(np.bincount(classes, weights, len(_SIZES)), weight)
    scores = counts / sums.deviation(weight)
    # A false class of large patients would swamp the table, so a run needs a very clear one.
    runs = np.cumsum(scores <= 1.5)
    found = np.flatnonzero((scores > 1.5) & np.isin(runs, runs[scores > 5]))
    counts, found = (counts[found], found) if len(found) else (np.ones(1), np.zeros(1, int))
    nearest = np.abs(classes[:, None] - found).argmin(axis=1)
    labels = tuple(map(str, _SIZES[found]))
    return Marginal(
        labels, counts / counts.sum(), sums.deviation(weight) / units, _SIZES[found]
    ), nearest
