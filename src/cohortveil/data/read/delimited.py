"""Delimited text as people save it, read in pieces so that unwanted columns cost no memory."""

import csv
import io
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import IO

import narwhals as nw
import numpy as np
import polars as pl

from cohortveil.arrays import BoolArray
from cohortveil.data.read import margins
from cohortveil.data.read.limits import LONGEST_ROW
from cohortveil.data.read.margins import SAMPLE_ROWS, Row
from cohortveil.data.read.row_index import RowIndex, one_byte, split
from cohortveil.data.read.table import (
    LINE,
    Request,
    SourceTable,
    header_places,
    not_text,
    repetitive,
)
from cohortveil.errors import InputError

_DELIMITERS = ",;\t|"
_PIECE = 1 << 22


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    header: tuple[str, ...]
    header_end: int
    """The number of the header's last line."""
    above: tuple[Row, ...]


@contextmanager
def decoded(stream: IO[bytes], encoding: str, origin: str) -> Iterator[IO[str]]:
    csv.field_size_limit(max(csv.field_size_limit(), 2 * LONGEST_ROW))
    try:
        with io.TextIOWrapper(stream, "utf-8-sig" if encoding == "utf-8" else encoding) as text:
            yield text
    except UnicodeError:
        raise not_text(origin, encoding) from None
    except csv.Error:
        raise InputError(f"{origin} has a quoted cell that does not end.") from None


def next_piece(text: IO[str], origin: str) -> str:
    """Some megabytes of whole lines, or nothing at the end."""
    piece, rest = text.read(_PIECE), text.readline(LONGEST_ROW)
    if len(rest) == LONGEST_ROW:
        raise InputError(f"{origin} has a line above the limit of {LONGEST_ROW:,} characters.")
    piece += rest
    return piece + "\n" if piece and not piece.endswith("\n") else piece


def _sample(piece: str, delimiter: str) -> list[Row]:
    """The first rows, each with the number of its last line."""
    rows = islice(split(io.StringIO(piece), delimiter), SAMPLE_ROWS)
    return [Row(line, cells) for line, cells in rows]


def likeliest_delimiter(piece: str) -> str:
    """The one that gives the most rows the same width, and then the widest rows."""

    def regularity(delimiter: str) -> tuple[int, int]:
        widths = Counter(len(row.cells) for row in _sample(piece, delimiter) if len(row.cells) > 1)
        return max(((rows, width) for width, rows in widths.items()), default=(0, 0))

    return max(_DELIMITERS, key=regularity)


def _dialect(piece: str, request: Request, origin: str) -> Dialect:
    """With the delimiter that finds most of the wanted columns. A declared one comes first."""
    if not piece.strip():
        raise InputError(f"{origin} is empty.")
    if piece.count("\0", 0, 100) > 2:
        raise InputError(f'{origin} is not a text table, or needs [data] encoding = "utf-16".')
    if piece.lstrip().startswith(('{"', '{ "', "[{")):
        raise InputError(f"{origin} holds JSON. Give it one object a line, and the ending .jsonl.")
    start = piece[: 1 << 20] if piece.count("\n", 0, 1 << 20) > SAMPLE_ROWS else piece
    dialects = []
    for delimiter in dict.fromkeys([request.delimiter or likeliest_delimiter(start), *_DELIMITERS]):
        rows = _sample(start, delimiter)
        top = margins.header_row([row.cells for row in rows], request.wanted)
        dialects.append(Dialect(delimiter, (*rows[top].cells,), rows[top].line, (*rows[:top],)))
    return max(dialects, key=lambda it: len(header_places(it.header, request.wanted or (), origin)))


