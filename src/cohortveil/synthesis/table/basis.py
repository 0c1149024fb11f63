"""A column's bins merged into cells, and the few features of a cell that pairs are measured in.

A trend costs one feature, where a contingency table would spread the budget over all its cells.
"""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.synthesis.columns.marginal import Marginal
from cohortveil.synthesis.tune import t

_ROUNDING = 1e-6


@dataclass(frozen=True, eq=False)
class Basis:
    cells: IntArray
    """The cell of each bin, or -1 for a bin that has no share."""
    shares: FloatArray
    features: FloatArray
    """A row for each cell. Each feature has a mean of 0 and a variance of 1."""
    scales: FloatArray
    """How loudly each feature is measured."""
    priors: FloatArray
    """How strong each feature's associations are expected to be, beside the others'."""


def basis_of(marginal: Marginal, noise: float, most_cells: int) -> Basis:
    """`noise` is roughly that of a correlation. The less of it, the more detail is worth having."""
    if marginal.sizes is not None:
        return _ordered(marginal.shares, marginal.sizes, noise, most_cells)
    least = max(t("cell_err", 1.0) * marginal.error, t("cell_noise", 3) * noise**2, 0.001)
    return _unordered(marginal.shares, marginal.parents, least, most_cells)


def outcome_basis(marginal: Marginal) -> Basis:
    """Its classes come first, and the labels within a class count for little."""
    if marginal.parents is None:
        return basis_of(marginal, 0.0, 8)
    cells, shares = _cells(np.arange(len(marginal.shares)), marginal.shares)
    classes = marginal.parents[cells >= 0]
    labels = np.eye(len(shares))[:, np.argsort(-shares)[:7]]
    features, _ = _orthonormal(np.column_stack([classes, labels]), shares)
    weights = np.where(np.arange(features.shape[1]), t("sub_outcome", 0.3), 1.0)
    return Basis(cells, shares, features, weights / np.abs(features).max(axis=0), np.ones(len(weights)))


def visits_basis(marginal: Marginal) -> Basis:
    """A patient's number of records is the first feature. Matching it makes rates unbiased."""
    sizes = np.asarray(marginal.sizes)
    trends = np.column_stack([[sizes, np.log(sizes), sizes > 1, 1 / sizes, sizes**0.5][i] for i in t("s_f", (1, 0, 2))])
    features, kept = _orthonormal(trends, marginal.shares)
    scales = np.array(t("s_l", [1.0, 0.4, 0.25]))[kept] / np.abs(features).max(axis=0)
    return Basis(np.arange(len(sizes)), marginal.shares, features, scales, np.array(t("s_p", [1, 0.1, 0.05]))[kept])


def _ordered(shares: FloatArray, sizes: FloatArray, noise: float, most_cells: int) -> Basis:
    """Polynomials of a number's rank, and an indicator for each label that is not a number."""
    order = np.argsort(sizes, kind="stable")
    is_number = ~np.isnan(sizes)
    mass = np.where(is_number, shares, 0)
    ranks = np.empty(len(shares))
    ranks[order] = (np.cumsum(mass[order]) - mass[order] / 2) / max(mass.sum(), _ROUNDING)
    # Cells narrow toward the tails, where risks change fastest.
    steps = np.floor(np.arccos((1 - 2 * ranks).clip(-1, 1)) / np.pi * min(most_cells, t("num_cells", 20)))
    cells, cell_shares = _cells(np.where(is_number, steps, -1 - np.arange(len(shares))), shares)
    is_label = np.bincount(cells[cells >= 0], ~is_number[cells >= 0]) > 0
    centres = np.bincount(cells[cells >= 0], (ranks * shares)[cells >= 0]) / cell_shares
    normal = np.array([NormalDist().inv_cdf(rank) for rank in centres.clip(0.005, 0.995)])
    scores = np.tanh(normal * t("squash", 0.5))
    degrees = np.arange(1.0, int(np.clip(t("deg", 0.6) / noise**0.5, 2, 10)) + 1)
    trends = np.polynomial.legendre.legvander(scores / max(np.abs(scores).max(), _ROUNDING), len(degrees))[:, 1:] * ~is_label[:, None]
    labels = np.eye(len(cell_shares))[:, is_label]
    features, kept = _orthonormal(np.hstack([labels, trends]), cell_shares)
    decay = np.clip(t("decay0", 1.0) + t("decay1", 0.0) * np.log10(noise / 0.02), 0.3, 2.5)
    scales = np.append(t("blank", 0.7) * _loudness(cell_shares[is_label]), mass.sum() ** t("gamma", 0.35) * degrees**-decay)
    priors = np.append(np.full(is_label.sum(), 0.5), mass.sum() * degrees ** -t("pdecay", 2.0))
    return Basis(cells, cell_shares, features, scales[kept], priors[kept])


