"""A `[models.NAME]` table of a study file."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_serializer,
    field_validator,
    model_validator,
)

from cohortveil.settings import Settings, Share, beside_study

Kind = Literal["logistic", "mlp", "boosting", "xgboost", "torch"]
Accountant = Literal["pld", "rdp"]
Optimizer = Literal["sgd", "adam"]
Delta = Annotated[float, Field(gt=0, lt=1)]
Orders = Annotated[tuple[Annotated[float, Field(gt=1, le=10_000)], ...], Field(min_length=1)]

_PRIVATE_KEYS = {"delta", "clip", "accountant", "orders"}
_DESCENT_KEYS = _PRIVATE_KEYS | {
    "epsilon", "noise", "calibrate", "optimizer", "momentum", "batch_size", "epochs",
    "learning_rate", "weight_decay", "average",
}  # fmt: skip
_TREE_KEYS = {"trees", "depth", "leaves", "learning_rate"}
_KEYS_OF_KIND: dict[Kind, set[str]] = {
    "logistic": _DESCENT_KEYS,
    "mlp": _DESCENT_KEYS | {"hidden"},
    "torch": _DESCENT_KEYS | {"hidden", "module", "device"},
    "boosting": _TREE_KEYS | {"min_leaf"},
    "xgboost": _TREE_KEYS,
}


class Recipe(Settings):
    """How to train one model. What is given is used exactly; the rest has public defaults."""

    kind: Kind = "logistic"

    epsilon: Annotated[float, Field(ge=0.001, le=1000)] | None = None
    noise: Annotated[float, Field(ge=1e-6, le=1e9)] | None = None
    delta: Delta | None = None
    clip: Annotated[float, Field(ge=1e-9, le=1e12)] | None = None
    accountant: Accountant | None = None
    orders: Orders | None = None
    calibrate: bool | None = None

    hidden: tuple[Annotated[int, Field(gt=0, le=4096)], ...] | None = None
    optimizer: Optimizer | None = None
    momentum: Annotated[float, Field(ge=0, lt=1)] | None = None
    batch_size: PositiveInt | None = None
    epochs: PositiveInt | None = None
    learning_rate: PositiveFloat | None = None
    weight_decay: NonNegativeFloat | None = None
    average: Share | None = None

    trees: PositiveInt | None = None
    depth: PositiveInt | None = None
    leaves: Annotated[int, Field(ge=2)] | None = None
    min_leaf: PositiveInt | None = None

    module: str | Callable[[int], Any] | None = None
    device: Annotated[str, Field(pattern=r"^(cpu|cuda(:\d+)?)$")] | None = None

    @property
    def private(self) -> bool:
        return self.epsilon is not None or self.noise is not None

    @property
    def grows_trees(self) -> bool:
        return self.kind in ("boosting", "xgboost")

    @property
    def hand_tuned(self) -> bool:
        """Such a recipe gets no momentum, averaging, decay or shrinkage that it didn't ask for."""
        return self.optimizer is not None or self.learning_rate is not None

    @property
    def layers(self) -> tuple[int, ...]:
        """The widths of the hidden layers."""
        default = () if self.kind == "logistic" else (32,)
        return default if self.hidden is None else self.hidden

    @field_validator("module")
    @classmethod
    def _locate_module(cls, module: object, info: ValidationInfo) -> object:
        if not isinstance(module, str):
            return module
        place, _, function = module.rpartition(":")
        if not place or not function.isidentifier():
            raise ValueError("expected 'package.module:function' or 'file.py:function'")
        return f"{beside_study(Path(place), info)}:{function}" if place.endswith(".py") else module

    @field_serializer("module", when_used="json-unless-none")
    def _name_module(self, module: str | Callable[[int], Any]) -> str:
        """A name for people to read. A file's folder is nobody else's business."""
        if isinstance(module, str):
            return Path(module).name
        return f"{module.__module__}:{getattr(module, '__name__', 'build').strip('<>')}"

    @model_validator(mode="after")
    def _refuse_unused_keys(self) -> "Recipe":
        given = {key for key, value in self if value is not None} - {"kind"}
        usable = _KEYS_OF_KIND[self.kind]
        problems = [
            f"'{key}' does not apply to kind '{self.kind}'." for key in sorted(given - usable)
        ]
        if not self.private:
            unused = sorted(given & usable & _PRIVATE_KEYS)
            problems += [f"'{key}' needs 'epsilon' or 'noise'." for key in unused]
        problems += [
            f"Give '{one}' or '{other}', not both."
            for one, other in (("epsilon", "noise"), ("hidden", "module"))
            if {one, other} <= given
        ]
        if self.orders and self.accountant != "rdp":
            problems.append("'orders' needs accountant = \"rdp\".")
        if self.momentum is not None and self.optimizer == "adam":
            problems.append("'momentum' applies to optimizer = \"sgd\" only.")
        if self.kind == "mlp" and self.hidden == ():
            problems.append("'hidden' needs at least one layer.")
        if problems:
            raise ValueError(" ".join(problems))
        return self


def default_recipes() -> dict[str, Recipe]:
    return {"plain": Recipe(kind="boosting"), "private": Recipe(epsilon=1.0)}
