import numpy as np
import pytest
from sklearn import metrics
from sklearn.calibration import calibration_curve

from cohortveil.outcomes.utility import measure_utility, measure_utility_change
from cohortveil.stats.bootstrap import Resampler
from cohortveil.stats.groups import Group
from tests.conftest import binary_truth

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

RANDOM = np.random.default_rng(0)
PATIENTS = RANDOM.integers(1500, size=3000)
RISKS = RANDOM.beta(1, 3, 3000)
LABELS = RANDOM.random(3000) < RISKS**1.3
HELD = PATIENTS % 2 == 0
RESAMPLER = Resampler.draw(1500, 300, 0)


def rows(findings, metric, method=None, group="all"):
    wanted = (metric, method, group)
    return [row for row in findings.measures if (row.metric, row.method, row.group) == wanted]


def calibration_error(labels, risks):
    observed, predicted = calibration_curve(labels, risks, n_bins=10)
    counts = np.histogram(risks, np.linspace(0, 1, 11))[0]
    return np.average(abs(observed - predicted), weights=counts[counts > 0])


ORACLES = {
    "auroc": metrics.roc_auc_score,
    "auprc": metrics.average_precision_score,
    "accuracy": lambda labels, risks: metrics.accuracy_score(labels, risks > 0.5),
    "f1": lambda labels, risks: metrics.f1_score(labels, risks > 0.5),
    "brier": metrics.brier_score_loss,
    "log_loss": metrics.log_loss,
    "ece": calibration_error,
}


@pytest.fixture(scope="module")
def findings():
    return measure_utility(binary_truth(LABELS), PATIENTS, [(HELD, RISKS)], RESAMPLER)


@pytest.mark.parametrize("metric", ORACLES)
def test_metrics_and_their_no_skill_baseline_match_scikit_learn(findings, metric):
    labels = LABELS[HELD]
    for method, risks in [(None, RISKS[HELD]), ("no_skill", np.full(len(labels), labels.mean()))]:
        (row,) = rows(findings, metric, method)
        assert row.value == pytest.approx(ORACLES[metric](labels, risks), abs=1e-12)
        assert row.low <= row.value <= row.high


def test_the_reliability_diagram_matches_scikit_learn(findings):
    expected = calibration_curve(LABELS[HELD], RISKS[HELD], n_bins=10, strategy="quantile")
    points = rows(findings, "reliability")
    assert [row.value for row in points] == pytest.approx(expected[0])
    assert [row.details["predicted"] for row in points] == pytest.approx(expected[1])


def test_net_benefit_follows_its_definition(findings):
    (row,) = [row for row in rows(findings, "net_benefit") if row.details["threshold"] == 0.2]
    _, false, _, true = metrics.confusion_matrix(LABELS[HELD], RISKS[HELD] >= 0.2).ravel()
    assert row.value == pytest.approx((true - false / 4) / HELD.sum())
    assert row.details["treat_all"] == pytest.approx(np.where(LABELS, 1, -1 / 4)[HELD].mean())


def test_ten_patients_are_never_described_however_many_records_and_runs_they_have():
    patients = np.repeat(np.arange(200), 20)
    labels, risks = np.arange(4000) % 2 == 0, np.where(patients < 10, 0.9, 0.001)
    groups = [Group("ward", str(size), np.flatnonzero(patients < size)) for size in (10, 11)]
    runs = [(np.ones(4000, bool), risks)] * 3
    found = measure_utility(binary_truth(labels), patients, runs, RESAMPLER, groups)
    assert {row.group for row in found.measures} == {"all", "ward=11"}
    assert [row.details["patients"] for row in rows(found, "reliability")] == [190]
    assert not rows(found, "net_benefit")


def test_risks_of_exactly_zero_and_one_give_finite_figures():
    found = measure_utility(binary_truth(LABELS), PATIENTS, [(HELD, RISKS.round())], RESAMPLER)
    estimates = [row for row in found.measures if row.metric != "constant"]
    assert all(None not in (row.value, row.low, row.high) for row in estimates)


def test_a_change_is_paired(findings):
    worse = np.clip(RISKS + np.random.default_rng(1).normal(0, 0.03, 3000), 0, 1)
    group = Group("ward", "a", np.flatnonzero(PATIENTS < 700))
    found = measure_utility_change(
        binary_truth(LABELS), PATIENTS, [(HELD, worse)], [(HELD, RISKS)], RESAMPLER, [group]
    )
    for name, scored in [("all", HELD), ("ward=a", HELD & (PATIENTS < 700))]:
        (change,) = rows(found, "auroc_change", group=name)
        after, before = (ORACLES["auroc"](LABELS[scored], side[scored]) for side in (worse, RISKS))
        assert change.value == pytest.approx(after - before)
    (alone,), (change,) = rows(findings, "auroc"), rows(found, "auroc_change")
    assert change.high - change.low < (alone.high - alone.low) / 3
