"""Logistic regression and the MLP."""

from typing import Any

import numpy as np

from cohortveil.data.cohort import Cohort
from cohortveil.learn.families.descent import fit_by_descent
from cohortveil.learn.families.onnx_graph import Graph, key_position, number_input
from cohortveil.learn.features.design import Examples
from cohortveil.learn.features.encoding import Encoding
from cohortveil.learn.features.layout import MatrixLayout
from cohortveil.learn.model import Model
from cohortveil.learn.recipe import DescentRecipe
from cohortveil.learn.sgd.network import Layer, Network, train_network
from cohortveil.learn.sgd.optimizer import Tuning
from cohortveil.learn.sgd.plan import TrainingPlan
from cohortveil.learn.sgd.preconditioning import is_phased, train_in_phases
from cohortveil.learn.sgd.shrinkage import shrunk
from cohortveil.privacy.noise import Randomness
from cohortveil.settings import Unit


def fit(
    cohort: Cohort,
    recipe: DescentRecipe,
    unit: Unit,
    randomness: Randomness,
    plan: TrainingPlan | None,
) -> Model:
    def descend(examples: Examples, plan: TrainingPlan, tuning: Tuning, encoding: Encoding) -> Any:
        if is_phased(recipe, plan, encoding):
            network = train_in_phases(examples, plan, tuning, encoding, randomness)
        else:
            network = train_network(examples, recipe.layers, plan, tuning, randomness)
        shrinks = recipe.private and not recipe.layers and not recipe.hand_tuned
        return shrunk(network, plan, tuning, encoding) if shrinks else network

    return fit_by_descent(cohort, recipe, unit, randomness, plan, descend)


def to_tensors(network: Network) -> dict[str, Any]:
    layers = enumerate(layer._asdict() for layer in network.layers)
    return {f"{depth}.{name}": array for depth, layer in layers for name, array in layer.items()}


def from_tensors(
    recipe: DescentRecipe, layout: MatrixLayout, outputs: int, tensors: dict[str, Any]
) -> Network:
    """Kernels don't test their indices, so layers from a file must be seen to fit."""
    layers, inputs = [], layout.width
    for depth in range(len(tensors) // 2):
        weights, bias = tensors[f"{depth}.weights"], tensors[f"{depth}.bias"]
        is_float32 = weights.dtype == bias.dtype == np.float32
        if weights.shape != (inputs, *bias.shape) or bias.ndim != 1 or not is_float32:
            raise ValueError("the layers do not fit together")
        layers.append(Layer(weights, bias))
        inputs = len(bias)
    if inputs != outputs or not layers:
        raise ValueError("the network does not end in its outputs")
    return Network(tuple(layers))


def to_onnx(graph: Graph, model: Model, network: Network) -> str:
    weights, bias = network.layers[0]
    total: Any = bias
    for transform in model.layout.transforms:
        rows, weights = np.split(weights, [len(transform.blank)])
        numbers, blank = number_input(graph, model, transform)
        # A piecewise linear function is a sum of ramps, one between each pair of knots.
        knots = np.array([*transform.knots, 2 * abs(transform.knots[-1]) + 1])
        heights = np.reshape(transform.heights, (len(rows), len(transform.knots))).T @ rows
        slopes = np.diff(heights, axis=0, append=heights[-1:]) / np.diff(knots)[:, None]
        ramps = graph.add("Min", graph.add("Max", numbers, knots[:-1]), knots[1:])
        risen = graph.add("MatMul", graph.add("Sub", ramps, knots[:-1]), slopes)
        known = graph.add("Add", risen, heights[0])
        total = graph.add(
            "Add", total, graph.add("Where", blank, np.dot(transform.blank, rows), known)
        )
    for vocabulary in model.layout.vocabularies:
        rows, weights = np.split(weights, [len(vocabulary.keys)])
        table = np.vstack([np.array(vocabulary.heights)[:, None] * rows, np.zeros(len(bias))])
        total = graph.add("Add", total, graph.add("Gather", table, key_position(graph, vocabulary)))
    for weights, bias in network.layers[1:]:
        total = graph.add("Add", graph.add("MatMul", graph.add("Relu", total), weights), bias)
    return str(total)
