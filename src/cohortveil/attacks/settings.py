"""The attacks' keys of a study file's `[risk]` table, and the margins of a membership verdict."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from cohortveil.settings import Settings

MARGIN_FPR = 0.01
ROC_FPRS = (0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.2, 0.4, 0.7)
GAIN_MARGIN = 0.05
"""In balanced accuracy: five more of every hundred members guessed right."""


class AttackSettings(Settings):
    subgroups: tuple[str, ...] = ()
    reference_models: int | None = Field(None, ge=2, le=256)
    membership_rate: float = Field(0.1, gt=0, lt=1)
    screen_records: int = Field(20, ge=1)
    screen_auroc: float = Field(0.6, ge=0.5, lt=1)
    screen_advantage: float = Field(0.2, ge=0, lt=1)
    screen_q: float = Field(0.1, gt=0, lt=1)
    screen_resamples: int = Field(500, ge=100, le=100_000)
    query_budgets: tuple[Annotated[int, Field(ge=10)], ...] = (100, 300, 1000, 2000, 5000)
    """Numbers of queries to try, beside all that are available."""
    answer_decimals: Annotated[int, Field(ge=1, le=6)] = 2
    """The decimals of a rounded answer."""
    high_risk_share: Annotated[float, Field(gt=0, lt=1)] = 0.1
    """The share of records that a model flags. A label-only answer is this flag."""
    attribute_records: Annotated[int, Field(ge=50)] = 1000
    """The most members' records, and non-members', to attack for each value and outcome."""


@dataclass(frozen=True)
class Margins:
    """An attack that does better than either of these exposes patients."""

    auroc: float = 0.60
    tpr: float = 0.03
    """The share of members found at a false positive rate of 1%."""

    def is_within(self, margins: "Margins") -> bool:
        return self.auroc <= margins.auroc and self.tpr <= margins.tpr
