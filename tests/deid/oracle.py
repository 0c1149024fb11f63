"""The criteria and scores from their definitions, in plain Python and exact fractions.

A row is a dict with `patient`, the quasi-identifiers and the sensitive value `s`.
"""

import itertools
import math
from collections import Counter, defaultdict
from fractions import Fraction


def classes(rows, quasi):
    found = defaultdict(list)
    for row in rows:
        found[tuple(row[name] for name in quasi)].append(row)
    return found


def patients(rows):
    return {row["patient"] for row in rows}


def shares(rows):
    """Each patient weighs 1, split over their records."""
    records = Counter(row["patient"] for row in rows)
    weights = Counter()
    for row in rows:
        weights[row["s"]] += Fraction(1, records[row["patient"]] * len(records))
    return weights


def distinct_l(rows):
    """The most values that can each be given a patient of their own."""
    holders = defaultdict(set)
    for row in rows:
        holders[row["s"]].add(row["patient"])
    # Hall's theorem, in its deficiency form.
    shortfalls = (
        size - len(set().union(*subset))
        for size in range(len(holders) + 1)
        for subset in itertools.combinations(holders.values(), size)
    )
    return len(holders) - max(shortfalls)


def entropy_l(rows):
    return math.exp(-sum(share * math.log(share) for share in shares(rows).values()))


def distance(rows, everyone, kind, parents=None):
    own, whole = shares(rows), shares(everyone)
    extra = {value: own[value] - whole[value] for value in sorted(whole)}
    if kind == "equal":
        return sum(map(abs, extra.values())) / 2
    if kind == "ordered":
        return sum(map(abs, itertools.accumulate(extra.values()))) / max(len(extra) - 1, 1)
    # Li, Li and Venkatasubramanian's cost of each inner node, in a tree of height 2.
    families = defaultdict(list)
    for value, surplus in extra.items():
        families[parents[value]].append(surplus)

    def moved(children):
        return min(sum(it for it in children if it > 0), -sum(it for it in children if it < 0))

    totals = [sum(family) for family in families.values()]
    return sum(map(moved, families.values())) / 2 + moved(totals)


def passes(rows, everyone, strategy, parents):
    if len(patients(rows)) < strategy.get("k", 1):
        return False
    if diversity := strategy.get("l_diversity"):
        wanted, ranked = diversity["l"], sorted(shares(rows).values(), reverse=True)
        if distinct_l(rows) < wanted:
            return False
        if diversity["kind"] == "entropy" and entropy_l(rows) < wanted - 1e-9:
            return False
        if diversity["kind"] == "recursive":
            return ranked[0] < diversity["c"] * sum(ranked[wanted - 1 :])
    if closeness := strategy.get("t_closeness"):
        return distance(rows, everyone, closeness["distance"], parents) <= closeness["t"] + 1e-12
    return True


def at_levels(rows, hierarchies, levels):
    return [
        row | {name: hierarchies[name][row[name]][level] for name, level in levels.items()}
        for row in rows
    ]


def released(rows, quasi, strategy, parents=None):
    kept = (it for it in classes(rows, quasi).values() if passes(it, rows, strategy, parents))
    return [row for members in kept for row in members]


def loss(kept, records, hierarchies, weights):
    """Labels must differ between levels, as those of the test hierarchies do."""
    logs = []
    for name, hierarchy in hierarchies.items():
        leaves = Counter(label for labels in hierarchy.values() for label in labels)
        cost = sum((leaves[row[name]] - 1) / (len(hierarchy) - 1) for row in kept)
        logs.append(weights.get(name, 1) * math.log1p((cost + records - len(kept)) / records))
    return math.expm1(sum(logs) / sum(weights.get(name, 1) for name in hierarchies))


def discernibility(kept, records, quasi):
    sizes = map(len, classes(kept, quasi).values())
    return sum(size**2 for size in sizes) + records * (records - len(kept))


def histories(rows, quasi):
    found = defaultdict(Counter)
    for row in rows:
        found[row["patient"]][tuple(row[name] for name in quasi)] += 1
    return list(found.values())


def fewest_alike(history, everyone, known):
    """The fewest patients whom any `known` of this patient's records could point to."""
    parts = itertools.combinations(history.elements(), min(known, history.total()))
    return min(sum(Counter(part) <= other for other in everyone) for part in set(parts))
