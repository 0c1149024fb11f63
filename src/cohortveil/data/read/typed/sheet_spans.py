"""How far a workbook's sheets reach. The reader lays out every cell up to the last filled one.

So one far cell would cost gigabytes, and past the memory it ends the process without an error.
"""

import io
import re
import struct
import zipfile
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import polars as pl

from cohortveil.data.read.limits import ALWAYS_READ_SPAN, MOST_SPAN_FOR_A_CELL
from cohortveil.data.read.packing import check_unpacked_size
from cohortveil.errors import InputError

_PIECE, _START = 1 << 22, 1 << 20
_XLSX_SPAN = re.compile(r'dimension ref="[A-Z0-9]+:([A-Z]{1,3})([0-9]{1,7})"')
_FILLED_XLSX_CELL = r"""\sr=["'][A-Za-z]+[0-9]+["'][^>/]*>\s*<[^/]"""
_ODS_TAG = r"<table:(?:table|table-row|(?:covered-)?table-cell)(?:\s[^>]*)?/?>"
# The record that states a binary sheet's first and last row and column: MS-XLS's Dimensions, and
# MS-XLSB's BrtWsDim.
_XLS_SPAN = re.compile(
    rb"\x00\x02\x0e\x00..\x00\x00(..[\x00\x01]\x00).\x00(.[\x00\x01])\x00\x00", re.S
)
_XLSB_SPAN = re.compile(rb"\x94\x01\x10.{4}(.{4}).{4}(.{4})", re.S)
_BINARY_CELL, _XML_CELL = 10, 40
"""The bytes that a cell takes, roughly."""


class _Span(NamedTuple):
    rows: int
    columns: int
    filled: int

    @property
    def is_modest(self) -> bool:
        return self.rows * self.columns <= max(ALWAYS_READ_SPAN, MOST_SPAN_FOR_A_CELL * self.filled)


def check_spans(content: bytes, origin: str) -> None:
    for span in _spans(content, origin):
        if not span.is_modest:
            raise InputError(
                f"A sheet of {origin} reaches row {span.rows:,} and column {span.columns:,}, but "
                "is nearly empty. Delete stray cells far from the table, which may hold only a "
                "space, or save the sheet as CSV."
            )


def _spans(content: bytes, origin: str) -> Iterator[_Span]:
    if not zipfile.is_zipfile(io.BytesIO(content)):
        for rows, columns in _XLS_SPAN.findall(content):
            rows, columns = struct.unpack("<IH", rows + columns)
            yield _Span(rows, columns, len(content) // _BINARY_CELL)
        return
    with zipfile.ZipFile(io.BytesIO(content)) as parts:
        check_unpacked_size(sum(part.file_size for part in parts.infolist()), len(content), origin)
        for info in parts.infolist():
            with parts.open(info) as part:
                start = part.read(_START)
            pieces = partial(_pieces, parts, info)
            if info.filename == "content.xml":
                yield from _ods_spans(pieces(b">"))
            elif info.filename.endswith(".xml") and b"sheetData" in start:
                if not _fits_as_stated(start, pieces(b"</"), info.file_size // _XML_CELL):
                    yield _xlsx_span(pieces(b"</"))
            elif "sheets/" in info.filename and (stated := _XLSB_SPAN.search(start)):
                rows, columns = struct.unpack("<II", stated[1] + stated[2])
                yield _Span(rows + 1, columns + 1, info.file_size // _BINARY_CELL)


def _pieces(parts: zipfile.ZipFile, info: zipfile.ZipInfo, ending: bytes) -> Iterator[pl.Series]:
    """A part's XML, cut where `ending` starts, so that no match is cut."""
    rest = b""
    with parts.open(info) as part:
        while more := part.read(_PIECE):
            rest += more
            cut = rest.rfind(ending) + 1
            yield pl.Series("match", [rest[:cut].decode(errors="replace")])
            rest = rest[cut:]


def _matches(piece: pl.Series, pattern: str) -> pl.Series:
    return piece.str.extract_all(pattern).explode(empty_as_null=False)


def _column_number(letters: str) -> int:
    return sum((ord(letter) - 64) * 26**power for power, letter in enumerate(letters[::-1]))


def _above(last: str, signs: str) -> str:
    """A pattern for the row numbers or the column letters that come after `last`."""
    same_length = (
        f"{last[:place]}[{signs}&&[^\\x00-{sign}]][{signs}]{{{len(last) - place - 1}}}"
        for place, sign in enumerate(last)
    )
    return f"(?:[{signs}]{{{len(last) + 1},}}|{'|'.join(same_length)})"


def _fits_as_stated(start: bytes, pieces: Iterator[pl.Series], filled: int) -> bool:
    """Whether a sheet states a modest span, and keeps to it. This is quicker than measuring it."""
    if not (stated := _XLSX_SPAN.search(start.decode(errors="replace"))):
        return False
    letters, rows = stated.groups()
    places = f"{_above(letters, 'A-Z')}[0-9]|[A-Z]+{_above(rows, '0-9')}|[A-Z]*[a-z]"
    beyond = rf"""[ \t\r\n]r=["'](?:{places})"""
    is_modest = _Span(int(rows), _column_number(letters), filled).is_modest
    return is_modest and not any(piece.str.contains(beyond).any() for piece in pieces)


def _xlsx_span(pieces: Iterator[pl.Series]) -> _Span:
    """From the filled cells, since the stated span may be wrong or count formatted cells."""
    rows = columns = filled = 0
    for piece in pieces:
        if len(cells := _matches(piece, _FILLED_XLSX_CELL)):
            places = cells.str.slice(4, 4).unique().str.extract("^([A-Za-z]+)").str.to_uppercase()
            last = cells.str.extract("[0-9]{1,18}", 0).cast(pl.Int64).to_numpy().max()
            rows, columns = max(rows, int(last)), max(columns, *map(_column_number, places))
            filled += len(cells)
    return _Span(rows, columns, filled)


def _ods_spans(pieces: Iterator[pl.Series]) -> Iterator[_Span]:
    """OpenDocument gives no places, but says how often each row and cell is repeated."""
    tag = pl.col("match")
    repeats = tag.str.extract('-repeated="([0-9]{1,9})"').cast(pl.Int64).fill_null(1)
    is_row, is_cell = (tag.str.contains(f"^<[^ >]*-{kind}") for kind in ("row", "cell"))
    tags = pl.concat(
        _matches(piece, _ODS_TAG)
        .to_frame()
        .select(
            rows=is_row * repeats,
            columns=is_cell * repeats,
            filled=is_cell & tag.str.contains("office:value", literal=True),
        )
        for piece in pieces
    )
    rows, columns = pl.col("rows"), pl.col("columns")
    tags = tags.with_columns(sheet=(rows + columns == 0).cum_sum(), row=(rows > 0).cum_sum())
    tags = tags.with_columns(rows.cum_sum().over("sheet"), columns.cum_sum().over("row"))
    sheets = tags.filter("filled").group_by("sheet").agg(rows.max(), columns.max(), pl.len())
    return (_Span(*span) for _, *span in sheets.rows())
