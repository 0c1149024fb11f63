"""Which of a model's verdicts its guarantee settles, before any attack."""

from collections.abc import Sequence
from dataclasses import dataclass

from cohortveil.attacks.attribute.measure import GAIN_MARGIN
from cohortveil.attacks.membership.exposure import MARGIN_FPR
from cohortveil.attacks.settings import Margins
from cohortveil.data.cohort import Cohort
from cohortveil.privacy.guarantee import Guarantee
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
        from cohortveil.privacy.tradeoff import weakest  # loads dp-accounting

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
