"""What a fitted model spent and what it stores, kept for when the model is no longer at hand."""

from collections.abc import Sequence
from functools import partial
from statistics import fmean
from typing import Any

from pydantic import BaseModel, ConfigDict

from cohortveil.attacks.contents import search_contents
from cohortveil.data.cohort import Cohort
from cohortveil.findings import Findings, Measure
from cohortveil.jobs.assess.canaries import check_guarantee
from cohortveil.jobs.assess.proof import measure_guarantee
from cohortveil.learn.model import Model
from cohortveil.privacy.guarantee import Guarantee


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
