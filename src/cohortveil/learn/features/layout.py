"""Design matrices from a cohort. All work is done on distinct values, then spread over rows."""

from typing import Literal

import numpy as np
from pydantic import model_validator
from scipy import sparse

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.data.cohort import Cohort
from cohortveil.data.field import Field
from cohortveil.data.levels import category_keys, numbers_of
from cohortveil.settings import Settings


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
    """One indicator for each key. A value with any other key sets none."""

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

    def positions(self, field: Field) -> IntArray:
        """Where each of the field's values stands among the keys, or -1."""
        known = {key: position for position, key in enumerate(self.keys)}
        keys = category_keys(field, self.grouping).to_list()
        return np.array([known.get(key, -1) for key in keys], np.int32)


class MatrixLayout(Settings):
    """How columns become features. It applies to any cohort with the same columns and levels."""

    parts: tuple[QuantileTransform | Vocabulary, ...]

    @classmethod
    def of(cls, cohort: Cohort) -> "MatrixLayout":
        """For trees: every category in these rows. This is not private."""
        return cls(parts=tuple(_part(cohort, name) for name in cohort.inputs))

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
        """For trees: numbers as they are, categories by rank, and NaN for blank or unseen."""
        matrix = np.empty((len(cohort), len(self.ordinal_parts)), np.float32)
        for index, part in enumerate(self.ordinal_parts):
            if isinstance(part, QuantileTransform):
                table = _numbers(cohort, part)
            else:
                positions = part.positions(cohort.fields[part.column])
                table = np.where(positions < 0, np.nan, positions)
            matrix[:, index] = table.astype(np.float32).take(cohort.codes(part.column))
        return matrix


def _numbers(cohort: Cohort, transform: QuantileTransform) -> FloatArray:
    field = cohort.fields[transform.column]
    numbers = numbers_of(field)
    return np.full(len(field.values), np.nan) if numbers is None else numbers


def _part(cohort: Cohort, name: str) -> QuantileTransform | Vocabulary:
    field = cohort.fields[name]
    if field.numbers is not None:
        return QuantileTransform(column=name, knots=(0.0,), heights=(), blank=())
    keys = field.keys.filter(np.bincount(cohort.codes(name), minlength=len(field.values)) > 0)
    keys = keys.unique(maintain_order=True)
    return Vocabulary(column=name, keys=tuple(keys), heights=(1.0,) * len(keys))
