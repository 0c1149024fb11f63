"""Train on synthetic rows, test on real ones (Esteban, Hyland and Rätsch, 2017).

It needs NumPy alone, since loading a model family would take longer than a whole synthesis.
"""

import numpy as np

from cohortveil.arrays import BoolArray, FloatArray
from cohortveil.data.cohort import Cohort
from cohortveil.stats.descent import minimized
from cohortveil.stats.marginals import Cells, common_cells

_MOST_CELLS, _ALL_CELLS = 40, 1_000
_FOLDS = 4
_RIDGE = 10.0


def transfer_aurocs(real: Cohort, synthetic: Cohort, seed: int) -> tuple[float, float]:
    """Of a ridge logistic regression on `real`: trained on `synthetic`, and on other patients.

    Both are in memory. A figure is NaN if a class of the outcome is missing.
    """
    labelled = sum(real.fields[name].numbers is None for name in real.inputs)
    most = int(np.clip(_ALL_CELLS / max(labelled, 1), 4, _MOST_CELLS))
    ours, theirs = common_cells([real, synthetic], most)
    design, made = _design(real, ours, ours, most), _design(synthetic, theirs, ours, most)
    centre = design.mean(axis=0)
    design, made = design - centre, made - centre
    gram, labels = (design.T @ design / len(design)).astype(np.float64), real.labels
    folds = np.random.default_rng(seed).integers(0, _FOLDS, real.patient_count)[real.patients]
    copied, own = design @ _slopes(made, synthetic.labels, gram), np.empty(len(labels))
    for held in (folds == fold for fold in range(_FOLDS)):
        own[held] = design[held] @ _slopes(design[~held], labels[~held], gram)
    return rank_auroc(copied, labels), rank_auroc(own, labels)


def rank_auroc(scores: FloatArray, labels: BoolArray) -> float:
    if labels.all() or not labels.any():
        return np.nan
    others = np.sort(scores[~labels])
    beaten = sum(others.searchsorted(scores[labels], side).mean() for side in ("left", "right"))
    return float(beaten / (2 * len(others)))


def _design(table: Cohort, cells: Cells, real_cells: Cells, most: int) -> FloatArray:
    """An indicator for each label. For a number: its quantile, that squared, and whether blank."""
    blocks = []
    for name in table.inputs:
        used = np.unique(real_cells[name])
        features = np.equal.outer(np.arange(most + 1), used).astype(np.float32)
        if table.fields[name].numbers is not None:
            is_blank = np.arange(most + 1) == most
            ranks = (np.arange(most + 1) / used[used < most].max(initial=1) - 0.5) * ~is_blank
            features = np.column_stack([ranks, 2 * ranks**2, is_blank]).astype(np.float32)
        blocks.append(features[cells[name][table.codes(name)]])
    return np.hstack(blocks)


def _slopes(design: FloatArray, labels: BoolArray, gram: FloatArray) -> FloatArray:
    if labels.all() or not labels.any():
        return np.zeros(len(gram), np.float32)
    rate, ridge, targets = labels.mean(), _RIDGE / len(labels), labels.astype(np.float32)

    def objective(point: FloatArray) -> tuple[float, FloatArray]:
        logits = design @ point[1:].astype(np.float32) + np.float32(point[0])
        misses = (0.5 + 0.5 * np.tanh(logits / 2) - targets) / len(labels)
        loss = np.mean(np.logaddexp(0, logits) - targets * logits, dtype=np.float64)
        gradient = np.append(misses.sum(), misses @ design + ridge * point[1:])
        return float(loss + ridge * point[1:] @ point[1:] / 2), gradient

    variance = rate * (1 - rate)
    inverse = np.linalg.inv(variance * gram + ridge * np.eye(len(gram)))
    start = np.append(np.log(rate / (1 - rate)), np.zeros(len(gram)))
    found = minimized(
        objective, start, lambda it: np.append(it[0] / variance, inverse @ it[1:]), 30, 1e-5
    )
    return found[1:].astype(np.float32)
