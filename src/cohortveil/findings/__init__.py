"""What an analysis found: rows of one tidy table, verdicts and decisions."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from cohortveil.findings.metrics import METRICS
from cohortveil.settings import Audience, Unit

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


@dataclass(frozen=True)
class Decision:
    """Whether one product may go to one audience."""

    product: Literal["table", "model", "synthetic", "counts"]
    strategy: str | None
    model: str | None
    audience: Audience
    decision: Literal["release", "hold"]
    gates: bool
    """Whether a hold makes the command fail."""
    facts: Mapping[str, Any]
    """The `conditions`, each with `condition` and `met`, and the `remedies` that were tried."""
    reasons: tuple[str, ...] = ()
    """English sentences, which `report` fills in. A hold gives the unmet conditions alone."""
    remedies: tuple[str, ...] = ()
    """TOML for the end of the study file, under a comment that says what it does and costs."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "facts", _plain(self.facts))
        for name in ("reasons", "remedies"):
            object.__setattr__(self, name, tuple(getattr(self, name)))

    @property
    def unmet(self) -> list[Mapping[str, Any]]:
        return [it for it in self.facts["conditions"] if not it["met"]]

    def with_remedy(self, remedy: Mapping[str, Any] | None) -> "Decision":
        if self.decision == "release" or remedy is None:
            return self
        return replace(self, facts={**self.facts, "remedies": [*self.facts["remedies"], remedy]})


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
    decisions: tuple[Decision, ...] = ()

    @classmethod
    def merged(cls, parts: Iterable["Findings"]) -> "Findings":
        parts = tuple(parts)
        return cls(
            tuple(measure for part in parts for measure in part.measures),
            tuple(verdict for part in parts for verdict in part.verdicts),
            tuple(decision for part in parts for decision in part.decisions),
        )

    def about(self, strategy: str | None, model: str | None = None) -> "Findings":
        return Findings(
            tuple(replace(row, strategy=strategy, model=model) for row in self.measures),
            tuple(replace(row, strategy=strategy, model=model) for row in self.verdicts),
            self.decisions,
        )
