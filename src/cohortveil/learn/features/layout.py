"""Design matrices from a cohort. All work is done on distinct values, then spread over rows."""

from collections.abc import Sequence
from itertools import groupby
from typing import Literal

import numpy as np
import polars as pl
from pydantic import model_validator
from scipy import sparse

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.data.cohort import Cohort
from cohortveil.data.field import Field
from cohortveil.data.levels import code_keys, current_keys, numbers_of
from cohortveil.settings import Settings

_MOST_CODES_FOR_TREES = 250
"""Trees take a dense matrix, in which each code of a column with a separator is a column."""


class QuantileTransform(Settings):
    """Features of a number: each is piecewise linear, and flat beyond the outer knots."""

    kind: Literal["quantile_transform"] = "quantile_transform"
    column: str
    knots: tuple[float, ...]
    heights: tuple[tuple[float, ...], ...]
    """For each feature, its value at each knot."""
    blank: tuple[float, ...]
    """For each feature, its value where the number is missing."""

    @model_validator(mode="after")
    def _check_shapes(self) -> "QuantileTransform":
        shapes = [len(feature) for feature in self.heights]
        if not self.knots or shapes != [len(self.knots)] * len(self.blank):
            raise ValueError("a transform needs one height for each knot and feature")
        return self

    def features(self, numbers: FloatArray) -> FloatArray:
        table = np.empty((len(numbers), len(self.blank)), np.float32)
        for feature, heights in enumerate(self.heights):
            table[:, feature] = np.interp(numbers, self.knots, heights)
        table[np.isnan(numbers)] = self.blank
        return table


class Vocabulary(Settings):
    """One indicator for each key. A value sets that of its key, or those of its codes, if any."""

    kind: Literal["vocabulary"] = "vocabulary"
    column: str
    grouping: str | None = None
    keys: tuple[str | None, ...]
    heights: tuple[float, ...]
    """The value of each indicator when it is set."""

    @model_validator(mode="after")
    def _check_shapes(self) -> "Vocabulary":
        if len(self.heights) != len(self.keys):
            raise ValueError("a vocabulary needs one height for each key")
        return self

    def places(self, field: Field) -> dict[str | None, int]:
        """Where each key stands, also as it is spelled today."""
        known = {key: position for position, key in enumerate(self.keys)}
        renamed: dict[str | None, int] = {
            current: position
            for key, position in known.items()
            for current in current_keys(key or "", field, self.grouping)
        }
        return renamed | known

    def matches(self, field: Field) -> tuple[IntArray, IntArray]:
        """Pairs of one of the field's values and the position of a key that it has."""
        known, (owners, keys) = self.places(field), code_keys(field, self.grouping)
        positions = np.array([known.get(key, -1) for key in keys.to_list()], np.int32)
        return owners[positions >= 0], positions[positions >= 0]

    def positions(self, field: Field) -> IntArray:
        """Where each of the field's values stands among the keys, or -1. For single codes."""
        positions, (owners, found) = np.full(len(field.values), -1, np.int32), self.matches(field)
        positions[owners] = found
        return positions

    def indicators(self, field: Field) -> sparse.csr_array:
        """A row for each of the field's values."""
        owners, positions = self.matches(field)
        heights = np.array(self.heights, np.float32)[positions]
        return sparse.csr_array((heights, (owners, positions)), (len(field.values), len(self.keys)))


