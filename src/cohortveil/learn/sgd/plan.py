"""DP-SGD (Abadi et al., 2016). One object both trains and accounts, so the two can't disagree."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.errors import InputError
from cohortveil.learn.recipe import DescentRecipe
from cohortveil.learn.sgd.optimizer import Optimizer, Tuning
from cohortveil.privacy.guarantee import Guarantee
from cohortveil.privacy.mechanisms import Gaussian, Mechanism, SampledGaussian, ThresholdedGaussian
from cohortveil.privacy.noise import Randomness
from cohortveil.settings import Accountant, Unit

FIXED_ENCODING_NOISE = 8.0
FIXED_CALIBRATION_NOISE = 16.0
"""What a recipe that gives `noise` spends beside DP-SGD: together, epsilon 0.5 at delta 1e-5."""

_THRESHOLD_SHARE_OF_DELTA = 0.05
_DRAWS_PER_BLOCK = 1 << 15
_COVERS = (
    "The weights, and every prediction or copy made from them.",
    "The categories that the model knows, its scales and its handling of blanks.",
    "The calibration of its risks.",
)
_EXCLUDES = (
    "The number of training units, which is public.",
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
    """All that decides a model's privacy. It depends on the data through `units` alone."""

    unit: Unit
    units: int
    sampling_rate: float
    steps: int
    noise: float = 0.0
    delta: float | None = None
    """None for a plain model."""
    accountant: Accountant = "pld"
    orders: tuple[float, ...] | None = None
    encoding: Mechanism | None = None
    calibration: Mechanism | None = None

    @property
    def expected_batch(self) -> float:
        return self.sampling_rate * self.units

    def guarantee(self) -> Guarantee:
        from cohortveil.privacy.accounting import spent_epsilon

        if self.delta is None:
            raise ValueError("A plain model has no guarantee.")
        sgd = SampledGaussian(
            name="dp-sgd", noise=self.noise, sampling_rate=self.sampling_rate, steps=self.steps
        )
        mechanisms = tuple(part for part in (self.encoding, sgd, self.calibration) if part)
        return Guarantee(
            epsilon=spent_epsilon(mechanisms, self.delta, self.accountant, self.orders),
            delta=self.delta,
            unit=self.unit,
            units=self.units,
            accountant=self.accountant,
            orders=self.orders,
            mechanisms=mechanisms,
            covers=_COVERS,
            excludes=_EXCLUDES,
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


@functools.lru_cache(maxsize=64)
def plan_training(recipe: DescentRecipe, units: int, unit: Unit, inputs: int = 1) -> TrainingPlan:
    """The plan for `units` patients or records with `inputs` columns: both are public."""
    batch_size, epochs = _batching(recipe, units)
    rate, steps = sampling(units, batch_size, epochs)
    if not recipe.private:
        return TrainingPlan(unit, units, rate, steps)
    delta = recipe.delta or default_delta(units)
    if problem := delta_problem(delta, units):
        raise InputError(problem)
    encoding_noise, calibration_noise = _side_noise(recipe, delta, units, inputs)
    encoding = ThresholdedGaussian(
        name="encoding", noise=encoding_noise, threshold_delta=delta * _THRESHOLD_SHARE_OF_DELTA
    )
    calibration = None
    if recipe.calibrate is not False:
        calibration = Gaussian(name="calibration", noise=calibration_noise)
    noise = sgd_noise(recipe, delta, rate, steps, encoding, calibration)
    accountant = recipe.accountant or "pld"
    return TrainingPlan(
        unit, units, rate, steps, noise, delta, accountant, recipe.orders, encoding, calibration
    )


def sampling(units: int, batch_size: int, epochs: int) -> tuple[float, int]:
    """The sampling rate and the number of steps."""
    return min(1.0, batch_size / units), epochs * -(-units // batch_size)


def default_delta(units: int) -> float:
    return min(1e-5, 1 / (10 * units))


def delta_problem(delta: float, units: int) -> str | None:
    if delta < 1 / units:
        return None
    return (
        f"delta = {delta:g} is not below 1 / {units:,}, one over the number protected. "
        f"Such a guarantee allows publishing someone's records outright."
    )


def sgd_noise(
    recipe: DescentRecipe,
    delta: float,
    rate: float,
    steps: int,
    before: Mechanism | None = None,
    after: Mechanism | None = None,
) -> float:
    """The recipe's noise, or the least at which all mechanisms together meet its epsilon."""
    from cohortveil.privacy import accounting

    if recipe.noise is not None:
        return recipe.noise
    assert recipe.epsilon is not None

    def epsilon_at(noise: float) -> float:
        sgd = SampledGaussian(name="dp-sgd", noise=noise, sampling_rate=rate, steps=steps)
        mechanisms = tuple(part for part in (before, sgd, after) if part)
        return accounting.spent_epsilon(
            mechanisms, delta, recipe.accountant or "pld", recipe.orders
        )

    precision = accounting.single_noise(recipe.epsilon, delta) ** -2
    left = precision - sum(part.noise**-2 for part in (before, after) if part)
    guess = accounting.guessed_noise(left**-0.5, rate, steps)
    return accounting.least_noise(epsilon_at, recipe.epsilon, guess)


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
    from cohortveil.privacy import accounting

    if recipe.epsilon is None:
        return FIXED_ENCODING_NOISE, FIXED_CALIBRATION_NOISE

    def epsilon_at(noise: float) -> float:
        single = Gaussian(name="encoding", noise=noise)
        return accounting.spent_epsilon((single,), delta, recipe.accountant or "pld", recipe.orders)

    exact = accounting.single_noise(recipe.epsilon, delta)
    whole = accounting.least_noise(epsilon_at, recipe.epsilon, exact)
    scarcity = whole / units
    encoding_share = min(max(6 * math.sqrt(scarcity * math.sqrt(inputs)), 0.05), 0.35)
    calibration_share = min(max(2.5 * math.sqrt(scarcity), 0.02), 0.1)
    return whole / math.sqrt(encoding_share), whole / math.sqrt(calibration_share)
