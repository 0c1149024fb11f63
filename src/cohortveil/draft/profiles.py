"""What a column's cells look like."""

from dataclasses import dataclass, field
from functools import cached_property

import polars as pl

from cohortveil.data.parse.values import Conventions, canonical
from cohortveil.data.recognize.topics import topics
from cohortveil.data.schema import Column, ColumnType, Role
from cohortveil.data.spelling import NO_VALUE, are_words, keys_of

SURE_MARKERS = ("?", *NO_VALUE)
"""These mean a missing value in any column. A draft quotes markers only from these lists."""
_LIKELY_MARKERS = (
    *("-", "--", "---", ".", "..", "x", "n.a.", "none", "nil", "unk", "unknown", "missing"),
    *("not recorded", "not available", "ND"),
    *("미상", "없음", "모름", "결측", "미측정", "미입력", "미시행", "해당없음"),
    *("0", "0000-00-00", "00000000", "99999999"),
)
_SEXES = (
    *("m", "f", "w", "male", "female", "man", "woman"),
    *("남", "여", "남자", "여자", "남성", "여성"),
)
_MOST_WORDS = 0.25
_SENTINELS = ("-1", "-9", "-99", "-999", "-9999", "999", "9999", "99999")
_MARKER_BY_KEY = {marker.lower(): marker for marker in (*_LIKELY_MARKERS, *_SENTINELS)}


@dataclass(frozen=True, eq=False)
class Profile:
    name: str
    text: pl.Series = field(repr=False)
    """The distinct cells that are not missing."""
    records: pl.Series = field(repr=False)
    """How many records hold each."""
    conventions: Conventions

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
        return 2 <= self.distinct <= 4 and self.share(self.keys.is_in(_SEXES)) > 0.9

    @cached_property
    def is_measured(self) -> bool:
        return self.matching(r"^-?[0-9]*[.,][0-9]{0,2}[1-9]$|^-?[0-9]*\.[0-9]*[1-9]$") > 0.2

    @cached_property
    def whole_numbers(self) -> pl.Series | None:
        """The values, if all are whole numbers without a sign or grouped digits."""
        is_whole = self.keys.str.contains("^[0-9]+$").all()
        return self.keys.cast(pl.Float64) if is_whole else None

    @property
    def holds_serials(self) -> bool:
        """Whether the values look handed out: many, none common, and counted from 1 or long."""
        if self.distinct <= 20 or (self.records > 0.2 * self.filled).any():
            return False
        if (numbers := self.whole_numbers) is None:
            return self.matching(r"^[A-Za-z0-9_-]*[0-9][A-Za-z0-9_-]*$") == 1
        is_round = (numbers % 10 == 0).sum() > 0.5 * len(numbers)
        is_long = (self.keys.str.len_bytes() >= 4).sum() > 0.8 * len(numbers)
        return not is_round and (is_long or bool((numbers <= 5).any()))

    def share(self, matches: pl.Series) -> float:
        """The share of the filled records whose cell matches."""
        return float(self.records.filter(matches).sum()) / max(self.filled, 1)

    def matching(self, pattern: str) -> float:
        return self.share(self.text.str.contains(pattern))

    def labels(self, kind: ColumnType) -> pl.Series:
        return canonical(self.text, kind, self.conventions)

    def column(self, role: Role, kind: ColumnType) -> Column | None:
        """The settings with which every cell reads as a type, or None if there are none."""
        labels = self.labels(kind)
        is_marker = labels.is_null() & self.keys.is_in(list(_MARKER_BY_KEY))
        unread = labels.is_null() & ~is_marker
        words = self.share(unread)
        if not are_words(self.text.filter(unread)).all() or labels.is_null().all():
            return None
        # Among few values, a word is more likely a grade of its own.
        if words > (_MOST_WORDS * (1 - self.share(is_marker)) if self.distinct > 12 else 0):
            return None
        markers = sorted(_MARKER_BY_KEY[key] for key in self.keys.filter(is_marker))
        if kind in ("number", "age"):
            markers += self._sentinels(kind)
        missing = tuple(dict.fromkeys(markers))
        return Column(role=role, type=kind, missing=missing, words_missing=words > 0)

    def _sentinels(self, kind: ColumnType) -> list[str]:
        """Codes such as -999 that lie far from all else, or -1 as the only negative number."""
        numbers = self.labels("number").cast(pl.Float64, strict=False).drop_nulls()
        others = numbers.filter(~numbers.is_in([float(code) for code in _SENTINELS]))

        def stands_apart(code: float) -> bool:
            if code < 0:
                return bool((others >= 0).all()) and (len(others) > 4 or kind == "age")
            return len(others) > 0 and bool((others < code / 3).all())

        return [code for code in _SENTINELS if float(code) in numbers and stands_apart(float(code))]
