"""Fitted scikit-learn models and pipelines."""

import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import narwhals as nw
import numpy as np
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder
from sklearn.utils.validation import check_is_fitted

from cohortveil.errors import InputError
from cohortveil.learn.external.contents.watching import inspect_object
from cohortveil.learn.external.model import ExternalModel, Risks, as_numbers
from cohortveil.outcomes.task import Task, Truth


def from_estimator(estimator: Any, task: Task) -> ExternalModel:
    # A search's recipe is the settings that it chose.
    given, estimator = estimator, getattr(estimator, "best_estimator_", estimator)
    try:
        check_is_fitted(estimator)
    except NotFittedError:
        raise InputError("The model is not fitted. Pass it after calling its fit().") from None
    classes = getattr(estimator, "classes_", None)
    if classes is not None and not hasattr(estimator, "predict_proba"):
        raise InputError(
            "The model has no predict_proba. Pass a function that returns each record's "
            "probability, or save those in a column and audit the scores."
        )
    method = (
        "predict_proba"
        if classes is not None
        else "predict_risk"
        if hasattr(estimator, "predict_risk")
        else "predict"
    )
    support = getattr(estimator, "horizons", None) if classes is None else classes
    support = None if support is None else np.ravel(support).tolist()
    names = getattr(estimator, "feature_names_in_", None)

    def inputs(cells: Any) -> Any:
        if names is not None:
            return cells
        if isinstance(estimator, Pipeline):  # it may encode text itself
            return nw.from_native(cells).to_numpy()
        return as_numbers(cells, getattr(estimator, "n_features_in_", None))

    def risks(model: Any, cells: Any) -> Any:
        return task.aligned(np.asarray(getattr(model, method)(inputs(cells)), float), support)

    def refit(cells: Any, truth: Truth, seed: int) -> Risks:
        fresh = clone(estimator)
        _prepare_for_other_patients(fresh, seed)
        with warnings.catch_warnings(action="ignore"):
            fresh.fit(inputs(cells), task.training_values(truth, classes))
        return partial(risks, fresh)

    # A frozen part would carry what it learned from the members into every reference model.
    frozen = any(isinstance(part, FrozenEstimator) for part in _parts(estimator))
    return ExternalModel(
        "scikit-learn",
        partial(risks, estimator),
        partial(inspect_object, given, partial(risks, estimator)),
        columns=None if names is None else tuple(names),
        categories=dict(_learned_categories(estimator)),
        categorical_dtype=_reads_categorical_dtype(estimator),
        refit=None if frozen else refit,
    )


def _parts(estimator: Any) -> list[Any]:
    settings = estimator.get_params(deep=True).values()
    return [estimator, *(part for part in settings if hasattr(part, "get_params"))]


def _prepare_for_other_patients(fresh: Any, seed: int) -> None:
    """Seed every part, and let encoders pass categories that only the other patients have."""
    for part in _parts(fresh):
        if "random_state" in part.get_params(deep=False):
            part.set_params(random_state=seed % 2**31)
        if isinstance(part, OneHotEncoder) and part.handle_unknown == "error":
            part.set_params(handle_unknown="ignore")
        if isinstance(part, OrdinalEncoder) and part.handle_unknown == "error":
            part.set_params(handle_unknown="use_encoded_value", unknown_value=-1)


def _learned_categories(part: Any) -> Iterator[tuple[str, Sequence[Any]]]:
    """The categories of the encoders that see the user's columns before anything changes them."""
    if isinstance(part, Pipeline):
        first, *later = (step for _, step in part.steps)
        imputes = isinstance(first, SimpleImputer) and hasattr(first, "feature_names_in_")
        if imputes and later and hasattr(later[0], "categories_"):
            yield from _named(first.get_feature_names_out(), later[0], first.feature_names_in_)
        else:
            yield from _learned_categories(first)
    elif isinstance(part, ColumnTransformer):
        for _, branch, _ in part.transformers_:
            yield from _learned_categories(branch)
    elif hasattr(part, "categories_") and hasattr(part, "feature_names_in_"):
        yield from _named(part.feature_names_in_, part, part.feature_names_in_)
    elif _reads_categorical_dtype(part):
        yield from _learned_categories(part._preprocessor)


def _named(names: Any, encoder: Any, columns: Any) -> Iterator[tuple[str, Sequence[Any]]]:
    for name, values in zip(names, encoder.categories_, strict=True):
        if name in columns:
            yield name, values.tolist()


def _reads_categorical_dtype(estimator: Any) -> bool:
    """Histogram boosting finds its categorical columns by their type, unless told their names."""
    has_categories = getattr(estimator, "is_categorical_", None) is not None
    return has_categories and hasattr(estimator, "feature_names_in_")
