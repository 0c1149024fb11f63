"""Estimates of how many people in the population are alone in their class.

Both take the table to be a simple random sample of the population.
"""

import math

import numpy as np
from scipy.optimize import brentq
from scipy.special import digamma, gammaln
from scipy.stats import hypergeom

from cohortveil.arrays import IntArray


def zayatz_uniques(sizes: IntArray, classes: IntArray, population: int) -> float:
    """`classes[i]` classes have size `sizes[i]`."""
    sample, uniques = int(sizes @ classes), int(classes[sizes == 1].sum())
    if not uniques:
        return 0.0
    seen_once = classes * hypergeom.pmf(1, population, sizes, sample)
    return float(uniques * seen_once[sizes == 1].sum() / seen_once.sum() * population / sample)


def pitman_uniques(sizes: IntArray, classes: IntArray, population: int) -> float | None:
    """From the maximum-likelihood fit of Pitman's sampling formula, or None if there is none."""
    sample, count = int(sizes @ classes), int(classes.sum())
    if not classes[sizes == 1].any() or count in (1, sample):
        return None

    def reciprocals(theta: float, alpha: float) -> float:
        """The sum of 1 / (theta + i alpha) for i from 1 to count - 1."""
        ratio = theta / abs(alpha)
        first = ratio + 1 if alpha > 0 else ratio - count + 1
        return float((digamma(first + count - 1) - digamma(first)) / abs(alpha))

    def best_theta(alpha: float) -> float:
        lowest = max(-alpha, -alpha * (count - 1))

        def score(log_excess: float) -> float:
            theta = lowest + math.exp(log_excess)
            return float(reciprocals(theta, alpha) - digamma(theta + sample) + digamma(theta + 1))

        return lowest + math.exp(brentq(score, -12, 2 * math.log(sample) + 2))

    def profile_score(alpha: float) -> float:
        theta = best_theta(alpha)
        repeats = classes @ (digamma(sizes - alpha) - digamma(1 - alpha))
        return float((count - 1 - theta * reciprocals(theta, alpha)) / alpha - repeats)

    try:
        alpha = brentq(profile_score, -20, 1 - 1e-9)
        theta = best_theta(alpha)
    except ValueError:
        # No change of sign: the likelihood has no maximum inside the range.
        return None
    uniques = np.exp(gammaln(theta + 1) - gammaln(theta + alpha) + alpha * math.log(population))
    return min(float(uniques), population)
