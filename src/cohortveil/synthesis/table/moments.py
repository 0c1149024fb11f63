"""Noisy means of the products of two columns' features (Dwork, Talwar, Thakurta and Zhang, 2014).

One release covers many pairs. A record's products, over all of them, are scaled down to a norm of
at most a clip. So it pays for how unusual it is on the whole, and not for the worst case in every
column. A unit's records have weights that sum to 1, so the unit is bounded by that clip too.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.data.engine import Frame, by_code, cross_tabulated, mapped
from cohortveil.privacy.weighted import NoisySums
from cohortveil.synthesis.table.basis import Basis
from cohortveil.synthesis.weights import WEIGHT

_SIMULATED = 4_000
_USUAL_CORRELATION = 0.03
"""Clipping biases a moment in proportion to its size, which is weighed against the noise."""
_QUANTILES = 1 - np.geomspace(0.7, 0.002, 30)


@dataclass(frozen=True, eq=False)
class Moments:
    """Two symmetric matrices over all features. A pair that was not measured has no precision."""

    means: FloatArray
    precisions: FloatArray

    def variances(self, rows: IntArray, columns: slice) -> FloatArray:
        return np.asarray(1 / self.precisions[rows, columns].clip(1e-3))

    def __add__(self, other: "Moments") -> "Moments":
        precisions = self.precisions + other.precisions
        sums = self.means * self.precisions + other.means * other.precisions
        return Moments(sums / np.where(precisions > 0, precisions, 1), precisions)


def feature_places(bases: Mapping[str, Basis]) -> dict[str, slice]:
    ends = np.cumsum([len(basis.scales) for basis in bases.values()]).tolist()
    return dict(zip(bases, map(slice, [0, *ends], ends), strict=False))


def feature_owners(bases: Mapping[str, Basis]) -> IntArray:
    return np.repeat(np.arange(len(bases)), [len(basis.scales) for basis in bases.values()])


@dataclass(frozen=True, eq=False)
class PairQuery:
    """Which pairs to measure, and at what scales. It is made from noisy counts alone."""

    bases: Mapping[str, Basis]
    scales: Mapping[str, FloatArray]
    """Of each column that takes part."""
    target: str | None
    """The column that every other is paired with, or None for all pairs."""

    def measured(
        self, frame: Frame, units: int, sums: NoisySums, weight: float, random: np.random.Generator
    ) -> Moments:
        """`frame` holds each record's cells and weight. One cell past the last has no features."""
        names = sorted(self.scales, key=lambda name: name != self.target)
        tables = {
            name: np.vstack([self.bases[name].features * self.scales[name], 0 * self.scales[name]])
            for name in names
        }
        clip, kept = self._clip(tables, sums.deviation(weight) / units, random)
        exact = self._products(frame, tables, clip)
        owners = np.repeat(np.arange(len(names)), [len(self.scales[name]) for name in names])
        is_measured = np.less.outer(owners[: len(exact)], owners)
        noisy = sums.noisy(exact[is_measured] / clip, weight)

        scales = np.concatenate([self.scales[name] for name in names])
        gains = (np.outer(scales, scales) * kept)[: len(exact)][is_measured] * units / clip
        places = feature_places(self.bases)
        size = sum(len(basis.scales) for basis in self.bases.values())
        order = np.concatenate([np.arange(size)[places[name]] for name in names])
        pairs = tuple(order[side] for side in np.nonzero(is_measured))
        means, precisions = np.zeros((2, size, size))
        means[pairs] = noisy / gains
        precisions[pairs] = gains**2 / (sums.deviation(weight) ** 2 + 1 / 12)
        return Moments(means + means.T, precisions + precisions.T)

    def _squared_norm(self, energies: Mapping[str, Any]) -> Any:
        """Of a record's products, from each column's squared features, as arrays or expressions.

        A target counts as its most, so that clipping does not weigh a rare outcome down.
        """
        others = [energy for name, energy in energies.items() if name != self.target]
        if self.target:
            basis, scales = self.bases[self.target], self.scales[self.target]
            return _total(others) * float(((basis.features * scales) ** 2).sum(axis=1).max())
        total = _total(others)
        return (total * total - _total([energy * energy for energy in others])) / 2

    def _products(self, frame: Frame, tables: Mapping[str, FloatArray], clip: float) -> FloatArray:
        energies = {f"__energy{place}": name for place, name in enumerate(tables)}
        lookups = {
            column: by_code(name, pl.Series((tables[name] ** 2).sum(axis=1)))
            for column, name in energies.items()
        }
        squared = self._squared_norm({name: nw.col(column) for column, name in energies.items()})
        shrunk = nw.col(WEIGHT) * clip / squared.clip(lower_bound=clip**2) ** 0.5
        frame = mapped(frame, lookups).select(*tables, shrunk.alias(WEIGHT))
        leading = 1 if self.target else len(tables)
        sizes = {name: len(table) for name, table in tables.items()}
        counts = cross_tabulated(frame, sizes, leading, WEIGHT)
        blocks = list(tables.values())
        return _times_blocks(_times_blocks(counts, blocks).T, blocks[:leading]).T

    def _clip(
        self, tables: Mapping[str, FloatArray], noise: float, random: np.random.Generator
    ) -> tuple[float, FloatArray]:
        """The clip, and the share of each product that it is expected to leave.

        Both come from records that are drawn as if the columns were independent.
        """
        squares = {
            name: random.choice(table[:-1] ** 2, _SIMULATED, p=self.bases[name].shares)
            for name, table in tables.items()
        }
        energies = {name: it.sum(axis=1) for name, it in squares.items()}
        norms = np.sqrt(self._squared_norm(energies).clip(1e-12))
        clips = np.quantile(norms, _QUANTILES)
        lost = (norms - clips[:, None]).clip(0).mean(axis=1) / norms.mean()
        clip = float(clips[np.argmin(np.hypot(noise * clips, _USUAL_CORRELATION * lost))])
        features = np.hstack(list(squares.values())) + 1e-9
        each = np.minimum(1, clip / norms) @ features / features.sum(axis=0)
        return clip, np.outer(each, each) / np.minimum(1, clip / norms).mean()


def _total(terms: list[Any]) -> Any:
    """As a balanced tree, since a chain of hundreds of sums would be too deep for an engine."""
    half = len(terms) // 2
    return _total(terms[:half]) + _total(terms[half:]) if half else terms[0]


def _times_blocks(matrix: FloatArray, blocks: list[FloatArray]) -> FloatArray:
    """The product with a block-diagonal matrix."""
    parts = np.split(matrix, np.cumsum([len(block) for block in blocks])[:-1], axis=1)
    return np.hstack([part @ block for part, block in zip(parts, blocks, strict=True)])
