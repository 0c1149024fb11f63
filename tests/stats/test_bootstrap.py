from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import average_precision_score, roc_auc_score

from cohortveil.stats.bootstrap import Resampler
from cohortveil.stats.estimate import mean_over_runs
from cohortveil.stats.ranking import auprc, auroc


def weights(resampler):
    return resampler.tape[resampler.starts[:, None] + np.arange(resampler.resamples)].astype(float)


def clustered(random, patient_count, shift=1.0):
    """Patients with several records each, which share an outcome and most of their score."""
    patients = np.repeat(np.arange(patient_count), random.integers(1, 8, patient_count))
    labels = (random.random(patient_count) < 0.4)[patients]
    noise = 0.8 * random.normal(size=patient_count)[patients]
    return patients, labels, shift * labels + noise + 0.6 * random.normal(size=len(patients))


def correlation(x, y, sample_weight):
    covariance = np.cov(x, y, aweights=sample_weight)
    return covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1])


STATISTICS = [
    (auroc, roc_auc_score),
    (auprc, average_precision_score),
    (Resampler.correlation, correlation),
]


@pytest.mark.parametrize(("ours", "oracle"), STATISTICS)
@given(seed=st.integers(0, 1000), decimals=st.sampled_from([0, 1, 9]))
def test_replicates_and_influence_match_a_weighted_oracle(ours, oracle, seed, decimals):
    patients, labels, scores = clustered(np.random.default_rng(seed), 60)
    scores = scores.round(decimals)
    resampler = Resampler.draw(60, 3, seed)
    estimate = ours(resampler, patients, labels, scores)

    def at(patient_weights):
        return oracle(labels, scores, sample_weight=patient_weights[patients])

    assert estimate.value == pytest.approx(at(np.ones(60)))
    assert estimate.replicates == pytest.approx([at(column) for column in weights(resampler).T])
    nudged = at(1 + 1e-6 * (np.arange(60) == 7))
    assert estimate.influence[7] == pytest.approx((nudged - estimate.value) / 1e-6, abs=1e-6)


def test_bca_equals_scipy_on_the_same_replicates():
    values = np.random.default_rng(0).lognormal(size=80)
    estimate = Resampler.draw(80, 1500, 0).mean(np.arange(80), values)
    known = SimpleNamespace(bootstrap_distribution=estimate.replicates)
    expected = stats.bootstrap((values,), np.mean, n_resamples=0, bootstrap_result=known)
    assert estimate.interval() == pytest.approx(tuple(expected.confidence_interval))


def test_bca_of_a_clustered_auroc_agrees_with_scipy_on_its_own_resamples():
    patients, labels, scores = clustered(np.random.default_rng(1), 120, shift=2.0)
    wins = (scores[labels, None] > scores[~labels]).astype(float)

    def of_patients(drawn):
        counts = np.bincount(drawn, minlength=120)[patients]
        return (
            counts[labels] @ wins @ counts[~labels] / counts[labels].sum() / counts[~labels].sum()
        )

    expected = stats.bootstrap((np.arange(120),), of_patients, n_resamples=8000, rng=0)
    estimate = auroc(Resampler.draw(120, 8000, 0), patients, labels, scores)
    assert estimate.interval() == pytest.approx(tuple(expected.confidence_interval), abs=0.005)


def test_intervals_of_runs_that_share_clustered_patients_cover_the_truth():
    random = np.random.default_rng(2)
    truth = stats.norm.cdf(1 / np.sqrt(2))
    covered = []
    for seed in range(400):
        patients, labels, scores = clustered(random, 200)
        resampler = Resampler.draw(200, 500, seed)
        halves = random.random((4, 200))[:, patients] < 0.5
        runs = [auroc(resampler, patients[half], labels[half], scores[half]) for half in halves]
        low, high = mean_over_runs(runs).interval()
        covered.append(low <= truth <= high)
    assert 0.92 <= np.mean(covered) <= 0.98


def test_resamples_of_a_large_cohort_have_the_right_spread_and_are_uncorrelated():
    count = 300_000
    values = np.random.default_rng(3).normal(size=count)
    replicates = Resampler.draw(count, 1500, 0).mean(np.arange(count), values).replicates
    assert replicates.std() * np.sqrt(count) == pytest.approx(1, abs=0.06)
    for lag in range(1, 20):
        assert abs(np.corrcoef(replicates[lag:], replicates[:-lag])[0, 1]) < 0.1


def test_repeating_a_run_narrows_nothing():
    estimate = auroc(Resampler.draw(50, 200, 0), *clustered(np.random.default_rng(4), 50))
    assert mean_over_runs([estimate] * 6).interval() == pytest.approx(estimate.interval())


def test_a_subset_keeps_its_patients_weights():
    resampler = Resampler.draw(50, 20, 0)
    patients, values = np.array([40, 3, 40, 9]), np.arange(4.0)
    subset, renumbered = resampler.among(patients)
    expected = resampler.total(patients, values).replicates
    assert subset.total(renumbered, values).replicates == pytest.approx(expected)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_resamples_with_one_outcome_class_are_left_out():
    patients = np.arange(12)
    estimate = auroc(Resampler.draw(12, 200, 0), patients, patients == 5, patients / 12)
    assert np.isnan(estimate.replicates).any()
    assert np.isfinite(estimate.interval()).all()


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_an_undefined_statistic_is_an_empty_measure_and_leaves_the_mean_alone():
    resampler, patients = Resampler.draw(12, 50, 0), np.arange(12)
    one_class = auroc(resampler, patients, patients < 0, patients / 12)
    constant = resampler.correlation(patients, np.full(12, 0.1), patients / 12)
    for estimate in (one_class, constant, mean_over_runs([one_class, one_class])):
        row = estimate.measure("utility", "auroc")
        assert (row.value, row.low, row.high) == (None, None, None)
    ties = auroc(resampler, patients, patients < 5, np.ones(12))
    assert mean_over_runs([one_class, ties]).value == 0.5


def test_more_resamples_stay_on_the_tape():
    resampler = Resampler.draw(2**18, 10, 0).with_resamples(500)
    assert resampler.starts.max() + 500 <= len(resampler.tape)