def _unordered(shares: FloatArray, parents: IntArray | None, least: float, most_cells: int) -> Basis:
    """Indicators. Rare labels share a cell with their siblings, or else with all that are rare."""
    count = len(shares)
    groups = np.zeros(count, np.int64) if parents is None else parents.astype(np.int64)
    while True:
        merged = np.where(shares >= least, -1 - np.arange(count), groups)
        is_rare = np.bincount(groups, shares * (merged >= 0))[groups] < least
        cells, cell_shares = _cells(np.where(is_rare & (merged >= 0), groups.max() + 1, merged), shares)
        if len(cell_shares) <= most_cells:
            break
        least *= 1.2
    indicators = np.eye(len(cell_shares))[:, : len(cell_shares) - (len(cell_shares) <= 2)]
    own = cell_shares @ indicators
    loud = _loudness(own) * t("cat", 0.7) if len(own) > 1 else _loudness(own)
    features, priors = indicators - own, own ** t("pcat", 0.0) * t("pcat0", 0.5)
    if parents is not None and t("hier", 1) and len(cell_shares) > t("hier_cells", 16):
        group = np.zeros(len(cell_shares), int)
        group[cells[cells >= 0]] = np.where(is_rare & (merged >= 0), groups.max() + 1, groups)[cells >= 0]
        members = np.equal.outer(group, np.unique(group)).astype(float)
        totals = cell_shares @ members
        within = indicators - members @ (members.T * cell_shares / totals[:, None])
        features = np.hstack([members - totals, within])
        variances = cell_shares @ features**2
        keep = variances > _ROUNDING
        is_within = np.arange(len(keep)) >= len(totals)
        loud = (t("cat", 0.7) * (4 * variances) ** t("gamma", 0.35) * np.where(is_within, t("within", 0.7), 1))[keep]
        priors = (t("pcat0", 0.5) * np.where(is_within, t("pwithin", 0.5), 1))[keep]
        features = features[:, keep]
    return Basis(cells, cell_shares, features / np.sqrt(cell_shares @ features**2), loud, priors)


def _loudness(shares: FloatArray) -> FloatArray:
    """Between equal noise on every count and equal noise on every correlation."""
    return np.asarray((4 * shares * (1 - shares)).clip(0) ** t("gamma", 0.35))


def _cells(groups: FloatArray | IntArray, shares: FloatArray) -> tuple[IntArray, FloatArray]:
    cells = np.full(len(shares), -1)
    _, cells[shares > 0] = np.unique(groups[shares > 0], return_inverse=True)
    return cells, np.bincount(cells[shares > 0], shares[shares > 0]).astype(np.float64)


def _orthonormal(columns: FloatArray, shares: FloatArray) -> tuple[FloatArray, IntArray]:
    """By Gram and Schmidt, after a constant. Also which columns added anything."""
    features, kept = np.ones((len(shares), 1)), []
    for place, column in enumerate(columns.T):
        rest = column - features @ (shares * column @ features)
        if (spread := np.sqrt(shares @ rest**2)) > _ROUNDING:
            features = np.column_stack([features, rest / spread])
            kept.append(place)
    return features[:, 1:], np.array(kept, int)
