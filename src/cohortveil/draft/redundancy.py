"""Columns that add nothing, or that would give back what the release removes."""

from collections.abc import Mapping

import polars as pl

from cohortveil.draft.patients import settles
from cohortveil.draft.profiles import Profile
from cohortveil.draft.proposals import Proposal


def without_redundant(
    proposals: Mapping[str, Proposal],
    profiles: Mapping[str, Profile],
    table: Mapping[str, pl.Series],
    patient: str | None,
) -> dict[str, Proposal]:
    columns = {name: one.column for name, one in proposals.items() if one.column}
    versions = {column.version for column in columns.values()}
    quasi = [profiles[name] for name, column in columns.items() if column.role == "quasi"]
    rows = len(next(iter(table.values())))
    kept = dict(proposals)
    for name, column in columns.items():
        profile = profiles[name]
        if name in versions:
            kept[name] = Proposal(None, "it gives the ICD version of another column")
        elif column.role in ("identifier", "quasi"):
            continue
        elif profile.distinct == 1 and profile.filled == rows:
            kept[name] = Proposal(None, "it is the same in every record")
        elif patient and _marks_patients(profile, table, patient):
            kept[name] = Proposal(None, "each value belongs to one patient, as an id does")
        elif any(_restates(profile, other, table) for other in quasi):
            kept[name] = Proposal(None, "it restates a quasi-identifier, which would undo k")
    return kept


def _marks_patients(profile: Profile, table: Mapping[str, pl.Series], patient: str) -> bool:
    if profile.is_measured or profile.distinct < 10 or "amount" in profile.about:
        return False
    return bool(settles(table[profile.name], [table[patient]]))


def _restates(profile: Profile, quasi: Profile, table: Mapping[str, pl.Series]) -> bool:
    """Whether the two match value for value, as a code and its title do."""
    if not max(2, 0.5 * quasi.distinct) <= profile.distinct <= 1.1 * quasi.distinct:
        return False
    pairs = pl.DataFrame([table[profile.name], table[quasi.name]]).drop_nulls()
    codes = pairs[quasi.name].n_unique()
    # Values that seldom repeat would match by chance.
    return 2 <= codes <= pairs.height / 2 - 10 and pairs.n_unique() <= 1.1 * codes
