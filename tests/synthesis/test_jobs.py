"""`synthesize` and `count` as a user runs them."""

import json
import re
import subprocess
import sys
from dataclasses import replace

import narwhals as nw
import polars as pl
import pytest

import cohortveil
from cohortveil import InputError
from cohortveil.privacy.ledger import Ledger
from cohortveil.synthesis.table.drawing import SyntheticTable
from cohortveil.synthesis.table.plan import SynthesisPlan

COUNTS = '[counts.by-sex]\nby = ["sex", "readmitted"]\n'
PRODUCTS = {"synthesize": "synthetic.csv", "count": "counts-by-sex.csv"}
REPORTS = {"report.html", "results.json"}
each_command = pytest.mark.parametrize("name", PRODUCTS)


def files(folder):
    return {path.name for path in folder.iterdir()}


def entries(study):
    return Ledger(study.with_suffix(".ledger.json")).read().entries


@each_command
def test_it_is_written_released_by_proof_and_entered(name, command, write_study, tmp_path):
    study, out = (
        write_study(tmp_path, COUNTS + '[release]\naudience = "public"\n'),
        tmp_path / "out",
    )
    status, printed, _ = command(name, study, "--out", out)
    assert status == 0
    assert "RELEASE" in printed
    assert files(out) == {*REPORTS, "recipient.html", PRODUCTS[name]}
    columns = pl.read_csv(out / PRODUCTS[name]).columns
    inputs = ["sex", "age", "diagnosis", "department", "visit_type", "smoking"]
    counted = ["sex", "readmitted", "count", "low", "high"]
    assert columns == (counted if name == "count" else [*inputs, "readmitted"])
    results = cohortveil.load_results(out / "results.json")
    (decision,), (verdict,), (entry,) = results.decisions, results.verdicts, entries(study)
    assert (decision.product, decision.audience, decision.decision) == (
        entry.model,
        "public",
        "release",
    )
    assert (verdict.outcome, verdict.basis) == ("not_detected", "guarantee")
    assert 0.999 < entry.guarantee.epsilon <= 1

    first = (out / PRODUCTS[name]).read_text()
    assert command(name, study, "--out", out)[0] == 0
    assert (out / PRODUCTS[name]).read_text() != first, "the noise follows no seed"
    (total,) = cohortveil.load_results(out / "results.json").select(metric="total_epsilon")
    assert total.value == pytest.approx(1.47, abs=0.01)
    assert command("risk", study, "--out", out)[0] == 2, "its report would pass for the product's"


def test_the_ledgers_limit_holds_across_products(command, write_study, tmp_path):
    study = write_study(tmp_path, COUNTS + "[limits]\nepsilon = 1.2\n")
    assert command("count", study, "--out", tmp_path / "counts")[0] == 0
    status, printed, _ = command("synthesize", study, "--out", tmp_path / "out")
    assert status == 3
    assert "ledger's total epsilon" in " ".join(printed.split())
    assert files(tmp_path / "out") == REPORTS
    assert len(entries(study)) == 1


