"""The Gaussian mechanism's exact epsilon and delta (Balle and Wang, 2018), rounded safely."""

import math
from collections.abc import Callable

_FAR = 30.0
"""Standard deviations beyond which the normal tail nears the smallest float."""


def delta_at(noise: float, epsilon: float) -> float:
    near, far = epsilon * noise - 0.5 / noise, epsilon * noise + 0.5 / noise
    # e^epsilon times the tail at `far` is the density at `near` times Mills's ratio at `far`.
    ratio = _tail(far) / _density(far) if far < _FAR else far / (far * far + 1)
    return max(_tail(near) - _density(near) * ratio, 0.0)


def epsilon_at(noise: float, delta: float) -> float:
    if delta_at(noise, 0) <= delta:
        return 0.0
    return _least(lambda epsilon: delta_at(noise, epsilon) <= delta)


def noise_for(epsilon: float, delta: float) -> float:
    """With a millionth to spare, so that no accountant's rounding puts it past `epsilon`."""
    return _least(lambda noise: delta_at(noise, epsilon) <= delta) * (1 + 1e-6)


def _tail(point: float) -> float:
    return math.erfc(point / math.sqrt(2)) / 2


def _density(point: float) -> float:
    return math.exp(-point * point / 2) / math.sqrt(2 * math.pi)


def _least(is_enough: Callable[[float], bool]) -> float:
    """By bisection of the exponent. What it returns was seen to be enough, or is infinite."""
    low, high = 1e-30, 1e30
    if not is_enough(high):
        return math.inf
    for _ in range(64):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if is_enough(middle) else (middle, high)
    return high
