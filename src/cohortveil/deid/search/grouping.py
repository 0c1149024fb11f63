"""The inner steps of the local search: forming groups of tuples, and trading between them.

A group is a box: its lowest and highest atom in each column. It is released at the lowest level
whose label covers the box. Every step looks only at neighbours in a given order of the tuples.
"""

from typing import NamedTuple

import numpy as np

from cohortveil.arrays import BoolArray, FloatArray, IntArray
from cohortveil.kernels import kernel

Index = int | np.int64
"""Callers cast to int64, so that each kernel is compiled for one type only."""

NONE = -1
_GAIN = 1e-9
WIDE = 40
"""A tuple that is worth a window this wide trades even if its group is no narrower without it."""

# Nothing here allocates, and counting references to so many arrays would take most of the time.
_kernel = kernel(_nrt=False)


class Space(NamedTuple):
    atoms: IntArray
    """By tuple and column."""
    records: IntArray
    starts: IntArray
    people: IntArray
    reach: IntArray
    """By column, atom and level, the last atom under the same label."""
    costs: FloatArray
    """By column, atom and level, the weighted cost. Infinite past the last allowed level."""
    k: int


class Groups(NamedTuple):
    """At first tuple `i` is group `i`. Members form a list from `first` through `following`."""

    of: IntArray
    first: IntArray
    following: IntArray
    low: IntArray
    high: IntArray
    """Each has spare rows at its end."""
    records: IntArray
    cost: FloatArray
    """Of one record."""
    home: IntArray
    """Where each tuple came from, while a new group is on trial."""
    spare: int
    """The first of two spare rows. This and the rest belong to one thread."""
    near: IntArray
    """Room for a list of candidates."""
    seen: IntArray
    """A stamp for each patient, and last the clock that makes them."""


@kernel(_nrt=False, forceinline=True)
def _box_cost(
    space: Space,
    groups: Groups,
    box: Index,
    lows: IntArray,
    highs: IntArray,
    other: Index,
    limit: float,
) -> float:
    """The cost per record of two boxes together, or anything above the limit if that is passed."""
    low, high = groups.low, groups.high
    cost, first, second = 0.0, np.uint64(box), np.uint64(other)
    # Unsigned indices spare the check for negative ones. Late columns differ most often.
    for place in range(low.shape[1] - 1, -1, -1):
        column = np.uint64(place)
        lowest = np.uint64(min(low[first, column], lows[second, column]))
        highest = max(high[first, column], highs[second, column])
        level = np.uint64(0)
        while space.reach[column, lowest, level] < highest:
            level += np.uint64(1)
        cost += space.costs[column, lowest, level]
        if cost > limit:
            break
    return cost


@_kernel
def _measure(
    space: Space, groups: Groups, group: Index, without: Index, extra: Index, box: Index
) -> tuple[float, bool]:
    """Put the box of a group, less one tuple and plus another, in a row of `low` and `high`.

    Returns its cost per record, and whether it reaches k.
    """
    groups.seen[-1] += 1
    people, low, high, columns = 0, groups.low, groups.high, space.atoms.shape[1]
    for column in range(columns):
        low[box, column], high[box, column] = space.reach.shape[1] - 1, 0
    item = groups.first[group]
    while item != NONE or extra != NONE:
        if item == NONE:
            member, extra = extra, NONE
        else:
            member, item = item, groups.following[item]
        if member == without:
            continue
        for column in range(columns):
            low[box, column] = min(low[box, column], space.atoms[member, column])
            high[box, column] = max(high[box, column], space.atoms[member, column])
        for entry in range(space.starts[member], space.starts[member + 1]):
            who = space.people[entry]
            if who < 0:
                people -= who
            elif groups.seen[who] != groups.seen[-1]:
                groups.seen[who] = groups.seen[-1]
                people += 1
    return _box_cost(space, groups, box, low, high, box, np.inf), people >= space.k


