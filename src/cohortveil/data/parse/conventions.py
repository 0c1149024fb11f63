"""Settling each column's decimal mark and date order.

Most cells can be read in only one way. The others, such as `1,025` and `03/04/2019`, are open:
they follow what is declared, or else their own column. Other columns never decide how a cell is
read, but can be the reason to refuse it.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Literal

import polars as pl

from cohortveil.data.parse.dates import date_orders
from cohortveil.data.parse.numbers import decimal_marks

Authority = Literal["cells", "study", "model", "option"]
"""What settles an open cell: also its column's other cells, only the study, only a model, or an
option that replaces a model's decimal mark."""
Key = Literal["decimal", "date_order"]

_CHOICES = {"decimal": (".", ","), "date_order": ("dmy", "mdy")}
_WORDS = {
    ".": "decimal points",
    ",": "decimal commas",
    "dmy": "the day first",
    "mdy": "the month first",
}
_EXPECTED = {
    "decimal": "expected a number that reads one way, but its mark could be decimal or group "
    "thousands",
    "date_order": "expected a date that reads one way, but day and month could be in either order",
}


@dataclass(frozen=True)
class Doubt:
    """Cells of a column that are not to be read, and why."""

    name: str
    cells: pl.Series
    reason: str


def _counts(shows: pl.Series) -> dict[str, int]:
    shown = shows.drop_nulls().to_list()
    return {convention: shown.count(convention) for convention in sorted(set(shown))}


class Evidence:
    """What the distinct cells of an extract's number columns, or of its date columns, show."""

    def __init__(
        self,
        key: Key,
        texts: Mapping[str, pl.Series],
        declared: Mapping[str, str | None],
        authority: Authority,
    ) -> None:
        self.key, self.declared, self.authority = key, declared, authority
        find = decimal_marks if key == "decimal" else date_orders
        # All columns at once, since a wide extract has hundreds.
        found = (
            find(pl.concat([it.alias("") for it in texts.values()])) if texts else pl.DataFrame()
        )
        starts = accumulate(map(len, texts.values()), initial=0)
        self.cells = {
            name: found.slice(start, len(text))
            for (name, text), start in zip(texts.items(), starts, strict=False)
        }
        self.shown = {name: _counts(cells["shows"]) for name, cells in self.cells.items()}

    def used(self, name: str) -> Any:
        """The convention by which the column is read, if it has or needs one."""
        if self.declared[name] or self.authority != "cells":
            return self.declared[name]
        if len(shown := self.shown[name]) == 1:
            return next(iter(shown))
        if self.key == "date_order" or shown:
            return None
        open_cells = self.cells[name].filter("open")
        return "." if open_cells.height and open_cells["point"].all() else None

    def doubts(self) -> Iterator[Doubt]:
        for name, cells in self.cells.items():
            used = self.used(name)
            if self.key == "date_order" and used and self.shown[name].keys() - {used}:
                against = (cells["shows"] != used).fill_null(False)
                reason = f'expected a date with {_WORDS[used]}, as date_order = "{used}" says.'
                yield Doubt(name, against, f"{reason} {self._remedy(name)}")
            if cells["open"].any():
                find = self._open_numbers if self.key == "decimal" else self._open_dates
                for which, why in find(name, used):
                    if (doubted := cells["open"] & which).any():
                        reason = f"{_EXPECTED[self.key]}{why}. {self._remedy(name)}"
                        yield Doubt(name, doubted, reason)

    def _open_dates(self, name: str, used: str | None) -> Iterator[tuple[Any, str]]:
        if not used:
            yield True, self._hint(name)
        elif not self.declared[name]:
            yield from ((True, why) for why in self._conflicts(name, used))

    def _open_numbers(self, name: str, used: str | None) -> Iterator[tuple[Any, str]]:
        cells, mark, is_declared = self.cells[name], used or ".", bool(self.declared[name])
        against = cells.filter(pl.col("shows") != mark)
        as_decimal = cells["point" if mark == "." else "comma"]
        if not is_declared:
            # On its own `1.025` has a decimal point, and no added cell may change that.
            yield cells["point"] & ("," in self.shown[name]), ", and the column has decimal commas"
            yield cells["comma"] & (not used), self._hint(name)
        for sign in ("point", "comma"):
            yield cells[sign] & against[sign].any(), ", and the column uses it in both ways"
        if self._is_foreign(name):
            yield True, f", and the column has {_WORDS[against['shows'][0]]}"
        if self.authority == "cells" and not is_declared:
            is_own = as_decimal & (mark in self.shown[name])
            yield from ((~is_own, why) for why in self._conflicts(name, mark))
        elif self.authority == "model" or not is_declared:
            for other in filter(self._is_foreign, self.cells):
                yield True, f", and column '{other}' is not written as expected"

    def _is_foreign(self, name: str) -> bool:
        """Whether more than a stray cell has the mark that was not expected."""
        shown, mark = self.shown[name], self.used(name) or "."
        return sum(shown.values()) - shown.get(mark, 0) > max(shown.get(mark, 0), 1)

    def _conflicts(self, name: str, used: str) -> Iterator[str]:
        for other, shown in self.shown.items():
            for convention in shown.keys() - {used} if other != name else ():
                yield f", and column '{other}' has {_WORDS[convention]}"

    def _hint(self, name: str) -> str:
        """What the cells suggest, for a person to confirm."""
        for other in (name, *self.shown):
            if shown := self.shown[other]:
                which = "the column" if other == name else f"column '{other}'"
                kinds = " and with ".join(_WORDS[it] for it in shown)
                return f", and {which} has cells with {kinds}"
        return ""

    def _remedy(self, name: str) -> str:
        one, other = _CHOICES[self.key]
        if self.authority in ("model", "option"):
            option = "--" + self.key.replace("_", "-")
            return (
                f'Say how these records are written, with {option} "{one}" or {option} "{other}".'
            )
        remedy = (
            f'Add the line {self.key} = "{one}" or {self.key} = "{other}" to [data], or that key '
            "to each column in [columns] if they differ."
        )
        is_private = self.authority == "study" and not self.declared[name]
        return remedy + " A private product can't take it from patients' cells." * is_private
