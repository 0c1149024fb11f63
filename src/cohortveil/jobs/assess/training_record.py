"""What a fitted model spent and what it stores, kept for when the model is no longer at hand."""

from collections.abc import Sequence
from functools import partial
from statistics import fmean
from typing import Any

from pydantic import BaseModel, ConfigDict

from cohortveil.attacks.contents import search_contents
from cohortveil.attacks.membership.exposure import MARGIN_FPR
from cohortveil.attacks.membership.scoring.performance import ROC_FPRS
from cohortveil.data.cohort import Cohort
from cohortveil.findings import Findings, Measure
from cohortveil.jobs.assess.canaries import check_guarantee
from cohortveil.learn.model import Model
from cohortveil.privacy.guarantee import Guarantee
from cohortveil.privacy.tradeoff import tradeoff


class TrainingRecord(BaseModel):
    model_config = ConfigDict(frozen=True)

    guarantee: Guarantee | None
    seconds_per_step: float | None
    device: str | None
    canaries: tuple[Measure, ...] = ()
    contents: dict[str, Any] | None = None

    @classmethod
    def of(cls, model: Model, members: Cohort | None, seed: int) -> "TrainingRecord":
        """Without `members`, the canary audit and the search of the model are left out."""
        return cls(
            guarantee=model.guarantee,
            seconds_per_step=model.seconds_per_step,
            device=getattr(model.recipe, "device", None) or "cpu",
            canaries=() if members is None else check_guarantee(model, seed).measures,
            contents=None
            if members is None
            else search_contents(partial(model.inspect, members), members.patients),
        )


def measure_training(records: Sequence[TrainingRecord], released_only: bool = False) -> Findings:
    """Runs differ a little in size, so the weakest of their guarantees stands for all.

    `released_only` says that the table was chosen by looking at the data, so that epsilon
    holds for the released table and not for the source.
    """
    measures = [row for record in records for row in record.canaries]
    if timings := [it.seconds_per_step for it in records if it.seconds_per_step is not None]:
        device = {"device": records[0].device}
        pace = fmean(timings)
        measures.append(
            Measure("cost", "seconds_per_step", pace, method="training", details=device)
        )
    parts = [Findings(tuple(measures))]
    if guarantees := [record.guarantee for record in records if record.guarantee]:
        weakest = max(guarantees, key=lambda guarantee: guarantee.epsilon)
        parts.append(measure_guarantee(weakest, released_only))
    return Findings.merged(parts)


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
