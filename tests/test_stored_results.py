"""What an earlier release stored opens whole. Models and ledgers have such tests of their own."""

import json
from pathlib import Path

import pytest

import cohortveil

FORMAT_1 = Path(__file__).parent / "fixtures" / "format1"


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
