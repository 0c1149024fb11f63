"""Rows of the results table for this analysis."""

import math
from typing import Any, NamedTuple

from cohortveil.findings import Measure

ANALYSIS = "fidelity"


class Figure(NamedTuple):
    """Without a value, the bounds say where a withheld figure lies."""

    value: float | None
    low: float | None = None
    high: float | None = None


def row(metric: str, figure: Figure | float | None, method: str | None, **details: Any) -> Measure:
    """Details that are None are left out."""
    figure = figure if isinstance(figure, Figure) else Figure(figure)
    details = {key: it for key, it in details.items() if it is not None}
    group = "=".join(details[key] for key in ("column", "label") if key in details) or "all"
    return Measure(ANALYSIS, metric, *figure, method=method, group=group, details=details)


def standardized(change: float, *variances: float) -> float:
    """A difference in units of the pooled standard deviation."""
    spread = math.sqrt(max(sum(variances), 0) / len(variances))
    return change / spread if spread else math.copysign(math.inf, change) if change else 0.0
