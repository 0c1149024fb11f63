"""Bounds on what one protected unit adds to a count (Wilson et al., 2020)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import polars as pl
from pydantic import Field

from cohortveil.arrays import IntArray
from cohortveil.privacy.mechanisms import GROUP_SIZES
from cohortveil.privacy.noise import Randomness
from cohortveil.settings import Settings

Tally = Mapping[str | None, float]


class ContributionBound(Settings):
    records: Annotated[int, Field(ge=max(GROUP_SIZES))] = 16
    """How many of a unit's records speak for a category. No reported group may be larger."""


@dataclass(frozen=True, eq=False)
class Contributions:
    """The rows that speak for each unit. They are drawn whatever the other units hold."""

    rows: IntArray
    units: IntArray
    """The unit of each of `rows`."""
    firsts: IntArray
    """One row for each unit."""
    sizes: IntArray
    """How many records each unit has in all."""

    @classmethod
    def drawn(
        cls, owners: IntArray, bound: ContributionBound, randomness: Randomness
    ) -> "Contributions":
        order = np.lexsort((randomness.words(len(owners)), owners))
        _, starts, sizes = np.unique(owners[order], return_index=True, return_counts=True)
        units = np.repeat(np.arange(len(sizes)), sizes)
        kept = np.arange(len(order)) - starts[units] < bound.records
        return cls(order[kept], units[kept], order[starts], sizes)

    def tally(self, keys: pl.Series, codes: IntArray) -> Tally:
        """The weight of each key that the rows have, in the order of the keys' text.

        A unit's counts of keys are scaled to an L2 norm of 1, so varied records say more.
        """
        distinct = keys.unique().sort(nulls_last=True)
        ranks = keys.rank("dense").fill_null(len(distinct)).to_numpy().astype(np.int64) - 1
        pairs = self.units * len(distinct) + ranks[codes[self.rows]]
        pairs, repeats = np.unique(pairs, return_counts=True)
        units, ranks = np.divmod(pairs, len(distinct))
        shares = repeats / np.sqrt(np.bincount(units, repeats**2))[units]
        weights = np.bincount(ranks, shares, len(distinct))
        return dict(zip(distinct.filter(weights > 0), weights[weights > 0].tolist(), strict=True))
