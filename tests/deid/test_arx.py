"""ARX's own answers on Adult."""

import json

import polars as pl
import pytest

import cohortveil
from cohortveil.data.load import load_cohort
from cohortveil.deid.applying import apply_strategy
from cohortveil.deid.strategy import Strategy
from tests.deid.conftest import figure, release


@pytest.fixture(scope="module")
def reference(shared):
    return json.loads((shared / "reference" / "adult-arx.json").read_text())


@pytest.fixture(scope="module")
def adult(shared):
    return pl.read_csv(shared / "data/adult/adult.csv", separator=";")


@pytest.fixture(scope="module")
def study(shared):
    return cohortveil.load_study(shared / "studies" / "adult.toml")


def criterion(text):
    kind, *numbers = text.split(":")
    if kind in ("tequal", "tordered", "thier"):
        distance = {"tequal": "equal", "tordered": "ordered", "thier": "hierarchical"}[kind]
        return {"t_closeness": {"t": float(numbers[0]), "distance": distance}}
    c = {"c": float(numbers[0])} if kind == "recursive" else {}
    return {"l_diversity": {"l": int(numbers[-1]), "kind": kind} | c}


@pytest.mark.parametrize("row", range(20))
def test_optimum(reference, study, row):
    assert len(reference["optima"]) == 20
    arx, columns = reference["optima"][row], dict(study.columns)
    settings = {key: arx[key] for key in ("k", "max_suppressed", "objective")}
    if sensitive := arx.get("sensitive"):
        kind = "number" if sensitive == "age" else "category"
        columns[sensitive] = columns[sensitive].model_copy(
            update={"role": "sensitive", "type": kind}
        )
        settings |= criterion(arx["criterion"])
    cohort = load_cohort(study.data, columns, None)
    found = apply_strategy(cohort, Strategy(search="global", **settings), "patient")
    assert found.optimal
    assert {name: found.levels.get(name, 0) for name in arx["levels"]} == arx["levels"]
    if (arx.get("criterion"), arx["suppressed_records"]) == ("entropy:3", 1180):
        # ARX rejects a class of six records whose entropy is exactly ln 3.
        assert found.suppressed_records == 1174
        assert arx["score"] - 2e-4 < found.loss < arx["score"]
    else:
        assert found.suppressed_records == arx["suppressed_records"]
        assert getattr(found, arx["objective"]) == pytest.approx(arx["score"], abs=1e-9)


@pytest.mark.parametrize("row", range(5))
def test_risk(reference, adult, shared, row):
    assert len(reference["risk"]) == 5
    arx = reference["risk"][row]
    uniqueness = arx.get("population_uniqueness")
    settings = {"population": shared / "data/adult/adult.csv"}
    if uniqueness:
        settings = {"population_size": uniqueness["population_size"]}
    sample = adult.gather_every(10 if "sample" in arx else 1)
    results = release(sample, dict.fromkeys(arx["quasi_identifiers"], "category"), risk=settings)
    expected = {
        "records": arx["rows"],
        "classes": arx["classes"],
        "singled_out_by_quasi": arx["sample_uniques"],
        "marketer": arx["marketer"],
        "records_at_risk": arx["prosecutor"]["records_at_risk"],
        **{f"prosecutor_{it}": arx["prosecutor"][it] for it in ("highest", "average")},
        **{f"journalist_{key}": value for key, value in arx["journalist"].items()},
    }
    assert {it: figure(results, it) for it in expected} == pytest.approx(expected, rel=1e-9)
    for model in ("pitman", "zayatz") if uniqueness else ():
        found = [figure(results, f"population_uniques_{model}{it}") for it in ("", "_share")]
        assert found == pytest.approx(list(uniqueness[model].values()), rel=1e-6)


def test_local_recoding_loses_less_than_arx(study, reference):
    results = cohortveil.deidentify(study, strategy="local")
    assert results.table.group_by(pl.all()).len()["len"].min() >= 5
    assert figure(results, "loss") <= 0.048 < reference["local_recoding"]["loss"]


def test_patients_whose_linked_stays_would_be_unique(shared):
    results = cohortveil.deidentify(shared / "studies" / "diabetes130.toml")
    assert figure(results, "patients") == 69_794
    assert figure(results, "singled_out_patients", method="history", known="all") == 8_151
    assert results.verdicts[0].outcome == "undetermined"
