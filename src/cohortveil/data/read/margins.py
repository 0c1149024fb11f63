"""The rows of a text file or a sheet that are not records: titles, labels, totals and notes.

A row is skipped only if it can't be a record, to judge by the first and last rows of the table.
"""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, NamedTuple

from cohortveil.data.spelling import NOT_KNOWN, header_key
from cohortveil.errors import InputError

SAMPLE_ROWS = 60
"""The header is looked for in this many rows, and totals and notes in as many at the end."""
Kind = Literal["title", "labels", "header", "blank", "total", "note"]

_MOST_LINES = 100
_MOST_LABEL_ROWS = 3
_DIGITS = re.compile(r"\d+")
_TOTAL = re.compile(
    r"(?:(?:grand |sub ?)?totals?|sum|mean|average|median|sd|min|max|총? ?합 ?계|[총소]? ?계|평균)"
    r" ?(?::.*|\(.*\))?"
)
_NO_VALUE = set(map(header_key, NOT_KNOWN))
_BEFORE_DIGITS = re.compile(r"[-+−<>≤≥=. ]*(\D*)\d")


class Row(NamedTuple):
    line: int
    cells: Sequence[str]
    follows_blank: bool = False

    @property
    def filled(self) -> dict[int, str]:
        return {place: cell.strip() for place, cell in enumerate(self.cells) if cell.strip()}


@dataclass(frozen=True)
class Skipped:
    """A table's skipped rows of one kind."""

    table: str
    kind: Kind
    rows: int
    lines: tuple[int, ...]
    """The first hundred."""


class SkippedLines(defaultdict[Kind, list[int]]):
    def __init__(self) -> None:
        super().__init__(list)

    def of(self, table: str) -> tuple[Skipped, ...]:
        kinds = sorted(filter(self.get, self), key=lambda kind: min(self[kind]))
        return tuple(
            Skipped(table, kind, len(self[kind]), tuple(sorted(self[kind])[:_MOST_LINES]))
            for kind in kinds
        )


class _Column:
    """Some cells of a column, by which to tell whether another belongs there."""

    def __init__(self, rows: Sequence[Row], place: int) -> None:
        cells = (row.cells[place].strip() for row in rows if place < len(row.cells))
        self.cells = [cell for cell in cells if cell and header_key(cell) not in _NO_VALUE]
        self.keys = set(map(header_key, self.cells))
        self.has_digits = sum(map(_has_digit, self.cells)) > 0.8 * len(self.cells)

    def is_like(self, cell: str) -> bool:
        """Whether it recurs, or differs from another cell only in its digits."""
        forms = {_DIGITS.sub("0", key) for key in self.keys}
        return _DIGITS.sub("0", header_key(cell)) in forms

    def could_hold(self, cell: str) -> bool:
        """Whether it is a number, or has its first digit where this column's codes have theirs."""
        return _lead(cell) in {0, *(map(_lead, self.cells) if self.has_digits else ())} - {None}

    def excludes(self, cell: str) -> bool:
        """Whether it is a word among ids, numbers or dates."""
        return self.has_digits and not _has_digit(cell) and header_key(cell) not in _NO_VALUE


def _has_digit(cell: str) -> bool:
    return bool(_DIGITS.search(cell))


def _lead(cell: str) -> int | None:
    found = _BEFORE_DIGITS.match(cell)
    return len(found[1]) if found else None


def header_row(rows: Sequence[Sequence[str]], wanted: Collection[str] | None) -> int:
    """Which of a table's first rows is its header. Those above it are titles."""
    keys = {header_key(name) for name in wanted or ()}
    named = [len(keys.intersection(map(header_key, row))) for row in rows] if keys else [0]
    if max(named):
        return named.index(max(named))
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    return next(place for place, cells in enumerate(filled) if cells >= 0.7 * max(filled))


def repeats(row: Row, header: Sequence[str], counts: str, origin: str) -> bool:
    """Whether the header comes again, as where files were put together."""
    # After a byte-order mark, a quote is part of its cell.
    keys, names = (
        [key for cell in cells if (key := header_key(cell.replace('"', "")))]
        for cells in (row.cells, header)
    )
    if len(names) < 2 or all(map(str.isdigit, names)):  # these could also be a record's cells
        return False
    if keys != names and sorted(keys) == sorted(names):
        raise InputError(
            f"{counts.capitalize()} {row.line} of {origin} is the header again, in another order. "
            "Give all records their columns in one order."
        )
    return keys == names


