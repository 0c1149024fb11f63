"""Small cohorts with a known signal."""

import numpy as np
import polars as pl

from cohortveil.data.load import load_cohort
from cohortveil.data.schema import Column, Source
from cohortveil.learn.recipe import recipe_of
from cohortveil.learn.sgd.plan import plan_training
from cohortveil.outcomes.binary import Binary
from cohortveil.privacy.noise import Randomness

COLUMNS = {
    "age": {"type": "age"},
    "lab": {"type": "number"},
    "ward": {"type": "category"},
    "code": {"type": "icd10"},
}


def records(patients=3000, seed=0, visits=0.5):
    random = np.random.default_rng(seed)
    patient = np.repeat(np.arange(patients), 1 + random.poisson(visits, patients))
    count = len(patient)
    age = random.integers(20, 89, patients)[patient]
    lab = random.normal(7.4, 0.08, count).round(2)
    ward = random.integers(0, 4, count)
    logit = -1.8 + 0.03 * (age - 55) - 9 * (lab - 7.4) + 1.2 * (ward == 1)
    return pl.DataFrame(
        {
            "patient": patient,
            "age": age,
            "lab": np.where(random.random(count) < 0.2, np.nan, lab),
            "ward": np.array(["Medical", "ICU", "Surgical", "Day"])[ward],
            "code": random.choice(["E11.9", "E11.4", "I10", "J18.9", "I21.0"], count),
            "died": (random.random(count) < 1 / (1 + np.exp(-logit))).astype(int),
        }
    )


def cohort_of(table, **overrides):
    columns = {
        name: Column(role="feature", **given) for name, given in (COLUMNS | overrides).items()
    }
    return load_cohort(Source(patient="patient"), columns, Binary(column="died"), table)


def recipe_with(**settings):
    return recipe_of(settings)


def planned(recipe, units, unit, inputs=1, seed=0):
    return plan_training(recipe, units, unit, inputs, Randomness(seed))
