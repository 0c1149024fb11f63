"""Logistic regression and the MLP: one ReLU network, trained one way with or without privacy."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.data.cohort import Cohort
from cohortveil.learn.contents import Search
from cohortveil.learn.features.design import Block, Design, DesignRows, Examples
from cohortveil.learn.features.layout import MatrixLayout
from cohortveil.learn.sgd import clipping
from cohortveil.learn.sgd.linear import LinearLearner
from cohortveil.learn.sgd.optimizer import Tuning
from cohortveil.learn.sgd.plan import TrainingPlan
from cohortveil.learn.sgd.products import add_sparse_gradient, add_sparse_product, aligned_zeros
from cohortveil.outcomes.losses import SOFTMAX, derivatives
from cohortveil.privacy.noise import Randomness

_ROWS_AT_ONCE, _LONGEST_UNIT = 4096, 256


class Layer(NamedTuple):
    weights: FloatArray
    """Inputs by outputs. In the first layer, dense inputs come before sparse ones."""
    bias: FloatArray


@dataclass(frozen=True, eq=False)
class Network:
    """Layers with ReLU between them. With one layer it is logistic regression."""

    layers: tuple[Layer, ...]

    def logits(self, design: Design) -> FloatArray:
        pieces = (self.forward(rows)[1] for rows in design.pieces(_ROWS_AT_ONCE))
        return np.concatenate([np.empty((0, len(self.layers[-1].bias))), *pieces])

    def score(self, layout: MatrixLayout, cohort: Cohort) -> FloatArray:
        return self.logits(Design.of(layout, cohort))

    def inspect(self, layout: MatrixLayout, members: Cohort, search: Search) -> None:
        """Weights are sums of gradients, and hold no row."""

    def forward(
        self, rows: DesignRows, room: FloatArray | None = None
    ) -> tuple[list[FloatArray], FloatArray]:
        """Each layer's dense inputs, and the logits. `room` takes the first layer's outputs."""
        first, split = self.layers[0], rows.dense.shape[1]
        inputs = [rows.dense]
        outputs = np.dot(rows.dense, first.weights[:split], room)
        add_sparse_product(outputs, rows.entries, first.weights[split:])
        for below, layer in itertools.pairwise(self.layers):
            clipping.activate(outputs, below.bias)
            inputs.append(outputs)
            outputs = np.dot(outputs, layer.weights)
        outputs += self.layers[-1].bias
        return inputs, outputs


class NetworkLearner:
    """Clipped gradient sums by ghost clipping (Li et al., 2022)."""

    def __init__(self, examples: Examples, hidden: Sequence[int], randomness: Randomness) -> None:
        design = examples.design
        shapes = list(itertools.pairwise([design.width, *hidden, examples.outputs]))
        self.units = examples.units
        self.parameters = aligned_zeros(sum((i + 1) * o for i, o in shapes)).ravel()
        self.network = network_in(self.parameters, examples, hidden)
        self._examples = examples
        longest = int(np.diff(examples.starts).max(initial=0))
        self._has_long_units = longest > _LONGEST_UNIT
        rooms = (aligned_zeros(max(longest, _ROWS_AT_ONCE), shapes[0][1]) for _ in range(2))
        self._first_outputs, self._first_errors = rooms
        self._gradient = aligned_zeros(len(self.parameters)).ravel()
        self._layer_gradients = network_in(self._gradient, examples, hidden).layers
        self._scratch = aligned_zeros(design.sparse.shape[1], shapes[0][1])
        self._ones = np.ones(len(design), np.float32)
        for weights, _ in self.network.layers if hidden else ():
            uniform = randomness.uniform(weights.size).reshape(weights.shape)
            weights[:] = (2 * uniform - 1) * np.sqrt(6 / sum(weights.shape))

    def gradient_sum(self, batch: IntArray, clip: float | None) -> FloatArray:
        """Blocks stay in the cache, and adding them in float64 keeps rounding far below `clip`."""
        total: FloatArray | float = 0.0
        if self._has_long_units and clip is not None:
            is_long = np.diff(self._examples.starts)[batch] > _LONGEST_UNIT
            total = sum((self._clipped_alone(unit, clip) for unit in batch[is_long]), total)
            batch = batch[~is_long]
        for block in self._examples.blocks(batch, _ROWS_AT_ONCE):
            if len(block.starts) - 1 == len(batch) and isinstance(total, float):
                return self._block_sum(block, clip)
            total = np.add(total, self._block_sum(block, clip), dtype=np.float64)
        return total + np.zeros(len(self.parameters))

    def _clipped_alone(self, unit: int, clip: float) -> FloatArray:
        """Over many records, float32 sums drift from their norms. So clip the sum itself."""
        (block,) = self._examples.blocks(np.array([unit]), _ROWS_AT_ONCE)
        own = self._block_sum(block, None).astype(np.float64)
        norm = np.linalg.norm(own) * (1 + 1e-9)
        return own * clip / max(clip, norm) if np.isfinite(norm) else np.zeros_like(own)

    def _block_sum(self, block: Block, clip: float | None) -> FloatArray:
        inputs, logits = self.network.forward(block.rows, self._first_outputs[: len(block.targets)])
        errors = self._errors(inputs, logits, block.targets)
        if clip is not None:
            factors = self._clipping_factors(block, inputs, errors, clip)
            for layer_errors in errors:
                clipping.scale_rows(layer_errors, factors)
        for gradient, below, above in zip(self._layer_gradients, inputs, errors, strict=True):
            np.dot(below.T, above, out=gradient.weights[: below.shape[1]])
            np.dot(self._ones[: len(above)], above, out=gradient.bias)
        sparse_gradient = self._layer_gradients[0].weights[inputs[0].shape[1] :]
        sparse_gradient.fill(0)
        add_sparse_gradient(sparse_gradient, block.rows.entries, errors[0], 0, len(logits))
        return self._gradient

    def _errors(
        self, inputs: list[FloatArray], logits: FloatArray, targets: FloatArray
    ) -> list[FloatArray]:
        """The derivative of each record's loss at each layer's outputs."""
        errors = [derivatives(self._examples.loss, logits, targets)]
        for layer, activations in zip(self.network.layers[:0:-1], inputs[:0:-1], strict=True):
            room = self._first_errors[: len(logits)] if activations is inputs[1] else None
            errors.insert(0, np.dot(errors[0], layer.weights.T, room))
            clipping.keep_active(errors[0], activations)
        return errors

    def _clipping_factors(
        self, block: Block, inputs: list[FloatArray], errors: list[FloatArray], clip: float
    ) -> FloatArray:
        entries, starts = block.rows.entries, block.starts
        record_squares = clipping.sparse_record_squares(entries, errors[0])
        for below, above in zip(inputs, errors, strict=True):
            clipping.add_record_squares(record_squares, below, above)
        unit_squares = np.zeros(len(starts) - 1)
        if len(unit_squares) < len(record_squares):
            for below, above in zip(inputs, errors, strict=True):
                clipping.add_unit_squares(unit_squares, starts, below, above)
            clipping.add_sparse_unit_squares(
                unit_squares, starts, entries, errors[0], self._scratch
            )
        return clipping.clipping_factors(record_squares, unit_squares, starts, clip)


def train_network(
    examples: Examples,
    hidden: Sequence[int],
    plan: TrainingPlan,
    tuning: Tuning,
    randomness: Randomness,
    first_weights: FloatArray | None = None,
) -> Network:
    is_simple = not hidden and examples.loss != SOFTMAX
    learner = LinearLearner(examples) if is_simple else NetworkLearner(examples, hidden, randomness)
    learner.parameters[-examples.outputs :] = tuning.first_logits
    if first_weights is not None:
        learner.parameters[: first_weights.size] = first_weights.ravel()
    plan.descend(learner, tuning, randomness)
    return network_in(learner.parameters, examples, hidden)


def network_in(flat: FloatArray, examples: Examples, hidden: Sequence[int]) -> Network:
    """Its layers are views of one flat array."""
    layers = []
    for inputs, outputs in itertools.pairwise([examples.design.width, *hidden, examples.outputs]):
        weights, bias, flat = np.split(flat, [inputs * outputs, (inputs + 1) * outputs])
        layers.append(Layer(weights.reshape(inputs, outputs), bias))
    return Network(tuple(layers))
