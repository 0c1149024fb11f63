"""CSV and TSV as people save them, read in pieces so that unwanted columns cost no memory."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import IO

import narwhals as nw
import numpy as np
import polars as pl

from cohortveil.arrays import BoolArray, IntArray
from cohortveil.data.read.limits import LONGEST_CELL, LONGEST_ROW
from cohortveil.data.read.table import (
    LINE,
    SAMPLE_ROWS,
    SourceTable,
    Wanted,
    footer_rows,
    header_places,
    header_row,
    repetitive,
)
from cohortveil.errors import InputError

_SEPARATORS = ",;\t|"
_PIECE = 1 << 22
_QUOTE, _NEWLINE = b'"\n'


@dataclass(frozen=True)
class Dialect:
    separator: str
    header: tuple[str, ...]
    header_end: int
    """The number of the header's last line."""


@contextmanager
def decoded(stream: IO[bytes], encoding: str, origin: str) -> Iterator[IO[str]]:
    csv.field_size_limit(max(csv.field_size_limit(), 2 * LONGEST_ROW))
    try:
        with io.TextIOWrapper(stream, "utf-8-sig" if encoding == "utf-8" else encoding) as text:
            yield text
    except UnicodeError:
        raise InputError(
            f"{origin} is not {encoding.upper()} text. Set [data] encoding, or --encoding for "
            'init: "cp949" reads Korean exports, "cp1252" Western ones, and "utf-16" Unicode text.'
        ) from None
    except csv.Error:
        raise InputError(f"{origin} has a quoted cell that does not end.") from None


def next_piece(text: IO[str], origin: str) -> str:
    """Some megabytes of whole lines, or nothing at the end."""
    piece, rest = text.read(_PIECE), text.readline(LONGEST_ROW)
    if len(rest) == LONGEST_ROW:
        raise InputError(f"{origin} has a line above the limit of {LONGEST_ROW:,} characters.")
    piece += rest
    return piece + "\n" if piece and not piece.endswith("\n") else piece


def _sample(piece: str, separator: str) -> list[tuple[list[str], int]]:
    reader = csv.reader(io.StringIO(piece), delimiter=separator, skipinitialspace=True)
    return [(row, reader.line_num) for row in islice(reader, SAMPLE_ROWS)]


def likeliest_separator(piece: str) -> str:
    """The one that gives the most rows the same width, and then the widest rows."""

    def regularity(separator: str) -> tuple[int, int]:
        widths = Counter(len(row) for row, _ in _sample(piece, separator) if len(row) > 1)
        return max(((rows, width) for width, rows in widths.items()), default=(0, 0))

    return max(_SEPARATORS, key=regularity)


def dialect_of(piece: str, wanted: Wanted, origin: str) -> Dialect:
    if not piece.strip():
        raise InputError(f"{origin} is empty.")
    if piece.count("\0", 0, 100) > 2:
        raise InputError(f'{origin} is not a text table, or needs [data] encoding = "utf-16".')
    start = piece[: 1 << 20] if piece.count("\n", 0, 1 << 20) > SAMPLE_ROWS else piece
    dialects = []
    for separator in dict.fromkeys(likeliest_separator(start) + _SEPARATORS):
        rows, lines = zip(*_sample(start, separator), strict=True)
        place = header_row(rows, wanted)
        dialects.append(Dialect(separator, tuple(rows[place]), lines[place]))
    return max(
        dialects, key=lambda dialect: len(header_places(dialect.header, wanted or (), origin))
    )


def _quotes_pair_up(data: IntArray, quotes: IntArray, separator: str) -> bool:
    """Whether each quote opens or closes a cell, or is doubled inside one."""
    beside = np.concatenate([data[quotes[0::2] - 1], data[quotes[1::2] + 1]])
    return len(quotes) % 2 == 0 and bool(np.isin(beside, [ord(separator), _QUOTE, _NEWLINE]).all())


def _requoted(piece: str, rest: IO[str], separator: str) -> str:
    """The piece in strict CSV, continued to the end of its last row.

    Polars can't read a bare quote, as in a height in inches, or spaces around a quoted cell.
    """
    ended: list[bool] = []

    def past_the_end() -> Iterator[str]:
        ended.append(True)
        yield from ()

    lines = chain(io.StringIO(piece), iter(lambda: rest.readline(LONGEST_ROW), ""), past_the_end())
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    strict, last_line = io.StringIO(), piece.count("\n")
    writer = csv.writer(strict, delimiter=separator, lineterminator="\n")
    for row in reader:
        if ended:
            raise csv.Error
        writer.writerow(row)
        if reader.line_num >= last_line:
            break
    return strict.getvalue()


