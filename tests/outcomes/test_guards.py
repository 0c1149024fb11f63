"""Tables and models on which an outcome's own rules decide between a right and a false answer."""

import tomllib

import numpy as np
import polars as pl
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

import cohortveil
from cohortveil.learn.explanation import effects
from cohortveil.privacy.histograms import _occupied
from tests.outcomes.conftest import COLUMNS, stays, study

pytestmark = pytest.mark.filterwarnings("ignore::cohortveil.errors.InputWarning")

FEATURES = ["age", "marker", "noise"]
NUMBERS = {"columns": {name: COLUMNS[name] for name in FEATURES}}


@pytest.fixture(scope="module")
def split():
    return stays(6000).with_columns(patient=pl.int_range(6000), member=pl.int_range(6000) % 2)


def membership(settings, table, **given):
    results = cohortveil.audit(settings, table, member="member", workers=1, **given)
    verdict = next(it for it in results.verdicts if it.analysis == "membership")
    return verdict.outcome, results


@pytest.mark.parametrize("change", ["skewed and rescaled", "a sentinel"])
def test_a_numbers_scale_hides_no_leak(split, change):
    members = split.filter(member=1)
    model = HistGradientBoostingRegressor(max_iter=80, early_stopping=False)
    logs = model.fit(members[FEATURES], members["days"].log()).predict(split[FEATURES])
    days, scores = split["days"].to_numpy().copy(), np.exp(logs)
    if change == "a sentinel":
        days[0] = 9_999_999
    else:
        days, scores = days**3, 3 * scores**3
    table = split.with_columns(days=days, score=scores)
    assert membership(study("number", **NUMBERS), table, score="score")[0] == "exposed"


def test_classes_from_one_are_not_taken_for_a_models_classes_from_zero(split):
    table = split.with_columns(grade=pl.col("grade").rank("dense"))
    members = table.filter(member=1)
    model = HistGradientBoostingClassifier(max_iter=30, early_stopping=False)
    model.fit(members[FEATURES].to_pandas(), members["grade"].to_numpy() - 1)
    outcome, results = membership(study("classes", **NUMBERS), table, model=model)
    assert outcome == "exposed"
    assert results.select(analysis="utility", metric="auroc", method=None)[0].value > 0.6


def test_an_audit_attacks_every_time_that_the_model_speaks_of(split):
    members = split.filter(member=1)
    fitted = cohortveil.PrivateSurvival(
        None, horizons=[2, 5], kind="boosting", settings={"trees": 50}, random_state=0
    ).fit(members[FEATURES], members[["died", "years"]].to_numpy())
    numbers = {"columns": dict.fromkeys(FEATURES, COLUMNS["marker"])}
    settings = study("survival", {"horizons": [0.05]}, **numbers)
    assert membership(settings, split, model=fitted.model_)[0] == "exposed"


@pytest.mark.parametrize("is_listed", [False, True])
def test_no_output_of_a_released_plain_model_describes_a_few_patients(table, is_listed):
    few = pl.when(pl.col("patient").rank("dense") <= 6).then(pl.lit("Prison")).otherwise("grade")
    listed = {"classes": ["Mild", "Moderate", "Severe", "Prison"]} if is_listed else {}
    settings = study("classes", listed, models={"plain": {}})
    results = cohortveil.train(settings, table.with_columns(grade=few), workers=1)
    contents = next(it.outcome for it in results.verdicts if it.analysis == "contents")
    assert contents == ("exposed" if is_listed else "not_detected")
    assert is_listed or results.model.head.classes == ("mild", "moderate", "severe")


def test_an_evaluation_refuses_classes_that_are_coded_differently(table):
    ranks = table.with_columns(grade=pl.col("grade").rank("dense"))
    model = cohortveil.train(study("classes"), ranks, workers=1).model
    with pytest.raises(cohortveil.InputError, match="The model's classes must be"):
        cohortveil.evaluate(study("classes"), ranks.with_columns(pl.col("grade") - 1), model=model)


def test_an_effect_is_set_against_a_value_that_patients_have(table):
    quarters = table.with_columns(sex=pl.format("{}{}", "sex", pl.col("patient") % 4))
    model = cohortveil.train(study("survival", models={"plain": {}}), quarters, workers=1).model
    rows = {it["value"]: it for it in effects(model) if it["column"] == "sex"}
    (against,) = {it["against"] for it in rows.values()}
    assert rows[against]["effect"] == 1
    assert rows["m1"]["effect"] / rows["f0"]["effect"] == pytest.approx(2, rel=0.2)


def test_noise_alone_seldom_adds_a_far_octave():
    random, far = np.random.default_rng(0), 0
    for _ in range(500):
        sigmas = random.normal(size=182)
        sigmas[40:44] += 20
        found = np.flatnonzero(_occupied(sigmas))
        assert {40, 41, 42, 43} <= set(found)
        far += found.min() < 30 or found.max() > 54
    assert far <= 8


def test_a_draft_leaves_out_the_time_in_another_unit_and_two_days_that_span_the_number(
    table, command, tmp_path
):
    start = pl.Series(np.random.default_rng(0).integers(0, 3000, len(table)))
    spans = table[["patient", "age", "days"]].with_columns(
        day_in=start, day_out=start + pl.col("days").ceil()
    )
    months = table[["age", "died", "years"]].with_columns(months=pl.col("years") * 12)
    for given, options in ((spans, ["days"]), (months, ["died", "--time", "years"])):
        given.write_csv(path := tmp_path / "table.csv")
        drafted = tomllib.loads(command("init", path, "--outcome", *options)[1])["columns"]
        assert {name for name, it in drafted.items() if it["role"] in ("quasi", "feature")} == {
            "age"
        }


def test_an_xgboost_model_of_classes_is_refitted(split):
    xgboost = pytest.importorskip("xgboost")
    table = split.with_columns(grade=pl.col("grade").rank("dense") - 1)[:2000]
    members = table.filter(member=1)
    model = xgboost.XGBClassifier(n_estimators=10, n_jobs=1)
    model.fit(members[FEATURES].to_pandas(), members["grade"].to_numpy())
    outcome, results = membership(study("classes", **NUMBERS), table, model=model)
    assert (outcome, results.provenance["audited"]["surrogate"]) == ("exposed", False)


def test_a_private_model_of_classes_is_not_overconfident():
    random = np.random.default_rng(0)
    inputs = random.normal(size=(20_000, 3))
    grades = np.digitize(2 * inputs[:, 0] + random.logistic(size=20_000), [-2.5, -0.8, 0.8, 2.5])
    model = cohortveil.PrivateClassifier(classes=range(5), random_state=0).fit(inputs, grades)
    logs = np.log(model.predict_proba(inputs))
    best = minimize_scalar(lambda it: -log_softmax(it * logs, 1)[np.arange(20_000), grades].mean())
    assert best.x == pytest.approx(1, abs=0.1)
