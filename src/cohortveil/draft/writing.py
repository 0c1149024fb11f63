"""A draft as commented TOML."""

from collections.abc import Mapping
from typing import Any

from cohortveil.data.schema import CODE_TYPES, Column, Level
from cohortveil.draft.proposals import Proposal
from cohortveil.findings import SMALLEST_NAMED_GROUP
from cohortveil.toml_text import toml_key, toml_pairs

K = 5
_LEVELS: dict[str, Level] = {"age": 5, "date": "quarter", "zip": "zip3"}
_LEVELS |= dict.fromkeys(CODE_TYPES, "category")
_ROLES = {
    "identifier": "Direct identifiers. They are dropped.",
    "quasi": "Quasi-identifiers: what an outsider could know. k-anonymity covers only these.",
    "sensitive": "Sensitive: what an outsider should not learn. Released, and used by models.",
    "feature": "Features, which models use. To release one, delete its `release = false`.\n"
    "# If outsiders could know it, make it quasi too.",
}


def table(title: str, settings: Mapping[str, Any], *comments: str) -> str:
    """A table without the settings that are empty."""
    given = {name: value for name, value in settings.items() if value}
    return "\n".join([f"[{title}]", *(f"# {comment}" for comment in comments), *toml_pairs(given)])


def columns_table(proposals: Mapping[str, Proposal]) -> str:
    groups = []
    for role, meaning in _ROLES.items():
        lines = [
            next(toml_pairs({name: _declared(proposal.column)}))
            + (f"  # {proposal.note}" if proposal.note else "")
            for name, proposal in proposals.items()
            if proposal.column and proposal.column.role == role
        ]
        groups.append([f"# {meaning}", *lines])
    unsure = [
        f"# {toml_key(name)}: {one.note}" for name, one in proposals.items() if not one.column
    ]
    groups.append(["# Left out, so neither released nor used. Declare any that you need.", *unsure])
    return "[columns]\n" + "\n\n".join("\n".join(lines) for lines in groups if len(lines) > 1)


def _declared(column: Column) -> dict[str, Any]:
    typed = {} if column.role == "identifier" else {"type": column.type}
    return {"role": column.role} | typed | column.model_dump(exclude_defaults=True)


def strategy_tables(columns: Mapping[str, Column], births: list[str], patients: int) -> list[str]:
    """Fixed levels, then a search. Hiding every quasi-identifier meets k, so the search can."""
    levels = {name: _LEVELS[one.type] for name, one in columns.items() if one.type in _LEVELS}
    hidden = dict.fromkeys(births, "hidden")
    why_hidden = ["A birth date is hidden, since it would show ages over 89."] if births else []
    coarse = table(
        "strategies.coarse",
        {"generalize": levels | hidden},
        "Coarser values and no suppression, for comparison.",
        *why_hidden,
    )
    if patients < K:
        return [coarse]
    categories = [
        name
        for name, column in columns.items()
        if column.type == "category" and column.role in ("feature", "sensitive")
    ]
    rare = dict.fromkeys(categories, SMALLEST_NAMED_GROUP if patients >= 200 else K)
    if not any(column.role == "quasi" for column in columns.values()):
        why = "No quasi-identifier was found, so k protects nothing until one is declared."
        return [table("strategies.protected", {"group_rare": rare}, why)]
    protected = table(
        "strategies.protected",
        {
            "search": "global",
            "objective": "entropy",
            "k": K,
            "no_disclosure": True,
            "max_suppressed": 0.05,
            "generalize": hidden,
            "min_level": {name: level for name, level in levels.items() if name not in hidden},
            "group_rare": rare,
        },
        f"The levels that keep most while every class holds {K} patients, and none gives away",
        "a sensitive value. `deidentify` applies the last strategy.",
    )
    return [coarse, protected]
