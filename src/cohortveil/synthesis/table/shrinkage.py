"""How much of a noisy association to believe, by empirical Bayes (Stephens, 2017)."""

from dataclasses import dataclass, replace

import numpy as np

from cohortveil.arrays import FloatArray, IntArray

_STRENGTHS = np.geomspace(3e-5, 0.5, 12)
"""The variances that a pair of columns' correlations may have."""
_SPREADS, _CHANCES = np.array([0.5, 8.0]), np.array([0.9, 0.1])
"""Within a pair of columns, a few correlations are far larger than the rest."""
_UPDATES = 2


@dataclass(frozen=True, eq=False)
class Evidence:
    """Noisy moments of one column's features, which run across, with those of others."""

    means: FloatArray
    variances: FloatArray
    priors: FloatArray
    owners: IntArray
    """The column of each row. A column's rows share a strength."""

    def believed(self) -> FloatArray:
        """The share of each mean that is expected to be signal."""
        signal = _STRENGTHS[:, None, None, None] * _SPREADS[:, None, None] * self.priors
        total = signal + self.variances
        fits = np.log(_CHANCES)[:, None, None] - (self.means**2 / total + np.log(total)) / 2
        by_mean = np.logaddexp(fits[:, 0], fits[:, 1])
        columns, column_of = np.unique(self.owners, return_inverse=True)
        by_column = by_mean.sum(axis=2) @ np.equal.outer(self.owners, columns)
        likelihoods = np.exp(by_column - by_column.max(axis=0))
        common = start = _STRENGTHS**-0.15 / np.sum(_STRENGTHS**-0.15)
        for _ in range(10):
            posterior = likelihoods * common[:, None]
            posterior /= posterior.sum(axis=0)
            common = posterior.sum(axis=1) + 5 * start
        shares = (np.exp(fits - by_mean[:, None]) * signal / total).sum(axis=1)
        return np.asarray((posterior[:, column_of, None] * shares).sum(axis=0))

    def denoised(self, gram: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Moments for a regression to meet, and a ridge for each of its slopes.

        The means are taken to be `gram` times sparse slopes, plus noise. Each slope's variance is
        found from what the others leave unexplained, as in expectation propagation (Minka, 2001).
        """
        strengths, diagonal = 0.02 * self.priors, np.arange(len(gram))
        for update in range(_UPDATES + 1):
            spread = (gram * strengths.T[:, None, :]) @ gram
            spread[:, diagonal, diagonal] += self.variances.T + 1e-6
            if update == _UPDATES:
                break
            solved = np.linalg.solve(spread, np.broadcast_to(gram, spread.shape))
            reach = np.einsum("lji,ji->il", solved, gram).clip(1e-9)
            own = np.einsum("lji,jl->il", solved, self.means) / reach
            doubts = (1 / reach - strengths).clip(1e-7)
            shares = replace(self, means=own, variances=doubts).believed().clip(1e-6, 0.9999)
            found = doubts * shares / (1 - shares)
            strengths = np.sqrt(strengths * found) if update else found
        slopes = strengths * (gram @ np.linalg.solve(spread, self.means.T[:, :, None])[:, :, 0].T)
        ridges = (self.variances / strengths).clip(max=1e3)
        return gram @ slopes + ridges * slopes, ridges
