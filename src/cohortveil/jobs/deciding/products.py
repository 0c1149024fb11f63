"""What each kind of product must show, for a limit and for an audience."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from cohortveil.findings import Findings, Measure, Subject, Verdict
from cohortveil.findings.metrics import METRICS, SKILLS
from cohortveil.settings import Audience, Unit
from cohortveil.study.limits import Policy

_TABLE_FIGURES = {
    "k": ("reidentification", "smallest_class"),
    "average_risk": ("reidentification", "prosecutor_average"),
    "singled_out": ("reidentification", "singled_out_patients"),
    "suppression_rate": ("reidentification", "suppression_rate"),
    "disclosed": ("disclosure", "disclosed_patients"),
    "l": ("reidentification", "distinct_l"),
    "t": ("reidentification", "t"),
}
_MODEL_VERDICTS = {
    "membership_auroc": "membership",
    "membership_tpr": "membership",
    "extraction_correlation": "extraction",
    "attribute_gain": "attribute",
}
Check = tuple[float | None, bool, dict[str, Any]]
"""A figure, whether it meets its limit, and the reason with its facts."""
Condition = dict[str, Any]
"""What an audience asks, as `condition`, whether it is `met`, and the facts."""


@dataclass(frozen=True)
class TableProduct:
    strategy: str
    kind: Literal["table"] = "table"
    model = None
    levels_only = False

    def check(self, findings: Findings, key: str, limit: float) -> Check | None:
        """None if the limit does not apply."""
        if key not in _TABLE_FIGURES:
            return None
        (analysis, metric), cost = _TABLE_FIGURES[key], METRICS[_TABLE_FIGURES[key]].cost
        method = "sensitive" if key in ("l", "t") else None
        values = (row.value for row in self._rows(findings, analysis, metric, method))
        value = max(values, key=cost, default=None)
        if key == "singled_out":
            patients = figure(findings, (self.strategy, None), "reidentification", "patients")
            value = value / patients if value is not None and patients else None
        return value, cost(value) <= cost(limit), {"reason": "missing" if value is None else key}

    def own_checks(self, findings: Findings) -> Iterator[tuple[str, float, Check]]:
        """A strategy's k and the pooling of ages are limits, which restating columns can break."""
        for row in self._rows(findings, "reidentification", "smallest_class", None):
            if (k := row.details.get("promised")) and (row.value or 0) < k:
                facts = {"reason": "restated", "restating": row.details["restating"]}
                yield "k", k, (row.value, False, facts)
            if columns := row.details.get("old_ages"):
                yield "oldest_age", 89, (None, False, {"reason": "old_ages", "columns": columns})

    def conditions(
        self, findings: Findings, audience: Audience, policy: Policy
    ) -> Iterator[Condition]:
        method, k = "public" if audience == "public" else None, policy.k(audience)
        known = self._rows(findings, "reidentification", "smallest_class", None)
        classes = self._rows(findings, "reidentification", "smallest_class", method)
        if not (known and classes and classes[0].value):
            yield {"condition": "missing", "met": False}
            return
        if not known[0].details.get("has_quasi"):
            yield {"condition": "no_quasi", "met": False}
            return
        facts = {"k": k, "unit": classes[0].unit, "columns": classes[0].details["columns"]}
        facts |= {"restating": known[0].details["restating"], "value": classes[0].value}
        yield {"condition": f"{audience}_k", "met": classes[0].value >= k, **facts}
        for row in self._rows(findings, "reidentification", "smallest_combination", method):
            facts = {"k": k, "value": row.value, "known": row.details["known"]}
            yield {"condition": "linked", "met": (row.value or 0) >= k, **facts}
        yield from self._disclosure(
            findings, method, policy.disclosed(audience), classes[0].value >= k
        )

    def _disclosure(
        self, findings: Findings, method: str | None, allowed: int, is_needed: bool
    ) -> Iterator[Condition]:
        total = self._rows(findings, "disclosure", "disclosed_patients", method)
        if not total or total[0].value is None:
            yield from [{"condition": "missing", "met": False}] * is_needed
            return
        each = self._rows(
            findings, "disclosure", "disclosed_patients", f"{method}_column" if method else "column"
        )
        named = [row.details["column"] for row in each if row.value or not total[0].value]
        facts = {"value": total[0].value, "allowed": allowed, "columns": named}
        facts["harmless"] = total[0].details.get("harmless", {})
        yield {"condition": "disclosure", "met": total[0].value <= allowed, **facts}

    def _rows(
        self, findings: Findings, analysis: str, metric: str, method: str | None
    ) -> list[Measure]:
        rows = _rows(findings, (self.strategy, None), analysis, metric)
        return [row for row in rows if row.method == method]


