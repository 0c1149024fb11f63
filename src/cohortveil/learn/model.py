"""A fitted model: how columns become features, and features become risks."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from cohortveil.arrays import FloatArray
from cohortveil.data.cohort import Cohort
from cohortveil.data.field import Field
from cohortveil.data.levels import hides
from cohortveil.data.schema import HIDDEN, Column, Hierarchy, Level, Source
from cohortveil.errors import InputError
from cohortveil.learn.contents import Orders, Search
from cohortveil.learn.features.layout import MatrixLayout
from cohortveil.learn.features.pooling import declared_keys
from cohortveil.learn.recipe import Recipe
from cohortveil.learn.sgd.optimizer import Tuning
from cohortveil.outcomes.head import Head
from cohortveil.outcomes.task import Task, Truth, task_of
from cohortveil.privacy.guarantee import Guarantee
from cohortveil.settings import Settings, Unit


class Scorer(Protocol):
    def score(self, layout: MatrixLayout, cohort: Cohort) -> FloatArray:
        """Each record's logits, before calibration."""

    def inspect(self, layout: MatrixLayout, members: Cohort, search: Search) -> None:
        """Show the search whatever could describe a few of these records."""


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


def inputs_of(cohort: Cohort) -> dict[str, Input]:
    return {name: Input.of(cohort.fields[name]) for name in cohort.inputs}


@dataclass(frozen=True, eq=False)
class Model:
    recipe: Recipe
    unit: Unit
    inputs: Mapping[str, Input]
    layout: MatrixLayout
    scorer: Scorer
    head: Head
    guarantee: Guarantee | None = None
    tuning: Tuning | None = None
    """The hyperparameters that were used, defaults included. None for trees."""
    seconds_per_step: float | None = None
    """Not saved."""
    seeded: bool = False
    spelling: Source = field(default_factory=Source)
    """How raw records are written: missing markers, encoding, decimal mark and date order."""
    importance: Mapping[str, float] | None = None
    """Each column's share in what moves the answers, once `explained` has found it."""

    @property
    def columns(self) -> dict[str, Column]:
        return {name: read.column for name, read in self.inputs.items()}

    @property
    def levels(self) -> dict[str, Level]:
        return {name: read.level for name, read in self.inputs.items() if read.level is not None}

    def predict(self, cohort: Cohort) -> FloatArray:
        """Each record's answer, in the form of the cohort's own outcome if it has one.

        Columns that are still raw are generalized as in training.
        """
        answers = self.head.answers(self.logits(cohort))
        is_same = not (cohort.task and self.head.support)
        return answers if is_same else task_of(cohort).aligned(answers, self.head.support)

    def logits(self, cohort: Cohort) -> FloatArray:
        return self.scorer.score(self.layout, self._at_levels(cohort))

    def inspect(self, members: Cohort, orders: Orders, search: Search) -> None:
        cells = {name: members.codes(name)[orders(place)] for place, name in enumerate(self.inputs)}
        members = self._at_levels(members.with_codes(cells))
        self.scorer.inspect(self.layout, members, search)
        if members.task and not self.recipe.private:
            search.names(members.task.column, self.head.strata(Truth.of(members)))
        for vocabulary in self.layout.vocabularies:
            field, declared = members.fields[vocabulary.column], self.columns[vocabulary.column]
            listed = declared_keys(replace(field, column=declared))
            # A blank is no patient's value, and the study's own lists say nothing of any patient.
            is_telling = [key is not None and key not in listed for key in vocabulary.keys]
            positions = vocabulary.positions(field)
            named = np.where(np.array([*is_telling, False])[positions], positions, -1)
            search.names(vocabulary.column, named[members.codes(vocabulary.column)])

    def _at_levels(self, cohort: Cohort) -> Cohort:
        if absent := [name for name in self.inputs if name not in cohort.fields]:
            raise InputError(f"The model needs columns that are not declared: {', '.join(absent)}.")
        raw = {name: to for name, to in self.levels.items() if cohort.fields[name].level is None}
        return cohort.generalized(raw) if raw else cohort


def require_same_outcome(model: Model, task: Task) -> None:
    if model.head.type != task.type:
        raise InputError(
            f"The model's outcome has the type '{model.head.type}', and the study's '{task.type}'."
        )