class _RowIndex:
    """Where the rows and cells of a piece lie. Polars skips these checks on unread columns."""

    def __init__(self, piece: str, rest: IO[str], separator: str, first_line: int) -> None:
        self.separator = separator
        self._hold(piece)
        if not _quotes_pair_up(self.data, self.quotes, separator):
            self._hold(_requoted(piece, rest, separator))
        newlines = np.flatnonzero(self.data == _NEWLINE)
        last_lines = np.flatnonzero(self._unquoted(newlines))
        self.next_line = first_line + len(newlines)
        self.lines = first_line + np.concatenate([[0], last_lines[:-1] + 1])
        self.ends = newlines[last_lines]
        self.starts = np.concatenate([[0], self.ends[:-1] + 1])
        separators = np.flatnonzero(self.data == ord(separator))
        separators = separators[self._unquoted(separators)] if len(self.quotes) else separators
        self.widths = np.diff(np.searchsorted(separators, self.ends), prepend=0) + 1

    def _hold(self, piece: str) -> None:
        self.text = piece.encode()
        self.data = np.frombuffer(self.text, np.uint8)
        self.quotes = np.flatnonzero(self.data == _QUOTE)

    def _unquoted(self, places: IntArray) -> BoolArray:
        return np.asarray(np.searchsorted(self.quotes, places) % 2 == 0)

    def _bytes(self, row: int) -> bytes:
        return self.text[self.starts[row] : self.ends[row]]

    def cells(self, row: int) -> list[str]:
        return next(csv.reader([self._bytes(row).decode()], delimiter=self.separator))

    @cached_property
    def filled(self) -> BoolArray:
        """A quoted empty cell is enough. It marks a record in which every value is missing."""
        filler = f"{self.separator} \t\n".encode()
        filled = ~np.isin(self.data[self.starts], list(filler))
        filled |= ~np.isin(self.data[self.ends - 1], list(filler))
        for row in np.flatnonzero(~filled).tolist():
            filled[row] = bool(self._bytes(row).strip(filler))
        return filled

    def records(self, header: Sequence[str], is_last: bool) -> BoolArray:
        """The rows that are neither blank, nor the header again, nor a footer."""
        records = self.filled.copy()
        if len(header) == 1:
            # With one column, an empty line among the records is a missing value.
            return np.logical_or.accumulate(records[::-1])[::-1] | (not is_last)
        for repeat in re.finditer(re.escape(self.separator.join(header).encode()), self.text):
            row = int(np.searchsorted(self.ends, repeat.start()))
            records[row] &= self._bytes(row) != repeat[0]
        if is_last:
            tail = range(len(records))[-SAMPLE_ROWS:]
            for row in tail[len(tail) - footer_rows([self.cells(row) for row in tail]) :]:
                records[row] &= not "".join(self.cells(row)).strip()
        return records

    def check(self, records: BoolArray, header: Sequence[str], origin: str) -> None:
        for row in np.flatnonzero(self.ends - self.starts > LONGEST_CELL).tolist():
            if max(len(cell.encode()) for cell in self.cells(row)) > LONGEST_CELL:
                raise InputError(
                    f"Line {self.lines[row]} of {origin} has a cell above the limit of "
                    f"{LONGEST_CELL:,} bytes."
                )
        width = max((place + 1 for place, name in enumerate(header) if name.strip()), default=0)
        # Too many or too few cells would put values, perhaps names, into the wrong columns.
        for row in np.flatnonzero(records & (self.widths != len(header))).tolist():
            if self.widths[row] < width or "".join(self.cells(row)[width:]).strip():
                raise InputError(
                    f"Line {self.lines[row]} of {origin} has {self.widths[row]} cells, but the "
                    f"header has {width}. Quote cells that hold the separator, and remove any "
                    "notes or totals below the table."
                )


def _columns(rows: _RowIndex, width: int, places: dict[str, int]) -> pl.DataFrame:
    head = rows.separator.join(map(str, range(width))).encode() + b"\n"
    scan = pl.scan_csv(
        head + rows.text, separator=rows.separator, infer_schema=False, truncate_ragged_lines=True
    )
    table = scan.select(pl.nth(place).alias(name) for name, place in places.items()).collect()
    return table.with_columns(pl.Series(LINE, rows.lines, dtype=pl.UInt32))


def read_delimited(
    stream: IO[bytes], wanted: Wanted, encoding: str, origin: str, keep_blank: bool
) -> SourceTable:
    with decoded(stream, encoding, origin) as text:
        piece = next_piece(text, origin)
        dialect = dialect_of(piece, wanted, origin)
        places = header_places(dialect.header, wanted, origin)
        parts: list[pl.DataFrame] = []
        piece = piece.split("\n", dialect.header_end)[-1] or next_piece(text, origin)
        line = dialect.header_end + 1
        while piece and places:
            rows = _RowIndex(piece, text, dialect.separator, line)
            piece, line = next_piece(text, origin), rows.next_line
            records = rows.records(dialect.header, is_last=not piece)
            if keep_blank and len(dialect.header) > 1:
                records |= ~rows.filled & (rows.widths == len(dialect.header))
            rows.check(records, dialect.header, origin)
            part = _columns(rows, len(dialect.header), places).filter(records)
            if not parts:
                casts = repetitive(part)
            parts.append(part.with_columns(casts))
    empty = pl.DataFrame(schema=dict.fromkeys(places, pl.String) | {LINE: pl.UInt32})
    return SourceTable(nw.from_native(pl.concat(parts or [empty])), dialect.header, origin, "line")


def regular_dialect(stream: IO[bytes], wanted: Wanted, origin: str) -> Dialect | None:
    """The dialect of UTF-8 text with a header and then one strict record on every line."""
    with decoded(stream, "utf-8", origin) as text:
        piece = next_piece(text, origin)
        dialect, line = dialect_of(piece, wanted, origin), 1
        if dialect.header_end > 1:
            return None
        piece = piece.split("\n", 1)[-1] or next_piece(text, origin)
        while piece:
            rows = _RowIndex(piece, text, dialect.separator, line + 1)
            is_strict = rows.text == piece.encode() and piece.count("\n") == len(rows.lines)
            piece, line = next_piece(text, origin), rows.next_line - 1
            records = rows.records(dialect.header, is_last=not piece)
            if not (is_strict and records.all() and len(dialect.header) > 1):
                return None
            rows.check(records, dialect.header, origin)
    return dialect
