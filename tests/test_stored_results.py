"""What a release stored opens whole. Models and ledgers of format 1 have their own tests."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import cohortveil
from cohortveil.privacy.ledger import Ledger

FORMAT_1 = Path(__file__).parent / "fixtures" / "format1"
FORMAT_2 = FORMAT_1.with_name("format2")


def test_results_of_format_1_open_whole_and_draw_their_report():
    stored = json.loads((FORMAT_1 / "results.json").read_bytes())
    results = cohortveil.load_results(FORMAT_1 / "results.json")
    again = json.loads(results.to_json())
    assert (again["provenance"], again["measures"]) == (stored["provenance"], stored["measures"])
    for old, new in zip(stored["verdicts"], again["verdicts"], strict=True):
        assert old.items() < new.items()
        assert new["basis"] == ("count" if old["analysis"] == "reidentification" else "attacks")
    assert results.to_frame().height == len(stored["measures"])
    page = results.to_html()
    assert all(title in page for title in ("Can the model be copied?", "The best copy", "<svg"))


def test_the_study_of_those_results_still_gives_their_release():
    stored = cohortveil.load_results(FORMAT_1 / "results.json")
    study = cohortveil.load_study(FORMAT_1 / "study.toml")
    results = cohortveil.deidentify(study, cohortveil.synthetic_records(3_000))
    assert results.provenance["reusable"] == stored.provenance["reusable"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [('{"format": 3}', "needs a newer"), ('{"format": 1, "ver', "not readable")],
)
def test_newer_or_damaged_results_are_refused(tmp_path, text, cause):
    (tmp_path / "results.json").write_text(text)
    with pytest.raises(cohortveil.InputError, match=cause):
        cohortveil.load_results(tmp_path / "results.json")


def test_a_format_1_key_gives_the_same_pseudonyms_and_shifts():
    strategy = {"link_records": True, "date_shift": 30, "key_file": FORMAT_1 / "key.txt"}
    study = {
        "data": {"patient": "patient_id"},
        "columns": {"visit_date": {"role": "feature", "type": "date"}},
        "strategies": {"linked": strategy},
    }
    table = cohortveil.deidentify(study, cohortveil.synthetic_records(12)).table
    assert table.sort(table.columns).write_csv() == (FORMAT_1 / "pseudonyms.csv").read_text()


@pytest.mark.parametrize("command", ["train", "deidentify", "synthesize"])
def test_results_of_format_2_open_whole_and_draw_their_report(command):
    path = FORMAT_2 / f"{command}.json"
    results, stored = cohortveil.load_results(path), json.loads(path.read_bytes())
    again = json.loads(results.to_json())
    assert (again["provenance"], again["measures"]) == (stored["provenance"], stored["measures"])
    for part, keys in {
        "verdicts": ("outcome", "facts"),
        "decisions": ("decision", "facts"),
    }.items():
        for old, new in zip(stored[part], again[part], strict=True):
            assert [old[key] for key in keys] == [new[key] for key in keys]
    assert "<table" in results.to_html()


@pytest.mark.parametrize("outcome", ["binary", "classes", "number", "survival"])
def test_a_model_of_format_2_gives_the_same_answers(outcome):
    scored = pl.read_csv(FORMAT_2 / "scored.csv")
    answers = cohortveil.predict(FORMAT_2 / f"{outcome}.safetensors", scored)
    expected = scored.select(f"^{outcome}_.*$").to_numpy()
    assert np.asarray(answers).reshape(expected.shape) == pytest.approx(expected, abs=1e-5)


def test_a_study_and_a_ledger_of_format_2_open():
    assert cohortveil.load_study(FORMAT_2 / "study.toml").outcome.horizons == (2, 5)
    (total,) = Ledger(FORMAT_2 / "ledger.json").read().totals()
    assert total.epsilon == pytest.approx(2.47, abs=0.005)
