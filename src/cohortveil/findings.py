"""What an analysis found: rows of one tidy table, and verdicts in plain words."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from cohortveil.settings import Unit

SMALLEST_NAMED_GROUP = 11
"""No result names or describes a group of fewer patients than this."""

SOURCE = "source"
"""The `strategy` of rows about the table as it is."""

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
        for name in ("value", "low", "high"):
            figure = getattr(self, name)
            if hasattr(figure, "item"):
                figure = figure.item()
            if figure is not None and not math.isfinite(figure):
                figure = None
            object.__setattr__(self, name, figure)


@dataclass(frozen=True)
class Verdict:
    """The answer to one of a review board's questions, with a one-sentence summary."""

    analysis: str
    outcome: VerdictOutcome
    summary: str
    strategy: str | None = None
    model: str | None = None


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
