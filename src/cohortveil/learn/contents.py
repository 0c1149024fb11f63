"""How a model shows what it stores to a search for its members."""

from typing import Any, Protocol

from cohortveil.arrays import IntArray


class Search(Protocol):
    """Arrays come first. What follows has one row for each of the members' records, in order."""

    def stores(self, array: Any) -> None:
        """An array of numbers that the model holds, dense or sparse."""

    def copies(self, rows: int) -> None:
        """So many training rows, which the model's library is known to keep."""

    def computes(self, matrix: Any, first: int = 0) -> None:
        """The records from `first` on, as some part of the model sees them."""

    def names(self, column: str, categories: IntArray) -> None:
        """A number for each record's category if the model names that category, and else -1."""

    def splits(self, leaves: IntArray) -> None:
        """The leaf of one tree that each record ends in."""

    def fitted_leaves(self, records: IntArray) -> None:
        """How many records each leaf of one tree says it was fitted on."""

    def skips(self) -> None:
        """Some part of the model can't be read."""
