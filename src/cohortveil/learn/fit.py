"""From a cohort and a recipe to a model."""

from dataclasses import replace

from cohortveil.data.cohort import Cohort
from cohortveil.errors import InputError
from cohortveil.learn.families.descent import plan_for
from cohortveil.learn.families.registry import FAMILIES
from cohortveil.learn.model import Model
from cohortveil.learn.recipe import DescentRecipe, Recipe
from cohortveil.learn.sgd.plan import TrainingPlan
from cohortveil.privacy.noise import Randomness
from cohortveil.settings import Unit


def fit(
    cohort: Cohort, recipe: Recipe, unit: Unit, seed: int | None, plan: TrainingPlan | None = None
) -> Model:
    """Train on all of the cohort's rows.

    With no seed, sampling and noise are secret. With one they repeat exactly, and a private
    model cannot be saved, since whoever knew the seed could remove the noise.
    """
    _refuse_empty(cohort)
    model = FAMILIES[recipe.kind].fit(cohort, recipe, unit, Randomness(seed), plan)
    return replace(model, seeded=seed is not None)


def secret_plan(
    cohort: Cohort, recipe: Recipe, unit: Unit, ledger_delta: float | None
) -> TrainingPlan | None:
    """A private recipe's plan, so that its guarantee can be weighed before `fit` spends it."""
    _refuse_empty(cohort)
    if isinstance(recipe, DescentRecipe) and recipe.private:
        return plan_for(cohort, recipe, unit, Randomness(None), ledger_delta)
    return None


def _refuse_empty(cohort: Cohort) -> None:
    if cohort.outcome is None:
        raise InputError("A model needs an [outcome].")
    if not cohort.inputs:
        raise InputError("A model needs at least one quasi, sensitive or feature column.")
    if not len(cohort):
        raise InputError("There are no records to train on.")
