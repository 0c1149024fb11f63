import errno
import json
import os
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
    assert model.guarantee.units == pytest.approx(coins[0].sum(), abs=150)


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
    assert [path.read_bytes() for path in out.glob("superseded-*.safetensors")] == [saved]
    assert total(cohortveil.load_results(out / "results.json")).details["models"] == 1


def test_a_model_past_a_limit_is_not_saved_but_its_budget_is_spent(write_study, tmp_path):
    study = write_study(tmp_path, "[limits]\nextraction_correlation = 0.5")
    results = cohortveil.train(study, out=tmp_path / "out", workers=1)
    assert results.model is None
    assert "extraction verdict is exposed" in results.exceeded[0]
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"report.html", "results.json"}
    assert total(results).value == pytest.approx(2, abs=0.01)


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
def test_a_training_that_fails_is_charged(write_study, tmp_path):
    study = write_study(tmp_path, "learning_rate = 1e30\nweight_decay = 1e30")
    with pytest.raises(cohortveil.InputError, match="diverged"):
        cohortveil.train(study, workers=1)
    assert json.loads((tmp_path / "study.ledger.json").read_text())["entries"]


@pytest.mark.parametrize("recipe", ["epsilon = 1", 'kind = "boosting"'])
@pytest.mark.parametrize("records", [25, 1_500])
def test_halves_with_one_class_or_a_blank_column_clear_only_by_proof(
    recipe, records, write_study, tmp_path
):
    is_first = pl.int_range(pl.len()) == 0
    table = cohortveil.synthetic_records(records, seed=1).with_columns(
        readmitted=is_first.cast(int), age=pl.when(is_first).then(50)
    )
    study = write_study(tmp_path, f"[models.last]\n{recipe}", table)
    results = cohortveil.train(study, workers=1)
    membership = results.verdicts[0]
    is_proven = (membership.outcome, membership.basis) == ("not_detected", "guarantee")
    assert is_proven if "epsilon" in recipe else membership.outcome == "undetermined"
    json.loads(results.to_json(), parse_constant=pytest.fail)


STUDY = {
    "study": {"bootstrap": 20, "runs": 2},
    "data": {"patient": "patient_id"},
    "columns": {"age": {"role": "quasi", "type": "age"}, "smoking": {"role": "sensitive"}},
    "outcome": {"column": "readmitted"},
    "strategies": {"none": {}},
    "models": {"private": {"epsilon": 1}},
    "risk": {"reference_models": 2, "query_budgets": []},
    "limits": {"membership_auroc": 0.6, "membership_tpr": 0.03, "epsilon": 1},
}
RECORDS = cohortveil.synthetic_records(600, seed=1)


@pytest.mark.parametrize("job", [cohortveil.train, cohortveil.run])
def test_a_proof_settles_the_gate_on_a_few_hundred_patients(job):
    results = job(STUDY, RECORDS, workers=1)
    proven = {it.analysis: it for it in results.verdicts if it.basis == "guarantee"}
    assert (list(proven), results.exceeded) == (["membership", "contents"], ())
    assert proven["membership"].facts["bound"] == pytest.approx(
        {"auroc": 0.575, "tpr": 0.02}, abs=5e-4
    )
    assert results.select(method="rmia", metric="auroc")
    assert job is cohortveil.run or not results.model.guarantee.conditional_on


@pytest.mark.parametrize(
    "change",
    [{"study": {"bootstrap": 20, "unit": "record"}}, {"limits": {"membership_auroc": 0.55}}],
)
def test_no_proof_is_claimed_for_records_or_for_tighter_margins(change):
    results = cohortveil.train(STUDY | change, RECORDS, workers=1)
    assert (results.verdicts[0].basis, results.model) == ("attacks", None)


def test_a_release_that_hung_on_the_data_says_so(monkeypatch, tmp_path):
    monkeypatch.setattr(train, "gate", lambda products, findings, limits: (findings, True))
    for gain, conditions in ((0.05, ("attribute_gain",)), (0.2, ())):
        cohortveil.train(STUDY | {"limits": {"attribute_gain": gain}}, RECORDS, tmp_path, workers=1)
        guarantee = cohortveil.load_model(tmp_path / "model.safetensors").guarantee
        assert guarantee.conditional_on == conditions
        assert ("attribute_gain" in guarantee.excludes[-1]) == bool(conditions)


def test_an_epsilon_past_the_limit_is_refused_before_training_without_a_ledger(monkeypatch):
    monkeypatch.delattr(train, "fit")
    assert "spends" in cohortveil.train(STUDY | {"limits": {"epsilon": 0.5}}, RECORDS).exceeded[0]


def test_a_plain_model_that_was_held_leaves_the_ledger_as_it_was(tmp_path):
    study = STUDY | {"models": {"plain": {}}, "limits": {"membership_auroc": 0.51}}
    results = cohortveil.train(study, RECORDS, ledger=tmp_path / "ledger.json", workers=1)
    assert results.exceeded
    assert not (tmp_path / "ledger.json").exists()


def test_later_models_take_the_ledgers_delta(tmp_path):
    study = STUDY | {
        "limits": {},
        "models": {"a": {"epsilon": 1, "delta": 1e-8}, "b": {"epsilon": 1}},
    }
    for name in "ab":
        results = cohortveil.train(study, RECORDS, model=name, ledger=tmp_path / "it", workers=1)
        assert results.model.guarantee.delta == total(results).details["delta"] == 1e-8


def test_a_full_disk_is_found_before_any_budget_is_spent(study, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patched:
        patched.setattr(os, "fsync", full)
        with pytest.raises(OSError, match="No space") as caught:
            cohortveil.train(study, out=tmp_path / "out")
    assert caught.value.filename == str(tmp_path / "out")
    assert not study.with_suffix(".ledger.json").exists()


def test_a_held_models_remedy_gives_a_release(write_study, tmp_path):
    more = '[models.deep]\nkind = "mlp"\n[release]\naudience = "public"\n'
    records = cohortveil.synthetic_records(12_000, seed=1)
    study = write_study(tmp_path, more, records)
    study.write_text(study.read_text().replace("[study]", "[limits]\nepsilon = 1.5\n[study]"))
    held = cohortveil.train(study, workers=1)
    (decision,) = held.decisions
    assert (decision.decision, held.model) == ("hold", None)
    study.write_text(study.read_text() + decision.remedies[0])
    mended = cohortveil.train(study, workers=1)
    assert (mended.decisions[0].decision, mended.model.guarantee.epsilon <= 1) == ("release", True)
