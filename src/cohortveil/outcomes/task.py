"""What every kind of outcome supplies: to models, to attacks and to the measures of utility.

A model's `answers` have a row for each record. They are flat where there is one number to give.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self, cast

import narwhals as nw
import numpy as np
import polars as pl
from pydantic import model_validator

from cohortveil.arrays import BoolArray, FloatArray, IntArray
from cohortveil.data.cohort import LABEL, VALUE, Cohort
from cohortveil.data.field import Field
from cohortveil.data.records import OutcomeReader
from cohortveil.findings import Measure
from cohortveil.outcomes.regression import Regression
from cohortveil.privacy.histograms import NoisyHistograms
from cohortveil.stats.bootstrap import Resampler
from cohortveil.stats.estimate import Estimate
from cohortveil.stats.predictions import Predictions


@dataclass(frozen=True, eq=False)
class Truth:
    """What happened in each record."""

    task: "Task"
    labels: BoolArray
    """On which of the task's two `sides` it lies."""
    values: FloatArray
    """A class's number, the number itself, or a time."""

    @classmethod
    def of(cls, cohort: Cohort) -> "Truth":
        values: Any = cohort.table[VALUE].to_numpy() if VALUE in cohort.table else cohort.labels
        return cls(task_of(cohort), cohort.labels, values)

    def given_to(self, cohort: Cohort) -> Cohort:
        """The same records with these outcomes."""
        outcomes = pl.Series(LABEL, self.labels), pl.Series(VALUE, self.values)
        frame = nw.from_native(cohort.table.with_columns(outcomes))
        return replace(cohort, frame=frame, task=self.task)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Any) -> "Truth":
        return replace(self, labels=self.labels[rows], values=self.values[rows])

    def chances(self, answers: FloatArray) -> FloatArray:
        return self.task.chances(self, answers.astype(np.float64))

    def constant(self, rows: Any = slice(None)) -> FloatArray:
        """For every record, the best answer of someone who knows these rows' outcomes alone."""
        answer = np.asarray(self.task.constant(self[rows]))
        return np.broadcast_to(answer, (len(self), *answer.shape))


@dataclass(frozen=True, eq=False)
class HeldBack:
    """Records that a model never saw, and its answers for them."""

    resampler: Resampler
    patients: IntArray
    truth: Truth
    answers: FloatArray

    def as_binary(
        self, labels: BoolArray, risks: FloatArray, weights: FloatArray | None = None
    ) -> Predictions:
        return Predictions(self.resampler, self.patients, labels, risks, weights)


@dataclass(frozen=True)
class Survey:
    """A share of a budget of histograms, for one record of each unit."""

    histograms: NoisyHistograms
    weight: float
    delta: float
    units: int

    @property
    def deviation(self) -> float:
        return self.histograms.deviation(self.weight)

    def noisy(self, counts: IntArray) -> FloatArray:
        return self.histograms.noisy(counts, self.weight)


@dataclass(frozen=True)
class Start:
    """Rough figures of the outcome, from which a model's defaults follow."""

    logits: tuple[float, ...]
    """Those of a model that knows nothing of the patient."""
    rate: float
    """The share of positives at which a binary outcome would be about as hard to fit."""
    error_scale: float = 1.0
    """How large errors are beside those of such an outcome."""
    events: bool = False
    """Whether the loss curves with the rate itself, as that of counted events does."""

    @property
    def variance(self) -> float:
        return self.rate if self.events else self.rate * (1 - self.rate)

    @property
    def steepest(self) -> float:
        """About the most that the loss curves, once a model tells patients apart."""
        if self.events:
            return 0.02 + 1.5 * self.rate
        return min(0.25, 0.02 + 1.5 * min(self.rate, 1 - self.rate)) * self.error_scale


class Rescaling(NamedTuple):
    task: "Task"
    forward: Callable[[FloatArray], FloatArray]
    back: Callable[[FloatArray], FloatArray]


