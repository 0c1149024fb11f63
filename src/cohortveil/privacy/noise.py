"""The cryptographic generator behind all sampling and noise (Box and Muller, 1958)."""

import hashlib
import math
import secrets

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from cohortveil.arrays import FloatArray
from cohortveil.kernels import kernel

SMALLEST_DELTA = 1e-10
"""Noise ends at 9.4 deviations, and has under 1e-13 of its mass within 2 of that end."""
_PAIRS_AT_ONCE = 1 << 14
_ZEROS = memoryview(bytes(12 * _PAIRS_AT_ONCE))
_ROOT_OF_HALF_BITS = int(np.sqrt(0.5).view(np.int64))
_LOG_OF_TWO = np.float32(math.log(2))
_LOG_TERMS = tuple(np.float32(2 / (2 * k + 1)) for k in range(7))
_SINE_TERMS = tuple(np.float32((-1) ** k / math.factorial(2 * k + 1)) for k in range(7))
_COSINE_TERMS = tuple(np.float32((-1) ** k / math.factorial(2 * k)) for k in range(7))


class Randomness:
    """AES-256 in counter mode, keyed by the operating system, or by a seed in order to repeat."""

    def __init__(self, seed: int | None) -> None:
        if seed is None:
            key = secrets.token_bytes(32)
        else:
            key = hashlib.sha256(str(int(seed)).encode()).digest()
        self._keystream = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()
        self._bytes = bytearray(len(_ZEROS) + 16)
        self._noise_words = np.frombuffer(self._bytes, "<u4")

    def words(self, count: int) -> NDArray[np.uint64]:
        return np.frombuffer(self._keystream.update(bytes(8 * count)), "<u8")

    def public_seed(self) -> int:
        """A seed for another library, for choices that need not stay secret."""
        return int(self.words(1)[0] >> np.uint64(33))

    def uniform(self, count: int) -> FloatArray:
        """Uniform on (0, 1], in steps as fine as 2**-63 near zero."""
        uniform = np.abs(self.words(count).view(np.int64), dtype=np.float64)
        uniform += 0.5
        uniform *= 2.0**-63
        return uniform

    def normal(self, count: int) -> FloatArray:
        normals = np.zeros(count, np.float32)
        self.add_noise(normals, 1.0)
        return normals

    def add_noise(self, values: FloatArray, deviation: float) -> None:
        """Add Gaussian noise in place. Its tails reach 9.4 deviations."""
        for start in range(0, len(values), 2 * _PAIRS_AT_ONCE):
            block = values[start : start + 2 * _PAIRS_AT_ONCE]
            self._keystream.update_into(_ZEROS[: 12 * ((len(block) + 1) // 2)], self._bytes)
            _add_box_muller(block, self._noise_words, deviation)


@kernel(fastmath=True, error_model="numpy")
def _add_box_muller(values: FloatArray, words: NDArray[np.uint32], deviation: float) -> None:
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
