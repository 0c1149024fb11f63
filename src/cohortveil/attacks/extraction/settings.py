"""The keys of `[risk]` that concern extraction."""

from typing import Annotated

from pydantic import Field

from cohortveil.settings import Settings


class ExtractionSettings(Settings):
    query_budgets: tuple[Annotated[int, Field(ge=10)], ...] = (100, 300, 1000, 2000, 5000)
    """Numbers of queries to try, beside all that are available."""
    answer_decimals: Annotated[int, Field(ge=1, le=6)] = 2
    """The decimals of a rounded answer."""
    high_risk_share: Annotated[float, Field(gt=0, lt=1)] = 0.1
    """The share of records that a model flags. A label-only answer is this flag."""
