"""An event that may come after any time of follow-up, or not be seen at all.

Cox's loss ties each patient to all others, so it can't be clipped. Here time is cut into periods,
each has a baseline hazard, and a model's one output is a patient's log hazard ratio.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat, model_validator

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.data.cohort import Cohort
from cohortveil.data.records import Labels, OutcomeCells
from cohortveil.data.schema import Column, Name
from cohortveil.data.spelling import header_key
from cohortveil.errors import InputError
from cohortveil.findings import SMALLEST_NAMED_GROUP, Measure
from cohortveil.outcomes.binary import TwoSided, positives
from cohortveil.outcomes.head import Effect, Errors, Graph, Head, TreeTargets
from cohortveil.outcomes.losses import HAZARD, LARGEST_LOG_HAZARD, as_targets, derivatives
from cohortveil.outcomes.regression import Regression, poisson, shown_numbers
from cohortveil.outcomes.task import HeldBack, Start, Survey, Truth, are_probabilities
from cohortveil.stats.censoring import concordance, known_by
from cohortveil.stats.estimate import Estimate, mean_over_runs
from cohortveil.stats.predictions import Predictions, auroc_and_brier, calibration_measures

Times = Annotated[
    tuple[Annotated[float, Field(gt=0, allow_inf_nan=False)], ...],
    Field(min_length=1, max_length=40),
    BeforeValidator(lambda given: given if isinstance(given, list | tuple) else [given]),
    AfterValidator(lambda times: tuple(sorted(set(times)))),
]
_USUAL_EDGES = (0.125, 0.25, 0.5, 0.75, 1.5, 2, 3)
"""As multiples of the last horizon. Later events say who is at risk too."""
_SURE = 1 - 1e-12


def _periods(edges: Sequence[float], truth: Truth) -> tuple[IntArray, FloatArray, Any]:
    """Each record's last period, the share of it that was seen, and whether it ends in an event."""
    bounds, times = np.array([0, *edges]), np.minimum(truth.values, edges[-1])
    periods = np.searchsorted(edges, times)
    seen = (times - bounds[periods]) / np.diff(bounds)[periods]
    return periods, seen, truth.labels & (truth.values <= edges[-1])


def _name(time: float) -> str:
    return np.format_float_positional(time, trim="-")


class SurvivalHead(Head):
    loss = HAZARD
    own_parameters = 1
    is_always_calibrated = True
    type: Literal["survival"] = "survival"
    time: str
    positive: tuple[str, ...]
    horizons: Times
    edges: tuple[PositiveFloat, ...]
    hazards: tuple[PositiveFloat, ...]
    """What each period adds to the baseline's cumulative hazard."""

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        if len(self.hazards) != len(self.edges) or not set(self.horizons) <= set(self.edges):
            raise ValueError("each period needs a hazard, and each horizon must end one")
        return self

    @property
    def support(self) -> tuple[float, ...]:
        return self.edges

    def _targets(self, truth: Truth) -> Callable[[FloatArray], FloatArray]:
        periods, seen, events = _periods(self.edges, truth)
        ahead = 1 - seen * ~events

        def under(hazards: FloatArray) -> FloatArray:
            last = hazards[periods]
            return as_targets(hazards.cumsum()[periods] - ahead * last, events * last)

        return under

    def targets(self, truth: Truth) -> FloatArray:
        return self._targets(truth)(np.array(self.hazards))

    def tree_targets(self, truth: Truth) -> TreeTargets:
        """Poisson regression on the hazard that was met, with events in mid-period."""
        survived, last = self.targets(truth).astype(float).T
        exposures = survived + last / 2
        return TreeTargets("poisson", (last > 0) / np.maximum(exposures, 1e-12), exposures)

    def rebased(self, logits: Callable[[], FloatArray], truth: Truth) -> Self:
        """Breslow's baseline, with which each period gets as many events as it had."""
        periods, seen, events = _periods(self.edges, truth)
        ratios, hazards = (
            self._ratios(self.slope * logits()[:, 0] + self.intercepts[0]),
            np.array(self.hazards),
        )
        for period in np.unique(periods[events]):
            at_risk = (periods > period) + (periods == period) * np.where(events, 1, seen)
            had = (events & (periods == period)).sum()
            for _ in range(20):
                hazards[period] *= had / (at_risk @ -np.expm1(-ratios * hazards[period]))
        return self.model_copy(update={"hazards": tuple(hazards.tolist())})

    @staticmethod
    def _ratios(logits: FloatArray) -> FloatArray:
        return np.asarray(np.exp(logits.clip(-LARGEST_LOG_HAZARD, LARGEST_LOG_HAZARD)))

    def _answers(self, logits: FloatArray) -> FloatArray:
        return np.asarray(-np.expm1(-self._ratios(logits) * np.cumsum(self.hazards)))

    def shown(self, answers: FloatArray) -> dict[str, FloatArray]:
        return {f"risk_{_name(it)}": answers[:, self.edges.index(it)] for it in self.horizons}

    @property
    def _at_horizons(self) -> FloatArray:
        return np.cumsum(self.hazards)[np.searchsorted(self.edges, self.horizons)]

    def logits_of(self, shown: FloatArray) -> FloatArray:
        risks = shown[:, :1].clip(1e-300, _SURE)
        return np.asarray(np.log(-np.log1p(-risks) / self._at_horizons[0]))

    def _to_onnx(self, graph: Graph, logits: str) -> str:
        ratios = graph.add(
            "Exp", graph.add("Clip", logits, -LARGEST_LOG_HAZARD, LARGEST_LOG_HAZARD)
        )
        return graph.add("Sub", 1.0, graph.add("Exp", graph.add("Mul", ratios, -self._at_horizons)))

    def effects(self, changes: FloatArray) -> list[Effect]:
        return [Effect("hazard_ratio", None, np.exp(self.slope * changes[:, 0]))]

    def curvature(self, positions: FloatArray, start: Start) -> FloatArray:
        return np.asarray(-np.expm1(np.log1p(-start.rate) * np.exp(positions)))

    @property
    def _lateness(self) -> FloatArray:
        """For each period, the share of events that come before its middle, around zero."""
        reached = -np.expm1(-np.cumsum([0, *self.hazards]))
        return np.asarray(2.4 * ((reached[:-1] + reached[1:]) / (2 * reached[-1]) - 0.5))

    def errors(self, truth: Truth) -> Errors:
        """The whole cohort's hazard falls as the frail leave it, so the baseline gets a trend."""
        under, lateness = self._targets(truth), self._lateness
        own_lateness = lateness[_periods(self.edges, truth)[0], None]

        def errors(logits: FloatArray, trend: FloatArray) -> FloatArray:
            hazards = np.array(self.hazards) * np.exp(trend * lateness)
            targets, ratios = under(hazards), self._ratios(logits)
            by_logit = derivatives(self.loss, logits, targets)
            by_event = by_logit - ratios * targets[:, :1]
            by_trend = ratios * under(hazards * lateness)[:, :1] + own_lateness * by_event
            return np.hstack([by_logit, by_trend])

        return errors

    def calibrated(self, slope: float, intercepts: FloatArray, own: FloatArray) -> Self:
        hazards = tuple((np.array(self.hazards) * np.exp(own * self._lateness)).tolist())
        return super().calibrated(slope, intercepts, own).model_copy(update={"hazards": hazards})


