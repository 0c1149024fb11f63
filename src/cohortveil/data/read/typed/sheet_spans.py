"""How far a workbook's sheets reach. The reader lays out every cell up to the last filled one.

So one far cell would cost gigabytes, and past the memory it ends the process without an error.
"""

import io
import re
import struct
import zipfile
from collections.abc import Iterator
from typing import IO, NamedTuple

import polars as pl

from cohortveil.data.read.limits import ALWAYS_READ_SPAN, MOST_SPAN_FOR_A_CELL
from cohortveil.data.read.packing import check_unpacked_size
from cohortveil.errors import InputError

_PIECE = 1 << 22
_FILLED_XLSX_CELL = r""" r=["'][A-Za-z]+[0-9]+["'][^>/]*>\s*<[^/]"""
_ODS_TAG = r"<table:(?:table|table-row|(?:covered-)?table-cell)(?:\s[^>]*)?/?>"
# The record that states a binary sheet's first and last row and column: MS-XLS's Dimensions, and
# MS-XLSB's BrtWsDim.
_XLS_SPAN = re.compile(
    rb"\x00\x02\x0e\x00..\x00\x00(..[\x00\x01]\x00).\x00(.[\x00\x01])\x00\x00", re.S
)
_XLSB_SPAN = re.compile(rb"\x94\x01\x10.{4}(.{4}).{4}(.{4})", re.S)
_BINARY_CELL = 10
"""The bytes that a filled cell of a binary sheet takes, roughly."""


class _Span(NamedTuple):
    rows: int
    columns: int
    filled: int


def check_spans(content: bytes, origin: str) -> None:
    for rows, columns, filled in _spans(content, origin):
        if rows * columns > max(ALWAYS_READ_SPAN, MOST_SPAN_FOR_A_CELL * filled):
            raise InputError(
                f"A sheet of {origin} reaches row {rows:,} and column {columns:,}, but is nearly "
                "empty. Delete stray cells far from the table, which may hold only a space, or "
                "save the sheet as CSV."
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
                if info.filename == "content.xml":
                    yield from _ods_spans(part)
                elif info.filename.endswith(".xml") and b"sheetData" in (
                    start := part.read(_PIECE)
                ):
                    yield _xlsx_span(start, part)
                elif "sheets/" in info.filename and (stated := _XLSB_SPAN.search(part.read(4096))):
                    rows, columns = struct.unpack("<II", stated[1] + stated[2])
                    yield _Span(rows + 1, columns + 1, info.file_size // _BINARY_CELL)


def _matches(start: bytes, part: IO[bytes], pattern: str, ending: bytes) -> Iterator[pl.Series]:
    """The matches in each piece of XML. Pieces are cut after `ending`, which no match spans."""
    rest = start
    while True:
        more = part.read(_PIECE)
        cut = rest.rfind(ending) + 1 if more else len(rest)
        text = pl.Series([rest[:cut].decode(errors="replace")])
        yield text.str.extract_all(pattern).explode(empty_as_null=False).alias("match")
        if not more:
            return
        rest = rest[cut:] + more


def _xlsx_span(start: bytes, part: IO[bytes]) -> _Span:
    """From the cells, since the span that a sheet states may be wrong or count formatted cells."""
    rows = columns = filled = 0
    for cells in _matches(start, part, _FILLED_XLSX_CELL, b"</"):
        if len(cells):
            places = cells.str.slice(4, 4).unique().str.extract("^([A-Za-z]+)").str.to_uppercase()
            letters = max(places, key=lambda place: (len(place), place)).encode()
            numbers = ((letter - 64) * 26**power for power, letter in enumerate(letters[::-1]))
            last = cells.str.extract("[0-9]{1,18}", 0).cast(pl.Int64).to_numpy().max()
            rows, columns = max(rows, int(last)), max(columns, sum(numbers))
            filled += len(cells)
    return _Span(rows, columns, filled)


def _ods_spans(part: IO[bytes]) -> Iterator[_Span]:
    """OpenDocument gives no places, but says how often each row and cell is repeated."""
    tag = pl.col("match")
    repeats = tag.str.extract('-repeated="([0-9]{1,9})"').cast(pl.Int64).fill_null(1)
    is_row, is_cell = (tag.str.contains(f"^<[^ >]*-{kind}") for kind in ("row", "cell"))
    tags = pl.concat(
        found.to_frame().select(
            rows=is_row * repeats,
            columns=is_cell * repeats,
            filled=is_cell & tag.str.contains("office:value", literal=True),
        )
        for found in _matches(part.read(_PIECE), part, _ODS_TAG, b">")
    )
    rows, columns = pl.col("rows"), pl.col("columns")
    tags = tags.with_columns(sheet=(rows + columns == 0).cum_sum(), row=(rows > 0).cum_sum())
    tags = tags.with_columns(rows.cum_sum().over("sheet"), columns.cum_sum().over("row"))
    sheets = tags.filter("filled").group_by("sheet").agg(rows.max(), columns.max(), pl.len())
    return (_Span(*span) for _, *span in sheets.rows())
