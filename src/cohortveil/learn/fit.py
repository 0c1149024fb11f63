"""From a cohort and a recipe to a model."""

import time
from dataclasses import dataclass

import numpy as np

from cohortveil.arrays import BoolArray, IntArray
from cohortveil.data.cohort import Cohort
from cohortveil.errors import InputError
from cohortveil.learn.families.boosting import train_ensemble
from cohortveil.learn.families.pytorch import TorchModel, train_module
from cohortveil.learn.features.design import Design
from cohortveil.learn.features.encoding import Encoding, learn_encoding
from cohortveil.learn.features.layout import MatrixLayout
from cohortveil.learn.model import Input, Model
from cohortveil.learn.recipe import Recipe
from cohortveil.learn.sgd.calibration import Calibration, calibrate
from cohortveil.learn.sgd.network import Network, train_network
from cohortveil.learn.sgd.optimizer import Tuning
from cohortveil.learn.sgd.plan import TrainingPlan, plan_training
from cohortveil.learn.sgd.shrinkage import shrunk
from cohortveil.learn.sgd.tuning import tune
from cohortveil.privacy.guarantee import Guarantee
from cohortveil.privacy.noise import Randomness
from cohortveil.settings import Unit


@dataclass(frozen=True, eq=False)
class Training:
    """Everything that gradient descent starts from. The encoding is already paid for."""

    plan: TrainingPlan
    tuning: Tuning
    encoding: Encoding
    design: Design
    labels: BoolArray
    owners: IntArray


def fit(cohort: Cohort, recipe: Recipe, unit: Unit, seed: int | None) -> Model:
    """Train on all of the cohort's rows.

    With no seed, sampling and noise are secret. With one they repeat exactly, and a private
    model cannot be saved, since whoever knew the seed could remove the noise.
    """
    _refuse_empty(cohort)
    randomness = Randomness(seed)
    inputs = {name: Input.of(cohort.fields[name]) for name in cohort.inputs}
    if recipe.grows_trees:
        layout = MatrixLayout.of(cohort, group_codes=False)
        matrix = layout.ordinal(cohort)
        ensemble = train_ensemble(matrix, cohort.labels, cohort.patients, recipe, randomness)
        return Model(recipe, unit, inputs, layout, ensemble, Calibration(), seeded=seed is not None)

    training = prepare(cohort, recipe, unit, randomness)
    plan, started = training.plan, time.perf_counter()
    scorer = _descend(training, recipe, randomness)
    seconds = time.perf_counter() - started
    calibration = Calibration()
    if plan.calibration or recipe.calibrate:
        logits = scorer.logits(training.design)
        calibration = calibrate(
            logits, training.labels, training.owners, plan, training.encoding, randomness
        )
    return Model(
        recipe,
        unit,
        inputs,
        training.encoding.layout,
        scorer,
        calibration,
        guarantee=plan.guarantee() if recipe.private else None,
        tuning=training.tuning,
        plan=plan,
        seconds_per_step=seconds / plan.steps,
        seeded=seed is not None,
    )


def planned_guarantee(recipe: Recipe, cohort: Cohort, unit: Unit) -> Guarantee | None:
    """The guarantee that `fit` will give on these rows, without training."""
    _refuse_empty(cohort)
    return _plan(cohort, recipe, unit).guarantee() if recipe.private else None


def prepare(cohort: Cohort, recipe: Recipe, unit: Unit, randomness: Randomness) -> Training:
    plan, owners = _plan(cohort, recipe, unit), _owners(cohort, unit)
    encoding = learn_encoding(cohort, owners, plan.encoding, randomness)
    design = Design.of(encoding.layout, cohort)
    return Training(plan, tune(recipe, plan, encoding), encoding, design, cohort.labels, owners)


def _descend(training: Training, recipe: Recipe, randomness: Randomness) -> Network | TorchModel:
    records = training.design, training.labels, training.owners
    if recipe.kind == "torch":
        return train_module(*records, recipe, training.plan, training.tuning, randomness)
    network = train_network(*records, recipe.layers, training.plan, training.tuning, randomness)
    if recipe.private and recipe.kind == "logistic" and not recipe.hand_tuned:
        return shrunk(network, training.plan, training.tuning, training.encoding)
    return network


def _plan(cohort: Cohort, recipe: Recipe, unit: Unit) -> TrainingPlan:
    units = np.count_nonzero(np.bincount(_owners(cohort, unit)))
    return plan_training(recipe, int(units), unit, len(cohort.inputs))


def _owners(cohort: Cohort, unit: Unit) -> IntArray:
    return cohort.patients if unit == "patient" else np.arange(len(cohort))


def _refuse_empty(cohort: Cohort) -> None:
    if cohort.outcome is None:
        raise InputError("A model needs an [outcome].")
    if not cohort.inputs:
        raise InputError("A model needs at least one quasi, sensitive or feature column.")
    if not len(cohort):
        raise InputError("There are no records to train on.")
