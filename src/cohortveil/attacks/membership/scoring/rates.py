"""An attack's AUROC and its true positive rate at a low false positive rate, in many groups."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import binom

from cohortveil.arrays import BoolArray, FloatArray, IntArray
from cohortveil.attacks.membership.scoring.roster import Roster
from cohortveil.kernels import kernel
from cohortveil.stats.bounds import binomial_bounds
from cohortveil.stats.estimate import TAIL
from cohortveil.stats.ranking import descending


@dataclass(frozen=True, eq=False)
class Rates:
    """Means over runs, NaN where not measurable. TPRs are by group and false positive rate."""

    auroc: FloatArray
    tpr: FloatArray
    tpr_low: FloatArray
    tpr_high: FloatArray


class Scoreboard:
    """Holds each run's true membership, and rates any attack's scores against it.

    The threshold for a false positive rate is the k-th highest score of the group's non-members,
    so the members that it is tried on have no part in it. Its own false positive rate is a beta
    variable, whatever the scores. The bounds allow for that: the lower one is an exact binomial
    bound at a threshold that is surely strict enough, the upper one at one surely loose enough.
    """

    def __init__(
        self,
        members: Sequence[BoolArray],
        roster: Roster,
        fprs: Sequence[float],
        low_tail: FloatArray | float = TAIL,
        owners: IntArray | None = None,
    ) -> None:
        """`owners` gives each record's patient, where it is records that are scored."""
        self._members, self._roster = members, roster
        self._tail = np.reshape(low_tail, (-1, 1)) / 2
        self.inside = np.array([roster.count(run) for run in members])
        self.outside = np.array([roster.count(~run) for run in members])
        trials, controls = self.inside, self.outside
        if owners is not None:
            trials = np.array([[_independent_patients(owners[run])] for run in members])
            controls = np.array([[_independent_patients(owners[~run])] for run in members])
        self._trials = trials.min(axis=0)[:, None]

        rates, controls = np.array(fprs), controls[..., None].clip(1)
        self._measurable = (rates * (controls.min(axis=0) + 1) >= 1) & (self._trials > 0)
        strict = binom.ppf(self._tail, controls, rates).clip(1)
        loose = binom.isf(TAIL / 2, controls, rates) + 1
        stretch = self.outside[..., None] / controls
        usual = np.floor(rates * (self.outside[..., None] + 1))
        self._ranks = np.concatenate([usual, strict * stretch, loose * stretch], axis=-1)
        # If even the highest non-member may be too loose, the attack must drop flags at random.
        _, worst_fpr = binomial_bounds(strict - 1, controls, self._tail)
        self._kept = np.minimum(1, rates / worst_fpr).min(axis=0)

    def rate(self, scores: Sequence[FloatArray]) -> Rates:
        tallies = []
        for run, members, ranks in zip(scores, self._members, self._ranks, strict=True):
            order, edges = descending(run)
            roster = self._roster.reordered(order)
            tallies.append(_tally(edges, members[order], roster.starts, roster.groups, ranks))
        lost, found = (np.array(side) for side in zip(*tallies, strict=True))
        pairs = self.inside * self.outside
        runs = np.count_nonzero(pairs, axis=0)
        auroc = 1 - (lost / pairs.clip(1)).sum(axis=0) / np.where(runs, runs, np.nan)
        shares = (found / self.inside[..., None].clip(1)).mean(axis=0)
        usual, strict, loose = np.split(shares, 3, axis=-1)
        trials = np.where(self._measurable, self._trials, 0)
        low = binomial_bounds(strict * trials, trials, self._tail)[0] * self._kept
        high = binomial_bounds(loose * trials, trials, TAIL / 2)[1]
        return Rates(auroc, *(np.where(self._measurable, x, np.nan) for x in (usual, low, high)))


def _independent_patients(owners: IntArray) -> int:
    """Kish's effective sample size, as if all records of a patient fared alike."""
    records = np.bincount(owners)
    return len(owners) ** 2 // int(records @ records)


@kernel(fastmath=True, error_model="numpy")
def _tally(
    edges: IntArray,
    members: BoolArray,
    starts: IntArray,
    groups: IntArray,
    ranks: FloatArray,
) -> tuple[FloatArray, FloatArray]:
    """By group: the pairs that a member loses, and the members above each ranked non-member.

    Ties count as they would on average if they were broken at random.
    """
    above = np.zeros(len(ranks), np.int64)
    tied = np.zeros(len(ranks), np.int64)
    lost = np.zeros(len(ranks))
    found = np.zeros(ranks.shape)
    for block in range(len(edges) - 1):
        for scored in range(edges[block], edges[block + 1]):
            if not members[scored]:
                for entry in range(starts[scored], starts[scored + 1]):
                    tied[groups[entry]] += 1
        for scored in range(edges[block], edges[block + 1]):
            if members[scored]:
                for entry in range(starts[scored], starts[scored + 1]):
                    group = groups[entry]
                    lost[group] += above[group] + tied[group] / 2
                    passed, step = above[group], 1 / (tied[group] + 1)
                    for column in range(ranks.shape[1]):
                        room = (ranks[group, column] - passed) * step
                        found[group, column] += min(1.0, max(0.0, room))
        for scored in range(edges[block], edges[block + 1]):
            if not members[scored]:
                for entry in range(starts[scored], starts[scored + 1]):
                    above[groups[entry]] += 1
                    tied[groups[entry]] = 0
    return lost, found