class _Scan:
    """One pass over a text table, which notes on its way the rows that are not records."""

    def __init__(self, text: IO[str], request: Request, origin: str) -> None:
        self.text, self.request, self.origin = text, request, origin
        self._piece = next_piece(text, origin)
        self.dialect = _dialect(self._piece, request, origin)
        self.skipped = margins.SkippedLines()
        self.head: list[Row] = []
        self.late: list[int] = []
        """Lines that `pieces` gave as records, and that the table's end showed to be none."""
        self.is_strict = True

    def pieces(self) -> Iterator[tuple[RowIndex, BoolArray]]:
        """Each piece, and which of its rows are records."""
        dialect, text, origin = self.dialect, self.text, self.origin
        piece = self._piece.split("\n", dialect.header_end)[-1] or next_piece(text, origin)
        line, filled_rows, empty_end = dialect.header_end + 1, 0, list[int]()
        tail: list[Row] = []
        misfits: dict[int, InputError] = {}
        while piece:
            rows = RowIndex(piece, text, dialect.delimiter, line, origin)
            piece, line = next_piece(text, origin), rows.next_line
            self.is_strict &= rows.is_strict
            filled, records = self._records(rows)
            places, after_blank = np.flatnonzero(filled), bool(empty_end)
            self.head += rows.some(places[: SAMPLE_ROWS - len(self.head)], after_blank)
            tail = [*tail, *rows.some(places[-SAMPLE_ROWS:], after_blank)][-SAMPLE_ROWS:]
            filled_rows += len(places)
            empty_end = [] if len(places) else empty_end
            last = places.max(initial=-1) + 1
            empty_end += rows.lines[last:][~rows.filled[last:]].tolist()
            misfits |= rows.misfits(filled, dialect.header, 2 * SAMPLE_ROWS + 1)
            if len(misfits) > 2 * SAMPLE_ROWS:
                break
            yield rows, records
        for line, kind in margins.margins(self.head, tail, filled_rows, len(dialect.header)):
            self.late.append(line)
            self.skipped[kind].append(line)
        for line in sorted(misfits.keys() - self.late):
            raise misfits[line]
        # Empty rows at the end keep no later record in its place.
        padding = [*set(empty_end).difference(self.skipped["blank"])]
        self.late += padding
        self.skipped["blank"] += padding

    def _records(self, rows: RowIndex) -> tuple[BoolArray, BoolArray]:
        """The filled rows, and the records, both without the header where it comes again."""
        header, filled = self.dialect.header, rows.filled.copy()
        again = [
            row
            for row in rows.naming(header)
            if margins.repeats(Row(int(rows.lines[row]), rows[row]), header, "line", self.origin)
        ]
        filled[again] = False
        # With one column, an empty line among the records is a missing value.
        kept = len(header) == 1 or self.request.keep_blank & (rows.widths == len(header))
        self.skipped["header"] += rows.lines[again].tolist()
        self.skipped["blank"] += rows.lines[~(rows.filled | kept)].tolist()
        return filled, filled | (~rows.filled & kept)


def read_delimited(stream: IO[bytes], request: Request, origin: str) -> SourceTable:
    with decoded(stream, request.encoding, origin) as text:
        scan = _Scan(text, request, origin)
        header = scan.dialect.header
        places = header_places(header, request.wanted, origin)
        parts: list[pl.DataFrame] = []
        for rows, records in scan.pieces() if places else ():
            part = rows.columns(len(header), places).filter(records)
            if not parts:
                casts = repetitive(part)
            parts.append(part.with_columns(casts))
    scan.skipped["title"] += margins.titles(scan.dialect.above, scan.head, "line", origin)
    empty = pl.DataFrame(schema=dict.fromkeys(places, pl.String) | {LINE: pl.UInt32})
    table = pl.concat(parts or [empty])
    table = table.filter(~pl.col(LINE).is_in(scan.late)) if scan.late else table
    like_a_record = margins.resembles(Row(0, header[:SAMPLE_ROWS]), scan.head)
    skipped = scan.skipped.of(origin)
    delimiter = scan.dialect.delimiter if len(header) > 1 else None
    frame = nw.from_native(table)
    return SourceTable(frame, header, origin, "line", skipped, like_a_record, delimiter)


def regular_dialect(stream: IO[bytes], request: Request, origin: str) -> Dialect | None:
    """The dialect of UTF-8 text with a header and then one strict record on every line."""
    with decoded(stream, "utf-8", origin) as text:
        scan = _Scan(text, request, origin)
        dialect = scan.dialect
        is_plain = dialect.header_end == 1 and one_byte(dialect.delimiter) == dialect.delimiter
        if not (is_plain and len(dialect.header) > 1):
            return None
        is_regular = all(scan.is_strict and records.all() for _, records in scan.pieces())
    return dialect if is_regular and not scan.late else None
