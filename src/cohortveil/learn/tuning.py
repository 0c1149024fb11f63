"""Default hyperparameters, from the plan and the encoding: both are public once paid for."""

import math
from dataclasses import replace

from cohortveil.learn.encoding import Encoding
from cohortveil.learn.optimizer import Tuning
from cohortveil.learn.plan import TrainingPlan
from cohortveil.learn.recipe import Recipe

CLIP = 0.5
SIZE_POWER = 0.75
REACH = 0.5
MOMENTUM = 0.9
AVERAGE = 0.5
STABLE = 3.0
PRIOR = 0.3
DECAY = 0.0
ADAM = 0.05
MLP_CLIP = 1.0
MLP_REACH = 1.0
MLP_ADAM = 0.003
MLP_PRIOR = 0.2


def tune(recipe: Recipe, plan: TrainingPlan, encoding: Encoding) -> Tuning:
    """The recipe's own values, and defaults for the rest.

    A recipe that names its optimizer gets no momentum, averaging or decay that it didn't ask for.
    """
    linear = recipe.kind == "logistic"
    is_sgd = recipe.private or recipe.momentum is not None
    optimizer = recipe.optimizer or ("sgd" if is_sgd else "adam")
    rate = encoding.positive_rate
    tuning = Tuning(1.0, optimizer=optimizer, first_logit=math.log(rate / (1 - rate)))
    if recipe.private:
        typical = math.sqrt(encoding.energy) * encoding.mean_records**SIZE_POWER
        tuning = replace(tuning, clip=CLIP * typical * (1 if linear else MLP_CLIP))
    if recipe.optimizer is None:
        decay = (DECAY if recipe.private else 1) / (
            (PRIOR if linear else MLP_PRIOR) ** 2 * plan.units
        )
        tuning = replace(tuning, momentum=MOMENTUM, average=AVERAGE, weight_decay=decay)
    given = recipe.model_dump(
        include={"clip", "momentum", "average", "weight_decay"}, exclude_none=True
    )
    tuning = replace(tuning, **given)
    learning_rate = recipe.learning_rate or _learning_rate(tuning, plan, encoding, linear)
    return replace(tuning, learning_rate=learning_rate)


def _learning_rate(tuning: Tuning, plan: TrainingPlan, encoding: Encoding, linear: bool) -> float:
    """As large as is stable, but no larger than lets the noise add up to a typical weight."""
    if tuning.optimizer == "adam":
        return (ADAM if linear else MLP_ADAM) * min(
            1.0, math.sqrt(300 / plan.steps) * (1 if linear else 3)
        )
    variance = min(0.25, 0.02 + 1.5 * min(encoding.positive_rate, 1 - encoding.positive_rate))
    curvature = variance * encoding.mean_records * encoding.energy
    stable = STABLE * (1 + tuning.momentum) / 1.9 / curvature / (1 if linear else 4)
    # A sampled batch's own noise adds up in the weights just as the privacy noise does.
    deviation = math.hypot(
        plan.noise * (tuning.clip or 0.0),
        math.sqrt((1 - plan.sampling_rate) * plan.expected_batch * variance * 0.1),
    )
    drift = deviation / plan.expected_batch * math.sqrt(plan.steps) / (1 - tuning.momentum)
    return min(stable, REACH * (1 if linear else MLP_REACH) / drift) if drift else stable
