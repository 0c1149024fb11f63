"""The cryptographic generator behind all sampling and noise."""

import hashlib
import itertools
import secrets

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes
from numpy.typing import NDArray

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.privacy.box_muller import add_box_muller

SMALLEST_DELTA = 1e-10
"""Noise ends at 9.4 deviations, and has under 1e-13 of its mass within 2 of that end."""
_PAIRS_AT_ONCE, _BYTES_PER_NONCE = 1 << 14, 1 << 32
_ZEROS = memoryview(bytes(12 * _PAIRS_AT_ONCE))


class Randomness:
    """AES-256 in counter mode, keyed by the operating system, or by a seed in order to repeat."""

    def __init__(self, seed: int | None) -> None:
        if seed is None:
            key = secrets.token_bytes(32)
        else:
            key = hashlib.sha256(str(int(seed)).encode()).digest()
        # GCM's keystream is counter mode's, and OpenSSL makes it twice as fast.
        nonces = (modes.GCM(number.to_bytes(12)) for number in itertools.count())
        self._streams = (Cipher(algorithms.AES(key), nonce).encryptor() for nonce in nonces)
        self._stream, self._used = next(self._streams), 0
        self._bytes = bytearray(len(_ZEROS) + 16)
        self._noise_words = np.frombuffer(self._bytes, "<u4")

    def _keystream(self, size: int) -> CipherContext:
        self._used += size
        if self._used > _BYTES_PER_NONCE:
            self._stream, self._used = next(self._streams), size
        return self._stream

    def words(self, count: int) -> NDArray[np.uint64]:
        return np.frombuffer(self._keystream(8 * count).update(bytes(8 * count)), "<u8")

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

    def double_normal(self, count: int) -> FloatArray:
        """In float64, with the same tails. For few draws, since nothing has to be compiled."""
        radius, turn = np.sqrt(-2 * np.log(self.uniform(count))), self.uniform(count)
        return np.asarray(radius * np.cos(2 * np.pi * turn))

    def below(self, bounds: IntArray) -> IntArray:
        """For each bound, a whole number that is exactly uniform from 0 up to but without it."""
        draws, wanted = np.zeros(len(bounds), np.int64), np.arange(len(bounds))
        while len(wanted):
            words = (self.words(len(wanted)) >> np.uint64(1)).astype(np.int64)
            rounds, draws[wanted] = np.divmod(words, bounds[wanted])
            wanted = wanted[rounds >= np.iinfo(np.int64).max // bounds[wanted]]
        return draws

    def add_noise(self, values: FloatArray, deviation: float) -> None:
        """Add Gaussian noise in place. Its tails reach 9.4 deviations."""
        for start in range(0, len(values), 2 * _PAIRS_AT_ONCE):
            block = values[start : start + 2 * _PAIRS_AT_ONCE]
            size = 12 * ((len(block) + 1) // 2)
            self._keystream(size).update_into(_ZEROS[:size], self._bytes)
            add_box_muller(block, self._noise_words, deviation)
