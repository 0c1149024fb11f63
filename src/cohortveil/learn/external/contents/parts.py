"""The parts of an object, as its pickle would hold them, and the tables and words among them."""

import functools
import inspect
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse

from cohortveil.learn.external.model import spelled

METHODS = ("transform", "predict", "predict_proba", "predict_log_proba", "decision_function")
_HOLD_NO_DATA = {"ctypes", "_ctypes", "_thread", "numpy", "torch", "weakref", "builtins"}
"""Libraries whose objects without a state are handles, locks, scalars and types."""


class Unreadable:
    """Stands among the parts for one whose state can't be had."""


def objects_in(part: Any, seen: dict[int, Any] | None = None) -> Iterator[Any]:
    seen = {} if seen is None else seen
    is_plain = isinstance(part, type | str | bytes | float | int | np.generic) or part is None
    if is_plain or inspect.ismodule(part) or id(part) in seen:
        return
    seen[id(part)] = part
    yield part
    for each in _inner(part):
        yield from objects_in(each, seen)


def _inner(part: Any) -> Iterable[Any]:
    if isinstance(part, np.ndarray):
        return part.flat if part.dtype == object else ()
    if isinstance(part, list | tuple | set | frozenset | dict):
        return part.values() if isinstance(part, dict) else part
    if inspect.ismethod(part):
        return [part.__self__]
    if isinstance(part, functools.partial):
        return [part.func, *part.args, *part.keywords.values()]
    if inspect.isfunction(part):
        # Only the models that it names: the tables beside them in a script aren't part of it.
        named = [*(part.__defaults__ or ()), *map(part.__globals__.get, part.__code__.co_names)]
        for cell in part.__closure__ or ():
            with suppress(ValueError):  # not yet bound
                named.append(cell.cell_contents)
        return filter(is_model, named)
    if is_table(part) or is_fitted_tree(part):
        return ()
    own = list(getattr(part, "__dict__", {}).values())
    if library(part) == "torch" and hasattr(part, "graph") and hasattr(part, "state_dict"):
        return [part.state_dict(), Unreadable()]  # compiled, so its operations can't be watched
    is_compiled = any(not it.__dictoffset__ and it.__basicsize__ > 16 for it in type(part).__mro__)
    if library(part) in _HOLD_NO_DATA or (hasattr(part, "__dict__") and not is_compiled):
        return own
    try:
        return [*own, *part.__reduce_ex__(4)[1:3]]
    except Exception:  # any library's own error
        return [*own, Unreadable()]


def as_matrix(part: Any) -> Any:
    """The part as an array of numbers, or None. In a table, each text becomes a number."""
    if library(part) == "torch" and hasattr(part, "detach"):
        return part.detach().to_dense().cpu().double().numpy()
    if isinstance(part, np.ndarray) and part.dtype.kind in "fiub":
        return part
    if sparse.issparse(part):
        return part
    if (table := _as_table(part)) is None or not table.shape[1]:
        return None
    return np.column_stack([_as_numbers(table.iloc[:, place]) for place in range(table.shape[1])])


def _as_table(part: Any) -> Any:
    """A data frame, or what was made of one: its rows or its columns, in a list or a mapping."""
    if nw.dependencies.is_into_dataframe(part):
        frame = nw.from_native(part, eager_only=True)
        return pd.DataFrame({it.name: it.to_numpy() for it in frame.iter_columns()})
    if isinstance(part, np.ndarray):
        return (
            pd.DataFrame(part) if part.ndim == 2 or (part.dtype.names and part.ndim == 1) else None
        )
    if isinstance(part, dict) and part and isinstance(next(iter(part)), tuple):
        part = list(part)
    lines = (
        list(part.values() if isinstance(part, dict) else part)
        if isinstance(part, dict | list | tuple | set | frozenset)
        else []
    )
    if len(lines) < 2 or not all(
        isinstance(it, dict | list | tuple | np.ndarray | pd.Series) for it in lines
    ):
        return None
    with suppress(ValueError, TypeError):  # lines that are no lines of one table
        first = lines[0].values() if isinstance(lines[0], dict) else lines[0]
        if len(set(map(len, lines))) == 1 and all(np.isscalar(it) or it is None for it in first):
            return pd.DataFrame([it if isinstance(it, dict) else list(it) for it in lines])
    return None


def _as_numbers(column: Any) -> Any:
    if column.dtype.kind in "fiub":
        return column.to_numpy(float, na_value=np.nan)
    codes, values = pd.factorize(column.astype(str).where(column.notna()))
    numbers = pd.to_numeric(values, errors="coerce")
    hashes = [zlib.crc32(spelled(value).encode()) % 1000 for value in values]
    return np.append(np.where(np.isnan(numbers), hashes, numbers), np.nan)[codes]


def lists_in(part: Any) -> Iterator[list[Any]]:
    """The values in a list, an array, a table or a mapping's keys. A lone string is a setting."""
    if isinstance(part, pd.Series | pd.DataFrame):
        yield part.index.tolist()
    if is_table(part) and not sparse.issparse(part):
        part = np.asarray(part.to_numpy())
    if isinstance(part, np.ndarray) and (part.dtype.kind in "OU" or part.ndim == 1):
        yield part.ravel().tolist()
    elif isinstance(part, list | tuple | set | frozenset | dict):
        yield [it for key in part for it in (key if isinstance(key, tuple) else [key])]


def is_table(part: Any) -> bool:
    is_series = nw.dependencies.is_into_series(part) or isinstance(part, pd.Index)
    return is_series or nw.dependencies.is_into_dataframe(part) or sparse.issparse(part)


def is_fitted_tree(part: Any) -> bool:
    return library(part) == "sklearn" and hasattr(type(part), "n_node_samples")


def is_model(part: Any) -> bool:
    has_methods = any(hasattr(type(part), name) for name in (*METHODS, "state_dict"))
    return has_methods and not is_table(part)


def library(part: Any) -> str:
    return type(part).__module__.partition(".")[0]