@dataclass(frozen=True)
class ModelProduct:
    strategy: str | None
    model: str
    unit: Unit
    """What the study protects. An epsilon for one record can't meet a limit for patients."""
    has_sensitive_inputs: bool
    levels_only: bool = False
    """Whether it was trained on the strategy's levels alone, and so is not named after it."""
    kind: Literal["model"] = "model"

    def check(self, findings: Findings, key: str, limit: float) -> Check | None:
        if key == "epsilon":
            return _check_epsilon(findings, (self.strategy, self.model), self.unit, limit)
        if key in _TABLE_FIGURES or (key == "attribute_gain" and not self.has_sensitive_inputs):
            return None
        analysis, own = _MODEL_VERDICTS[key], self._verdicts(findings)
        # A file that holds its members gives them away, whatever its answers to queries do.
        if analysis == "membership" and _is_met(analysis, own) and not _is_met("contents", own):
            analysis = "contents"
        outcome = own[analysis].outcome if analysis in own else "missing"
        facts = {"reason": "verdict", "verdict": analysis, "outcome": outcome}
        return None, outcome == "not_detected", facts

    def own_checks(self, findings: Findings) -> Iterator[tuple[str, float, Check]]:
        yield from ()

    def conditions(
        self, findings: Findings, audience: Audience, policy: Policy
    ) -> Iterator[Condition]:
        own = self._verdicts(findings)
        for analysis in ("membership", "contents", "attribute")[: 2 + self.has_sensitive_inputs]:
            if verdict := own.get(analysis):
                facts = {"analysis": analysis, "reason": verdict.reason, "facts": verdict.facts}
                yield {"condition": "verdict", "met": _is_met(analysis, own), **facts}
            else:
                yield {"condition": "missing", "met": False}

    def _verdicts(self, findings: Findings) -> dict[str, Verdict]:
        subject = self.strategy, self.model
        return {it.analysis: it for it in findings.verdicts if (it.strategy, it.model) == subject}


@dataclass(frozen=True)
class PrivateProduct:
    """A synthetic table or tables of counts. Only a proof lets it go, and to any audience."""

    kind: Literal["synthetic", "counts"]
    unit: Unit
    shortage: tuple[int, int] | None = None
    """The noisy count of the units and how many are needed, if they are too few."""
    strategy = None
    model = None
    levels_only = False

    def check(self, findings: Findings, key: str, limit: float) -> Check | None:
        if key == "epsilon":
            return _check_epsilon(findings, (None, None), self.unit, limit)
        if _MODEL_VERDICTS.get(key) != "membership":
            return None
        outcome = findings.verdicts[0].outcome if findings.verdicts else "missing"
        facts = {"reason": "verdict", "verdict": "membership", "outcome": outcome}
        return None, outcome == "not_detected", facts

    def own_checks(self, findings: Findings) -> Iterator[tuple[str, float, Check]]:
        """These stop the product even where the study names no audience."""
        if self.shortage:
            units, needed = self.shortage
            yield "units", needed, (units, False, {"reason": "too_small", "noun": self.unit})
        for verdict in (it for it in findings.verdicts if it.reason == "disproved"):
            bound = verdict.facts["bound"]["auroc"]
            yield "auroc_bound", bound, (verdict.facts["auroc"], False, {"reason": "disproved"})

    def conditions(
        self, findings: Findings, audience: Audience, policy: Policy
    ) -> Iterator[Condition]:
        for verdict in findings.verdicts:
            facts = {"analysis": "membership", "reason": verdict.reason, "facts": verdict.facts}
            yield {"condition": "verdict", "met": verdict.outcome == "not_detected", **facts}
        if not findings.verdicts:
            yield {"condition": "missing", "met": False}


Product = TableProduct | ModelProduct | PrivateProduct


def _check_epsilon(findings: Findings, subject: Subject, unit: Unit, limit: float) -> Check:
    spent = headline(findings, subject, "privacy", "epsilon")
    if spent is None or spent.value is None:
        return None, False, {"reason": "no_guarantee"}
    if spent.unit not in ("patient", unit):
        return None, False, {"reason": "other_unit"}
    return spent.value, spent.value <= limit, {"reason": "epsilon"}


def _is_met(analysis: str, verdicts: dict[str, Verdict]) -> bool:
    """Membership must be cleared, a file searched if there is one, and nothing else exposed."""
    verdict = verdicts.get(analysis)
    if verdict is None or verdict.outcome != "undetermined":
        return bool(verdict and verdict.outcome == "not_detected")
    return analysis == "attribute" or verdict.reason == "queries_only"


def figure(findings: Findings, subject: Subject, analysis: str, metric: str) -> float | None:
    row = headline(findings, subject, analysis, metric)
    return row.value if row and row.method is None else None


def skill(findings: Findings, subject: Subject) -> Measure | None:
    """The figure by which the outcome's models are compared."""
    rows = (it for name in SKILLS for it in _rows(findings, subject, "utility", name))
    return next((it for it in rows if it.method is None), None)


def headline(findings: Findings, subject: Subject, analysis: str, metric: str) -> Measure | None:
    """An analysis gives its figure for the whole cohort before those of any other method."""
    return next(_rows(findings, subject, analysis, metric), None)


def _rows(findings: Findings, subject: Subject, analysis: str, metric: str) -> Iterator[Measure]:
    wanted = (*subject, analysis, metric, "all")
    rows = findings.measures
    return (r for r in rows if (r.strategy, r.model, r.analysis, r.metric, r.group) == wanted)