def resembles(row: Row, records: Sequence[Row]) -> bool:
    """Whether most of a row's cells are like those of the records below it."""
    alike = sum(_Column(records, place).is_like(cell) for place, cell in row.filled.items())
    return alike > max((len(record.filled) for record in records), default=0) / 2


def titles(above: Sequence[Row], records: Sequence[Row], counts: str, origin: str) -> list[int]:
    """The lines of the filled rows above the header, none of which may be a record."""
    for row in above:
        if len(row.filled) > 1 and resembles(row, records):
            raise InputError(
                f"{counts.capitalize()} {row.line} of {origin} looks like a record, but lies above "
                "the header. Move the row of column names to the top."
            )
    return [row.line for row in above if row.filled]


def margins(
    head: Sequence[Row], tail: Sequence[Row], rows: int, width: int
) -> Iterator[tuple[int, Kind]]:
    """The labels among the first filled rows under the header, and the footer among the last."""
    body = list({row.line: row for row in (*head, *tail)}.values())
    is_whole, footer = len(body) == rows, []
    while len(body) > 1 and width > 1 and (found := _footer(body, is_whole, width)):
        footer += [(body.pop().line, kind) for kind in found]
    for _ in range(_MOST_LABEL_ROWS):
        if len(body) > 1 and _holds_labels(body[0], body[1:]):
            yield body.pop(0).line, "labels"
    yield from footer


def _holds_labels(row: Row, below: Sequence[Row]) -> bool:
    """No cell could be a value, and at least two plainly aren't, one of them among digits."""
    among_digits = others = 0
    for place, cell in row.filled.items():
        column = _Column(below[_MOST_LABEL_ROWS - 1 :] or below, place)
        # Labels such as HbA1c hold digits too, but they don't come first.
        is_value = column.could_hold(cell) or (place == 0 and _has_digit(cell))
        if header_key(cell) in _NO_VALUE or column.is_like(cell):
            return False
        if is_value and not re.search(r"[/^]\D|\d[차회]", cell):
            return False
        # A dash may stand for no unit, but also for no value.
        among_digits += column.excludes(cell) and cell != "-"
        others += cell == "-" and column.has_digits
        others += not column.has_digits and 0 < 2 * len(column.keys) <= len(column.cells)
    return among_digits > 0 and among_digits + others > 1


def _footer(body: Sequence[Row], is_whole: bool, width: int) -> list[Kind]:
    """What the last rows are, from the end, if they are a total or notes below a blank row."""
    records = [row for row in body[:-1] if len(row.filled) > 1 and not _names_a_total(row)]
    if _names_a_total(body[-1]) and _is_total(body[-1], records, is_whole):
        return ["total"]
    for count, row in enumerate(reversed(body[1:]), start=1):
        if not _is_note(row, records, width):
            break
        if row.follows_blank:
            return ["note"] * count
    return []


def _names_a_total(row: Row) -> bool:
    return bool(_TOTAL.fullmatch(header_key(next(iter(row.filled.values()), ""))))


def _is_total(row: Row, records: Sequence[Row], is_whole: bool) -> bool:
    """`Total` is also a kind of resection, so the word must be out of place or the sums right."""
    (first, word), *others = row.filled.items()
    if _Column(records, first).excludes(word.split(":")[0].split("(")[0]):
        return True
    adds_up = False
    for place, cell in others:
        total, cells = _amount(cell), _Column(records, place).cells
        amounts = [amount for amount in map(_amount, cells) if amount]
        if total is None:
            return False
        # Of a longer table only some rows are at hand, whose sum the total can't fall short of.
        must_match = is_whole or (total < sum(amounts) and min(amounts, default=0) > 0)
        if must_match and not math.isclose(total, sum(amounts), rel_tol=1e-6):
            return False
        adds_up |= len(amounts) > 1 and total >= sum(amounts) * (1 - 1e-6)
    return adds_up


def _amount(cell: str) -> float | None:
    with suppress(ValueError):
        return float(re.sub(r",(?=[0-9]{3}\b)", "", cell).replace(",", "."))
    return None


def _is_note(row: Row, records: Sequence[Row], width: int) -> bool:
    """One cell, on a line too short for a record, or unlike anything in its column."""
    if len(row.filled) != 1:
        return False
    ((place, cell),) = row.filled.items()
    column = _Column(records, place)
    words = max([1 if ": " in cell else 2, *(len(other.split()) for other in column.cells)])
    return len(row.cells) < width or column.excludes(cell) or len(cell.split()) > words
