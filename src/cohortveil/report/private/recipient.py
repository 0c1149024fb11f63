"""The page that travels with a private product.

It is made from the product and its guarantee, and never from results, which no epsilon covers.
"""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

import polars as pl

from cohortveil.data.field import Field
from cohortveil.data.schema import CODE_TYPES
from cohortveil.privacy.guarantee import Guarantee
from cohortveil.report.page import templates
from cohortveil.report.tables.pivot import Cell, Table
from cohortveil.report.words.formats import brief, count, counted, percent
from cohortveil.report.words.private import NEVER_SUPPORTED
from cohortveil.synthesis.columns.visits import most_records
from cohortveil.synthesis.counts.table import CountTable
from cohortveil.synthesis.settings import COUNTS_FILE
from cohortveil.synthesis.table.drawing import SyntheticTable

_MOST_TOTALS = 300


def synthetic_page(table: SyntheticTable, guarantee: Guarantee, is_demo: bool) -> str:
    lines = [
        [
            Cell(name),
            Cell(it.column.type, prose=True),
            Cell(" ".join(_notes(it, table)), prose=True),
        ]
        for name, it in table.cohort.fields.items()
    ]
    columns = Table("Columns", "An empty cell is missing.", ["Column", "Type", "Note"], {"": lines})
    opening = (
        f"It holds {counted(len(table.cohort), 'synthetic row')}. They were drawn from noisy "
        "statistics of health records, and no row is a real person's. Each stands for one record, "
        "such as a visit."
    )
    if table.visits:
        opening += (
            f" No patient counts for more than {counted(most_records(table.visits), 'record')}. "
            "If some had more, they were too few to be measured, and rates lean toward those of "
            "the other patients."
        )
    title = "About this synthetic table"
    return _page(title, guarantee, is_demo, opening, [columns], NEVER_SUPPORTED)


def counts_page(tables: Mapping[str, CountTable], guarantee: Guarantee, is_demo: bool) -> str:
    unit = guarantee.unit
    opening = (
        f"Each count is of {unit}s, with random noise added. In 95 cases of 100, the count without "
        "noise lies from low to high. A count of 0 does not show that nobody is there, nor a small "
        "one that somebody is. Other stands for values that were not listed, or too rare to be "
        "named, so a value without a row may still occur. An empty key is a missing value. Both "
        "are left out unless they are common."
    )
    totals = [_totals(name, table, unit) for name, table in tables.items()]
    return _page("About these counts", guarantee, is_demo, opening, totals, ())


def _page(
    title: str,
    guarantee: Guarantee,
    is_demo: bool,
    opening: str,
    tables: list[Table],
    unsupported: tuple[str, ...],
) -> str:
    facts: dict[str, Any] = {"epsilon": brief(guarantee.epsilon), "delta": brief(guarantee.delta)}
    return (
        templates()
        .get_template("private_recipient.html")
        .render(
            facts,
            title=title,
            synthetic=is_demo,
            created=datetime.now(UTC).date().isoformat(),
            opening=opening,
            unit=guarantee.unit if guarantee.by_patient_id else "row of the source",
            tables=tables,
            unsupported=unsupported,
        )
    )


def _notes(field: Field, table: SyntheticTable) -> Iterator[str]:
    column = field.column
    if column.type == "age":
        unit = "years" if column.qualifier else column.unit or "years"
        yield f"In {unit}. All ages over 89 years are written as the same age."
        if unit != "years":
            yield "Only completed years are kept, and each is written as its middle."
    if column.separator:
        yield "A list of codes. Only the commonest are associated with other columns."
        yield "Codes that could not be named are left out, so a list may be too short."
    if column.type == "date":
        yield "The year comes first, as in 2020-12-31, however the source writes dates."
    if column.type in CODE_TYPES:
        yield "Codes have their dot, as in I50.9 or 428.0, even if the source's have none."
        yield "A rare code is written as its category or its chapter."
    if share := table.pooled.get(field.name):
        yield (
            f"For about {percent(share)} of patients the value was too rare to be named, and is "
            "written as a group, as Other, as * or as blank."
        )


def _totals(name: str, table: CountTable, unit: str) -> Table:
    note = f"The noise on a cell has a standard deviation of {brief(table.deviation)}. "
    note += "These totals are sums of the file's cells, over the columns that show *."
    if bound := table.cells_per_patient:
        note += (
            f" A {unit} counts once in each cell that fits, so a total may count one several times."
            f" One who is in more than {counted(bound, 'cell')} counts as less than one in each,"
            " so a true count can lie above its interval."
        )
    totals: pl.DataFrame = table.totals.tail(
        1 if len(table.totals) > _MOST_TOTALS else _MOST_TOTALS
    )
    lines = [
        [
            *(Cell(key or "(blank)", prose=True) for key in row[:-3]),
            *map(Cell, map(count, row[-3:])),
        ]
        for row in totals.iter_rows()
    ]
    return Table(COUNTS_FILE.format(name), note, totals.columns, {"": lines})
