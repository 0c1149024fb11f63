"""A chain of multinomial logistic regressions, fitted to noisy moments. It never sees a record.

Each column is regressed on those before it, over rows that the chain itself has drawn. That is
the distribution of greatest entropy whose moments are near the measured ones (Dudík, Phillips
and Schapire, 2007), so it holds no association but those that the moments call for.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.stats.descent import minimized
from cohortveil.synthesis.table.basis import Basis
from cohortveil.synthesis.table.moments import Moments, feature_owners, feature_places
from cohortveil.synthesis.table.shrinkage import Evidence

_FITTING_ROWS = 6_000
_ROWS_AT_ONCE = 1 << 16
_BATCHES = 16
_STEPS = 15
_LEAST_RIDGE = 30 / _FITTING_ROWS
"""The drawn rows are a sample too, whose luck a regression should not follow."""
_MOST_WORK = 3e8
"""A column's features times the cube of its inputs. The time to fit it grows as this does."""


@dataclass(frozen=True, eq=False)
class Regression:
    basis: Basis
    inputs: IntArray
    """Which features of the earlier columns it uses."""
    intercepts: FloatArray
    """For each cell."""
    slopes: FloatArray
    """From each input to each of this column's features."""
    whitening: FloatArray

    def chances(self, design: FloatArray) -> tuple[FloatArray, float]:
        """Of each cell, with rows running across; and the mean of the rows' log normalizers."""
        pulls = self.slopes.T.astype(np.float32) @ design
        logits = self.basis.features.astype(np.float32) @ pulls
        logits += self.intercepts.astype(np.float32)[:, None]
        peaks = logits.max(axis=0)
        logits -= peaks
        np.exp(logits.clip(min=-60, out=logits), out=logits)
        totals = logits.sum(axis=0)
        logits /= totals
        return logits, float((peaks + np.log(totals)).mean(dtype=np.float64))

    def drawn(self, design: FloatArray, random: np.random.Generator) -> IntArray:
        """Balanced sampling: each batch of rows leans against the luck of those before it."""
        rows, shares = design.shape[1], self.basis.shares[:, None].astype(np.float32)
        features, (expected, _) = self.basis.features.astype(np.float32), self.chances(design)
        cells, size = np.empty(rows, np.int8), -(-rows // _BATCHES)
        excess, tilts = np.zeros_like(shares), np.zeros(self.slopes.shape, np.float32)
        for start in range(0, rows, size):
            part, left = slice(start, start + size), max(rows - start, 1.5 * size)
            lean = features @ ((self.whitening @ tilts).T @ design[:, part]) + excess / shares
            ends = (expected[:, part] * (1 - lean / left).clip(0.2, 1.8)).cumsum(axis=0)
            points = ends[-1] * random.random(ends.shape[1], np.float32)
            cells[part] = (ends[:-1] < points).sum(axis=0)
            luck = (cells[part] == np.arange(len(shares))[:, None]).astype(np.float32)
            luck -= expected[:, part]
            excess += luck.sum(axis=1, keepdims=True)
            tilts += design[:, part] @ (features.T @ luck).T
        return cells


@dataclass(frozen=True, eq=False)
class Chain:
    regressions: Mapping[str, Regression]

    @classmethod
    def fitted(
        cls, bases: Mapping[str, Basis], moments: Moments, random: np.random.Generator
    ) -> "Chain":
        places, owners = feature_places(bases), feature_owners(bases)
        priors = np.concatenate([basis.priors for basis in bases.values()])
        design = np.empty((len(owners), _FITTING_ROWS), np.float32)
        gram, regressions = np.zeros((len(owners), len(owners))), {}
        for name, basis in bases.items():
            own = places[name]
            inputs = _strongest(moments, priors, own)
            evidence = Evidence(
                moments.means[inputs, own],
                moments.variances(inputs, own),
                np.outer(priors[inputs], basis.priors),
                owners[inputs],
            )
            given = design[inputs]
            regressions[name] = _fitted(
                basis, inputs, given, gram[np.ix_(inputs, inputs)], evidence
            )
            design[own] = basis.features.T[:, regressions[name].drawn(given, random)]
            gram[: own.stop, own] = design[: own.stop] @ design[own].T / _FITTING_ROWS
            gram[own, : own.stop] = gram[: own.stop, own].T
        return cls(regressions)

    def starting_with(self, shares: FloatArray) -> "Chain":
        """With other shares for the cells of its first column, which the later ones follow."""
        name, first = next(iter(self.regressions.items()))
        return Chain({**self.regressions, name: replace(first, intercepts=np.log(shares))})

    def drawn(self, rows: int, random: np.random.Generator) -> dict[str, IntArray]:
        """Each column's cells, for this many rows."""
        places = feature_places({name: it.basis for name, it in self.regressions.items()})
        width = max(place.stop for place in places.values())
        cells = {name: np.empty(rows, np.int8) for name in places}
        for part in np.array_split(np.arange(rows), -(-rows // _ROWS_AT_ONCE)):
            design = np.empty((width, len(part)), np.float32)
            for name, regression in self.regressions.items():
                drawn = cells[name][part] = regression.drawn(design[regression.inputs], random)
                design[places[name]] = regression.basis.features.T.astype(np.float32)[:, drawn]
        return dict(cells)


def _strongest(moments: Moments, priors: FloatArray, own: slice) -> IntArray:
    """The earlier features that a column is regressed on: all, unless the table is very wide."""
    if own.start == own.stop:
        return np.arange(0)
    scores = moments.means[: own.start, own] ** 2 * moments.precisions[: own.start, own]
    most = int((_MOST_WORK / (own.stop - own.start)) ** (1 / 3))
    return np.sort(np.argsort(-scores.mean(axis=1) * priors[: own.start] ** 0.25)[:most])


def _fitted(
    basis: Basis, inputs: IntArray, design: FloatArray, gram: FloatArray, evidence: Evidence
) -> Regression:
    """A ridge on each slope lets its moment miss the measured one, as far as noise explains."""
    cells, shape = len(basis.shares), evidence.means.shape
    whitening = np.linalg.inv(gram + 0.2 * np.eye(len(gram))).astype(np.float32)

    def regression(point: FloatArray) -> Regression:
        return Regression(basis, inputs, point[:cells], point[cells:].reshape(shape), whitening)

    point = np.append(np.log(basis.shares), np.zeros(shape))
    if not evidence.means.size:
        return regression(point)
    means, ridges = evidence.denoised(gram)
    ridges, features = ridges + _LEAST_RIDGE, basis.features.astype(np.float32)

    def objective(point: FloatArray) -> tuple[float, FloatArray]:
        tried = regression(point)
        chances, normalizer = tried.chances(design)
        fitted = design @ (features.T @ chances).T / _FITTING_ROWS
        value = normalizer - tried.intercepts @ basis.shares
        value += np.vdot(tried.slopes, ridges * tried.slopes / 2 - means)
        by_slope = fitted - means + ridges * tried.slopes
        return float(value), np.append(chances.mean(axis=1) - basis.shares, by_slope)

    least = ridges.min(axis=1)
    inverse = np.linalg.inv(gram + np.diag(least + 0.02))
    balance = np.sqrt((1 + least[:, None]) / (1 + ridges))

    def preconditioned(gradient: FloatArray) -> FloatArray:
        by_slope = inverse @ (gradient[cells:].reshape(shape) * balance) * balance
        return np.append(gradient[:cells] / basis.shares, by_slope)

    point = minimized(objective, point, preconditioned, _STEPS, 1e-5)
    for _ in range(3):  # the column's own shares are known best, so they are met exactly
        point[:cells] += np.log(basis.shares / regression(point).chances(design)[0].mean(axis=1))
    return regression(point)
