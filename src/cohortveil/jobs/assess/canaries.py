"""An empirical check of a private model's guarantee, made on the trainer that trained it."""

import numpy as np
from scipy import sparse

from cohortveil.arrays import BoolArray, FloatArray
from cohortveil.attacks.canaries import CANARIES, audit_canaries
from cohortveil.findings import Findings, Measure
from cohortveil.learn.features.design import Design, Examples
from cohortveil.learn.model import Model
from cohortveil.learn.sgd.network import train_network
from cohortveil.learn.sgd.optimizer import Tuning
from cohortveil.learn.sgd.plan import TrainingPlan
from cohortveil.outcomes.losses import as_targets
from cohortveil.privacy.noise import Randomness

_HEIGHT = 1000.0
"""A canary's one feature, which takes its gradient far past the clipping norm of 1."""
_RECORDS_PER_PATIENT = 16
"""Enough to show if records were clipped one by one where the guarantee is per patient."""
_STEP = 1e-9
"""So short that no canary is ever fitted, and each pulls with its whole weight at every step."""


def check_guarantee(model: Model, seed: int) -> Findings:
    """Train a throwaway model on canaries alone, with the model's sampling, noise and steps.

    Each canary has a weight of its own, which only its gradient and the noise can move. That is
    the worst case that epsilon bounds. A plain model has nothing to check.
    """
    if not (guarantee := model.guarantee) or not (sgd := guarantee.mechanism("dp-sgd")):
        return Findings()
    plan = TrainingPlan(
        guarantee.unit, CANARIES, sgd.sampling_rate, sgd.steps, sgd.noise, guarantee.delta
    )
    tuning = Tuning(learning_rate=_STEP * plan.expected_batch, clip=1.0)
    records = _RECORDS_PER_PATIENT if guarantee.unit == "patient" else 1

    def own_weights(included: BoolArray) -> FloatArray:
        owners = np.repeat(np.flatnonzero(included), records)
        features = _HEIGHT * sparse.eye_array(CANARIES, dtype=np.float32, format="csr")[owners]
        design = Design(np.empty((len(owners), 0), np.float32), features)
        labels = as_targets(np.ones(len(owners)))
        examples = Examples.grouped(design, labels, owners)
        network = train_network(examples, (), plan, tuning, Randomness(seed))
        return network.layers[0].weights[:, 0]

    coins = np.random.default_rng([seed, *b"canaries"])
    audit = audit_canaries(own_weights, guarantee.delta, coins)
    details = {
        "canaries": CANARIES,
        "guesses": audit.guesses,
        "correct": audit.correct,
        "claimed": guarantee.epsilon_of(sgd),
    }
    bound = Measure(
        "privacy",
        "epsilon_lower_bound",
        audit.lower_bound,
        method="canary",
        unit=guarantee.unit,
        details=details,
    )
    return Findings((bound,))
