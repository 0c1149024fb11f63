"""A column's values at coarser levels, for releases and for models."""

import re
from dataclasses import replace

import numpy as np
import polars as pl

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.data.field import Field
from cohortveil.data.parse import ages, code_lists, code_tables, dates, diagnoses, numbers, zips
from cohortveil.data.schema import CODE_TYPES, HIDDEN, ColumnType, Hierarchy, Level
from cohortveil.data.spelling import HIDDEN_LABEL, keys_of
from cohortveil.errors import InputError, suggestion

_NAMED_LEVELS: dict[ColumnType, tuple[str, ...]] = {
    "date": dates.DATE_LEVELS,
    "zip": ("zip3",),
    **dict.fromkeys(CODE_TYPES, diagnoses.CODE_LEVELS),
}
LARGEST_NUMBER = 1e30
"""Larger numbers, infinity among them, count as this, which float32 still holds."""

_COARSER_CODE_LEVELS = {
    None: ("category", "block", "chapter"),
    "category": ("block", "chapter"),
    "block": ("chapter",),
}


def generalize(field: Field, level: Level | None) -> pl.Series:
    """The label of each of the field's values at a level. Only hiding changes a missing value."""
    values, kind = field.values, field.column.type
    if level is None:
        return values
    if level == HIDDEN:
        return _hidden(values)
    if separator := field.column.separator:
        owners, codes = single_codes(field)
        return code_lists.joined(owners, generalize(codes, level), len(values), separator)
    if isinstance(level, str):
        if level in _NAMED_LEVELS.get(kind, ()):
            return _at_named_level(values, kind, level)
    elif field.hierarchy:
        if level in range(len(field.hierarchy[0])):
            return _at_hierarchy_level(field, field.hierarchy, int(level))
    elif kind == "number" and level > 0:
        return numbers.number_bands(values, level)
    elif kind == "age" and level >= 1 and level == int(level):
        return ages.age_bands(values, min(int(level), ages.OLDEST))
    raise InputError(_no_such_level(field, level))


def single_codes(field: Field) -> tuple[IntArray, Field]:
    """A field of every code in this one's values, and which value holds each."""
    owners, codes = code_lists.split(field.values, field.column.separator)
    column = field.column.model_copy(update={"separator": None})
    return owners, replace(field, column=column, values=codes)


def ladder(field: Field) -> tuple[Level | None, ...]:
    """Levels from the values as they are to hidden. Each only merges labels of the one before."""
    kind = field.column.type
    steps: tuple[Level, ...]
    if field.hierarchy:
        steps = tuple(range(1, len(field.hierarchy[0])))
        if hides(field.hierarchy, -1):
            return (None, *steps)
    elif kind == "age":
        steps = ages.AGE_WIDTHS
    elif kind == "number":
        steps = numbers.number_widths(field.values)
    elif kind in CODE_TYPES:
        steps = diagnoses.NESTED_CODE_LEVELS
    else:
        steps = _NAMED_LEVELS.get(kind, ())
    return (None, *steps, HIDDEN)


def _hidden(values: pl.Series) -> pl.Series:
    return pl.repeat(HIDDEN_LABEL, len(values), eager=True)


def hides(hierarchy: Hierarchy, level: int) -> bool:
    return all(row[level] == HIDDEN_LABEL for row in hierarchy)


def _at_hierarchy_level(field: Field, hierarchy: Hierarchy, level: int) -> pl.Series:
    if hides(hierarchy, level):
        return _hidden(field.values)
    current = field.level if isinstance(field.level, int) else 0
    # A release that is read again may hold labels of any level. The lowest level decides.
    below = reversed(range(current, max(level, current) + 1))
    return field.values.replace(
        {row[lower]: row[max(level, current)] for lower in below for row in hierarchy}
    )


def _at_named_level(values: pl.Series, kind: ColumnType, level: str) -> pl.Series:
    match kind:
        case "date":
            return dates.periods(values, level)
        case "zip":
            return zips.zip_areas(values)
        case "icd10":
            return diagnoses.icd10_groups(values, level)
        case "icd9":
            return diagnoses.icd9_groups(values, level)
    return diagnoses.versioned_groups(values, level)


def _no_such_level(field: Field, level: Level) -> str:
    kind = field.column.type
    names = [*_NAMED_LEVELS.get(kind, ()), HIDDEN]
    choices = [f'"{name}"' for name in names]
    if field.hierarchy:
        choices.insert(0, f"a column of its hierarchy file from 0 to {len(field.hierarchy[0]) - 1}")
    elif kind in ("age", "number"):
        choices.insert(0, "a band width" + (" in whole years" if kind == "age" else " above 0"))
    return (
        f"Column '{field.name}' of type {kind} has no level {level!r}. "
        f"Its levels are: {', '.join(choices)}.{suggestion(str(level), names)}"
    )


def numbers_of(field: Field) -> FloatArray | None:
    """Each value as a finite number within the declared range, or NaN. None for categories."""
    if field.numbers is None:
        return None
    return np.clip(field.numbers, *(field.column.range or (-LARGEST_NUMBER, LARGEST_NUMBER)))


def code_groupings(field: Field) -> tuple[str, ...]:
    """The coarser levels of a diagnosis code, through which rare codes share their evidence."""
    if not field.column.type.startswith("icd") or not isinstance(field.level, str | None):
        return ()
    return _COARSER_CODE_LEVELS.get(field.level, ())


def category_keys(field: Field, grouping: str | None) -> pl.Series:
    """What each value is matched by. A key depends on its own value alone."""
    return field.keys if grouping is None else keys_of(generalize(field, grouping))


def code_keys(field: Field, grouping: str | None) -> tuple[IntArray, pl.Series]:
    """Which value has each key, and the keys. With a separator, a value has one for each code."""
    if not field.column.separator:
        return np.arange(len(field.values)), category_keys(field, grouping)
    owners, codes = single_codes(field)
    pairs = pl.DataFrame({"owner": owners, "key": category_keys(codes, grouping)})
    pairs = pairs.drop_nulls().unique(maintain_order=True)
    return pairs["owner"].to_numpy(), pairs["key"]


def current_keys(key: str, field: Field, grouping: str | None) -> list[str]:
    """What has taken the place of a code's key in a format 1 model: a padded code, or a range."""
    if field.column.type not in ("icd10", "icd") or key.startswith("icd9:"):
        return []
    prefix, code, level = key[: key.find(":") + 1], key.split(":")[-1], grouping or field.level
    if level in ("block", "chapter") and "-" in code:
        return [prefix + it.lower() for it in code_tables.successors(code.upper(), level)]
    return [prefix + re.sub(r"\.?x+$", "", code)] if code.endswith("x") else []
