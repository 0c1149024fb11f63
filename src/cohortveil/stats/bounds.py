"""Bounds that hold at any sample size and far into the tails."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betainccinv, betaincinv, ndtr

from cohortveil.arrays import FloatArray
from cohortveil.stats.estimate import TAIL

_MOST_TERMS = 50_000


def binomial_bounds(
    successes: ArrayLike, trials: ArrayLike, tail: ArrayLike = TAIL
) -> tuple[FloatArray, FloatArray]:
    """Exact (Clopper-Pearson) bounds on a rate, each wrong with probability at most `tail`.

    Counts may be fractions, such as a mean over runs. With no trials the bounds are 0 and 1.
    """
    hits = np.asarray(successes, dtype=np.float64)
    misses = np.asarray(trials) - hits
    low = np.where(hits > 0, betaincinv(hits, misses + 1, tail), 0.0)
    high = np.where(misses > 0, betainccinv(hits + 1, misses, tail), 1.0)
    return low, high


def auroc_bounds(
    auroc: ArrayLike, smaller_class: ArrayLike, tail: ArrayLike = TAIL
) -> tuple[FloatArray, FloatArray]:
    """Bounds on an AUROC over independent patients, whatever the distribution of their scores.

    An AUROC is an average of means of `smaller_class` independent comparisons (Hoeffding), so
    its tails are at most e times those of that binomial (Bentkus). The same holds for the mean
    of like runs, however much they depend on each other.
    """
    wins = np.multiply(auroc, smaller_class)
    return binomial_bounds(wins, smaller_class, np.divide(tail, np.e))


def rank_sum_tail(auroc: float, first: int, second: int) -> float:
    """The chance of so high an AUROC between two like samples (Mann and Whitney, 1947).

    It is exact for small samples. Otherwise it is the normal tail, which errs upward far out. Ties
    and averaging over runs can only make a high AUROC less likely.
    """
    fewer, more = sorted((int(first), int(second)))
    if not fewer or not auroc > 0.5:
        return 1.0
    lost = math.floor((1 - auroc) * fewer * more + 0.5 + 1e-9)
    normal = float(
        ndtr((lost + 0.5 - fewer * more / 2) / math.sqrt(fewer * more * (fewer + more + 1) / 12))
    )
    if normal > 0.05 or fewer * lost > _MOST_TERMS:
        return normal
    # Orders by the pairs that they lose: the coefficients of a Gaussian binomial, in whole numbers.
    orders = [1, *[0] * lost]
    for size in range(1, fewer + 1):
        for pairs in range(lost, more + size - 1, -1):
            orders[pairs] -= orders[pairs - more - size]
        for pairs in range(size, lost + 1):
            orders[pairs] += orders[pairs - size]
    return sum(orders) / math.comb(fewer + more, fewer)
