import numpy as np
import pytest
from scipy import stats

from cohortveil.learn.plan import TrainingPlan
from cohortveil.learn.randomness import Randomness


def test_a_seed_repeats_and_no_seed_does_not():
    assert np.array_equal(Randomness(3).normal(99), Randomness(3).normal(99))
    assert not np.array_equal(Randomness(3).normal(99), Randomness(4).normal(99))
    assert not np.array_equal(Randomness(None).normal(99), Randomness(None).normal(99))


def test_normals_are_normal_far_into_the_tails():
    randomness = Randomness(0)
    draws = np.concatenate([randomness.normal(10_001) for _ in range(1000)]).astype(float)
    edges = np.array([-np.inf, *np.linspace(-4.5, 4.5, 91), np.inf])
    expected = len(draws) * np.diff(stats.norm.cdf(edges))
    assert stats.chisquare(np.histogram(draws, edges)[0], expected).pvalue > 0.01


def test_normals_that_share_a_radius_are_independent():
    first, second = Randomness(1).normal(400_000).reshape(2, -1).astype(float)
    for power in (1, 2):
        assert abs(np.corrcoef(first**power, second**power)[0, 1]) < 0.008


def test_no_draw_is_handed_out_twice():
    randomness = Randomness(2)
    draws = [randomness.normal(size)[:2].tobytes() for size in [5, 9000, 9000, 40_000] * 20]
    assert len(set(draws)) == len(draws)


@pytest.mark.parametrize("word", [0, 1, 2**63, 2**64 - 1])
def test_extreme_words_give_finite_normals_and_reach_nine_sigma(word, monkeypatch):
    monkeypatch.setattr(Randomness, "words", lambda _, count: np.full(count, word, np.uint64))
    draws = Randomness(0).normal(4)
    assert np.isfinite(draws).all()
    assert (abs(draws).max() > 9) == (word != 2**63)


def test_batches_are_poisson_samples():
    plan = TrainingPlan("patient", units=50, sampling_rate=0.2, steps=20_000)
    coins = np.zeros((plan.steps, 50), int)
    for step, batch in enumerate(plan.batches(50, Randomness(0))):
        np.add.at(coins[step], batch, 1)
    assert coins.max() == 1
    assert coins.mean(axis=0) == pytest.approx(0.2, abs=0.011)
    assert coins.sum(axis=1).var() == pytest.approx(50 * 0.2 * 0.8, rel=0.04)
    two_steps = np.hstack([coins[1:], coins[:-1]])
    assert abs(np.corrcoef(two_steps.T) - np.eye(100)).max() < 0.035
