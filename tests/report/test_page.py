"""Each kind of report, in a real browser."""

import json
import shutil

import polars as pl
import pytest

import cohortveil
from cohortveil.findings import Measure
from cohortveil.report.document import Rows
from cohortveil.report.words.formats import percent
from tests.conftest import unavailable
from tests.outcomes import conftest as outcomes

HOSTILE = "</svg><script>window.hit=1</script>$\\x$[/b]{{7*7}}"
KOREAN = "진료과"
LONG = "a_very_long_column_name_" * 5
KINDS = ["risk", "deidentify", "run", "train", "audit"]


@pytest.fixture(scope="module")
def results():
    records = cohortveil.synthetic_records(4_000, seed=3).with_columns(
        pl.col("sex").replace({"F": "<img src=x onerror=window.hit=1>", "M": "남성"}),
        member=pl.col("patient_id").hash(1) % 2,
        score=pl.col("age") / 400,
    )
    records = records.rename({"sex": HOSTILE, "visit_type": KOREAN, "smoking": LONG})
    study = {
        "study": {"runs": 2, "bootstrap": 100, "synthetic": True},
        "data": {"patient": "patient_id"},
        "columns": {
            HOSTILE: {"role": "quasi"},
            KOREAN: {"role": "quasi"},
            "age": {"role": "quasi", "type": "age"},
            LONG: {"role": "sensitive"},
        },
        "outcome": {"column": "readmitted"},
        "strategies": {HOSTILE: {"generalize": {"age": 3}, "k": 5}},
        "models": {"plain": {}, "차등": {"epsilon": [0.5, 4]}},
    }
    return {
        "risk": cohortveil.risk(study, records),
        "deidentify": cohortveil.deidentify(study, records),
        "run": cohortveil.run(study, records, workers=1),
        "train": cohortveil.train(study, records, workers=1),
        "audit": cohortveil.audit(study, records, member="member", score="score", workers=1),
    }


