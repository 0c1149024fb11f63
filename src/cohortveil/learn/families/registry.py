"""The model families. A new one is a module with these names, its recipe, and a line here."""

from collections.abc import Callable
from typing import Any, Protocol

from cohortveil.data.cohort import Cohort
from cohortveil.learn.families import boosting, networks, pytorch
from cohortveil.learn.families.onnx_graph import Graph
from cohortveil.learn.features.layout import MatrixLayout
from cohortveil.learn.model import Model, Scorer
from cohortveil.learn.sgd.plan import TrainingPlan
from cohortveil.privacy.noise import Randomness
from cohortveil.settings import Unit


class Family(Protocol):
    def fit(
        self,
        cohort: Cohort,
        recipe: Any,
        unit: Unit,
        randomness: Randomness,
        plan: TrainingPlan | None,
    ) -> Model:
        """`plan` is that of a private recipe, if it was made in advance."""

    def to_tensors(self, scorer: Any, /) -> dict[str, Any]: ...
    def from_tensors(
        self, recipe: Any, layout: MatrixLayout, outputs: int, tensors: dict[str, Any]
    ) -> Scorer:
        """Raises a ValueError if they don't fit the layout."""

    @property
    def to_onnx(self) -> Callable[[Graph, Model, Any], str] | None:
        """Adds a scorer's nodes, and names its logits. None if the family has no export."""


FAMILIES: dict[str, Family] = {
    "logistic": networks,
    "mlp": networks,
    "torch": pytorch,
    "boosting": boosting,
    "xgboost": boosting,
}
