"""Random words as Gaussian noise (Box and Muller, 1958), at the pace that DP-SGD needs."""

import math

import numpy as np
from numpy.typing import NDArray

from cohortveil.arrays import FloatArray
from cohortveil.kernels import kernel

_ROOT_OF_HALF_BITS = int(np.sqrt(0.5).view(np.int64))
_LOG_OF_TWO = np.float32(math.log(2))
_LOG_TERMS = tuple(np.float32(2 / (2 * k + 1)) for k in range(7))
_SINE_TERMS = tuple(np.float32((-1) ** k / math.factorial(2 * k + 1)) for k in range(7))
_COSINE_TERMS = tuple(np.float32((-1) ** k / math.factorial(2 * k)) for k in range(7))


@kernel(fastmath=True, error_model="numpy")
def add_box_muller(values: FloatArray, words: NDArray[np.uint32], deviation: float) -> None:
    pairs = len(values) // 2
    high, low, turns, spare = words, words[pairs:], words[2 * pairs :], words[3 * pairs :]
    firsts, seconds, scale = values, values[pairs:], np.float32(deviation)
    for pair in range(pairs):
        first, second = _normal_pair(high[pair], low[pair], turns[pair])
        firsts[pair] += scale * first
        seconds[pair] += scale * second
    if len(values) % 2:
        values[-1] += scale * _normal_pair(spare[0], spare[1], spare[2])[0]


@kernel(fastmath=True, error_model="numpy", forceinline=True)
def _normal_pair(high: int, low: int, turn: int) -> tuple[np.float32, np.float32]:
    """The Box-Muller transform of 64 bits of radius and 32 of angle.

    The logarithm, sine and cosine are series that are exact to float32, since calls to the
    library's would keep the caller's loop from being vectorized.
    """
    bits = np.float64((high + (low + 0.5) * 2.0**-32) * 2.0**-32).view(np.int64)
    # The uniform is mantissa * 2**exponent, with the mantissa between the roots of 1/2 and 2.
    exponent = (bits - _ROOT_OF_HALF_BITS) >> 52
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    ratio = np.float32(mantissa - 1) / np.float32(mantissa + 1)
    log = ratio * _series(_LOG_TERMS, ratio) + np.float32(np.int32(exponent)) * _LOG_OF_TWO
    radius = np.float32(math.sqrt(np.float32(-2) * log))
    # The angle covers half of the circle, and its last bit chooses the half.
    angle = np.float32(np.int32(turn | 1)) * np.float32(math.pi / 2**32)
    cosine, sine = _series(_COSINE_TERMS, angle), angle * _series(_SINE_TERMS, angle)
    return (-radius if turn & 1 else radius) * cosine, radius * sine


@kernel(fastmath=True)
def _series(terms: tuple[np.float32, ...], value: np.float32) -> np.float32:
    """A polynomial of seven terms in the square of `value`."""
    a, b, c, d, e, f, g = terms
    x = value * value
    return a + x * (b + x * (c + x * (d + x * (e + x * (f + x * g)))))
