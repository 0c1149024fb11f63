"""From the distinct cells of a column to its canonical values."""

from dataclasses import dataclass

import polars as pl

from cohortveil.data.parse import ages, dates, diagnoses, numbers, zips
from cohortveil.data.schema import ColumnType, DateOrder, DecimalMark
from cohortveil.data.spelling import HIDDEN_LABEL, OTHER_LABEL, keys_of

_OR_MISSING = (
    "If the cell means that the value is missing, add it to [data] missing, or give the column "
    "words_missing = true."
)
_OR_SEVERAL = 'If a cell holds several codes, give the column a separator, such as separator = ";".'
EXPECTED: dict[ColumnType, str] = {
    "number": f"a number, without a unit. {_OR_MISSING}",
    "age": f"an age from 0 to {ages.OLDEST_POSSIBLE} years, or a band written LOW-HIGH or LOW+. If "
    'ages are not in years, give the column a unit, such as unit = "days", or as its unit the '
    f"column that holds each record's. {_OR_MISSING}",
    "date": "a date with a four-digit year, such as YYYY-MM-DD, YYYYMMDD or YYYY.MM.DD, and not "
    "a count of days. Six digits can be YYMMDD or YYYYMM, so write a month as YYYY-MM. "
    f"{_OR_MISSING}",
    "zip": f"a ZIP code of five or nine digits. {_OR_MISSING}",
    "icd10": "one ICD-10 or KCD code: a letter, two digits and any detail. "
    f"{_OR_SEVERAL} {_OR_MISSING}",
    "icd9": "one ICD-9 code: three digits, or a V or E code, and any detail. "
    f"{_OR_SEVERAL} {_OR_MISSING}",
    "icd": f"one code of the ICD version that the record names. {_OR_SEVERAL} {_OR_MISSING}",
}


@dataclass(frozen=True)
class Conventions:
    """How a column writes numbers and dates."""

    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None


def canonical(
    text: pl.Series, kind: ColumnType, conventions: Conventions, units: pl.Series | None = None
) -> pl.Series:
    """Each cell as its type spells it, or null if it is missing or unreadable.

    No cell's label depends on another cell. `units` gives each age's unit.
    """
    match kind:
        case "category":
            return text
        case "number":
            labels = numbers.parse_numbers(text, conventions.decimal)
        case "age":
            labels = ages.parse_ages(text, conventions.decimal, units)
        case "date":
            labels = dates.parse_dates(text, conventions.date_order)
        case "zip":
            labels = zips.parse_zips(text)
        case "icd10":
            labels = diagnoses.parse_icd10(text)
        case "icd9":
            labels = diagnoses.parse_icd9(text)
        case "icd":
            labels = diagnoses.parse_versioned(text)
    # A release holds these two in columns of any type.
    if labels.null_count() == text.null_count():
        return labels
    return text.zip_with(text.is_in([HIDDEN_LABEL, OTHER_LABEL]), labels)


def commonest_spellings(text: pl.Series, records: pl.Series) -> pl.Series:
    """For each cell, the spelling of its category that most records use."""
    keys = keys_of(text)
    if keys.n_unique() == text.n_unique():
        return text
    cells = pl.DataFrame({"text": text, "key": keys, "records": records})
    cells = cells.with_columns(pl.col("records").sum().over("text"))
    best = pl.col("text").sort_by("records", "text", descending=[True, False]).first().over("key")
    return cells.select(best).to_series()


def magnitudes(labels: pl.Series, kind: ColumnType) -> pl.Series | None:
    """Where each label lies on the number line, for the types that are ordered."""
    match kind:
        case "number":
            return numbers.number_midpoints(labels)
        case "age":
            return ages.age_midpoints(labels)
        case "date":
            return dates.period_starts(labels).to_physical().cast(pl.Float64)
    return None


def in_natural_order(labels: pl.Series, kind: ColumnType) -> pl.Series:
    """The distinct labels by magnitude, then alphabetically, with the missing value last."""
    distinct = labels.unique().alias("")
    size = distinct.cast(pl.Float64, strict=False) if kind == "category" else None
    size = magnitudes(distinct, kind) if size is None else size
    order = [pl.lit(distinct.str.to_lowercase()), pl.lit(distinct)]
    order = order if size is None else [pl.lit(size), *order]
    return pl.select(pl.lit(distinct).sort_by(order, nulls_last=True)).to_series()


def positions(labels: pl.Series, values: pl.Series) -> pl.Series:
    """The place of each label among the values."""
    return labels.replace_strict(values, pl.int_range(len(values), dtype=pl.Int32, eager=True))
