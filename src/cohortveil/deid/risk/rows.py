"""Rows of the results table for this analysis."""

from collections.abc import Iterator, Mapping
from typing import Any

from cohortveil.findings import Measure

ANALYSIS = "reidentification"


def rows(
    values: Mapping[str, Any], method: str | None = None, group: str = "all", **details: Any
) -> Iterator[Measure]:
    """One row for each metric, all with the same details."""
    for metric, value in values.items():
        yield Measure(ANALYSIS, metric, value, method=method, group=group, details=details)
