import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from cohortveil.attacks.canaries import audit_canaries, epsilon_lower_bound
from cohortveil.data.load import load_cohort
from cohortveil.data.schema import Column, Source
from cohortveil.jobs.assess.canaries import check_guarantee
from cohortveil.learn.fit import fit
from cohortveil.learn.sgd import linear
from cohortveil.outcomes.binary import Binary
from cohortveil.privacy.noise import Randomness
from tests.learn.tables import recipe_with


@pytest.mark.parametrize(
    ("canaries", "delta", "bound"), [(100, 0, 0.702), (100, 1e-4, 0.699), (1000, 1e-4, 0.673)]
)
def test_worked_examples_of_the_paper(canaries, delta, bound):
    assert epsilon_lower_bound(canaries, 100, 75, delta, 0.05) == pytest.approx(bound, abs=1e-3)


def test_all_guesses_right_has_a_closed_form():
    accuracy = expit(epsilon_lower_bound(200, 200, 200, 0, 0.05))
    assert accuracy**200 == pytest.approx(0.05, rel=1e-3)


@pytest.mark.parametrize("correct", [0, 30, 50, 55])
def test_chance_refutes_nothing(correct):
    assert epsilon_lower_bound(100, 100, correct, 1e-5, 0.05) == 0


def test_bound_is_valid_and_nearly_tight_for_randomized_response():
    random = np.random.default_rng(0)

    def respond(included):
        return included ^ (random.random(len(included)) > expit(1.0))

    bounds = np.array([audit_canaries(respond, 0, random).lower_bound for _ in range(60)])
    assert np.mean(bounds > 1) <= 0.1
    assert np.median(bounds) > 0.75


def trained(unit="patient", **recipe):
    random = np.random.default_rng(0)
    table = pl.DataFrame({"lab": random.normal(size=2000), "y": random.integers(2, size=2000)})
    columns = {"lab": Column(role="feature", type="number")}
    cohort = load_cohort(Source(), columns, Binary(column="y"), table)
    return fit(cohort, recipe_with(**recipe), unit, 0)


def bound_of(model):
    (row,) = check_guarantee(model, 0).measures
    assert (row.analysis, row.method, row.unit) == ("privacy", "canary", model.unit)
    return row.value


@pytest.fixture(scope="module", params=[("patient", None), ("record", 200)])
def private(request):
    unit, batch_size = request.param
    return trained(unit, epsilon=1.0, batch_size=batch_size)


def test_bound_stays_below_the_claim(private):
    assert bound_of(private) < private.guarantee.epsilon_of(private.guarantee.mechanism("dp-sgd"))


def test_audit_has_power_against_a_weak_guarantee():
    model = trained(epsilon=8.0)
    assert 1 < bound_of(model) < model.guarantee.epsilon_of(model.guarantee.mechanism("dp-sgd"))


def test_bound_exceeds_the_claim_without_noise(private, monkeypatch):
    monkeypatch.setattr(Randomness, "add_noise", lambda *_: None)
    assert bound_of(private) > 4 * private.guarantee.epsilon


def test_bound_exceeds_the_claim_without_clipping(private, monkeypatch):
    clipped_sum = linear._clipped_sum
    monkeypatch.setattr(linear, "_clipped_sum", lambda *given: clipped_sum(*given[:-1], np.inf))
    assert bound_of(private) > 4 * private.guarantee.epsilon


def test_bound_exceeds_the_claim_if_a_patients_records_are_clipped_one_by_one(monkeypatch):
    def clip_records(weights, _batch, starts, *rest):
        return clipped_sum(weights, np.arange(starts[-1]), np.arange(starts[-1] + 1), *rest)

    model, clipped_sum = trained(epsilon=1.0), linear._clipped_sum
    monkeypatch.setattr(linear, "_clipped_sum", clip_records)
    assert bound_of(model) > model.guarantee.epsilon


def test_plain_model_has_no_check():
    assert not check_guarantee(trained(), 0).measures
