"""The arithmetic of DP-SGD alone: epsilon from noise, or noise from epsilon."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import ValidationError

from cohortveil.errors import InputError
from cohortveil.learn.recipe import DescentRecipe
from cohortveil.learn.sgd.plan import default_delta, delta_problem, sampling, sgd_noise
from cohortveil.privacy.accounting import spent_epsilon
from cohortveil.privacy.mechanisms import SampledGaussian
from cohortveil.settings import Accountant


@dataclass(frozen=True)
class Budget:
    epsilon: float
    noise: float
    steps: int
    delta: float
    sampling_rate: float
    accountant: Accountant
    warning: str | None


def budget(
    records: int,
    batch_size: int,
    epochs: int,
    *,
    noise: float | None = None,
    epsilon: float | None = None,
    delta: float | None = None,
    accountant: Accountant = "pld",
    orders: Sequence[float] | None = None,
) -> Budget:
    """`records` counts whichever unit is protected: patients, or records."""
    if (noise is None) == (epsilon is None):
        raise InputError("Give either noise or epsilon.")
    if records < 1:
        raise InputError("records must be at least 1.")
    try:
        recipe = DescentRecipe(
            batch_size=batch_size, epochs=epochs, noise=noise, epsilon=epsilon, delta=delta,
            accountant=accountant, orders=orders,
        )  # fmt: skip
    except ValidationError as error:
        problems = (": ".join([*map(str, row["loc"][:1]), row["msg"]]) for row in error.errors())
        raise InputError("; ".join(problems)) from None
    delta = delta or default_delta(records)
    rate, steps = sampling(records, batch_size, epochs)
    noise = sgd_noise(recipe, delta, rate, steps)
    sgd = SampledGaussian(name="dp-sgd", noise=noise, sampling_rate=rate, steps=steps)
    spent = spent_epsilon((sgd,), delta, accountant, recipe.orders)
    if not math.isfinite(spent):
        raise InputError("The noise is too small to give any guarantee.")
    return Budget(spent, noise, steps, delta, rate, accountant, delta_problem(delta, records))
