"""The noise, the thresholds and the accounting, against independent oracles."""

import dp_accounting
import numpy as np
import pytest
from dp_accounting.pld import privacy_loss_distribution as pld
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from cohortveil.privacy import gaussian
from cohortveil.privacy.discrete import discrete_gaussian, with_discrete_noise
from cohortveil.privacy.mechanisms import DiscreteGaussian, ThresholdedGaussian
from cohortveil.privacy.noise import Randomness
from cohortveil.privacy.weighted import NoisySums
from cohortveil.synthesis.counts.plan import plan_counts
from cohortveil.synthesis.table.plan import plan_synthesis


@given(st.floats(0.01, 50), st.floats(-10, -3))
def test_the_closed_form_agrees_with_dp_accounting(epsilon, exponent):
    noise = gaussian.noise_for(epsilon, 10**exponent)
    assert noise == pytest.approx(dp_accounting.get_sigma_gaussian(epsilon, 10**exponent), 1e-4)
    assert epsilon * 0.9999 < gaussian.epsilon_at(noise, 10**exponent) <= epsilon


@pytest.mark.parametrize("product", ["synthesis", "counts"])
def test_a_plan_spends_its_epsilon_with_selection_included(product, study_of, read, records):
    tables = {"one": {"by": ["sex"]}, "two": {"by": ["department"]}}
    study, cohort = read(study_of(counts=tables), records)
    guarantee = plan_counts(cohort, study.counts, seed=0).guarantee
    if product == "synthesis":
        guarantee = plan_synthesis(cohort, study.synthesis, seed=0).guarantee
    oracle = dp_accounting.pld.PLDAccountant(value_discretization_interval=1e-4)
    for mechanism in guarantee.mechanisms:
        oracle.compose(dp_accounting.GaussianDpEvent(mechanism.noise))
    selection = sum(mechanism.threshold_delta for mechanism in guarantee.mechanisms)
    assert selection == pytest.approx(0.05 * guarantee.delta)
    assert oracle.get_epsilon(guarantee.delta - selection) == pytest.approx(1, abs=1e-3)
    assert 0.999 < guarantee.epsilon <= 1
    assert guarantee.delta < 1 / cohort.patient_count


@pytest.mark.parametrize("keys", [1, 8, 10_000])
def test_a_patients_own_keys_are_named_less_often_than_delta(keys):
    """However thinly the patient's weight is spread. With 10 records it is a reported group's."""
    mechanism = ThresholdedGaussian(name="keys", noise=20, threshold_delta=0.3)
    tally, trials = {str(key): 1 / keys for key in range(keys)}, 2_000 if keys < 100 else 100
    sums = [NoisySums(mechanism, 1, Randomness(seed)) for seed in range(trials)]
    threshold = sums[0].threshold(1)
    assert 10 * stats.norm.sf(threshold - 0.5, loc=11, scale=20) <= 0.3 * (1 + 1e-9)
    named = sum(bool(it.selected(tally, (), 1)) for it in sums)
    chance = stats.norm.sf(np.floor(threshold) + 0.5, loc=1 / keys, scale=20)
    assert stats.binomtest(named, trials, chance).pvalue > 1e-3


def test_sums_have_the_noise_that_they_state_and_stop_at_their_budget():
    sums = NoisySums(ThresholdedGaussian(name="sums", noise=30), 4, Randomness(0))
    assert stats.kstest(sums.noisy(np.zeros(20_000), 1), "norm", (0, 60)).pvalue > 1e-3
    with pytest.raises(RuntimeError):
        sums.noisy(np.zeros(1), 3.1)


@pytest.mark.parametrize("scale", [1, 3, 10])
def test_discrete_noise_has_its_exact_probabilities(scale):
    draws = discrete_gaussian(scale, 100_000, Randomness(scale))
    support = np.arange(-20 * scale, 20 * scale + 1)
    chances = np.exp(-(support**2) / (2 * scale**2))
    expected = np.bincount(support.clip(-3 * scale, 3 * scale) + 3 * scale, chances / chances.sum())
    found = np.bincount(draws.clip(-3 * scale, 3 * scale) + 3 * scale)
    assert stats.chisquare(found, expected * len(draws)).pvalue > 1e-3


@pytest.mark.parametrize("sensitivity", [1, 3, 1024])
def test_discrete_noise_is_as_private_as_the_gaussian_that_accounts_for_it(sensitivity):
    mechanism = DiscreteGaussian(name="cells", noise=gaussian.noise_for(1, 1e-5))
    noisy, scale = with_discrete_noise(np.zeros(20_000, int), sensitivity, mechanism, Randomness(0))
    assert noisy.std() == pytest.approx(scale, rel=0.02)
    oracle = pld.from_discrete_gaussian_mechanism(
        scale, sensitivity, value_discretization_interval=1e-6
    )
    assert oracle.get_epsilon_for_delta(1e-5) <= 1
