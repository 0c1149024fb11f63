"""Which strategy and model meet the limits at the least cost."""

from collections.abc import Sequence

from cohortveil.findings import Findings, Measure, Verdict
from cohortveil.findings.metrics import METRICS
from cohortveil.jobs.gate import Product, check_limits, figure, headline, is_unmet
from cohortveil.study.limits import Limits

_WITHOUT_LIMITS = Limits(k=5, membership_auroc=0.60)
_MOST_SUPPRESSED = 0.5


def with_choice(products: Sequence[Product], findings: Findings, limits: Limits) -> Findings:
    """Add a `choice` row. What is exposed comes last, then what fails limits, then what is useless.

    The rest are ranked by AUROC, or tables without a model by information loss.
    """
    assumed = limits == Limits()
    checks = (check_limits(it, findings, _WITHOUT_LIMITS if assumed else limits) for it in products)
    unmet = [row for rows in checks for row in rows if is_unmet(row)]
    models = [it for it in products if it.model]
    metric = ("utility", "auroc") if models else ("reidentification", "loss")

    def failures(it: Product) -> list[Measure]:
        return [row for row in unmet if _concerns(row, it)]

    def rank(it: Product) -> tuple[float, ...]:
        # Any useful model can be copied, so that counts only through a limit.
        exposed = {
            verdict.model is None
            for verdict in findings.verdicts
            if _concerns(verdict, it)
            and verdict.outcome == "exposed"
            and verdict.analysis != "extraction"
        }
        cost = METRICS[metric].cost(figure(findings, (it.strategy, it.model), *metric))
        return (
            len(exposed),
            False in exposed,
            len(failures(it)),
            bool(uselessness(it, findings)),
            cost,
        )

    best = min(models or products, key=rank)
    failed, own = failures(best), [it for it in findings.verdicts if _concerns(it, best)]
    details = {
        "met": not failed,
        "limits_assumed": assumed,
        "met_by_exposed": bool(failed) and not all(map(failures, models or products)),
        "useless": uselessness(best, findings),
        # Meeting the limits is not the same as being safe, so say what the choice leaves open.
        "open_risks": [it.analysis for it in own if it.outcome != "not_detected"],
        "checks": list(map(vars, failed)),
    }
    row = Measure(
        "choice",
        "unmet_limits",
        len(failed),
        strategy=best.strategy,
        model=best.model,
        details=details,
    )
    return Findings.merged([findings, Findings((row,))])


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


def _concerns(finding: Measure | Verdict, product: Product) -> bool:
    return finding.strategy == product.strategy and finding.model in (product.model, None)
