"""Two audits whose answers are known. A real audit counts only if both come out right."""

from dataclasses import dataclass

import numpy as np

from cohortveil.arrays import BoolArray
from cohortveil.attacks.membership.attacks import ATTACKS
from cohortveil.attacks.membership.evidence import Evidence
from cohortveil.attacks.membership.exposure import Exposure, find_exposure
from cohortveil.attacks.membership.population import Population
from cohortveil.attacks.membership.splits import REFERENCES_PER_RUN, halves
from cohortveil.attacks.settings import Margins
from cohortveil.attacks.target import Scored
from cohortveil.data.cohort import Cohort
from cohortveil.outcomes.task import Truth


@dataclass(frozen=True)
class Control:
    """An audit of something other than the target, and whether it raised the alarm."""

    exposure: Exposure
    flagged: bool


@dataclass(frozen=True)
class Controls:
    memorizing: Control
    null: Control


def check_controls(cohort: Cohort, margins: Margins, seed: int) -> Controls:
    """Attack a model that memorizes these records: for its members, then for a random half."""
    population, truth = Population.of(cohort.patients), Truth.of(cohort)
    *others, trained, _, unrelated = halves(len(population), REFERENCES_PER_RUN + 3, seed)
    target, *references = (
        _memorize(truth, members[population.owners]) for members in (trained, *others)
    )
    evidence = Evidence.gather(truth, target, references)
    scores = {
        name: [attack.per_patient(attack.score(evidence), population.owners)]
        for name, attack in ATTACKS.items()
    }
    found = (find_exposure(population, [members], scores)[0] for members in (trained, unrelated))
    return Controls(*(Control(exposure, exposure.exceeds(margins)) for exposure in found))


def _memorize(truth: Truth, members: BoolArray) -> Scored:
    """A table of the training records and their outcomes. Others get what is usual.

    It knows a record itself and not its values, so it leaks however coarse those are.
    """
    # A little of every outcome is mixed in, so that none is impossible for a non-member.
    usual = 0.99 * truth.constant(members) + 0.01 * truth.constant()
    return Scored(members, np.where(members, truth.task.exact(truth).T, usual.T).T)
