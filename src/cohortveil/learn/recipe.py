"""A `[models.NAME]` table of a study file. Each `kind` has its own keys."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field, PositiveFloat, PositiveInt, ValidationInfo

from cohortveil.errors import suggestion
from cohortveil.privacy.guarantee import Delta, Orders
from cohortveil.settings import Accountant, Settings, Share, beside_study

OptimizerName = Literal["sgd", "adam"]
Widths = tuple[Annotated[int, Field(gt=0, le=4096)], ...]


class Recipe(Settings):
    """How to train one model. What is given is used exactly; the rest has public defaults."""

    kind: str
    learning_rate: PositiveFloat | None = None

    @property
    def private(self) -> bool:
        return False


class DescentRecipe(Recipe):
    kind: str = "logistic"
    epsilon: Annotated[float, Field(ge=0.001, le=1000)] | None = None
    noise: Annotated[float, Field(ge=1e-6, le=1e9)] | None = None
    delta: Delta | None = None
    public_count: PositiveInt | None = None
    clip: Annotated[float, Field(ge=1e-9, le=1e12)] | None = None
    accountant: Accountant | None = None
    orders: Orders | None = None
    calibrate: bool | None = None
    optimizer: OptimizerName | None = None
    momentum: Annotated[float, Field(ge=0, lt=1)] | None = None
    batch_size: PositiveInt | None = None
    epochs: PositiveInt | None = None
    weight_decay: pydantic.NonNegativeFloat | None = None
    average: Share | None = None

    @property
    def private(self) -> bool:
        return self.epsilon is not None or self.noise is not None

    @property
    def hand_tuned(self) -> bool:
        """Such a recipe gets no momentum, averaging, decay or shrinkage that it didn't ask for."""
        return self.optimizer is not None or self.learning_rate is not None

    @property
    def layers(self) -> tuple[int, ...]:
        """The widths of the hidden layers."""
        return ()

    @pydantic.model_validator(mode="after")
    def _refuse_unused_keys(self) -> Self:
        given = {key for key, value in self if value is not None}
        unused = (
            set()
            if self.private
            else given & {"delta", "clip", "accountant", "orders", "public_count"}
        )
        problems = [f"'{key}' needs 'epsilon' or 'noise'." for key in sorted(unused)]
        problems += [
            f"Give '{one}' or '{other}', not both."
            for one, other in (("epsilon", "noise"), ("hidden", "module"))
            if {one, other} <= given
        ]
        if self.orders and self.accountant != "rdp":
            problems.append("'orders' needs accountant = \"rdp\".")
        if self.momentum is not None and self.optimizer == "adam":
            problems.append("'momentum' applies to optimizer = \"sgd\" only.")
        if problems:
            raise ValueError(" ".join(problems))
        return self


class MlpRecipe(DescentRecipe):
    hidden: Annotated[Widths, Field(min_length=1)] | None = None

    @property
    def layers(self) -> tuple[int, ...]:
        return (32,) if self.hidden is None else self.hidden


class TorchRecipe(MlpRecipe):
    hidden: Widths | None = None
    module: str | Callable[[int], Any] | None = None
    device: Annotated[str, Field(pattern=r"^(cpu|cuda(:\d+)?)$")] | None = None

    @pydantic.field_validator("module")
    @classmethod
    def _locate_module(cls, module: object, info: ValidationInfo) -> object:
        if not isinstance(module, str):
            return module
        place, _, function = module.rpartition(":")
        if not place or not function.isidentifier():
            raise ValueError("expected 'package.module:function' or 'file.py:function'")
        return f"{beside_study(Path(place), info)}:{function}" if place.endswith(".py") else module

    @pydantic.field_serializer("module", when_used="json-unless-none")
    def _name_module(self, module: str | Callable[[int], Any]) -> str:
        """A name for people to read. A file's folder is nobody else's business."""
        if isinstance(module, str):
            return Path(module).name
        return f"{module.__module__}:{getattr(module, '__name__', 'build').strip('<>')}"


class TreesRecipe(Recipe):
    trees: PositiveInt | None = None
    depth: PositiveInt | None = None
    leaves: Annotated[int, Field(ge=2)] | None = None


class BoostingRecipe(TreesRecipe):
    min_leaf: PositiveInt | None = None


RECIPES: dict[str, type[Recipe]] = {
    "logistic": DescentRecipe,
    "mlp": MlpRecipe,
    "torch": TorchRecipe,
    "boosting": BoostingRecipe,
    "xgboost": TreesRecipe,
}


def recipe_of(given: Any, context: Any = None) -> Recipe:
    """The recipe of the table's `kind`."""
    if not isinstance(given, dict):
        return Recipe.model_validate(given)
    given = {"kind": "logistic"} | {key: it for key, it in given.items() if it is not None}
    if (kind := str(given["kind"])) not in RECIPES:
        raise ValueError(f"'kind' is one of {', '.join(RECIPES)}.{suggestion(kind, RECIPES)}")
    known = {key for recipe in RECIPES.values() for key in recipe.model_fields}
    if unused := sorted(given.keys() & known - RECIPES[kind].model_fields.keys()):
        raise ValueError(" ".join(f"'{key}' does not apply to kind '{kind}'." for key in unused))
    return RECIPES[kind].model_validate(given, context=context)


AnyRecipe = Annotated[
    pydantic.SerializeAsAny[Recipe],
    pydantic.BeforeValidator(lambda given, info: recipe_of(given, info.context)),
]


def default_recipes() -> dict[str, Recipe]:
    return {"plain": BoostingRecipe(kind="boosting"), "private": DescentRecipe(epsilon=1.0)}
