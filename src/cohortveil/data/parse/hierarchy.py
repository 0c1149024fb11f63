"""Hierarchy files: no header, one row for each value, and column i is level i."""

import io
from pathlib import Path

import polars as pl

from cohortveil.data.parse import code_lists
from cohortveil.data.parse.ages import OLDEST_LABEL
from cohortveil.data.parse.values import Conventions, canonical, commonest_spellings
from cohortveil.data.read.delimited import decoded, likeliest_delimiter, next_piece
from cohortveil.data.read.files import check_exists
from cohortveil.data.read.packing import unpacked
from cohortveil.data.read.row_index import split
from cohortveil.data.schema import Column, Hierarchy
from cohortveil.data.spelling import as_text, keys_of
from cohortveil.errors import InputError


def read_hierarchy(column: Column, path: Path, encoding: str) -> Hierarchy:
    """The file's distinct rows, each starting with a canonical value."""
    lines, levels = _levels(path, encoding)
    if column.separator and any(
        len(code_lists.split(labels, column.separator)[1]) > len(labels) for labels in levels
    ):
        raise InputError(
            f"A label in {path.name} holds the column's separator. Change one of them."
        )
    leaves = canonical(levels[0], column.type, Conventions(column.decimal, column.date_order))
    # A row for a value that the type can't hold, such as a missing marker, matches no record.
    levels[0] = leaves.fill_null(levels[0])
    levels = [commonest_spellings(labels, pl.ones(len(labels), eager=True)) for labels in levels]
    if column.type == "age":
        levels = [_pooled(labels, levels[0] == OLDEST_LABEL) for labels in levels]
    for level in range(1, len(levels)):
        parents: dict[str, tuple[str, int]] = {}
        for line, child, parent in zip(lines, levels[level - 1], levels[level], strict=True):
            first_parent, first_line = parents.setdefault(child, (parent, line))
            if parent != first_parent:
                raise InputError(
                    f"The levels of {path.name} don't nest: lines {first_line} and {line} agree "
                    f"at level {level - 1} but differ at level {level}."
                )
    return tuple(dict.fromkeys(zip(*levels, strict=True)))


def as_in_hierarchy(labels: pl.Series, hierarchy: Hierarchy) -> pl.Series:
    """Each label as the hierarchy spells it, or null if it lacks the label.

    Labels of higher levels count too, so that a release can be measured again.
    """
    known = pl.Series([label for level in zip(*hierarchy, strict=True) for label in level])
    keys = keys_of(known)
    first = keys.is_first_distinct()
    return keys_of(labels).replace_strict(keys.filter(first), known.filter(first), default=None)


def _pooled(labels: pl.Series, oldest: pl.Series) -> pl.Series:
    """Ages over 89 stay `90+` at any level that would tell them apart."""
    return labels.set(oldest, OLDEST_LABEL) if labels.filter(oldest).n_unique() > 1 else labels


def _levels(path: Path, encoding: str) -> tuple[list[int], list[pl.Series]]:
    check_exists(path)
    with unpacked(path, None) as (stream, name), decoded(stream, encoding, name) as text:
        content = "".join(iter(lambda: next_piece(text, name), ""))
        lines = split(io.StringIO(content), likeliest_delimiter(content))
        numbered = [(line, _without_padding(row)) for line, row in lines]
    # Rows of one cell are titles or notes, since a value needs at least one level above it.
    rows = {line: row for line, row in numbered if len(row) > 1}
    if not rows:
        raise InputError(f"{name} needs a row for each value, with at least one level after it.")
    width = max(map(len, rows.values()))
    for line, row in rows.items():
        if len(row) < width or not all(cell.strip() for cell in row[1:]):
            raise InputError(f"Line {line} of {name} does not fill all {width} levels.")
    rows = {line: row for line, row in rows.items() if row[0].strip()}
    return list(rows), [as_text(pl.Series(level)) for level in zip(*rows.values(), strict=True)]


def _without_padding(row: list[str]) -> list[str]:
    while row and not row[-1].strip():
        row.pop()
    return row
