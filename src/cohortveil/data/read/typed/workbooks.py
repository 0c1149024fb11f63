"""Excel and OpenDocument workbooks."""

import io
import re
import zipfile
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from operator import itemgetter
from typing import Any

import narwhals as nw
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from cohortveil.data.read import margins
from cohortveil.data.read.margins import SAMPLE_ROWS, Row
from cohortveil.data.read.table import LINE, Request, SourceTable, from_cells, header_places
from cohortveil.data.read.typed.sheet_spans import check_spans
from cohortveil.data.spelling import TYPED, cell_text, number_text
from cohortveil.errors import InputError, suggestion

_BATCH = 500
_ISO_DURATION = re.compile(r"^PT([0-9]+)H([0-9]{2})M([0-9]{2})(?:\.[0-9]+)?S$")
"""How an OpenDocument duration of a day or more comes."""


def read_workbook(content: bytes, request: Request, origin: str) -> SourceTable:
    """The named sheet, or else the visible one with the most of the wanted columns."""
    try:
        check_spans(content, origin)
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        if request.member is not None and request.member not in book.sheet_names:
            hint = suggestion(request.member, book.sheet_names)
            raise InputError(f"{origin} has no sheet '{request.member}'.{hint}")
        visible = [
            sheet.name
            for sheet in book.sheets_metadata
            if sheet.visible == SheetVisibleEnum.Visible and sheet.typ == SheetTypeEnum.WorkSheet
        ]
        names = [request.member] if request.member else visible
        sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in names)
        tables = [table for sheet in sheets if (table := _table(sheet, request, origin))]
    except OverflowError:
        raise InputError(f"{origin} has a date or a duration that is out of range.") from None
    except (CalamineError, zipfile.BadZipFile):
        raise InputError(
            f"{origin} can't be read as a workbook. It may be cut short or need a password."
        ) from None
    if not tables:
        raise InputError(f"{origin} is empty.")
    best = max(tables, key=lambda table: len(table.frame.columns))
    columns = set(best.frame.columns)
    if len(columns) > 1 and sum(set(table.frame.columns) == columns for table in tables) > 1:
        raise InputError(
            f"Several sheets of {origin} have the same columns. Put their rows on one sheet, or "
            "set `member` to the sheet to read."
        )
    return best


def _text(value: Any) -> str | None:
    """A number has the 15 digits that a spreadsheet shows, so that 0.1 + 0.2 is 0.3."""
    if type(value) is str:
        return _ISO_DURATION.sub(r"\1:\2:\3", value)
    if type(value) is not float:
        return cell_text(value)
    return str(int(value)) if value.is_integer() else number_text(f"{value:.15g}")


class _Known(dict[Any, str | None]):
    """The text of each value that has come so far."""

    def __missing__(self, value: Any) -> str | None:
        text = self[value] = _text(value)
        return text


def _texts(values: Sequence[Any], known: _Known) -> Iterable[str | None]:
    kinds = set(map(type, values))
    if kinds == {str} and "PT" not in "".join(values):
        return values
    return map(_text if bool in kinds else known.__getitem__, values)  # as a key, True is 1


def _row(line: int, values: list[Any], follows_blank: bool = False) -> Row:
    return Row(line, [(_text(value) or "").lstrip(TYPED) for value in values], follows_blank)


def _is_filled(values: list[Any]) -> bool:
    return any(type(value) is not str or value.strip() for value in values)


class _Body:
    """The rows under a sheet's header, with a note of those that are not records."""

    def __init__(self, sheet: CalamineSheet, header: Row, keep_blank: bool, origin: str) -> None:
        self.sheet, self.header, self.keep_blank, self.origin = sheet, header, keep_blank, origin
        self.skipped, self.filled = margins.SkippedLines(), 0
        self.tail: deque[tuple[int, list[Any], bool]] = deque(maxlen=SAMPLE_ROWS)

    def __iter__(self) -> Iterator[tuple[int, list[Any]]]:
        place, header = min(self.header.filled), self.header.cells
        names = {name.lower() for name in self.header.filled.values()}
        follows_blank = False
        for line, values in islice(enumerate(self.sheet.iter_rows(), 1), self.header.line, None):
            # One cell shows most rows to be neither blank nor the header again.
            first = cell.strip().lower() if isinstance(cell := values[place], str) else None
            if first == "" and not _is_filled(values):
                follows_blank = True
                if self.keep_blank:
                    yield line, values
                else:
                    self.skipped["blank"].append(line)
            elif first in names and margins.repeats(_row(line, values), header, "row", self.origin):
                self.skipped["header"].append(line)
            else:
                self.tail.append((line, values, follows_blank))
                self.filled, follows_blank = self.filled + 1, False
                yield line, values


def _table(sheet: CalamineSheet, request: Request, origin: str) -> SourceTable | None:
    numbered = enumerate(sheet.iter_rows() if sheet.height else (), start=1)
    first = [_row(*it) for it in islice((it for it in numbered if _is_filled(it[1])), SAMPLE_ROWS)]
    if not first:
        return None
    top = margins.header_row([row.cells for row in first], request.wanted)
    header = tuple(first[top].cells)
    head = [row for row in first[top + 1 :] if not margins.repeats(row, header, "row", origin)]
    places = header_places(header, request.wanted, origin)
    # With one column, an empty row among the records is a missing value.
    body = _Body(sheet, first[top], request.keep_blank or len(first[top].filled) == 1, origin)
    columns: dict[str, list[str | None]] = {name: [] for name in places}
    rows, lines, known = iter(body if places else ()), list[int](), _Known()
    while batch := dict(islice(rows, _BATCH)):
        lines += batch
        for name, place in places.items():
            columns[name] += _texts(list(map(itemgetter(place), batch.values())), known)
    tail = [_row(*row) for row in body.tail]
    late = dict(margins.margins(head, tail, body.filled, len(header)))
    for line, kind in late.items():
        body.skipped[kind].append(line)
    body.skipped["title"] += margins.titles(first[:top], head, "row", origin) if places else ()
    frame = from_cells(columns, lines, origin).filter(~nw.col(LINE).is_in(list(late)))
    like_a_record = margins.resembles(first[top], head)
    return SourceTable(frame, header, origin, "row", body.skipped.of(origin), like_a_record)
