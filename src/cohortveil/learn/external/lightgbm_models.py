"""LightGBM models: a `Booster`, its text file, or the scikit-learn wrapper around one."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from cohortveil.arrays import BoolArray
from cohortveil.errors import InputError, import_extra
from cohortveil.learn.contents import Search
from cohortveil.learn.external.contents.categories import category_columns
from cohortveil.learn.external.contents.watching import booster_leaves, show_stored
from cohortveil.learn.external.model import ExternalModel, Risks, as_numbers, positive_classes

_OBJECTIVES = ("binary", "cross_entropy")
_OF_ONE_TRAINING = re.compile(
    "seed|early_stop|num_iterations|metric|thread|device|verbos|categorical_feature|forced|machine"
)
_NODE_LISTS = ("split_feature", "threshold", "decision_type", "left_child", "right_child")


def load_lightgbm(path: Path) -> Any:
    """LightGBM ends the process on a tree that it can't parse, so the trees are checked first."""
    lightgbm = import_extra("lightgbm", "lightgbm")
    try:
        text = path.read_text(encoding="utf-8")
        header, *trees = re.split(r"^Tree=\d+$", text[: text.index("end of trees")], flags=re.M)
        inputs = int(_fields(header)["max_feature_idx"][0]) + 1
        if all(_is_sound(_fields(tree), inputs) for tree in trees):
            # These sizes in bytes go stale if the file's line endings were ever changed.
            return lightgbm.Booster(model_str=re.sub(r"^tree_sizes=.*\n", "", text, flags=re.M))
    except (ValueError, LookupError, lightgbm.basic.LightGBMError) as error:
        raise InputError(f"{path.name} is not a model saved by LightGBM's save_model.") from error
    raise InputError(f"{path.name} is damaged: a tree points outside its nodes or inputs.")


def _fields(text: str) -> dict[str, list[str]]:
    return {key: cells.split() for key, cells in re.findall(r"^(\w+)=(.*)$", text, flags=re.M)}


def _is_sound(tree: dict[str, list[str]], inputs: int) -> bool:
    """Children below zero are leaves. Each leaf, and each split but the first, has one parent."""
    splits = int(tree["num_leaves"][0]) - 1
    features, thresholds, kinds, left, right = (np.array(tree[key], float) for key in _NODE_LISTS)
    if len(np.array(tree["leaf_value"], float)) != splits + 1:
        return False
    sets = thresholds[kinds.astype(int) % 2 == 1]
    return not splits or bool(
        {len(tree[key]) for key in _NODE_LISTS} == {splits}
        and sorted([*left, *right]) == [*range(-splits - 1, 0), *range(1, splits)]
        and ((features >= 0) & (features < inputs)).all()
        and ((sets >= 0) & (sets < int(tree["num_cat"][0]))).all()
    )


def from_lightgbm(model: Any, positive: Sequence[str]) -> ExternalModel:
    lightgbm = import_extra("lightgbm", "lightgbm")
    if not isinstance(model, lightgbm.Booster) and not model.__sklearn_is_fitted__():
        raise InputError("The model is not fitted. Pass it after calling its fit().")
    # Through its text, a booster states every setting, and keeps only the trees that it uses.
    booster = lightgbm.Booster(model_str=getattr(model, "booster_", model).model_to_string())
    settings, dumped = booster.params, booster.dump_model(num_iteration=1)
    if dumped.get("objective", "").partition(" ")[0] not in _OBJECTIVES:
        raise InputError(f"The LightGBM model's objective must be {' or '.join(_OBJECTIVES)}.")
    is_reversed = hasattr(model, "classes_") and positive_classes(model.classes_, positive)[0]
    names = booster.feature_name()
    is_named = names != [f"Column_{place}" for place in range(len(names))]
    coded = [int(place) for place in settings.get("categorical_feature", ())]
    categories = _categories(booster, coded) if is_named else {}
    recipe = {key: it for key, it in settings.items() if not _OF_ONE_TRAINING.search(key)}

    def inputs(cells: Any) -> Any:
        if not booster.pandas_categorical:
            return as_numbers(cells, len(names))
        if sum(
            it == nw.Categorical or it == nw.Enum for it in nw.from_native(cells).schema.values()
        ) != len(booster.pandas_categorical):
            raise InputError(
                "The LightGBM model does not say which of its inputs had pandas' category type. "
                "Pass cohortveil.audit a data frame with the types that it was trained on."
            )
        return cells

    def risks(trained: Any, cells: Any) -> Any:
        answers = trained.predict(inputs(cells), num_threads=1)
        return 1 - answers if is_reversed else answers

    def inspect(cells: Any, search: Search) -> None:
        show_stored((model, booster.pandas_categorical), cells, search)
        category_columns(cells, search)
        for place, column in enumerate(nw.from_native(cells, eager_only=True).iter_columns()):
            listed = dumped["feature_infos"].get(names[place], {}).get("values")
            if listed and column.dtype.is_numeric():
                search.names(column.name, pd.Index(listed).get_indexer(column.to_numpy()))
        for leaves in booster_leaves(booster, inputs(cells)):
            search.splits(leaves)

    def refit(cells: Any, labels: BoolArray, seed: int) -> Risks:
        own = recipe | {"seed": seed % 2**31, "num_threads": 1, "verbosity": -1}
        training = lightgbm.Dataset(inputs(cells), labels != is_reversed, categorical_feature=coded)
        return partial(risks, lightgbm.train(own, training, booster.current_iteration()))

    return ExternalModel(
        "LightGBM",
        partial(risks, booster),
        inspect,
        columns=tuple(names) if is_named else None,
        categories=categories,
        categorical_dtype=True,
        refit=refit,
    )


def _categories(booster: Any, coded: Sequence[int]) -> dict[str, Sequence[Any] | None]:
    """LightGBM lists the values of pandas' categorical columns, but not their names."""
    listed, names = booster.pandas_categorical or [], booster.feature_name()
    if len(listed) != len(coded):  # ordered ones are listed, but are split as numbers
        return {}
    return {names[place]: values for place, values in zip(sorted(coded), listed, strict=False)}
