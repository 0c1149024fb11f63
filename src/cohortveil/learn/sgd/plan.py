"""DP-SGD (Abadi et al., 2016). One object both trains and accounts, so the two can't disagree."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.errors import InputError
from cohortveil.learn.recipe import DescentRecipe
from cohortveil.learn.sgd.optimizer import Optimizer, Tuning
from cohortveil.privacy.guarantee import Guarantee
from cohortveil.privacy.histograms import NoisyHistograms
from cohortveil.privacy.mechanisms import (
    Gaussian,
    Mechanism,
    Mechanisms,
    SampledGaussian,
    ThresholdedGaussian,
)
from cohortveil.privacy.noise import SMALLEST_DELTA, Randomness
from cohortveil.settings import Accountant, Unit

FIXED_COUNT_NOISE, FIXED_ENCODING_NOISE, FIXED_CALIBRATION_NOISE = 32.0, 8.0, 16.0
"""What a recipe that gives `noise` spends beside DP-SGD: together, epsilon 0.5 at delta 1e-5."""

_COUNT_SHARE = 0.01
_THRESHOLD_SHARE_OF_DELTA = 0.05
_DRAWS_PER_BLOCK = 1 << 15
_COVERS = (
    "The weights, and every prediction or copy made from them.",
    "The categories that the model knows, its scales and its handling of blanks.",
    "The calibration of its risks.",
)
_EXCLUDES = (
    "Settings chosen by looking at the same data, including declared ranges, values and "
    "hierarchy files.",
    "Reports, audit figures, released tables and other models made from the same data.",
    "What the model says of people in general, which also holds for those who were not in it.",
)


class Learner(Protocol):
    """A model in training, whose parameters are one flat float32 array."""

    @property
    def parameters(self) -> FloatArray: ...

    @property
    def units(self) -> int: ...

    def gradient_sum(self, batch: IntArray, clip: float | None) -> FloatArray:
        """The sum of these units' gradients, each scaled to an L2 norm of at most `clip`."""


@dataclass(frozen=True)
class TrainingPlan:
    """All that decides a model's privacy. It depends on the data through `count` alone."""

    unit: Unit
    units: int
    sampling_rate: float
    steps: int
    noise: float = 0.0
    delta: float | None = None
    """None for a plain model."""
    accountant: Accountant = "pld"
    orders: tuple[float, ...] | None = None
    count: Mechanism | None = None
    encoding: Mechanism | None = None
    calibration: Mechanism | None = None

    @property
    def expected_batch(self) -> float:
        return self.sampling_rate * self.units

    @property
    def mechanisms(self) -> Mechanisms:
        sgd = SampledGaussian(
            name="dp-sgd", noise=self.noise, sampling_rate=self.sampling_rate, steps=self.steps
        )
        return tuple(part for part in (self.count, self.encoding, sgd, self.calibration) if part)

    def epsilon(self) -> float:
        from cohortveil.privacy.accounting import spent_epsilon

        return spent_epsilon(self.mechanisms, self.delta or 0, self.accountant, self.orders)

    def guarantee(self) -> Guarantee | None:
        if self.delta is None:
            return None
        counted = ("The number of training units, which is counted with noise.",)
        declared = ("The number of training units, which the study declares to be public.",)
        return Guarantee(
            epsilon=self.epsilon(),
            delta=self.delta,
            unit=self.unit,
            units=self.units,
            accountant=self.accountant,
            orders=self.orders,
            mechanisms=self.mechanisms,
            covers=_COVERS + (counted if self.count else ()),
            excludes=_EXCLUDES + (() if self.count else declared),
        )

    def descend(self, learner: Learner, tuning: Tuning, randomness: Randomness) -> None:
        """Train in place: Poisson batches, noise on the sum, division by the expected batch."""
        if self.noise and tuning.clip is None:
            raise ValueError("Noise protects nothing unless gradients are clipped.")
        deviation = self.noise * (tuning.clip or 0.0)
        optimizer = Optimizer(learner.parameters, tuning, self.steps)
        for batch in self.batches(learner.units, randomness):
            gradient = learner.gradient_sum(batch, tuning.clip)
            if deviation:
                randomness.add_noise(gradient, deviation)
            optimizer.step(gradient, divisor=self.expected_batch)
        optimizer.finish()
        if not np.isfinite(learner.parameters).all():
            raise InputError("Training diverged. Lower 'learning_rate' or 'weight_decay'.")

    def batches(self, units: int, randomness: Randomness) -> Iterator[IntArray]:
        """One batch for each step, empty or not, that holds each unit independently.

        All steps' coins are one long run, in which the gaps between heads are geometric.
        """
        if self.sampling_rate == 1:
            yield from [np.arange(units)] * self.steps
            return
        heads, last = np.empty(0, np.int64), -1
        for step in range(self.steps):
            end = (step + 1) * units
            while last < end:
                gaps = np.log(randomness.uniform(_DRAWS_PER_BLOCK))
                gaps /= math.log1p(-self.sampling_rate)
                heads = np.concatenate([heads, last + np.cumsum(gaps.astype(np.int64) + 1)])
                last = int(heads[-1])
            count = heads.searchsorted(end)
            yield heads[:count] - step * units
            heads = heads[count:]


