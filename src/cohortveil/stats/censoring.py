"""Measures for times to an event, where follow-up may end before it."""

import numpy as np

from cohortveil.arrays import BoolArray, FloatArray, IntArray
from cohortveil.kernels import kernel
from cohortveil.stats.bootstrap import Resampler
from cohortveil.stats.estimate import Estimate


def known_by(times: FloatArray, events: BoolArray, horizon: float) -> tuple[BoolArray, FloatArray]:
    """Who had the event by then, and inverse probability of censoring weights (Graf et al., 1999).

    An event comes before a censoring at the same time, so the weighted share is Kaplan and Meier's.
    """
    distinct, places = np.unique(times, return_inverse=True)
    leaving, censored = np.bincount(places), np.bincount(places, ~events)
    still_there = len(times) - leaving.cumsum() + censored
    followed = np.cumprod(np.append(1, 1 - censored / np.maximum(still_there, 1)))
    labels = events & (times <= horizon)
    chances = followed[np.minimum(places, np.searchsorted(distinct, horizon))]
    return labels, (labels | (times >= horizon)) / chances


def concordance(
    resampler: Resampler,
    patients: IntArray,
    times: FloatArray,
    events: BoolArray,
    risks: FloatArray,
) -> Estimate:
    """Harrell's C: of the pairs whose order is known, the share that is ranked rightly."""
    ranks = np.unique(risks, return_inverse=True)[1]
    turns = 2 * np.unique(times, return_inverse=True)[1] + ~events
    everyone = np.ones(len(times), bool)
    as_first = _pairs(np.argsort(-turns), turns, ranks, everyone) * events
    as_second = _pairs(np.argsort(turns), turns, ranks.max() - ranks, events)
    (right, pairs), (_, total) = as_first + as_second, as_first.sum(axis=1)
    if not total:
        return resampler.undefined()
    value = as_first[0].sum() / total
    return resampler.linearized(patients, value, (right - value * pairs) / total)


@kernel()
def _pairs(order: IntArray, turns: IntArray, ranks: IntArray, counted: BoolArray) -> FloatArray:
    """For each record: the counted ones of earlier turns that rank below it, and all of them."""
    tree, found = np.zeros(len(order) + 1), np.zeros((2, len(order)))  # Fenwick's
    entered, total = 0, 0
    for record in order:
        while turns[order[entered]] != turns[record]:
            other, entered = order[entered], entered + 1
            total += counted[other]
            place = ranks[other] + 1
            while counted[other] and place < len(tree):
                tree[place] += 1
                place += place & -place
        for place in (ranks[record], ranks[record] + 1):  # ties count as half
            while place > 0:
                found[0, record] += tree[place] / 2
                place -= place & -place
        found[1, record] = total
    return found
