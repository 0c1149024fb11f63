"""XGBoost models: a `Booster`, or the scikit-learn wrapper around one."""

import json
import subprocess
import sys
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from cohortveil.errors import InputError, import_extra
from cohortveil.learn.contents import Search
from cohortveil.learn.external.contents.categories import category_columns
from cohortveil.learn.external.contents.watching import booster_leaves, show_stored
from cohortveil.learn.external.model import ExternalModel, Risks, as_numbers, require_numbers
from cohortveil.outcomes.task import Task, Truth

_OBJECTIVES = (
    *("binary:logistic", "reg:logistic", "multi:softprob", "reg:squarederror", "reg:absoluteerror"),
    *("reg:pseudohubererror", "reg:gamma", "reg:tweedie", "count:poisson"),
)


_TO_JSON = (
    "import sys, xgboost; "
    "sys.stdout.buffer.write(xgboost.Booster(model_file=sys.argv[1]).save_raw('json'))"
)


def load_xgboost(path: Path) -> Any:
    """XGBoost follows a file's indices unchecked, so they are checked before it sees them."""
    xgboost = import_extra("xgboost", "xgboost")
    text = path.read_bytes()
    if path.suffix.lower() == ".ubj":  # only XGBoost reads these, and a bad one can crash it
        command = [sys.executable, "-P", "-c", _TO_JSON, str(path)]
        text = subprocess.run(command, capture_output=True, check=False).stdout
    try:
        if not _is_sound(json.loads(text)["learner"]):
            raise InputError(f"{path.name} is damaged: a tree points outside its nodes or inputs.")
        booster = xgboost.Booster(model_file=bytearray(text))
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{path.name} is not a model saved by XGBoost's save_model.") from error
    if booster.attr("scikit_learn") and booster.attr("best_iteration"):
        return booster[: booster.best_iteration + 1]  # as the wrapper that saved it predicts
    return booster


def _is_sound(learner: dict[str, Any]) -> bool:
    booster, inputs = (
        learner["gradient_booster"],
        int(learner["learner_model_param"]["num_feature"]),
    )
    model = booster.get("gbtree", booster)["model"]
    for place, tree in enumerate(model.get("trees", ())):
        left, right, features, parents = (
            np.array(tree[key], np.int64)
            for key in ("left_children", "right_children", "split_indices", "parents")
        )
        # With one parent each and none for the root, no walk from the root can come round again.
        children = np.concatenate([left, right])[np.tile(left != -1, 2)]
        if not (
            tree["id"] == place
            and len(np.unique(children)) == len(children)
            and ((children > 0) & (children < len(left))).all()
            and ((features >= 0) & (features < inputs))[left != -1].all()
            and ((parents[1:] >= 0) & (parents[1:] < len(left))).all()
            and all(0 <= node < len(left) for node in tree["categories_nodes"])
        ):
            return False
    return all(
        0 <= group < max(1, int(learner["learner_model_param"]["num_class"]))
        for group in model.get("tree_info", ())
    )


def from_xgboost(model: Any, task: Task) -> ExternalModel:
    xgboost = import_extra("xgboost", "xgboost")
    if isinstance(model, xgboost.Booster):
        whole = booster = model
        missing = np.nan
    elif model.__sklearn_is_fitted__():
        whole = booster = model.get_booster()
        missing = model.missing
        if booster.attr("best_iteration") is not None:  # the wrapper predicts with no later tree
            booster = booster[: booster.best_iteration + 1]
    else:
        raise InputError("The model is not fitted. Pass it after calling its fit().")
    config = json.loads(booster.save_config())
    if config["learner"]["objective"]["name"] not in _OBJECTIVES:
        raise InputError(f"The XGBoost model's objective must be one of {', '.join(_OBJECTIVES)}.")
    stored = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
    stored = stored.get("gbtree", stored).get("model", {})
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

    def matrix(cells: Any, labels: Any = None) -> Any:
        require_numbers(cells, [name for name in names or () if name not in categories])
        inputs = cells if names else as_numbers(cells, width)
        return xgboost.DMatrix(
            inputs, labels, missing=missing, feature_types=types, enable_categorical=True
        )

    def risks(trained: Any, cells: Any) -> Any:
        return task.aligned(trained.predict(matrix(cells)))

    def inspect(cells: Any, search: Search) -> None:
        category_columns(cells, search)
        show_stored(model, cells, search)
        for leaves in booster_leaves(whole, matrix(cells)):
            search.splits(leaves)

    def refit(cells: Any, truth: Truth, seed: int) -> Risks:
        training = matrix(cells, task.training_values(truth))
        classes = int(config["learner"]["learner_model_param"]["num_class"])
        fresh = xgboost.Booster({"num_class": classes} if classes else None, cache=[training])
        fresh.load_config(json.dumps(config))
        fresh.set_param({"seed": seed % 2**31, "device": "cpu", "nthread": 1})
        for step in range(rounds):
            fresh.update(training, step)
        return partial(risks, fresh)

    return ExternalModel(
        "XGBoost",
        partial(risks, booster),
        inspect,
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
