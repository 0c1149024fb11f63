"""What a column's cells look like."""

from dataclasses import dataclass, field
from functools import cached_property

import polars as pl

from cohortveil.cohort.headers import topics
from cohortveil.cohort.schema import ColumnType
from cohortveil.cohort.spelling import keys_of
from cohortveil.cohort.values import Conventions, canonical

SURE_MARKERS = ("?", "NA", "N/A", "#N/A", "NULL", "NaN", "\\N")
"""These mean a missing value in any column. A draft quotes markers only from these lists."""
_LIKELY_MARKERS = (
    *("-", "--", "---", ".", "..", "x", "n.a.", "none", "nil", "unk", "unknown", "missing", "NaT"),
    *("not recorded", "not available", "ND", "#VALUE!", "#DIV/0!", "#NULL!"),
    *("미상", "없음", "모름", "결측", "미측정", "미입력", "미시행", "해당없음"),
    *("0", "0000-00-00", "00000000", "99999999"),
)
_SEXES = ("m", "f", "male", "female", "man", "woman", "남", "여", "남자", "여자", "남성", "여성")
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

    def share(self, matches: pl.Series) -> float:
        """The share of the filled records whose cell matches."""
        return float(self.records.filter(matches).sum()) / max(self.filled, 1)

    def matching(self, pattern: str) -> float:
        return self.share(self.text.str.contains(pattern))

    def labels(self, kind: ColumnType) -> pl.Series:
        return canonical(self.text, kind, self.conventions)

    def markers(self, kind: ColumnType) -> tuple[str, ...] | None:
        """The missing markers with which the whole column reads as a type, or None if none do."""
        labels = self.labels(kind)
        unread = set(self.keys.filter(labels.is_null()))
        if labels.null_count() == len(labels) or not unread <= _MARKER_BY_KEY.keys():
            return None
        markers = sorted(_MARKER_BY_KEY[key] for key in unread)
        if kind in ("number", "age"):
            markers += self._sentinels(kind)
        return tuple(dict.fromkeys(markers))

    def _sentinels(self, kind: ColumnType) -> list[str]:
        """Codes such as -999 that lie far from all else, or -1 as the only negative number."""
        numbers = self.labels("number").cast(pl.Float64, strict=False).drop_nulls()
        others = numbers.filter(~numbers.is_in([float(code) for code in _SENTINELS]))

        def stands_apart(code: float) -> bool:
            if code < 0:
                return bool((others >= 0).all()) and (len(others) > 4 or kind == "age")
            return len(others) > 0 and bool((others < code / 3).all())

        return [code for code in _SENTINELS if float(code) in numbers and stands_apart(float(code))]
