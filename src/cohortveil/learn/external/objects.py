"""What a Python object stores, and what each of its parts makes of the records."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from typing import Any
from unittest.mock import patch

import joblib
import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse

from cohortveil.learn.contents import Search
from cohortveil.learn.external.model import Risks, spelled

_METHODS = ("transform", "predict", "predict_proba", "predict_log_proba", "decision_function")
_TRAINING_ROWS = ("_fit_X", "support_vectors_", "X_train_", "X_fit_", "X_")
"""Where scikit-learn's neighbours, imputers and kernel methods keep them."""
_READABLE = {
    "builtins",
    "ctypes",
    "_ctypes",
    "collections",
    "datetime",
    "numpy",
    "pandas",
    "polars",
}
_READABLE |= {"re", "scipy", "sklearn", "torch", "_thread", "pathlib", "functools", "_loss"}
_FEWEST_DUMMIES = 3
_TORCH_ROWS = 997
"""A batch size that no layer's width is likely to equal."""


def objects_in(part: Any, seen: dict[int, Any] | None = None) -> Iterator[Any]:
    """From a function, only the models that it names: the tables beside them aren't part of it."""
    seen = {} if seen is None else seen
    if (
        id(part) in seen
        or isinstance(part, type | str | bytes | float | int)
        or inspect.ismodule(part)
    ):
        return
    seen[id(part)] = part
    yield part
    inner: Iterable[Any]
    if isinstance(part, np.ndarray):
        inner = part.flat if part.dtype == object else ()
    elif isinstance(part, list | tuple | set | frozenset | dict):
        inner = part.values() if isinstance(part, dict) else part
    elif inspect.ismethod(part):
        inner = [part.__self__]
    elif isinstance(part, functools.partial):
        inner = [part.func, *part.args, *part.keywords.values()]
    elif inspect.isfunction(part):
        named = [*(part.__defaults__ or ()), *map(part.__globals__.get, part.__code__.co_names)]
        for cell in part.__closure__ or ():
            with suppress(ValueError):  # not yet bound
                named.append(cell.cell_contents)
        inner = [it for it in named if _is_model(it)]
    elif _is_table(part):
        inner = ()
    else:
        inner = list(getattr(part, "__dict__", {}).values())
    for each in inner:
        yield from objects_in(each, seen)


def inspect_object(model: Any, risks: Risks, cells: Any, search: Search) -> None:
    parts = list(objects_in(model))
    for part in parts:
        _show_stored(part, search)
    named_values(cells, {word for part in parts for word in _words(part)}, search)
    if (matrix := _numbers(cells)) is not None:
        search.computes(matrix)
    # An ensemble's `apply` speaks for its trees.
    within = {id(it) for part in parts if _has_leaves(part) for it in objects_in(vars(part))}
    with ExitStack() as watching:
        watching.enter_context(joblib.parallel_config("sequential"))
        for part in (it for it in parts if _is_model(it) and id(it) not in within):
            _watch(part, len(cells), search, watching)
        if not any(_library(part) == "torch" for part in parts):
            risks(cells)
            return
        frame = nw.from_native(cells, eager_only=True)
        for first in range(0, len(frame), _TORCH_ROWS):
            batch = frame[first : first + _TORCH_ROWS]
            with _watching_tensors(first, len(batch), search):
                risks(batch.to_native())


def named_values(cells: Any, words: set[str], search: Search) -> None:
    """The text values that are among a model's words, alone or as `column_value`."""
    for column in nw.from_native(cells, eager_only=True).iter_columns():
        if not column.dtype.is_numeric():
            codes, values = pd.factorize(column.to_numpy())
            spellings = [{spelled(it), spelled(f"{column.name}_{it}")} for it in values]
            is_named = np.array([*(bool(it & words) for it in spellings), False])
            search.names(str(column.name), np.where(is_named[codes], codes, -1))


def dummy_columns(cells: Any, search: Search) -> None:
    """Inputs such as `town_Ely`, which `get_dummies` names after patients' values."""
    families: dict[str, list[Any]] = {}
    for column in nw.from_native(cells, eager_only=True).iter_columns():
        is_flag = column.dtype == nw.Boolean or column.dtype.is_numeric()
        if is_flag and np.isin(flags := column.cast(nw.Float64).to_numpy(), (0, 1)).all():
            words = str(column.name).split("_")
            for length in range(1, len(words)):
                families.setdefault("_".join(words[:length]), []).append(flags == 1)
    for family in map(np.array, families.values()):
        if len(family) >= _FEWEST_DUMMIES and family.sum(axis=0).max() == 1:
            search.names("", np.where(family.any(axis=0), family.argmax(axis=0), -1))


def category_columns(cells: Any, search: Search) -> None:
    """Boosters keep every value of a column of pandas' `category` type."""
    for name, column in cells.items() if isinstance(cells, pd.DataFrame) else ():
        if isinstance(column.dtype, pd.CategoricalDtype):
            search.names(str(name), column.cat.codes.to_numpy().astype(np.int64))


