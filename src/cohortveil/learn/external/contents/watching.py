"""Scoring the members while every part of the model is watched."""

import functools
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

import joblib
import narwhals as nw
import numpy as np
import pandas as pd

from cohortveil.learn.contents import Search
from cohortveil.learn.external.contents import parts
from cohortveil.learn.external.contents.categories import category_columns, named_values
from cohortveil.learn.external.model import Risks

_TRAINING_ROWS = ("_fit_X", "support_vectors_", "X_train_", "X_fit_", "X_", "component_indices_")
"""Where scikit-learn's neighbours, imputers and kernel methods keep them, or count them."""
_BOOSTERS = ("xgboost", "lightgbm")
_TORCH_ROWS = 997
"""A batch size that no layer's width is likely to equal."""


def show_stored(model: Any, cells: Any, search: Search) -> list[Any]:
    """Show all that the object holds, and the records as they are. Returns its parts."""
    found = list(parts.objects_in(model))
    for part in found:
        if isinstance(part, parts.Unreadable):
            search.skips()
        elif parts.is_fitted_tree(part):
            search.fitted_leaves(part.n_node_samples[part.children_left < 0])
        elif parts.is_model(part):
            kept = (getattr(part, "__dict__", {}).get(name) for name in _TRAINING_ROWS)
            search.copies(max(getattr(it, "shape", [0])[0] for it in kept))
        elif not _is_tree_nodes(part) and (array := parts.as_matrix(part)) is not None:
            search.stores(array)
    named_values(cells, (listed for part in found for listed in parts.lists_in(part)), search)
    search.computes(parts.as_matrix(cells))
    return found


def inspect_object(model: Any, risks: Risks, cells: Any, search: Search) -> None:
    found = show_stored(model, cells, search)
    # An ensemble's `apply` speaks for its trees, and a wrapper for its booster.
    within = {id(it) for part in found if _has_leaves(part) for it in parts.objects_in(vars(part))}
    watched = [it for it in found if parts.is_model(it) and id(it) not in within]
    seen: set[int] = set()
    with ExitStack() as watching:
        watching.enter_context(joblib.parallel_config("sequential"))
        for part in (it for it in watched if hasattr(it, "__dict__")):
            watching.enter_context(_watching(part, len(cells), seen, search))
        risks(cells)
    if any(parts.library(part) == "torch" for part in found):
        frame = nw.from_native(cells, eager_only=True)
        for first in range(0, len(frame), _TORCH_ROWS):
            batch = frame[first : first + _TORCH_ROWS]
            with _watching_tensors(first, len(batch), search):
                risks(batch.to_native())
    # scikit-learn's own trees say how many records each leaf had, whether they were seen or not.
    if any(_has_leaves(it) and not hasattr(it, "apply") and id(it) not in seen for it in watched):
        search.skips()


def booster_leaves(booster: Any, inputs: Any) -> Any:
    """By tree and record."""
    if parts.library(booster) == "xgboost":
        if json.loads(booster.save_config())["learner"]["gradient_booster"]["name"] == "gblinear":
            return ()
        matrix = sys.modules["xgboost"].DMatrix
        inputs = inputs if isinstance(inputs, matrix) else matrix(inputs, enable_categorical=True)
    leaves = booster.predict(inputs, pred_leaf=True)
    return leaves.reshape(len(leaves), -1).T.astype(np.int32)


def _watching(part: Any, records: int, seen: set[int], search: Search) -> Any:
    """While this is open, the search is shown the first whole input of the part."""

    def watched(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def call(*arguments: Any, **options: Any) -> Any:
            inputs = next(iter((*arguments, *options.values())), ())
            length = inputs.num_row() if hasattr(inputs, "num_row") else np.shape(inputs)[:1]
            if id(part) not in seen and length in (records, (records,)):
                seen.add(id(part))
                _show_input(part, inputs, search)
            return method(*arguments, **options)

        return call

    names = (name for name in (*parts.METHODS, "inplace_predict") if hasattr(part, name))
    return patch.dict(vars(part), {name: watched(getattr(part, name)) for name in names})


def _show_input(part: Any, inputs: Any, search: Search) -> None:
    if (matrix := parts.as_matrix(inputs)) is not None and matrix.ndim == 2:
        search.computes(matrix)
    if parts.library(part) == "sklearn" and "categories_" in vars(part):
        table = np.asarray(inputs, dtype=object)
        names = getattr(inputs, "columns", [""] * table.shape[1])
        for name, cells, learned in zip(names, table.T, part.categories_, strict=True):
            codes = pd.Index(learned, dtype=object).get_indexer(cells)
            search.names(str(name), np.where(pd.isna(cells), -1, codes))
    if _has_leaves(part):
        category_columns(inputs, search)
        for leaves in _leaves(part, inputs):
            search.splits(leaves.astype(np.int64))


def _has_leaves(part: Any) -> bool:
    if not parts.is_model(part):
        return False
    is_booster = any(it.__module__.partition(".")[0] in _BOOSTERS for it in type(part).__mro__)
    is_tree = hasattr(part, "get_params") and hasattr(part, "apply")
    return is_booster or is_tree or hasattr(part, "_predictors")


def _leaves(part: Any, inputs: Any) -> Iterator[Any]:
    if hasattr(part, "apply") and getattr(part, "booster", None) != "gblinear":
        yield from np.reshape(part.apply(inputs), (np.shape(inputs)[0], -1)).T
    elif not hasattr(part, "_predictors"):
        yield from booster_leaves(vars(part).get("_Booster", part), inputs)
    else:  # histogram boosting doesn't say which leaf, but each adds a value of its own
        before = 0.0
        for sums in getattr(part, "staged_decision_function", part.staged_predict)(inputs):
            for added in np.reshape(sums - before, (len(sums), -1)).T:
                distinct, places = np.unique(added, return_inverse=True)
                yield np.cumsum(np.diff(distinct, prepend=distinct[0]) > 1e-12)[places]
            before = sums


def _is_tree_nodes(part: Any) -> bool:
    return isinstance(part, np.ndarray) and "is_leaf" in (part.dtype.names or ())


def _watching_tensors(first: int, records: int, search: Search) -> Any:
    """Shows the search every tensor that has a row for each record of the batch in hand."""
    torch = sys.modules["torch"]

    class Watcher(torch.overrides.TorchFunctionMode):  # type: ignore[misc, name-defined]
        def __torch_function__(
            self, function: Any, _: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            result = function(*args, **(kwargs or {}))
            if torch.is_tensor(result) and result.ndim > 1 and len(result) == records:
                search.computes(parts.as_matrix(result.flatten(1)), first)
            return result

    return Watcher()
