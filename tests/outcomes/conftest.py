import numpy as np
import polars as pl
import pytest

import cohortveil
from cohortveil.data.load import load_cohort

OUTCOMES = {
    "binary": {"column": "died"},
    "classes": {"column": "grade", "type": "classes"},
    "number": {"column": "days", "type": "number"},
    "survival": {"column": "died", "type": "survival", "time": "years", "horizons": [2, 5]},
}
NUMBER = {"role": "feature", "type": "number"}
COLUMNS = {
    "sex": {"role": "quasi"},
    "age": {"role": "quasi", "type": "age"},
    "marker": NUMBER,
    "noise": NUMBER,
}
every_outcome = pytest.mark.parametrize("kind", OUTCOMES)


def stays(size=4000, seed=0):
    """Men, the old and those with a high marker fare worse. Men's hazard ratio is 2."""
    random = np.random.default_rng(seed)
    patients = random.integers(0, 2 * size, size)
    is_man, ages, marker = patients % 2 == 1, 30 + patients % 55, random.normal(size=size)
    logits = np.log(2) * is_man + (ages - 57) / 25 + 0.6 * marker
    times, ends = random.exponential(12 * np.exp(-logits)), random.uniform(1, 12, size)
    grades = np.digitize(logits + random.logistic(size=size), [0, 1.5])
    return pl.DataFrame(
        {
            "patient": patients,
            "sex": np.where(is_man, "M", "F"),
            "age": ages,
            "marker": marker.round(2),
            "noise": random.normal(size=size).round(2),
            "died": (times <= ends).astype(int),
            "years": np.minimum(times, ends).round(2),
            "grade": np.array(["Mild", "Moderate", "Severe"])[grades],
            "days": np.exp(1.2 + 0.4 * logits + 0.5 * random.normal(size=size)).round(1),
        }
    )


def study(kind, outcome=None, **tables):
    return {
        "study": {"bootstrap": 100, "runs": 2},
        "data": {"patient": "patient"},
        "columns": COLUMNS,
        "outcome": OUTCOMES[kind] | (outcome or {}),
    } | tables


def cohort_of(kind, table, outcome=None):
    settings = cohortveil.load_study(study(kind, outcome))
    return load_cohort(settings.data, settings.columns, settings.outcome, table)


@pytest.fixture(scope="session")
def table():
    return stays()
