"""An outcome that is a measurement, such as a length of stay."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
import polars as pl
import scipy
from pydantic import PositiveFloat, PrivateAttr, model_validator

from cohortveil.arrays import BoolArray, FloatArray, IntArray
from cohortveil.data.cohort import Cohort
from cohortveil.data.field import Field
from cohortveil.data.records import Labels, OutcomeCells
from cohortveil.data.schema import Column
from cohortveil.errors import InputError
from cohortveil.findings import SMALLEST_NAMED_GROUP, Measure
from cohortveil.outcomes.head import Effect, Graph, Head, TreeTargets
from cohortveil.outcomes.losses import SQUARED, SQUARED_CURVATURE, as_targets
from cohortveil.outcomes.regression import Regression, least_squares, shown_numbers
from cohortveil.outcomes.task import HeldBack, Rescaling, Start, Survey, Task, Truth
from cohortveil.stats.estimate import Estimate, mean_over_runs
from cohortveil.stats.predictions import tenths

_LEVEL_SHARES = (0.5, 0.2, 0.1, 0.1, 0.1)
_LARGEST_TARGET = 100.0
_SCORES = np.linspace(-3, 3, 121)


class NumberHead(Head):
    loss = SQUARED
    is_always_calibrated = True
    widening = 1
    type: Literal["number"] = "number"
    centre: float
    scale: PositiveFloat
    """What one logit adds to the prediction: half a standard deviation."""
    lowest: float | None = None
    highest: float | None = None

    def _logits(self, numbers: FloatArray) -> FloatArray:
        return (self._within(numbers) - self.centre) / self.scale

    def _within(self, numbers: FloatArray) -> FloatArray:
        return np.clip(numbers, self.lowest, self.highest)

    def strata(self, truth: Truth) -> IntArray:
        return np.full(len(truth), -1)

    def targets(self, truth: Truth) -> FloatArray:
        targets = SQUARED_CURVATURE * self._logits(truth.values)
        return as_targets(targets.clip(-_LARGEST_TARGET, _LARGEST_TARGET))

    def tree_targets(self, truth: Truth) -> TreeTargets:
        return TreeTargets("squared_error", self._logits(truth.values))

    def _answers(self, logits: FloatArray) -> FloatArray:
        return self._within(self.centre + self.scale * logits[:, 0])

    def shown(self, answers: FloatArray) -> dict[str, FloatArray]:
        return {"prediction": answers}

    def logits_of(self, shown: FloatArray) -> FloatArray:
        return self._logits(shown)

    def _to_onnx(self, graph: Graph, logits: str) -> str:
        numbers = graph.add("Add", graph.add("Mul", logits, self.scale), self.centre)
        for operator, limit in (("Max", self.lowest), ("Min", self.highest)):
            numbers = numbers if limit is None else graph.add(operator, numbers, limit)
        return numbers

    def effects(self, changes: FloatArray) -> list[Effect]:
        return [Effect("difference", None, self.scale * self.slope * changes[:, 0])]

    def curvature(self, positions: FloatArray, start: Start) -> FloatArray:
        return np.full(len(positions), SQUARED_CURVATURE)

    def widest_error(self, start: Start) -> float:
        return 2.5  # a skewed number's mean lies in its tail


class Number(Task):
    skill = "r2"
    score_range = (-1e300, 1e300, "a number")
    survey_share = 0.3

    type: Literal["number"] = "number"
    range: tuple[float, float] | None = None
    _quartiles: tuple[float, float, float] = PrivateAttr((0, 0, 0))
    _deviation: float = PrivateAttr(1.0)
    """Without the far tails, as all of these are, so that one stray cell changes little."""
    _knots: tuple[float, ...] = PrivateAttr(())
    _scores: tuple[float, ...] = PrivateAttr(())
    """The normal score of each knot's rank."""

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        Column(role="sensitive", type="number", range=self.range)
        return self

    @property
    def columns(self) -> Mapping[str, Column | None]:
        return {
            self.column: Column(
                role="sensitive", type="number", missing=self.missing, range=self.range
            )
        }

    @property
    def sides(self) -> tuple[str, str]:
        return "lower", "high"

    def read(self, cells: OutcomeCells) -> Labels:
        numbers = cells.numbers(self.column)
        known, weights = (
            numbers.drop_nulls().to_numpy(),
            cells.records(self.column).filter(numbers.is_not_null()).to_numpy(),
        )
        if len(np.unique(known)) < 2:
            raise InputError(f"The outcome '{self.column}' is the same in every record.")
        read = self.model_copy()
        low, middle, high = np.quantile(
            known, (0.25, 0.5, 0.75), weights=weights, method="inverted_cdf"
        ).tolist()
        read._quartiles = low, middle, min(high, float(known[known < known.max()].max()))
        ranks = scipy.special.ndtr(_SCORES)
        knots = np.quantile(known, ranks, weights=weights, method="inverted_cdf")
        knots, places = np.unique(knots, return_inverse=True)
        scores = scipy.special.ndtri(np.bincount(places, ranks) / np.bincount(places))
        if len(knots) < 2:
            knots, scores = np.array([known.min(), known.max()]), np.array([-1.0, 1.0])
        read._knots, read._scores = tuple(knots), tuple(scores)
        read._deviation = _moments(known.clip(knots[0], knots[-1]), weights)[1]
        return Labels(read, numbers > read._quartiles[2], numbers)

    def labels_of(self, field: Field) -> BoolArray:
        numbers = field.values.cast(pl.Float64, strict=False).to_numpy()
        return np.asarray(numbers > self._quartiles[2])

    def head(self, truth: Truth, survey: Survey) -> tuple[Head, Start]:
        counts: Any
        points, counts = np.unique(
            truth.values.clip(*(self.range or (None, None))), return_counts=True
        )
        if survey.deviation:
            weights = [share * survey.weight for share in _LEVEL_SHARES]
            found = survey.histograms.distribution(points, counts, weights)
            points, counts = found.points, found.counts
        if not len(points):  # too few patients to tell
            points, counts = np.interp(range(9), (0, 8), self.range or (-1, 1)), np.ones(9)
        mean, deviation = _moments(points, counts)
        lowest, highest = self.range or (0.0 if points.min() >= 0 else None, None)
        head = NumberHead(
            column=self.column,
            centre=mean,
            scale=(deviation or abs(mean) / 10 or 1.0) / 2,
            lowest=lowest,
            highest=highest,
        )
        return head, Start((0.0,), 0.5)

    def _scored(self, numbers: FloatArray) -> FloatArray:
        """The normal score of a number's rank, which goes on slowly beyond the outer knots."""
        beyond = numbers - numbers.clip(self._knots[0], self._knots[-1])
        scores = np.interp(numbers, self._knots, self._scores)
        return np.asarray(scores + np.arcsinh(beyond / self._deviation) / 2)

    def chances(self, truth: Truth, answers: FloatArray) -> FloatArray:
        """Student's density with 4 degrees of freedom, of the error in normal scores.

        On a skewed number's own scale, all but the largest errors would count for nothing.
        """
        return _student(self._scored(answers) - self._scored(truth.values))

    def centred_chances(self, truth: Truth, answers: FloatArray) -> FloatArray:
        errors = self._scored(answers) - self._scored(truth.values)
        return _student(errors - np.median(errors))

    def exact(self, truth: Truth) -> FloatArray:
        return truth.values

    def constant(self, truth: Truth) -> float:
        return float(truth.values.mean()) if len(truth) else 0.0

    def risks(self, answers: FloatArray) -> FloatArray:
        return np.asarray(scipy.special.expit((answers - self._quartiles[1]) / self._deviation))

    def strata(self, truth: Truth) -> IntArray:
        return np.searchsorted(sorted(self._quartiles), truth.values)

    def groups(self, truth: Truth, patients: IntArray) -> Iterator[tuple[str, BoolArray]]:
        is_low = ~truth.labels & (truth.values <= self._quartiles[0])
        yield from {"high": truth.labels, "middle": ~truth.labels & ~is_low, "low": is_low}.items()

    def rescaling(self) -> Rescaling:
        """Normal scores. On a skewed scale, a linear model would follow a few outliers."""
        task = self.model_copy(update={"range": None})
        return Rescaling(task, self._scored, lambda it: np.interp(it, self._scores, self._knots))

    def aligned(self, answers: FloatArray, support: Sequence[Any] | None = None) -> FloatArray:
        if (
            support is not None
            or answers.shape[1:] not in ((), (1,))
            or not np.isfinite(answers).all()
        ):
            raise InputError("The model must predict one number for each record.")
        return answers.ravel()

    def training_values(self, truth: Truth, classes: Any = None) -> Any:
        return truth.values

    def regressions(self, source: Truth) -> list[Regression]:
        def response(cohort: Cohort) -> FloatArray:
            return (
                shown_numbers(cohort, self.column)[:, None] - self._quartiles[1]
            ) / self._deviation

        return [Regression("difference", least_squares, response, unit=self._deviation)]

    def brief(self, runs: Sequence[HeldBack]) -> dict[str, Estimate]:
        def r2(run: HeldBack) -> Estimate:
            errors = run.resampler.mean(run.patients, (run.answers - run.truth.values) ** 2)
            return errors / _covariance(run, run.truth.values, run.truth.values) * -1.0 + 1.0

        pooled = _pooled(runs)
        errors = np.abs(pooled.answers - pooled.truth.values)
        return {
            "r2": mean_over_runs([r2(run) for run in runs]),
            "mean_absolute_error": pooled.resampler.mean(pooled.patients, errors),
        }

    def headline(self, runs: Sequence[HeldBack]) -> dict[str, Estimate]:
        pooled = _pooled(runs)
        squares = pooled.resampler.mean(
            pooled.patients, (pooled.answers - pooled.truth.values) ** 2
        )
        return self.brief(runs) | {"rmse": squares**0.5}

    def calibration(self, runs: Sequence[HeldBack]) -> Iterator[Measure]:
        pooled = _pooled(runs)
        mean, patients, values = pooled.resampler.mean, pooled.patients, pooled.truth.values
        slopes = [
            _covariance(it, it.answers, it.truth.values) / _covariance(it, it.answers, it.answers)
            for it in runs
        ]
        estimates = {
            "mean_prediction": mean(patients, pooled.answers),
            "mean_outcome": mean(patients, values),
            "calibration_slope": mean_over_runs(slopes),
            "calibration_intercept": mean(patients, values - pooled.answers),
        }
        yield from (it.measure("utility", metric) for metric, it in estimates.items())
        for rows in tenths(pooled.answers):
            if (size := len(np.unique(patients[rows]))) >= SMALLEST_NAMED_GROUP:
                details = {"predicted": float(pooled.answers[rows].mean()), "patients": size}
                observed = mean(patients[rows], values[rows])
                yield observed.measure("utility", "observed_mean", details=details)


def _student(errors: FloatArray) -> FloatArray:
    return np.asarray(0.9999 * (1 + errors**2 / 4) ** -2.5)


def _moments(points: FloatArray, weights: Any) -> tuple[float, float]:
    mean = float(np.average(points, weights=weights))
    return mean, float(np.sqrt(np.average((points - mean) ** 2, weights=weights)))


def _pooled(runs: Sequence[HeldBack]) -> HeldBack:
    patients, labels, values, answers = (
        np.concatenate(parts)
        for parts in zip(
            *((it.patients, it.truth.labels, it.truth.values, it.answers) for it in runs),
            strict=True,
        )
    )
    return HeldBack(runs[0].resampler, patients, Truth(runs[0].truth.task, labels, values), answers)


def _covariance(run: HeldBack, x: FloatArray, y: FloatArray) -> Estimate:
    # Measured from a value that occurs, so that a constant becomes exactly zero.
    x, y, mean = x - x[0], y - y[0], run.resampler.mean
    return mean(run.patients, x * y) - mean(run.patients, x) * mean(run.patients, y)
