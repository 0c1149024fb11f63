"""The cryptographic generator behind all sampling and noise."""

import hashlib
import secrets

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from cohortveil.arrays import FloatArray

_NORMALS_PER_BLOCK = 1 << 14
"""Enough to spread the cost of a NumPy call, and few enough to stay in the cache."""


class Randomness:
    """AES-256 in counter mode, keyed by the operating system, or by a seed in order to repeat."""

    def __init__(self, seed: int | None) -> None:
        if seed is None:
            key = secrets.token_bytes(32)
        else:
            key = hashlib.sha256(str(int(seed)).encode()).digest()
        self._keystream = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()
        self._normals: FloatArray = np.empty(0, np.float32)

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
        """Standard normals in float32 by the Box-Muller transform. The tails reach 9.4."""
        if count > len(self._normals):
            pairs = max(count + 1, _NORMALS_PER_BLOCK) // 2
            self._normals = self._normal_pairs(pairs + pairs % 2)
        drawn, self._normals = self._normals[:count], self._normals[count:]
        return drawn

    def _normal_pairs(self, pairs: int) -> FloatArray:
        squared = np.log(self.uniform(pairs)).astype(np.float32)
        squared *= -2
        radius = np.sqrt(squared, out=squared)
        angle = self.words(pairs // 2).view(np.int32).astype(np.float32)
        angle *= np.pi / 2**31
        normals = np.empty((2, pairs), np.float32)
        np.cos(angle, out=normals[0])
        np.sin(angle, out=normals[1])
        normals *= radius
        return normals.ravel()
