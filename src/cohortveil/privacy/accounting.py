"""Epsilon from mechanisms, and noise from epsilon, by dp-accounting.

Every figure is an upper bound, from privacy loss distributions (Doroshenko et al., 2022) or from
Rényi divergences (Mironov, 2017). The library takes over a second to load, so it loads on use.
"""

import functools
import logging
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from cohortveil.arrays import FloatArray
from cohortveil.errors import InputError
from cohortveil.privacy import gaussian
from cohortveil.privacy.mechanisms import Gaussian, Mechanism, Mechanisms, SampledGaussian
from cohortveil.settings import Accountant

_QUICK_ORDERS = (2, 3, 4, 6, 8, 16, 32, 64, 256)
_LARGEST_PLD_LOSS = 600.0
"""The PLD accountant exponentiates losses, so larger ones are left to the RDP accountant."""
_POINTS = 40_000
_NOISE_RANGE = (0.01, 1e9)

# dp-accounting warns of each Rényi order that it has to skip, which can only loosen the bound.
logging.getLogger("absl").addFilter(lambda note: "Excluding this order" not in note.getMessage())


@functools.lru_cache(maxsize=1024)
def spent_epsilon(
    mechanisms: Mechanisms,
    delta: float,
    accountant: Accountant = "pld",
    orders: tuple[float, ...] | None = None,
) -> float:
    """The epsilon of all mechanisms together. Their thresholds are paid for out of `delta`."""
    delta -= thresholds_delta(mechanisms)
    if delta <= 0 or any(mechanism.noise == 0 for mechanism in mechanisms):
        return math.inf
    if accountant == "rdp":
        return _renyi_epsilon(mechanisms, delta, orders)
    if _are_tables(mechanisms):
        return gaussian.epsilon_at(_joint_noise(mechanisms), delta)
    if all(mechanism.sampling_rate == 1 for mechanism in mechanisms):
        return _gaussian_epsilon(_joint_noise(mechanisms), delta)
    rough = _rough_epsilon(mechanisms, delta)
    return min(rough, _pld_epsilon(mechanisms, delta, size=1, rough=rough, points=_POINTS))


def privacy_profile(mechanisms: Mechanisms, epsilons: FloatArray) -> FloatArray:
    """The delta at each of these ascending epsilons, for adding and for removing a unit."""
    if _are_tables(mechanisms):
        deltas = [gaussian.delta_at(_joint_noise(mechanisms), epsilon) for epsilon in epsilons]
    elif all(mechanism.sampling_rate == 1 for mechanism in mechanisms):
        from dp_accounting.pld.privacy_loss_mechanism import GaussianPrivacyLoss

        loss = GaussianPrivacyLoss(_joint_noise(mechanisms))
        with np.errstate(all="ignore"):
            deltas = loss.get_delta_for_epsilon(epsilons)
    elif accountant := _pld(mechanisms, 1, _rough_epsilon(mechanisms, 1e-5), _POINTS):
        deltas = accountant.get_delta(epsilons)
    else:
        deltas = [1.0] * len(epsilons)
    return np.asarray(np.nan_to_num(deltas, nan=1) + thresholds_delta(mechanisms)).clip(0, 1)


def thresholds_delta(mechanisms: Mechanisms) -> float:
    return sum(mechanism.threshold_delta for mechanism in mechanisms)


@functools.lru_cache(maxsize=64)
def group_epsilon(mechanisms: Mechanisms, delta: float, size: int) -> float:
    """The epsilon of adding or removing `size` units at once, at the same delta."""
    rough = size * spent_epsilon(mechanisms, delta)
    delta -= thresholds_delta(mechanisms)
    unsampled = _gaussian_epsilon(_joint_noise(mechanisms) / size, delta)
    if all(mechanism.sampling_rate == 1 for mechanism in mechanisms):
        return unsampled
    return min(unsampled, _pld_epsilon(mechanisms, delta, size, rough, points=4_000))


def least_noise(epsilon_at: Callable[[float], float], target: float, guess: float) -> float:
    """Noise within 0.1% of the least that meets the target. It was seen to meet it."""
    from scipy import optimize

    enough = []

    @functools.cache
    def excess(log_noise: float) -> float:
        noise = math.exp(log_noise)
        epsilon = epsilon_at(noise)
        if epsilon <= target:
            enough.append(noise)
        return math.log(min(max(epsilon / target, 1e-6), 1e6))

    lowest, highest = map(math.log, _NOISE_RANGE)
    near = min(max(math.log(guess), lowest), highest)
    stride = math.copysign(0.05, excess(near) or -1)
    while (excess(far := min(max(near + stride, lowest), highest)) > 0) == (stride > 0):
        if far == highest:
            raise InputError(f"No noise reaches an epsilon of {target} with these settings.")
        if far == lowest:
            return min(enough)
        near, stride = far, 2 * stride
    optimize.brentq(excess, near, far, xtol=5e-4)
    return min(enough)


