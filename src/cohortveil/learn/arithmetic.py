"""The loops of a training step that BLAS cannot do.

A record's gradient for a layer is the outer product of the layer's `inputs` and the `errors` at
its outputs. `starts` says which consecutive rows of a batch belong to one unit.
"""

import math

import numpy as np

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.kernels import kernel

Entries = tuple[IntArray, IntArray, FloatArray]
"""A sparse matrix by rows: where each row starts, and each entry's column and value."""

_LARGEST_ACTIVATION = np.float32(1e12)
_ROUNDING_MARGIN = 1 + 2e-6
_LARGEST_CANCELLATION = 256.0

# Sums may be reordered so that they vectorize, but NaN and infinity keep their meaning.
_loop = kernel(fastmath={"reassoc", "contract"}, error_model="numpy")


@kernel()
def expand(batch: IntArray, unit_starts: IntArray) -> tuple[IntArray, IntArray]:
    starts = np.empty(len(batch) + 1, np.int64)
    starts[0] = 0
    for index, unit in enumerate(batch):
        starts[index + 1] = starts[index] + unit_starts[unit + 1] - unit_starts[unit]
    rows = np.empty(starts[-1], np.int64)
    for index, unit in enumerate(batch):
        for row in range(starts[index], starts[index + 1]):
            rows[row] = unit_starts[unit] + row - starts[index]
    return rows, starts


@_loop
def add_sparse_product(
    outputs: FloatArray, entries: Entries, rows: IntArray, weights: FloatArray
) -> None:
    """outputs += sparse[rows] @ weights"""
    row_starts, columns, values = entries
    width = outputs.shape[1]
    for index in range(len(rows)):
        first, last = row_starts[rows[index]], row_starts[rows[index] + 1]
        if width == 1:
            total = np.float32(0)
            for entry in range(first, last):
                total += values[entry] * weights[columns[entry], 0]
            outputs[index, 0] += total
            continue
        for entry in range(first, last):
            column, value = columns[entry], values[entry]
            for output in range(width):
                outputs[index, output] += value * weights[column, output]


@_loop
def add_sparse_gradient(
    gradient: FloatArray, entries: Entries, rows: IntArray, errors: FloatArray, begin: int, end: int
) -> None:
    """gradient += sparse[rows[begin:end]].T @ errors[begin:end]"""
    row_starts, columns, values = entries
    width = errors.shape[1]
    for index in range(begin, end):
        first, last = row_starts[rows[index]], row_starts[rows[index] + 1]
        if width == 1:
            error = errors[index, 0]
            for entry in range(first, last):
                gradient[columns[entry], 0] += values[entry] * error
            continue
        for entry in range(first, last):
            column, value = columns[entry], values[entry]
            for output in range(width):
                gradient[column, output] += value * errors[index, output]


@_loop
def activate(outputs: FloatArray, bias: FloatArray) -> None:
    """Add the bias and apply ReLU. The result is finite, whatever the weights are."""
    for row in range(outputs.shape[0]):
        for output in range(outputs.shape[1]):
            value = outputs[row, output] + bias[output]
            value = value if value > 0 else np.float32(0)
            outputs[row, output] = value if value < _LARGEST_ACTIVATION else _LARGEST_ACTIVATION


@_loop
def keep_active(errors: FloatArray, activations: FloatArray) -> None:
    """The derivative of ReLU."""
    flat_errors, flat_activations = errors.ravel(), activations.ravel()
    for index in range(len(flat_errors)):
        flat_errors[index] = flat_errors[index] if flat_activations[index] > 0 else np.float32(0)


@_loop
def add_record_squares(squares: FloatArray, input_squares: FloatArray, errors: FloatArray) -> None:
    """Each record's squared gradient norm for a layer with a bias, without its gradient."""
    for row in range(len(errors)):
        total = np.float32(0)
        for output in range(errors.shape[1]):
            total += errors[row, output] * errors[row, output]
        squares[row] += total * (input_squares[row] + 1.0)


@_loop
def row_squares(matrix: FloatArray) -> FloatArray:
    squares = np.empty(len(matrix), np.float32)
    for row in range(len(matrix)):
        total = np.float32(0)
        for column in range(matrix.shape[1]):
            total += matrix[row, column] * matrix[row, column]
        squares[row] = total
    return squares


@_loop
def add_unit_squares(
    squares: FloatArray, starts: IntArray, inputs: FloatArray, errors: FloatArray
) -> None:
    """For units of several records, the squared norm of a dense layer's summed gradient.

    It is taken one output at a time, so the cost is linear in records and no gradient is kept.
    """
    line = np.empty(inputs.shape[1], np.float32)
    for unit in range(len(squares)):
        if starts[unit + 1] - starts[unit] < 2:
            continue
        for output in range(errors.shape[1]):
            bias = np.float32(0)
            for column in range(len(line)):
                line[column] = 0
            for row in range(np.uint64(starts[unit]), np.uint64(starts[unit + 1])):
                error = errors[row, output]
                bias += error
                for column in range(len(line)):
                    line[column] += error * inputs[row, column]
            total = bias * bias
            for column in range(len(line)):
                total += line[column] * line[column]
            squares[unit] += total


@_loop
def add_sparse_unit_squares(
    squares: FloatArray,
    starts: IntArray,
    entries: Entries,
    rows: IntArray,
    errors: FloatArray,
    scratch: FloatArray,
) -> None:
    """The same for the sparse inputs. `scratch` is all zeros before and after."""
    row_starts, columns, _ = entries
    width = errors.shape[1]
    for unit in range(len(squares)):
        begin, end = starts[unit], starts[unit + 1]
        if end - begin < 2:
            continue
        add_sparse_gradient(scratch, entries, rows, errors, begin, end)
        total = np.float32(0)
        for entry in range(row_starts[rows[begin]], row_starts[rows[end - 1] + 1]):
            column = columns[entry]
            if width == 1:
                total += scratch[column, 0] * scratch[column, 0]
                scratch[column, 0] = 0
                continue
            for output in range(width):
                total += scratch[column, output] * scratch[column, output]
                scratch[column, output] = 0
        squares[unit] += total


@kernel(error_model="numpy")
def clipping_factors(
    record_squares: FloatArray, unit_squares: FloatArray, starts: IntArray, clip: float
) -> FloatArray:
    """For each record, the factor that brings its unit's gradient within `clip`.

    Huge gradients that cancel within a unit would pass as small, yet round away other units'
    digits in the sum, so they are scaled down as well. A norm that isn't finite gives zero.
    """
    factors = np.empty(len(record_squares), np.float32)
    for unit in range(len(unit_squares)):
        begin, end = starts[unit], starts[unit + 1]
        norm = 0.0
        for row in range(begin, end):
            norm += math.sqrt(record_squares[row])
        finite = math.isfinite(norm + unit_squares[unit])
        if end - begin > 1:
            norm = max(math.sqrt(unit_squares[unit]), norm / _LARGEST_CANCELLATION)
        factor = clip / max(clip, norm * _ROUNDING_MARGIN) if finite else 0.0
        for row in range(begin, end):
            factors[row] = factor
    return factors


@_loop
def scale_rows(errors: FloatArray, factors: FloatArray) -> None:
    """A factor of zero clears its row, even of NaN."""
    for row in range(errors.shape[0]):
        factor = factors[row]
        for output in range(errors.shape[1]):
            errors[row, output] = errors[row, output] * factor if factor > 0 else np.float32(0)
