"""Sentences about what a release did to its columns."""

from collections.abc import Mapping
from typing import Any

from cohortveil.report.words.formats import listed, percent

HARBOR_RULES = {
    "dates": "Dates give no more than the year.",
    "ages": "Ages over 89 are pooled.",
    "birth_years": "No year is early enough to reveal an age over 89.",
    "zip_codes": "ZIP codes give three digits, and 000 for areas of 20,000 people or fewer.",
    "record_keys": "No key is derived from a patient's id.",
    "other_columns": "Categories and numbers hold no place below a state, no date, no age and no "
    "identifier.",
}
_STEPS = {
    "hidden": "Hidden, and written as *",
    "category": "The category of the code",
    "prefix2": "The first two characters of the code",
    "block": "The block of the code",
    "chapter": "The chapter of the code",
    "month": "The year and month",
    "quarter": "The year and quarter",
    "year": "The year",
    "zip3": "The first three digits, or 000 for a thinly populated area",
    "local": "Generalized as far as each group of records needs, so that exact values, ranges or "
    "groups stand side by side, with * where hidden",
    "hierarchy": "Level {:g} of its hierarchy file",
    "bands": "Bands of width {:g}, each [low, high), without its high end",
    "age_bands": "Bands of {:g} years, each with both of its ends",
    "outcome": "The outcome, as 0 or 1",
    "unchanged": "As in the source",
    "pooled_ages": "Ages over 89 are pooled as 90+",
    "date_shift": "Moved by up to {} days, the same for one patient",
    "pooled_years": "Years that could reveal an age over 89 are pooled",
    "group_rare": "Values with a count below {} are grouped as Other",
    "joined_rare": "Other also holds the next rarest value, since its count was below {}",
    "suppressed_rare": "Records of values with a count below {} are removed, since grouping them "
    "would lose more",
    "pseudonym": "One patient, across this release",
    "keyed_pseudonym": "One patient, across releases with the same key file",
    "weight": "The source records that this record stands for, the same throughout a class",
}
_RARE = {
    "joined": "In '{column}', the rare values were too few for Other, so the next rarest joined.",
    "suppressed": "In '{column}', the rare values were too few for Other, so their records went.",
}


def meaning(steps: Mapping[str, Any]) -> str:
    return " ".join(f"{_STEPS[step].format(how)}." for step, how in steps.items())


def level_name(level: float | str | None) -> str:
    if isinstance(level, str):
        return {"hidden": "as * alone", "local": "at levels that vary"}.get(level, f"by {level}")
    return f"at level {level:g}" if level else "as it is"


def restating_sentence(restating: Mapping[str, Any]) -> str:
    pairs = "; ".join(f"'{name}' restates {listed(of)}" for name, of in restating.items())
    return f"What restates a quasi-identifier counts toward k: {pairs}."


def strategy_notes(name: str, loss: Mapping[str, Any]) -> list[str]:
    """What a strategy did that its settings don't show. `loss` is its row of that metric."""
    notes = []
    if loss.get("optimal") is False:
        notes.append(f"The search of '{name}' ran out of time, so better levels may exist.")
    if loss.get("hides_all"):
        notes.append(f"'{name}' hides every quasi-identifier.")
    for column, how in loss.get("rare", {}).items():
        if how != "grouped":
            notes.append(_RARE[how].format(column=column))
    return notes


def local_search_sentence(found: Mapping[str, Any]) -> str:
    return (
        f"A local search keeps clearly more: {found['bits']:.1f} bits of each record's "
        f"quasi-identifiers against {found['global_bits']:.1f}, with {percent(found['removed'])} "
        "of the records removed. A column then mixes labels such as 34, 30-39 and *."
    )
