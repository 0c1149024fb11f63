"""A training step's products with its sparse inputs, in float32."""

import numpy as np

from cohortveil.arrays import FloatArray
from cohortveil.kernels import kernel
from cohortveil.learn.features.design import Entries


def aligned_zeros(rows: int, columns: int = 1) -> FloatArray:
    """They start on a cache line, since a vector that straddles two takes twice as long."""
    room = np.zeros(rows * columns + 16, np.float32)
    return room[-room.ctypes.data // 4 % 16 :][: rows * columns].reshape(rows, columns)


@kernel(fastmath={"contract"})
def add_sparse_product(outputs: FloatArray, entries: Entries, weights: FloatArray) -> None:
    """outputs += sparse @ weights"""
    row_starts, columns, values = entries
    for index in range(len(outputs)):
        for entry in range(row_starts[index], row_starts[index + 1]):
            _add_row(outputs, index, values[entry], weights, columns[entry])


@kernel(fastmath={"contract"})
def add_sparse_gradient(
    gradient: FloatArray, entries: Entries, errors: FloatArray, begin: int, end: int
) -> None:
    """gradient += sparse[begin:end].T @ errors[begin:end]"""
    row_starts, columns, values = entries
    for index in range(begin, end):
        for entry in range(row_starts[index], row_starts[index + 1]):
            _add_row(gradient, columns[entry], values[entry], errors, index)


@kernel(fastmath={"contract"}, forceinline=True)
def _add_row(total: FloatArray, row: int, scale: float, matrix: FloatArray, other: int) -> None:
    for column in range(total.shape[1]):
        total[row, column] += scale * matrix[other, column]
