"""AUROC and AUPRC: the records are sorted once, and all resamples walk that order together."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cohortveil.arrays import BoolArray, FloatArray, IntArray
from cohortveil.kernels import kernel
from cohortveil.stats.bootstrap import Resampler
from cohortveil.stats.estimate import Estimate


def descending(scores: FloatArray) -> tuple[IntArray, IntArray]:
    """The order from the highest score down, and the edges of its blocks of equal scores."""
    order = np.argsort(-scores)
    ordered = scores[order]
    is_edge = np.ones(len(scores) + 1, dtype=bool)
    is_edge[1:-1] = ordered[1:] != ordered[:-1]
    return order, np.flatnonzero(is_edge)


class RocCounts(NamedTuple):
    """Records from the highest score down, and how many of each class precede each edge."""

    order: IntArray
    edges: IntArray
    positives: IntArray
    negatives: IntArray


def roc_counts(labels: BoolArray, scores: FloatArray) -> RocCounts:
    order, edges = descending(scores)
    positives = np.concatenate([[0], np.cumsum(labels[order])])[edges]
    return RocCounts(order, edges, positives, edges - positives)


def auroc(
    resampler: Resampler, patients: IntArray, labels: BoolArray, scores: FloatArray
) -> Estimate:
    """The chance that a positive record outscores a negative one. Ties count as half."""
    order, edges, positives, negatives = roc_counts(labels, scores)
    patients, labels = patients[order], labels[order]
    if not (positives[-1] and negatives[-1]):
        return resampler.undefined()
    # The share of the other class that a record is ranked rightly against, as in DeLong's method.
    sizes = np.diff(edges)
    if_positive = 1 - (negatives[:-1] + negatives[1:]) / (2 * negatives[-1])
    if_negative = (positives[:-1] + positives[1:]) / (2 * positives[-1])
    value = float(if_positive @ np.diff(positives) / positives[-1])
    slopes = np.where(
        labels,
        np.repeat((if_positive - value) / positives[-1], sizes),
        np.repeat((if_negative - value) / negatives[-1], sizes),
    )
    starts = resampler.starts[patients]
    replicates = _resampled_auroc(resampler.tape, starts, resampler.resamples, labels, edges)
    return Estimate(value, replicates, resampler.by_patient(patients, slopes))


def weighted_auroc(
    resampler: Resampler,
    patients: IntArray,
    labels: BoolArray,
    scores: FloatArray,
    weights: FloatArray,
) -> Estimate:
    places = np.unique(scores, return_inverse=True)[1]
    positives, negatives = (np.bincount(places, weights * side) for side in (labels, ~labels))
    if not (positives.any() and negatives.any()):
        return resampler.undefined()
    if_positive = (negatives.cumsum() - negatives / 2) / negatives.sum()
    if_negative = 1 - (positives.cumsum() - positives / 2) / positives.sum()
    value = float(if_positive @ positives / positives.sum())
    slopes = np.where(
        labels,
        (if_positive[places] - value) / positives.sum(),
        (if_negative[places] - value) / negatives.sum(),
    )
    return resampler.linearized(patients, value, weights * slopes)


def auprc(
    resampler: Resampler, patients: IntArray, labels: BoolArray, scores: FloatArray
) -> Estimate:
    """Average precision: the mean, over positive records, of the precision at their score."""
    order, edges, positives, _ = roc_counts(labels, scores)
    patients, labels = patients[order], labels[order]
    if not positives[-1]:
        return resampler.undefined()
    sizes, flagged, found = np.diff(edges), edges[1:], np.diff(positives)
    precision = positives[1:] / flagged
    value = float(precision @ found / positives[-1])
    # A record moves the precision at its own score and at every lower one.
    gain = np.cumsum((found / flagged)[::-1])[::-1]
    dilution = np.cumsum((found * precision / flagged)[::-1])[::-1]
    slopes = np.where(labels, np.repeat(precision + gain - value, sizes), 0.0)
    influence = resampler.by_patient(patients, slopes - np.repeat(dilution, sizes)) / positives[-1]
    starts = resampler.starts[patients]
    replicates = _resampled_auprc(resampler.tape, starts, resampler.resamples, labels, edges)
    return Estimate(value, replicates, influence)


@kernel(error_model="numpy")
def _resampled_auroc(
    tape: NDArray[np.uint8], starts: IntArray, resamples: int, labels: BoolArray, edges: IntArray
) -> FloatArray:
    positives = np.zeros(resamples, np.int32)
    negatives = np.zeros(resamples, np.int32)
    pairs = np.zeros(resamples)
    for block in range(len(edges) - 1):
        first, end = edges[block], edges[block + 1]
        if end - first == 1 and not labels[first]:
            weights = tape[starts[first] :]
            for resample in range(resamples):
                negatives[resample] += weights[resample]
                pairs[resample] += np.float64(weights[resample]) * positives[resample]
            continue
        tied = end - first > 1
        before = (positives.copy(), negatives.copy()) if tied else (positives, negatives)
        for record in range(first, end):
            counts, weights = positives if labels[record] else negatives, tape[starts[record] :]
            for resample in range(resamples):
                counts[resample] += weights[resample]
        if tied:
            for resample in range(resamples):
                above = 0.5 * (before[0][resample] + positives[resample])
                pairs[resample] += above * (negatives[resample] - before[1][resample])
    for resample in range(resamples):
        pairs[resample] /= np.float64(positives[resample]) * negatives[resample]
    return pairs


@kernel(error_model="numpy")
def _resampled_auprc(
    tape: NDArray[np.uint8], starts: IntArray, resamples: int, labels: BoolArray, edges: IntArray
) -> FloatArray:
    flagged = np.zeros(resamples, np.int32)
    positives = np.zeros(resamples, np.int32)
    counted = np.zeros(resamples, np.int32)
    area = np.zeros(resamples)
    for block in range(len(edges) - 1):
        has_positive = False
        for record in range(edges[block], edges[block + 1]):
            weights = tape[starts[record] :]
            for resample in range(resamples):
                flagged[resample] += weights[resample]
            if labels[record]:
                has_positive = True
                for resample in range(resamples):
                    positives[resample] += weights[resample]
        if has_positive:
            for resample in range(resamples):
                precision = positives[resample] / max(flagged[resample], 1)
                area[resample] += (positives[resample] - counted[resample]) * precision
                counted[resample] = positives[resample]
    for resample in range(resamples):
        area[resample] /= positives[resample]
    return area
