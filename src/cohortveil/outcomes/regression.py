"""The regression that a researcher would fit for an outcome, as a generalized linear model."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from cohortveil.arrays import FloatArray
from cohortveil.data.cohort import Cohort

Losses = tuple[FloatArray, FloatArray, FloatArray]
"""Each record's loss, and its first and second derivative by the linear predictor."""


class Regression(NamedTuple):
    effect: Literal["odds_ratio", "hazard_ratio", "difference"]
    loss: Callable[[FloatArray, FloatArray], Losses]
    response: Callable[[Cohort], FloatArray]
    """A row for each record as the table shows it, with NaN where that is hidden."""
    of: str | None = None
    unit: float = 1.0
    """Of a difference."""

    def as_effect(self, coefficients: FloatArray) -> FloatArray:
        return coefficients * self.unit if self.effect == "difference" else np.exp(coefficients)


def logistic(predictor: FloatArray, response: FloatArray) -> Losses:
    small, labels = np.exp(-np.abs(predictor)), response[:, 0]
    likelier = 1 / (1 + small)
    risk = np.where(predictor > 0, likelier, small * likelier)
    losses = np.log1p(small) + np.maximum(predictor, 0) - labels * predictor
    return losses, risk - labels, small * likelier**2


def least_squares(predictor: FloatArray, response: FloatArray) -> Losses:
    errors = predictor - response[:, 0]
    return errors**2 / 2, errors, np.ones(len(errors))


def poisson(predictor: FloatArray, response: FloatArray) -> Losses:
    events, exposures = response.T
    expected = np.exp(predictor.clip(max=50)) * exposures
    return expected - events * predictor, expected - events, expected


def shown_numbers(cohort: Cohort, name: str) -> FloatArray:
    numbers = cohort.fields[name].numbers
    return np.full(len(cohort), np.nan) if numbers is None else numbers[cohort.codes(name)]


def shown_labels(cohort: Cohort) -> FloatArray:
    return cohort.labels[:, None].astype(float)
