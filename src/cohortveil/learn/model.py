"""A fitted model: how columns become features, and features become risks."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from cohortveil.arrays import FloatArray
from cohortveil.data.cohort import Cohort
from cohortveil.data.field import Field
from cohortveil.data.levels import hides
from cohortveil.data.schema import HIDDEN, Column, Hierarchy, Level, Source
from cohortveil.errors import InputError
from cohortveil.learn.families.pytorch import TorchModel
from cohortveil.learn.families.trees import TreeEnsemble
from cohortveil.learn.features.design import Design
from cohortveil.learn.features.layout import MatrixLayout
from cohortveil.learn.onnx_runtime import Export
from cohortveil.learn.recipe import Recipe
from cohortveil.learn.sgd.calibration import Calibration
from cohortveil.learn.sgd.network import Network
from cohortveil.learn.sgd.optimizer import Tuning
from cohortveil.learn.sgd.plan import TrainingPlan
from cohortveil.privacy.guarantee import Guarantee
from cohortveil.settings import Settings, Unit

Scorer = Network | TreeEnsemble | TorchModel | Export


class Input(Settings):
    """How to read one raw column. It holds only what the study file declared."""

    column: Column
    level: Level | None = None
    hierarchy: Hierarchy | None = None

    @classmethod
    def of(cls, field: Field) -> "Input":
        """A hierarchy file may list rare values, so it is kept only where scoring needs it."""
        column, level = field.column.model_copy(update={"hierarchy": None}), field.level
        if not field.hierarchy or not isinstance(level, int | float):
            return cls(column=column, level=level)
        if level == 0:
            return cls(column=column)
        if hides(field.hierarchy, int(level)):
            return cls(column=column, level=HIDDEN)
        return cls(column=column, level=level, hierarchy=field.hierarchy)


@dataclass(frozen=True, eq=False)
class Model:
    recipe: Recipe
    unit: Unit
    inputs: Mapping[str, Input]
    layout: MatrixLayout
    scorer: Scorer
    calibration: Calibration
    guarantee: Guarantee | None = None
    tuning: Tuning | None = None
    """The hyperparameters that were used, defaults included. None for trees."""
    plan: TrainingPlan | None = None
    seconds_per_step: float | None = None
    """Neither this nor the plan is saved."""
    seeded: bool = False
    spelling: Source = field(default_factory=Source)
    """How raw records are written: missing markers, encoding, decimal mark and date order."""

    @property
    def steps(self) -> int | None:
        return self.plan.steps if self.plan else None

    @property
    def device(self) -> str:
        return self.recipe.device or "cpu"

    @property
    def columns(self) -> dict[str, Column]:
        return {name: read.column for name, read in self.inputs.items()}

    @property
    def levels(self) -> dict[str, Level]:
        return {name: read.level for name, read in self.inputs.items() if read.level is not None}

    def predict(self, cohort: Cohort) -> FloatArray:
        """Each record's risk. Columns that are still raw are generalized as in training."""
        if absent := [name for name in self.inputs if name not in cohort.fields]:
            raise InputError(f"The model needs columns that are not declared: {', '.join(absent)}.")
        raw = {name: to for name, to in self.levels.items() if cohort.fields[name].level is None}
        cohort = cohort.generalized(raw) if raw else cohort
        if isinstance(self.scorer, Export):
            return self.scorer.risks(self.layout, cohort)
        if isinstance(self.scorer, TreeEnsemble):
            return self.calibration.risks(self.scorer.logits(self.layout.ordinal(cohort)))
        return self.calibration.risks(self.scorer.logits(Design.of(self.layout, cohort)))
