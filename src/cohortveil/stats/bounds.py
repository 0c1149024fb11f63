"""Bounds that hold at any sample size and far into the tails."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betainccinv, betaincinv

from cohortveil.arrays import FloatArray
from cohortveil.stats.estimate import TAIL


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
