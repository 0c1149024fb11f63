"""The one gate that every product passes. A limit whose figure is missing is not met."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cohortveil.findings import Findings, Measure, Subject
from cohortveil.findings.metrics import METRICS
from cohortveil.settings import Unit
from cohortveil.study.limits import Limits

_TABLE_FIGURES = {
    "k": "smallest_class",
    "average_risk": "prosecutor_average",
    "singled_out": "singled_out_patients",
    "suppression_rate": "suppression_rate",
}
_MODEL_VERDICTS = {
    "membership_auroc": "membership",
    "membership_tpr": "membership",
    "extraction_correlation": "extraction",
    "attribute_gain": "attribute",
}
Check = tuple[float | None, bool, dict[str, Any]]
"""A figure, whether it meets its limit, and the reason with its facts."""


@dataclass(frozen=True)
class TableProduct:
    strategy: str
    model = None
    levels_only = False

    def check(self, findings: Findings, key: str, limit: float) -> Check | None:
        """None if the limit does not apply."""
        if key not in _TABLE_FIGURES:
            return None
        subject, metric = (self.strategy, None), _TABLE_FIGURES[key]
        value = figure(findings, subject, "reidentification", metric)
        if key == "singled_out":
            patients = figure(findings, subject, "reidentification", "patients")
            value = value / patients if value is not None and patients else None
        cost = METRICS["reidentification", metric].cost
        return value, cost(value) <= cost(limit), {"reason": "missing" if value is None else key}


@dataclass(frozen=True)
class ModelProduct:
    strategy: str | None
    model: str
    unit: Unit
    """What the study protects. An epsilon for one record can't meet a limit for patients."""
    has_sensitive_inputs: bool
    levels_only: bool = False
    """Whether it was trained on the strategy's levels alone, and so is not named after it."""

    def check(self, findings: Findings, key: str, limit: float) -> Check | None:
        if key == "epsilon":
            spent = headline(findings, (self.strategy, self.model), "privacy", "epsilon")
            if spent is None or spent.value is None:
                return None, False, {"reason": "no_guarantee"}
            if spent.unit not in ("patient", self.unit):
                return None, False, {"reason": "other_unit"}
            return spent.value, spent.value <= limit, {"reason": key}
        if key in _TABLE_FIGURES or (key == "attribute_gain" and not self.has_sensitive_inputs):
            return None
        subject, analysis = (self.strategy, self.model), _MODEL_VERDICTS[key]
        own = {it.analysis: it for it in findings.verdicts if (it.strategy, it.model) == subject}
        # A file that holds its members gives them away, whatever its answers to queries do.
        outcomes, contents = {name: it.outcome for name, it in own.items()}, own.get("contents")
        is_cleared = analysis == "membership" and outcomes.get(analysis) == "not_detected"
        if is_cleared and not (contents and contents.reason == "queries_only"):
            analysis = analysis if outcomes.get("contents") == "not_detected" else "contents"
        outcome = outcomes.get(analysis, "missing")
        facts = {"reason": "verdict", "verdict": analysis, "outcome": outcome}
        return None, outcome == "not_detected", facts


Product = TableProduct | ModelProduct


def gate(products: Sequence[Product], findings: Findings, limits: Limits) -> tuple[Findings, bool]:
    """The findings with a row for each limit and product, and whether all the products may go."""
    rows = tuple(row for product in products for row in check_limits(product, findings, limits))
    passed = bool(products) and not any(map(is_unmet, rows))
    return Findings.merged([findings, Findings(rows)]), passed


def check_limits(product: Product, findings: Findings, limits: Limits) -> Iterator[Measure]:
    for key, limit in limits.model_dump(exclude_none=True).items():
        yield limit_row(product, key, limit, product.check(findings, key, limit))


def limit_row(product: Product, key: str, limit: float, check: Check | None) -> Measure:
    value, details = (check[0], {"met": check[1], **check[2]}) if check else (None, {})
    named = {"levels_only": True} if product.levels_only else {}
    row = Measure("limit" if check else "inapplicable_limit", key, value)
    details = {"limit": limit, **details, **named}
    return replace(row, strategy=product.strategy, model=product.model, details=details)


def is_unmet(row: Measure) -> bool:
    return row.analysis == "limit" and not row.details["met"]


def figure(findings: Findings, subject: Subject, analysis: str, metric: str) -> float | None:
    row = headline(findings, subject, analysis, metric)
    return row.value if row and row.method is None else None


def headline(findings: Findings, subject: Subject, analysis: str, metric: str) -> Measure | None:
    """An analysis gives its figure for the whole cohort before those of any other method."""
    wanted = (*subject, analysis, metric, "all")
    rows = findings.measures
    return next(
        (r for r in rows if (r.strategy, r.model, r.analysis, r.metric, r.group) == wanted), None
    )