def plan_training(
    recipe: DescentRecipe,
    units: int,
    unit: Unit,
    inputs: int,
    randomness: Randomness,
    ledger_delta: float | None = None,
) -> TrainingPlan:
    """Count the units with noise, and derive everything else from that count alone."""
    if not recipe.private:
        return TrainingPlan(unit, units, *sampling(units, *_batching(recipe, units)))
    if recipe.public_count:
        return _private_plan(recipe, recipe.public_count, unit, inputs, None, ledger_delta)
    noise = FIXED_COUNT_NOISE
    if recipe.epsilon:
        delta = recipe.delta or ledger_delta or default_delta(1)
        noise = _whole_noise(recipe, recipe.epsilon, delta) / math.sqrt(_COUNT_SHARE)
    (noisy,) = NoisyHistograms(noise, 1, randomness).noisy(np.array([units]))
    # A count below its own noise says nothing. Three digits let a study's runs share their plans.
    units = math.ceil(float(f"{max(noisy, noise):.3g}"))
    return _private_plan(
        recipe, units, unit, inputs, Gaussian(name="count", noise=noise), ledger_delta
    )


@functools.lru_cache(maxsize=64)
def _private_plan(
    recipe: DescentRecipe,
    units: int,
    unit: Unit,
    inputs: int,
    count: Mechanism | None,
    ledger_delta: float | None,
) -> TrainingPlan:
    rate, steps = sampling(units, *_batching(recipe, units))
    delta = recipe.delta or max(ledger_delta or default_delta(units), SMALLEST_DELTA)
    most_units = units + (round(4 * count.noise) if count else 0)
    if recipe.delta and (problem := delta_problem(delta, most_units)):
        raise InputError(problem)
    encoding_noise, calibration_noise = _side_noise(recipe, delta, units, inputs)
    encoding = ThresholdedGaussian(
        name="encoding", noise=encoding_noise, threshold_delta=delta * _THRESHOLD_SHARE_OF_DELTA
    )
    calibration = None
    if recipe.calibrate is not False:
        calibration = Gaussian(name="calibration", noise=calibration_noise)
    plan = TrainingPlan(
        unit, units, rate, steps, 0.0, delta, recipe.accountant or "pld", recipe.orders,
        count, encoding, calibration,
    )  # fmt: skip
    return replace(plan, noise=recipe.noise or least_sgd_noise(plan, recipe.epsilon or 0))


def sampling(units: int, batch_size: int, epochs: int) -> tuple[float, int]:
    """The sampling rate and the number of steps."""
    return min(1.0, batch_size / units), epochs * -(-units // batch_size)


def default_delta(units: int) -> float:
    return min(1e-5, 1 / (10 * units))


def delta_problem(delta: float, units: int) -> str | None:
    if delta < SMALLEST_DELTA:
        return (
            f"delta must be at least {SMALLEST_DELTA:g}. A smaller one would rest on noise beyond "
            "9.4 standard deviations, where the generator's noise ends."
        )
    if delta < 1 / units:
        return None
    return (
        f"delta = {delta:g} is not below 1 / {units:,}, one over about the number protected. "
        f"Such a guarantee allows publishing someone's records outright."
    )


def least_sgd_noise(plan: TrainingPlan, epsilon: float) -> float:
    """The least noise at which all of a plan's mechanisms together meet this epsilon."""
    from cohortveil.privacy import accounting

    precision = accounting.single_noise(epsilon, plan.delta or 0) ** -2
    left = precision - sum(part.noise**-2 for part in plan.mechanisms if part.name != "dp-sgd")
    guess = accounting.guessed_noise(left**-0.5, plan.sampling_rate, plan.steps)
    return accounting.least_noise(lambda it: replace(plan, noise=it).epsilon(), epsilon, guess)


def _batching(recipe: DescentRecipe, units: int) -> tuple[int, int]:
    """The batch size and epochs. For the same privacy, larger batches mean less noise."""
    if recipe.kind == "logistic":
        batch_size, epochs, fewest_steps = units, 10, 100 if recipe.private else 150
    elif recipe.private:
        batch_size, epochs, fewest_steps = -(-units // 8), 10, 240
    else:
        batch_size, epochs, fewest_steps = 256, 5, 300
    if recipe.epochs:
        batch_size = min(batch_size, -(-units * recipe.epochs // fewest_steps))
    batch_size = recipe.batch_size or batch_size
    _, steps_per_epoch = sampling(units, batch_size, 1)
    return batch_size, recipe.epochs or max(epochs, -(-fewest_steps // steps_per_epoch))


def _side_noise(
    recipe: DescentRecipe, delta: float, units: int, inputs: int
) -> tuple[float, float]:
    """The noise of the encoding and of the calibration.

    Gaussian mechanisms add up in 1 / noise², so that is what is shared out. Both take more of it
    where the noise is large beside the cohort, since training is of no use without them.
    """
    if recipe.epsilon is None:
        return FIXED_ENCODING_NOISE, FIXED_CALIBRATION_NOISE

    whole = _whole_noise(recipe, recipe.epsilon, delta)
    scarcity = whole / units
    encoding_share = min(max(6 * math.sqrt(scarcity * math.sqrt(inputs)), 0.05), 0.35)
    calibration_share = min(max(2.5 * math.sqrt(scarcity), 0.02), 0.1)
    return whole / math.sqrt(encoding_share), whole / math.sqrt(calibration_share)


def _whole_noise(recipe: DescentRecipe, epsilon: float, delta: float) -> float:
    """The noise of one Gaussian mechanism that spends the whole budget."""
    from cohortveil.privacy import accounting

    def epsilon_at(noise: float) -> float:
        single = Gaussian(name="whole", noise=noise)
        return accounting.spent_epsilon((single,), delta, recipe.accountant or "pld", recipe.orders)

    return accounting.least_noise(epsilon_at, epsilon, accounting.single_noise(epsilon, delta))
