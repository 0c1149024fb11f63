"""What is done with a noisy gradient. None of it can affect privacy."""

import math
from dataclasses import dataclass

import numpy as np

from cohortveil.arrays import FloatArray
from cohortveil.kernels import kernel
from cohortveil.learn.recipe import OptimizerName

_ADAM_MEAN, _ADAM_SQUARE, _ADAM_FLOOR = 0.9, 0.999, 1e-8


@dataclass(frozen=True)
class Tuning:
    """Hyperparameters, with the meanings that they have in PyTorch."""

    learning_rate: float
    clip: float | None = None
    optimizer: OptimizerName = "sgd"
    momentum: float = 0.0
    weight_decay: float = 0.0
    average: float = 0.0
    """The share of the last steps whose parameters are averaged into the result."""
    first_logits: tuple[float, ...] = (0.0,)
    """What the output bias starts at."""


class Optimizer:
    """SGD with momentum, or Adam, on flat parameters that it changes in place."""

    def __init__(self, parameters: FloatArray, tuning: Tuning, steps: int) -> None:
        self._parameters = parameters
        self._tuning = tuning
        self._velocity = np.zeros_like(parameters)
        self._squares = np.zeros_like(parameters)
        self._total = np.zeros(len(parameters))
        self._averaged = round(tuning.average * steps)
        self._steps = steps
        self._taken = 0

    def step(self, gradient_sum: FloatArray, divisor: float) -> None:
        tuning = self._tuning
        self._taken += 1
        if tuning.optimizer == "adam":
            gradient = gradient_sum / divisor + tuning.weight_decay * self._parameters
            self._parameters -= tuning.learning_rate * self._adam_direction(gradient)
        else:
            _sgd_step(
                self._parameters, self._velocity, gradient_sum, 1 / divisor,
                tuning.learning_rate, tuning.momentum, tuning.weight_decay,
            )  # fmt: skip
        if self._taken > self._steps - self._averaged:
            self._total += self._parameters

    def finish(self) -> None:
        if self._averaged:
            self._parameters[:] = self._total / self._averaged

    def _adam_direction(self, gradient: FloatArray) -> FloatArray:
        self._velocity += (1 - _ADAM_MEAN) * (gradient - self._velocity)
        self._squares += (1 - _ADAM_SQUARE) * (gradient * gradient - self._squares)
        spread = np.sqrt(self._squares) / math.sqrt(1 - _ADAM_SQUARE**self._taken) + _ADAM_FLOOR
        direction: FloatArray = self._velocity / (1 - _ADAM_MEAN**self._taken) / spread
        return direction


@kernel(fastmath={"contract"})
def _sgd_step(
    parameters: FloatArray,
    velocity: FloatArray,
    gradient_sum: FloatArray,
    scale: float,
    rate: float,
    momentum: float,
    decay: float,
) -> None:
    for index in range(len(parameters)):
        step = np.float32(scale) * gradient_sum[index] + np.float32(decay) * parameters[index]
        if momentum:
            step += np.float32(momentum) * velocity[index]
            velocity[index] = step
        parameters[index] -= np.float32(rate) * step