def _show_stored(part: Any, search: Search) -> None:
    if (array := _numbers(part)) is not None:
        search.stores(array)
    elif isinstance(part, dict | set | frozenset) and (keys := _numbers(list(part))) is not None:
        search.stores(keys)
    elif _library(part) == "sklearn" and hasattr(part, "n_node_samples"):
        search.fitted_leaves(part.n_node_samples[part.children_left < 0])
    elif _library(part) in ("xgboost", "lightgbm") and not hasattr(part, "get_params"):
        pass  # read through its wrapper or its own adapter
    elif not hasattr(part, "__dict__") and _library(part) not in _READABLE:
        search.skips()
    if _is_model(part):
        kept = (getattr(part, "__dict__", {}).get(name) for name in _TRAINING_ROWS)
        search.copies(max(getattr(it, "shape", [0])[0] for it in kept))


def _watch(part: Any, records: int, search: Search, watching: ExitStack) -> None:
    """Until `watching` closes, the search is shown the first whole input of this part."""
    is_seen = False

    def watched(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def call(*arguments: Any, **options: Any) -> Any:
            nonlocal is_seen
            if not is_seen and arguments and np.shape(arguments[0])[:1] == (records,):
                is_seen = True
                _show_input(part, arguments[0], search)
            return method(*arguments, **options)

        return call

    if hasattr(part, "__dict__"):
        methods = {name: watched(getattr(part, name)) for name in _METHODS if hasattr(part, name)}
        watching.enter_context(patch.dict(vars(part), methods))


def _show_input(part: Any, inputs: Any, search: Search) -> None:
    if (matrix := _numbers(inputs)) is not None and matrix.ndim == 2:
        search.computes(matrix)
    if "categories_" in vars(part):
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
    is_boosting = _library(part) == "lightgbm" or hasattr(part, "_predictors")
    return hasattr(part, "get_params") and (hasattr(part, "apply") or is_boosting)


def _leaves(part: Any, inputs: Any) -> Iterator[Any]:
    if hasattr(part, "apply"):
        yield from np.reshape(part.apply(inputs), (np.shape(inputs)[0], -1)).T
    elif _library(part) == "lightgbm":
        yield from np.reshape(part.predict(inputs, pred_leaf=True), (np.shape(inputs)[0], -1)).T
    else:  # histogram boosting doesn't say which leaf, but each adds a value of its own
        before = 0.0
        for sums in getattr(part, "staged_decision_function", part.staged_predict)(inputs):
            for added in np.reshape(sums - before, (len(sums), -1)).T:
                distinct, places = np.unique(added, return_inverse=True)
                yield np.cumsum(np.diff(distinct, prepend=distinct[0]) > 1e-12)[places]
            before = sums


def _watching_tensors(first: int, records: int, search: Search) -> Any:
    """Shows the search every tensor that has a row for each record of the batch in hand."""
    torch = sys.modules["torch"]

    class Watcher(torch.overrides.TorchFunctionMode):  # type: ignore[misc, name-defined]
        def __torch_function__(
            self, function: Any, _: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            result = function(*args, **(kwargs or {}))
            if torch.is_tensor(result) and result.ndim > 1 and len(result) == records:
                search.computes(_numbers(result.flatten(1)), first)
            return result

    return Watcher()


def _numbers(part: Any) -> Any:
    """The part as an array of numbers, or None. Of a table, its numeric columns."""
    if nw.dependencies.is_into_dataframe(part):
        part = nw.from_native(part).select(nw.selectors.numeric() | nw.selectors.boolean())
        return part.select(nw.all().cast(nw.Float64)).to_numpy() if part.columns else None
    if _library(part) == "torch" and hasattr(part, "detach"):
        return part.detach().to_dense().cpu().double().numpy()
    if isinstance(part, list | tuple) and part and isinstance(part[0], list | tuple | np.ndarray):
        with suppress(ValueError, TypeError):  # rows of unlike lengths, or of other things
            is_plain = all(np.isscalar(cell) for cell in part[0])
            part = np.array(part, dtype=object) if is_plain else None
    if isinstance(part, np.ndarray) and part.dtype == object and part.ndim == 2:
        return _numbers(pd.DataFrame(part).infer_objects())
    is_array = isinstance(part, np.ndarray) or sparse.issparse(part)
    return part if is_array and part.dtype.kind in "fiub" else None


def _words(part: Any) -> Iterator[str]:
    """Text in a list, an array, a table or a mapping's keys. A lone string is only a setting."""
    if _is_table(part) and not sparse.issparse(part):
        part = np.append(
            part.to_numpy().astype(object), np.asarray(getattr(part, "index", ()), object)
        )
    if isinstance(part, np.ndarray):
        part = part.ravel().tolist() if part.dtype.kind in "OU" else ()
    if isinstance(part, dict):
        part = [it for key in part for it in (key if isinstance(key, tuple) else [key])]
    if isinstance(part, list | tuple | set | frozenset):
        yield from (spelled(it) for it in part if isinstance(it, str))


def _is_table(part: Any) -> bool:
    is_series = nw.dependencies.is_into_series(part) or isinstance(part, pd.Index)
    return is_series or nw.dependencies.is_into_dataframe(part) or sparse.issparse(part)


def _is_model(part: Any) -> bool:
    has_methods = any(hasattr(type(part), name) for name in (*_METHODS, "state_dict"))
    return has_methods and not _is_table(part)


def _library(part: Any) -> str:
    return type(part).__module__.partition(".")[0]
