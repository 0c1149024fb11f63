"""Small cohorts whose losses are known, because the test chooses whom k removes."""

import numpy as np
import polars as pl

import cohortveil

COLUMNS = {
    "town": {"role": "quasi"},
    "sex": {"role": "quasi"},
    "race": {"role": "quasi"},
    "age": {"role": "quasi", "type": "age"},
    "sodium": {"role": "feature", "type": "number"},
}
UNUSUAL = (pl.int_range(pl.len()) % 9 == 0) & ((pl.col("died") == 1) | (pl.col("age") < 60))


def cohort(patients=3_000, seed=0, most_records=1):
    random = np.random.default_rng(seed)
    people = pl.DataFrame(
        {
            "patient": [f"P{n}" for n in range(patients)],
            "town": "Leeds",
            "sex": random.choice(["F", "M"], patients),
            "race": random.choice(["White", "Black", "Asian"], patients, p=[0.6, 0.25, 0.15]),
            "age": random.integers(40, 80, patients),
        }
    )
    table = people[np.repeat(np.arange(patients), random.integers(1, most_records + 1, patients))]
    sodium = random.integers(125, 150, table.height)
    odds = -5.5 + 0.05 * table["age"] + 0.4 * (table["sex"] == "M") + 0.06 * (sodium - 135)
    died = odds.to_numpy() + random.logistic(size=table.height) > 0
    return table.with_columns(sodium=sodium, died=died.astype(int))


def isolating(table, chosen):
    """The chosen records get a town of their own."""
    return table.with_columns(town=pl.when(chosen).then("T" + pl.col("patient")).otherwise("town"))


def study(strategy, columns=COLUMNS, **more):
    return {
        "data": {"patient": "patient"},
        "columns": columns,
        "outcome": {"column": "died"},
        "strategies": {"tried": strategy},
        **more,
    }


def released(table, strategy, columns=COLUMNS, out=None, **more):
    return cohortveil.deidentify(study(strategy, columns, **more), table, out)


def one(results, metric, **wanted):
    (row,) = results.select(analysis="fidelity", metric=metric, **wanted)
    return row
