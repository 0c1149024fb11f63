"""Columns that add nothing, or that would give back what the release removes."""

from collections.abc import Mapping

import polars as pl

from cohortveil.draft.patients import settles
from cohortveil.draft.profiles import Profile
from cohortveil.draft.proposals import Proposal
from cohortveil.draft.table import Table

_NO = r"(?i)^(?:no?|false|무|아니[오요])$"
"""A flag stays however rare, or its eleventh patient would decide on a model's inputs.

Not so beside 0, which also fills the blanks of free text.
"""


def without_redundant(
    proposals: Mapping[str, Proposal], table: Table, patient: str | None
) -> dict[str, Proposal]:
    columns = {name: one.column for name, one in proposals.items() if one.column}
    qualifiers, profiles = {column.qualifier for column in columns.values()}, table.profiles
    quasi = [profiles[name] for name, column in columns.items() if column.role == "quasi"]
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
        elif any(_restates(profile, other, table) for other in quasi):
            kept[name] = Proposal(None, "it restates a quasi-identifier, which would undo k")
    return kept


def _marks_patients(profile: Profile, table: Mapping[str, pl.Series], patient: str) -> bool:
    if profile.is_measured or profile.distinct < 10 or "amount" in profile.about:
        return False
    return bool(settles(table[profile.name], [table[patient]]))


def _restates(profile: Profile, quasi: Profile, table: Table) -> bool:
    """Whether the two match value for value, as a code and its title do."""
    if not max(2, 0.5 * quasi.distinct) <= profile.distinct <= 1.1 * quasi.distinct:
        return False
    cells = pl.DataFrame({"own": table[profile.name], "code": table[quasi.name]})
    pairs = cells.drop_nulls()
    codes = pairs["code"].n_unique()
    # Values that seldom repeat would match by chance.
    if not 2 <= codes <= pairs.height / 2 - 10:
        return False
    distinct = pairs.n_unique()
    if distinct <= 1.1 * codes or distinct > codes + table.most_records_of_few:
        return distinct <= 1.1 * codes
    usual = pl.col("own").drop_nulls().mode().min().over("code")
    is_odd = (pl.col("own") != usual) & pl.col("code").is_not_null()
    varies = pairs.select(usual.n_unique()).item() >= max(2, codes / 2)
    return bool(varies) and not table.many(cells.select(is_odd).to_series())
