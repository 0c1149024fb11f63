"""The `[limits]` and `[release]` tables."""

from typing import Annotated

from pydantic import Field

from cohortveil.settings import Audience, Settings, Share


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
