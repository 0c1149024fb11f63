"""What a fitted model spent, as `privacy` and `cost` measures."""

from collections.abc import Sequence
from functools import partial
from statistics import fmean

import numpy as np
from pydantic import BaseModel, ConfigDict

from cohortveil.attacks.membership.scoring.performance import ROC_FPRS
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

    @classmethod
    def of(cls, model: Model, canary_seed: int | None) -> "TrainingRecord":
        """Without a seed, the canary audit is left out."""
        canaries = Findings() if canary_seed is None else check_guarantee(model, canary_seed)
        return cls(
            guarantee=model.guarantee,
            seconds_per_step=model.seconds_per_step,
            device=getattr(model.recipe, "device", None) or "cpu",
            canaries=canaries.measures,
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
    auroc, tprs = tradeoff(guarantee.epsilon, guarantee.delta, np.array(ROC_FPRS))
    bound = partial(Measure, "membership", method="epsilon_bound", unit=unit)
    curve = (bound("roc_bound", y, details={"fpr": x}) for x, y in zip(ROC_FPRS, tprs, strict=True))
    return Findings((*measures, bound("auroc_bound", auroc), *curve))
