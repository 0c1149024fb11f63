"""The labels that a strategy gives a column: its level, Safe Harbor's pooling, rare grouping."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import narwhals as nw
import numpy as np
import polars as pl

from cohortveil.arrays import BoolArray, FloatArray, IntArray
from cohortveil.data.cohort import PATIENT, Cohort
from cohortveil.data.engine import RECORDS, Frame, by_code, counted, fetched, figures, mapped
from cohortveil.data.levels import generalize
from cohortveil.data.parse.values import in_natural_order, positions
from cohortveil.data.schema import HIDDEN, Level
from cohortveil.data.spelling import OTHER_LABEL
from cohortveil.deid.classes import SIZE, counts_patients, group_sizes
from cohortveil.deid.recode.safe_harbor import pooled_years, safe_level
from cohortveil.deid.strategy import Strategy
from cohortveil.errors import InputError, suggestion
from cohortveil.settings import Unit

RareValues = Literal["grouped", "joined", "suppressed"]
"""They are Other; or Other, with the next rarest value; or their records are to be removed."""
_CODE = "__code"


@dataclass(frozen=True)
class Step:
    """One column at one level."""

    level: Level | None
    generalized: pl.Series
    """Each of the source's values at the level."""
    labels: pl.Series
    """The same after pooling and grouping: the labels that are released."""
    codes: IntArray
    """A number for each source value's label."""
    costs: FloatArray
    """For each source value, the share of the column's other possible values under its label."""
    rare: RareValues | None = None


@dataclass(frozen=True)
class Recoded:
    """A cohort with new labels, and the steps that they come from."""

    cohort: Cohort
    steps: Mapping[str, tuple[Step, ...]]
    """A column has several steps, finest first, only after a local search."""
    optimal: bool | None = None

    def by_label(self, name: str, figure: Callable[[Step], FloatArray]) -> FloatArray:
        """From a figure for each source value. A label of two levels counts as the coarser."""
        values = self.cohort.fields[name].values
        costs = np.zeros(len(values))
        for step in self.steps[name]:
            used = step.labels.is_in(values.implode(), nulls_equal=True)
            costs[positions(step.labels.filter(used), values)] = figure(step)[used.to_numpy()]
        return costs


@dataclass(frozen=True)
class Recoder:
    """Applies a strategy's rules to the source, at whichever levels are asked for."""

    source: Cohort
    strategy: Strategy
    unit: Unit

    def step(self, name: str, level: Level | None) -> Step:
        field = self.source.fields[name]
        labels = generalized = generalize(field, level)
        if self.strategy.safe_harbor:
            labels = pooled_years(self.source, name, labels)
        rare = None
        if name in self.strategy.group_rare and level != HIDDEN:
            labels, rare = self._grouped(name, labels, self.strategy.group_rare[name])
        # A hierarchy file also lists values that no record has. They count toward the loss.
        domain = labels
        if absent := field.hierarchy and {row[0] for row in field.hierarchy} - set(field.values):
            unused = replace(field, values=pl.Series(list(absent)))
            domain = pl.concat([labels, generalize(unused, level)])
        numbers = label_numbers(domain)
        codes = numbers[: len(labels)]
        costs = (np.bincount(numbers)[codes] - 1) / max(len(domain) - 1, 1)
        return Step(level, generalized, labels, codes, costs, rare)

    def bits(self, name: str, step: Step) -> FloatArray:
        """What each source value's label tells: the rarer the label, the more."""
        records = self._tallies[name]
        under_label = np.bincount(step.codes, records)[step.codes]
        return np.log2(self.records / np.maximum(under_label, 1), dtype=np.float64)

    @cached_property
    def records(self) -> int:
        return len(self.source)

    @cached_property
    def _tallies(self) -> dict[str, FloatArray]:
        """How many records have each value of each quasi-identifier."""
        names = self.source.named("quasi")
        return {
            name: np.bincount(
                it["cell"].cast(pl.Int64), it["records"], len(self.source.fields[name].values)
            ).astype(float)
            for name, it in counted(self.source.frame, names).items()
        }

    @cached_property
    def fixed_steps(self) -> dict[str, Step]:
        """Every quasi-identifier and every column that changes, at the strategy's own levels."""
        steps = {}
        for name, field in self.source.fields.items():
            level = self.strategy.generalize.get(name)
            level = safe_level(field, level) if self.strategy.safe_harbor else level
            if (
                level is not None
                or name in self.strategy.group_rare
                or field.column.role == "quasi"
            ):
                steps[name] = self.step(name, level)
        return steps

    def at(self, steps: Mapping[str, Step]) -> Recoded:
        cohort = self.source
        for name, step in steps.items():
            if not step.labels.equals(cohort.fields[name].values):
                cohort = cohort.recoded(name, step.labels)
        fields = {name: replace(cohort.fields[name], level=steps[name].level) for name in steps}
        cohort = replace(cohort, fields={**cohort.fields, **fields})
        return Recoded(cohort, {name: (step,) for name, step in steps.items()})

    def _grouped(
        self, name: str, labels: pl.Series, least: int
    ) -> tuple[pl.Series, RareValues | None]:
        """Rare labels become Other.

        If Other is rare itself, it takes the next rarest label too, or else its few records go:
        whichever loses fewer cells.
        """
        per_patient = counts_patients(self.source, self.unit)
        values = in_natural_order(labels, self.source.fields[name].column.type)
        codes = positions(labels, values)
        frame = self.source.frame.select(name, PATIENT)
        frame = mapped(frame, {_CODE: by_code(name, codes)})
        sizes = fetched(group_sizes(frame, _CODE, per_patient)).sort(SIZE, _CODE)
        grouped = values.eq_missing(OTHER_LABEL).to_numpy(writable=True)
        rare = sizes.filter(pl.col(SIZE) < least)[_CODE].to_numpy()
        if not len(rare):
            return labels, None
        grouped[rare] = True
        is_grouped = pl.Series(grouped[sizes[_CODE]])
        few, others = int(sizes.filter(is_grouped)[RECORDS].sum()), sizes.filter(~is_grouped)
        how: RareValues = "grouped"
        if others.height and size_of(frame, _CODE, grouped, per_patient) < least:
            is_allowed = few <= self.strategy.suppression_limit * self.records
            loses_less = few * len(self.source.fields) < others[RECORDS][0]
            how = "suppressed" if is_allowed and loses_less else "joined"
            grouped[others[_CODE][0]] = how == "joined"
        return labels.set(pl.Series(grouped).gather(codes), OTHER_LABEL), how


def label_numbers(labels: pl.Series) -> IntArray:
    """Equal numbers for equal labels, counting up from 0 as new ones appear."""
    numbers: dict[str | None, int] = {}
    return np.array(
        [numbers.setdefault(label, len(numbers)) for label in labels.to_list()], np.int32
    )


def size_of(frame: Frame, name: str, codes: BoolArray, per_patient: bool) -> int:
    """How many patients, or records, have one of the marked codes."""
    frame = frame.filter(nw.col(name).is_in(np.flatnonzero(codes).tolist()))
    return figures(frame, nw.col(PATIENT).n_unique() if per_patient else nw.len())[0]


def check_names(names: Iterable[str], key: str, choices: Iterable[str], kind: str) -> None:
    choices = tuple(choices)
    for name in names:
        if name not in choices:
            raise InputError(
                f"{key} names '{name}', which is not {kind}.{suggestion(name, choices)}"
            )
