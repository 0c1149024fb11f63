"""Shrinking the categorical columns whose private weights are mostly noise.

This reads only the noisy weights and the encoding, so it costs no privacy.
"""

import numpy as np

from cohortveil.learn.features.encoding import Encoding
from cohortveil.learn.sgd.network import Layer, Network
from cohortveil.learn.sgd.optimizer import Tuning
from cohortveil.learn.sgd.plan import TrainingPlan

_CURVATURE_LEFT_BY_CLIPPING = 0.5
_PRIOR_SIGNAL_TO_NOISE = 4.0
_LEAST_FACTOR = 0.1


def shrunk(network: Network, plan: TrainingPlan, tuning: Tuning, encoding: Encoding) -> Network:
    """The James-Stein estimate of a logistic regression's weights, one vocabulary at a time.

    The noise in a weight is taken from gradient flow on a quadratic with that weight alone.
    """
    ((weights, bias),) = network.layers
    weights, bias = weights.copy(), bias.copy()
    used = 1 - 0.7 * tuning.average
    duration = used * plan.steps * tuning.learning_rate / (1 - tuning.momentum)
    privacy_noise = (plan.noise * (tuning.clip or 0) / plan.expected_batch) ** 2 / used / plan.steps
    outcome_variance = _CURVATURE_LEFT_BY_CLIPPING * encoding.start.variance * encoding.mean_records
    start = sum(len(transform.blank) for transform in encoding.layout.transforms)
    for vocabulary in encoding.layout.vocabularies:
        shares = np.array(vocabulary.shares)
        own, heights = weights[start : start + len(shares)], np.array(vocabulary.heights)
        start += len(shares)
        curvature = np.maximum(outcome_variance * shares * heights**2, 1e-9)
        gradient_noise = privacy_noise + _CURVATURE_LEFT_BY_CLIPPING * curvature / plan.units
        noise = gradient_noise * (np.expm1(-duration * curvature) / curvature) ** 2
        signal_to_noise = (np.sum(own**2 / noise[:, None]) + _PRIOR_SIGNAL_TO_NOISE) / (
            own.size + 1
        )
        factor = max(1 - 1.2 / signal_to_noise, _LEAST_FACTOR)
        bias += (1 - factor) * (shares * heights) @ own
        own *= factor
    return Network((Layer(weights, bias),))
