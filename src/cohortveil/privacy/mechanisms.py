"""The mechanisms that spend privacy, as frozen data. Neighbours differ by one added unit."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from cohortveil.settings import Settings

GROUP_SIZES = (2, 5, 10)
"""The numbers of records for which a record-level guarantee is restated."""


class _GaussianNoise(Settings):
    name: str
    noise: NonNegativeFloat
    """The noise's standard deviation, over the most that one unit can move the sum in L2."""
    steps: PositiveInt = 1

    def event(self, group: int = 1) -> Any:
        """dp-accounting's event, against adding or removing `group` units at once."""
        from dp_accounting import dp_event  # most of a second, which scoring need not pay

        return dp_event.GaussianDpEvent(self.noise / self.steps**0.5 / group)


class Gaussian(_GaussianNoise):
    """Noise on a sum over all units (Balle and Wang, 2018). Its steps compose into one."""

    kind: Literal["gaussian"] = "gaussian"
    sampling_rate: ClassVar[float] = 1.0
    threshold_delta: ClassVar[float] = 0.0


class ThresholdedGaussian(_GaussianNoise):
    """Noisy counts, of keys that are named only above a threshold (Gopi et al., 2020)."""

    kind: Literal["thresholded_gaussian"] = "thresholded_gaussian"
    sampling_rate: ClassVar[float] = 1.0
    threshold_delta: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """A bound on the chance of naming a key that only the added unit has."""


class DiscreteGaussian(_GaussianNoise):
    """Whole-number noise on whole-number counts (Canonne, Kamath and Steinke, 2020).

    `noise` is that of a continuous Gaussian which reveals at least as much, so it composes and
    bounds attacks as one. `privacy.discrete` draws a little more than that.
    """

    kind: Literal["discrete_gaussian"] = "discrete_gaussian"
    sampling_rate: ClassVar[float] = 1.0
    threshold_delta: ClassVar[float] = 0.0


class SampledGaussian(_GaussianNoise):
    """At each step, noise on a sum over a Poisson sample, as in DP-SGD (Abadi et al., 2016)."""

    kind: Literal["sampled_gaussian"] = "sampled_gaussian"
    sampling_rate: Annotated[float, Field(gt=0, le=1)] = 1.0
    threshold_delta: ClassVar[float] = 0.0

    def event(self, group: int = 1) -> Any:
        """A step samples a binomial number of a group: a mixture of Gaussians (Ganesh, 2024)."""
        from dp_accounting import dp_event
        from scipy.stats import binom

        rate, sampled = self.sampling_rate, range(group + 1)
        if group == 1:
            step = dp_event.PoissonSampledDpEvent(rate, dp_event.GaussianDpEvent(self.noise))
        else:
            chances = binom.pmf(sampled, group, rate).tolist()
            step = dp_event.MixtureOfGaussiansDpEvent(self.noise, list(sampled), chances)
        return dp_event.SelfComposedDpEvent(step, self.steps)


Mechanism = Annotated[
    Gaussian | ThresholdedGaussian | DiscreteGaussian | SampledGaussian, Field(discriminator="kind")
]
Mechanisms = tuple[Mechanism, ...]
