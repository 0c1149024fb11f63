import hashlib

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from scipy import stats

from cohortveil.learn.sgd.plan import TrainingPlan
from cohortveil.privacy.box_muller import add_box_muller
from cohortveil.privacy.noise import Randomness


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
    first, second = np.hstack(
        [Randomness(seed).normal(20_000).reshape(2, -1) for seed in range(20)]
    )
    for power in (1, 2):
        assert abs(np.corrcoef(first**power, second**power)[0, 1]) < 0.008


def test_no_draw_is_handed_out_twice():
    randomness = Randomness(2)
    draws = [randomness.normal(size)[:2].tobytes() for size in [5, 9000, 9000, 40_000] * 20]
    assert len(set(draws)) == len(draws)


def test_the_series_equal_the_librarys_transform_out_to_nine_sigma():
    words = np.random.default_rng(0).integers(0, 2**32, (3, 5000), np.uint32)
    words[0, :3200] >>= np.arange(3200, dtype=np.uint32) // 100
    words[:, :2] = [[0, 2**32 - 1]] * 3
    normals = np.zeros(10_000, np.float32)
    add_box_muller(normals, words.ravel(), 1.0)
    radius = np.sqrt(-2 * np.log((words[0] + (words[1] + 0.5) / 2**32) / 2**32))
    angle = (words[2] | 1).view(np.int32) * np.pi / 2**32
    cosine = np.where(words[2] & 1, -1, 1) * np.cos(angle)
    np.testing.assert_allclose(normals, np.ravel(radius * [cosine, np.sin(angle)]), atol=3e-6)
    assert normals[0] > 9


@pytest.mark.parametrize("size", [1, 2, 33, 2**15 + 1, 2**16])
def test_every_value_gets_noise(size):
    values = np.zeros(size, np.float32)
    Randomness(0).add_noise(values, 3.0)
    assert values.all()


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


def test_the_keystream_is_aes_in_counter_mode_and_never_repeats_a_nonce(monkeypatch):
    monkeypatch.setattr("cohortveil.privacy.noise._BYTES_PER_NONCE", 64)
    randomness, key = Randomness(7), hashlib.sha256(b"7").digest()
    for nonce in range(3):
        counter = modes.CTR(nonce.to_bytes(12) + (2).to_bytes(4))
        expected = Cipher(algorithms.AES(key), counter).encryptor().update(bytes(64))
        assert randomness.words(8).tobytes() == expected
