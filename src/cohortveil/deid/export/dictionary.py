"""The data dictionary of a release. It describes columns, and holds none of their values."""

from typing import Any

from cohortveil.data.field import Field
from cohortveil.data.schema import HIDDEN
from cohortveil.deid.release import Release
from cohortveil.errors import InputError

_LEVEL_MEANINGS = {
    HIDDEN: "Hidden, and written as *",
    "category": "The category of the code",
    "prefix2": "The first two characters of the code",
    "block": "The block of the code",
    "chapter": "The chapter of the code",
    "month": "The year and month",
    "quarter": "The year and quarter",
    "year": "The year",
    "zip3": "The first three digits, or 000 for a thinly populated area",
}


def added_columns(release: Release) -> tuple[str | None, str | None]:
    """The names of the pseudonym and of the weight, where the strategy asks for them."""
    strategy = release.strategy
    pseudonym = "pseudonym" if strategy.link_records else None
    weight = "suppression_weight" if strategy.suppression_weights else None
    for name in release.cohort.fields:
        if name.casefold() in (pseudonym, weight):
            raise InputError(f"Rename column '{name}': the release adds a column of that name.")
    return pseudonym, weight


def data_dictionary(release: Release) -> list[dict[str, Any]]:
    """Column, role, type, level and meaning, in the order of the released columns."""
    rows = [
        (name, field.column.role, field.column.type, field.level, _meaning(release, field))
        for name, field in release.cohort.fields.items()
    ]
    pseudonym, weight = added_columns(release)
    if pseudonym:
        scope = "releases with the same key file" if release.strategy.key_file else "this release"
        rows.insert(0, (pseudonym, "identifier", "category", None, f"One patient, across {scope}."))
    if weight:
        meaning = "The source records that this record stands for, the same throughout a class."
        rows.append((weight, "feature", "number", None, meaning))
    return [dict(zip(("column", "role", "type", "level", "meaning"), r, strict=True)) for r in rows]


def _meaning(release: Release, field: Field) -> str:
    strategy, kind = release.strategy, field.column.type
    parts = [_level_meaning(release, field)]
    if field.level != HIDDEN:
        if kind == "age":
            parts.append("Ages over 89 are pooled")
        if kind == "date" and strategy.date_shift:
            parts.append(f"Moved by up to {strategy.date_shift} days, the same for one patient")
        if kind == "date" and strategy.safe_harbor:
            parts.append("Years that could reveal an age over 89 are pooled")
        if least := strategy.group_rare.get(field.name):
            parts.append(f"Values with a count below {least} are grouped as Other")
    return ". ".join(parts) + "."


def _level_meaning(release: Release, field: Field) -> str:
    if len(release.recoded.steps.get(field.name, ())) > 1:
        return "Generalized as far as each group of records needs, and * where hidden"
    if isinstance(field.level, str):
        return _LEVEL_MEANINGS[field.level]
    if field.level:
        kind = "Level {:g} of its hierarchy file" if field.hierarchy else "Bands of width {:g}"
        return kind.format(field.level)
    if field.name == release.cohort.outcome and field.values.to_list() == ["0", "1"]:
        return "The outcome, as 0 or 1"
    return "As in the source"
