"""What a private product promises, as frozen data that its file and the ledger keep."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveInt

from cohortveil.privacy.mechanisms import GROUP_SIZES, Mechanism, Mechanisms
from cohortveil.settings import Accountant, Settings, Unit

Delta = Annotated[float, Field(gt=0, lt=1)]
Orders = Annotated[tuple[Annotated[float, Field(gt=1, le=10_000)], ...], Field(min_length=1)]


class Guarantee(Settings):
    """(epsilon, delta)-differential privacy against adding or removing one unit."""

    epsilon: NonNegativeFloat
    """Of all mechanisms together."""
    delta: Delta
    unit: Unit
    units: PositiveInt
    accountant: Accountant
    orders: Orders | None = None
    mechanisms: Mechanisms
    covers: tuple[str, ...] = ()
    excludes: tuple[str, ...] = ()

    def mechanism(self, name: str) -> Mechanism | None:
        return next((it for it in self.mechanisms if it.name == name), None)

    def epsilon_of(self, part: Mechanism) -> float:
        # dp-accounting takes most of a second to load, and scoring has no use for it.
        from cohortveil.privacy.accounting import spent_epsilon

        return spent_epsilon((part,), self.delta, self.accountant, self.orders)

    def group_epsilons(self) -> dict[int, float]:
        """For a record-level guarantee, the epsilon of patients with several records."""
        from cohortveil.privacy.accounting import group_epsilon

        sizes = GROUP_SIZES if self.unit == "record" else ()
        return {size: group_epsilon(self.mechanisms, self.delta, size) for size in sizes}
