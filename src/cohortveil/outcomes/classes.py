"""An outcome that is one of several classes."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Annotated, Any, Literal, Self

import numpy as np
import polars as pl
import pydantic
import scipy
from pydantic import PrivateAttr, model_validator

from cohortveil.arrays import BoolArray, FloatArray, IntArray
from cohortveil.data.cohort import Cohort
from cohortveil.data.field import Field
from cohortveil.data.parse.values import in_natural_order
from cohortveil.data.records import Labels, OutcomeCells
from cohortveil.data.schema import Column, Texts
from cohortveil.data.spelling import among, keys_of
from cohortveil.errors import InputError
from cohortveil.findings import SMALLEST_NAMED_GROUP, Measure
from cohortveil.outcomes.head import Effect, Graph, Head, TreeTargets
from cohortveil.outcomes.losses import SOFTMAX, as_targets
from cohortveil.outcomes.regression import Regression, logistic
from cohortveil.outcomes.task import HeldBack, Start, Survey, Task, Truth, are_probabilities
from cohortveil.privacy.contributions import ContributionBound, Tally
from cohortveil.stats.estimate import Estimate, mean_over_runs
from cohortveil.stats.groups import patients_in
from cohortveil.stats.predictions import Predictions, auroc_and_brier, calibration_measures

MOST_CLASSES = 30
OTHER = "(other)"
"""A model's class for all those that too few patients have for it to name them."""
_CURVATURE = 0.2


def _keys(names: Sequence[Any]) -> list[str]:
    return keys_of(pl.Series([str(name).strip() for name in names], dtype=pl.String)).to_list()


class ClassesHead(Head):
    loss = SOFTMAX
    is_always_calibrated = True
    type: Literal["classes"] = "classes"
    classes: tuple[str, ...]

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        if len(self.classes) != self.outputs:
            raise ValueError("each class needs an intercept")
        return self

    @property
    def support(self) -> tuple[str, ...]:
        return self.classes

    def _places(self, truth: Truth) -> IntArray:
        assert isinstance(truth.task, Classes)
        return truth.task.places_among(self.classes)[truth.values.astype(np.intp)]

    def strata(self, truth: Truth) -> IntArray:
        return self._places(truth)

    def targets(self, truth: Truth) -> FloatArray:
        return as_targets(self._places(truth))

    def tree_targets(self, truth: Truth) -> TreeTargets:
        places = self._places(truth)
        return TreeTargets("classes", places, None if places.min() >= 0 else 1.0 * (places >= 0))

    def _answers(self, logits: FloatArray) -> FloatArray:
        return np.asarray(scipy.special.softmax(logits, axis=1))

    def shown(self, answers: FloatArray) -> dict[str, FloatArray]:
        return {f"risk_{name}": answers[:, place] for place, name in enumerate(self.classes)}

    def logits_of(self, shown: FloatArray) -> FloatArray:
        return np.asarray(np.log(np.maximum(shown, 1e-300)))

    def _to_onnx(self, graph: Graph, logits: str) -> str:
        return graph.add("Softmax", logits, axis=1)

    def effects(self, changes: FloatArray) -> list[Effect]:
        ratios = np.exp(self.slope * (changes - changes[:, :1]))
        first, *others = self.classes
        return [
            Effect("odds_ratio", f"{name} : {first}", ratios[:, place + 1])
            for place, name in enumerate(others)
        ]

    def position(self, logits: FloatArray, start: Start) -> FloatArray:
        """The spread of the logits under their own softmax, on the scale of a binary logit.

        Its square is in proportion to the loss's curvature in the slope.
        """
        chances, moves = scipy.special.softmax(logits, axis=1), logits - start.logits
        moves = moves - (chances * moves).sum(axis=1, keepdims=True)
        return np.asarray(np.sqrt((chances * moves**2).sum(axis=1) / _CURVATURE))

    def curvature(self, positions: FloatArray, start: Start) -> FloatArray:
        return np.full(len(positions), _CURVATURE)

    def frame(
        self, centre: float, spread: float, curvature: float, start: Start
    ) -> tuple[FloatArray, float, FloatArray]:
        shares = scipy.special.softmax(start.logits)
        curvatures = np.array([curvature, *(shares * (1 - shares) + 0.01)])
        return np.array(start.logits), float(np.hypot(centre, spread)), curvatures


