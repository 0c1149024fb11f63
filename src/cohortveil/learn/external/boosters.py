"""XGBoost models: a `Booster`, or the scikit-learn wrapper around one."""

import json
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from cohortveil.arrays import BoolArray
from cohortveil.errors import InputError, import_extra
from cohortveil.learn.external.model import ExternalModel, Risks, as_numbers, require_numbers

_OBJECTIVES = ("binary:logistic", "reg:logistic")


def from_xgboost(model: Any) -> ExternalModel:
    xgboost = import_extra("xgboost", "xgboost")
    if isinstance(model, xgboost.Booster):
        booster, missing = model, np.nan
    elif model.__sklearn_is_fitted__():
        booster, missing = model.get_booster(), model.missing
        if booster.attr("best_iteration") is not None:  # the wrapper predicts with no later tree
            booster = booster[: booster.best_iteration + 1]
    else:
        raise InputError("The model is not fitted. Pass it after calling its fit().")
    config = json.loads(booster.save_config())
    if config["learner"]["objective"]["name"] not in _OBJECTIVES:
        raise InputError(f"The XGBoost model's objective must be {' or '.join(_OBJECTIVES)}.")
    stored = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"].get("model", {})
    names, types = booster.feature_names, booster.feature_types
    rounds, width = booster.num_boosted_rounds(), booster.num_features()
    encodings = stored.get("cats", {}).get("enc", [])
    categories = {
        name: _categories(encodings[place]) if encodings else None
        for place, name in enumerate(names or ())
        if types and types[place] == "c"
    }

    # A saved model keeps its trees but not its settings, and comes back with the defaults.
    growth = config["learner"]["gradient_booster"].get("tree_train_param")
    reloaded = xgboost.Booster(model_file=booster.save_raw("json"))
    guessed = growth == json.loads(reloaded.save_config())["learner"]["gradient_booster"].get(
        "tree_train_param"
    )
    if guessed and growth:
        growth.update(_settings_seen_in(stored["trees"]))

    def matrix(cells: Any, labels: BoolArray | None = None) -> Any:
        require_numbers(cells, [name for name in names or () if name not in categories])
        inputs = cells if names else as_numbers(cells, width)
        return xgboost.DMatrix(
            inputs, labels, missing=missing, feature_types=types, enable_categorical=True
        )

    def risks(trained: Any, cells: Any) -> Any:
        return trained.predict(matrix(cells))

    def refit(cells: Any, labels: BoolArray, seed: int) -> Risks:
        training = matrix(cells, labels)
        fresh = xgboost.Booster(cache=[training])
        fresh.load_config(json.dumps(config))
        fresh.set_param({"seed": seed % 2**31, "device": "cpu", "nthread": 1})
        for step in range(rounds):
            fresh.update(training, step)
        return partial(risks, fresh)

    return ExternalModel(
        "XGBoost",
        partial(risks, booster),
        columns=tuple(names) if names else None,
        categories=categories,
        categorical_dtype=True,
        refit=refit,
        guessed_recipe=guessed,
    )


def _categories(encoding: dict[str, Any]) -> Sequence[Any] | None:
    values: list[int] = encoding["values"]
    if "offsets" not in encoding:
        return values
    if min(values, default=-1) < 0:  # XGBoost cuts short the names that are not ASCII
        return None
    text, offsets = bytes(values).decode(), encoding["offsets"]
    return [text[start:end] for start, end in pairwise(offsets)]


def _settings_seen_in(trees: list[dict[str, Any]]) -> dict[str, str]:
    """The depth and the learning rate, which matter most to how much a model memorizes.

    A node's weight is -G / (H + 1) under the default penalty, and the gradient sums G of two leaves
    add up to their parent's. Only leaves are stored times the learning rate, so the ratio gives it.
    """
    deepest, rates = 1, []
    for tree in trees:
        left, right = np.array(tree["left_children"]), np.array(tree["right_children"])
        depths = np.zeros(len(left), dtype=int)
        for parent in np.flatnonzero(left >= 0):
            depths[[left[parent], right[parent]]] = depths[parent] + 1
        deepest = max(deepest, depths.max())
        weights = np.where(left < 0, tree["split_conditions"], tree["base_weights"])
        sums = weights * (np.array(tree["sum_hessian"]) + 1)
        twigs = (left >= 0) & (left[left] < 0) & (left[right] < 0) & (sums != 0)
        rates.extend((sums[left[twigs]] + sums[right[twigs]]) / sums[twigs])
    settings = {"max_depth": str(deepest)}
    if rates and 0 < (rate := round(float(np.median(rates)), 4)) <= 1:
        settings |= {"eta": str(rate), "learning_rate": str(rate)}
    return settings
