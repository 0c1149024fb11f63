"""The record of a release. It describes columns, and holds none of their values."""

from typing import Any

import polars as pl

from cohortveil.data.engine import RECORDS, fetched, tallied
from cohortveil.data.field import Field
from cohortveil.data.parse.ages import OLDEST_LABEL
from cohortveil.data.schema import HIDDEN
from cohortveil.data.spelling import OTHER_LABEL
from cohortveil.deid.release import Release
from cohortveil.errors import InputError
from cohortveil.findings import SMALLEST_NAMED_GROUP


def added_columns(release: Release) -> tuple[str | None, str | None]:
    """The names of the pseudonym and of the weight, where the strategy asks for them."""
    strategy = release.strategy
    pseudonym = "pseudonym" if strategy.link_records else None
    weight = "suppression_weight" if strategy.suppression_weights else None
    for name in release.cohort.fields:
        if name.casefold() in (pseudonym, weight):
            raise InputError(f"Rename column '{name}': the release adds a column of that name.")
    return pseudonym, weight


def release_record(release: Release) -> dict[str, Any]:
    """What became of every column of the source, and how many rows are left."""
    source, shown = release.plan.source, release.cohort.fields
    return {
        "rows": release.source_records - release.suppressed_records,
        "dictionary": _dictionary(release),
        "kept_back": [name for name in source.fields if name not in shown],
        "unread": list(source.unread),
    }


def _dictionary(release: Release) -> list[dict[str, Any]]:
    """One entry for each released column, in their order."""
    entries = [_entry(release, field) for field in release.cohort.fields.values()]
    pseudonym, weight = added_columns(release)
    if pseudonym:
        step = "keyed_pseudonym" if release.strategy.key_file else "pseudonym"
        entries.insert(0, _added(pseudonym, "identifier", "category", step))
    return [*entries, _added(weight, "feature", "number", "weight")] if weight else entries


def _added(name: str, role: str, kind: str, step: str) -> dict[str, Any]:
    return {"column": name, "role": role, "type": kind, "level": None, "steps": {step: True}}


def _entry(release: Release, field: Field) -> dict[str, Any]:
    cells = _cells(release, field)
    changed = cells.filter(pl.col("was").ne_missing(pl.col("now")) | pl.col("pooled"))
    count = int(changed[RECORDS].sum())
    return {
        "column": field.name,
        "role": release.plan.source.fields[field.name].column.role,
        "type": field.column.type,
        "level": field.level,
        "steps": _steps(release, field, changed),
        "changed": None if 0 < count < SMALLEST_NAMED_GROUP else count,
        "restates": list(release.plan.restating.get(field.name, ())),
    }


def _cells(release: Release, field: Field) -> pl.DataFrame:
    """The released records by their value in the source and their label."""
    name, origin, is_age = field.name, release.origin(field.name), field.column.type == "age"
    pairs = pl.DataFrame(schema=dict.fromkeys((origin, name, RECORDS), pl.Int64))
    if origin != name or is_age:
        pairs = fetched(tallied(release.kept_rows, *dict.fromkeys((origin, name))))
    was = release.plan.source.fields[name].values.gather(pairs[origin])
    pooled = was.eq_missing(OLDEST_LABEL) & is_age
    now = field.values.gather(pairs[name])
    return pl.DataFrame({"was": was, "now": now, "pooled": pooled, RECORDS: pairs[RECORDS]})


def _steps(release: Release, field: Field, changed: pl.DataFrame) -> dict[str, Any]:
    """Only the steps that apply to this column, in their order."""
    strategy, kind, rare = release.strategy, field.column.type, release.rare.get(field.name)
    least = strategy.group_rare.get(field.name)
    later = {
        "pooled_ages": kind == "age",
        "date_shift": kind == "date" and strategy.date_shift,
        "pooled_years": kind == "date" and strategy.safe_harbor,
        "group_rare": rare != "suppressed" and OTHER_LABEL in changed["now"] and least,
        "joined_rare": rare == "joined" and least,
        "suppressed_rare": rare == "suppressed" and least,
    }
    taken = {step: how for step, how in later.items() if how and field.level != HIDDEN}
    first = _first_step(release, field)
    return taken if first == "unchanged" and taken else {first: field.level} | taken


def _first_step(release: Release, field: Field) -> str:
    if field.name in release.local_columns:
        return "local"
    if isinstance(field.level, str):
        return field.level
    if field.level:
        return (
            "hierarchy"
            if field.hierarchy
            else "age_bands"
            if field.column.type == "age"
            else "bands"
        )
    is_flag = field.name == release.cohort.outcome and field.values.to_list() == ["0", "1"]
    return "outcome" if is_flag else "unchanged"
