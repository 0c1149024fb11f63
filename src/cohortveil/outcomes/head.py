"""The end of a fitted model: what its outputs are trained on, and how they become answers."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, Self

import numpy as np

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.outcomes.losses import derivatives
from cohortveil.outcomes.task import Start, Truth
from cohortveil.settings import Settings

Errors = Callable[[FloatArray, FloatArray], FloatArray]
"""From logits and a head's own calibration parameters to each record's derivative by all these."""


class Graph(Protocol):
    def add(self, operator: str, *operands: Any, **attributes: Any) -> str: ...


class TreeTargets(NamedTuple):
    objective: Literal["classes", "squared_error", "poisson"]
    values: FloatArray | IntArray
    weights: FloatArray | None = None
    """A record of weight 0 is left out."""


class Effect(NamedTuple):
    """How a linear model's weights are read."""

    measure: Literal["odds_ratio", "hazard_ratio", "difference"]
    of: str | None
    values: FloatArray


class Head(Settings):
    """For a private model, all that it holds is declared or paid for."""

    loss: ClassVar[int]
    own_parameters: ClassVar[int] = 0
    """How many calibration adds to the slope and the intercepts."""
    is_always_calibrated: ClassVar[bool] = False
    widening: ClassVar[float] = 3
    """By how much calibration may widen its clipping norm, where the noise allows."""

    type: str
    column: str | None = None
    slope: float = 1.0
    intercepts: tuple[float, ...] = (0.0,)

    @property
    def outputs(self) -> int:
        return len(self.intercepts)

    @property
    def support(self) -> tuple[Any, ...] | None:
        """What the columns of an answer stand for, if it has several."""
        return None

    @abstractmethod
    def targets(self, truth: Truth) -> FloatArray: ...

    @abstractmethod
    def tree_targets(self, truth: Truth) -> TreeTargets: ...

    def strata(self, truth: Truth) -> IntArray:
        """Which records the weights describe together, or -1. A few would be described too well."""
        return truth.labels.astype(np.intp)

    def rebased(self, logits: Callable[[], FloatArray], truth: Truth) -> Self:
        """With whatever a plain model can fit exactly, once its logits are known."""
        return self

    def answers(self, logits: FloatArray) -> FloatArray:
        return self._answers(self.slope * logits + np.array(self.intercepts))

    @abstractmethod
    def _answers(self, logits: FloatArray) -> FloatArray: ...

    @abstractmethod
    def shown(self, answers: FloatArray) -> dict[str, FloatArray]:
        """The columns that `predict` prints."""

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.shown(self.answers(np.zeros((1, self.outputs)))))

    @abstractmethod
    def logits_of(self, shown: FloatArray) -> FloatArray:
        """The calibrated logits behind the columns of `shown`."""

    def to_onnx(self, graph: Graph, logits: str) -> str:
        """The columns of `shown`, as a matrix."""
        scaled = graph.add("Mul", logits, self.slope)
        return self._to_onnx(graph, graph.add("Add", scaled, self.intercepts))

    @abstractmethod
    def _to_onnx(self, graph: Graph, logits: str) -> str: ...

    @abstractmethod
    def effects(self, changes: FloatArray) -> list[Effect]:
        """What changes in the logits, one in each row, do to the answer."""

    # What `calibrate` needs.

    def position(self, logits: FloatArray, start: Start) -> FloatArray:
        """One number for each record, whose histogram shows where the logits lie."""
        return logits[:, 0]

    @abstractmethod
    def curvature(self, positions: FloatArray, start: Start) -> FloatArray:
        """The second derivative of a record's loss, about."""

    def frame(
        self, centre: float, spread: float, curvature: float, start: Start
    ) -> tuple[FloatArray, float, FloatArray]:
        """The logits' origin and spread, and the loss's curvature in each parameter."""
        return np.array([centre]), spread, np.full(2 + self.own_parameters, curvature)

    def widest_error(self, start: Start) -> float:
        """An error that few records exceed."""
        return start.error_scale

    def errors(self, truth: Truth) -> Errors:
        targets = self.targets(truth)
        return lambda logits, own: derivatives(self.loss, logits, targets)

    def calibrated(self, slope: float, intercepts: FloatArray, own: FloatArray) -> Self:
        return self.model_copy(update={"slope": slope, "intercepts": tuple(intercepts.tolist())})

    def uncalibrated(self) -> Self:
        return self.model_copy(update={"slope": 1.0, "intercepts": (0.0,) * self.outputs})
