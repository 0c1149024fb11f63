"""What a private model promises, as frozen data that its file and the ledger keep."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from cohortveil.learn.recipe import Accountant, Delta, Orders
from cohortveil.settings import Settings, Unit

GROUP_SIZES = (2, 5, 10)
"""The numbers of records for which a record-level guarantee is restated."""

COVERS = (
    "The weights, and every prediction or copy made from them.",
    "The categories that the model knows, its scales and its handling of blanks.",
    "The calibration of its risks.",
)
EXCLUDES = (
    "The number of training units, which is public.",
    "Settings chosen by looking at the same data, including declared ranges, values and "
    "hierarchy files.",
    "Reports, audit figures, released tables and other models made from the same data.",
    "What the model says of people in general, which also holds for those who were not in it.",
)


class Mechanism(Settings):
    """Gaussian noise added, `steps` times, to a sum over a Poisson sample of the units."""

    name: Literal["encoding", "dp-sgd", "calibration"]
    noise: NonNegativeFloat
    """The noise's standard deviation, over the most that one unit can move the sum in L2."""
    sampling_rate: Annotated[float, Field(gt=0, le=1)] = 1.0
    steps: PositiveInt = 1
    threshold_delta: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """A bound on the chance of naming a category that only the added unit has."""


class Guarantee(Settings):
    """(epsilon, delta)-differential privacy against adding or removing one unit."""

    epsilon: Annotated[float, Field(ge=0, allow_inf_nan=True)]
    """Of all mechanisms together."""
    sgd_epsilon: Annotated[float, Field(ge=0, allow_inf_nan=True)]
    """Of DP-SGD alone, at the same delta."""
    delta: Delta
    unit: Unit
    units: PositiveInt
    accountant: Accountant
    orders: Orders | None = None
    mechanisms: tuple[Mechanism, ...]
    covers: tuple[str, ...] = COVERS
    excludes: tuple[str, ...] = EXCLUDES

    @property
    def sgd(self) -> Mechanism:
        return next(mechanism for mechanism in self.mechanisms if mechanism.name == "dp-sgd")

    @property
    def noise(self) -> float:
        return self.sgd.noise

    @property
    def steps(self) -> int:
        return self.sgd.steps

    def group_epsilons(self) -> dict[int, float]:
        """For a record-level guarantee, the epsilon of patients with several records."""
        if self.unit == "patient":
            return {}
        # dp-accounting takes most of a second to load, and scoring has no use for it.
        from cohortveil.privacy.accounting import group_epsilon

        return {size: group_epsilon(self.mechanisms, self.delta, size) for size in GROUP_SIZES}
