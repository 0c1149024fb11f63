"""What a guarantee spends, and which verdicts it settles before any attack."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from cohortveil.attacks.settings import GAIN_MARGIN, MARGIN_FPR, ROC_FPRS, Margins
from cohortveil.data.cohort import Cohort
from cohortveil.findings import Findings, Measure
from cohortveil.privacy.guarantee import Guarantee
from cohortveil.privacy.ledger import Ledger
from cohortveil.privacy.tradeoff import tradeoff, weakest
from cohortveil.study.limits import Limits


@dataclass(frozen=True)
class Proof:
    limits: Limits
    bound: Margins | None = None
    """The best that any attack on whole patients can do. None without such a guarantee."""
    advantage: float = 1.0

    @classmethod
    def of(cls, guarantees: Sequence[Guarantee | None], cohort: Cohort, limits: Limits) -> "Proof":
        """Runs differ a little, so the weakest of their guarantees stands for all."""
        has_ids = cohort.patient_column is not None
        covering = [it for it in guarantees if it and it.covers_patients(has_ids)]
        if len(covering) < len(guarantees):
            return cls(limits)
        curve = weakest(covering)
        return cls(limits, Margins(curve.auroc, float(curve.tpr(MARGIN_FPR))), curve.advantage)

    @property
    def margins(self) -> Margins:
        limits, usual = self.limits, Margins()
        return Margins(limits.membership_auroc or usual.auroc, limits.membership_tpr or usual.tpr)

    @property
    def settles_membership(self) -> bool:
        return bool(self.bound and self.bound.is_within(self.margins))

    def open_limits(self, has_sensitive_inputs: bool, has_audience: bool) -> tuple[str, ...]:
        """The study's limits, and its audience, if only an attack on the data can decide them."""
        is_open = {
            "membership_auroc": not self.settles_membership,
            "membership_tpr": not self.settles_membership,
            "extraction_correlation": True,
            "attribute_gain": has_sensitive_inputs
            and self.advantage > (self.limits.attribute_gain or GAIN_MARGIN),
        }
        keys = [key for key in is_open if is_open[key] and getattr(self.limits, key)]
        is_undecided = is_open["membership_auroc"] or is_open["attribute_gain"]
        return (*keys, "audience") if has_audience and is_undecided else tuple(keys)


def measure_guarantee(guarantee: Guarantee, released_only: bool = False) -> Findings:
    scope: dict[str, object] = {"holds_for": "released table" if released_only else "source"}
    figures = {"epsilon": guarantee.epsilon, "delta": guarantee.delta}
    if sgd := guarantee.mechanism("dp-sgd"):
        figures |= {
            "sgd_epsilon": guarantee.epsilon_of(sgd),
            "noise": sgd.noise,
            "steps": sgd.steps,
        }
    rows = [(metric, value, scope) for metric, value in figures.items()]
    rows += [
        ("group_epsilon", epsilon, scope | {"records": records})
        for records, epsilon in guarantee.group_epsilons().items()
    ]
    method, unit = guarantee.accountant, guarantee.unit
    measures = tuple(
        Measure("privacy", metric, value, method=method, unit=unit, details=details)
        for metric, value, details in rows
    )
    curve = tradeoff(guarantee.mechanisms)
    bound = partial(Measure, "membership", method="epsilon_bound", unit=unit)
    points = (bound("roc_bound", float(curve.tpr(fpr)), details={"fpr": fpr}) for fpr in ROC_FPRS)
    headline = bound("auroc_bound", curve.auroc), bound("tpr_bound", float(curve.tpr(MARGIN_FPR)))
    return Findings((*measures, *headline, *points))


def with_ledger_totals(findings: Findings, book: Ledger | None) -> Findings:
    totals = tuple(
        Measure(
            "privacy", "total_epsilon", it.epsilon, method="ledger", unit=it.unit,
            details={"delta": it.delta, "models": it.models, "unbounded": math.isinf(it.epsilon)},
        )
        for it in (book.read().totals() if book else ())
    )  # fmt: skip
    return Findings.merged([findings, Findings(totals)])
