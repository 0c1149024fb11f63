"""The inner steps of the local search: forming groups of tuples, and trading between them.

A group is a box: its lowest and highest atom in each column. It is released at the lowest level
whose label covers the box. Every step looks only at neighbours in a given order of the tuples.
"""

from typing import NamedTuple

import numpy as np

from cohortveil.arrays import BoolArray, FloatArray, IntArray
from cohortveil.kernels import kernel

NONE = -1
_GAIN = 1e-9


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
    records: IntArray
    cost: FloatArray
    """Of one record."""
    seen: IntArray
    """A stamp for each patient, and last the clock that makes them."""


@kernel(inline="always")
def _cell_cost(space: Space, column: int, low: int, high: int) -> float:
    level = 0
    while space.reach[column, low, level] < high:
        level += 1
    return float(space.costs[column, low, level])


@kernel(inline="always")
def _joint_cost(
    space: Space,
    low: IntArray,
    high: IntArray,
    box: int,
    lows: IntArray,
    highs: IntArray,
    other: int,
    limit: float,
) -> float:
    """The cost per record of two boxes together, or anything above the limit if that is passed."""
    cost = 0.0
    for column in range(low.shape[1]):
        lowest = min(low[box, column], lows[other, column])
        cost += _cell_cost(space, column, lowest, max(high[box, column], highs[other, column]))
        if cost > limit:
            break
    return cost


@kernel()
def _measure(
    space: Space,
    groups: Groups,
    group: int,
    without: int,
    extra: int,
    low: IntArray,
    high: IntArray,
    box: int,
) -> tuple[float, bool]:
    """Put the box of a group, less one tuple and plus another, in a row of `low` and `high`.

    Returns its cost per record, and whether it reaches k.
    """
    groups.seen[-1] += 1
    people, columns = 0, low.shape[1]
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
    return _joint_cost(space, low, high, box, low, high, box, np.inf), people >= space.k


@kernel()
def _move(space: Space, groups: Groups, item: int, target: int) -> None:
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


@kernel()
def _refresh(space: Space, groups: Groups, group: int) -> bool:
    none = np.int64(NONE)
    groups.cost[group], valid = _measure(
        space, groups, group, none, none, groups.low, groups.high, group
    )
    return valid


@kernel()
def start(space: Space, groups: Groups, failing: BoolArray) -> None:
    for group in range(len(failing)):
        failing[group] = not _refresh(space, groups, group)


@kernel()
def form(
    space: Space, groups: Groups, failing: BoolArray, free: IntArray, window: int, limit: float
) -> None:
    """Around each lone failing tuple, gather others until k is reached, if that is cheap enough."""
    near, atoms = np.empty(2 * window + 1, np.int64), space.atoms
    for place in range(len(free)):
        seed, found, valid = free[place], 0, False
        if not failing[seed]:
            continue
        for other in free[max(place - window, 0) : place + window + 1]:
            if failing[other] and other != seed:
                near[found] = other
                found += 1
        while not valid and found:
            best, least, left = 0, np.inf, 0
            for other in near[:found]:
                cost = _joint_cost(space, groups.low, groups.high, seed, atoms, atoms, other, limit)
                if cost <= limit and cost < np.inf:
                    if cost < least:
                        best, least = left, cost
                    near[left] = other
                    left += 1
            if not left:
                break
            _move(space, groups, near[best], seed)
            valid = _refresh(space, groups, seed)
            near[best], found = near[left - 1], left - 1
        while groups.first[seed] != seed and not valid:
            _move(space, groups, np.int64(groups.first[seed]), np.int64(groups.first[seed]))
        _refresh(space, groups, seed)
        item = groups.first[seed]
        while valid and item != NONE:
            failing[item], item = False, groups.following[item]


@kernel()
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
            cost = _joint_cost(space, low, high, group, low, high, other, (least + apart) / both)
            if cost * both - apart < least:
                best, least = other, cost * both - apart
        if best != NONE:
            while groups.first[group] != NONE:
                _move(space, groups, np.int64(groups.first[group]), best)
            _refresh(space, groups, best)
            failing[group] = failing[best] = False


@kernel()
def trade(space: Space, groups: Groups, order: IntArray, window: int) -> None:
    """Move or swap each tuple that widens its group, where that lowers the total cost."""
    atoms, records, none = space.atoms, groups.records, np.int64(NONE)
    low, high = np.empty((2, atoms.shape[1]), np.int32), np.empty((2, atoms.shape[1]), np.int32)
    rest, scratch = np.int64(0), np.int64(1)
    for place in range(len(order)):
        item = order[place]
        own, length = np.int64(groups.of[item]), space.records[item]
        if records[own] == length:
            continue
        rest_cost, can_spare = _measure(space, groups, own, item, none, low, high, rest)
        if rest_cost > groups.cost[own] - _GAIN and not can_spare:
            continue
        before, left = records[own] * groups.cost[own], records[own] - length
        target, partner, most = none, none, _GAIN
        for other in order[max(place - window, 0) : place + window + 1]:
            theirs = np.int64(groups.of[other])
            if theirs == own:
                continue
            total = before + records[theirs] * groups.cost[theirs]
            if can_spare and groups.first[theirs] == other:
                room = (total - left * rest_cost - most) / (records[theirs] + length)
                cost = _joint_cost(space, groups.low, groups.high, theirs, atoms, atoms, item, room)
                if cost < room:
                    target, partner = theirs, none
                    most += (room - cost) * (records[theirs] + length)
            room = groups.cost[own] - _GAIN
            if rest_cost > room:
                continue
            cost = _joint_cost(space, low, high, rest, atoms, atoms, other, room)
            if cost > room:
                continue
            their_cost, valid = _measure(space, groups, theirs, other, item, low, high, scratch)
            gain = total - (left + space.records[other]) * cost
            gain -= (records[theirs] - space.records[other] + length) * their_cost
            if (
                valid
                and gain > most
                and _measure(space, groups, own, item, other, low, high, scratch)[1]
            ):
                target, partner, most = theirs, other, gain
        if target != NONE:
            _move(space, groups, item, target)
            if partner != NONE:
                _move(space, groups, partner, own)
            _refresh(space, groups, own)
            _refresh(space, groups, target)
