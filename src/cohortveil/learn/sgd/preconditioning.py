"""Private linear training in phases, which spends the clipping norm on the features that matter.

Noise is the same for every weight, and in proportion to the norm of all features. So numbers are
centred first, and after each phase features are rescaled by their noisy weights: a soft form of
feature selection (Asi et al., 2021). The phases are the plan's own steps, and cost nothing more.
"""

import math
from dataclasses import replace

import numpy as np
from scipy import sparse

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.learn.features.design import Design, Examples
from cohortveil.learn.features.encoding import Encoding
from cohortveil.learn.recipe import DescentRecipe
from cohortveil.learn.sgd.linear import clipped_total
from cohortveil.learn.sgd.network import Layer, Network, train_network
from cohortveil.learn.sgd.optimizer import Tuning
from cohortveil.learn.sgd.plan import TrainingPlan
from cohortveil.privacy.noise import Randomness

_PHASES = (0.06, 0.16, 0.16, 0.16, 0.46)
"""Shares of the steps. The first finds the means."""
_NOISY = 0.009
_NOISE_FLOOR, _MOST_ENERGY = 0.15, 6.0
WIDER_CLIP = 1.3
"""Of the default, since the features that matter are largest in the rare positive records."""


class _MeanLearner:
    def __init__(self, examples: Examples) -> None:
        sums = np.add.reduceat(examples.design.dense, examples.starts[:-1], dtype=np.float64)
        self._own, self.units = sums / np.diff(examples.starts)[:, None], examples.units
        self.parameters = np.zeros(sums.shape[1], np.float32)

    def gradient_sum(self, batch: IntArray, clip: float | None) -> FloatArray:
        return -clipped_total(self._own[batch], np.arange(len(batch) + 1), clip or math.inf)


def is_phased(recipe: DescentRecipe, plan: TrainingPlan, encoding: Encoding) -> bool:
    """Whether the cohort is small for its number of features. If not, phases only slow descent."""
    if recipe.kind != "logistic" or recipe.hand_tuned or plan.steps < 50:
        return False
    noise = plan.noise / (plan.expected_batch * math.sqrt(plan.steps))
    return bool(encoding.energies.any()) and encoding.energy * noise > _NOISY


def train_in_phases(
    examples: Examples,
    plan: TrainingPlan,
    tuning: Tuning,
    encoding: Encoding,
    randomness: Randomness,
) -> Network:
    design, energies, done = examples.design, encoding.energies, 0
    split, (centring, *phases) = design.dense.shape[1], plan.in_phases(_PHASES)
    means = _means(examples, centring, float(energies[:split].sum()), randomness)
    weights: FloatArray = np.zeros((design.width, examples.outputs))
    bias = np.array(tuning.first_logits)
    scales = np.ones(design.width, np.float32)
    for phase in phases:
        indicators = design.sparse
        values = indicators.data * scales[split:][indicators.indices]
        indicators = sparse.csr_array(
            (values, indicators.indices, indicators.indptr), indicators.shape
        )
        scaled = replace(
            examples, design=Design((design.dense - means) * scales[:split], indicators)
        )
        averaged = tuning.average * plan.steps / phase.steps if phase is phases[-1] else 0
        own = replace(tuning, first_logits=tuple(bias), average=min(averaged, 1))
        network = train_network(scaled, (), phase, own, randomness, weights / scales[:, None])
        weights, bias = network.layers[0].weights * scales[:, None], network.layers[0].bias
        done += phase.steps
        noise = tuning.learning_rate / (1 - tuning.momentum) * plan.noise * (tuning.clip or 0)
        floor = _NOISE_FLOOR * done * (noise / plan.expected_batch) ** 2
        scales = _scales(np.sqrt(np.mean(weights**2, axis=1) + floor), energies)
    return Network((Layer(weights.astype(np.float32), bias - means @ weights[:split]),))


def _means(
    examples: Examples, plan: TrainingPlan, energy: float, randomness: Randomness
) -> FloatArray:
    """Of the dense features, which their noisy histograms have left a little off centre."""
    learner, clip = _MeanLearner(examples), 1.2 * math.sqrt(energy)
    if not (clip and plan.steps):
        return learner.parameters
    plan.descend(learner, Tuning(1 / plan.steps, clip), randomness)
    noise = len(learner.parameters) * (plan.noise * clip / plan.expected_batch) ** 2 / plan.steps
    return learner.parameters * np.float32(max(1 - noise / (learner.parameters**2).sum(), 0))


def _scales(sizes: FloatArray, energies: FloatArray) -> FloatArray:
    """Each feature's energy follows its weight, and their sum stays as it was."""
    for _ in range(2):
        sizes = np.minimum(sizes * energies.sum() / (sizes @ energies), _MOST_ENERGY)
    return np.sqrt(sizes).astype(np.float32)
