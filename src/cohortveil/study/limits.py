"""The `[limits]` and `[release]` tables."""

from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field

from cohortveil.settings import Audience, Settings, Share

USUAL_K: dict[Audience, int] = {"controlled": 5, "public": 11}


class ReleaseSettings(Settings):
    audience: Audience | None = None
    """Whom the products are for. Without one, both are decided on and neither gates."""


class Limits(Settings):
    """A key that is left out gates nothing, and its verdict keeps the default margin."""

    k: Annotated[int, Field(ge=1)] | None = None
    average_risk: Share | None = None
    singled_out: Share | None = None
    suppression_rate: Share | None = None
    disclosed: Annotated[int, Field(ge=0)] | None = None
    l: Annotated[int, Field(ge=1)] | None = None  # noqa: E741
    t: Share | None = None
    epsilon: Annotated[float, Field(gt=0)] | None = None
    membership_auroc: Annotated[float, Field(gt=0.5, lt=1)] | None = None
    membership_tpr: Annotated[float, Field(gt=0.01, lt=1)] | None = None
    extraction_correlation: Annotated[float, Field(gt=0, lt=1)] | None = None
    attribute_gain: Annotated[float, Field(gt=0, lt=1)] | None = None


@dataclass(frozen=True)
class Policy:
    """What a product must meet. Limits replace the figures of the study's own audience only."""

    limits: Limits = field(default_factory=Limits)
    audience: Audience | None = None

    @property
    def audiences(self) -> tuple[Audience, ...]:
        return (self.audience,) if self.audience else tuple(USUAL_K)

    def k(self, audience: Audience) -> int:
        if audience == self.audience and self.limits.k:
            return self.limits.k
        return max(USUAL_K[audience], self.limits.k or 1)

    def disclosed(self, audience: Audience) -> int:
        return (self.limits.disclosed or 0) if audience == self.audience else 0