def guessed_noise(single_noise: float, sampling_rate: float, steps: int) -> float:
    """Noise for which sampled steps roughly equal one Gaussian, by the central limit theorem."""
    if sampling_rate == 1:
        return single_noise * math.sqrt(steps)
    return 1 / math.sqrt(math.log1p(1 / (steps * (single_noise * sampling_rate) ** 2)))


def single_noise(epsilon: float, delta: float) -> float:
    """The noise at which one Gaussian mechanism is exactly (epsilon, delta)-private."""
    import dp_accounting

    return float(dp_accounting.get_sigma_gaussian(epsilon, delta))


def _are_tables(mechanisms: Mechanisms) -> bool:
    """Whether the closed form will do, as for synthetic tables and counts.

    A model's search for noise starts from dp-accounting's own figure for one Gaussian, so that
    library also judges a lone mechanism: the two then round alike.
    """
    return len(mechanisms) > 1 and not any(isinstance(it, SampledGaussian) for it in mechanisms)


def _gaussian_epsilon(noise: float, delta: float) -> float:
    import dp_accounting

    with np.errstate(divide="ignore"):
        return float(dp_accounting.get_epsilon_gaussian(noise, delta))


def _joint_noise(mechanisms: Mechanisms) -> float:
    """Gaussian mechanisms without sampling compose exactly into one, with this noise."""
    precision: float = sum(mechanism.steps / mechanism.noise**2 for mechanism in mechanisms)
    return 1 / math.sqrt(precision)


def _event(mechanisms: Mechanisms, size: int = 1) -> Any:
    import dp_accounting

    parts = [mechanism for mechanism in mechanisms if mechanism.sampling_rate < 1]
    if unsampled := tuple(mechanism for mechanism in mechanisms if mechanism.sampling_rate == 1):
        parts.append(Gaussian(name="unsampled", noise=_joint_noise(unsampled)))
    return dp_accounting.ComposedDpEvent([part.event(size) for part in parts])


def _renyi_epsilon(mechanisms: Mechanisms, delta: float, orders: tuple[float, ...] | None) -> float:
    import dp_accounting

    accountant = dp_accounting.rdp.RdpAccountant(orders)
    return float(accountant.compose(_event(mechanisms)).get_epsilon(delta))


def _rough_epsilon(mechanisms: Mechanisms, delta: float) -> float:
    rough = _renyi_epsilon(mechanisms, delta, _QUICK_ORDERS)
    return _renyi_epsilon(mechanisms, delta, None) if rough > 10 * _LARGEST_PLD_LOSS else rough


def _pld_epsilon(
    mechanisms: Mechanisms, delta: float, size: int, rough: float, points: int
) -> float:
    accountant = _pld(mechanisms, size, rough, points)
    with np.errstate(all="ignore"):
        epsilon = float(accountant.get_epsilon(delta)) if accountant else math.inf
    return epsilon if epsilon < _LARGEST_PLD_LOSS else math.inf


def _pld(mechanisms: Mechanisms, size: int, rough: float, points: int) -> Any:
    """On a grid that is fine beside one step's loss, or None if the losses are too large.

    The grid is rounded pessimistically, so its width affects only how tight the bound is.
    """
    import dp_accounting

    spreads, reaches = zip(*(_step_loss(mechanism, size) for mechanism in mechanisms), strict=True)
    if max(reaches) > _LARGEST_PLD_LOSS or rough > 10 * _LARGEST_PLD_LOSS:
        return None
    width = max(min(*spreads, 0.05) / 10, max(rough, *reaches) / points)
    accountant = dp_accounting.pld.PLDAccountant(value_discretization_interval=width)
    with np.errstate(all="ignore"):
        return accountant.compose(_event(mechanisms, size))


def _step_loss(mechanism: Mechanism, size: int) -> tuple[float, float]:
    """Roughly, the standard deviation of one step's privacy loss, and its largest value."""
    shift, rate = size / mechanism.noise, mechanism.sampling_rate
    reach = np.logaddexp(0, math.log(rate) + shift * (10 + shift / 2))
    return rate * shift, float(reach)
