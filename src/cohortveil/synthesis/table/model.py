"""A chain of multinomial logistic regressions, fitted to noisy moments. It never sees a record.

Each column is regressed on those before it, over rows that the chain itself has drawn. That is
the distribution of greatest entropy whose moments are near the measured ones (Dudík, Phillips
and Schapire, 2007), so it holds no association but those that the moments call for.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.synthesis.table.basis import Basis
from cohortveil.synthesis.table.descent import minimized
from cohortveil.synthesis.table.moments import Moments, feature_places
from cohortveil.synthesis.table.shrinkage import believed
from cohortveil.synthesis.tune import t

_GOLDEN = (5**0.5 - 1) / 2
_ROWS_AT_ONCE = 1 << 16


@dataclass(frozen=True, eq=False)
class Regression:
    intercepts: FloatArray
    """For each cell."""
    slopes: FloatArray
    """From each feature of the earlier columns to each of this one's."""
    whitening: FloatArray


@dataclass(frozen=True, eq=False)
class Chain:
    bases: Mapping[str, Basis]
    regressions: Mapping[str, Regression]

    @classmethod
    def fitted(
        cls, bases: Mapping[str, Basis], moments: Moments, rows: int, random: np.random.Generator
    ) -> "Chain":
        places = feature_places(bases)
        owners = np.repeat(np.arange(len(bases)), [len(it.scales) for it in bases.values()])
        priors = np.concatenate([basis.priors for basis in bases.values()])
        design = np.empty((len(owners), rows), np.float32)
        gram = np.zeros((len(owners), len(owners)))
        regressions = {}
        for name, basis in bases.items():
            own, before = places[name], slice(places[name].start)
            regressions[name] = _regression(
                design[before], gram[before, before], basis, moments.means[before, own],
                1 / moments.precisions[before, own].clip(1e-3),
                np.outer(priors[before], basis.priors), owners[before],
            )  # fmt: skip
            cells = _drawn(regressions[name], basis, design[before], random)
            design[own] = basis.features.T[:, cells]
            gram[: own.stop, own] = design[: own.stop] @ design[own].T / rows
            gram[own, : own.stop] = gram[: own.stop, own].T
        return cls(bases, regressions)

    def drawn(self, rows: int, random: np.random.Generator) -> dict[str, IntArray]:
        """Each column's cells, for this many rows."""
        places = feature_places(self.bases)
        width = sum(len(basis.scales) for basis in self.bases.values())
        cells = {name: np.empty(rows, np.int8) for name in self.bases}
        for part in np.array_split(np.arange(rows), -(-rows // _ROWS_AT_ONCE)):
            design = np.empty((width, len(part)), np.float32)
            for name, basis in self.bases.items():
                before = design[: places[name].start]
                drawn = cells[name][part] = _drawn(self.regressions[name], basis, before, random)
                design[places[name]] = basis.features.T.astype(np.float32).take(drawn, axis=1)
        return cells


def _chances(logits: FloatArray) -> tuple[FloatArray, float]:
    """In place, each row's softmax; and the mean of their log normalizers. Rows run across."""
    peaks = logits.max(axis=0)
    logits -= peaks
    np.exp(logits.clip(min=-60, out=logits), out=logits)
    totals = logits.sum(axis=0)
    logits /= totals
    return logits, float((peaks + np.log(totals)).mean(dtype=np.float64))


def _logits(intercepts: FloatArray, slopes: FloatArray, basis: Basis, design: FloatArray) -> FloatArray:
    logits = basis.features.astype(np.float32) @ (slopes.T.astype(np.float32) @ design)
    logits += intercepts.astype(np.float32)[:, None]
    return logits


def _regression(
    design: FloatArray,
    gram: FloatArray,
    basis: Basis,
    means: FloatArray,
    variances: FloatArray,
    priors: FloatArray,
    owners: IntArray,
) -> Regression:
    """A ridge on each slope lets its moment miss the measured one, as far as noise explains."""
    cells, rows = len(basis.shares), design.shape[1]
    point = np.append(np.log(basis.shares), np.zeros(means.size))
    whitening = np.linalg.inv(gram + 0.2 * np.eye(len(gram))).astype(np.float32)
    if not means.size:
        return Regression(point, np.zeros(means.shape), whitening)
    features = basis.features.astype(np.float32)

    def objective(point: FloatArray) -> tuple[float, FloatArray]:
        intercepts, slopes = point[:cells], point[cells:].reshape(means.shape)
        chances, normalizer = _chances(_logits(intercepts, slopes, basis, design))
        fitted = design @ (features.T @ chances).T / rows
        value = normalizer - intercepts @ basis.shares + np.vdot(slopes, ridges * slopes / 2 - means)
        return float(value), np.append(chances.mean(axis=1) - basis.shares, fitted - means + ridges * slopes)

    def preconditioned(slope: FloatArray) -> FloatArray:
        rest = slope[cells:].reshape(means.shape) * balance
        return np.append(slope[:cells] / basis.shares, inverse @ rest * balance)

    scores = means
    ep = t("ep", 1)
    if ep:
        strengths = 0.02 * priors
        for it in range(t("ep_it", 2) + 1):
            spread = (gram * strengths.T[:, None, :]) @ gram
            spread[:, np.arange(len(gram)), np.arange(len(gram))] += variances.T + 1e-6
            solved = np.linalg.solve(spread, np.broadcast_to(gram, spread.shape))
            pulls = np.einsum("lji,jl->il", solved, means)
            if it == t("ep_it", 2): break
            reach = np.einsum("lji,ji->il", solved, gram).clip(1e-9)
            doubts = (1 / reach - strengths).clip(1e-7)
            shares = believed(pulls / reach, doubts, priors, owners).clip(1e-6, 0.9999)
            new = doubts * shares / (1 - shares)
            strengths = np.sqrt(strengths * new) if it and t("damp", 1) else new
        theta = strengths * pulls
        ridges = (t("ep_ridge", 1.0) * variances / strengths).clip(max=1e3) + t("floor", 30) / rows
        means = gram @ theta + (ridges - t("floor", 30) / rows) * theta
    for steps in (t("steps", 15),) if ep else t("passes", (6, 25)):
        if not ep:
            shares = believed(scores, variances, priors, owners).clip(1e-3, 1)
            ridges = t("ridge", 1.0) * (1 / shares - 1) + t("floor", 30) / rows
        least = ridges.min(axis=1)
        inverse = np.linalg.inv(gram + np.diag(least + 0.02))
        balance = np.sqrt((1 + least[:, None]) / (1 + ridges))
        point = minimized(objective, point, preconditioned, steps, t("tol", 1e-5))
        # What each moment leaves unexplained by all the others.
        scores = (1 + ridges) * point[cells:].reshape(means.shape)
    intercepts, slopes = point[:cells], point[cells:].reshape(means.shape)
    for _ in range(3):
        fitted = _chances(_logits(intercepts, slopes, basis, design))[0].mean(axis=1)
        intercepts = intercepts + np.log(basis.shares / fitted)
    return Regression(intercepts, slopes, whitening)


def _drawn(
    regression: Regression, basis: Basis, design: FloatArray, random: np.random.Generator
) -> IntArray:
    """Balanced sampling: each batch of rows leans against the luck of those before it."""
    rows, count = design.shape[1], len(basis.shares)
    features = basis.features.astype(np.float32)
    expected, _ = _chances(_logits(regression.intercepts, regression.slopes, basis, design))
    cells = np.empty(rows, np.int8)
    excess, tilts = np.zeros((count, 1), np.float32), np.zeros(regression.slopes.shape, np.float32)
    size = -(-rows // t("batches", 16))
    for start in range(0, rows, size):
        part, left = slice(start, start + size), max(rows - start, 1.5 * size)
        lean = features @ ((regression.whitening @ tilts).T @ design[:, part]) + excess / basis.shares[:, None].astype(np.float32)
        ends = (expected[:, part] * (1 - t("lean", 1) * lean / left).clip(0.2, 1.8)).cumsum(axis=0)
        drawn = cells[part] = (ends[:-1] < ends[-1] * random.random(ends.shape[1], np.float32)).sum(axis=0)
        luck = (drawn == np.arange(count)[:, None]) - expected[:, part]
        excess += luck.sum(axis=1, keepdims=True)
        tilts += design[:, part] @ (features.T @ luck).T
    return cells
