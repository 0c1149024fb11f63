"""Every command on every outcome, as a user runs it."""

import re
import tomllib

import numpy as np
import polars as pl
import pytest
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

import cohortveil
from cohortveil.findings.metrics import SKILLS
from tests.outcomes.conftest import OUTCOMES, every_outcome, stays, study

pytestmark = pytest.mark.filterwarnings("ignore::cohortveil.errors.InputWarning")

PRINTS = {
    "binary": ["risk"],
    "classes": ["risk_mild", "risk_moderate", "risk_severe"],
    "number": ["prediction"],
    "survival": ["risk_2", "risk_5"],
}
INPUTS = ["patient", "sex", "age", "marker", "noise"]


def verdict(results, analysis):
    return next(it.outcome for it in results.verdicts if it.analysis == analysis)


@every_outcome
def test_from_a_draft_to_an_evaluation(table, kind, command, tmp_path):
    outcome = OUTCOMES[kind]
    columns = [*INPUTS, *(outcome[it] for it in ("column", "time") if it in outcome)]
    table[columns].write_csv(data := tmp_path / "here.csv")
    stays(seed=1)[columns].write_csv(other := tmp_path / "there.csv")
    time = ["--time", "years"] if kind == "survival" else []
    _, text, _ = command("init", data, "--outcome", outcome["column"], *time)
    assert tomllib.loads(text)["outcome"]["type"] == kind
    (path := tmp_path / "study.toml").write_text(text + "[study]\nbootstrap = 100\n")
    assert command("train", path, "--out", tmp_path / "train", "--workers", 1)[0] == 0
    model = tmp_path / "train/model.safetensors"
    status, printed, _ = command("predict", model, other, "--keep", "patient")
    assert (status, pl.read_csv(printed.encode()).columns) == (0, ["patient", *PRINTS[kind]])
    status, shown, _ = command(
        "evaluate", path, "--model", model, "--data", other, "--by", "sex", "--out", tmp_path / "e"
    )
    assert (status, "on average it predicts" in shown.lower().replace("\n", "")) == (0, True)
    results = cohortveil.load_results(tmp_path / "e/results.json")
    assert {it.group for it in results.select(metric="calibration_slope")} == {
        "all",
        "sex=F",
        "sex=M",
    }
    assert ("Decision curves" in results.to_html()) == (kind != "number")
    assert command("deidentify", path, "--out", tmp_path / "table")[0] == 0
    assert set(columns[5:]) < set(pl.read_csv(tmp_path / "table/released.csv").columns)


@pytest.mark.parametrize("kind", ["classes", "number", "survival"])
def test_a_run_compares_models_by_the_outcomes_own_figure(table, kind):
    strategies = {"it": {"generalize": {"age": 10}, "k": 5}}
    results = cohortveil.run(study(kind, strategies=strategies), table, workers=1)
    name = {"classes": "auroc", "number": "r2", "survival": "c_index"}[kind]
    (change,) = results.select(metric=f"{name}_change", group="all")
    assert change.low < change.value < change.high
    assert not results.select(analysis="choice")[0].details["useless"]
    assert f"Change in {SKILLS[name].name}" in results.to_html()


def memorizer(kind, table, trained):
    """A forest that fits its training records exactly, as a function of a frame."""
    inputs = ["age", "marker", "noise"]
    rows = table.filter(trained)
    if kind in ("binary", "classes"):
        return ExtraTreesClassifier(10, random_state=0).fit(
            rows[inputs].to_pandas(), rows[OUTCOMES[kind]["column"]].to_numpy()
        )
    if kind == "number":
        return ExtraTreesRegressor(10, random_state=0).fit(rows[inputs].to_pandas(), rows["days"])
    by = np.column_stack([(rows["died"] == 1) & (rows["years"] <= it) for it in (2, 5)])
    forest = ExtraTreesRegressor(10, random_state=0).fit(rows[inputs].to_numpy(), by)
    return lambda cells: forest.predict(np.asarray(cells[inputs]))


