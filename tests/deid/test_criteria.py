"""Fixed levels, against the definitions."""

import itertools

import pytest

from cohortveil import InputError
from tests.deid import oracle
from tests.deid.conftest import CRITERIA, HIERARCHIES, PARENTS, figure, release

LEVELS = [{"a": 2, "b": 1, "c": 1}, {"a": 1, "b": 2, "c": 0}, {"a": 3, "b": 0, "c": 1}]


@pytest.mark.parametrize(("criterion", "seed"), list(itertools.product(CRITERIA, range(6))))
def test_exactly_the_classes_that_pass_are_released(example, criterion, seed):
    table, levels = example(seed), LEVELS[seed % 3]
    strategy = {"generalize": levels, "k": 3 + seed} | criterion
    generalized = oracle.at_levels(table.rows, HIERARCHIES, levels)
    expected = oracle.released(generalized, levels, strategy, PARENTS)
    results = table.deidentify(strategy)

    def by_row(rows):
        return sorted(rows, key=lambda row: row["row"])

    assert by_row(table.traced(results)) == by_row(expected)
    classes = oracle.classes(expected, levels).values()
    assert figure(results, "smallest_class") == min(len(oracle.patients(it)) for it in classes)
    assert figure(results, "loss") == pytest.approx(oracle.loss(expected, 90, HIERARCHIES, {}))
    assert figure(results, "discernibility") == oracle.discernibility(expected, 90, levels)

    kind = criterion.get("t_closeness", {}).get("distance", "ordered")
    worst = {
        "distinct_l": min(map(oracle.distinct_l, classes)),
        "entropy_l": min(map(oracle.entropy_l, classes)),
        "t": max(oracle.distance(it, generalized, kind, PARENTS) for it in classes),
    }
    for metric, value in worst.items():
        assert figure(results, metric, method="sensitive") == pytest.approx(float(value), abs=1e-7)


def test_one_patients_values_are_not_diverse():
    data = {
        "patient": [1, 1, 1, 2, 3, 4, 5, 6],
        "ward": list("aaaaabbb"),
        "s": list("xyzxxxyz"),
    }
    columns = {"ward": "category", "s": {"role": "sensitive"}}
    assert set(release(data, columns, {"l_diversity": 3}).table["ward"]) == {"b"}


def test_an_entropy_exactly_on_the_threshold_passes():
    columns = {"ward": "category", "s": {"role": "sensitive"}}
    strategy = {"l_diversity": {"l": 3, "kind": "entropy"}}
    assert release({"ward": ["a"] * 6, "s": list("xxyyzz")}, columns, strategy).table.height == 6


def test_records_count_only_where_the_study_says_so():
    data = {"patient": [1] * 5 + [2, 3, 4, 5, 6], "age": [97] * 5 + [40] * 5}
    assert release(data, {"age": "age"}, {"k": 5}).table["age"].to_list() == ["40"] * 5
    by_record = release(data, {"age": "age"}, {"k": 5}, study={"unit": "record"})
    assert by_record.table.height == 10
    assert by_record.verdicts[0].outcome == "exposed"


@pytest.mark.parametrize(
    ("strategy", "message"),
    [
        ({"k": 5}, "Nothing can be released.*k = 5"),
        ({"k": 5, "search": "global"}, "No levels meet k = 5"),
        ({"k": 5, "search": "local"}, "k = 5"),
        ({"k": 2, "max_suppressed": 0.1}, "would suppress 1 of 3"),
        ({"l_diversity": 2}, "sensitive"),
        ({"generalize": {"wart": "hidden"}}, "Did you mean 'ward'"),
        ({"link_records": True}, "need \\[data\\] patient"),
    ],
)
def test_a_strategy_that_cannot_be_met_says_why_and_writes_nothing(tmp_path, strategy, message):
    with pytest.raises(InputError, match=message):
        release({"ward": list("aab")}, {"ward": "category"}, strategy, tmp_path / "out")
    assert not (tmp_path / "out").exists()
