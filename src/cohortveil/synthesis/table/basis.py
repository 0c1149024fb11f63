"""A column's bins merged into cells, and the few features of a cell that pairs are measured in.

A trend costs one feature, where a contingency table would spread the budget over all its cells.
"""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.synthesis.columns.marginal import Marginal

_ROUNDING = 1e-6
_NUMBER_CELLS = 20
_OUTCOME_LABELS = 7
_FLAT_CELLS = 16
"""A column with more cells than this has features for its groups, such as a code's chapters."""
_LABEL_SCALE, _LABEL_PRIOR = 0.7, 0.5
"""An indicator's scale and prior, beside 1 for a number's trend."""


@dataclass(frozen=True, eq=False)
class Basis:
    cells: IntArray
    """The cell of each bin, or -1 for a bin that has no share."""
    shares: FloatArray
    features: FloatArray
    """A row for each cell. Each feature has a mean of 0 and a variance of 1."""
    scales: FloatArray
    """What each feature is multiplied by before noise is added. A larger one is known better."""
    priors: FloatArray
    """How strong each feature's associations are expected to be, beside the others'."""


def basis_of(marginal: Marginal, noise: float, most_cells: int) -> Basis:
    """`noise` is roughly that of a correlation. The less of it, the more detail is worth having."""
    if marginal.sizes is not None:
        return _ordered(marginal.shares, marginal.sizes, noise, min(most_cells, _NUMBER_CELLS))
    least = min(max(marginal.error, 3 * noise**2, 0.001), marginal.shares.max())
    return _unordered(marginal.shares, marginal.parents, least, most_cells)


def outcome_basis(marginal: Marginal) -> Basis:
    """Its classes come first, and the labels within a class count for little."""
    common = np.argsort(-marginal.shares)[:_OUTCOME_LABELS]
    classes = np.asarray(marginal.parents)
    groups = np.where(
        np.isin(np.arange(len(classes)), common), 2 + np.arange(len(classes)), classes
    )
    cells, shares = _cells(groups, marginal.shares)
    is_positive = np.bincount(cells[cells >= 0], classes[cells >= 0]) > 0
    features, _ = _orthonormal(np.column_stack([is_positive, np.eye(len(shares))]), shares)
    scales = np.where(np.arange(features.shape[1]), 0.3, 1.0) / np.abs(features).max(axis=0)
    return Basis(cells, shares, features, scales, np.ones(len(scales)))


def visits_basis(marginal: Marginal) -> Basis:
    """Matching the mean of a patient's number of records in each group makes rates unbiased."""
    sizes = np.asarray(marginal.sizes)
    trends = np.column_stack([np.log(sizes), sizes, sizes > 1])
    features, kept = _orthonormal(trends, marginal.shares)
    scales = np.array([1.0, 0.4, 0.25])[kept] / np.abs(features).max(axis=0)
    priors = np.array([1, 0.1, 0.05])[kept]
    return Basis(np.arange(len(sizes)), marginal.shares, features, scales, priors)


def _ordered(shares: FloatArray, sizes: FloatArray, noise: float, most_cells: int) -> Basis:
    """Polynomials of a number's rank, and an indicator for each label that is not a number."""
    order, is_number = np.argsort(sizes, kind="stable"), ~np.isnan(sizes)
    mass = np.where(is_number, shares, 0)
    ranks = np.empty(len(shares))
    ranks[order] = (np.cumsum(mass[order]) - mass[order] / 2) / max(mass.sum(), _ROUNDING)
    # Cells narrow toward the tails, where risks change fastest.
    steps = np.floor(np.arccos((1 - 2 * ranks).clip(-1, 1)) / np.pi * most_cells)
    label_ranks = np.argsort(np.argsort(mass - shares)).clip(max=most_cells)
    cells, cell_shares = _cells(np.where(is_number, steps, -1 - label_ranks), shares)
    is_label = np.bincount(cells[cells >= 0], ~is_number[cells >= 0]) > 0
    centres = np.bincount(cells[cells >= 0], (ranks * shares)[cells >= 0]) / cell_shares
    scores = np.tanh([NormalDist().inv_cdf(rank) / 2 for rank in centres.clip(0.005, 0.995)])
    scores /= max(np.abs(scores).max(), _ROUNDING)
    degrees = np.arange(1.0, int(np.clip(0.6 / noise**0.5, 2, most_cells / 2)) + 1)
    trends = np.polynomial.legendre.legvander(scores, len(degrees))[:, 1:] * ~is_label[:, None]
    labels = np.eye(len(cell_shares))[:, is_label]
    features, kept = _orthonormal(np.hstack([labels, trends]), cell_shares)
    of_labels = _LABEL_SCALE * _scales(cell_shares * (1 - cell_shares))[is_label]
    scales = np.append(of_labels, _scales(np.array(mass.sum() / 4)) / degrees)
    priors = np.append(np.full(is_label.sum(), _LABEL_PRIOR), mass.sum() / degrees**2)
    return Basis(cells, cell_shares, features, scales[kept], priors[kept])


def _unordered(
    shares: FloatArray, parents: IntArray | None, least: float, most_cells: int
) -> Basis:
    """Indicators. Rare labels share a cell with their siblings, or else with all that are rare."""
    groups = np.zeros(len(shares), np.int64) if parents is None else parents.astype(np.int64)
    while True:
        is_rare = shares < least
        is_stray = is_rare & (np.bincount(groups, shares * is_rare)[groups] < least)
        homes = np.where(is_stray, groups.max() + 1, groups)
        cells, cell_shares = _cells(np.where(is_rare, homes, -1 - np.arange(len(shares))), shares)
        if len(cell_shares) <= most_cells:
            break
        least *= 1.2
    count = len(cell_shares)
    features = (np.eye(count) - cell_shares)[:, : count - (count <= 2)]
    scales = np.full(features.shape[1], _LABEL_SCALE if count > 2 else 1.0)
    priors = np.full(len(scales), _LABEL_PRIOR)
    if parents is not None and count > _FLAT_CELLS:
        home = np.zeros(count, np.int64)
        home[cells[cells >= 0]] = homes[cells >= 0]
        members = np.equal.outer(home, np.unique(home)).astype(float)
        totals = cell_shares @ members
        within = np.eye(count) - members @ (members.T * cell_shares / totals[:, None])
        features = np.hstack([members - totals, within])
        scales = np.append(np.full(len(totals), _LABEL_SCALE), _LABEL_SCALE * scales)
        priors = np.append(np.full(len(totals), _LABEL_PRIOR), _LABEL_PRIOR * priors)
    variances = cell_shares @ features**2
    kept = variances > _ROUNDING
    standard = features[:, kept] / np.sqrt(variances[kept])
    return Basis(cells, cell_shares, standard, (scales * _scales(variances))[kept], priors[kept])


def _scales(variances: FloatArray) -> FloatArray:
    """Between equal noise on every count and equal noise on every correlation."""
    return np.asarray((4 * variances).clip(0) ** 0.35)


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
