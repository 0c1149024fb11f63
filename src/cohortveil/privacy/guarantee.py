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
    """A noisy count, unless no mechanism is named `count`: then it was taken to be public."""
    accountant: Accountant
    orders: Orders | None = None
    mechanisms: Mechanisms
    by_patient_id: bool | None = None
    """False if each row was taken to be a person. Files of format 1 don't say."""
    conditional_on: tuple[str, ...] = ()
    """The limits, checked without privacy, that had to be met for the product to be written."""
    covers: tuple[str, ...] = ()
    excludes: tuple[str, ...] = ()

    def covers_patients(self, has_ids: bool) -> bool:
        """Without ids, each row is a person. In format 1, steps around the noise could leak."""
        if self.by_patient_id is None or self.conditional_on:
            return False
        return not has_ids or (self.unit == "patient" and self.by_patient_id)

    def conditional(self, limits: tuple[str, ...]) -> "Guarantee":
        caveat = (
            "The fact that it was released at all. That hung on a check of the data without "
            f"privacy, against these limits: {', '.join(limits)}."
        )
        return self.model_copy(
            update={"conditional_on": limits, "excludes": (*self.excludes, caveat)}
        )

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
