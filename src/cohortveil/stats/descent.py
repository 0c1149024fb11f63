"""L-BFGS (Liu and Nocedal, 1989). SciPy's takes longer to load than a small table takes to fit."""

from collections.abc import Callable

import numpy as np

from cohortveil.arrays import FloatArray

_MEMORY = 8
_HALVINGS = 12


def minimized(
    objective: Callable[[FloatArray], tuple[float, FloatArray]],
    point: FloatArray,
    preconditioned: Callable[[FloatArray], FloatArray],
    steps: int,
    tolerance: float,
) -> FloatArray:
    """The least of a convex function. `preconditioned` divides by a guess at its curvature."""
    value, slope = objective(point)
    history: list[tuple[FloatArray, FloatArray, float]] = []
    for _ in range(steps):
        direction, pulls = slope, []
        for moved, turned, product in reversed(history):
            pulls.append(np.vdot(moved, direction) / product)
            direction = direction - pulls[-1] * turned
        direction = preconditioned(direction)
        for (moved, turned, product), pull in zip(history, reversed(pulls), strict=True):
            direction = direction + (pull - np.vdot(turned, direction) / product) * moved
        if (promise := np.vdot(slope, direction)) < tolerance:
            break
        for length in 0.5 ** np.arange(_HALVINGS):
            new_value, new_slope = objective(point - length * direction)
            if new_value <= value - 1e-4 * length * promise:
                break
        else:
            break
        moved, turned = -length * direction, new_slope - slope
        if (product := float(np.vdot(moved, turned))) > 0:
            history = [*history[1 - _MEMORY :], (moved, turned, product)]
        point, value, slope = point + moved, new_value, new_slope
    return point
