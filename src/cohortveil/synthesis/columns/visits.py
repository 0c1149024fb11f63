"""How many records a patient has. It is modelled like a column, and never written."""

import numpy as np

from cohortveil.arrays import FloatArray
from cohortveil.privacy.weighted import NoisySums
from cohortveil.synthesis.columns.marginal import Marginal, Measured, clearest_run, on_simplex

MOST_RECORDS = 4096
_EDGES = np.unique(np.round(2 ** np.arange(0, 12.6, 0.5)))
_SIZES = np.sqrt(_EDGES[:-1] * (_EDGES[1:] - 1))
_ROUNDING = 12**-0.5
_CLEAR_RUN = 3.2 + np.log2(_SIZES) / 6
"""A false class of large patients would swamp the table, so the larger must be the clearer."""


def measure_visits(weights: FloatArray, units: int, sums: NoisySums, weight: float) -> Measured:
    """`weights[n]` is the number of patients with `n` records, up to `MOST_RECORDS`."""
    classes = np.searchsorted(_EDGES[1:-1], np.arange(len(weights)), side="right")
    counts = sums.noisy(np.bincount(classes, weights, len(_SIZES)), weight)
    scores = counts / np.hypot(sums.deviation(weight), _ROUNDING)
    runs = np.cumsum(scores <= 1.5)
    is_found = (scores > 1.5) & np.isin(runs, runs[scores > 5])
    # Frequent visitors are few and spread over many classes, yet may hold most of the records.
    while (run := clearest_run(np.where(is_found, -1e6, scores), _CLEAR_RUN)).any():
        counts[run] = on_simplex(counts[run], counts[run].sum())
        is_found |= run
    found = np.flatnonzero(is_found & (counts > 0))
    counts, found = (counts[found], found) if len(found) else (np.ones(1), np.zeros(1, int))
    nearest = np.abs(classes[:, None] - found).argmin(axis=1)
    labels = tuple(map(str, _SIZES[found]))
    return Marginal(
        labels, counts / counts.sum(), sums.deviation(weight) / units, _SIZES[found]
    ), nearest


def most_records(visits: Marginal) -> int:
    """Patients with more were not seen through the noise."""
    return int(_EDGES[np.searchsorted(_EDGES, np.asarray(visits.sizes)[-1], side="right")]) - 1
