"""What the families that learn by gradient descent share: encoding, plan and calibration."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from cohortveil.arrays import IntArray
from cohortveil.data.cohort import Cohort
from cohortveil.learn.features.design import Design, Examples
from cohortveil.learn.features.encoding import Encoding, learn_encoding
from cohortveil.learn.model import Model, inputs_of
from cohortveil.learn.recipe import DescentRecipe
from cohortveil.learn.sgd.calibration import calibrate
from cohortveil.learn.sgd.optimizer import Tuning
from cohortveil.learn.sgd.plan import TrainingPlan, plan_training
from cohortveil.learn.sgd.tuning import tune
from cohortveil.outcomes.task import Truth
from cohortveil.privacy.guarantee import Guarantee
from cohortveil.privacy.noise import Randomness
from cohortveil.settings import Unit

Descend = Callable[[Examples, TrainingPlan, Tuning, Encoding], Any]
"""Trains a `Scorer` that also has `logits(design)`."""


def fit_by_descent(
    cohort: Cohort,
    recipe: DescentRecipe,
    unit: Unit,
    randomness: Randomness,
    plan: TrainingPlan | None,
    descend: Descend,
) -> Model:
    plan, owners = plan or plan_for(cohort, recipe, unit, randomness), _owners(cohort, unit)
    guarantee = guarantee_of(plan, cohort)
    encoding = learn_encoding(cohort, owners, plan.units, plan.encoding, randomness)
    design, tuning = Design.of(encoding.layout, cohort), tune(recipe, plan, encoding)
    truth, head = Truth.of(cohort), encoding.head
    started = time.perf_counter()
    examples = Examples.grouped(design, head.targets(truth), owners, head.loss, head.outputs)
    scorer = descend(examples, plan, tuning, encoding)
    pace = (time.perf_counter() - started) / plan.steps
    is_needed = head.is_always_calibrated and not recipe.private and recipe.calibrate is None
    if plan.calibration or recipe.calibrate or is_needed:
        head = calibrate(scorer.logits(design), truth, owners, plan, encoding, randomness)
    if not recipe.private:
        head = head.rebased(partial(scorer.logits, design), truth)
    inputs = inputs_of(cohort)
    return Model(recipe, unit, inputs, encoding.layout, scorer, head, guarantee, tuning, pace)


def plan_for(
    cohort: Cohort,
    recipe: DescentRecipe,
    unit: Unit,
    randomness: Randomness,
    delta: float | None = None,
) -> TrainingPlan:
    units = np.count_nonzero(np.bincount(_owners(cohort, unit)))
    numbers = sum(cohort.fields[name].numbers is not None for name in cohort.inputs)
    return plan_training(recipe, int(units), unit, len(cohort.inputs), randomness, delta, numbers)


def guarantee_of(plan: TrainingPlan, cohort: Cohort) -> Guarantee | None:
    guarantee, has_ids = plan.guarantee(), cohort.patient_column is not None
    return guarantee and guarantee.model_copy(update={"by_patient_id": has_ids})


def _owners(cohort: Cohort, unit: Unit) -> IntArray:
    return cohort.patients if unit == "patient" else np.arange(len(cohort))
