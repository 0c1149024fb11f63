"""How exposed the whole cohort and each group are to the strongest of several attacks."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from cohortveil.arrays import BoolArray, FloatArray
from cohortveil.attacks.membership.population import Population
from cohortveil.attacks.membership.scoring.performance import group_auroc
from cohortveil.attacks.membership.scoring.rates import Scoreboard
from cohortveil.attacks.membership.scoring.roster import Roster
from cohortveil.attacks.settings import MARGIN_FPR, Margins
from cohortveil.stats.bootstrap import Resampler
from cohortveil.stats.bounds import auroc_bounds, rank_sum_tail
from cohortveil.stats.estimate import Estimate
from cohortveil.stats.groups import Group

FALSE_ALARM_RATE = 0.05
"""The most that a whole report of harmless models risks calling any of them exposed."""
TESTS_PER_ATTACK = 3
"""An AUROC that is too high, one that is too low, and a true positive rate."""
ENOUGH_FOR_A_VARIANCE = 100
"""With fewer members or non-members, an AUROC's lower bound assumes the widest distribution."""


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
    peak: float
    """The strongest attack's AUROC on the whole group."""
    above_chance: bool
    """By an exact rank test, corrected like the lower bounds."""
    explained: Margins | None = None
    """Where members and non-members differ anyway, what that alone could give."""

    def exceeds(self, margins: Margins) -> bool:
        bar = self.explained or margins
        return self.auroc.low > max(margins.auroc, bar.auroc) or self.tpr.low > max(
            margins.tpr, bar.tpr
        )

    def is_suspect(self, margins: Margins) -> bool:
        """Surely above chance, and by its estimate past the margin."""
        return self.above_chance and self.peak > margins.auroc

    def clears(self, margins: Margins) -> bool:
        return self.auroc.high < margins.auroc and self.tpr.high < margins.tpr


def find_exposure(
    population: Population,
    members: Sequence[BoolArray],
    scores: Mapping[str, Sequence[FloatArray]],
    comparisons: int = 1,
) -> list[Exposure]:
    """The whole cohort and then each group, from each run's members and each attack's scores."""
    groups = [None, *population.groups]
    patients = [np.arange(len(population)), *population.group_patients]
    tails = _shares(groups) * FALSE_ALARM_RATE / (comparisons * len(scores) * TESTS_PER_ATTACK)

    roster = Roster.of(patients, len(population))
    whole = Scoreboard(members, roster, [MARGIN_FPR], tails)
    halved = Scoreboard(members, roster.split(population.folds), [MARGIN_FPR])
    rates = [whole.rate(runs) for runs in scores.values()]
    by_fold = [halved.rate(runs) for runs in scores.values()]

    both_ways = _both_ways([rate.auroc for rate in rates])
    turned, strongest = np.divmod(both_ways.argmax(axis=0), len(scores))
    attacks = [list(scores)[index] for index in strongest]
    smaller = np.minimum(whole.inside, whole.outside).min(axis=0)
    trials = smaller.astype(np.float64)
    no_resamples = Resampler.draw(len(population), resamples=0, seed=0)
    for index in np.flatnonzero(smaller >= ENOUGH_FOR_A_VARIANCE):
        area = group_auroc(no_resamples, patients[index], members, scores[attacks[index]])
        trials[index] = np.clip(
            _like_trials(area), smaller[index], len(members) * len(patients[index])
        )
    aurocs = _bounded(
        _chosen_on_other_fold(_both_ways([rate.auroc for rate in by_fold])),
        auroc_bounds(both_ways.max(axis=0), trials, tails)[0],
        auroc_bounds(both_ways.max(axis=0), smaller)[1],
    )
    tprs = _bounded(
        _chosen_on_other_fold(np.array([rate.tpr[:, 0] for rate in by_fold])),
        np.max([rate.tpr_low[:, 0] for rate in rates], axis=0),
        np.max([rate.tpr_high[:, 0] for rate in rates], axis=0),
    )
    peaks, sides = (
        both_ways.max(axis=0).tolist(),
        (whole.inside.min(axis=0), whole.outside.min(axis=0)),
    )
    significant = (np.array(list(map(rank_sum_tail, peaks, *sides))) <= tails).tolist()
    sizes = map(len, patients)
    columns = zip(
        groups, sizes, attacks, map(bool, turned), aurocs, tprs, peaks, significant, strict=True
    )
    return [Exposure(*fields) for fields in columns]


def _shares(groups: Sequence[Group | None]) -> FloatArray:
    """Equal among columns, so that a thousand diagnoses don't blunt the test of the outcome."""
    columns = [group and group.column for group in groups]
    sizes = Counter(columns)
    return np.array([1 / (len(sizes) * sizes[column]) for column in columns])


def _like_trials(area: Estimate) -> float:
    """The number of binomial trials whose rate would have this AUROC's jackknife variance."""
    variance = float(area.influence @ area.influence)
    return area.value * (1 - area.value) / variance if variance else 0.0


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
