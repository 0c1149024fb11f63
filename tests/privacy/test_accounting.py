import json
import math

import dp_accounting
import numpy as np
import pytest
from scipy import optimize, stats

from cohortveil.errors import InputError
from cohortveil.jobs.budget import budget
from cohortveil.privacy.accounting import group_epsilon, spent_epsilon
from cohortveil.privacy.mechanisms import SampledGaussian
from tests.learn.tables import planned, recipe_with


def gaussian_epsilon(shift, delta):
    """The exact transform of a Gaussian mechanism, from its definition."""

    def excess(epsilon):
        upper, lower = -epsilon / shift + shift / 2, -epsilon / shift - shift / 2
        return stats.norm.cdf(upper) - math.exp(epsilon) * stats.norm.cdf(lower) - delta

    return optimize.brentq(excess, 0, 200)


def test_reference_budgets(shared):
    reference = json.loads((shared / "reference/budgets.json").read_text())
    for row in reference["budgets"]:
        sizes = row["records"], row["batch_size"], row["epochs"]
        given = {"noise": row["noise"], "delta": row["delta"]}
        renyi = budget(*sizes, **given, accountant="rdp", orders=reference["orders"])
        assert renyi.steps == row["steps"]
        assert renyi.epsilon == pytest.approx(row["epsilon_rdp"], abs=0.001)
        assert budget(*sizes, **given).epsilon == pytest.approx(row["epsilon_pld"], rel=0.003)


def test_the_papers_settings_do_not_give_its_epsilon():
    orders = [1.25, 1.5, 2, 3, 4, 8, 16, 32, 64, 128, 256]
    spent = budget(99839, 256, 150, noise=1.1, delta=1e-5, accountant="rdp", orders=orders)
    assert spent.epsilon == pytest.approx(3.2498, abs=1e-4)


@pytest.mark.parametrize("accountant", ["pld", "rdp"])
def test_epsilon_is_zero_and_never_negative(accountant):
    step = SampledGaussian(name="dp-sgd", noise=100, sampling_rate=0.001)
    assert spent_epsilon((step,), 0.01, accountant) == 0


@pytest.mark.parametrize("noise", [0.8, 0.2, 0.01, 1e-6, 1e9])
@pytest.mark.parametrize("batch_size", [1000, 8000])
def test_extreme_noise_gives_a_finite_epsilon(noise, batch_size):
    assert 0 <= budget(8000, batch_size, 125, noise=noise).epsilon < math.inf


@pytest.mark.parametrize("target", [0.01, 1, 100])
@pytest.mark.parametrize("batch_size", [256, 50_000])
def test_noise_meets_the_target_with_little_to_spare(target, batch_size):
    assert 0.99 * target < budget(50_000, batch_size, 10, epsilon=target).epsilon <= target


@pytest.mark.parametrize(
    "settings",
    [
        {"epsilon": 0.01},
        {"epsilon": 100},
        {"epsilon": 1, "batch_size": 200},
        {"epsilon": 2, "accountant": "rdp", "calibrate": False},
    ],
)
def test_all_mechanisms_together_meet_the_target(settings):
    guarantee = planned(recipe_with(**settings), 5000, "patient", 20).guarantee()
    assert (
        guarantee.epsilon_of(guarantee.mechanism("dp-sgd"))
        < guarantee.epsilon
        <= settings["epsilon"]
    )
    assert guarantee.epsilon > 0.99 * settings["epsilon"]


def test_the_total_is_that_of_one_gaussian_less_the_thresholds_delta():
    guarantee = planned(recipe_with(epsilon=1), 50_000, "patient", 20).guarantee()
    assert [part.name for part in guarantee.mechanisms] == [
        "count",
        "encoding",
        "dp-sgd",
        "calibration",
    ]
    assert guarantee.delta == 1 / (10 * guarantee.units)
    shift = math.sqrt(sum(part.steps / part.noise**2 for part in guarantee.mechanisms))
    left = guarantee.delta - guarantee.mechanism("encoding").threshold_delta
    assert left < guarantee.delta
    assert guarantee.epsilon == pytest.approx(gaussian_epsilon(shift, left), rel=1e-6)


def test_given_noise_is_used_exactly_and_both_epsilons_are_reported():
    recipe = recipe_with(noise=1.0, batch_size=1000, epochs=10, delta=1e-6)
    guarantee = planned(recipe, 100_000, "record").guarantee()
    assert guarantee.mechanism("dp-sgd").noise == 1.0
    assert (
        guarantee.epsilon_of(guarantee.mechanism("dp-sgd"))
        == budget(100_000, 1000, 10, noise=1.0, delta=1e-6).epsilon
    )
    step = dp_accounting.PoissonSampledDpEvent(0.01, dp_accounting.GaussianDpEvent(1.0))
    oracle = dp_accounting.pld.PLDAccountant().compose(step, 1000)
    for noise in (32.0, 8.0, 16.0):
        oracle.compose(dp_accounting.GaussianDpEvent(noise))
    assert guarantee.epsilon == pytest.approx(oracle.get_epsilon(0.95e-6), rel=0.002)


def test_groups_of_records():
    sampled = (SampledGaussian(name="dp-sgd", noise=1.0, sampling_rate=0.01, steps=1000),)
    assert spent_epsilon(sampled, 1e-5) == pytest.approx(1.83, abs=0.01)
    assert 11 < group_epsilon(sampled, 1e-5, 5) < 12
    whole = (SampledGaussian(name="dp-sgd", noise=45.0, steps=100),)
    assert group_epsilon(whole, 1e-6, 10) == pytest.approx(gaussian_epsilon(100 / 45, 1e-6))


def test_only_a_record_level_guarantee_is_restated_for_groups():
    assert planned(recipe_with(epsilon=1), 5000, "patient").guarantee().group_epsilons() == {}
    groups = planned(recipe_with(epsilon=1), 5000, "record").guarantee().group_epsilons()
    assert list(groups) == [2, 5, 10]
    assert np.all(np.array(list(groups.values())) > [2, 5, 10])


def test_a_large_delta_is_refused_in_training_but_answered_by_budget():
    with pytest.raises(InputError, match="not below 1 / 1,"):
        planned(recipe_with(epsilon=1, delta=0.001), 1000, "patient")
    assert "not below" in budget(1000, 100, 1, noise=1, delta=0.001).warning
    assert budget(1000, 100, 1, noise=1).warning is None


def test_a_batch_above_the_cohort_takes_everyone():
    spent = budget(100, 256, 7, noise=5)
    assert (spent.sampling_rate, spent.steps) == (1, 7)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "either noise or epsilon"),
        ({"noise": 1, "epsilon": 1}, "either noise or epsilon"),
        ({"noise": 0}, "noise"),
        ({"noise": 1, "delta": 0}, "delta"),
        ({"epsilon": float("nan")}, "epsilon"),
        ({"noise": 1, "orders": [2]}, "orders"),
    ],
)
def test_bad_budgets(arguments, cause):
    with pytest.raises(InputError, match=cause):
        budget(1000, 10, 1, **arguments)
