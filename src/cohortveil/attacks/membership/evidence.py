"""What a target and its reference models say about each record's true outcome."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cohortveil.arrays import BoolArray, FloatArray, IntArray
from cohortveil.attacks.target import Scored
from cohortveil.outcomes.task import Truth

SMALLEST_RISK = 1e-12
SHADOW_RECORDS = 20_000
"""Ample for an attack model with three features."""


@dataclass(frozen=True, eq=False)
class ReferenceMoments:
    """For each record, the number, mean and variance of the log-odds of some references."""

    count: IntArray
    mean: FloatArray
    variance: FloatArray

    @classmethod
    def of(cls, log_odds: FloatArray, included: BoolArray) -> "ReferenceMoments":
        count, mean = included.sum(axis=0, dtype=np.int16), _mean(log_odds, included)
        return cls(count, mean, _mean((log_odds - mean) ** 2, included))


@dataclass(frozen=True, eq=False)
class Evidence:
    """All that an attack may use. Who the target's members are is not part of it."""

    strata: IntArray
    """Records with the same number have like outcomes."""
    log_odds: FloatArray
    """The target's log-odds of each record's true outcome."""
    inside: ReferenceMoments
    """The references that were trained on the record's patient."""
    outside: ReferenceMoments
    expected: FloatArray
    """The references' probability of the true outcome, with both sides weighed alike."""
    shadow_log_odds: FloatArray
    """A sample of the references' answers, for which membership is known."""
    shadow_members: BoolArray

    @classmethod
    def gather(cls, truth: Truth, target: Scored, references: Sequence[Scored]) -> "Evidence":
        """Every patient must be a member of some references and not of others."""
        chances = np.array([_true_chances(truth, model.answers) for model in references])
        log_odds = _log_odds(chances)
        members = np.array([model.members for model in references])
        sample = np.random.default_rng(0).choice(
            members.size, min(members.size, SHADOW_RECORDS), replace=False
        )
        return cls(
            truth.task.strata(truth),
            _log_odds(_true_chances(truth, target.answers)),
            ReferenceMoments.of(log_odds, members),
            ReferenceMoments.of(log_odds, ~members),
            _typical(chances, members),
            log_odds.ravel()[sample],
            members.ravel()[sample],
        )

    @property
    def midpoint(self) -> FloatArray:
        """The log-odds to expect of a model that is as likely as not to have seen the record."""
        return (self.inside.mean + self.outside.mean) / 2


def _true_chances(truth: Truth, answers: FloatArray) -> FloatArray:
    chances = truth.task.centred_chances(truth, answers.astype(np.float64))
    return np.clip(chances, SMALLEST_RISK, 1 - SMALLEST_RISK)


def _log_odds(chances: FloatArray) -> FloatArray:
    return np.log(chances / (1 - chances))


def _typical(chances: FloatArray, members: BoolArray) -> FloatArray:
    """The square of the mean root. One risk of exactly 0 would swamp a mean of logarithms."""
    roots = np.sqrt(chances)
    return ((_mean(roots, members) + _mean(roots, ~members)) / 2) ** 2


def _mean(figures: FloatArray, included: BoolArray) -> FloatArray:
    """For each record, over the included references."""
    totals = np.einsum("mr,mr->r", figures, included)
    return np.asarray(totals / included.sum(axis=0, dtype=np.int16))