class Classes(Task):
    survey_share = 0.08

    type: Literal["classes"] = "classes"
    classes: Annotated[Texts, pydantic.Field(min_length=2, max_length=MOST_CLASSES)] | None = None
    _names: tuple[str, ...] = PrivateAttr(())
    _rarest: int = PrivateAttr(0)

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        if self.classes and len(set(_keys(self.classes))) < len(self.classes):
            raise ValueError("`classes` lists a class twice")
        return self

    @property
    def columns(self) -> Mapping[str, Column | None]:
        return {self.column: Column(role="sensitive", missing=self.missing, values=self.classes)}

    @property
    def names(self) -> tuple[str, ...]:
        """The classes that the cohort has."""
        return self._names

    @property
    def sides(self) -> tuple[str, str]:
        return "commoner", "rare"

    @property
    def needs_threshold(self) -> bool:
        return self.classes is None

    def read(self, cells: OutcomeCells) -> Labels:
        keys = keys_of(cells.text(self.column))
        names = self.classes or tuple(in_natural_order(keys.drop_nulls(), "category"))
        places = keys.replace_strict(_keys(names), range(len(names)), default=None)
        unlisted = places.is_null() & keys.is_not_null()
        cells.refuse(self.column, unlisted, "this outcome is not among [outcome] classes.")
        sizes = np.bincount(
            places.drop_nulls(), cells.records(self.column).filter(keys.is_not_null()), len(names)
        )
        if absent := [name for name, size in zip(names, sizes, strict=True) if not size]:
            raise InputError(
                f"No record has the class '{absent[0]}' that [outcome] classes lists. Check its "
                "spelling, or leave it out."
            )
        if not 2 <= len(names) <= MOST_CLASSES:
            raise InputError(
                f"The outcome '{self.column}' has {len(names):,} class(es), and a model takes 2 to "
                f'{MOST_CLASSES}. Group its values, or for a measurement set type = "number".'
            )
        read = self.model_copy()
        read._names = names
        read._rarest = int(np.where(sizes >= sizes.sum() / 50, sizes, np.inf).argmin())
        return Labels(read, places == read._rarest, places)

    def labels_of(self, field: Field) -> BoolArray:
        return among(field.values, [self.names[self._rarest]]).to_numpy()

    def places_among(self, names: Sequence[Any]) -> IntArray:
        """For each class of the cohort, its place among a model's, or -1."""
        places = {key: place for place, key in enumerate(_keys(names))}
        return np.array([places.get(key, places.get(OTHER, -1)) for key in _keys(self.names)])

    def head(self, truth: Truth, survey: Survey) -> tuple[Head, Start]:
        counts = np.bincount(truth.values.astype(np.intp), minlength=len(self.names))
        doubt = 1 + survey.deviation / 2
        if self.classes:
            named = dict(zip(self.classes, survey.noisy(counts).tolist(), strict=True))
        else:
            named = self._named(counts, survey)
        shares = np.maximum(list(named.values()), 0) + doubt
        shares /= shares.sum()
        head = ClassesHead(column=self.column, classes=tuple(named), intercepts=(0.0,) * len(named))
        logits = np.log(shares) - np.log(shares).mean()
        return head, Start(tuple(logits.tolist()), min(1 - shares.max(), 0.5) + 1e-6, 2**0.5)

    def _named(self, counts: IntArray, survey: Survey) -> dict[str, float]:
        # In an order that no other class can change.
        tally: Tally = {
            name: float(count)
            for name, count in sorted(zip(self.names, counts, strict=True))
            if count
        }
        found = survey.histograms.frequent(tally, ContributionBound(), survey.delta, survey.weight)
        common = {
            str(name): count for name, count in found.items() if count >= SMALLEST_NAMED_GROUP
        }
        named = {
            name: common[name]
            for name in in_natural_order(pl.Series(list(common), dtype=pl.String), "category")
        }
        rest = survey.units - sum(named.values())
        doubt = 3 * survey.deviation * (len(named) + 1) ** 0.5
        is_left = rest >= SMALLEST_NAMED_GROUP + (doubt and doubt + 0.02 * survey.units)
        return named | {OTHER: rest} if is_left or len(named) < 2 else named

    def chances(self, truth: Truth, answers: FloatArray) -> FloatArray:
        return answers[np.arange(len(truth)), truth.values.astype(np.intp)]

    def exact(self, truth: Truth) -> FloatArray:
        return np.eye(len(self.names))[truth.values.astype(np.intp)]

    def constant(self, truth: Truth) -> FloatArray:
        counts = np.bincount(truth.values.astype(np.intp), minlength=len(self.names))
        return counts / max(len(truth), 1)

    def risks(self, answers: FloatArray) -> FloatArray:
        return answers[:, self._rarest]

    def strata(self, truth: Truth) -> IntArray:
        return truth.values.astype(np.intp)

    def groups(self, truth: Truth, patients: IntArray) -> Iterator[tuple[str, BoolArray]]:
        return ((name, truth.values == place) for place, name in enumerate(self.names))

    def score_columns(self, name: str) -> tuple[str, ...]:
        return tuple(f"{name}_{it}" for it in self.names)

    def aligned(self, answers: FloatArray, support: Sequence[Any] | None = None) -> FloatArray:
        places = self._places_in(support)
        width = len(self.names if support is None else support)
        if answers.shape[1:] != (width,) or not are_probabilities(answers):
            raise InputError(f"The model must give each record a probability for {width} classes.")
        sharing = np.bincount(places + 1)[places + 1]
        return np.where(places >= 0, answers[:, places] / sharing, 0.0)

    def _are_named(self, support: Sequence[Any]) -> bool:
        """One side may lack classes. If both do, they are coded differently, as 0-4 and 1-5 are."""
        ours, theirs = set(_keys(self.names)), set(_keys(support)) - {OTHER}
        return ours <= theirs or theirs <= ours

    def widened(self, support: Sequence[Any] | None) -> Self:
        if support is None or not self._are_named(support):
            return self
        known = {OTHER, *_keys(self.names)}
        widened = self.model_copy()
        widened._names += tuple(key for key in _keys(support) if key not in known)
        return widened

    def _places_in(self, support: Sequence[Any] | None) -> IntArray:
        if support is not None and self._are_named(support):
            return self.places_among(support)
        if support is None or list(support) == list(range(len(self.names))):
            return np.arange(len(self.names))
        raise InputError(
            "The model's classes must be the values of the outcome column, or numbered from 0 in "
            "the order of [outcome] classes."
        )

    def from_network(self, outputs: FloatArray, are_logits: bool) -> FloatArray:
        return (
            np.asarray(scipy.special.softmax(outputs, axis=1))
            if are_logits
            else np.clip(outputs, 0, 1)
        )

    def training_values(self, truth: Truth, classes: Any = None) -> Any:
        places = self._places_in(None if classes is None else list(classes))[self.strata(truth)]
        if places.min() < 0:
            raise InputError("The model lacks one of the outcome's classes.")
        return places if classes is None else classes[places]

    def regressions(self, source: Truth) -> list[Regression]:
        """Each of the commonest classes against the rest."""

        def response(name: str, cohort: Cohort) -> FloatArray:
            field = cohort.fields[self.column]
            is_shown = among(field.values, self.names).to_numpy()
            labels = np.where(is_shown, among(field.values, [name]), np.nan)
            return labels[cohort.codes(self.column), None]

        shares = self.constant(source)
        common = (it for it in np.argsort(-shares, kind="stable")[:5] if shares[it] >= 0.02)
        names = [self.names[it] for it in sorted(common)]
        return [Regression("odds_ratio", logistic, partial(response, it), it) for it in names]

    def _each_class(self, runs: Sequence[HeldBack]) -> dict[str, list[Predictions]]:
        """One class against the rest, for those that enough patients have."""
        classes = np.concatenate([self.strata(run.truth) for run in runs])
        sizes = patients_in(
            classes, np.concatenate([run.patients for run in runs]), len(self.names)
        )
        return {
            name: [run.as_binary(run.truth.values == place, run.answers[:, place]) for run in runs]
            for place, name in enumerate(self.names)
            if sizes[place] >= SMALLEST_NAMED_GROUP
        }

    def _mean(self, runs: Sequence[HeldBack], values: Sequence[Any]) -> Estimate:
        patients = np.concatenate([run.patients for run in runs])
        return runs[0].resampler.mean(patients, np.concatenate(values))

    def brief(self, runs: Sequence[HeldBack]) -> dict[str, Estimate]:
        areas = [it.auroc() for parts in self._each_class(runs).values() for it in parts]
        errors = [((run.answers - self.exact(run.truth)) ** 2).sum(axis=1) for run in runs]
        return {
            "auroc": mean_over_runs(areas or [runs[0].resampler.undefined()]),
            "brier": self._mean(runs, errors),
        }

    def headline(self, runs: Sequence[HeldBack]) -> dict[str, Estimate]:
        chances = [np.maximum(run.truth.chances(run.answers), 1e-15) for run in runs]
        return self.brief(runs) | {
            "accuracy": self._mean(
                runs, [it.answers.argmax(axis=1) == it.truth.values for it in runs]
            ),
            "log_loss": self._mean(runs, [-np.log(it) for it in chances]),
        }

    def calibration(self, runs: Sequence[HeldBack]) -> Iterator[Measure]:
        for name, parts in self._each_class(runs).items():
            yield from calibration_measures(parts, "class", name, auroc_and_brier(parts))
