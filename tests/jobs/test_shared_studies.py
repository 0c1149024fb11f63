"""The public studies, unchanged. The benchmark runs the two large ones in full."""

import json

import pytest

import cohortveil


@pytest.mark.parametrize("name", ["diabetes130.toml", "diabetes130-paper.toml"])
def test_class_counts_equal_the_reference(shared, name):
    reference = json.loads((shared / "reference" / "diabetes130-classes.json").read_text())[name]
    results = cohortveil.risk(shared / "studies" / name)
    for strategy, expected in reference.items():

        def value(metric, group="all", strategy=strategy):
            (row,) = results.select(strategy=strategy, method=None, group=group, metric=metric)
            return row.value

        for metric in ("classes", "smallest_class", "suppressed_records", "released_records"):
            assert value(metric) == expected[metric]
        for group in ("k=1", "k=2-4", "k=5-9", "k>=10"):
            assert {it: value(it, group) for it in ("classes", "records")} == expected[group]


def test_a_hundred_patients_are_too_few_to_call_a_plain_model_safe(shared):
    results = cohortveil.run(shared / "studies" / "mimic4-demo.toml", workers=1)
    outcomes = {
        (it.strategy, it.model): (it.outcome, it.basis)
        for it in results.verdicts
        if it.analysis == "membership"
    }
    for strategy in ("chapters", "optimal"):
        assert outcomes[strategy, "plain"][0] != "not_detected"
        assert outcomes[strategy, "private"] == ("not_detected", "guarantee")


def test_a_study_without_an_outcome_runs_without_models(shared):
    results = cohortveil.run(shared / "studies" / "adult.toml")
    assert [(it.strategy, it.model) for it in results.verdicts] == [
        ("source", None),
        ("optimal", None),
        ("local", None),
    ]
