"""The membership keys of a study file's `[risk]` table, and the margins of the verdict."""

from dataclasses import dataclass

from pydantic import Field

from cohortveil.settings import Settings


class MembershipSettings(Settings):
    subgroups: tuple[str, ...] = ()
    reference_models: int | None = Field(None, ge=2, le=256)
    membership_rate: float = Field(0.1, gt=0, lt=1)
    screen_records: int = Field(20, ge=1)
    screen_auroc: float = Field(0.6, ge=0.5, lt=1)
    screen_advantage: float = Field(0.2, ge=0, lt=1)
    screen_q: float = Field(0.1, gt=0, lt=1)
    screen_resamples: int = Field(500, ge=100, le=100_000)


@dataclass(frozen=True)
class Margins:
    """An attack that does better than either of these exposes patients."""

    auroc: float = 0.60
    tpr: float = 0.03
    """The share of members found at a false positive rate of 1%."""
