"""How exposed the whole cohort and each group are to the strongest of several attacks."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from cohortveil.arrays import BoolArray, FloatArray
from cohortveil.attacks.membership.population import Population
from cohortveil.attacks.membership.rates import Scoreboard
from cohortveil.attacks.membership.roster import Roster
from cohortveil.attacks.membership.settings import Margins
from cohortveil.stats.bounds import auroc_bounds
from cohortveil.stats.groups import Group

FALSE_ALARM_RATE = 0.05
"""The most that a whole report of harmless models risks calling any of them exposed."""
MARGIN_FPR = 0.01
TESTS_PER_ATTACK = 3
"""An AUROC that is too high, one that is too low, and a true positive rate."""


@dataclass(frozen=True)
class Bounded:
    """The strongest attack's figure. NaN where the sample can't measure it."""

    value: float
    """That of the attack chosen on the other fold."""
    low: float
    """Holds at once for every attack, group and model in the report."""
    high: float
    """Holds with 97.5% confidence. It must hold for every attack, so it needs no correction."""


@dataclass(frozen=True)
class Exposure:
    group: Group | None
    """None for the whole cohort."""
    patients: int
    attack: str
    reversed: bool
    """Whether members score lower than others. The AUROC is that of the attack turned round."""
    auroc: Bounded
    tpr: Bounded

    def exceeds(self, margins: Margins) -> bool:
        return self.auroc.low > margins.auroc or self.tpr.low > margins.tpr

    def clears(self, margins: Margins) -> bool:
        return self.auroc.high < margins.auroc and self.tpr.high < margins.tpr


def find_exposure(
    population: Population,
    members: Sequence[BoolArray],
    scores: Mapping[str, Sequence[FloatArray]],
    looks: int = 1,
) -> list[Exposure]:
    """The whole cohort and then each group, from each run's members and each attack's scores.

    The false alarm rate is shared equally among the report's `looks`, then among columns, then
    among a column's groups, so that a thousand diagnoses don't blunt the look at the outcome.
    """
    groups = [None, *population.groups]
    patients = [np.arange(len(population)), *population.group_patients]
    columns = [group and group.column for group in groups]
    sizes = Counter(columns)
    tests = looks * len(sizes) * len(scores) * TESTS_PER_ATTACK
    tails = np.array([FALSE_ALARM_RATE / (tests * sizes[column]) for column in columns])

    roster = Roster.of(patients, len(population))
    whole = Scoreboard(members, roster, [MARGIN_FPR], tails)
    halved = Scoreboard(members, roster.split(population.folds), [MARGIN_FPR])
    rates = [whole.rate(runs) for runs in scores.values()]
    by_fold = [halved.rate(runs) for runs in scores.values()]

    both_ways = _both_ways([rate.auroc for rate in rates])
    smaller = np.minimum(whole.inside, whole.outside).min(axis=0)
    aurocs = _bounded(
        _chosen_on_other_fold(_both_ways([rate.auroc for rate in by_fold])),
        auroc_bounds(both_ways.max(axis=0), smaller, tails)[0],
        auroc_bounds(both_ways.max(axis=0), smaller)[1],
    )
    tprs = _bounded(
        _chosen_on_other_fold(np.array([rate.tpr[:, 0] for rate in by_fold])),
        np.max([rate.tpr_low[:, 0] for rate in rates], axis=0),
        np.max([rate.tpr_high[:, 0] for rate in rates], axis=0),
    )
    names = list(scores)
    return [
        Exposure(group, len(rows), names[best % len(names)], best >= len(names), auroc, tpr)
        for group, rows, best, auroc, tpr in zip(
            groups, patients, both_ways.argmax(axis=0).tolist(), aurocs, tprs, strict=True
        )
    ]


def _both_ways(aurocs: Sequence[FloatArray]) -> FloatArray:
    return np.array([*aurocs, *(1 - auroc for auroc in aurocs)])


def _chosen_on_other_fold(figures: FloatArray) -> FloatArray:
    """For each group, the mean over its folds of the attack that did best in the other one."""
    by_fold = figures.reshape(len(figures), -1, 2)
    chosen = by_fold.argmax(axis=0, keepdims=True)[..., ::-1]
    return np.asarray(np.take_along_axis(by_fold, chosen, axis=0)[0].mean(axis=-1))


def _bounded(values: FloatArray, lows: FloatArray, highs: FloatArray) -> list[Bounded]:
    columns = np.array([values, np.fmin(lows, values), np.fmax(highs, values)])
    return [Bounded(*row) for row in columns.T.tolist()]