class Task(OutcomeReader):
    """An `[outcome]` table. Once a cohort is read, it also knows that cohort's outcomes."""

    skill: ClassVar[str] = "auroc"
    """The metric by which models are compared."""
    score_range: ClassVar[tuple[float, float, str]] = (0, 1, "a probability from 0 to 1")
    blanks_may_be_negative: ClassVar[bool] = False
    survey_share: ClassVar[float] = 0.0
    """The part of an encoding's budget that it needs beyond a count of two sides."""

    type: str

    @model_validator(mode="after")
    def _check_blank(self) -> Self:
        if self.blank == "negative" and not self.blanks_may_be_negative:
            raise ValueError('blank = "negative" is for a binary outcome. Use "drop"')
        return self

    @property
    def sides(self) -> tuple[str, str]:
        """Names for the records whose label is false and true."""
        return "negative", "positive"

    @property
    def needs_threshold(self) -> bool:
        """Whether `head` names values that were not declared."""
        return False

    @abstractmethod
    def labels_of(self, field: Field) -> BoolArray:
        """The label of each value of the outcome's column, in any table."""

    @abstractmethod
    def head(self, truth: Truth, survey: Survey) -> tuple[Any, Start]:
        """The `Head` of a model that is about to be trained."""

    # Attacks.

    @abstractmethod
    def chances(self, truth: Truth, answers: FloatArray) -> FloatArray:
        """Each record's likelihood, from 0 to 1."""

    @abstractmethod
    def exact(self, truth: Truth) -> FloatArray:
        """The answers of a model that knows every outcome."""

    @abstractmethod
    def constant(self, truth: Truth) -> FloatArray | float: ...

    @abstractmethod
    def risks(self, answers: FloatArray) -> FloatArray:
        """One number from 0 to 1 that is high where the label is likely to be true."""

    def strata(self, truth: Truth) -> IntArray:
        """Records with the same small number have like outcomes."""
        return truth.labels.astype(np.intp)

    def groups(self, truth: Truth, patients: IntArray) -> Iterator[tuple[str, BoolArray]]:
        """The records of the groups that are attacked on their own."""
        yield self.sides[1], truth.labels
        yield self.sides[0], np.bincount(patients, truth.labels)[patients] == 0

    # Models that were trained elsewhere.

    def widened(self, support: Sequence[Any] | None) -> Self:
        """With the further classes or times that a model speaks of, so that none goes unseen."""
        return self

    def rescaling(self) -> "Rescaling | None":
        """The scale on which a stand-in for such a model is best trained."""
        return None

    def centred_chances(self, truth: Truth, answers: FloatArray) -> FloatArray:
        """The chances, once an attacker has taken off any bias that all the answers share."""
        return self.chances(truth, answers)

    def score_columns(self, name: str) -> tuple[str, ...]:
        return (name,)

    @abstractmethod
    def aligned(self, answers: FloatArray, support: Sequence[Any] | None = None) -> FloatArray:
        """Another model's answers in this cohort's form, or an error if they can't be.

        `support` says what their columns stand for, where the model knows.
        """

    def from_network(self, outputs: FloatArray, are_logits: bool) -> FloatArray:
        """A network's raw outputs as answers, given whether some lie outside 0 to 1."""
        return outputs

    @abstractmethod
    def training_values(self, truth: Truth, classes: Any = None) -> Any:
        """What such a model is refitted on, given its `classes` if it has any."""

    # Utility.

    @abstractmethod
    def regressions(self, source: Truth) -> list[Regression]:
        """What is fitted on a table before and after its release."""

    @abstractmethod
    def brief(self, runs: Sequence[HeldBack]) -> dict[str, Estimate]:
        """The `skill`, and then one error."""

    @abstractmethod
    def headline(self, runs: Sequence[HeldBack]) -> dict[str, Estimate]: ...

    @abstractmethod
    def calibration(self, runs: Sequence[HeldBack]) -> Iterator[Measure]: ...


def task_of(cohort: Cohort) -> Task:
    return cast(Task, cohort.task)


def are_probabilities(answers: FloatArray) -> bool:
    return bool(((answers >= 0) & (answers <= 1)).all())
