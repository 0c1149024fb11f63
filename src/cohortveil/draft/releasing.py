"""Which of a draft's columns go into a released table: those recognized, and those asked for."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from cohortveil.draft.profiles import Profile
from cohortveil.draft.proposals import Proposal
from cohortveil.errors import InputError

_MOST_NAMED = 12


def with_release(proposals: Mapping[str, Proposal], asked: Collection[str]) -> dict[str, Proposal]:
    """A feature is whatever was not recognized, so it may be an age or a place in other words."""
    settled = dict(proposals)
    for name, proposal in proposals.items():
        column = proposal.column
        if name in asked and (not column or column.role == "identifier"):
            raise InputError(
                f"--release can't add '{name}', which the draft leaves out: "
                f"{proposal.note or 'it identifies patients'}."
            )
        if column and column.role == "feature" and name not in asked:
            settled[name] = replace(proposal, column=column.model_copy(update={"release": False}))
    return settled


def release_notes(
    proposals: Mapping[str, Proposal], profiles: Mapping[str, Profile]
) -> Iterator[str]:
    """What whoever reviews the draft must not miss."""
    columns = {name: it.column for name, it in proposals.items() if it.column}
    quasi = {name: it for name, it in columns.items() if it.role == "quasi"}
    about = {topic for name in quasi.keys() & profiles.keys() for topic in profiles[name].about}
    about |= {it.type for it in quasi.values()}
    about |= {"sex" for name in quasi.keys() & profiles.keys() if profiles[name].holds_sexes}
    if not quasi:
        yield (
            "No age, sex, date or other quasi-identifier was found, so no table can be released. "
            'Give role = "quasi" and a type to each column that an outsider could know.'
        )
    elif absent := [topic for topic in ("age", "sex", "date") if topic not in about]:
        yield (
            f"No {' and no '.join(absent)} was found. If a column holds one, give it "
            'role = "quasi" and its type before you release it.'
        )
    if kept := [f"'{name}'" for name, it in columns.items() if not it.release]:
        more = f" and {len(kept) - _MOST_NAMED} more" if len(kept) > _MOST_NAMED else ""
        yield (
            f"Not recognized, so kept back from released tables: {', '.join(kept[:_MOST_NAMED])}"
            f"{more}. Models still use them. To release one that no outsider could know, delete "
            "its `release = false`, or draft again with --release A,B."
        )