@_kernel
def _move(space: Space, groups: Groups, item: Index, target: Index) -> None:
    source = groups.of[item]
    if groups.first[source] == item:
        groups.first[source] = groups.following[item]
    else:
        before = groups.first[source]
        while groups.following[before] != item:
            before = groups.following[before]
        groups.following[before] = groups.following[item]
    groups.following[item], groups.first[target] = groups.first[target], item
    groups.of[item] = target
    groups.records[source] -= space.records[item]
    groups.records[target] += space.records[item]


@_kernel
def _refresh(space: Space, groups: Groups, group: Index) -> bool:
    none = np.int64(NONE)
    groups.cost[group], valid = _measure(space, groups, group, none, none, group)
    return valid


@_kernel
def start(space: Space, groups: Groups, failing: BoolArray) -> None:
    for group in range(len(failing)):
        failing[group] = not _refresh(space, groups, group)


@_kernel
def _can_spare(space: Space, groups: Groups, item: Index) -> bool:
    own, scratch = np.int64(groups.of[item]), groups.spare
    if groups.records[own] - space.records[item] < space.k:
        return False
    return _measure(space, groups, own, item, np.int64(NONE), scratch)[1]


@_kernel
def form(
    space: Space, groups: Groups, failing: BoolArray, free: IntArray, window: int, limit: float
) -> None:
    """Around each lone failing tuple, gather others until k is reached, if that is cheap enough.

    Failing neighbours come first, and then those that other groups can spare. The new group stays
    if it adds at most `limit` for each failing record.
    """
    near, atoms = groups.near, space.atoms
    for place in range(len(free)):
        seed, found, valid = free[place], 0, False
        if not failing[seed]:
            continue
        for other in free[max(place - window, 0) : place + window + 1]:
            near[found] = other
            found += other != seed
        helped, refund = space.records[seed], 0.0
        while not valid and found:
            best, least, left = NONE, np.inf, 0
            for other in near[:found]:
                cost = _box_cost(space, groups, seed, atoms, atoms, other, limit)
                if cost <= limit and cost < np.inf:
                    if not failing[other]:
                        added = (cost - groups.cost[groups.of[other]]) * space.records[other]
                        cost += limit + added / space.k
                    if cost < least and (failing[other] or _can_spare(space, groups, other)):
                        best, least = left, cost
                    near[left] = other
                    left += 1
            if best == NONE:
                break
            other, near[best], found = near[best], near[left - 1], left - 1
            home = groups.home[other] = np.int64(groups.of[other])
            helped += space.records[other] * failing[other]
            refund += groups.records[home] * groups.cost[home]
            _move(space, groups, other, seed)
            valid = _refresh(space, groups, seed)
            if groups.records[home]:
                _refresh(space, groups, home)
                refund -= groups.records[home] * groups.cost[home]
        valid = valid and groups.records[seed] * groups.cost[seed] - refund <= limit * helped
        while groups.first[seed] != seed and not valid:
            other = np.int64(groups.first[seed])
            _move(space, groups, other, groups.home[other])
            _refresh(space, groups, groups.home[other])
        _refresh(space, groups, seed)
        item = groups.first[seed]
        while valid and item != NONE:
            failing[item], item = False, groups.following[item]


@_kernel
def attach(
    space: Space,
    groups: Groups,
    failing: BoolArray,
    order: IntArray,
    window: int,
    limit: float,
    to_failing: bool,
) -> None:
    """Merge each failing group into its cheapest neighbour, if it adds at most `limit` a record."""
    low, high, records = groups.low, groups.high, groups.records
    for place in range(len(order)):
        group = order[place]
        if not failing[group]:
            continue
        best, least = np.int64(NONE), limit * records[group]
        for other in order[max(place - window, 0) : place + window + 1]:
            if other == group or not records[other] or (failing[other] and not to_failing):
                continue
            both = records[group] + records[other]
            apart = records[group] * groups.cost[group] + records[other] * groups.cost[other]
            cost = _box_cost(space, groups, group, low, high, other, (least + apart) / both)
            if cost * both - apart < least:
                best, least = other, cost * both - apart
        if best != NONE:
            while groups.first[group] != NONE:
                _move(space, groups, np.int64(groups.first[group]), best)
            _refresh(space, groups, best)
            failing[group] = failing[best] = False


