"""What both products share: a noisy count of the units, and the guarantee that follows from it."""

import math
from dataclasses import dataclass

import numpy as np

from cohortveil.data.cohort import PATIENT, Cohort
from cohortveil.data.engine import count, tallied
from cohortveil.errors import InputError
from cohortveil.privacy import gaussian
from cohortveil.privacy.accounting import spent_epsilon
from cohortveil.privacy.guarantee import Guarantee
from cohortveil.privacy.mechanisms import Gaussian, Mechanism
from cohortveil.privacy.noise import SMALLEST_DELTA, Randomness
from cohortveil.privacy.weighted import NoisySums
from cohortveil.settings import Unit
from cohortveil.synthesis.weights import repeats

THRESHOLD_SHARE_OF_DELTA = 0.05
_COUNT_SHARE = 0.01
_LARGEST_DEFAULT_DELTA = 1e-5
_EXCLUDES = (
    "Settings chosen by looking at the same data, including declared ranges, values and "
    "hierarchy files.",
    "The review board's report, and other products made from the same data.",
    "What it says of people in general, which also holds for those who were not in it.",
)


@dataclass(frozen=True)
class TooSmall:
    """A refusal that rests on the noisy count alone. That count is all that it spends."""

    guarantee: Guarantee
    """Its `units` are the count."""
    units_needed: int


class OneUse:
    """The randomness of a plan, whose guarantee would not cover a second product."""

    def __init__(self, randomness: Randomness) -> None:
        self._left = [randomness]

    def taken(self) -> Randomness:
        if not self._left:
            raise RuntimeError("This plan's budget is already spent.")
        return self._left.pop()


@dataclass(frozen=True)
class UnitCount:
    """All that a plan knows of the data."""

    units: int
    mechanism: Gaussian
    unit: Unit
    by_patient_id: bool

    @classmethod
    def of(
        cls, cohort: Cohort, unit: Unit, epsilon: float, delta: float | None, random: Randomness
    ) -> "UnitCount":
        whole = gaussian.noise_for(epsilon, delta or _LARGEST_DEFAULT_DELTA)
        mechanism = Gaussian(name="count", noise=whole / math.sqrt(_COUNT_SHARE))
        exact = count(tallied(cohort.frame, PATIENT) if repeats(cohort, unit) else cohort.frame)
        (noisy,) = NoisySums(mechanism, 1, random).noisy(np.array([exact]))
        return cls(max(int(noisy), 1), mechanism, unit, cohort.patient_column is not None)

    def delta(self, stated: float | None, ledger_delta: float | None, margin: int) -> float:
        """By default it is `margin` times less than one over the number protected."""
        if stated and stated * self.units >= 1:
            raise InputError(
                f"delta = {stated:g} is not below one over the number protected. Such a guarantee "
                "allows publishing someone's records outright."
            )
        usual = min(_LARGEST_DEFAULT_DELTA, max(1 / (margin * self.units), SMALLEST_DELTA))
        return stated or ledger_delta or usual

    def precision_left(self, epsilon: float, delta: float) -> float:
        """Gaussian mechanisms add up in 1 / noise², so that is what a plan shares out."""
        return gaussian.noise_for(epsilon, delta) ** -2 - self.mechanism.noise**-2

    def guarantee(self, delta: float, covers: tuple[str, ...], *others: Mechanism) -> Guarantee:
        mechanisms = (self.mechanism, *others)
        return Guarantee(
            epsilon=spent_epsilon(mechanisms, delta),
            delta=delta,
            unit=self.unit,
            units=self.units,
            accountant="pld",
            mechanisms=mechanisms,
            by_patient_id=self.by_patient_id,
            covers=(*covers, f"The number of {self.unit}s, and the decision that they are enough."),
            excludes=_EXCLUDES,
        )

    def refusal(self, delta: float, units_needed: float) -> TooSmall | None:
        if self.units >= units_needed:
            return None
        return TooSmall(self.guarantee(delta, ()), math.ceil(units_needed))
