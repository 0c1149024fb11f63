"""The one gate that every product passes. What is missing is not met."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from cohortveil.findings import Decision, Findings, Measure
from cohortveil.jobs.deciding.products import Check, Product
from cohortveil.settings import Audience
from cohortveil.study.limits import Limits, Policy


def gate(products: Sequence[Product], findings: Findings, policy: Policy) -> tuple[Findings, bool]:
    """The findings with limit rows and decisions, and whether all the products may be written."""
    rows = (row for product in products for row in check_limits(product, findings, policy.limits))
    findings = Findings.merged([findings, Findings(tuple(rows))])
    decisions = tuple(
        _decision(product, findings, audience, policy)
        for product in products
        for audience in policy.audiences
    )
    is_held = any(it.gates and it.decision == "hold" for it in decisions)
    passed = bool(products) and not is_held and not any(map(is_unmet, findings.measures))
    return replace(findings, decisions=decisions), passed


def check_limits(product: Product, findings: Findings, limits: Limits) -> Iterator[Measure]:
    for key, limit in limits.model_dump(exclude_none=True).items():
        yield limit_row(product, key, limit, product.check(findings, key, limit))
    yield from (limit_row(product, *check) for check in product.own_checks(findings))


def limit_row(product: Product, key: str, limit: float, check: Check | None) -> Measure:
    value, details = (check[0], {"met": check[1], **check[2]}) if check else (None, {})
    named = {"levels_only": True} if product.levels_only else {}
    row = Measure("limit" if check else "inapplicable_limit", key, value)
    details = {"limit": limit, **details, **named}
    return replace(row, strategy=product.strategy, model=product.model, details=details)


def is_unmet(row: Measure) -> bool:
    return row.analysis == "limit" and not row.details["met"]


def _decision(product: Product, findings: Findings, audience: Audience, policy: Policy) -> Decision:
    subject = product.strategy, product.model
    conditions = list(product.conditions(findings, audience, policy))
    unmet = [it for it in findings.measures if is_unmet(it) and (it.strategy, it.model) == subject]
    if unmet:  # a product that was refused early has no other figures, and needs none
        conditions = [it for it in conditions if it["condition"] != "missing"]
    conditions += [{"condition": "limit", "met": False, "row": vars(row)} for row in unmet]
    may_go = all(it["met"] for it in conditions)
    facts = {"conditions": conditions, "remedies": []}
    gates = policy.audience is not None
    return Decision(product.kind, *subject, audience, "release" if may_go else "hold", gates, facts)


def with_remedies(
    findings: Findings, product: str, remedy: Callable[[Audience], Mapping[str, Any] | None]
) -> Findings:
    """Look for a remedy once for each audience that some product of this kind is held from."""
    held = (it for it in findings.decisions if it.product == product and it.decision == "hold")
    found = {audience: remedy(audience) for audience in dict.fromkeys(it.audience for it in held)}
    decisions = (
        it.with_remedy(found.get(it.audience)) if it.product == product else it
        for it in findings.decisions
    )
    return replace(findings, decisions=tuple(decisions))
