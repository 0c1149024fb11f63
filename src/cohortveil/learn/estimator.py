"""A scikit-learn classifier with a per-patient epsilon."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import narwhals as nw
import numpy as np
import polars as pl
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
)

from cohortveil.arrays import FloatArray
from cohortveil.cohort.load import load_cohort
from cohortveil.cohort.schema import Column, Outcome, Source
from cohortveil.errors import InputError
from cohortveil.learn.fit import fit
from cohortveil.learn.recipe import Kind, Recipe
from cohortveil.learn.scoring import predict_records
from cohortveil.settings import Unit

_OUTCOME, _GROUPS = "cohortveil outcome", "cohortveil patient"


class PrivateClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A binary classifier trained with DP-SGD on raw columns: text, numbers, dates and blanks.

    Parameters
    ----------
    epsilon : the whole budget. With None, and no `noise` in `settings`, the model is plain.
    patient : the column of patient ids, which is never an input. Without it or `groups`, each
        row is a person.
    columns : settings by column as in a study file, such as `{"diag": {"type": "icd10"}}`.
        Other columns are numbers, dates or categories according to their dtype.
    settings : any further keys of a `[models.NAME]` table, such as `{"epochs": 50}`.
    random_state : None keeps the noise secret. With a seed the model repeats, and can be neither
        saved nor called private towards anyone who knows the seed.

    After fitting, `model_` is the model and `guarantee_` its guarantee. Epsilon does not cover
    earlier pipeline steps that learn from the data, such as a scaler, which is not needed.
    """

    def __init__(
        self,
        epsilon: float | None = 1.0,
        *,
        patient: str | None = None,
        unit: Unit = "patient",
        kind: Kind = "logistic",
        delta: float | None = None,
        columns: Mapping[str, Mapping[str, Any]] | None = None,
        settings: Mapping[str, Any] | None = None,
        random_state: int | None = None,
    ) -> None:
        self.epsilon = epsilon
        self.patient = patient
        self.unit = unit
        self.kind = kind
        self.delta = delta
        self.columns = columns
        self.settings = settings
        self.random_state = random_state

    def fit(self, X: Any, y: Any, groups: Sequence[Any] | None = None) -> Self:
        """`groups` gives each row's patient, for pipelines that drop the patient column."""
        y = column_or_1d(y, warn=True)
        check_consistent_length(X, y, groups)
        if (target := type_of_target(y, input_name="y", raise_unknown=True)) != "binary":
            raise InputError(f"Only binary classification is supported. y is {target}.")
        if self.unit not in ("patient", "record"):
            raise InputError("unit must be 'patient' or 'record'.")
        if groups is not None and self.patient is not None:
            raise InputError("Give either the patient column or groups, not both.")
        recipe = Recipe(
            kind=self.kind, epsilon=self.epsilon, delta=self.delta, **(self.settings or {})
        )
        frame = _frame(X)
        columns, width = self._columns(frame), len(frame.columns)
        classes, labels = np.unique(y, return_inverse=True)
        added = {_OUTCOME: labels} if groups is None else {_OUTCOME: labels, _GROUPS: groups}
        frame = frame.with_columns(
            nw.new_series(name, np.asarray(values), backend=frame.implementation)
            for name, values in added.items()
        )
        source = Source(patient=self.patient if groups is None else _GROUPS)
        cohort = load_cohort(source, columns, Outcome(column=_OUTCOME), frame.to_native())
        self.model_ = fit(cohort, recipe, self.unit, self.random_state)
        self.guarantee_ = self.model_.guarantee
        self.classes_, self.n_features_in_ = classes, width
        if nw.dependencies.is_into_dataframe(X):
            self.feature_names_in_ = np.array(frame.columns[:width], object)
        return self

    def predict_proba(self, X: Any) -> FloatArray:
        check_is_fitted(self)
        frame = _frame(X)
        if not nw.dependencies.is_into_dataframe(X) and len(frame.columns) != self.n_features_in_:
            raise InputError(
                f"X has {len(frame.columns)} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        risks = predict_records(self.model_, frame.to_native())
        return np.column_stack([1 - risks, risks])

    def predict(self, X: Any) -> Any:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.classifier_tags.poor_score = True
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        tags.non_deterministic = self.random_state is None
        return tags

    def _columns(self, frame: nw.DataFrame[Any]) -> dict[str, Column]:
        """Types come from dtypes and never from values, which epsilon would not cover."""
        declared = self.columns or {}
        read_with = {
            column.get(key) for column in declared.values() for key in ("version", "born", "at")
        }
        kinds = {
            name: "number" if dtype.is_numeric() else "date" if dtype in _DATES else "category"
            for name, dtype in frame.schema.items()
            if name != self.patient and name not in read_with
        }
        return {
            name: Column.model_validate(
                {"role": "feature", "type": kinds.get(name, "category"), **declared.get(name, {})}
            )
            for name in {**kinds, **declared}
        }


_DATES = (nw.Date, nw.Datetime)


def _frame(X: Any) -> nw.DataFrame[Any]:
    """A frame with text column names. An array's columns are x0, x1 and so on."""
    if nw.dependencies.is_into_dataframe(X):
        frame: nw.DataFrame[Any] = nw.maybe_reset_index(nw.from_native(X, eager_only=True))
        return frame.rename({name: str(name) for name in frame.columns})
    array = check_array(X, accept_sparse=True, dtype=None, ensure_all_finite=False)
    array = array.toarray() if sparse.issparse(array) else array
    columns = array.T.tolist() if array.dtype == object else array.T
    return nw.from_native(
        pl.DataFrame({f"x{index}": column for index, column in enumerate(columns)}, strict=False)
    )
