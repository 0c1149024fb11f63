"""The attacks. Each scores every record, and a higher score means "member".

Confidence, entropy and loss are from Salem et al. (2019) and Yeom et al. (2018), shadow models from
Shokri et al. (2017), LiRA from Carlini et al. (2022) and RMIA from Zarifzadeh et al. (2024).
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.attacks.membership.evidence import Evidence

STRATA = 10
POOLED_WEIGHT = 64
"""With this many references, a record's own spread counts as much as that of similar records."""
SMALLEST_VARIANCE = 1e-12


@dataclass(frozen=True)
class Attack:
    score: Callable[[Evidence], FloatArray]
    power: float
    """A patient's score is the sum over their n records, divided by n to this power.

    Log-likelihood ratios add up (0) and z-scores keep their scale (1/2). Other scores are
    averaged (1), since their sum would do little but count the records.
    """

    def per_patient(self, scores: FloatArray, patients: IntArray) -> FloatArray:
        """Patients must be numbered without gaps."""
        return np.asarray(np.bincount(patients, scores) / np.bincount(patients) ** self.power)


def confidence(evidence: Evidence) -> FloatArray:
    return _confidence(evidence.log_odds)


def entropy(evidence: Evidence) -> FloatArray:
    certainty = np.abs(evidence.log_odds)
    return np.asarray(_log_probability(certainty) - certainty * expit(-certainty))


def loss(evidence: Evidence) -> FloatArray:
    return _log_probability(evidence.log_odds)


def shadow(evidence: Evidence) -> FloatArray:
    """A logistic model of membership on confidence, margin and loss, learnt on the references."""

    def features(log_odds: FloatArray) -> FloatArray:
        margin = np.tanh(log_odds / 2)
        return np.column_stack([_confidence(log_odds), margin, _log_probability(log_odds)])

    model = LogisticRegression(solver="newton-cholesky")
    model.fit(features(evidence.shadow_log_odds), evidence.shadow_members)
    return np.asarray(model.decision_function(features(evidence.log_odds)))


def lira(evidence: Evidence) -> FloatArray:
    """The log-likelihood ratio of two normals of one variance: with the patient, and without."""
    inside, outside = evidence.inside, evidence.outside
    count = inside.count + outside.count
    strata = _strata(evidence.strata, evidence.midpoint)
    own_gap = inside.mean - outside.mean
    gap = _pooled(own_gap, count, strata)
    within = (inside.count * inside.variance + outside.count * outside.variance) / count
    variance = _pooled(within + (own_gap - gap) ** 2 / 4, count, strata)
    return gap * (evidence.log_odds - evidence.midpoint) / (variance + SMALLEST_VARIANCE)


def lira_offline(evidence: Evidence) -> FloatArray:
    """How far the target stands above the references that never saw the patient, as a z-score."""
    outside = evidence.outside
    variance = _pooled(outside.variance, outside.count, _strata(evidence.strata, outside.mean))
    deviation: FloatArray = np.sqrt(variance + SMALLEST_VARIANCE)
    return (evidence.log_odds - outside.mean) / deviation


def rmia(evidence: Evidence) -> FloatArray:
    """The log of the target's probability of the true outcome over that of the references.

    RMIA ranks this ratio among the population's. That leaves the order of records as it is, and
    only the ratio itself can be combined over a patient's records.
    """
    return np.asarray(np.log(expit(evidence.log_odds) / evidence.expected))


ATTACKS = {
    "rmia": Attack(rmia, power=0),
    "lira": Attack(lira, power=0),
    "lira_offline": Attack(lira_offline, power=0.5),
    "shadow": Attack(shadow, power=1),
    "loss": Attack(loss, power=1),
    "confidence": Attack(confidence, power=1),
    "entropy": Attack(entropy, power=1),
}
FIXED_ATTACK = "rmia"
"""Used wherever a single attack must be named before any score is seen."""


def _confidence(log_odds: FloatArray) -> FloatArray:
    return np.asarray(expit(np.abs(log_odds)))


def _log_probability(log_odds: FloatArray) -> FloatArray:
    return np.asarray(-np.log1p(np.exp(-log_odds)))


def _strata(labels: IntArray, expected: FloatArray) -> IntArray:
    """Similar records: those of one outcome that the references find about as easy."""
    strata = np.empty(len(labels), dtype=np.intp)
    for label in np.unique(labels):
        rows = labels == label
        cuts = np.quantile(expected[rows], np.arange(1, STRATA) / STRATA)
        strata[rows] = label * STRATA + np.searchsorted(cuts, expected[rows])
    return strata


def _pooled(own: FloatArray, models: IntArray, strata: IntArray) -> FloatArray:
    """Each record's figure, drawn toward its stratum's mean: the fewer models, the further."""
    pooled: FloatArray = (np.bincount(strata, own) / np.bincount(strata).clip(1))[strata]
    return pooled + (own - pooled) * models / (models + POOLED_WEIGHT)
