"""The decimal mark and the date order that a draft states, as many patients' cells show them."""

from collections.abc import Mapping
from dataclasses import replace

from cohortveil.draft.profiles import Profile
from cohortveil.draft.proposals import Proposal

_UNSETTLED = {
    "decimal": 'numbers that can be read in two ways; declare it with decimal = "." or ","',
    "date_order": 'dates that can be read in two ways; declare it with date_order = "dmy" or "mdy"',
}


def with_conventions(
    proposals: Mapping[str, Proposal], profiles: Mapping[str, Profile]
) -> tuple[dict[str, Proposal], dict[str, str]]:
    """The proposals, and keys for `[data]`. Columns that differ each get a key of their own."""
    settled, shared = dict(proposals), {}
    for key, types, settle in (
        ("decimal", ("number", "age"), _decimal_marks),
        ("date_order", ("date",), _date_orders),
    ):
        columns = {
            name: it.column
            for name, it in proposals.items()
            if it.column and it.column.type in types
        }
        found = settle([profiles[name] for name in columns])
        if len(set(found.values())) == 1 and (agreed := next(iter(found.values()))):
            shared[key] = agreed
            continue
        for name, convention in found.items():
            own = replace(
                proposals[name], column=columns[name].model_copy(update={key: convention})
            )
            settled[name] = own if convention else Proposal(None, _UNSETTLED[key])
    return settled, shared


def _decimal_marks(profiles: list[Profile]) -> dict[str, str | None]:
    """For each column that has or needs a mark, the mark, or None if nothing settles it."""
    shown = {profile: profile.shown(profile.marks) for profile in profiles}
    everywhere = {mark for marks in shown.values() for mark in marks}
    found: dict[str, str | None] = {}
    for profile, own in shown.items():
        cells = profile.marks
        point, comma = (cells["open"] & cells[sign] for sign in ("point", "comma"))
        if len(own) == 1:
            # The mark makes thousands of the cells with the other sign, so it must outweigh them.
            grouped = comma if own == ["."] else point
            outweighs = profile.share(cells["shows"] == own[0]) > profile.share(grouped)
            found[profile.name] = own[0] if outweighs or not profile.many(grouped) else None
        elif profile.many(comma):
            is_clear = len(everywhere) == 1 and not profile.many(point)
            found[profile.name] = min(everywhere) if is_clear else None
        elif profile.many(point):
            found[profile.name] = None if "," in everywhere else "."
    return found


def _date_orders(profiles: list[Profile]) -> dict[str, str | None]:
    shown = {profile: profile.shown(profile.orders) for profile in profiles}
    everywhere = [*{order for orders in shown.values() for order in orders}]
    return {
        profile.name: orders[0] if len(orders := own or everywhere) == 1 else None
        for profile, own in shown.items()
        if own or profile.many(profile.orders["open"])
    }
