"""Activations, gradient norms and clipping, as loops over a batch.

A record's gradient for a layer is the outer product of the layer's `inputs` and the `errors` at
its outputs. `starts` says which consecutive rows of a batch belong to one unit.
"""

import math

import numpy as np

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.kernels import kernel
from cohortveil.learn.features.design import Entries
from cohortveil.learn.sgd.products import add_sparse_gradient

_LARGEST_ACTIVATION = np.float32(1e12)
_ROUNDING_MARGIN = 1 + 2e-6
_LARGEST_CANCELLATION = 256.0

# Sums may be reordered so that they vectorize, but NaN and infinity keep their meaning.
_loop = kernel(fastmath={"reassoc", "contract"}, error_model="numpy")
_inlined = kernel(fastmath={"reassoc", "contract"}, forceinline=True)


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
        flat_errors[index] *= flat_activations[index] > 0


@_loop
def add_record_squares(squares: FloatArray, inputs: FloatArray, errors: FloatArray) -> None:
    """Each record's squared gradient norm for a dense layer and its bias."""
    for row in range(len(errors)):
        squares[row] += (np.float64(_square(inputs, row)) + 1) * _square(errors, row)


@_loop
def sparse_record_squares(entries: Entries, errors: FloatArray) -> FloatArray:
    """The same for the sparse inputs."""
    row_starts, _, values = entries
    squares = np.empty(len(errors))
    for row in range(len(errors)):
        total = np.float32(0)
        for entry in range(row_starts[row], row_starts[row + 1]):
            total += values[entry] * values[entry]
        squares[row] = np.float64(total) * _square(errors, row)
    return squares


@_inlined
def _square(matrix: FloatArray, row: int) -> np.float32:
    total = np.float32(0)
    for column in range(matrix.shape[1]):
        total += matrix[row, column] * matrix[row, column]
    return total


@_loop
def add_unit_squares(
    squares: FloatArray, starts: IntArray, inputs: FloatArray, errors: FloatArray
) -> None:
    """For units of several records, the squared norm of a dense layer's summed gradient.

    A few records are compared in pairs. Many are summed one output at a time, which takes
    linear time. Neither way holds the gradient.
    """
    line = np.empty(inputs.shape[1], np.float32)
    for unit in range(len(squares)):
        begin, end = np.uint64(starts[unit]), np.uint64(starts[unit + 1])
        if end - begin < 2:
            continue
        if end - begin <= errors.shape[1]:
            for row in range(begin, end):
                for other in range(row, end):
                    product = (_dot(inputs, row, other) + 1) * _dot(errors, row, other)
                    squares[unit] += product if row == other else 2 * product
            continue
        for output in range(errors.shape[1]):
            bias = np.float32(0)
            for column in range(len(line)):
                line[column] = 0
            for row in range(begin, end):
                error = errors[row, output]
                bias += error
                for column in range(len(line)):
                    line[column] += error * inputs[row, column]
            total = bias * bias
            for column in range(len(line)):
                total += line[column] * line[column]
            squares[unit] += total


@_inlined
def _dot(matrix: FloatArray, row: int, other: int) -> float:
    """In float64, since the pairs' products may nearly cancel."""
    total = 0.0
    for column in range(matrix.shape[1]):
        total += np.float64(matrix[row, column]) * matrix[other, column]
    return total


@_loop
def add_sparse_unit_squares(
    squares: FloatArray,
    starts: IntArray,
    entries: Entries,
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
        add_sparse_gradient(scratch, entries, errors, begin, end)
        total = np.float32(0)
        for entry in range(row_starts[begin], row_starts[end]):
            column = columns[entry]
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
            rounding = (end - begin) * 2.0**-23 * norm  # the most that two float32 sums can err
            norm = max(math.sqrt(abs(unit_squares[unit])) + rounding, norm / _LARGEST_CANCELLATION)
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
