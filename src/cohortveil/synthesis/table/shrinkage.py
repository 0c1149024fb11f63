"""How much of a noisy association to believe, by empirical Bayes (Stephens, 2017)."""

import numpy as np

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.synthesis.tune import t

_STRENGTHS = np.geomspace(3e-5, 0.5, 12)
"""The variances that a pair of columns' correlations may have."""


def believed(
    scores: FloatArray, variances: FloatArray, priors: FloatArray, owners: IntArray
) -> FloatArray:
    """The share of each score that is expected to be signal.

    A row of scores is a feature of the column that `owners` gives. Each column's rows share a
    strength, and a few of its scores are far larger than the rest.
    """
    spreads, chances = np.array([t("sp0", 0.5), t("sp1", 8.0)]), np.array([1 - t("ch", 0.1), t("ch", 0.1)])
    signal = _STRENGTHS[:, None, None, None] * spreads[:, None, None] * priors
    total = signal + variances
    fits = np.log(chances)[:, None, None] - (scores**2 / total + np.log(total)) / 2
    by_score = np.logaddexp(fits[:, 0], fits[:, 1])
    by_column = by_score.sum(axis=2) @ np.equal.outer(owners, np.unique(owners))
    likelihoods = np.exp(by_column - by_column.max(axis=0))
    start = _STRENGTHS ** -t("hyper", 0.15)
    start /= start.sum()
    common = start
    for _ in range(10):
        posterior = likelihoods * common[:, None]
        posterior /= posterior.sum(axis=0)
        common = posterior.sum(axis=1) + t("pseudo", 5) * start
    rows = posterior[:, np.unique(owners, return_inverse=True)[1], None]
    shares = (np.exp(fits - by_score[:, None]) * signal / total).sum(axis=1)
    return np.asarray((rows * shares).sum(axis=0))
