"""scikit-learn estimators with a per-patient epsilon. `PrivateEstimator` has what they share."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d

from cohortveil.arrays import FloatArray
from cohortveil.errors import InputError
from cohortveil.learn.estimator.base import OUTCOME, PrivateEstimator, Seed
from cohortveil.settings import Unit
from cohortveil.stats.bootstrap import Resampler
from cohortveil.stats.censoring import concordance

_TIME = "cohortveil time"
_Columns = Mapping[str, Mapping[str, Any]] | None


class PrivateClassifier(ClassifierMixin, PrivateEstimator):  # type: ignore[misc]
    """A classifier. See `PrivateEstimator` for its other parameters.

    `classes` are the labels of `y`, and of two the positive one comes last. A private model takes
    0 and 1, or False and True, unless they are given, since one that it found might be a patient's.
    """

    def __init__(
        self, epsilon: float | None = 1.0, *, patient: str | None = None, unit: Unit = "patient",
        kind: str = "logistic", delta: float | None = None, columns: _Columns = None,
        classes: Sequence[Any] | None = None, settings: Mapping[str, Any] | None = None,
        random_state: Seed = None,
    ) -> None:  # fmt: skip
        self.classes = classes
        super().__init__(epsilon, patient, unit, kind, delta, columns, settings, random_state)

    def fit(self, X: Any, y: Any, groups: Sequence[Any] | None = None) -> Self:
        """`groups` gives each row's patient, for pipelines that drop the patient column."""
        is_boolean = hasattr(y, "dtype") and np.asarray(y).dtype == bool
        check_classification_targets(y := column_or_1d(y, warn=True))
        classes = self._classes(y, is_boolean)
        places = (y[:, None] == classes).argmax(axis=1)
        outcome = {"type": "classes", "classes": list(range(len(classes)))}
        self._fit(X, {OUTCOME: places}, {} if len(classes) == 2 else outcome, groups)
        self.classes_ = classes
        names = {f"{place} : 0": f"{it} : {classes[0]}" for place, it in enumerate(classes)}
        self.effects_ = [row | {"of": names.get(row["of"])} for row in self.effects_]
        return self

    def _classes(self, y: Any, is_boolean: bool) -> Any:
        if len(np.unique(y)) < 2:
            raise InputError("y has one class, and a classifier needs two.")
        if self.classes is None and not self._recipe().private:
            return np.unique(y)
        fixed = (False, True) if is_boolean else (0, 1)
        classes = np.array(fixed if self.classes is None else self.classes)
        if (
            classes.ndim != 1
            or sorted(map(str, classes)) != sorted(set(map(str, classes)))
            or set(classes.tolist()) != set(np.unique(y).tolist())
        ):
            raise InputError(
                "y must hold the labels in `classes`, which are 0 and 1 unless you give them, as "
                "in classes=(negative, positive). A private model can't take them from patients."
            )
        return classes

    def predict_proba(self, X: Any) -> FloatArray:
        risks = self._answers(X)
        return np.column_stack([1 - risks, risks]) if risks.ndim == 1 else risks

    def predict(self, X: Any) -> Any:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True
        return tags


class PrivateRegressor(RegressorMixin, PrivateEstimator):  # type: ignore[misc]
    """A model of a number's mean. See `PrivateEstimator` for its other parameters.

    `range` limits `y` and the predictions. Without it, a private model pays for a histogram of `y`.
    """

    def __init__(
        self, epsilon: float | None = 1.0, *, patient: str | None = None, unit: Unit = "patient",
        kind: str = "logistic", delta: float | None = None, columns: _Columns = None,
        range: tuple[float, float] | None = None, settings: Mapping[str, Any] | None = None,
        random_state: Seed = None,
    ) -> None:  # fmt: skip
        self.range = range
        super().__init__(epsilon, patient, unit, kind, delta, columns, settings, random_state)

    def fit(self, X: Any, y: Any, groups: Sequence[Any] | None = None) -> Self:
        y = check_array(
            column_or_1d(y, warn=True),
            ensure_2d=False,
            ensure_min_samples=2,
            dtype=float,
            input_name="y",
        )
        self._fit(X, {OUTCOME: y}, {"type": "number", "range": self.range}, groups)
        return self

    def predict(self, X: Any) -> FloatArray:
        return self._answers(X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True
        return tags


class PrivateSurvival(PrivateEstimator):
    """A model of the time to an event. See `PrivateEstimator` for its other parameters.

    `y` has two fields or columns, as in scikit-survival: whether the event was seen, and the time.
    `horizons` are the times at which risks are given.
    """

    def __init__(
        self, epsilon: float | None = 1.0, *, horizons: Sequence[float] = (),
        patient: str | None = None, unit: Unit = "patient", kind: str = "logistic",
        delta: float | None = None, columns: _Columns = None,
        settings: Mapping[str, Any] | None = None, random_state: Seed = None,
    ) -> None:  # fmt: skip
        self.horizons = horizons
        super().__init__(epsilon, patient, unit, kind, delta, columns, settings, random_state)

    def fit(self, X: Any, y: Any, groups: Sequence[Any] | None = None) -> Self:
        events, times = _events_and_times(y)
        horizons = np.ravel(self.horizons).tolist()
        if not horizons or horizons != sorted(set(horizons)):
            raise InputError("Give `horizons`, the times at which you want risks, in rising order.")
        outcome = {"type": "survival", "time": _TIME, "horizons": horizons}
        self._fit(X, {OUTCOME: events.astype(np.int8), _TIME: times}, outcome, groups)
        return self

    def predict_risk(self, X: Any) -> FloatArray:
        """The risk of the event by each of the horizons."""
        answers = self._answers(X)
        return np.column_stack(list(self.model_.head.shown(answers).values()))

    def predict(self, X: Any) -> FloatArray:
        """The risk by the last horizon."""
        return self.predict_risk(X)[:, -1]

    def score(self, X: Any, y: Any) -> float:
        """Harrell's C-index."""
        events, times = _events_and_times(y)
        rows = np.arange(len(times))
        return concordance(
            Resampler.draw(len(rows), 0, 0), rows, times, events, self.predict(X)
        ).value


def _events_and_times(y: Any) -> tuple[Any, FloatArray]:
    y = np.asarray(y)
    columns = [y[name] for name in y.dtype.names] if y.dtype.names else list(np.atleast_2d(y).T)
    if len(columns) != 2 or not np.isin(columns[0], (0, 1)).all():
        raise InputError("y needs two fields or columns: the event as 0 or 1, and then the time.")
    return columns[0].astype(bool), columns[1].astype(float)