class Survival(TwoSided):
    skill = "c_index"
    survey_share = 0.25

    type: Literal["survival"] = "survival"
    time: Name
    horizons: Times
    edges: Times | None = None

    @model_validator(mode="after")
    def _two_columns(self) -> Self:
        if header_key(self.time) == header_key(self.column):
            raise ValueError("`time` is the time of follow-up, and `column` says how it ended")
        return self

    @property
    def columns(self) -> Mapping[str, Column | None]:
        time = Column(role="sensitive", type="number", missing=self.missing)
        return {self.column: None, self.time: time}

    @property
    def all_edges(self) -> tuple[float, ...]:
        usual = (it * self.horizons[-1] for it in _USUAL_EDGES)
        apart = (it for it in usual if all(abs(it - at) > 0.15 * it for at in self.horizons))
        return tuple(sorted({*self.horizons, *(self.edges or apart)}))

    def read(self, cells: OutcomeCells) -> Labels:
        events = positives(cells.text(self.column), self.positive, drops_blanks=True)
        times = cells.numbers(self.time)
        cells.refuse(self.time, times < 0, "a time of follow-up can't be negative.")
        if not events.any():
            raise InputError(
                f"There are no events: no record of '{self.column}' has a value that [outcome] "
                "positive lists."
            )
        if not (times >= self.horizons[-1]).any():
            raise InputError(
                f"The horizon {_name(self.horizons[-1])} lies past all follow-up, so no risk can "
                f"be learned or checked there. Give `horizons` in the unit of '{self.time}'."
            )
        return Labels(self, events, times, self.time)

    def head(self, truth: Truth, survey: Survey) -> tuple[Head, Start]:
        """A life table, whose periods are drawn toward one steady rate as far as they are noisy."""
        edges, width = self.all_edges, len(self.all_edges)
        periods, seen, events = _periods(edges, truth)
        # Whoever left in a period's second half counts for all of it, and others for none.
        cells = np.where(events, periods, width + periods + (seen >= 0.5))
        ended, left = np.split(survey.noisy(np.bincount(cells, minlength=2 * width + 1)), [width])
        at_risk = np.maximum((ended + left[1:])[::-1].cumsum()[::-1], 0)
        doubt, lengths = 0.5 + survey.deviation / 2, np.diff([0, *edges])
        total = max(ended.sum(), doubt)
        steady = -np.expm1(-lengths * total / max(at_risk @ lengths, total * lengths[0]))
        shares = (ended.clip(0, at_risk) + doubt) / (at_risk + doubt / steady)
        hazards = tuple((-np.log1p(-shares.clip(1e-9, 0.99))).tolist())
        settings = self.model_dump(include={"column", "time", "positive", "horizons"})
        rate = min(total / (survey.units + 2 * doubt), 0.95)
        return SurvivalHead(**settings, edges=edges, hazards=hazards), Start(
            (0.0,), rate, events=True
        )

    def chances(self, truth: Truth, answers: FloatArray) -> FloatArray:
        periods, seen, events = _periods(self.all_edges, truth)
        rows, left = np.arange(len(truth)), 1 - answers.clip(0, _SURE)
        before, after = np.where(periods > 0, left[rows, periods - 1], 1), left[rows, periods]
        return np.asarray(np.where(events, before - after, before * (after / before) ** seen))

    def exact(self, truth: Truth) -> FloatArray:
        return 1.0 * (truth.labels[:, None] & (truth.values[:, None] <= self.all_edges))

    def constant(self, truth: Truth) -> FloatArray:
        known = (known_by(truth.values, truth.labels, it) for it in self.all_edges)
        return np.array([labels @ weights / max(len(truth), 1) for labels, weights in known])

    def risks(self, answers: FloatArray) -> FloatArray:
        return answers[:, self.all_edges.index(self.horizons[-1])]

    def strata(self, truth: Truth) -> IntArray:
        periods, _, events = _periods(self.all_edges, truth)
        return np.where(events, periods + 1, 0)

    def widened(self, support: Sequence[Any] | None) -> Self:
        return self.model_copy(update={"edges": (*self.all_edges, *map(float, support or ()))})

    def score_columns(self, name: str) -> tuple[str, ...]:
        return tuple(f"{name}_{_name(it)}" for it in self.horizons)

    def aligned(self, answers: FloatArray, support: Sequence[Any] | None = None) -> FloatArray:
        """Between and after the times that a model speaks of, its hazard is taken as steady."""
        times, answers = np.array(support or self.horizons), answers.reshape(len(answers), -1)
        if (
            answers.shape[1] != len(times)
            or not are_probabilities(answers)
            or (np.diff(answers) < -1e-6).any()
        ):
            raise InputError(
                "The model must give each record a risk from 0 to 1 for each of [outcome] "
                "horizons, none lower than the one before."
            )
        if tuple(times) == self.all_edges:
            return answers
        if times[-1] < self.horizons[-1]:
            raise InputError(f"The model gives no risk past the time {_name(times[-1])}.")
        bounds, edges = np.array([0, *times]), np.array(self.all_edges)
        reached = (edges[:, None] - bounds[:-1]) / np.diff(bounds)
        reached = reached.clip(0, [*[1] * (len(times) - 1), np.inf])
        hazards = np.diff(-np.log1p(-answers.clip(0, _SURE)), prepend=0).clip(0)
        return np.asarray(-np.expm1(-hazards @ reached.T))

    def training_values(self, truth: Truth, classes: Any = None) -> Any:
        return np.array([*zip(truth.labels, truth.values, strict=True)], "?,f8")

    def regressions(self, source: Truth) -> list[Regression]:
        """Poisson regression on the source's cumulative hazard, which comes close to Cox's."""
        times, places = np.unique(source.values, return_inverse=True)
        at_risk = np.bincount(places)[::-1].cumsum()[::-1]
        hazards = (np.bincount(places, source.labels) / at_risk).cumsum()

        def response(cohort: Cohort) -> FloatArray:
            shown = shown_numbers(cohort, self.time) if self.time in cohort.fields else np.nan
            exposures = np.maximum(np.interp(shown, times, hazards), 1 / len(source))
            return np.column_stack(np.broadcast_arrays(1.0 * cohort.labels, exposures))

        return [Regression("hazard_ratio", poisson, response)]

    def _by(self, horizon: float, runs: Sequence[HeldBack]) -> list[Predictions]:
        place = self.all_edges.index(horizon)
        known = (known_by(run.truth.values, run.truth.labels, horizon) for run in runs)
        return [
            run.as_binary(labels, run.answers[:, place], weights)
            for run, (labels, weights) in zip(runs, known, strict=True)
        ]

    def brief(self, runs: Sequence[HeldBack]) -> dict[str, Estimate]:
        first = self.all_edges.index(self.horizons[0])
        ranks = [
            # Where late risks all round to 1, early ones still tell patients apart.
            concordance(
                it.resampler,
                it.patients,
                it.truth.values,
                it.truth.labels,
                self.risks(it.answers) + 1e-6 * it.answers[:, first],
            )
            for it in runs
        ]
        last = Predictions.pooled(self._by(self.horizons[-1], runs))
        return {"c_index": mean_over_runs(ranks), "brier": last.brier()}

    def headline(self, runs: Sequence[HeldBack]) -> dict[str, Estimate]:
        return self.brief(runs)

    def calibration(self, runs: Sequence[HeldBack]) -> Iterator[Measure]:
        for horizon in self.horizons:
            parts = self._by(horizon, runs)
            pooled = Predictions.pooled(parts)
            if pooled.take(pooled.labels).patient_count >= SMALLEST_NAMED_GROUP:
                yield from calibration_measures(
                    parts, "horizon", _name(horizon), auroc_and_brier(parts)
                )
