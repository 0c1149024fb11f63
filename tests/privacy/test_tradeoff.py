import numpy as np
import pytest
from scipy.stats import norm

import cohortveil
from cohortveil.privacy.mechanisms import Gaussian, SampledGaussian, ThresholdedGaussian
from cohortveil.privacy.tradeoff import tradeoff
from tests.learn.tables import planned, recipe_with

FPRS = [0.001, 0.01, 0.1]


@pytest.mark.parametrize("mu", [0.01, 0.268, 1, 4])
def test_a_gaussian_has_its_closed_form_and_is_never_understated(mu):
    curve = tradeoff((Gaussian(name="all", noise=2 / mu, steps=4),))
    ours = np.array([*curve.tpr(FPRS), curve.auroc, curve.advantage])
    exact = [*norm.cdf(norm.ppf(FPRS) + mu), norm.cdf(mu / 2**0.5), 2 * norm.cdf(mu / 2) - 1]
    assert (ours >= np.array(exact) - 1e-12).all()
    assert ours == pytest.approx(exact, abs=1e-4)


# From riskcal 1.5.1's get_beta_from_pld and get_advantage_from_pld, on a grid of 1e-4.
@pytest.mark.parametrize(
    ("noise", "rate", "steps", "beside", "expected"),
    [
        (1.0, 0.01, 1000, None, [0.004014, 0.0291, 0.194179, 0.61483, 0.16102]),
        (8.0, 0.125, 240, 16.0, [0.002275, 0.019041, 0.1515, 0.57045, 0.09971]),
        (0.7, 0.001, 500, None, [0.001389, 0.012301, 0.111724, 0.51657, 0.02201]),
        (2.0, 0.5, 3, 8.0, [0.00519, 0.034412, 0.210827, 0.62872, 0.17782]),
    ],
)
def test_sampled_steps_agree_with_riskcal(noise, rate, steps, beside, expected):
    sgd = SampledGaussian(name="dp-sgd", noise=noise, sampling_rate=rate, steps=steps)
    curve = tradeoff((sgd, Gaussian(name="other", noise=beside)) if beside else (sgd,))
    assert [*curve.tpr(FPRS), curve.auroc, curve.advantage] == pytest.approx(expected, abs=1e-4)


def test_a_threshold_adds_its_delta():
    naming = ThresholdedGaussian(name="encoding", noise=1e9, threshold_delta=0.05)
    assert tradeoff((naming,)).tpr(0.01) == pytest.approx(0.06)


@pytest.mark.parametrize("rate", [0.1, 1])
def test_next_to_no_noise_bounds_nothing(rate):
    curve = tradeoff((SampledGaussian(name="dp-sgd", noise=1e-3, sampling_rate=rate, steps=99),))
    assert curve.auroc == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("margins", [{"membership_auroc": 0.55}, {"membership_tpr": 0.02}])
def test_budget_finds_the_epsilon_at_which_a_default_model_just_meets_the_margins(margins):
    found = cohortveil.budget(50_000, **margins)
    plan = planned(recipe_with(epsilon=found.epsilon), 50_000, "patient")
    curve, (margin,) = tradeoff(plan.mechanisms), margins.values()
    assert 0.99 * margin < (curve.auroc if margin > 0.5 else curve.tpr(0.01)) <= margin
