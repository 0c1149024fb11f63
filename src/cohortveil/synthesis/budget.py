"""What both products share: a noisy count of the units, and the guarantee that follows from it."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from cohortveil.data.cohort import PATIENT, Cohort
from cohortveil.data.engine import count, tallied
from cohortveil.errors import InputError
from cohortveil.privacy import gaussian
from cohortveil.privacy.accounting import spent_epsilon
from cohortveil.privacy.guarantee import Guarantee
from cohortveil.privacy.mechanisms import Gaussian, Mechanism
from cohortveil.privacy.noise import Randomness
from cohortveil.privacy.weighted import NoisySums
from cohortveil.settings import Unit

COUNT_SHARE = 0.01
THRESHOLD_SHARE_OF_DELTA = 0.05
LARGEST_DEFAULT_DELTA = 1e-5
_EXCLUDES = (
    "Settings chosen by looking at the same data, including declared ranges, values and "
    "hierarchy files.",
    "Reports, fidelity figures and other products made from the same data.",
    "What it says of people in general, which also holds for those who were not in it.",
)


@dataclass(frozen=True)
class TooSmall:
    """A refusal that rests on the noisy count alone. That count is all that it spends."""

    guarantee: Guarantee
    """Its `units` are the count."""
    epsilon: float
    """What was asked for."""
    units_needed: int
    epsilon_needed: float
    """About what this many units would need."""
    reason: Literal["too_small"] = "too_small"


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
        whole = gaussian.noise_for(epsilon, delta or LARGEST_DEFAULT_DELTA)
        mechanism = Gaussian(name="count", noise=whole / math.sqrt(COUNT_SHARE))
        exact = count(tallied(cohort.frame, PATIENT) if repeats(cohort, unit) else cohort.frame)
        (noisy,) = NoisySums(mechanism, 1, random).noisy(np.array([exact]))
        return cls(max(int(noisy), 1), mechanism, unit, cohort.patient_column is not None)

    def delta(self, stated: float | None, ledger_delta: float | None, margin: int) -> float:
        """By default it is `margin` times less than one over the number protected."""
        if stated and stated * self.units >= 1:
            raise InputError(
                f"delta = {stated:g} is not below 1 / {self.units:,}, one over about the number "
                "protected. Such a guarantee allows publishing someone's records outright."
            )
        return stated or ledger_delta or min(LARGEST_DEFAULT_DELTA, 1 / (margin * self.units))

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
            covers=(*covers, "The number of units, which is counted with noise."),
            excludes=_EXCLUDES,
        )

    def refusal(self, epsilon: float, delta: float, units_needed: float) -> TooSmall | None:
        """The units needed grow in proportion to the noise."""
        if self.units >= units_needed:
            return None
        bearable = gaussian.noise_for(epsilon, delta) * self.units / units_needed
        return TooSmall(
            self.guarantee(delta, ("The decision that there are too few.",)),
            epsilon,
            int(_rounded_up(units_needed)),
            _rounded_up(gaussian.epsilon_at(bearable, delta)),
        )


def repeats(cohort: Cohort, unit: Unit) -> bool:
    """Whether the study allows a unit several records."""
    return unit == "patient" and cohort.patient_column is not None


def _rounded_up(figure: float) -> float:
    """To two digits."""
    step = 10 ** (math.floor(math.log10(figure)) - 1)
    return float(f"{math.ceil(figure / step) * step:.2g}")
