"""Which strategy and model may be released at the least cost."""

from collections.abc import Sequence
from dataclasses import replace

from cohortveil.findings import Decision, Findings, Measure, Verdict
from cohortveil.findings.metrics import METRICS
from cohortveil.jobs.deciding.gate import is_unmet
from cohortveil.jobs.deciding.products import Product, figure, headline
from cohortveil.study.limits import Policy

_MOST_SUPPRESSED = 0.5


def with_choice(products: Sequence[Product], findings: Findings, policy: Policy) -> Findings:
    """Add a `choice` row to gated findings, and let only the chosen product's decisions gate.

    What is held comes last, then what is exposed, fails limits or is useless. The rest are ranked
    by AUROC, or tables without a model by information loss.
    """
    audience, models = policy.audiences[0], [it for it in products if it.model]
    metric = ("utility", "auroc") if models else ("reidentification", "loss")
    held = [it for it in findings.decisions if (it.audience, it.decision) == (audience, "hold")]
    unmet = list(filter(is_unmet, findings.measures))

    def rank(it: Product) -> tuple[float, ...]:
        # Any useful model can be copied, so that counts only through a limit.
        exposed = {
            verdict.model is None
            for verdict in findings.verdicts
            if _concerns(verdict, it)
            and verdict.outcome == "exposed"
            and verdict.analysis != "extraction"
        }
        holds, failures = (sum(_concerns(row, it) for row in rows) for rows in (held, unmet))
        cost = METRICS[metric].cost(figure(findings, (it.strategy, it.model), *metric))
        return (
            holds,
            len(exposed),
            False in exposed,
            failures,
            bool(uselessness(it, findings)),
            cost,
        )

    best = min(models or products, key=rank)
    own = [it for it in findings.verdicts if _concerns(it, best)]
    details = {
        "met": not any(_concerns(it, best) for it in held),
        "audience": audience,
        "useless": uselessness(best, findings),
        # A release is not the same as no risk, so say what the choice leaves open.
        "open_risks": [it.analysis for it in own if it.outcome != "not_detected"],
    }
    row = Measure("choice", "unmet_limits", sum(_concerns(it, best) for it in unmet))
    row = replace(row, strategy=best.strategy, model=best.model, details=details)
    decisions = (replace(it, gates=it.gates and _concerns(it, best)) for it in findings.decisions)
    return replace(findings, measures=(*findings.measures, row), decisions=tuple(decisions))


def uselessness(product: Product, findings: Findings) -> dict[str, object] | None:
    """A reason and its figure, if the product or the table under it would be of no use."""
    suppressed = figure(findings, (product.strategy, None), "reidentification", "suppression_rate")
    if suppressed and suppressed > _MOST_SUPPRESSED:
        return {"reason": "suppressed", "value": suppressed}
    if not product.model:
        return None
    auroc = headline(findings, (product.strategy, product.model), "utility", "auroc")
    if figure(findings, (product.strategy, product.model), "utility", "constant"):
        return {"reason": "constant"}
    if auroc is None or auroc.value is None:
        return {"reason": "unmeasured"}
    if (auroc.value if auroc.low is None else auroc.low) > 0.5 and auroc.value > 0.52:
        return None
    return {"reason": "unproven" if auroc.value > 0.55 else "guessing", "value": auroc.value}


def with_usefulness(product: Product, findings: Findings) -> Findings:
    """For a job with one product, a row that says so if it is useless."""
    useless = uselessness(product, findings)
    rows = (Measure("utility", "useless", 1, details=useless),) if useless else ()
    return Findings.merged([findings, Findings(rows).about(product.strategy, product.model)])


def _concerns(finding: Measure | Verdict | Decision, product: Product) -> bool:
    return finding.strategy == product.strategy and finding.model in (product.model, None)
