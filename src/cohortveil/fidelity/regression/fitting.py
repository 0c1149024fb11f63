"""A generalized linear model by Newton's method, with standard errors that cluster by patient."""

from typing import NamedTuple

import numpy as np

from cohortveil.arrays import BoolArray, FloatArray, IntArray
from cohortveil.fidelity.outcome import link, loss

_MOST_STEPS = 50
_CONVERGED = 1e-7
"""Newton's decrement: the squared distance from the optimum, in standard errors."""
_FLAT = 1e-12
_LARGEST_VARIANCE = 1e3
"""Of a coefficient for one standard deviation, or for a category. Only a flat loss gives more."""


class Fit(NamedTuple):
    coefficients: FloatArray
    errors: FloatArray
    is_estimable: BoolArray
    """False for a term that is constant, follows from others, or separates the outcome."""


def independent(design: FloatArray) -> BoolArray:
    """Which rows of the design are no combination of those before them."""
    residuals = design @ design.T
    sizes, kept = residuals.diagonal().copy(), np.zeros(len(design), bool)
    for term in range(len(design)):
        if residuals[term, term] > 1e-9 * sizes[term]:
            kept[term] = True
            residuals -= np.outer(residuals[term], residuals[term] / residuals[term, term])
    return kept


def fit(
    design: FloatArray,
    response: FloatArray,
    weights: FloatArray,
    patients: IntArray,
    start: FloatArray | None = None,
) -> Fit:
    """The design has a row for each term, the intercept first, and a column for each record."""
    weights = weights / weights.mean()
    coefficients: FloatArray = np.zeros(len(design))
    coefficients[0] = link(float(np.average(response, weights=weights)))

    def at(coefficients: FloatArray) -> tuple[float, FloatArray, FloatArray]:
        losses, slopes, curvatures = loss(coefficients @ design, response)
        return float(np.sum(losses * weights)), slopes * weights, curvatures * weights

    state = at(coefficients)
    if start is not None and (warm := at(start))[0] < state[0]:
        coefficients, state = start, warm
    scaled = np.empty_like(design)
    for _ in range(_MOST_STEPS):
        total, slopes, curvatures = state
        np.multiply(design, np.sqrt(curvatures), out=scaled)
        sizes, directions = np.linalg.eigh(scaled @ scaled.T)
        is_curved = sizes > _FLAT * sizes[-1]
        inverse = (directions[:, is_curved] / sizes[is_curved]) @ directions[:, is_curved].T
        gradient = design @ slopes
        step = inverse @ gradient
        if is_converged := step @ gradient < _CONVERGED:
            coefficients = coefficients - step
            break
        while (state := at(coefficients - step))[0] > total and np.abs(step).max() > 1e-9:
            step /= 2
        coefficients = coefficients - step

    # The sandwich is deceptively narrow where the loss is flat, so the curvature decides.
    variances = directions**2 @ (1 / np.maximum(sizes, _FLAT**2))
    is_estimable = (variances < _LARGEST_VARIANCE) & is_converged
    np.multiply(design, slopes, out=scaled)
    return Fit(coefficients, _clustered(scaled, inverse, patients, is_curved.sum()), is_estimable)


def _clustered(
    scores: FloatArray, inverse: FloatArray, patients: IntArray, rank: int
) -> FloatArray:
    """Sandwich standard errors, with the usual correction for few clusters and many terms."""
    records, clusters = len(patients), int(np.count_nonzero(np.bincount(patients)))
    if clusters < records:
        numbers = np.unique(patients, return_inverse=True)[1]
        scores = np.array([np.bincount(numbers, it) for it in scores])
    correction = clusters / max(clusters - 1, 1) * (records - 1) / max(records - rank, 1)
    variances = np.einsum("ij,ji->i", inverse @ (scores @ scores.T), inverse)
    errors: FloatArray = np.sqrt(correction * np.maximum(variances, 0))
    return errors
