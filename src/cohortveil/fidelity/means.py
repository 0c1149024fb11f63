"""Table 1's line for a column of numbers, ages or dates."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cohortveil.arrays import FloatArray
from cohortveil.fidelity.comparison import Comparison
from cohortveil.fidelity.rows import row, standardized
from cohortveil.fidelity.severity import hidden_share
from cohortveil.fidelity.shares import METHOD
from cohortveil.fidelity.sides import Both
from cohortveil.fidelity.small_cells import FEW, TINY
from cohortveil.findings import Measure


class Moments(NamedTuple):
    mean: float
    sd: float

    @classmethod
    def of(cls, numbers: FloatArray, weights: FloatArray) -> "Moments":
        """Over the codes that have a number."""
        known = ~np.isnan(numbers)
        numbers, weights = numbers[known], weights[known]
        mean = np.average(numbers, weights=weights)
        squares = np.sum(weights * (numbers - mean) ** 2)
        return cls(float(mean), float(np.sqrt(squares / max(weights.sum() - 1, 1))))


@dataclass(frozen=True)
class MeanLine:
    names: dict[str, Any]
    before: Moments
    after: Moments | None
    status: str | None
    """`banded`, or why there is no later mean: `hidden` or `few`."""

    @property
    def difference(self) -> float | None:
        if self.after is None:
            return None
        change = self.after.mean - self.before.mean
        return standardized(change, self.before.sd**2, self.after.sd**2)

    def rows(self) -> Iterator[Measure]:
        yield row("mean_before", self.before.mean, METHOD, **self.names)
        yield row("sd_before", self.before.sd, METHOD, **self.names)
        yield row(
            "mean_after", self.after and self.after.mean, METHOD, **self.names, status=self.status
        )
        if self.after:
            yield row("sd_after", self.after.sd, METHOD, **self.names)
            yield row("standardized_difference", self.difference, METHOD, **self.names)


def mean_line(comparison: Comparison, name: str) -> MeanLine | None:
    """None unless many patients lie off the commonest number, since the mean would be theirs."""
    column, sides = comparison.columns[name], comparison.sides
    if (numbers := column.numbers) is None:
        return None
    weights = Both(
        *(side.weights[name] * ~np.isnan(it) for side, it in zip(sides, numbers, strict=True))
    )
    if weights.before.sum() - weights.before.max() < FEW + TINY:
        return None
    after, status = None, None
    if hidden_share(comparison, name) == 1:
        status = "hidden"
    elif weights.after.sum() < FEW + TINY or (
        comparison.is_paired and _few_differ(numbers, weights)
    ):
        status = "few"
    else:
        after = Moments.of(numbers.after, sides.after.units[name])
        status = "banded" if column.is_coarser else None
    names = {"column": name, "line": "mean", "type": column.fields.before.column.type}
    return MeanLine(names, Moments.of(numbers.before, sides.before.units[name]), after, status)


def _few_differ(numbers: Both[FloatArray], weights: Both[FloatArray]) -> bool:
    """Then the two means would give the mean of those few."""
    if abs(weights.before.sum() - weights.after.sum()) > FEW + TINY:
        return False
    places = np.unique(np.concatenate(numbers), return_inverse=True)[1]
    changes = np.bincount(places, np.concatenate([weights.before, -weights.after]))
    # One patient takes at most a weight of 1 from some numbers, and gives at most 1 to others.
    moved = max(changes[changes > 0].sum(), -changes[changes < 0].sum())
    return bool(TINY < moved < FEW + TINY)
