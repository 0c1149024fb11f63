"""Which of the members' values a model names, however its encoder spells them."""

import re
from collections import defaultdict
from collections.abc import Iterable
from numbers import Real
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from cohortveil.learn.contents import Search
from cohortveil.learn.external.model import spelled

_LONGEST_WORD = 200


def named_values(cells: Any, lists: Iterable[list[Any]], search: Search) -> None:
    """`lists` are the lists of text or numbers that the model stores."""
    columns = list(nw.from_native(cells, eager_only=True).iter_columns())
    words, numbers = set[str](), []
    for listed in lists:
        words |= {spelled(it) for it in listed if isinstance(it, str) and len(it) < _LONGEST_WORD}
        if len(listed) > 2 and isinstance(listed[0], Real):
            numbers.append({it for it in listed if isinstance(it, Real) and it == it})
    prefixes = _prefixes(words - {spelled(column.name) for column in columns})
    for column in columns:
        name, (codes, values) = str(column.name), pd.factorize(column.to_numpy())
        is_named = _in_a_family(
            list(map(spelled, values)), prefixes, name if column.dtype.is_numeric() else None
        )
        if column.dtype.is_numeric():
            is_named |= _in_a_list(values, numbers)
        elif not is_named.any():
            _named_tokens(name, codes, values, words, search)
        search.names(name, np.where(np.append(is_named, False)[codes], codes, -1))


def flag_columns(cells: Any, search: Search) -> None:
    """A named input that is 1 for few patients, such as `town_Ely`, is an encoding of them."""
    for place, column in enumerate(nw.from_native(cells, eager_only=True).iter_columns()):
        if column.dtype == nw.Boolean or column.dtype.is_numeric():
            flags = column.cast(nw.Float64).to_numpy()
            if np.isin(flags, (0, 1)).all():
                search.names("", np.where(flags == 1, place, -1))  # its name may be a value


def category_columns(cells: Any, search: Search) -> None:
    """Boosters keep every value of a column of pandas' `category` type."""
    for name, column in cells.items() if isinstance(cells, pd.DataFrame) else ():
        if isinstance(column.dtype, pd.CategoricalDtype):
            search.names(str(name), column.cat.codes.to_numpy().astype(np.int64))


def _prefixes(words: set[str]) -> dict[str, list[str]]:
    """For each way that a word can end, such as `ely` in `town=ely`, what stands before it."""
    prefixes = defaultdict(list)
    for word in words:
        for start in (0, *(sign.end() for sign in re.finditer(r"[\W_]", word))):
            prefixes[word[start:]].append(word[:start])
    return prefixes


def _in_a_family(values: list[str], prefixes: dict[str, list[str]], numeric: str | None) -> Any:
    """One value may equal a word by chance, but not two after the same prefix.

    Numbers end all sorts of names, so they count only alone or after their column's name.
    """
    families = defaultdict(list)
    for place, value in enumerate(values):
        for prefix in prefixes.get(value, ()):
            if numeric is None or not prefix or spelled(numeric) in prefix:
                families[prefix].append(place)
    named = [place for family in families.values() if len(family) > 1 for place in family]
    return np.isin(np.arange(len(values)), named)


def _in_a_list(values: Any, lists: list[set[Any]]) -> Any:
    """A list of nearly all of a column's values and little else, unless it just counts up."""
    own, is_named = set(values.tolist()), np.zeros(len(values), bool)
    for listed in (it for it in lists if len(it) >= 0.9 * len(own) > 2):
        shared = listed & own
        if len(shared) > 0.9 * len(listed) and max(listed) - min(listed) != len(listed) - 1:
            is_named |= np.isin(values, list(shared))
    return is_named


def _named_tokens(name: str, codes: Any, values: Any, words: set[str], search: Search) -> None:
    """Cells of several codes or words, of which a vectorizer names each."""
    tokens = pd.Series(
        [
            {*re.findall(r"\w+", it), *re.split(r"[\s,;|]+", it)} & words
            for it in map(spelled, values)
        ]
        + [()]
    )
    each = tokens.take(codes).reset_index(drop=True).explode().dropna()
    if each.nunique() > 1:
        search.names(name, pd.factorize(each)[0], each.index.to_numpy())
