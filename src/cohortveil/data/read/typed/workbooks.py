"""Excel and OpenDocument workbooks."""

import io
import zipfile
from collections import deque
from itertools import islice
from typing import Any

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from cohortveil.data.read import margins
from cohortveil.data.read.margins import SAMPLE_ROWS, Row
from cohortveil.data.read.table import Request, SourceTable, from_cells, header_places
from cohortveil.data.read.typed.sheet_spans import check_spans
from cohortveil.data.spelling import TYPED, cell_text, header_key
from cohortveil.errors import InputError, suggestion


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
    except (CalamineError, zipfile.BadZipFile, OverflowError):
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
    if type(value) is float:
        return str(int(value)) if value.is_integer() else cell_text(float(f"{value:.15g}"))
    return cell_text(value)


def _row(line: int, values: list[Any], follows_blank: bool = False) -> Row:
    return Row(line, [(_text(value) or "").lstrip(TYPED) for value in values], follows_blank)


def _is_filled(values: list[Any]) -> bool:
    return any(type(value) is not str or value.strip() for value in values)


def _table(sheet: CalamineSheet, request: Request, origin: str) -> SourceTable | None:
    numbered = enumerate(sheet.iter_rows() if sheet.height else (), start=1)
    first = [
        _row(*row) for row in islice((it for it in numbered if _is_filled(it[1])), SAMPLE_ROWS)
    ]
    if not first:
        return None
    top = margins.header_row([row.cells for row in first], request.wanted)
    header, head = tuple(first[top].cells), first[top + 1 :]
    places = header_places(header, request.wanted, origin)
    named, name = next((place, name) for place, name in enumerate(header) if name.strip())
    names = {name, name.strip(), header_key(name)}
    keep_blank = request.keep_blank or len(first[top].filled) == 1

    skipped, filled, follows_blank = margins.SkippedLines(), 0, False
    tail: deque[tuple[int, list[Any], bool]] = deque(maxlen=SAMPLE_ROWS)
    records: dict[int, list[Any]] = {}
    for line, values in islice(enumerate(sheet.iter_rows(), start=1), first[top].line, None):
        is_filled = _is_filled(values)
        if values[named] in names and margins.repeats(_row(line, values).cells, header):
            skipped["header"].append(line)
        elif is_filled or keep_blank:
            records[line] = [values[place] for place in places.values()]
            if is_filled:
                tail.append((line, values, follows_blank))
                filled += 1
        else:
            skipped["blank"].append(line)
        follows_blank = not is_filled
    head = [row for row in head if row.line in records]
    for line, kind in margins.margins(head, [_row(*row) for row in tail], filled, len(header)):
        skipped[kind].append(line)
        del records[line]
    skipped["title"] += margins.titles(first[:top], head, "row", origin) if places else ()
    columns = {
        name: [_text(values[place]) for values in records.values()]
        for place, name in enumerate(places)
    }
    frame = from_cells(columns, list(records), origin)
    like_a_record = margins.resembles(first[top], head)
    return SourceTable(frame, header, origin, "row", skipped.of(origin), like_a_record)
