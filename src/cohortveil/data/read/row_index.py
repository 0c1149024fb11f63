"""Where the rows and cells of a piece of text lie. Polars skips these checks on unread columns."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import IO

import numpy as np
import polars as pl

from cohortveil.arrays import BoolArray, IntArray
from cohortveil.data.read.limits import LONGEST_CELL, LONGEST_ROW
from cohortveil.data.read.margins import Row
from cohortveil.data.read.table import LINE
from cohortveil.errors import InputError

_QUOTE, _NEWLINE = b'"\n'


def one_byte(delimiter: str) -> str:
    """CSV parsers take a single byte, so ASCII's unit separator stands in for anything longer."""
    return delimiter if len(delimiter.encode()) == 1 else "\x1f"


def split(lines: Iterable[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row's cells, after the number of its last line."""
    byte = one_byte(delimiter)
    lines = (line.replace(delimiter, byte) for line in lines)
    reader = csv.reader(lines, delimiter=byte, skipinitialspace=byte != " ")
    for cells in reader:
        restored = cells if byte == delimiter else [cell.replace(byte, delimiter) for cell in cells]
        yield reader.line_num, restored


def _requoted(piece: str, rest: IO[str], delimiter: str, first_line: int, origin: str) -> str:
    """The piece in strict CSV, continued to the end of its last row.

    Polars can't read a bare quote, as in a height in inches, or spaces around a quoted cell.
    """
    own = piece.split("\n")
    ended: list[bool] = []

    def past_the_end() -> Iterator[str]:
        ended.append(True)
        yield from ()

    lines = chain(io.StringIO(piece), iter(lambda: rest.readline(LONGEST_ROW), ""), past_the_end())
    strict = io.StringIO()
    writer = csv.writer(strict, delimiter=one_byte(delimiter), lineterminator="\n")
    start = first_line
    for line, cells in split(lines, delimiter):
        if ended:
            raise InputError(f"Line {start} of {origin} has a quoted cell that does not end.")
        start = first_line + line
        if not any(cells) and '"' in own[line - 1]:
            strict.write('""')
        writer.writerow(cells if len(cells) > 1 or any(cells) else ())
        if line >= len(own) - 1:
            break
    return strict.getvalue()


class RowIndex:
    def __init__(
        self, piece: str, rest: IO[str], delimiter: str, first_line: int, origin: str
    ) -> None:
        self.delimiter, self.byte, self.origin = delimiter, one_byte(delimiter), origin
        self._hold(piece.replace(delimiter, self.byte))
        is_strict = self._quotes_pair_up()
        if not is_strict:
            self._hold(_requoted(piece, rest, delimiter, first_line, origin))
        newlines = np.flatnonzero(self.data == _NEWLINE)
        last_lines = np.flatnonzero(self._unquoted(newlines))
        self.is_strict = is_strict and len(last_lines) == len(newlines)
        """Whether every line is one row of strict CSV."""
        self.next_line = first_line + len(newlines)
        self.lines = first_line + np.concatenate([[0], last_lines[:-1] + 1])
        self.ends = newlines[last_lines]
        self.starts = np.concatenate([[0], self.ends[:-1] + 1])
        every = np.flatnonzero(self.data == ord(self.byte))
        between = every[self._unquoted(every)] if len(self.quotes) else every
        self.widths = np.diff(np.searchsorted(between, self.ends), prepend=0) + 1
        self._check_lengths()
        if len(last_lines) < len(newlines):
            self._check_stray_quotes(np.diff(np.searchsorted(every, self.ends), prepend=0))

    def _hold(self, piece: str) -> None:
        self.text = piece.encode()
        self.data = np.frombuffer(self.text, np.uint8)
        self.quotes = np.flatnonzero(self.data == _QUOTE)

    def _quotes_pair_up(self) -> bool:
        """Whether each quote opens or closes a cell, or is doubled inside one."""
        data, quotes = self.data, self.quotes
        beside = np.concatenate([data[quotes[0::2] - 1], data[quotes[1::2] + 1]])
        return len(quotes) % 2 == 0 and bool(
            np.isin(beside, [ord(self.byte), _QUOTE, _NEWLINE]).all()
        )

    def _unquoted(self, places: IntArray) -> BoolArray:
        return np.asarray(np.searchsorted(self.quotes, places) % 2 == 0)

    def _bytes(self, row: int) -> bytes:
        return self.text[self.starts[row] : self.ends[row]]

    def __getitem__(self, row: int) -> list[str]:
        cells = next(csv.reader([self._bytes(row).decode()], delimiter=self.byte))
        if self.byte == self.delimiter:
            return cells
        return [cell.replace(self.byte, self.delimiter) for cell in cells]

    def some(self, rows: IntArray, after_blank: bool) -> list[Row]:
        """`after_blank` says whether the piece before this one ended in a blank row."""
        return [
            Row(int(self.lines[row]), self[row], not self.filled[row - 1] if row else after_blank)
            for row in rows.tolist()
        ]

    @cached_property
    def filled(self) -> BoolArray:
        """A quoted empty cell is enough. It marks a record in which every value is missing."""
        filler = f"{self.byte} \t\n\x1a".encode()  # old exports end in Ctrl-Z
        filled = ~np.isin(self.data[self.starts], list(filler))
        filled |= ~np.isin(self.data[self.ends - 1], list(filler))
        for row in np.flatnonzero(~filled).tolist():
            filled[row] = bool(self._bytes(row).strip(filler))
        return filled

    def naming(self, header: Sequence[str]) -> list[int]:
        """The rows that hold the header's two longest names, in any letter case."""
        text, rows = self.text.lower(), None
        for name in sorted(map(str.strip, header), key=len, reverse=True)[:2]:
            spelled = re.escape(name.replace('"', '""').encode().lower())
            starts = [match.start() for match in re.finditer(spelled, text)] if name else []
            found = set(np.searchsorted(self.ends, starts).tolist())
            if not (rows := found if rows is None else rows & found):
                break
        return sorted(rows or ())

    def _check_lengths(self) -> None:
        for row in np.flatnonzero(self.ends - self.starts > LONGEST_CELL).tolist():
            if max(len(cell.encode()) for cell in self[row]) > LONGEST_CELL:
                raise InputError(
                    f"Line {self.lines[row]} of {self.origin} has a cell above the limit of "
                    f"{LONGEST_CELL:,} bytes."
                )

    def _check_stray_quotes(self, delimiters: IntArray) -> None:
        """Between one stray quote and the next, whole records would pass as the text of a cell."""
        lines = np.diff(self.lines, append=self.next_line)
        between = self.widths - 1
        suspect = (between > 0) & (delimiters >= 2 * between) & (2 * delimiters > lines * between)
        for row in np.flatnonzero(suspect & (lines > 1)).tolist():
            width, text = self.widths[row], self._bytes(row).replace(b'"', b"")
            apart = [line.split(self.byte.encode()) for line in text.split(b"\n")]
            full = [
                cells
                for cells in apart
                if len(cells) == width < 2 * sum(bool(cell.strip()) for cell in cells)
            ]
            # Prose may have a narrow table's few commas, but hardly often, or after such ids.
            starts = {re.sub(rb"[0-9]+", b"0", cells[0]) for cells in full}
            is_telling = max(width, len(full)) > 4 or len(starts) == 1
            if len(apart[0]) == width and 4 * len(full) >= 3 * len(apart) and is_telling:
                raise InputError(
                    f"A quote on line {self.lines[row]} of {self.origin} makes one cell of "
                    f"{lines[row]} lines that look like records. Remove the stray quote."
                )

    def misfits(self, rows: BoolArray, header: Sequence[str], most: int) -> dict[int, InputError]:
        """Too many or too few cells would put values, perhaps names, into the wrong columns."""
        width = max((place + 1 for place, name in enumerate(header) if name.strip()), default=0)
        found: dict[int, InputError] = {}
        for row in np.flatnonzero(rows & (self.widths != len(header))).tolist():
            if self.widths[row] < width or "".join(self[row][width:]).strip():
                found[int(self.lines[row])] = InputError(
                    f"Line {self.lines[row]} of {self.origin} has {self.widths[row]} cells, but "
                    f"the header has {width}. Quote cells that hold the delimiter, and remove any "
                    "notes or totals below the table."
                )
            if len(found) == most:
                break
        return found

    def columns(self, width: int, places: dict[str, int]) -> pl.DataFrame:
        head = self.byte.join(map(str, range(width))).encode() + b"\n"
        scan = pl.scan_csv(
            head + self.text, separator=self.byte, infer_schema=False, truncate_ragged_lines=True
        ).select(pl.nth(place).alias(name) for name, place in places.items())
        if self.byte != self.delimiter:
            scan = scan.select(pl.all().str.replace_many([self.byte], [self.delimiter]))
        return scan.collect().with_columns(pl.Series(LINE, self.lines, dtype=pl.UInt32))
