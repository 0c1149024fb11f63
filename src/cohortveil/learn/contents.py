"""How a model shows what it stores to a search for its members."""

from collections.abc import Callable
from typing import Any, Literal, Protocol

from cohortveil.arrays import IntArray

Orders = Callable[[int], IntArray]
"""For each column by its place, the members' records to take its cells from."""


class Search(Protocol):
    """Arrays come first. What follows has one row for each of the members' records, in order."""

    def stores(self, array: Any) -> None:
        """An array of numbers that the model holds, dense or sparse."""

    def copies(self, rows: int) -> None:
        """So many training rows, which the model's library is known to keep."""

    def computes(self, matrix: Any, first: int = 0) -> None:
        """The records from `first` on, as some part of the model sees them."""

    def names(self, column: str, categories: IntArray, rows: IntArray | None = None) -> None:
        """A number for each record's category if the model names that category, and else -1.

        `rows` gives the record of each, where a record can have several.
        """

    def splits(self, leaves: IntArray) -> None:
        """The leaf of one tree that each record ends in."""

    def fitted_leaves(self, records: IntArray) -> None:
        """How many records each leaf of one tree says it was fitted on."""

    def skips(self, gap: Literal["queries_only", "unread"] = "unread") -> None:
        """Some part of the model can't be read, or all that was given is a way to query it."""
