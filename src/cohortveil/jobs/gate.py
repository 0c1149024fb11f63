"""The `[limits]` table, and the gate that holds findings against it."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from cohortveil.findings import SOURCE, Findings, Measure, Verdict
from cohortveil.settings import Settings, Share

Subject = tuple[str | None, str | None]
"""A strategy, and a model or None for the table itself."""


class Limits(Settings):
    """A key that is left out gates nothing, and its verdict keeps the default margin."""

    k: Annotated[int, Field(ge=1)] | None = None
    average_risk: Share | None = None
    singled_out: Share | None = None
    suppression_rate: Share | None = None
    epsilon: Annotated[float, Field(gt=0)] | None = None
    membership_auroc: Annotated[float, Field(gt=0.5, lt=1)] | None = None
    membership_tpr: Annotated[float, Field(gt=0.01, lt=1)] | None = None
    extraction_correlation: Annotated[float, Field(gt=0, lt=1)] | None = None
    attribute_gain: Annotated[float, Field(gt=0, lt=1)] | None = None


_VERDICT_LIMITS = {
    "membership_auroc": "membership",
    "membership_tpr": "membership",
    "extraction_correlation": "extraction",
    "attribute_gain": "attribute",
}


def gate(findings: Findings, limits: Limits) -> Findings:
    """The findings, with a `limit` row for each limit and each table or model that it concerns."""
    return Findings.merged([findings, Findings(tuple(check_limits(findings, limits)))])


def check_limits(findings: Findings, limits: Limits) -> Iterator[Measure]:
    for verdict in findings.verdicts:
        if verdict.analysis == "reidentification" and verdict.strategy != SOURCE:
            yield from _check_table(findings, verdict.strategy, limits)
        if verdict.analysis == "membership" and limits.epsilon is not None:
            yield _check_epsilon(findings, (verdict.strategy, verdict.model), limits.epsilon)
        yield from _check_verdict(verdict, limits)


def all_met(findings: Findings) -> bool:
    return all(row.details["met"] for row in findings.measures if row.analysis == "limit")


def limit_row(
    subject: Subject, key: str, limit: float | None, value: float | None, met: bool, fact: str
) -> Measure:
    strategy, model = subject
    name = " with ".join(f"'{part}'" for part in (model, strategy) if part) or "The model"
    summary = f"{name} {'meets' if met else 'fails'} the limit {key} = {limit:g}: {fact}"
    details = {"limit": limit, "met": met, "summary": summary}
    return Measure("limit", key, value, strategy=strategy, model=model, details=details)


def _check_table(findings: Findings, strategy: str | None, limits: Limits) -> Iterator[Measure]:
    subject = (strategy, None)

    def figure(metric: str) -> float:
        value = headline(findings, subject, "reidentification", metric)
        assert value is not None, metric
        return value

    if limits.k is not None:
        smallest = figure("smallest_class")
        fact = f"its smallest class holds {smallest:,.0f}."
        yield limit_row(subject, "k", limits.k, smallest, smallest >= limits.k, fact)
    shares = {
        "average_risk": (figure("prosecutor_average"), "the average risk of a record is {}."),
        "singled_out": (
            figure("singled_out_patients") / figure("patients"),
            "all released columns together single out {} of its patients.",
        ),
        "suppression_rate": (figure("suppression_rate"), "it removes {} of the records."),
    }
    for key, (share, wording) in shares.items():
        if (limit := getattr(limits, key)) is not None:
            fact = wording.format(f"{100 * share:.3g}%")
            yield limit_row(subject, key, limit, share, share <= limit, fact)


def _check_epsilon(findings: Findings, subject: Subject, limit: float) -> Measure:
    spent = next(
        (
            row.value
            for row in findings.measures
            if (row.strategy, row.model) == subject
            and (row.analysis, row.metric) == ("privacy", "epsilon")
        ),
        None,
    )
    if spent is None:
        return limit_row(subject, "epsilon", limit, None, False, "it has no privacy guarantee.")
    return limit_row(subject, "epsilon", limit, spent, spent <= limit, f"it spends {spent:.4g}.")


def _check_verdict(verdict: Verdict, limits: Limits) -> Iterator[Measure]:
    met = verdict.outcome == "not_detected"
    fact = f"the {verdict.analysis} verdict is {verdict.outcome.replace('_', ' ')}."
    for key, analysis in _VERDICT_LIMITS.items():
        if analysis == verdict.analysis and (limit := getattr(limits, key)) is not None:
            yield limit_row((verdict.strategy, verdict.model), key, limit, None, met, fact)


def headline(findings: Findings, subject: Subject, analysis: str, metric: str) -> float | None:
    """The value of the one row that is about the whole cohort and has no method."""
    wanted = (*subject, analysis, None, "all", metric)
    for row in findings.measures:
        if (row.strategy, row.model, row.analysis, row.method, row.group, row.metric) == wanted:
            return row.value
    return None
