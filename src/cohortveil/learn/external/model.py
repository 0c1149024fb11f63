"""What an audit needs of a model trained elsewhere, whichever library made it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import narwhals as nw
import numpy as np

from cohortveil.arrays import FloatArray
from cohortveil.errors import InputError
from cohortveil.learn.contents import Search
from cohortveil.outcomes.task import Truth

Risks = Callable[[Any], Any]
"""From a data frame of the user's own cells to the answer for each row."""

ENCODING_ADVICE = (
    "Give it a table with the columns that it was trained on, or audit it together with its "
    "encoding, as a pipeline or a function."
)


@dataclass(frozen=True, eq=False)
class ExternalModel:
    kind: str
    risks: Risks
    inspect: Callable[[Any, Search], None]
    """Show a search what the model stores, given the members' cells."""
    columns: tuple[str, ...] | None = None
    """The columns that it was trained on, in order, if it knows their names."""
    categories: Mapping[str, Sequence[Any] | None] = field(default_factory=dict)
    """The columns that it reads as categories, with the values it learned where it kept them."""
    categorical_dtype: bool = False
    """Whether it needs those columns in pandas' `category` type."""
    refit: Callable[[Any, Truth, int], Risks] | None = None
    """Train its recipe on other rows and labels, from a seed."""
    guessed_recipe: bool = False
    """Whether the model kept too little of its settings for `refit` to be known as its own."""

    def refitted(self, cells: Any, truth: Truth, seed: int) -> Risks:
        assert self.refit is not None
        try:
            return self.refit(cells, truth, seed)
        except Exception as error:
            raise InputError(f"Refitting the model raised {type(error).__name__}.") from None


def checked_risks(risks: Risks, cells: Any) -> FloatArray:
    """The model's answers, with an error of our own for any that it raises."""
    try:
        answers = np.asarray(risks(cells), dtype=np.float64)
    except InputError:
        raise
    except Exception as error:
        # The library's own message often quotes the cell that it could not read.
        raise InputError(
            f"The model raised {type(error).__name__}. It must score every record, also those with "
            "a blank or with a category that it did not see in training. A model that does not "
            "name its inputs gets the study's quasi, sensitive and feature columns, in order."
        ) from None
    if answers.shape[:1] != (len(cells),):
        raise InputError("The model must give one answer for each record.")
    return answers


def as_numbers(cells: Any, width: int | None = None) -> FloatArray:
    """The cells as a matrix, for a model that knows its inputs by position alone."""
    frame = nw.from_native(cells, eager_only=True)
    if width is not None and width != len(frame.columns):
        raise InputError(
            f"The model takes {width} unnamed inputs, but the study declares {len(frame.columns)}. "
            "List its inputs under [columns], in the order that it was trained on."
        )
    require_numbers(cells, frame.columns)
    return np.asarray(frame.select(nw.all().cast(nw.Float64)).to_numpy())


def require_numbers(cells: Any, names: Sequence[str]) -> None:
    types = nw.from_native(cells, eager_only=True).schema
    for name in names:
        if not (types[name].is_numeric() or types[name] == nw.Boolean):
            raise InputError(
                f"The model takes numbers, but '{name}' is not numeric. {ENCODING_ADVICE}"
            )


def spelled(value: object) -> str:
    return str(value).strip().casefold().removesuffix(".0")
