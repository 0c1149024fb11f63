import json
import sys

import numpy as np
import polars as pl
import pytest
from safetensors.numpy import load_file

import cohortveil
from cohortveil.jobs import train


def total(results):
    (row,) = results.select(metric="total_epsilon")
    return row


def test_two_trainings_differ_and_add_up_in_the_ledger(study, tmp_path):
    first, second = (cohortveil.train(study, out=tmp_path / it, workers=1) for it in "ab")
    records = pl.read_csv(tmp_path / "records.csv", infer_schema=False)
    risks = [cohortveil.predict(tmp_path / it / "model.safetensors", records) for it in "ab"]
    assert not np.allclose(*risks)
    np.testing.assert_allclose(risks[0], cohortveil.predict(first.model, records), atol=1e-6)
    assert load_file(tmp_path / "a" / "model.safetensors")
    assert total(first).value <= 2.01 < total(second).value < 4
    assert total(second).details["models"] == 2
    assert (tmp_path / "study.ledger.json").exists()


def test_training_uses_the_levels_of_a_strategy_but_not_its_suppression(study, monkeypatch):
    coins = []
    toss = train._secret_coins
    monkeypatch.setattr(train, "_secret_coins", lambda *it: coins.append(toss(*it)) or coins[0])
    model = cohortveil.train(study, strategy="strict", workers=1).model
    assert model.levels == {"age": 20, "diagnosis": "chapter"}
    assert model.guarantee.units == coins[0].sum()


def test_patients_are_held_back_by_fresh_coins():
    first, second = train._secret_coins(100_000, 0.8), train._secret_coins(100_000, 0.8)
    assert abs(first.mean() - 0.8) < 0.01
    assert abs((first & second).mean() - 0.64) < 0.01


def test_training_past_the_budget_is_refused_before_it_starts(
    write_study, tmp_path, command, monkeypatch
):
    study, out = write_study(tmp_path, "[limits]\nepsilon = 2.5"), tmp_path / "out"
    assert command("train", study, "--out", out, "--workers", 1)[0] == 0
    saved = (out / "model.safetensors").read_bytes()
    monkeypatch.delattr(train, "fit")
    status, printed, _ = command("train", study, "--out", out)
    assert status == 3
    assert "fails the limit epsilon = 2.5" in printed
    assert not (out / "model.safetensors").exists()
    assert [path.read_bytes() for path in out.glob("superseded-*")] == [saved]
    assert total(cohortveil.load_results(out / "results.json")).details["models"] == 1


def test_a_model_past_a_limit_is_neither_saved_nor_charged(write_study, tmp_path):
    study = write_study(tmp_path, "[limits]\nextraction_correlation = 0.5")
    results = cohortveil.train(study, out=tmp_path / "out", workers=1)
    assert results.model is None
    assert "extraction verdict is exposed" in results.exceeded[0]
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"report.html", "results.json"}
    assert not results.select(metric="total_epsilon")


def test_a_plain_model_makes_the_total_unbounded(study, tmp_path):
    cohortveil.train(study, out=tmp_path / "out", model="plain", workers=1)
    rows = json.loads((tmp_path / "out" / "results.json").read_text())["measures"]
    totals = [row for row in rows if row["metric"] == "total_epsilon"]
    assert totals
    assert all(row["unbounded"] and row["value"] is None for row in totals)


@pytest.mark.parametrize(("kind", "cause"), [("torch", "no ONNX export"), ("mlp", "'onnx' extra")])
def test_an_impossible_export_is_refused_before_any_charge(
    kind, cause, write_study, tmp_path, monkeypatch
):
    study = write_study(tmp_path, f'kind = "{kind}"')
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delattr(train, "fit")
    monkeypatch.delattr(train, "Ledger")
    with pytest.raises(cohortveil.InputError, match=cause):
        cohortveil.train(study, out=tmp_path / "out", onnx=True)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_training_that_fails_is_not_charged(write_study, tmp_path):
    study = write_study(tmp_path, "learning_rate = 1e30\nweight_decay = 1e30")
    with pytest.raises(cohortveil.InputError, match="diverged"):
        cohortveil.train(study, workers=1)
    assert json.loads((tmp_path / "study.ledger.json").read_text())["entries"] == []


@pytest.mark.parametrize("recipe", ["epsilon = 1", 'kind = "boosting"'])
@pytest.mark.parametrize("records", [25, 1_500])
def test_halves_with_one_class_or_a_blank_column_clear_nothing(
    recipe, records, write_study, tmp_path
):
    is_first = pl.int_range(pl.len()) == 0
    table = cohortveil.synthetic_records(records, seed=1).with_columns(
        readmitted=is_first.cast(int), age=pl.when(is_first).then(50)
    )
    study = write_study(tmp_path, f"[models.last]\n{recipe}", table)
    results = cohortveil.train(study, workers=1)
    assert results.verdicts[0].outcome == "undetermined"
    json.loads(results.to_json(), parse_constant=pytest.fail)


def test_one_patients_comma_cannot_rescale_the_others_numbers():
    study = {
        "study": {"bootstrap": 10},
        "columns": {"gravity": {"role": "feature", "type": "number"}},
        "outcome": {"column": "y"},
    }
    table = pl.DataFrame({"gravity": ["1,5", *["1.010", "1.025"] * 20], "y": [0, *[0, 1] * 20]})
    with pytest.raises(cohortveil.InputError, match="decimal"):
        cohortveil.train(study, table, workers=1)
    assert cohortveil.train(study, table[1:], workers=1).model
    commas = table.with_columns(pl.col("gravity").str.replace(".", ",", literal=True))
    assert cohortveil.train(study | {"data": {"decimal": ","}}, commas, workers=1).model
