"""The decision on a private product, and its entry in the ledger. Both come before the product."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any

from cohortveil.attacks.settings import MARGIN_FPR, Margins
from cohortveil.data.cohort import Cohort
from cohortveil.findings import Findings, Verdict
from cohortveil.formats.ledger import StoredGuarantee
from cohortveil.jobs.assess.proof import Proof, measure_guarantee
from cohortveil.jobs.deciding.gate import gate, limit_row, with_remedies
from cohortveil.jobs.deciding.products import PrivateProduct
from cohortveil.privacy import gaussian
from cohortveil.privacy.guarantee import Guarantee
from cohortveil.privacy.ledger import BudgetExceeded, Ledger
from cohortveil.privacy.mechanisms import Gaussian
from cohortveil.privacy.tradeoff import tradeoff
from cohortveil.study.limits import Limits, Policy
from cohortveil.synthesis.budget import TooSmall
from cohortveil.synthesis.counts.plan import CountsPlan
from cohortveil.synthesis.table.plan import SynthesisPlan


@dataclass(frozen=True, eq=False)
class Spending:
    """What a plan asks to spend. It knows the data only by the plan's noisy count."""

    product: PrivateProduct
    guarantee: Guarantee
    refusal: TooSmall | None
    proof: Proof
    policy: Policy
    tables: tuple[str, ...]
    """Those of the study file that hold its epsilon."""

    @classmethod
    def of(
        cls,
        product: PrivateProduct,
        plan: SynthesisPlan | CountsPlan,
        cohort: Cohort,
        policy: Policy,
        tables: tuple[str, ...],
    ) -> "Spending":
        proof = Proof.of([plan.guarantee], cohort, policy.limits)
        if refusal := plan.refusal:
            product = replace(product, shortage=(refusal.guarantee.units, refusal.units_needed))
        return cls(product, plan.guarantee, refusal, proof, policy, tables)

    @property
    def spent(self) -> Guarantee:
        return self.refusal.guarantee if self.refusal else self.guarantee

    def decided(self, verdict: Verdict | None = None) -> tuple[Findings, bool]:
        """By the proof, unless `verdict` says that an attack has disproved it."""
        verdicts = () if self.refusal else (verdict or self.verdict(),)
        findings = replace(measure_guarantee(self.spent), verdicts=verdicts)
        findings, passed = gate([self.product], findings, self.policy)
        if self.refusal or verdict:
            return findings, passed
        return with_remedies(findings, self.product.kind, lambda _: self._remedy()), passed

    def entered(self, book: Ledger | None) -> tuple[Findings, bool]:
        """From here on the budget is spent, whatever becomes of the product."""
        findings, passed = self.decided()
        try:
            if book and self.refusal:  # it rests on the noisy count, so the count is spent
                book.enter(self.product.kind, self.spent, None)
            elif book and passed:
                book.enter(self.product.kind, self.spent, self.policy.limits.epsilon)
        except BudgetExceeded as refusal:
            check = refusal.value, False, {"reason": refusal.reason}
            row = limit_row(self.product, refusal.key, refusal.limit, check)
            return gate([self.product], Findings((row,)), replace(self.policy, limits=Limits()))
        return findings, passed

    def notes(self, is_made: bool) -> dict[str, Any]:
        stored = StoredGuarantee.stored(self.spent.model_dump())
        return {"released": is_made, "guarantee": stored if is_made else None}

    def verdict(self) -> Verdict:
        if self.proof.bound is None:
            return Verdict("membership", "undetermined", "guarantee", "per_record")
        facts = {"margins": vars(self.proof.margins), "bound": vars(self.proof.bound)}
        if self.proof.settles_membership:
            return Verdict("membership", "not_detected", "guarantee", "proven", facts)
        return Verdict("membership", "undetermined", "guarantee", "unproven", facts)

    def _remedy(self) -> Mapping[str, Any] | None:
        """The largest epsilon of two digits that meets the margins and the limit."""
        if self.proof.bound is None:
            return None
        margins, delta, normal = self.proof.margins, self.guarantee.delta, NormalDist().inv_cdf
        shift = min(2**0.5 * normal(margins.auroc), normal(margins.tpr) - normal(MARGIN_FPR))
        noise = 1.01 / shift
        if limit := self.policy.limits.epsilon:
            noise = max(noise, gaussian.noise_for(limit, delta * 0.95))
        largest = gaussian.epsilon_at(noise * len(self.tables) ** 0.5, delta)
        if largest < 0.01:
            return None
        digits = 1 - math.floor(math.log10(largest))
        epsilon = math.floor(largest * 10**digits) / 10**digits
        # All tables together are one Gaussian mechanism, with at least this much noise.
        noise = gaussian.noise_for(epsilon, delta) / len(self.tables) ** 0.5
        curve = tradeoff((Gaussian(name="remedy", noise=noise),))
        if not Margins(curve.auroc, float(curve.tpr(MARGIN_FPR))).is_within(margins):
            return None
        now = math.fsum(it.noise**-2 for it in self.guarantee.mechanisms) ** -0.5
        toml = "\n\n".join(f"[{name}]\nepsilon = {epsilon:g}" for name in self.tables)
        return {"remedy": "epsilon", "epsilon": epsilon, "noisier": noise / now, "toml": toml}
