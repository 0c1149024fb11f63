"""The study file as typed values."""

import itertools
import tomllib
from collections.abc import Mapping
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import Field, PrivateAttr, ValidationError, field_validator, model_validator

from cohortveil.attacks.settings import AttackSettings
from cohortveil.data.schema import Column, Name, Source
from cohortveil.deid.strategy import ReidentificationSettings, Strategy, default_strategies
from cohortveil.errors import InputError, suggestion
from cohortveil.findings import SOURCE
from cohortveil.learn.recipe import AnyRecipe, Recipe, default_recipes
from cohortveil.outcomes.registry import AnyTask
from cohortveil.settings import Settings, Unit
from cohortveil.study.limits import Limits, Policy, ReleaseSettings
from cohortveil.synthesis.settings import CountTables, SynthesisSettings

Named = TypeVar("Named")

_SWEPT_KEYS = ("epsilon", "noise", "clip")


class Protocol(Settings):
    """The `[study]` table."""

    unit: Unit = "patient"
    runs: Annotated[int, Field(ge=1, le=1_000)] = 6
    bootstrap: Annotated[int, Field(ge=10, le=100_000)] = 1_500
    seed: Annotated[int, Field(ge=0)] = 0
    held_back: Annotated[float, Field(ge=0.01, le=0.5)] = 0.2
    """The chance that `train` keeps a patient back, to measure and attack the model."""
    synthetic: bool = False
    """Whether the records are made up, which every report then says."""


class Risk(ReidentificationSettings, AttackSettings):
    """The `[risk]` table."""


class Study(Settings):
    study: Protocol = Protocol()
    data: Source = Source()
    columns: Annotated[dict[Name, Column], Field(min_length=1)]
    outcome: AnyTask | None = None
    strategies: dict[str, Strategy] = Field(default_factory=dict)
    models: dict[str, AnyRecipe] = Field(default_factory=dict)
    synthesis: SynthesisSettings = SynthesisSettings()
    counts: CountTables = Field(default_factory=dict)
    risk: Risk = Risk()
    limits: Limits = Limits()
    release: ReleaseSettings = ReleaseSettings()
    _path: Path | None = PrivateAttr(None)

    @field_validator("models", mode="before")
    @classmethod
    def _expand_sweeps(cls, models: Any) -> Any:
        if not isinstance(models, dict):
            return models
        return {
            swept_name: swept
            for name, recipe in models.items()
            for swept_name, swept in _sweep(name, recipe).items()
        }

    @model_validator(mode="after")
    def _reserve_source(self) -> Self:
        if SOURCE in self.strategies:
            raise ValueError(
                f"'{SOURCE}' means the table as it is, so no strategy can be named so."
            )
        return self

    @property
    def path(self) -> Path | None:
        """The file that this study came from, if any."""
        return self._path

    @property
    def policy(self) -> Policy:
        return Policy(self.limits, self.release.audience)

    @cached_property
    def all_strategies(self) -> dict[str, Strategy]:
        outcomes = self.outcome.columns if self.outcome else ()
        return self.strategies or default_strategies(self.columns, outcomes)

    @cached_property
    def all_models(self) -> dict[str, Recipe]:
        return (self.models or default_recipes()) if self.outcome else {}

    def strategy(self, name: str | None) -> tuple[str, Strategy]:
        """The strategy of this name, or the last."""
        return _pick(self.all_strategies, name, "strategy")

    def model(self, name: str | None) -> tuple[str, Recipe]:
        """The model of this name, or the last."""
        if not self.outcome:
            raise InputError("A model needs an [outcome] table in the study file.")
        return _pick(self.all_models, name, "model")


StudyLike = Study | Mapping[str, Any] | str | PathLike[str]


def load_study(study: StudyLike) -> Study:
    """Read a study from its TOML file, or from a mapping of the same shape."""
    if isinstance(study, Study):
        return study
    if isinstance(study, Mapping):
        return _validated(dict(study), "The study", Path())
    path = Path(study)
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Can't read the study file {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"The study file {path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"The study file {path} is not valid TOML: {error}.") from None
    loaded = _validated(tables, f"The study file {path}", path.parent)
    loaded._path = path
    return loaded


def _validated(tables: dict[str, Any], subject: str, folder: Path) -> Study:
    try:
        return Study.model_validate(tables, context={"folder": folder})
    except ValidationError as error:
        problems = "".join(f"\n  {_describe(problem)}" for problem in error.errors())
        raise InputError(f"{subject} can't be used:{problems}") from None


def _describe(problem: Mapping[str, Any]) -> str:
    place = ".".join(map(str, problem["loc"]))
    cause: str = problem["msg"].removeprefix("Value error, ")
    return f"{place}: {cause}" if place else cause


def _sweep(name: str, recipe: Any) -> dict[str, Any]:
    """One recipe for each combination of the keys that were given as lists."""
    if not isinstance(recipe, dict):
        return {name: recipe}
    lists = {key: recipe[key] for key in _SWEPT_KEYS if isinstance(recipe.get(key), list)}
    if not all(lists.values()):
        raise ValueError(f"'{name}' sweeps over an empty list.")
    points = (dict(zip(lists, point, strict=True)) for point in itertools.product(*lists.values()))
    return {
        " ".join([name, *(f"{key}={value}" for key, value in point.items())]): recipe | point
        for point in points
    }


def unused_name(name: str, taken: Mapping[str, object]) -> str:
    """For a table that is to be pasted into the study file."""
    names = itertools.chain([name], (f"{name}{number}" for number in itertools.count(2)))
    return next(it for it in names if it not in taken)


def _pick(named: Mapping[str, Named], name: str | None, noun: str) -> tuple[str, Named]:
    name = next(reversed(list(named))) if name is None else name
    if name not in named:
        raise InputError(
            f"The study has no {noun} '{name}', only: {', '.join(named)}.{suggestion(name, named)}"
        )
    return name, named[name]
