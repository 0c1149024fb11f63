"""What an analysis found: rows of one tidy table, and verdicts."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from cohortveil.findings.metrics import METRICS
from cohortveil.settings import Unit

SMALLEST_NAMED_GROUP = 11
"""No result names or describes a group of fewer patients than this."""

SOURCE = "source"
"""The `strategy` of rows about the table as it is."""

LIMIT_ROWS = ("limit", "inapplicable_limit")
"""In these analyses, `metric` is a key of `[limits]`."""
Subject = tuple[str | None, str | None]
"""A strategy, and a model or None for the table itself."""
VerdictOutcome = Literal["exposed", "not_detected", "undetermined"]


@dataclass(frozen=True)
class Measure:
    """One figure. `value` is None where the sample can't measure it; it is never NaN."""

    analysis: str
    metric: str
    value: float | None
    low: float | None = None
    high: float | None = None
    method: str | None = None
    unit: Unit | None = None
    group: str = "all"
    strategy: str | None = None
    model: str | None = None
    details: Mapping[str, Any] = field(default_factory=dict)
    """Further JSON columns that this row needs, such as `queries`."""

    def __post_init__(self) -> None:
        if self.analysis not in LIMIT_ROWS and (self.analysis, self.metric) not in METRICS:
            raise ValueError(f"'{self.metric}' is not a registered metric of {self.analysis}.")
        for name in ("value", "low", "high"):
            object.__setattr__(self, name, _plain(getattr(self, name)))


@dataclass(frozen=True)
class Verdict:
    """The answer to one of a review board's questions."""

    analysis: str
    outcome: VerdictOutcome
    basis: Literal["guarantee", "count", "attacks"]
    reason: str | None
    """Which rule decided. Results of format 1 don't say."""
    facts: Mapping[str, Any] = field(default_factory=dict)
    strategy: str | None = None
    model: str | None = None
    summary: str = ""
    """The reason and its facts as an English sentence, which `report` fills in."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "facts", _plain(self.facts))


def _plain(fact: Any) -> Any:
    """As JSON holds it."""
    if isinstance(fact, Mapping):
        return {key: _plain(value) for key, value in fact.items()}
    if isinstance(fact, list | tuple):
        return [_plain(item) for item in fact]
    fact = fact.item() if hasattr(fact, "item") else fact
    return None if isinstance(fact, float) and not math.isfinite(fact) else fact


@dataclass(frozen=True)
class Findings:
    """Measures and verdicts. Analyses leave `strategy` and `model` for the study to fill in."""

    measures: tuple[Measure, ...] = ()
    verdicts: tuple[Verdict, ...] = ()

    @classmethod
    def merged(cls, parts: Iterable["Findings"]) -> "Findings":
        parts = tuple(parts)
        return cls(
            tuple(measure for part in parts for measure in part.measures),
            tuple(verdict for part in parts for verdict in part.verdicts),
        )

    def about(self, strategy: str | None, model: str | None = None) -> "Findings":
        return Findings(
            tuple(replace(row, strategy=strategy, model=model) for row in self.measures),
            tuple(replace(row, strategy=strategy, model=model) for row in self.verdicts),
        )
