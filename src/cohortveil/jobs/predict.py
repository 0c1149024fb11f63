"""`predict`: one risk for each raw record, unless they are coded otherwise than in training."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

import polars as pl

from cohortveil.data.coding import undeclared_units
from cohortveil.data.cohort import Cohort
from cohortveil.data.engine import fetched
from cohortveil.data.load import open_records
from cohortveil.data.read.extract import Extract
from cohortveil.data.read.table import LINE
from cohortveil.data.schema import Source
from cohortveil.data.spelling import as_inert_text, as_text, header_key
from cohortveil.errors import InputError, InputWarning
from cohortveil.learn.model import Model
from cohortveil.learn.scoring import as_written, coded_records, risks_of
from cohortveil.learn.scoring.mismatches import mismatches
from cohortveil.report.words.reading import skipped_rows, words_missing

RISK = "risk"


def scored_records(
    model: Model, data: Any, keep: Sequence[str], written: Source, force: bool
) -> pl.DataFrame:
    """The kept columns as text, and `RISK`. `written` says how these records are written."""
    if RISK in map(header_key, keep):
        raise InputError(f"--keep can't pass a column named '{RISK}' through. Rename it.")
    model = as_written(model, written)
    extract = open_records(data, model.columns, model.spelling, keep)
    cohort = coded_records(model, extract, "option" if written.decimal else "model")
    found = list(mismatches(model, cohort))
    problems = [f"Column '{it.column}' {it.problem}." for it in found if it.is_plain]
    problems += [
        f"Column '{name}' was in years in training, but '{other}' gives other units."
        for name, other in undeclared_units(extract, model.columns)
    ]
    if problems and not force:
        remedy = "Code the records as in training. To score them as they are, pass --force."
        raise InputError("\n".join([*problems, remedy]))
    doubts = [f"Column '{it.column}' {it.problem}." for it in found if not it.is_plain]
    for note in (*_left_out(extract, cohort), *problems, *doubts):
        warnings.warn(note, InputWarning, stacklevel=3)
    cells = fetched(extract.frame)
    kept = (as_text(cells[name]).alias(name) for name in dict.fromkeys(keep))
    return pl.DataFrame([*kept, pl.Series(RISK, risks_of(model, cohort))])


def as_csv(table: pl.DataFrame) -> str:
    names = as_inert_text(pl.Series(table.columns))
    columns = (cells if cells.name == RISK else as_inert_text(cells) for cells in table)
    return pl.DataFrame(map(pl.Series.alias, columns, names)).write_csv()


def _left_out(extract: Extract, cohort: Cohort) -> Iterator[str]:
    yield from (skipped_rows(**asdict(skipped)) for skipped in cohort.skipped)
    yield from (words_missing(name, it.words) for name, it in cohort.fields.items() if it.words)
    empty = pl.all_horizontal(
        pl.lit(field.values.is_null()).gather(pl.col(name)) for name, field in cohort.fields.items()
    )
    if len(cohort) and (rows := cohort.table.select(empty).to_series()).any():
        origin, cells = extract.origins[LINE], fetched(extract.frame)
        first = f", first on {origin.counts} {cells[LINE].filter(rows)[0]}" if LINE in cells else ""
        yield f"{rows.sum():,} record(s) of {origin.table} got a risk without any input{first}."
