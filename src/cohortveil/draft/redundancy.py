"""Columns that add nothing, or that would give back the patient's id."""

from collections.abc import Mapping

import polars as pl

from cohortveil.data.recognize.topics import WORDS
from cohortveil.draft.patients import settles
from cohortveil.draft.profiles import Profile
from cohortveil.draft.proposals import Proposal
from cohortveil.draft.table import Table

_NO = f"(?i)^(?:{'|'.join(WORDS['cells']['no'])})$"
"""A flag stays however rare, or its eleventh patient would decide on a model's inputs.

Not so beside 0, which also fills the blanks of free text.
"""


def without_redundant(
    proposals: Mapping[str, Proposal], table: Table, patient: str | None
) -> dict[str, Proposal]:
    columns = {name: one.column for name, one in proposals.items() if one.column}
    qualifiers, profiles = {column.qualifier for column in columns.values()}, table.profiles
    kept = dict(proposals)
    for name, column in columns.items():
        profile = profiles[name]
        if name in qualifiers:
            kept[name] = Proposal(None, "it gives the ICD version or the unit of another column")
        elif column.role in ("identifier", "quasi"):
            continue
        elif profile.distinct == 1 and not (profile.has_blanks or profile.often(_NO)):
            kept[name] = Proposal(None, "it is the same in every record, or nearly")
        elif patient and _marks_patients(profile, table, patient):
            kept[name] = Proposal(None, "each value belongs to one patient, as an id does")
    return kept


def _marks_patients(profile: Profile, table: Mapping[str, pl.Series], patient: str) -> bool:
    if profile.is_measured or profile.distinct < 10 or "amount" in profile.about:
        return False
    return bool(settles(table[profile.name], [table[patient]]))