def test_the_budget_stays_spent_if_synthesis_fails(study, monkeypatch):
    monkeypatch.setattr(SynthesisPlan, "synthesize", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        cohortveil.synthesize(study)
    assert len(entries(study)) == 1


@each_command
def test_a_weak_guarantee_is_held_and_its_remedy_releases(name, write_study, tmp_path):
    def decided(epsilon, audience='[release]\naudience = "controlled"\n'):
        tables = f"{COUNTS}epsilon = {epsilon}\n[synthesis]\nepsilon = {epsilon}\n"
        study = write_study(tmp_path, tables + audience)
        return getattr(cohortveil, name)(study), entries(study)

    held, entered = decided(5)
    assert (held.table, held.counts, entered) == (None, None, ())
    assert "allows an attack" in held.exceeded[0]
    (epsilon,) = re.findall(r"^epsilon = (.*)", held.decisions[0].remedies[0], re.M)
    assert 1.2 < float(epsilon) < 1.5
    assert decided(epsilon)[0].decisions[0].decision == "release"
    ungated, _ = decided(5, "")
    assert [it.decision for it in ungated.decisions] == ["hold", "hold"]
    assert not ungated.exceeded


def test_a_guarantee_for_records_releases_no_patients(study_of, records):
    tables = {"study": {"unit": "record"}, "release": {"audience": "public"}}
    assert "for one record" in cohortveil.synthesize(study_of(**tables), records).exceeded[0]


@each_command
def test_too_few_patients_are_refused_for_the_price_of_a_count(
    name, command, write_study, tmp_path
):
    more = f"{COUNTS}cells_per_patient = 400\n"
    study = write_study(tmp_path, more, cohortveil.synthetic_records(100))
    status, printed, _ = command(name, study, "--out", tmp_path / "out")
    assert status == 3
    assert "too small for its epsilon" in " ".join(printed.split())
    assert files(tmp_path / "out") == REPORTS
    (entry,) = entries(study)
    assert [it.name for it in entry.guarantee.mechanisms] == ["count"]
    results = cohortveil.load_results(tmp_path / "out" / "results.json")
    assert results.select(metric="epsilon")[0].value == entry.guarantee.epsilon < 0.1


@each_command
def test_a_planted_marker_is_in_no_output(name, study_of, with_odd_patient, tmp_path):
    by = [
        "sex",
        "department",
        "diagnosis",
        "visit_date",
        "creatinine",
        "drugs",
        "zip",
        "readmitted",
    ]
    study = study_of(counts={it: {"by": it} for it in by})
    getattr(cohortveil, name)(study, with_odd_patient, tmp_path, ledger=tmp_path / "ledger.json")
    for path in tmp_path.iterdir():
        text = re.sub(r"[0-9]\.[0-9]{6,}|[0-9a-f]{32,}", "", path.read_text())
        assert [it for it in study_of.markers if it in text.lower()] == [], path.name
        if path.suffix == ".csv" or path.name == "recipient.html":
            assert "CARDIOLOGY" not in text, "most records spell it so, but only one patient"
            assert "YES" not in text


@each_command
def test_the_recipients_page_holds_no_exact_figure(name, write_study, tmp_path):
    study = write_study(tmp_path, COUNTS, cohortveil.synthetic_records(4_321))
    results = getattr(cohortveil, name)(
        study, out=tmp_path / "out", **{"rows": 50} if name != "count" else {}
    )
    page, exact = (tmp_path / "out" / "recipient.html").read_text(), results.provenance["input"]
    assert "epsilon 1 " in page
    assert [it for it in ("4,321", "4321", exact["sha256"], "AUROC", "study") if it in page] == []


def test_no_convention_is_taken_from_the_cells(study_of, records):
    commas = records.with_columns(creatinine=pl.Series(["1,5", "1,025"] * 10_000))
    with pytest.raises(InputError, match="private product"):
        cohortveil.synthesize(study_of(), commas)


def test_the_board_sees_fidelity_and_a_copy_exposed(study_of, records):
    results = cohortveil.synthesize(study_of(synthesis={"epsilon": 1.3}), records)

    def value(metric, method):
        return results.select(analysis="synthesis", metric=metric, method=method, group="all")[
            0
        ].value

    assert value("attack_auroc", "synthetic") < 0.55 < 0.95 < value("attack_auroc", "copy")
    assert 0 < value("pair_distance", "fresh") < value("pair_distance", "synthetic") < 0.25
    assert 0.65 < value("model_auroc", "real") < 0.8
    page = results.to_html()
    for part in ("Table 1", "regression", "can't support", "Single values of &#39;diagnosis"):
        assert part in page
    assert results.table.schema["age"].is_integer()


def test_code_that_copied_rows_would_be_caught(study_of, records, monkeypatch, tmp_path):
    monkeypatch.setattr(
        SynthesisPlan, "synthesize", lambda plan, *_: SyntheticTable(plan.cohort, {})
    )
    results = cohortveil.synthesize(study_of(), records, tmp_path)
    assert results.verdicts[0].outcome == "exposed"
    assert results.verdicts[0].summary.startswith("WARNING")
    assert results.exceeded
    assert results.table is None
    assert files(tmp_path) == REPORTS


def test_a_table_unlike_its_source_is_called_useless(study_of, records, monkeypatch):
    synthesize = SynthesisPlan.synthesize

    def with_wrong_outcomes(plan, *rows):
        table = synthesize(plan, *rows)
        frame = table.cohort.frame.to_native().with_columns(~pl.col("__label"))
        return replace(table, cohort=replace(table.cohort, frame=nw.from_native(frame)))

    monkeypatch.setattr(SynthesisPlan, "synthesize", with_wrong_outcomes)
    strong = records.with_columns(readmitted=pl.col("sex").replace({"F": "yes", "M": "no"}))
    (unfit,) = cohortveil.synthesize(study_of(), strong).select(metric="unfit")
    assert "useless" in unfit.details["summary"]


@pytest.mark.parametrize(("form", "rows"), [("parquet", 1), ("xlsx", 70)])
def test_rows_and_formats(form, rows, command, study, tmp_path):
    assert (
        command("synthesize", study, "--rows", rows, "--format", form, "--out", tmp_path / "o")[0]
        == 0
    )
    reader = pl.read_parquet if form == "parquet" else pl.read_excel
    assert reader(tmp_path / "o" / f"synthetic.{form}").shape == (rows, 7)
    for bad in (0, 20_000_000):
        assert command("synthesize", study, "--rows", bad, "--format", form)[0] == 2
    assert len(entries(study)) == 1


def test_a_table_that_is_no_longer_counted_is_set_aside(command, write_study, tmp_path):
    for more in (COUNTS, '[counts.other]\nby = "smoking"\n'):
        assert command("count", write_study(tmp_path, more), "--out", tmp_path / "out")[0] == 0
    assert [it.name for it in (tmp_path / "out").glob("counts-*")] == ["counts-other.csv"]


def test_run_sets_it_beside_the_other_tables_and_spends_nothing(write_study, tmp_path):
    text = write_study.text.split("[outcome]")[0] + "[synthesis]\nepsilon = 9\n"
    study = write_study(tmp_path, "[limits]\nepsilon = 1\n", text=text)
    results = cohortveil.run(study, workers=1)
    assert [it.decision for it in results.decisions if it.product == "synthetic"] == ["hold"] * 2
    assert not results.exceeded
    assert "What each audience can have" in results.to_html()
    assert results.select(analysis="synthesis") == cohortveil.run(study).select(
        analysis="synthesis"
    )
    assert entries(study) == ()


def test_it_starts_without_the_slow_libraries(study):
    script = f"import cohortveil, json, sys; cohortveil.synthesize({str(study)!r})\n"
    script += "print(json.dumps(list(sys.modules)))"
    loaded = json.loads(subprocess.check_output([sys.executable, "-c", script]))
    slow = {"sklearn", "numba", "scipy.special", "scipy.stats", "dp_accounting", "matplotlib"}
    assert not slow & set(loaded)


def test_the_file_has_the_sources_delimiter_and_a_command_on_it_says_what_to_change(
    command, tmp_path
):
    cohortveil.synthetic_records(3_000).write_csv(tmp_path / "source.csv", separator=";")
    study, made = tmp_path / "study.toml", tmp_path / "out" / "synthetic.csv"
    lines = ["[data]", 'path = "source.csv"', 'patient = "patient_id"', "[columns]"]
    lines += ['sex = { role = "quasi" }', "[outcome]", 'column = "readmitted"']
    study.write_text("\n".join(lines))
    assert command("synthesize", study, "--out", made.parent)[0] == 0
    assert made.read_text().startswith("sex;readmitted\n")
    status, _, error = command("risk", study, "--data", made)
    assert status == 2
    assert "a copy of the study without: [data] patient." in " ".join(error.split())
    study.write_text("\n".join(it for it in lines if not it.startswith("patient")))
    assert command("risk", study, "--data", made)[0] == 0
