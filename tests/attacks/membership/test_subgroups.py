import numpy as np
import polars as pl
import pytest

from cohortveil.attacks.membership.subgroups import subgroups
from cohortveil.attacks.settings import AttackSettings
from cohortveil.data.load import load_cohort
from cohortveil.data.schema import Column, Source
from cohortveil.errors import InputError
from cohortveil.outcomes.binary import Binary


def groups_of(values, column, patients=None, named=()):
    count = len(values)
    table = pl.DataFrame(
        {"id": patients or range(count), "x": values, "died": np.arange(count) % 2}
    )
    cohort = load_cohort(Source(patient="id"), {"x": column}, Binary(column="died"), table)
    groups = subgroups(cohort, AttackSettings(subgroups=named))
    return {group.name: len(group.rows) for group in groups}


@pytest.mark.parametrize(
    ("kind", "values", "expected"),
    [
        ("age", [str(age) for age in range(80, 100)], {"80-89": 20, "90+": 20}),
        ("date", [f"2019-07-{day}" for day in range(10, 30)], {"2019": 40}),
        ("zip", [f"021{end}" for end in range(10, 30)], {"021": 40}),
        ("icd10", [f"E11.{end}" for end in range(10)], {"E11": 20}),
        ("category", ["a", None] * 6, {"a": 12, "(missing)": 12}),
        ("number", ["0", "1"] * 6, {"0": 12, "1": 12}),
        (
            "number",
            [str(1000 + step) for step in range(24)] + [None] * 6,
            {f"{rank} quarter": 12 for rank in ("lowest", "second", "third", "highest")}
            | {"(missing)": 12},
        ),
    ],
)
def test_exact_values_are_grouped_widely_enough_to_judge(kind, values, expected):
    found = groups_of(values * 2, Column(role="quasi", type=kind))
    assert {name[2:]: size for name, size in found.items() if name.startswith("x=")} == expected


def test_groups_are_counted_in_patients():
    patients = [*range(10)] * 3 + [*range(10, 21)]
    found = groups_of(["ten"] * 30 + ["eleven"] * 11, Column(role="quasi"), patients)
    assert found == {"outcome=negative": 21, "records=1": 11, "x=eleven": 11}


def test_a_feature_is_a_group_only_if_named():
    assert "x=a" not in groups_of(["a"] * 20, Column(role="feature"))
    assert "x=a" in groups_of(["a"] * 20, Column(role="feature"), named=("x",))
    with pytest.raises(InputError, match=r"subgroups names 'X'.*Did you mean 'x'"):
        groups_of(["a"] * 20, Column(role="feature"), named=("X",))