class MatrixLayout(Settings):
    """How columns become features. It applies to any cohort with the same columns and levels."""

    parts: tuple[QuantileTransform | Vocabulary, ...]

    @classmethod
    def of(cls, cohort: Cohort) -> "MatrixLayout":
        """For trees: every category in these rows. This is not private."""
        return cls(parts=tuple(part for name in cohort.inputs for part in _parts(cohort, name)))

    @property
    def transforms(self) -> tuple[QuantileTransform, ...]:
        return tuple(part for part in self.parts if isinstance(part, QuantileTransform))

    @property
    def vocabularies(self) -> tuple[Vocabulary, ...]:
        return tuple(part for part in self.parts if isinstance(part, Vocabulary))

    @property
    def ordinal_parts(self) -> tuple[QuantileTransform | Vocabulary, ...]:
        return tuple(
            part for part in self.parts if isinstance(part, QuantileTransform) or not part.grouping
        )

    @property
    def width(self) -> int:
        indicators = sum(len(vocabulary.keys) for vocabulary in self.vocabularies)
        return sum(len(transform.blank) for transform in self.transforms) + indicators

    def dense(self, cohort: Cohort) -> FloatArray:
        """The features of the numbers."""
        blocks = [
            transform.features(_numbers(cohort, transform)).take(
                cohort.codes(transform.column), axis=0
            )
            for transform in self.transforms
        ]
        return np.hstack([np.empty((len(cohort), 0), np.float32), *blocks])

    def indicators(self, cohort: Cohort) -> sparse.csr_array:
        """The features of the categories."""
        if any(cohort.fields[it.column].column.separator for it in self.vocabularies):
            blocks = (
                it.indicators(cohort.fields[it.column])[cohort.codes(it.column)]
                for it in self.vocabularies
            )
            return sparse.csr_array(sparse.hstack(list(blocks), "csr"))
        # With one key at most from each vocabulary, the entries can be laid out directly.
        slots = np.empty((len(cohort), len(self.vocabularies)), np.int32)
        heights: list[float] = []
        for index, vocabulary in enumerate(self.vocabularies):
            positions = vocabulary.positions(cohort.fields[vocabulary.column])
            shifted = np.where(positions < 0, -1, positions + len(heights))
            slots[:, index] = shifted.take(cohort.codes(vocabulary.column))
            heights += vocabulary.heights
        is_set = slots >= 0
        columns = slots[is_set]
        starts = np.zeros(len(cohort) + 1, np.int32)
        np.cumsum(is_set.sum(axis=1), out=starts[1:])
        values = np.array(heights, np.float32).take(columns)
        return sparse.csr_array((values, columns, starts), shape=(len(cohort), len(heights)))

    def ordinal(self, cohort: Cohort) -> FloatArray:
        """For trees: numbers as they are, categories by rank, and NaN for blank or unseen.

        A column with a separator has a vocabulary for each code, so that is 0 or else NaN.
        """
        matrix, index = np.empty((len(cohort), len(self.ordinal_parts)), np.float32), 0
        for name, group in groupby(self.ordinal_parts, lambda part: part.column):
            (part, *others), field = group, cohort.fields[name]
            if isinstance(part, QuantileTransform):
                table = _numbers(cohort, part)[:, None]
            elif others:
                keys = [it.keys[0] for it in (part, *others) if isinstance(it, Vocabulary)]
                table = np.full((len(field.values), len(keys)), np.nan, np.float32)
                table[_plain_vocabulary(name, keys).matches(field)] = 0
            else:
                positions = part.positions(field)
                table = np.where(positions < 0, np.nan, positions)[:, None]
            end = index + table.shape[1]
            matrix[:, index:end], index = table.astype(np.float32).take(cohort.codes(name), 0), end
        return matrix


def _numbers(cohort: Cohort, transform: QuantileTransform) -> FloatArray:
    field = cohort.fields[transform.column]
    numbers = numbers_of(field)
    return np.full(len(field.values), np.nan) if numbers is None else numbers


def _plain_vocabulary(name: str, keys: Sequence[str | None]) -> Vocabulary:
    return Vocabulary(column=name, keys=tuple(keys), heights=(1.0,) * len(keys))


def _parts(cohort: Cohort, name: str) -> Sequence[QuantileTransform | Vocabulary]:
    field = cohort.fields[name]
    if field.numbers is not None:
        return [QuantileTransform(column=name, knots=(0.0,), heights=(), blank=())]
    owners, keys = code_keys(field, None)
    records = np.bincount(cohort.codes(name), minlength=len(field.values))[owners]
    found = pl.DataFrame({"key": keys, "records": records}).filter(records > 0)
    found = found.group_by("key", maintain_order=True).sum()
    if not (field.column.separator and found.height):
        return [_plain_vocabulary(name, found["key"].to_list())]
    commonest = found.sort("records", "key", descending=[True, False]).head(_MOST_CODES_FOR_TREES)
    return [_plain_vocabulary(name, [key]) for key in commonest["key"]]
