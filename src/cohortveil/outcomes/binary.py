"""An outcome that a record has or has not."""

import math
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

import numpy as np
import polars as pl
import pydantic
import scipy

from cohortveil.arrays import BoolArray, FloatArray
from cohortveil.data.field import Field
from cohortveil.data.records import Labels, OutcomeCells
from cohortveil.data.schema import Texts
from cohortveil.data.spelling import among
from cohortveil.errors import InputError
from cohortveil.findings import Measure
from cohortveil.outcomes.head import Effect, Graph, Head, TreeTargets
from cohortveil.outcomes.losses import LOGISTIC, as_targets
from cohortveil.outcomes.regression import Regression, logistic, shown_labels
from cohortveil.outcomes.task import HeldBack, Start, Survey, Task, Truth, are_probabilities
from cohortveil.stats.estimate import Estimate, mean_over_runs
from cohortveil.stats.predictions import Predictions, auroc_and_brier, calibration_measures

_SYNONYMS = (("1", "true"), ("0", "false"), ("y", "yes"), ("n", "no"))


class BinaryHead(Head):
    loss = LOGISTIC
    type: Literal["binary"] = "binary"
    positive: tuple[str, ...] = ()

    def targets(self, truth: Truth) -> FloatArray:
        return as_targets(truth.labels)

    def tree_targets(self, truth: Truth) -> TreeTargets:
        return TreeTargets("classes", truth.labels.astype(np.intp))

    def _answers(self, logits: FloatArray) -> FloatArray:
        return np.asarray(scipy.special.expit(logits[:, 0]))

    def shown(self, answers: FloatArray) -> dict[str, FloatArray]:
        return {"risk": answers}

    def logits_of(self, shown: FloatArray) -> FloatArray:
        return np.asarray(scipy.special.logit(shown))

    def _to_onnx(self, graph: Graph, logits: str) -> str:
        return graph.add("Sigmoid", logits)

    def effects(self, changes: FloatArray) -> list[Effect]:
        return [Effect("odds_ratio", None, np.exp(self.slope * changes[:, 0]))]

    def curvature(self, positions: FloatArray, start: Start) -> FloatArray:
        return np.asarray(scipy.special.expit(positions) * scipy.special.expit(-positions))


class TwoSided(Task):
    """An outcome whose column says whether something happened."""

    positive: Annotated[Texts, pydantic.Field(min_length=1)] = ("1",)

    def labels_of(self, field: Field) -> BoolArray:
        return positives(field.values, self.positive, drops_blanks=False).to_numpy()


class Binary(TwoSided):
    type: Literal["binary"] = "binary"
    blanks_may_be_negative = True

    def read(self, cells: OutcomeCells) -> Labels:
        advice = ', or to "negative"'
        labels = positives(cells.text(self.column, advice), self.positive, self.blank == "drop")
        if labels.drop_nulls().n_unique() == 1:
            raise InputError(
                f"The outcome '{self.column}' has one class: {'every' if labels.any() else 'no'} "
                "record has a value that [outcome] positive lists."
            )
        return Labels(self, labels)

    def head(self, truth: Truth, survey: Survey) -> tuple[Head, Start]:
        negatives, ones = survey.noisy(np.bincount(truth.labels, minlength=2))
        doubt, units = 1 + survey.deviation / 2, survey.units
        rate = float(
            (np.clip((units + ones - negatives) / 2, 0, units) + doubt) / (units + 2 * doubt)
        )
        head = BinaryHead(column=self.column, positive=self.positive)
        return head, Start((math.log(rate / (1 - rate)),), rate)

    def chances(self, truth: Truth, answers: FloatArray) -> FloatArray:
        return np.asarray(np.abs(~truth.labels - answers))

    def exact(self, truth: Truth) -> FloatArray:
        return truth.labels.astype(float)

    def constant(self, truth: Truth) -> float:
        return float(truth.labels.mean()) if len(truth) else 0.5

    def risks(self, answers: FloatArray) -> FloatArray:
        return answers

    def aligned(self, answers: FloatArray, support: Sequence[Any] | None = None) -> FloatArray:
        if answers.ndim == 2 and support is not None:
            answers = np.minimum(answers[:, self._are_positive(support)].sum(axis=1), 1)
        elif answers.ndim == 2 and answers.shape[1] in (1, 2):
            answers = answers[:, -1]
        if answers.ndim != 1 or not are_probabilities(answers):
            raise InputError("The model must give one probability from 0 to 1 for each record.")
        return answers

    def from_network(self, outputs: FloatArray, are_logits: bool) -> FloatArray:
        if outputs.shape[1] > 2:
            raise InputError("The network must have one output, or two: negative, then positive.")
        if are_logits:
            outputs = (
                scipy.special.softmax(outputs, axis=1)
                if outputs.shape[1] == 2
                else scipy.special.expit(outputs)
            )
        return np.clip(outputs, 0, 1)

    def training_values(self, truth: Truth, classes: Any = None) -> Any:
        if classes is None:
            return truth.labels
        if len(classes) != 2:
            raise InputError("The outcome does not tell all of the model's classes apart.")
        is_positive = self._are_positive(list(classes))
        return np.where(truth.labels, classes[is_positive], classes[~is_positive])

    def _are_positive(self, classes: Sequence[Any]) -> BoolArray:
        wanted = ("1", "true") if set(classes) == {0, 1} else self.positive
        is_positive = among(pl.Series([str(it).strip() for it in classes]), wanted).to_numpy()
        if is_positive.all() or not is_positive.any():
            raise InputError(
                "The model's classes must be 0 and 1, or the values of the outcome column, "
                "of which [outcome] positive names some but not all."
            )
        return is_positive

    def regressions(self, source: Truth) -> list[Regression]:
        return [Regression("odds_ratio", logistic, shown_labels)]

    def brief(self, runs: Sequence[HeldBack]) -> dict[str, Estimate]:
        return auroc_and_brier(_predictions(runs))

    def headline(self, runs: Sequence[HeldBack]) -> dict[str, Estimate]:
        # Ranks and calibration belong to one model. Sums over records can be taken across runs.
        parts = _predictions(runs)
        pooled = Predictions.pooled(parts)
        return auroc_and_brier(parts) | {
            "auprc": mean_over_runs([run.auprc() for run in parts]),
            "accuracy": pooled.accuracy(),
            "f1": pooled.f1(),
            "log_loss": pooled.log_loss(),
            "ece": mean_over_runs([run.ece() for run in parts]),
        }

    def calibration(self, runs: Sequence[HeldBack]) -> Iterator[Measure]:
        return calibration_measures(_predictions(runs))


def positives(text: pl.Series, listed: Sequence[str], drops_blanks: bool) -> pl.Series:
    """Whether each cell is one of those listed, or null if its record is to be dropped."""
    alike = (word for words in _SYNONYMS if among(pl.Series(listed), words).any() for word in words)
    labels = among(text, (*listed, *alike))
    return labels.set(text.is_null(), None) if drops_blanks else labels


def _predictions(runs: Sequence[HeldBack]) -> list[Predictions]:
    return [run.as_binary(run.truth.labels, run.answers) for run in runs]
