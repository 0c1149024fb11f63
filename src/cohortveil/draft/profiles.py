"""What a column's cells look like.

A draft's settings go into a private model's file, so none may turn on one patient. Shares weigh
every patient alike, and a kind of cell counts only if `many` patients have it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from cohortveil.data.parse import code_lists, dates, numbers
from cohortveil.data.parse.values import Conventions, canonical
from cohortveil.data.recognize.topics import WORDS, topics
from cohortveil.data.schema import AGE_UNITS, Column, ColumnType, Role
from cohortveil.data.spelling import NO_VALUE, are_words, keys_of

SURE_MARKERS = ("?", *NO_VALUE)
"""These mean a missing value in any column, so every draft lists them all."""
_MOST_WORDS = 0.25
_SENTINELS = ("-1", "-9", "-99", "-999", "-9999", "999", "9999", "99999")
_NO_AGE = ("-1", "999")
_MARKER_BY_KEY = {marker.lower(): marker for marker in (*WORDS["cells"]["missing"], *_SENTINELS)}


@dataclass(frozen=True, eq=False)
class Profile:
    name: str
    text: pl.Series = field(repr=False)
    """The distinct cells that are not missing."""
    records: pl.Series = field(repr=False)
    """How many records hold each."""
    weights: pl.Series = field(repr=False)
    """The same in patients, each of whom is shared out among their records."""
    written: pl.Series = field(repr=False)
    """`text`, but null where the source held a number, which shows no decimal mark."""
    many: Callable[[pl.Series], bool]
    """Whether many patients have one of the marked cells."""
    has_blanks: bool
    """Whether many patients have a record without a value."""

    @cached_property
    def about(self) -> frozenset[str]:
        return topics(self.name)

    @cached_property
    def keys(self) -> pl.Series:
        return keys_of(self.text)

    @cached_property
    def distinct(self) -> int:
        return self.keys.n_unique()

    @property
    def filled(self) -> int:
        return int(self.records.sum())

    @property
    def holds_sexes(self) -> bool:
        return (
            2 <= self.distinct <= 4 and self.share(self.keys.is_in(WORDS["cells"]["sexes"])) > 0.9
        )

    @cached_property
    def is_measured(self) -> bool:
        return self.matching(r"^-?[0-9]*[.,][0-9]{0,2}[1-9]$|^-?[0-9]*\.[0-9]*[1-9]$") > 0.2

    @cached_property
    def whole_numbers(self) -> pl.Series | None:
        """The values, if all are whole numbers without a sign or grouped digits."""
        is_whole = self.keys.str.contains("^[0-9]+$")
        return None if self.many(~is_whole) else self.keys.filter(is_whole).cast(pl.Float64)

    @cached_property
    def figures(self) -> pl.Series:
        """Each cell as a number, or null."""
        return self.labels("number").cast(pl.Float64, strict=False)

    @property
    def is_spread(self) -> bool:
        """Whether no value is common, apart from one that may be a patient's with many records."""
        others = self.records.sort(descending=True)[1:]
        return len(others) > 1 and 5 * others[0] <= int(others.sum())

    @property
    def holds_serials(self) -> bool:
        """Whether the values look handed out: many, not common, and counted from 1 or long."""
        if self.distinct <= 20 or not self.is_spread:
            return False
        if (numbers := self.whole_numbers) is None:
            return self.always(r"^[A-Za-z0-9_-]*[0-9][A-Za-z0-9_-]*$")
        is_round = (numbers % 10 == 0).sum() > 0.5 * len(numbers)
        is_long = (self.keys.str.len_bytes() >= 4).sum() > 0.8 * len(numbers)
        return not is_round and (is_long or (numbers <= 5).sum() > 1)

    def of_keys(self, keys: pl.Series, values: Any) -> pl.Series:
        """For each of these keys, what `values` has in the place of a cell with that key."""
        first = self.keys.is_first_distinct()
        return keys.replace_strict(self.keys.filter(first), values.filter(first), default=None)

    def share(self, matches: pl.Series) -> float:
        """The share of the patients with a value whose cell matches."""
        return float(self.weights.filter(matches).sum()) / (float(self.weights.sum()) or 1)

    def matching(self, pattern: str) -> float:
        return self.share(self.text.str.contains(pattern))

    def often(self, pattern: str) -> bool:
        return self.many(self.text.str.contains(pattern))

    def always(self, pattern: str) -> bool:
        """But for the cells of a few patients."""
        return self.often(pattern) and not self.many(~self.text.str.contains(pattern))

    @cached_property
    def marks(self) -> pl.DataFrame:
        return numbers.decimal_marks(self.written)

    @cached_property
    def orders(self) -> pl.DataFrame:
        return dates.date_orders(self.written)

    def shown(self, evidence: pl.DataFrame) -> list[Any]:
        """The conventions that many patients' cells show, given `marks` or `orders`."""
        shows = evidence["shows"]
        return [it for it in shows.drop_nulls().unique().sort() if self.many(shows == it)]

    def labels(self, kind: ColumnType, separator: str | None = None, unit: Any = None) -> pl.Series:
        """Null where a cell can't be read. Cells that could be read in two ways are read in one."""
        mark = self.shown(self.marks) if kind in ("number", "age") else []
        order = self.shown(self.orders) if kind == "date" else []
        conventions = Conventions(mark[0] if mark else ".", order[0] if order else "dmy")
        owners, text = code_lists.split(self.text, separator)
        # Where each record has its own unit, any number may be an age.
        units = unit and pl.repeat(unit if unit in AGE_UNITS else "hours", len(text), eager=True)
        labels = canonical(text, kind, conventions, units)
        if separator is None:
            return labels
        unread = np.bincount(owners, (labels.is_null() & text.is_not_null()).to_numpy()) > 0
        return code_lists.joined(owners, labels, len(unread), separator).set(
            pl.Series(unread), None
        )

    def column(self, role: Role, kind: ColumnType, **keys: Any) -> Column | None:
        """The settings with which the cells read as a type, or None if there are none."""
        labels = self.labels(kind, **keys)
        unread = labels.is_null()
        if kind == "date":
            unread &= ~dates.are_open_ends(self.text, labels)
        is_marker = unread & self.keys.is_in(list(_MARKER_BY_KEY))
        unread &= ~is_marker
        if self.many(unread & ~are_words(self.text)) or not self.many(labels.is_not_null()):
            return None
        # Among few values, a word is more likely a grade of its own.
        most_words = _MOST_WORDS * (1 - self.share(is_marker)) if self.distinct > 12 else 0
        if self.many(unread) and self.share(unread) > most_words:
            return None
        # Markers without a digit need no listing, since words are missing.
        found = set(self.keys.filter(is_marker & ~are_words(self.text)))
        markers = [key for key in _MARKER_BY_KEY if key in found and self.many(self.keys == key)]
        if kind in ("number", "age"):
            markers += self._sentinels(kind)
        markers = [*_NO_AGE, *markers] if kind == "age" and not keys else markers
        missing = tuple(dict.fromkeys(markers))
        return Column(role=role, type=kind, missing=missing, words_missing=True, **keys)

    def _sentinels(self, kind: ColumnType) -> list[str]:
        """Codes such as -999 that lie far from all else, or -1 as the only negative number."""
        figures = self.figures
        others = figures.set(
            figures.is_in([float(code) for code in _SENTINELS]).fill_null(False), None
        )

        def stands_apart(code: float) -> bool:
            if code < 0:
                return not self.many(others < 0) and (others.count() > 4 or kind == "age")
            return others.count() > 0 and not self.many(others >= code / 3)

        found = (code for code in _SENTINELS if self.many(figures == float(code)))
        return [code for code in found if stands_apart(float(code))]