@_kernel
def _cheapest_host(
    space: Space, groups: Groups, item: Index, near: IntArray, limit: float
) -> tuple[np.int64, float]:
    """The other group that a tuple could join at the least added cost, if that is below a limit."""
    host, atoms = np.int64(NONE), space.atoms
    for other in near:
        group = np.int64(groups.of[other])
        if groups.first[group] == other and group != groups.of[item]:
            both, apart = (
                groups.records[group] + space.records[item],
                groups.records[group] * groups.cost[group],
            )
            room = (limit + apart) / both
            cost = _box_cost(space, groups, group, atoms, atoms, item, room)
            if cost < room:
                host, limit = group, cost * both - apart
    return host, limit


@_kernel
def _disband(space: Space, groups: Groups, group: Index, near: IntArray) -> bool:
    """Send each tuple to another group, if all that adds less than their own group costs."""
    allowance, moved = groups.records[group] * groups.cost[group] - _GAIN, 0
    while groups.first[group] != NONE:
        item = np.int64(groups.first[group])
        host, added = _cheapest_host(space, groups, item, near, allowance)
        if host == NONE:
            for item in groups.near[:moved]:
                host = np.int64(groups.of[item])
                _move(space, groups, item, group)
                _refresh(space, groups, host)
            return False
        _move(space, groups, item, host)
        _refresh(space, groups, host)
        groups.near[moved], moved, allowance = item, moved + 1, allowance - added
    return True


@_kernel
def trade(space: Space, groups: Groups, order: IntArray, windows: IntArray, slack: float) -> None:
    """Take each tuple out of its group where that lowers the total cost.

    It joins another group, and if its own needs a substitute, a neighbour takes its place. A trade
    may raise the cost by up to `slack`, which opens the way to better ones.
    """
    atoms, records, none = space.atoms, groups.records, np.int64(NONE)
    rest, scratch = groups.spare, groups.spare + 1
    for place in range(len(order)):
        item = order[place]
        own, length = np.int64(groups.of[item]), space.records[item]
        if records[own] == length or groups.cost[own] == 0:
            continue
        near = order[max(place - windows[place], 0) : place + windows[place] + 1]
        if groups.first[own] == item and _disband(space, groups, own, near):
            continue
        rest_cost, can_spare = _measure(space, groups, own, item, none, rest)
        if rest_cost > groups.cost[own] - _GAIN and not can_spare and windows[place] < WIDE:
            continue
        before, left = records[own] * groups.cost[own], records[own] - length
        saving = before - left * rest_cost
        host, added = _cheapest_host(space, groups, item, near, saving + slack)
        target, partner, most = none, none, _GAIN - slack
        if can_spare and host != NONE:
            target, most = host, saving - added
        room = groups.cost[own] + _GAIN
        for other in near:
            theirs = np.int64(groups.of[other])
            if theirs == own:
                continue
            cost = _box_cost(space, groups, rest, atoms, atoms, other, room)
            if cost > room or not _measure(space, groups, own, item, other, scratch)[1]:
                continue
            gain = (
                before
                + records[theirs] * groups.cost[theirs]
                - (left + space.records[other]) * cost
            )
            staying = records[theirs] - space.records[other]
            their_cost, valid = _measure(space, groups, theirs, other, item, scratch)
            if valid and gain - (staying + length) * their_cost > most:
                target, partner, most = theirs, other, gain - (staying + length) * their_cost
            if staying and host != NONE and host != theirs:
                their_cost, valid = _measure(space, groups, theirs, other, none, scratch)
                if valid and gain - staying * their_cost - added > most:
                    target, partner, most = host, other, gain - staying * their_cost - added
        if target != NONE:
            _move(space, groups, item, target)
            if partner != NONE:
                lender = np.int64(groups.of[partner])
                _move(space, groups, partner, own)
                _refresh(space, groups, lender)
            _refresh(space, groups, own)
            _refresh(space, groups, target)
