"""Audits in which members and non-members differ anyway, as after a split by time.

An attack without the model shows whether they do. If so, patients are compared within their
outcome, which undoes undersampling. If they still differ, the same attacks go against a model that
saw the members' period or site but not the patient in question, and only a gain over that counts.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

from cohortveil.arrays import BoolArray, FloatArray, IntArray
from cohortveil.attacks.membership.controls import Control
from cohortveil.attacks.membership.exposure import Exposure, find_exposure
from cohortveil.attacks.membership.population import Population
from cohortveil.attacks.membership.subgroups import OUTCOME
from cohortveil.attacks.settings import MARGIN_FPR, Margins
from cohortveil.attacks.target import Scored
from cohortveil.data.cohort import Cohort
from cohortveil.data.levels import numbers_of
from cohortveil.findings import SMALLEST_NAMED_GROUP
from cohortveil.findings.metrics import SKILLS
from cohortveil.outcomes.task import Truth, task_of
from cohortveil.outcomes.utility import skill_on
from cohortveil.stats.bootstrap import Resampler
from cohortveil.stats.estimate import Estimate

_CLEAR_OVERFIT = 0.05
Scores = Mapping[str, Sequence[FloatArray]]
"""For each attack and run, every patient's score."""


@dataclass(frozen=True, eq=False)
class Shift:
    """How one split's members differ from its non-members."""

    population: Population
    """With its groups ready for a fair comparison."""
    members: BoolArray
    model_free: Control
    strata: BoolArray | None = None
    """Who ever had the outcome, if the comparison is within outcome."""
    within_outcome: Control | None = None

    @classmethod
    def of(
        cls, cohort: Cohort, population: Population, members: BoolArray, margins: Margins
    ) -> "Shift":
        """`members` is by patient."""
        guesses = {"model_free": [_guesses_without_model(cohort, population, members)]}
        shift = cls(population, members, _alarm(population, members, guesses, margins))
        if not shift.model_free.flagged:
            return shift
        strata = np.bincount(population.owners, cohort.labels) > 0
        shift = replace(
            shift,
            population=_within_outcome(population, strata, task_of(cohort).sides),
            strata=strata,
        )
        control = _alarm(shift.population, members, shift.comparable(guesses), margins)
        cells = np.bincount(2 * strata + members, None, 4).reshape(2, 2)
        lacks_others = (cells[:, 0] < SMALLEST_NAMED_GROUP) & (cells[:, 1] > 0)
        return replace(
            shift,
            within_outcome=replace(control, flagged=control.flagged or lacks_others.any().item()),
        )

    @property
    def remains(self) -> bool:
        return bool(self.within_outcome and self.within_outcome.flagged)

    def comparable(self, scores: Scores) -> Scores:
        return {name: [self._placements(run) for run in runs] for name, runs in scores.items()}

    def _placements(self, scores: FloatArray) -> FloatArray:
        """Each score's rank among the non-members with the same outcome."""
        if self.strata is None:
            return scores
        placements = np.full(len(scores), 0.5)
        for stratum in (self.strata, ~self.strata):
            if len(others := np.sort(scores[stratum & ~self.members])):
                ranks = sum(
                    others.searchsorted(scores[stratum], side) for side in ("left", "right")
                )
                placements[stratum] = ranks / (2 * len(others))
        return placements


def overfits(cohort: Cohort, target: Scored, cross_fitted: Scored, resampler: Resampler) -> bool:
    """Whether it predicts its members' outcomes clearly better than an honest model could.

    Without that, an attack has only found that the model suits the members' site better.
    """

    def ranking(answers: FloatArray, rows: BoolArray) -> Estimate:
        return skill_on(cohort, answers, rows, resampler)

    honest = ranking(cross_fitted.answers, target.members), ranking(target.answers, ~target.members)
    bar = (
        np.nanmax(
            [SKILLS[task_of(cohort).skill].guessing, *(estimate.value for estimate in honest)]
        )
        + _CLEAR_OVERFIT
    )
    return bool(ranking(target.answers, target.members).interval()[0] > bar)


def beside_control(
    found: Exposure, control: Exposure, margins: Margins, overfits: bool
) -> Exposure:
    """A clear gain over the control is half the AUROC margin's, or all of the other margin's."""
    area, tpr = np.nan_to_num([control.auroc.high, control.tpr.high], nan=1).tolist()
    explained = Margins(area + (margins.auroc - 0.5) / 2, tpr + margins.tpr - MARGIN_FPR)
    return replace(found, explained=explained if overfits else Margins(1, 1), above_chance=False)


def _alarm(
    population: Population, members: BoolArray, guesses: Scores, margins: Margins
) -> Control:
    """Half of the AUROC margin in the whole cohort would lift a modest leak over the margin."""
    whole, *groups = find_exposure(population, [members], guesses)
    halfway = replace(margins, auroc=(0.5 + margins.auroc) / 2)
    return Control(whole, whole.exceeds(halfway) or any(g.exceeds(margins) for g in groups))


def _within_outcome(
    population: Population, strata: BoolArray, sides: tuple[str, str]
) -> Population:
    """Each group as two: its patients who had the outcome, and the others."""
    parts = {}
    for group, own in zip(population.groups, population.group_patients, strict=True):
        if group.column == OUTCOME:
            parts[group] = own
            continue
        for outcome, stratum in zip(sides[::-1], (strata, ~strata), strict=True):
            if stratum[own].sum() >= SMALLEST_NAMED_GROUP:
                parts[replace(group, outcome=outcome)] = own[stratum[own]]
    return replace(population, groups=list(parts), group_patients=list(parts.values()))


def _guesses_without_model(
    cohort: Cohort, population: Population, members: BoolArray
) -> FloatArray:
    """Learn membership from one fold's records and outcomes, and try it on the other fold."""
    owners = population.owners
    records = np.bincount(owners)
    inputs = (_in_order(cohort, name) for name in cohort.inputs)
    features = np.column_stack([*inputs, cohort.labels, Truth.of(cohort).values, records[owners]])
    guesses = np.empty(len(cohort))
    for scored in (population.folds[owners], ~population.folds[owners]):
        model = HistGradientBoostingRegressor(
            max_iter=40, learning_rate=0.2, max_leaf_nodes=8, early_stopping=False, random_state=0
        )
        model.fit(features[~scored], members[owners][~scored])
        guesses[scored] = model.predict(features[scored])
    return np.bincount(owners, guesses) / records


def _in_order(cohort: Cohort, name: str) -> FloatArray | IntArray:
    """Blanks go below every number, since the trees refuse a column that is blank throughout."""
    numbers, codes = numbers_of(cohort.fields[name]), cohort.codes(name)
    return codes if numbers is None else np.nan_to_num(numbers, nan=-1e38)[codes]
