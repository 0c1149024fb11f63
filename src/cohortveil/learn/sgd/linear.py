"""Clipped gradient sums of a linear model with one output, in one pass and in float64.

What is clipped is the very vector that is added, so a unit stays within the clip at any size.
"""

import math

import numpy as np

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.kernels import kernel
from cohortveil.learn.features.design import Entries, Examples
from cohortveil.outcomes.losses import derivative


class LinearLearner:
    def __init__(self, examples: Examples) -> None:
        self.units, self._examples = examples.units, examples
        self.parameters: FloatArray = np.zeros(examples.design.width + 1, np.float32)
        """The weights of the dense inputs, those of the sparse ones, and the bias."""

    def gradient_sum(self, batch: IntArray, clip: float | None) -> FloatArray:
        examples, design = self._examples, self._examples.design
        return _clipped_sum(
            self.parameters.astype(np.float64), batch, examples.starts, design.dense,
            design.entries, examples.loss, examples.targets, clip or math.inf,
        )  # fmt: skip


@kernel(fastmath={"reassoc", "contract"}, error_model="numpy")
def _clipped_sum(
    weights: FloatArray,
    batch: IntArray,
    starts: IntArray,
    dense: FloatArray,
    entries: Entries,
    loss: int,
    targets: FloatArray,
    clip: float,
) -> FloatArray:
    row_starts, columns, values = entries
    split = dense.shape[1]
    total, own = np.zeros(len(weights)), np.zeros(len(weights))
    sparse_weights, sparse_total, sparse_own = weights[split:], total[split:], own[split:]
    met, sums = np.empty(len(weights), np.uint32), np.empty(len(weights))
    for unit in batch:
        begin, end = np.uint64(starts[unit]), np.uint64(starts[unit + 1])
        is_single, bias = end - begin == 1, 0.0
        for row in range(begin, end):
            logit, square = weights[-1], 1.0
            for column in range(split):
                logit += weights[column] * dense[row, column]
                square += np.float64(dense[row, column]) ** 2
            for entry in range(row_starts[row], row_starts[row + 1]):
                logit += sparse_weights[columns[entry]] * values[entry]
                square += np.float64(values[entry]) ** 2
            error = derivative(loss, logit, targets[row, 0], targets[row, 1])
            if is_single:  # most units, whose norm needs no sum
                error *= _factor(abs(error) * math.sqrt(square), clip)
                if math.isfinite(error):
                    _add_record(total, split, error, dense, entries, row)
                    total[-1] += error
            else:
                _add_record(own, split, error, dense, entries, row)
                bias += error
        if is_single:
            continue
        square, count = bias * bias, 0
        for column in range(split):
            square += own[column] ** 2
        for entry in range(row_starts[begin], row_starts[end]):
            met[count], sums[count] = columns[entry], sparse_own[columns[entry]]
            sparse_own[columns[entry]] = 0
            square += sums[count] ** 2
            count += sums[count] != 0
        if math.isfinite(square):
            factor = _factor(math.sqrt(square), clip)
            total[-1] += factor * bias
            for column in range(split):
                total[column] += factor * own[column]
            for place in range(count):
                sparse_total[met[place]] += factor * sums[place]
        for column in range(split):
            own[column] = 0
    return total


@kernel(fastmath={"contract"}, forceinline=True)
def _add_record(
    total: FloatArray, split: int, error: float, dense: FloatArray, entries: Entries, row: int
) -> None:
    row_starts, columns, values = entries
    for column in range(split):
        total[column] += error * dense[row, column]
    for entry in range(row_starts[row], row_starts[row + 1]):
        total[np.uint64(split) + columns[entry]] += error * values[entry]


@kernel(forceinline=True, error_model="numpy")
def _factor(norm: float, clip: float) -> float:
    return min(1.0, clip * (1 - 1e-9) / norm)


@kernel(error_model="numpy")
def clipped_total(gradients: FloatArray, starts: IntArray, clip: float) -> FloatArray:
    """The same for a few parameters, given each record's gradient."""
    total, own = np.zeros(gradients.shape[1]), np.zeros(gradients.shape[1])
    for unit in range(len(starts) - 1):
        square = 0.0
        for column in range(len(own)):
            own[column] = 0
            for row in range(starts[unit], starts[unit + 1]):
                own[column] += gradients[row, column]
            square += own[column] ** 2
        if math.isfinite(square):
            factor = _factor(math.sqrt(square), clip)
            for column in range(len(own)):
                total[column] += factor * own[column]
    return total
