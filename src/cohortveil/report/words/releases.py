"""Sentences about what a release did to its columns."""

from collections.abc import Mapping
from typing import Any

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
    "local": "Generalized as far as each group of records needs, and * where hidden",
    "hierarchy": "Level {:g} of its hierarchy file",
    "bands": "Bands of width {:g}",
    "outcome": "The outcome, as 0 or 1",
    "unchanged": "As in the source",
    "pooled_ages": "Ages over 89 are pooled",
    "date_shift": "Moved by up to {} days, the same for one patient",
    "pooled_years": "Years that could reveal an age over 89 are pooled",
    "group_rare": "Values with a count below {} are grouped as Other",
    "pseudonym": "One patient, across this release",
    "keyed_pseudonym": "One patient, across releases with the same key file",
    "weight": "The source records that this record stands for, the same throughout a class",
}


def meaning(steps: Mapping[str, Any]) -> str:
    return " ".join(f"{_STEPS[step].format(how)}." for step, how in steps.items())
