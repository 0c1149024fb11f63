"""Sentences about what was left out in reading."""

from collections.abc import Iterator, Mapping
from typing import Any

from cohortveil.report.words.formats import counted

_ROWS = {
    "title": "title row",
    "labels": "label row",
    "header": "repeated header",
    "blank": "blank row",
    "total": "total row",
    "note": "note",
}
_LINES_SHOWN = 10


def skipped_rows(table: str, kind: str, rows: int, lines: list[int]) -> str:
    more = f" and {rows - _LINES_SHOWN:,} more" if rows > _LINES_SHOWN else ""
    where = f"line{'s' * (rows > 1)} {', '.join(map(str, lines[:_LINES_SHOWN]))}{more}"
    return f"Skipped {counted(rows, _ROWS[kind])} of {table}: {where}."


def words_missing(name: str, cells: int) -> str:
    return f"In column '{name}', {counted(cells, 'word')} in place of a value counted as missing."


def left_out(read: Mapping[str, Any]) -> Iterator[str]:
    """From the `input` of a job's provenance."""
    if read["dropped_records"]:
        yield f"Left out {counted(read['dropped_records'], 'record')} without a patient or outcome."
    yield from (skipped_rows(**skipped) for skipped in read.get("skipped_rows", ()))
    yield from (words_missing(*column) for column in read.get("words_missing", {}).items())
