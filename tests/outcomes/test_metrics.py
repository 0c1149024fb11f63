"""Each outcome's figures against scikit-survival, scikit-learn and statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import logit
from sklearn import metrics
from sksurv import metrics as survival
from sksurv.nonparametric import kaplan_meier_estimator
from sksurv.util import Surv

import cohortveil
from cohortveil.findings import Findings
from cohortveil.learn.fit import fit
from cohortveil.learn.recipe import DescentRecipe
from cohortveil.outcomes.task import Truth
from cohortveil.outcomes.utility import measure_utility
from cohortveil.stats.bootstrap import Resampler
from cohortveil.stats.censoring import concordance
from tests.outcomes.conftest import cohort_of, stays, study


def measured(kind, table):
    cohort = cohort_of(kind, table)
    answers = fit(cohort, DescentRecipe(), "patient", 0).predict(cohort)
    run, resampler = (
        (np.ones(len(cohort), bool), answers),
        Resampler.draw(cohort.patient_count, 200, 0),
    )
    found: Findings = measure_utility(Truth.of(cohort), cohort.patients, [run], resampler)
    rows = [it for it in found.measures if it.method != "no_skill"]
    return {(it.metric, it.details.get("of")): it.value for it in rows}, answers, cohort


def test_survival(table):
    found, answers, cohort = measured("survival", table)
    y = Surv.from_arrays(table["died"], table["years"])
    risks = answers[:, [cohort.task.all_edges.index(it) for it in (2, 5)]]
    harrell = survival.concordance_index_censored(y["event"], y["time"], risks[:, 1], 0)[0]
    assert found["c_index", None] == pytest.approx(harrell, abs=1e-6)
    areas = survival.cumulative_dynamic_auc(y, y, risks, [2, 5])[0]
    briers = survival.brier_score(y, y, 1 - risks, [2, 5])[1]
    times, left = kaplan_meier_estimator(y["event"], y["time"])
    for place, horizon in enumerate("25"):
        # They weigh a time that is tied with a censoring a little differently.
        assert found["auroc", horizon] == pytest.approx(areas[place], abs=5e-4)
        assert found["brier", horizon] == pytest.approx(briers[place], abs=5e-4)
        assert found["prevalence", horizon] == pytest.approx(1 - left[times <= int(horizon)][-1])
        assert found["mean_risk", horizon] == pytest.approx(found["prevalence", horizon], abs=0.01)


@pytest.mark.parametrize("seed", range(5))
def test_the_c_index_with_many_ties(seed):
    random, rows = np.random.default_rng(seed), np.arange(80)
    times, events, risks = (
        random.integers(0, 6, 80),
        random.random(80) < 0.6,
        random.integers(0, 4, 80),
    )
    ours = concordance(Resampler.draw(80, 0, 0), rows, times, events, risks)
    assert ours.value == pytest.approx(survival.concordance_index_censored(events, times, risks)[0])


def test_the_c_index_has_the_spread_of_fresh_samples():
    estimates = []
    for seed in range(150):
        it = stays(300, seed)
        parts = it["years"].to_numpy(), it["died"].to_numpy() == 1, it["marker"].to_numpy()
        estimates.append(concordance(Resampler.draw(300, 50, 0), np.arange(300), *parts))
    spread = np.std([it.value for it in estimates])
    assert np.mean([it.replicates.std() for it in estimates]) == pytest.approx(spread, rel=0.15)


def test_classes(table):
    found, answers, _ = measured("classes", table)
    y = table["grade"].to_numpy()
    assert found["auroc", None] == pytest.approx(
        metrics.roc_auc_score(y, answers, multi_class="ovr")
    )
    assert found["log_loss", None] == pytest.approx(metrics.log_loss(y, answers))
    assert found["brier", None] == pytest.approx(metrics.brier_score_loss(y, answers))
    assert found["accuracy", None] == pytest.approx((np.unique(y)[answers.argmax(1)] == y).mean())
    assert found["auroc", "severe"] == pytest.approx(
        metrics.roc_auc_score(y == "Severe", answers[:, 2])
    )


def test_numbers(table):
    found, answers, _ = measured("number", table)
    y = table["days"].to_numpy()
    assert found["r2", None] == pytest.approx(metrics.r2_score(y, answers))
    assert found["rmse", None] == pytest.approx(metrics.root_mean_squared_error(y, answers))
    assert found["mean_absolute_error", None] == pytest.approx(
        metrics.mean_absolute_error(y, answers)
    )
    assert found["calibration_slope", None] == pytest.approx(np.polyfit(answers, y, 1)[0])


def test_the_calibration_line(table):
    found, risks, cohort = measured("binary", table)
    y, logits, binomial = cohort.labels * 1.0, logit(risks), sm.families.Binomial()
    slope = sm.GLM(y, sm.add_constant(logits), binomial).fit().params[1]
    intercept = sm.GLM(y, np.ones(len(y)), binomial, offset=logits).fit().params[0]
    assert found["calibration_slope", None] == pytest.approx(slope)
    assert found["calibration_intercept", None] == pytest.approx(intercept, abs=1e-6)


@pytest.mark.parametrize("kind", ["classes", "number", "survival"])
def test_the_regression_of_a_release(table, kind):
    columns = {"sex": {"role": "quasi"}, "marker": {"role": "feature", "type": "number"}}
    settings = study(kind, columns=columns, strategies={"it": {}}, data={})
    results = cohortveil.deidentify(settings, table)
    is_man = (table["sex"] == "M").to_numpy()
    design = np.column_stack(
        [is_man != (is_man.mean() > 0.5), table["marker"], np.ones(len(is_man))]
    )
    if kind == "number":
        effect, expected = "difference", sm.OLS(table["days"].to_numpy(), design).fit().params[0]
    elif kind == "classes":
        fitted = sm.Logit((table["grade"] == "Mild").to_numpy() * 1.0, design).fit(disp=0)
        effect, expected = "odds_ratio", np.exp(fitted.params[0])
    else:
        fitted = sm.PHReg(table["years"].to_numpy(), design[:, :2], table["died"].to_numpy()).fit()
        effect, expected = "hazard_ratio", np.exp(fitted.params[0])
    for when in ("before", "after"):
        row = results.select(metric=f"{effect}_{when}", column="sex")[0]
        assert row.value == pytest.approx(expected, rel=0.05 if kind == "survival" else 1e-5)
