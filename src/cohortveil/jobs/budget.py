"""`budget`: epsilon, noise and the best possible attack, each from any other."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pydantic import ValidationError

from cohortveil.attacks.settings import Margins
from cohortveil.errors import InputError
from cohortveil.learn.recipe import DescentRecipe
from cohortveil.learn.sgd.plan import (
    TrainingPlan,
    default_delta,
    delta_problem,
    least_sgd_noise,
    sampling,
)
from cohortveil.privacy.accounting import guessed_noise, least_noise
from cohortveil.privacy.tradeoff import tradeoff
from cohortveil.settings import Accountant
from cohortveil.study.limits import Limits


@dataclass(frozen=True)
class Budget:
    epsilon: float
    noise: float
    steps: int
    delta: float
    sampling_rate: float
    accountant: Accountant
    auroc_bound: float
    """No membership attack has a higher AUROC."""
    tpr_bound: float
    """None finds a larger share of the members at 1% false alarms."""
    advantage_bound: float
    warning: str | None


def budget(
    records: int | None = None,
    batch_size: int | None = None,
    epochs: int | None = None,
    *,
    noise: float | None = None,
    epsilon: float | None = None,
    membership_auroc: float | None = None,
    membership_tpr: float | None = None,
    delta: float | None = None,
    accountant: Accountant = "pld",
    orders: Sequence[float] | None = None,
) -> Budget:
    """`records` counts whichever unit is protected: patients, or records.

    Without `batch_size` every step takes everyone, as the default model's do. A margin that is
    left out keeps its default, as in `[limits]`.
    """
    has_margins = (membership_auroc, membership_tpr) != (None, None)
    if (noise is not None) + (epsilon is not None) + has_margins != 1:
        raise InputError("Give either noise or epsilon, or the margins of a membership attack.")
    if (records is None and batch_size is not None) or (records is not None and records < 1):
        raise InputError("records must be at least 1.")
    if epochs is None and (batch_size is not None or noise is not None):
        raise InputError("A batch size or a noise needs the number of epochs.")
    try:
        margins = Limits(membership_auroc=membership_auroc, membership_tpr=membership_tpr)
        recipe = DescentRecipe(
            batch_size=batch_size, epochs=epochs, noise=1.0 if has_margins else noise,
            epsilon=epsilon, delta=delta, accountant=accountant, orders=orders,
        )  # fmt: skip
    except ValidationError as error:
        problems = (": ".join([*map(str, row["loc"][:1]), row["msg"]]) for row in error.errors())
        raise InputError("; ".join(problems)) from None
    records = records or 1
    delta = delta or default_delta(records)
    rate, steps = sampling(records, batch_size or records, epochs or 1)
    plan = TrainingPlan(
        "patient", records, rate, steps, noise or 0, delta, accountant, recipe.orders
    )
    if noise is None:
        found = least_sgd_noise(plan, epsilon) if epsilon else _noise_within(plan, margins)
        plan = replace(plan, noise=found)
    if not math.isfinite(spent := plan.epsilon()):
        raise InputError("The noise is too small to give any guarantee.")
    curve = tradeoff(plan.mechanisms)
    return Budget(
        spent, plan.noise, steps, delta, rate, accountant,
        curve.auroc, float(curve.tpr(0.01)), curve.advantage, delta_problem(delta, records),
    )  # fmt: skip


def _noise_within(plan: TrainingPlan, margins: Limits) -> float:
    def share_used(noise: float) -> float:
        """Of the room between guessing and the nearer margin. A little is left for rounding."""
        curve = tradeoff(replace(plan, noise=noise).mechanisms)
        by_auroc = (curve.auroc - 0.5) / ((margins.membership_auroc or Margins.auroc) - 0.5)
        by_tpr = (float(curve.tpr(0.01)) - 0.01) / ((margins.membership_tpr or Margins.tpr) - 0.01)
        return max(by_auroc, by_tpr)

    return least_noise(share_used, 0.999, guessed_noise(3.0, plan.sampling_rate, plan.steps))
