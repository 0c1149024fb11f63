"""Turning tidy measures into tables that a person can read."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cohortveil.findings.metrics import METRICS
from cohortveil.report.document import Row, Rows, subject_name
from cohortveil.report.words.formats import STYLES


@dataclass(frozen=True)
class Cell:
    text: str = ""
    beneath: str = ""
    """An interval or a share, in smaller type."""
    prose: bool = False


@dataclass(frozen=True)
class Table:
    title: str
    note: str
    header: Sequence[str]
    sections: Mapping[str, Sequence[Sequence[Cell]]]
    """Lines under their subheading, which may be empty. A line's first cell names it."""

    @property
    def is_short(self) -> bool:
        """Longer tables start folded, and may break across printed pages."""
        return sum(len(lines) + 1 for lines in self.sections.values()) <= 14

    def is_prose(self, column: int) -> bool:
        return any(line[column].prose for lines in self.sections.values() for line in lines)


Reader = Callable[[Rows], Cell]
Label = Callable[[Row], str]


def subject(row: Row) -> str:
    return subject_name((row["strategy"], row["model"]))


def figure(metric: str, **wanted: Any) -> Reader:
    """A measure's value over its interval."""

    def read(rows: Rows) -> Cell:
        row = rows.first(metric=metric, **wanted)
        if row is None:
            return Cell()
        style = STYLES[METRICS[row["analysis"], metric].format]
        bounded = None not in (row["low"], row["high"])
        interval = f"{style(row['low'])} to {style(row['high'])}" if bounded else ""
        if row["value"] is None:
            return Cell("", interval or "not measurable")
        return Cell(style(row["value"]), interval)

    return read


def detail(column: str, style: Callable[[Any], str] = str, prose: bool = False) -> Reader:
    """One of the further columns that a line's rows carry."""

    def read(rows: Rows) -> Cell:
        found = next((row[column] for row in rows if row.get(column) is not None), None)
        return Cell() if found in (None, []) else Cell(style(found), prose=prose)

    return read


def pivot(
    title: str,
    note: str,
    rows: Rows,
    line: tuple[str, Label],
    columns: Mapping[str, Reader],
    section: Label = lambda row: "",
) -> Table:
    """One line for each label that `line` gives. Columns and lines with nothing in them go."""
    heading, label = line
    grouped: dict[tuple[str, str], list[Row]] = {}
    for row in rows:
        grouped.setdefault((section(row), label(row)), []).append(row)
    cells = {
        key: {name: read(Rows(tuple(members))) for name, read in columns.items()}
        for key, members in grouped.items()
    }
    filled = [name for name in columns if any(it[name] != Cell() for it in cells.values())]
    sections: dict[str, list[list[Cell]]] = {}
    for (subheading, name), found in cells.items():
        if any(cell != Cell() for cell in found.values()):
            sections.setdefault(subheading, []).append([Cell(name), *(found[it] for it in filled)])
    return Table(title, note, [heading, *filled], sections)
