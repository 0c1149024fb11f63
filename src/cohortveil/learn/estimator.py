"""A scikit-learn classifier with a per-patient epsilon."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from numbers import Real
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
from cohortveil.data.cohort import Cohort
from cohortveil.data.load import load_cohort
from cohortveil.data.parse.dates import parse_dates
from cohortveil.data.schema import AGE_UNITS, Column, ColumnType, Outcome, source_of
from cohortveil.data.spelling import cell_text, header_key
from cohortveil.errors import InputError
from cohortveil.findings import SMALLEST_NAMED_GROUP
from cohortveil.learn.fit import fit
from cohortveil.learn.recipe import recipe_of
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
        Other columns are numbers, dates or categories according to their dtype. A private model
        needs the `type` of a column that has text for only a few patients.
    classes : the two labels of `y`, the positive one last. A private model takes 0 and 1, or
        False and True, unless they are given, since one that it found might be one patient's.
    settings : any further keys of a `[models.NAME]` table, such as `{"epochs": 50}`.
    random_state : None keeps the noise secret. With a seed the model repeats, and so has no
        guarantee and can't be saved.

    After fitting, `model_` is the model and `guarantee_` its guarantee, if any. Epsilon does not
    cover earlier pipeline steps that learn from the data, such as a scaler, which is not needed.
    """

    def __init__(
        self,
        epsilon: float | None = 1.0,
        *,
        patient: str | None = None,
        unit: Unit = "patient",
        kind: str = "logistic",
        delta: float | None = None,
        columns: Mapping[str, Mapping[str, Any]] | None = None,
        classes: Sequence[Any] | None = None,
        settings: Mapping[str, Any] | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.epsilon = epsilon
        self.patient = patient
        self.unit = unit
        self.kind = kind
        self.delta = delta
        self.columns = columns
        self.classes = classes
        self.settings = settings
        self.random_state = random_state

    def fit(self, X: Any, y: Any, groups: Sequence[Any] | None = None) -> Self:
        """`groups` gives each row's patient, for pipelines that drop the patient column."""
        is_boolean = hasattr(y, "dtype") and np.asarray(y).dtype == bool
        y = column_or_1d(y, warn=True)
        check_consistent_length(X, y, groups)
        if (target := type_of_target(y, input_name="y", raise_unknown=True)) != "binary":
            raise InputError(f"Only binary classification is supported. y is {target}.")
        if self.unit not in ("patient", "record"):
            raise InputError("unit must be 'patient' or 'record'.")
        if groups is not None and self.patient is not None:
            raise InputError("Give either the patient column or groups, not both.")
        recipe = recipe_of(
            dict(kind=self.kind, epsilon=self.epsilon, delta=self.delta, **(self.settings or {}))
        )
        classes = self._classes(y, is_boolean, recipe.private)
        labels = (y == classes[1]).astype(np.int8)
        frame = self._first_frame(X)
        columns = self._columns(frame)
        added = {_OUTCOME: labels} if groups is None else {_OUTCOME: labels, _GROUPS: groups}
        frame = frame.with_columns(
            nw.new_series(name, np.asarray(values), backend=frame.implementation)
            for name, values in added.items()
        )
        source = source_of(patient=self.patient if groups is None else _GROUPS)
        outcome = Outcome(column=_OUTCOME)
        cohort = load_cohort(source, columns, outcome, frame.to_native(), private=recipe.private)
        if recipe.private and nw.dependencies.is_into_dataframe(X):
            self._refuse_types_from_stray_cells(frame, cohort)
        model = fit(cohort, recipe, self.unit, _seed(self.random_state))
        # A pickle holds the seed, which reveals the noise. And epsilon covers no timing.
        self.guarantee_ = None if model.seeded else model.guarantee
        self.model_ = replace(model, guarantee=self.guarantee_, seconds_per_step=None)
        self.classes_ = classes
        return self

    def _classes(self, y: Any, is_boolean: bool, private: bool) -> Any:
        if len(np.unique(y)) < 2:
            raise InputError("y has one class, and a classifier needs two.")
        if self.classes is None and not private:
            return np.unique(y)
        fixed = (False, True) if is_boolean else (0, 1)
        classes = np.array(fixed if self.classes is None else self.classes)
        if classes.shape != (2,) or set(classes.tolist()) != set(np.unique(y).tolist()):
            raise InputError(
                "y must hold the two labels in `classes`, which are 0 and 1 unless you give "
                "classes=(negative, positive). A private model can't take them from the patients."
            )
        return classes

    def _refuse_types_from_stray_cells(self, frame: nw.DataFrame[Any], cohort: Cohort) -> None:
        """One `hemolysed` makes a frame hold its whole column as text, and the model would tell."""
        typed = {header_key(name) for name, keys in (self.columns or {}).items() if "type" in keys}
        for name, field in cohort.fields.items():
            if header_key(name) in typed or frame.schema[name] not in (nw.String, nw.Object):
                continue
            values = field.values
            is_text = values.is_not_null() & values.cast(pl.Float64, strict=False).is_null()
            is_text &= parse_dates(values, None).is_null()
            strays = len(np.unique(cohort.patients[is_text.to_numpy()[cohort.codes(name)]]))
            if 0 < strays < min(SMALLEST_NAMED_GROUP, cohort.patient_count / 10):
                raise InputError(
                    f"Column '{name}' has text for only a few patients, so a private model can't "
                    f"take its type from the frame. Give it in `columns`, as {{'{name}': "
                    "{'type': 'category'}} or with 'type': 'number', 'words_missing': True."
                )

    def predict_proba(self, X: Any) -> FloatArray:
        check_is_fitted(self, "model_")
        frame = _frame(X) if nw.dependencies.is_into_dataframe(X) else self._named(_array(X))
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

    def _first_frame(self, X: Any) -> nw.DataFrame[Any]:
        """The training records, which also settle how later arrays are read."""
        self._mixed: set[str] = set()
        if nw.dependencies.is_into_dataframe(X):
            frame = _frame(X)
            self._names, self.n_features_in_ = frame.columns, len(frame.columns)
            self.feature_names_in_ = np.array(frame.columns, object)
            return frame
        array = _array(X)
        self.__dict__.pop("feature_names_in_", None)
        self.n_features_in_ = array.shape[1]
        self._names = [f"x{index}" for index in range(array.shape[1])]
        if array.dtype == object:
            self._mixed = set(self._names) - {self.patient, *(self.columns or ()), *self._helpers()}
        return self._named(array)

    def _named(self, array: Any) -> nw.DataFrame[Any]:
        """Objects have no dtype, so their numbers and their text become a column each.

        Choosing between the two by the cells would let one patient's cell show in the model.
        """
        if array.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {array.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        columns = {}
        for name, cells in zip(self._names, array.T, strict=True):
            if name in self._mixed:
                numbers = [
                    float(cell) if isinstance(cell, Real | Decimal) else None for cell in cells
                ]
                columns[name] = pl.Series(numbers, dtype=pl.Float64)
                columns[f"{name} as text"] = _text(cells).set(columns[name].is_not_null(), None)
            else:
                columns[name] = _text(cells) if array.dtype == object else pl.Series(cells)
        return nw.from_native(pl.DataFrame(columns))

    def _helpers(self) -> set[str]:
        """The columns that only help to read another, such as a code's ICD version."""
        declared = (self.columns or {}).values()
        keys = ("version", "born", "at", "unit")
        helpers = {str(it[key]) for it in declared for key in keys if key in it}
        return helpers - set(AGE_UNITS)

    def _columns(self, frame: nw.DataFrame[Any]) -> dict[str, Column]:
        """Types come from dtypes and never from values, which epsilon would not cover."""
        no_inputs = {header_key(name) for name in (self.patient, *self._helpers()) if name}
        given: dict[str, dict[str, Any]] = {
            name: {"type": _type_of(dtype)}
            for name, dtype in frame.schema.items()
            if header_key(name) not in no_inputs
        }
        spelled = {header_key(name): name for name in given}
        for name, settings in (self.columns or {}).items():
            own = name if name in given else spelled.get(header_key(name), name)
            given.setdefault(own, {}).update(settings)
        return {name: Column(**{"role": "feature", **keys}) for name, keys in given.items()}


def _type_of(dtype: nw.dtypes.DType) -> ColumnType:
    if dtype.is_numeric() or dtype == nw.Duration:
        return "number"
    return "date" if dtype in (nw.Date, nw.Datetime) else "category"


def _frame(X: Any) -> nw.DataFrame[Any]:
    frame: nw.DataFrame[Any] = nw.maybe_reset_index(nw.from_native(X, eager_only=True))
    return frame.rename({name: str(name) for name in frame.columns})


def _array(X: Any) -> Any:
    if not (sparse.issparse(X) or hasattr(X, "__array__")):
        # A list has no dtype, and NumPy would choose one by its cells.
        X = np.array(X, dtype=object)
    array = check_array(X, accept_sparse=True, dtype=None, ensure_all_finite=False)
    return array.toarray() if sparse.issparse(array) else array


def _text(cells: Any) -> pl.Series:
    return pl.Series([cell_text(cell) for cell in cells], dtype=pl.String)


def _seed(random_state: int | np.random.RandomState | None) -> int | None:
    if isinstance(random_state, np.random.RandomState):
        return random_state.randint(2**31 - 1)
    return random_state
