"""The matrix products of a training step, in float32."""

import numpy as np
from llvmlite import binding

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.kernels import kernel
from cohortveil.learn.sgd import lanes

Entries = tuple[IntArray, IntArray, FloatArray]
"""A sparse matrix by rows: where each row starts, and each entry's column and value."""

_TILE = 2 * lanes.WIDTH
_WIDE_REGISTERS = bool(binding.get_host_cpu_features().get("avx512f"))
_LARGEST_TILED = 1 << 18
"""A larger right factor leaves the cache, and BLAS's blocking wins."""


def aligned_zeros(count: int) -> FloatArray:
    """Zeros that start on a cache line. Lanes that straddle two lines take twice as long."""
    room = np.zeros(count + lanes.WIDTH, np.float32)
    return room[-room.ctypes.data // 4 % lanes.WIDTH :][:count]


def product(left: FloatArray, right: FloatArray, out: FloatArray | None = None) -> FloatArray:
    """left @ right. On layers this small, a tile in AVX-512 registers is twice as fast as BLAS."""
    if out is None:
        out = np.empty((len(left), right.shape[1]), np.float32)
    if _WIDE_REGISTERS and right.shape[1] % _TILE == 0 and right.size <= _LARGEST_TILED:
        strides = left.strides[0] // 4, left.strides[1] // 4
        _tiled_product(left.ravel("K"), *strides, np.ascontiguousarray(right), out)
        return out
    return np.dot(left, right, out)


@kernel()
def _tiled_product(
    left: FloatArray, row_stride: int, term_stride: int, right: FloatArray, out: FloatArray
) -> None:
    """Four rows and two lanes at a time. Past the end, the last row is simply done again."""
    last = len(out) - 1
    for column in range(0, out.shape[1], _TILE):
        beside = column + lanes.WIDTH
        for a in range(0, len(out), 4):
            b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
            a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = lanes.zeros()
            for term in range(len(right)):
                low, high = lanes.load(right, term, column), lanes.load(right, term, beside)
                factor = left[np.uint64(a * row_stride + term * term_stride)]
                a0, a1 = lanes.add_scaled(a0, factor, low), lanes.add_scaled(a1, factor, high)
                factor = left[np.uint64(b * row_stride + term * term_stride)]
                b0, b1 = lanes.add_scaled(b0, factor, low), lanes.add_scaled(b1, factor, high)
                factor = left[np.uint64(c * row_stride + term * term_stride)]
                c0, c1 = lanes.add_scaled(c0, factor, low), lanes.add_scaled(c1, factor, high)
                factor = left[np.uint64(d * row_stride + term * term_stride)]
                d0, d1 = lanes.add_scaled(d0, factor, low), lanes.add_scaled(d1, factor, high)
            for row, low, high in ((a, a0, a1), (b, b0, b1), (c, c0, c1), (d, d0, d1)):
                lanes.store(out, row, column, low)
                lanes.store(out, row, beside, high)


@kernel(fastmath={"contract"})
def add_sparse_product(outputs: FloatArray, entries: Entries, weights: FloatArray) -> None:
    """outputs += sparse @ weights"""
    row_starts, columns, values = entries
    whole = outputs.shape[1] - outputs.shape[1] % lanes.WIDTH
    for index in range(len(outputs)):
        first, last = row_starts[index], row_starts[index + 1]
        for output in range(0, whole, lanes.WIDTH):
            sums = lanes.load(outputs, index, output)
            for entry in range(first, last):
                sums = lanes.add_scaled(
                    sums, values[entry], lanes.load(weights, columns[entry], output)
                )
            lanes.store(outputs, index, output, sums)
        for output in range(whole, outputs.shape[1]):
            total = outputs[index, output]
            for entry in range(first, last):
                total += values[entry] * weights[columns[entry], output]
            outputs[index, output] = total


@kernel(fastmath={"contract"})
def add_sparse_gradient(
    gradient: FloatArray, entries: Entries, errors: FloatArray, begin: int, end: int
) -> None:
    """gradient += sparse[begin:end].T @ errors[begin:end]"""
    row_starts, columns, values = entries
    whole = errors.shape[1] - errors.shape[1] % lanes.WIDTH
    for index in range(begin, end):
        first, last = row_starts[index], row_starts[index + 1]
        for output in range(0, whole, lanes.WIDTH):
            own = lanes.load(errors, index, output)
            for entry in range(first, last):
                sums = lanes.add_scaled(
                    lanes.load(gradient, columns[entry], output), values[entry], own
                )
                lanes.store(gradient, columns[entry], output, sums)
        for output in range(whole, errors.shape[1]):
            error = errors[index, output]
            for entry in range(first, last):
                gradient[columns[entry], output] += values[entry] * error
