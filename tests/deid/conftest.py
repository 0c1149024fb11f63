from collections import Counter
from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest

import cohortveil

HIERARCHIES = {
    name: {
        f"{name}{leaf}": (f"{name}{leaf}", *(f"{name}/{w}/{leaf // w}" for w in widths), "*")
        for leaf in range(leaves)
    }
    for name, leaves, widths in (("a", 8, (2, 4)), ("b", 6, (3,)), ("c", 2, ()))
}
PARENTS = {1: "low", 2: "low", 3: "high", 4: "high"}
CRITERIA = [
    {},
    {"l_diversity": {"l": 3, "kind": "distinct"}},
    {"l_diversity": {"l": 2, "kind": "entropy"}},
    {"l_diversity": {"l": 2, "kind": "recursive", "c": 3}},
    {"t_closeness": {"t": 0.25, "distance": "equal"}},
    {"t_closeness": {"t": 0.15, "distance": "ordered"}},
    {"t_closeness": {"t": 0.2, "distance": "hierarchical"}},
]


@dataclass
class Example:
    """A random table with small hierarchies. `row` lets a test trace each released record."""

    rows: list
    study: dict

    def deidentify(self, strategy, **tables):
        study = self.study | {"strategies": {"only": strategy}} | tables
        return cohortveil.deidentify(study, pl.DataFrame(self.rows))

    def traced(self, results):
        """The released rows, each with its true patient."""
        return [
            row | {"patient": self.rows[row["row"]]["patient"]}
            for row in results.table.iter_rows(named=True)
        ]


@pytest.fixture(scope="session")
def example(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hierarchies")
    files = HIERARCHIES | {"s": {it: (str(it), parent, "*") for it, parent in PARENTS.items()}}
    for name, hierarchy in files.items():
        (folder / name).write_text("\n".join(map(";".join, hierarchy.values())))
    columns = {name: {"role": "quasi", "hierarchy": folder / name} for name in HIERARCHIES}
    columns["s"] = {"role": "sensitive", "type": "number", "hierarchy": folder / "s"}
    columns["row"] = {"role": "feature", "type": "number"}

    def draw(seed, records=90):
        """With an even seed patients return, and mostly keep their values."""
        random = np.random.default_rng(seed)
        choices = {name: list(values) for name, values in files.items()}
        chances = {name: random.dirichlet([3] * len(it)) for name, it in choices.items()}
        rows, latest = [], {}
        for row in range(records):
            patient = int(random.integers(records // 2)) if seed % 2 == 0 else row
            values = {
                name: random.choice(it, p=chances[name]).item() for name, it in choices.items()
            }
            values |= {
                name: it for name, it in latest.get(patient, {}).items() if random.random() < 0.6
            }
            latest[patient] = values
            rows.append(values | {"patient": patient, "row": row})
        assert len(Counter(row["s"] for row in rows)) > 2
        return Example(
            rows, {"columns": columns, "data": {} if seed % 2 else {"patient": "patient"}}
        )

    return draw


def figure(results, metric, **wanted):
    """The value of the one row about the last strategy that matches."""
    wanted = {"strategy": results.verdicts[-1].strategy, "method": None, "group": "all"} | wanted
    (row,) = results.select(metric=metric, **wanted)
    return row.value


def release(data, columns, strategy=None, out=None, **tables):
    """`deidentify` in short: a column is a type or its settings, and quasi by default."""
    columns = {
        name: {"role": "quasi"} | ({"type": given} if isinstance(given, str) else given)
        for name, given in columns.items()
    }
    data = pl.DataFrame(data) if isinstance(data, dict) else data
    patient = {"patient": "patient"} if "patient" in getattr(data, "columns", ()) else {}
    options = {key: tables.pop(key) for key in ("format", "engine") if key in tables}
    study = {"data": patient, "columns": columns, "strategies": {"only": strategy or {}}} | tables
    return cohortveil.deidentify(study, data, out, **options)
