"""The data dictionary of a release. It describes columns, and holds none of their values."""

from typing import Any

from cohortveil.data.field import Field
from cohortveil.data.schema import HIDDEN
from cohortveil.deid.release import Release
from cohortveil.errors import InputError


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
    """Column, role, type, level and the steps taken, in the order of the released columns."""
    rows = [
        (name, field.column.role, field.column.type, field.level, _steps(release, field))
        for name, field in release.cohort.fields.items()
    ]
    pseudonym, weight = added_columns(release)
    if pseudonym:
        step = "keyed_pseudonym" if release.strategy.key_file else "pseudonym"
        rows.insert(0, (pseudonym, "identifier", "category", None, {step: True}))
    if weight:
        rows.append((weight, "feature", "number", None, {"weight": True}))
    return [dict(zip(("column", "role", "type", "level", "steps"), r, strict=True)) for r in rows]


def _steps(release: Release, field: Field) -> dict[str, Any]:
    strategy, kind = release.strategy, field.column.type
    later = {
        "pooled_ages": kind == "age",
        "date_shift": kind == "date" and strategy.date_shift,
        "pooled_years": kind == "date" and strategy.safe_harbor,
        "group_rare": strategy.group_rare.get(field.name),
    }
    taken = {step: how for step, how in later.items() if how and field.level != HIDDEN}
    return {_first_step(release, field): field.level} | taken


def _first_step(release: Release, field: Field) -> str:
    if len(release.recoded.steps.get(field.name, ())) > 1:
        return "local"
    if isinstance(field.level, str):
        return field.level
    if field.level:
        return "hierarchy" if field.hierarchy else "bands"
    is_flag = field.name == release.cohort.outcome and field.values.to_list() == ["0", "1"]
    return "outcome" if is_flag else "unchanged"
