"""Default hyperparameters, from the plan and the encoding: both are public once paid for."""

import math
from dataclasses import replace

from cohortveil.learn.features.encoding import Encoding
from cohortveil.learn.recipe import DescentRecipe
from cohortveil.learn.sgd.optimizer import Tuning
from cohortveil.learn.sgd.plan import TrainingPlan
from cohortveil.learn.sgd.preconditioning import WIDER_CLIP, is_phased

_CLIP_SHARE = 0.4
"""Of the norm of a unit's features. Rare outcomes get clipped, which calibration undoes."""
_WEIGHT_SPREAD = 0.23
"""The standard deviation of the Gaussian prior behind a plain model's weight decay."""


def tune(recipe: DescentRecipe, plan: TrainingPlan, encoding: Encoding) -> Tuning:
    """The recipe's own values, and defaults for the rest."""
    is_sgd = recipe.private or recipe.hand_tuned or recipe.momentum is not None
    tuning = Tuning(
        learning_rate=1.0,
        optimizer=recipe.optimizer or ("sgd" if is_sgd else "adam"),
        first_logits=encoding.start.logits,
    )
    if recipe.private:
        typical_norm = math.sqrt(encoding.energy * encoding.mean_records)
        tuning = replace(tuning, clip=_CLIP_SHARE * encoding.start.error_scale * typical_norm)
    if not recipe.hand_tuned:
        decay = 0.0 if recipe.private else 1 / (_WEIGHT_SPREAD**2 * plan.units)
        momentum = 0.9 if is_sgd else 0.0
        tuning = replace(tuning, momentum=momentum, average=0.5, weight_decay=decay)
    given = {"clip", "momentum", "average", "weight_decay"}
    tuning = replace(tuning, **recipe.model_dump(include=given, exclude_none=True))
    linear = recipe.kind == "logistic"
    if tuning.optimizer == "adam":
        rate = _adam_rate(plan, linear)
    else:
        rate = _sgd_rate(tuning, plan, encoding, linear)
    if is_phased(recipe, plan, encoding) and recipe.clip is None:
        tuning = replace(tuning, clip=(tuning.clip or 0) * WIDER_CLIP)
    return replace(tuning, learning_rate=recipe.learning_rate or rate)


def _adam_rate(plan: TrainingPlan, linear: bool) -> float:
    """Adam's steps have a fixed length, so many of them must be shorter."""
    rate, usual_steps = (0.05, 300) if linear else (0.003, 3000)
    return rate * min(1.0, math.sqrt(usual_steps / plan.steps))


def _sgd_rate(tuning: Tuning, plan: TrainingPlan, encoding: Encoding, linear: bool) -> float:
    """As large as is stable, but not so large that the noise adds up to more than a weight.

    Stopping short like this is what regularizes a private model.
    """
    variance = encoding.start.steepest
    curvature = variance * encoding.mean_records * encoding.energy * (1 if linear else 4)
    stable = 1.6 * (1 + tuning.momentum) / curvature
    sampling_noise = math.sqrt(0.1 * variance * (1 - plan.sampling_rate) * plan.expected_batch)
    noise = math.hypot(plan.noise * (tuning.clip or 0.0), sampling_noise) / plan.expected_batch
    drift = noise * math.sqrt(plan.steps) / (1 - tuning.momentum)
    typical_weight = 1 / math.sqrt(encoding.energy)
    return min(stable, typical_weight / drift) if drift else stable
