"""A declared column of a cohort."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from cohortveil.arrays import BoolArray, FloatArray
from cohortveil.data.parse.values import magnitudes
from cohortveil.data.schema import HIDDEN, Column, Hierarchy, Level
from cohortveil.data.spelling import NOT_KNOWN, among, keys_of


@dataclass(frozen=True, eq=False)
class Field:
    """A declared column and its distinct values. Code `i` in the frame means `values[i]`."""

    column: Column
    """As declared, with the decimal mark or date order by which its cells were read."""
    values: pl.Series = dataclasses.field(repr=False)
    """Canonical text in natural order, whatever the order of the rows. Null is missing."""
    level: Level | None = None
    """The level that the values were generalized to, if any."""
    hierarchy: Hierarchy | None = dataclasses.field(default=None, repr=False)
    """The rows of the column's hierarchy file, each starting with a canonical value."""
    name: str = ""
    words: int = 0
    """How many records had a word that `words_missing` took for a missing value."""

    @cached_property
    def numbers(self) -> FloatArray | None:
        """Each value as a number, or None if the labels have no order.

        Bands count as their midpoints, dates as days from 1970 to the start of their period,
        and a missing value as NaN.
        """
        if self.level == HIDDEN or (self.hierarchy and isinstance(self.level, int) and self.level):
            return None
        sizes = magnitudes(self.values, self.column.type)
        return None if sizes is None else sizes.to_numpy()

    @cached_property
    def blanks(self) -> BoolArray:
        """Which values are missing, hidden, or a word for not known."""
        return (self.values.is_null() | among(self.values, NOT_KNOWN)).to_numpy()

    @cached_property
    def keys(self) -> pl.Series:
        """Each value in a spelling that depends on no other record."""
        return keys_of(self.values)
