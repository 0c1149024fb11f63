"""Which strategy and model meet the limits at the least cost."""

from collections.abc import Sequence

from cohortveil.findings import Findings, Measure
from cohortveil.findings.metrics import METRICS
from cohortveil.jobs.gate import Product, check_limits, figure, is_unmet
from cohortveil.study.limits import Limits

_WITHOUT_LIMITS = Limits(k=5, membership_auroc=0.60)


def with_choice(products: Sequence[Product], findings: Findings, limits: Limits) -> Findings:
    """Add a `choice` row: of those that fail the fewest limits, the most useful candidate.

    Models are ranked by AUROC, and tables without a model by information loss.
    """
    assumed = limits == Limits()
    checks = (check_limits(it, findings, _WITHOUT_LIMITS if assumed else limits) for it in products)
    unmet = [row for rows in checks for row in rows if is_unmet(row)]
    models = [it for it in products if it.model]
    metric = ("utility", "auroc") if models else ("reidentification", "loss")

    def failures(it: Product) -> list[Measure]:
        return [
            row for row in unmet if row.strategy == it.strategy and row.model in (it.model, None)
        ]

    def rank(it: Product) -> tuple[float, ...]:
        return len(failures(it)), METRICS[metric].cost(
            figure(findings, (it.strategy, it.model), *metric)
        )

    best = min(models or products, key=rank)
    failed, own = failures(best), [it for it in findings.verdicts if it.strategy == best.strategy]
    # Meeting the limits is not the same as being safe, so say what the choice leaves open.
    left = [
        it.analysis for it in own if it.model in (best.model, None) and it.outcome != "not_detected"
    ]
    details = {
        "met": not failed,
        "limits_assumed": assumed,
        "open_risks": left,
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
