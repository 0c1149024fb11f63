"""From scikit-learn's X and y to a fitted model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from numbers import Real
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
)

from cohortveil.arrays import FloatArray
from cohortveil.data.cohort import Cohort
from cohortveil.data.load import load_cohort
from cohortveil.data.parse.dates import parse_dates
from cohortveil.data.schema import AGE_UNITS, Column, ColumnType, source_of
from cohortveil.data.spelling import cell_text, header_key
from cohortveil.errors import InputError
from cohortveil.findings import SMALLEST_NAMED_GROUP
from cohortveil.learn.explanation import effects, explained
from cohortveil.learn.fit import fit
from cohortveil.learn.recipe import Recipe, recipe_of
from cohortveil.learn.scoring import predict_records
from cohortveil.outcomes.registry import task_from
from cohortveil.settings import Unit

OUTCOME, _GROUPS = "cohortveil outcome", "cohortveil patient"
Seed = int | np.random.RandomState | None


class PrivateEstimator(BaseEstimator):  # type: ignore[misc]
    """A model trained with DP-SGD on raw columns: text, numbers, dates and blanks.

    Parameters
    ----------
    epsilon : the whole budget. With None, and no `noise` in `settings`, the model is plain.
    patient : the column of patient ids, which is never an input. Without it or `groups`, each
        row is a person.
    columns : settings by column as in a study file, such as `{"diag": {"type": "icd10"}}`.
        Other columns are numbers, dates or categories according to their dtype. A private model
        needs the `type` of a column that has text for only a few patients.
    settings : any further keys of a `[models.NAME]` table, such as `{"epochs": 50}`.
    random_state : None keeps the noise secret. With a seed the model repeats, and so has no
        guarantee and can't be saved.

    After fitting, `model_` is the model and `guarantee_` its guarantee, if any. `importance_` has
    each column's share in the answers, and `effects_` what each value does in a linear model.
    Epsilon does not cover earlier pipeline steps that learn from the data, such as a scaler, which
    is not needed.
    """

    def __init__(
        self,
        epsilon: float | None,
        patient: str | None,
        unit: Unit,
        kind: str,
        delta: float | None,
        columns: Mapping[str, Mapping[str, Any]] | None,
        settings: Mapping[str, Any] | None,
        random_state: Seed,
    ) -> None:
        self.epsilon = epsilon
        self.patient = patient
        self.unit = unit
        self.kind = kind
        self.delta = delta
        self.columns = columns
        self.settings = settings
        self.random_state = random_state

    def _recipe(self) -> Recipe:
        own = {"kind": self.kind, "epsilon": self.epsilon, "delta": self.delta}
        return recipe_of(dict(**own, **(self.settings or {})))

    def _fit(
        self, X: Any, y: Mapping[str, Any], outcome: Mapping[str, Any], groups: Sequence[Any] | None
    ) -> None:
        """`y` has the outcome's columns, and `outcome` the keys of its table."""
        check_consistent_length(X, *y.values(), groups)
        if self.unit not in ("patient", "record"):
            raise InputError("unit must be 'patient' or 'record'.")
        if groups is not None and self.patient is not None:
            raise InputError("Give either the patient column or groups, not both.")
        recipe, frame = self._recipe(), self._first_frame(X)
        columns = self._columns(frame)
        frame = frame.with_columns(
            nw.new_series(name, np.asarray(values), backend=frame.implementation)
            for name, values in {**y, **({} if groups is None else {_GROUPS: groups})}.items()
        )
        source = source_of(patient=self.patient if groups is None else _GROUPS)
        task = task_from({"column": OUTCOME, **outcome})
        cohort = load_cohort(source, columns, task, frame.to_native(), private=recipe.private)
        if recipe.private and nw.dependencies.is_into_dataframe(X):
            self._refuse_types_from_stray_cells(frame, cohort)
        model = explained(fit(cohort, recipe, self.unit, _seed(self.random_state)), cohort)
        # A pickle holds the seed, which reveals the noise. And epsilon covers no timing.
        self.guarantee_ = None if model.seeded else model.guarantee
        self.model_ = replace(model, guarantee=self.guarantee_, seconds_per_step=None)
        self.importance_, self.effects_ = dict(model.importance or {}), effects(model)

    @property
    def feature_importances_(self) -> FloatArray:
        """`importance_` in the order of the columns of `X`."""
        shares = self.importance_
        return np.array([shares.get(it, 0) + shares.get(f"{it} as text", 0) for it in self._names])

    def _refuse_types_from_stray_cells(self, frame: nw.DataFrame[Any], cohort: Cohort) -> None:
        """One `hemolysed` makes a frame hold its whole column as text, and the model would tell."""
        typed = {header_key(name) for name, keys in (self.columns or {}).items() if "type" in keys}
        for name in cohort.inputs:
            if header_key(name) in typed or frame.schema[name] not in (nw.String, nw.Object):
                continue
            values = cohort.fields[name].values
            is_text = values.is_not_null() & values.cast(pl.Float64, strict=False).is_null()
            is_text &= parse_dates(values, None).is_null()
            strays = len(np.unique(cohort.patients[is_text.to_numpy()[cohort.codes(name)]]))
            if 0 < strays < min(SMALLEST_NAMED_GROUP, cohort.patient_count / 10):
                raise InputError(
                    f"Column '{name}' has text for only a few patients, so a private model can't "
                    f"take its type from the frame. Give it in `columns`, as {{'{name}': "
                    "{'type': 'category'}} or with 'type': 'number', 'words_missing': True."
                )

    def _answers(self, X: Any) -> FloatArray:
        check_is_fitted(self, "model_")
        frame = _frame(X) if nw.dependencies.is_into_dataframe(X) else self._named(_array(X))
        return predict_records(self.model_, frame.to_native())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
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


def _seed(random_state: Seed) -> int | None:
    if isinstance(random_state, np.random.RandomState):
        return random_state.randint(2**31 - 1)
    return random_state