@pytest.fixture(scope="module")
def reports(results, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    for kind, found in results.items():
        (folder / f"{kind}.html").write_text(found.to_html(), encoding="utf-8")
    return {kind: folder / f"{kind}.html" for kind in results}


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or unavailable("chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    # The page's own policy would block a script or a request, and so hide a failure to escape.
    with browser.new_context(bypass_csp=True, offline=True) as context:
        yield context.new_page()


@pytest.mark.parametrize("kind", KINDS)
def test_a_report_is_one_inert_offline_file_that_fits_any_screen(page, reports, kind):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(reports[kind].as_uri())
    assert requests == [reports[kind].as_uri()]
    assert reports[kind].stat().st_size < 2_000_000
    assert page.locator("script, img").count() == 0
    assert page.evaluate("window.hit") is None
    page.evaluate("document.querySelectorAll('details').forEach(it => it.open = true)")
    text = page.inner_text("body")
    for words in (HOSTILE, KOREAN, "Synthetic data", "internal review"):
        assert words in text
    for media, width in (("screen", 360), ("screen", 768), ("screen", 1280), ("print", 688)):
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width, (media, width)


def test_the_first_screen_has_the_decisions_and_then_the_answers(page, reports):
    page.set_viewport_size({"width": 1280, "height": 900})
    page.goto(reports["run"].as_uri())
    decisions, answers = (page.get_by_label(it, exact=True) for it in ("Decisions", "Answers"))
    assert decisions.locator(".headline").all_inner_texts()[0] == "Release"
    assert KOREAN in decisions.inner_text()
    assert decisions.locator(".headline").last.bounding_box()["y"] < 850
    assert answers.locator("h2").all_inner_texts() == [
        "Can people be picked out of the table?",
        "Does the model reveal who was in it?",
        "Can the model be copied?",
        "What does protection cost?",
    ]


def test_folded_tables_are_printed(page, reports):
    page.goto(reports["run"].as_uri())
    folded = page.locator("details:not([open]) table").first
    assert not folded.evaluate("it => it.checkVisibility()")
    page.emulate_media(media="print")
    assert folded.evaluate("it => it.checkVisibility()")


def test_a_sweep_is_charted_against_epsilon(page, reports):
    page.goto(reports["run"].as_uri())
    titles = " | ".join(page.locator("figure h3").all_inner_texts())
    for title in (
        *("Class sizes", "Privacy against utility", "log-log ROC", "Reliability"),
        *("Decision curves", "Copying", "Who is most exposed", "Who loses most accuracy"),
        *(f"{it} against epsilon" for it in ("Utility", "Calibration", "Attack success")),
    ):
        assert title in titles


@pytest.mark.parametrize(
    ("title", "column", "wanted"),
    [
        ("Utility on held-back patients", "Brier", {"analysis": "utility", "metric": "brier"}),
        ("The best copy", "Correlation", {"metric": "correlation"}),
        ("The best copy", "MAE", {"metric": "mae"}),
        ("Model and copy side by side", "AUROC, model", {"metric": "victim_auroc"}),
        ("Behind the membership verdicts", "AUROC", {"method": "best", "metric": "auroc"}),
    ],
)
def test_a_table_shows_its_measure(page, reports, results, title, column, wanted):
    page.goto(reports["run"].as_uri())
    table = page.locator("details", has=page.get_by_text(title, exact=True))
    place = table.locator("thead th").all_text_contents().index(column)
    cell = table.locator("tbody tr").first.locator("td").nth(place - 1).text_content()
    row = results["run"].select(model="plain", group="all", **wanted)[0]
    assert cell == f"{row.value:.3f}{row.low:.3f} to {row.high:.3f}"


def test_a_notebook_shows_the_report_and_gets_a_frame(page, results):
    page.set_content(results["risk"]._repr_html_())
    assert page.frame_locator("iframe").locator("h1").inner_text() == "Re-identification risk"
    frame = results["run"].to_frame()
    assert frame.height == len(results["run"].measures)
    assert {"strategy", "metric", "value", "low", "high", "queries"} <= set(frame.columns)
    assert frame.to_pandas().shape == frame.shape


@pytest.mark.parametrize("kind", KINDS)
def test_a_report_shows_what_its_stored_results_say(results, tmp_path, kind):
    stored = json.loads(results[kind].to_json())
    row = next(
        it
        for it in stored["measures"]
        if it["metric"] in ("loss", "brier") and it["strategy"] != "source"
    )
    row["value"] = 98765.432
    (tmp_path / "results.json").write_text(json.dumps(stored))
    assert "98765.432" not in results[kind].to_html()
    assert "98765.432" in cohortveil.load_results(tmp_path / "results.json").to_html()


def test_every_metric_that_the_report_asks_for_is_produced(results, monkeypatch, tmp_path):
    pytest.importorskip("splink")
    risk = {"linkage": True, "population_size": 10**6, "screen_auroc": 0.5, "subgroups": ["age"]}
    study = {
        "study": {"unit": "record", "bootstrap": 100},
        "columns": {"age": {"role": "quasi", "type": "age"}},
        "outcome": {"column": "readmitted"},
        "risk": risk,
    }
    records = cohortveil.synthetic_records(1_000)
    more = cohortveil.risk(study, records), cohortveil.train(study, records, ledger=tmp_path / "l")
    constant = records.with_columns(member=pl.col("age") % 2, score=0.5)
    more += (cohortveil.audit(study, constant, member="member", score="score"),)
    linked = {"k": 2, "link_records": True, "generalize": {"age": 20}}
    linked = study | {"data": {"patient": "patient_id"}, "strategies": {"it": linked}}
    leaking = study | {"columns": {"copy": {"role": "feature"}}, "risk": {}}
    more += (
        cohortveil.risk(linked | {"risk": {}}, records),
        cohortveil.train(leaking, records.with_columns(copy="readmitted"), model="plain"),
    )
    private = {
        "data": {"patient": "patient_id"},
        "columns": {"age": {"role": "quasi", "type": "age"}, "diagnosis": {"role": "quasi"}},
        "counts": {"noise": {"by": "age", "generalize": {"age": 1}, "cells_per_patient": 16}},
    }
    more += cohortveil.count(private, records), cohortveil.synthesize(private, records)
    for kind in ("classes", "number", "survival"):
        tables = {"strategies": {"it": {"generalize": {"age": 10}}}}
        more += (cohortveil.run(outcomes.study(kind, **tables), outcomes.stays(1500), workers=1),)
    everything, asked, where = [*results.values(), *more], set(), Rows.where

    def spy(rows, **wanted):
        metric = wanted.get("metric")
        asked.update(metric if isinstance(metric, set) else [metric])
        return where(rows, **wanted)

    monkeypatch.setattr(Rows, "where", spy)
    for found in everything:
        found.to_html()
    assert len(asked) > 80
    assert asked - {None} <= {row.metric for found in everything for row in found.measures}


def test_a_metric_that_is_not_registered_can_be_neither_produced_nor_asked_for():
    with pytest.raises(ValueError, match="not a registered"):
        Measure("utility", "area", 0.5)
    with pytest.raises(ValueError, match="not a registered"):
        Rows(()).value(metric="area")


@pytest.mark.parametrize(
    ("share", "text"), [(0, "0.0%"), (1e-6, "<0.01%"), (0.0004, "0.04%"), (0.99999, ">99.9%")]
)
def test_rounding_never_hides_a_few_patients(share, text):
    assert percent(share) == text
