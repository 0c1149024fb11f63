"""HIPAA's Safe Harbor rules for structured columns. These are checks, not legal compliance."""

import datetime
from itertools import pairwise

import polars as pl

from cohortveil.data.cohort import Cohort
from cohortveil.data.field import Field
from cohortveil.data.parse.ages import OLDEST
from cohortveil.data.schema import HIDDEN, ColumnType, Level
from cohortveil.errors import InputError

_FINEST_LEVELS: dict[ColumnType, Level] = {"date": "year", "zip": "zip3"}
_YEARS_AHEAD = 10
YEAR = r"^([0-9]{4})(?:$|-)"


def safe_level(field: Field, level: Level | None) -> Level | None:
    """The level itself if Safe Harbor allows it, and otherwise the finest that it does."""
    if field.column.type not in _FINEST_LEVELS or level == HIDDEN:
        return level
    if isinstance(level, int | float) and level:
        raise InputError(
            f"safe_harbor can't vouch for the hierarchy file of '{field.name}'. "
            f'Use the level "{_FINEST_LEVELS[field.column.type]}" or "{HIDDEN}".'
        )
    return _FINEST_LEVELS[field.column.type]


def years(labels: pl.Series) -> pl.Series:
    return labels.str.extract(YEAR).cast(pl.Int32)


def last_revealing_year(cohort: Cohort) -> int:
    """A birth in this year or before can mean an age over 89 at the table's latest date.

    Any date column may hold births. If there is only one, its ages are counted up to today.
    """
    latest = [
        year
        for field in cohort.fields.values()
        if field.column.type == "date"
        for year in years(field.values).drop_nulls().top_k(1)
    ]
    if len(latest) < 2:
        latest.append(datetime.date.today().year)
    return int(max(latest)) - OLDEST


def _refuse_far_dates(cohort: Cohort) -> None:
    """A typing mistake or a placeholder far in the future would have every real year pooled.

    Such a date can't just be ignored, since a table may be shifted into the future on purpose.
    """
    today = datetime.date.today().year
    found = [
        (year, name)
        for name, field in cohort.fields.items()
        if field.column.type == "date"
        for year in years(field.values).drop_nulls().unique()
    ]
    for (earlier, _), (later, name) in pairwise(sorted(found)):
        if earlier <= today + _YEARS_AHEAD < later and later - earlier > _YEARS_AHEAD:
            raise InputError(
                f"Column '{name}' has a date over {_YEARS_AHEAD} years from now, far from all "
                "others, and safe_harbor would count every age up to it. Correct it, or if it "
                "means no date, add it to the column's `missing`."
            )


def pooled_years(cohort: Cohort, name: str, labels: pl.Series) -> pl.Series:
    if cohort.fields[name].column.type != "date":
        return labels
    _refuse_far_dates(cohort)
    last = last_revealing_year(cohort)
    return labels.set((years(labels) <= last).fill_null(False), f"<={last}")