@every_outcome
def test_an_audit_exposes_a_memorizer_and_not_a_random_split(kind):
    table = stays(2000, seed=2)
    trained, unrelated = (table["patient"].hash(seed) % 2 == 0 for seed in (0, 1))
    model = memorizer(kind, table, trained)
    asked = getattr(model, "predict_proba", getattr(model, "predict", model))
    answers = asked(table["age", "marker", "noise"].to_pandas()).reshape(table.height, -1)
    names = ["risk"] if kind == "number" else PRINTS[kind]
    scored = table.hstack(pl.DataFrame(answers[:, -len(names) :], names))
    exposed = cohortveil.audit(
        study(kind), table.with_columns(member=trained), member="member", model=model, workers=1
    )
    assert verdict(exposed, "membership") == "exposed"
    for members, is_exposed in ((trained, True), (unrelated, False)):
        data = scored.with_columns(member=members)
        results = cohortveil.audit(study(kind), data, member="member", score="risk", workers=1)
        assert (verdict(results, "membership") == "exposed") == is_exposed
        (best,) = results.select(metric="auroc", method="best", group="all")
        assert best.value > 0.7 if is_exposed else abs(best.value - 0.5) < 0.05
        assert results.select(method="memorizing_control")[0].details["flagged"]


def test_a_card_lists_exactly_what_predict_needs_and_nothing_of_the_source(table, tmp_path):
    born = pl.date(2020 - pl.col("age"), 1, 1)
    data = table.with_columns(born=born, seen=pl.date(2020, 6, 1)).drop("age")
    columns = {"age": {"role": "quasi", "type": "age", "born": "born", "at": "seen"}}
    columns |= {"sex": {"role": "quasi"}, "noise": {"role": "identifier"}}
    results = cohortveil.train(study("survival", columns=columns), data, tmp_path, workers=1)
    needs = [it["column"] for it in results.provenance["card"]["needs"]]
    assert needs == ["born", "seen", "sex"]
    assert cohortveil.predict(results.model, data[needs]).height == data.height
    page = (tmp_path / "recipient.html").read_text()
    assert "Hazard ratio" in page
    text = re.sub("<svg.*?</svg>", "", page, flags=re.S)
    for secret in (data.height, data["patient"].n_unique()):
        assert f"{secret:,}" not in text


def test_an_evaluation_finds_risks_that_are_too_low_elsewhere(table):
    model = cohortveil.train(study("binary"), table, workers=1).model
    sicker = stays(seed=3).with_columns(
        died=(pl.col("died") == 1) | (pl.int_range(pl.len()) % 3 == 0)
    )
    results = cohortveil.evaluate(study("binary"), sicker, model=model)
    assert results.select(metric="calibration_intercept")[0].low > 0.5
    assert "They differ from what was seen" in results.to_html()
    with pytest.raises(cohortveil.InputError, match="type 'binary'"):
        cohortveil.evaluate(study("number"), sicker, model=model)


@pytest.mark.parametrize(
    ("kind", "changes", "outcome", "message"),
    [
        ("survival", {"years": pl.col("years") - 1}, {}, "can't be negative"),
        (
            "survival",
            {"years": pl.when(pl.col("age") > 31).then("years")},
            {},
            "follow-up is blank",
        ),
        ("survival", {"died": pl.lit(0)}, {}, "no events"),
        ("survival", {}, {"horizons": [5, 365]}, "365 lies past all follow-up"),
        (
            "classes",
            {},
            {"classes": ["Mild", "Moderate", "Severe", "Dead"]},
            "No record has the class 'Dead'",
        ),
        ("classes", {}, {"classes": ["Mild", "Severe"]}, "not among"),
        ("classes", {"grade": pl.col("marker")}, {}, 'type = "number"'),
        ("number", {"days": pl.lit(3)}, {}, "same in every record"),
        ("number", {"days": pl.lit("long")}, {}, "expected"),
        ("binary", {}, {"time": "years"}, 'needs type = "survival"'),
    ],
)
def test_what_can_not_be_learned_gets_a_clear_message(table, kind, changes, outcome, message):
    with pytest.raises(cohortveil.InputError, match=message):
        cohortveil.train(study(kind, outcome), table.with_columns(**changes))


@pytest.mark.parametrize("kind", ["classes", "number", "survival"])
def test_a_synthetic_table_keeps_the_outcome_and_its_ties(kind):
    table, settings = stays(12_000), study(kind)
    results = cohortveil.synthesize(settings, table)
    assert results.select(metric="model_auroc", method="synthetic")[0].value > 0.66
    assert results.select(metric="compared_terms")[0].value >= 4
    model = cohortveil.train(settings | {"data": {}}, results.table, model="plain", workers=1).model
    found = cohortveil.evaluate(settings, table, model=model)
    name, least = {
        "classes": ("auroc", 0.62),
        "number": ("r2", 0.17),
        "survival": ("c_index", 0.66),
    }[kind]
    assert found.select(metric=name, method=None)[0].value > least
