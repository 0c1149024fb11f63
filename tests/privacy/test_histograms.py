import math

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from cohortveil.data.cohort import PATIENT
from cohortveil.learn.fit import fit
from cohortveil.learn.sgd.plan import TrainingPlan
from cohortveil.privacy.contributions import ContributionBound, Contributions
from cohortveil.privacy.histograms import NoisyHistograms
from cohortveil.privacy.noise import Randomness
from tests.learn.tables import cohort_of, recipe_with, records

KEYS = pl.Series([None, *(f"k{number}" for number in range(40)), "k1"])


@given(st.lists(st.integers(0, len(KEYS) - 1), min_size=1, max_size=200))
def test_a_patient_changes_a_tally_by_one_in_l2_and_brings_few_keys(added):
    others = [1, 2, 2, 3, 0]
    owners = np.array([0, 1, 1, 2, 2] + [3] * len(added))
    before = Contributions.drawn(owners[:5], ContributionBound(), Randomness(0)).tally(
        KEYS, np.array(others)
    )
    after = Contributions.drawn(owners, ContributionBound(), Randomness(0)).tally(
        KEYS, np.array(others + added)
    )
    changes = [after[key] - before.get(key, 0) for key in after]
    assert np.linalg.norm(changes) == pytest.approx(1)
    assert len(after.keys() - before.keys()) <= 16


def test_a_key_of_one_patient_is_named_with_at_most_the_stated_chance():
    histograms, delta = NoisyHistograms(100.0, 1, Randomness(0)), 0.16
    named = histograms.frequent(
        {str(key): 1.0 for key in range(100_000)}, ContributionBound(), delta, 1
    )
    assert 0.5 * delta < 16 * len(named) / 100_000 <= delta


def test_more_histograms_than_were_paid_for_are_refused():
    histograms = NoisyHistograms(1.0, 2, Randomness(0))
    assert histograms.noisy(np.zeros(50_000), 0.5).std() == pytest.approx(2, rel=0.03)
    histograms.noisy(np.zeros(1), 1.5)
    with pytest.raises(RuntimeError):
        histograms.noisy(np.zeros(1), 0.01)


@pytest.mark.parametrize(("mean", "spread"), [(7.4, 0.1), (140, 4), (-3e5, 1e5), (0, 0.002)])
def test_quartiles_are_found_at_any_scale(mean, spread):
    numbers = np.random.default_rng(0).normal(mean, spread, 20_000)
    found = NoisyHistograms(20.0, 4, Randomness(0)).distribution(
        numbers, np.ones(20_000, int), [1] * 4
    )
    ranks = np.cumsum(found.counts) / found.counts.sum()
    quartiles = found.points[np.searchsorted(ranks, [0.25, 0.5, 0.75])]
    assert stats.norm.cdf(quartiles, mean, spread) == pytest.approx([0.25, 0.5, 0.75], abs=0.05)


@pytest.mark.parametrize("unit", ["patient", "record"])
def test_a_fit_spends_no_more_than_its_guarantee_says(unit, monkeypatch):
    """Every noisy release of a whole fit is added up, in 1 / noise²."""
    precisions, noisy, descend = [], NoisyHistograms.noisy, TrainingPlan.descend

    def counted_histogram(histograms, counts, weight=1.0):
        precisions.append(histograms.deviation(weight) ** -2)
        return noisy(histograms, counts, weight)

    def counted_descent(plan, learner, tuning, randomness):
        assert plan.sampling_rate == 1
        precisions.append(plan.steps / plan.noise**2)
        descend(plan, learner, tuning, randomness)

    monkeypatch.setattr(NoisyHistograms, "noisy", counted_histogram)
    monkeypatch.setattr(TrainingPlan, "descend", counted_descent)
    mechanisms = fit(cohort_of(records()), recipe_with(epsilon=1), unit, 0).guarantee.mechanisms
    assert math.fsum(precisions) == pytest.approx(sum(m.steps / m.noise**2 for m in mechanisms))


def test_an_added_patient_moves_every_histogram_by_at_most_one(monkeypatch):
    """The second fit is told the first one's answers, so that both ask the same questions."""
    table = records(visits=0)
    hostile = pl.DataFrame(
        {"patient": 10**6, "age": 88, "lab": [7.4, 1e30, np.inf] * 100, "ward": "ICU"}
    ).with_columns(code=pl.lit("I10"), died=1)
    cohort = cohort_of(pl.concat([table, hostile], how="vertical_relaxed"))
    asked, noisy = [], NoisyHistograms.noisy

    def recorded(histograms, counts, weight=1.0):
        asked.append((counts, noisy(histograms, counts, weight)))
        return asked[-1][1]

    def replayed(histograms, counts, weight=1.0):
        before, answer = asked.pop(0)
        assert np.linalg.norm(counts - before) <= 1 + 1e-9
        return answer

    recipe = recipe_with(noise=5, epochs=1, calibrate=False)
    monkeypatch.setattr(NoisyHistograms, "noisy", recorded)
    fit(cohort.take(np.arange(len(table))), recipe, "patient", 0)
    assert len(asked) > 10
    monkeypatch.setattr(NoisyHistograms, "noisy", replayed)
    fit(cohort, recipe, "patient", 0)
    assert not asked


def test_values_outside_the_training_rows_have_no_say():
    table = records()
    strangers = records(500, seed=1).with_columns(
        pl.col("patient") + 10**6,
        lab=pl.col("lab") * 1000,
        ward=pl.Series(["icu", "Aardvark"]).sample(
            len(records(500, seed=1)), with_replacement=True
        ),
        code=pl.lit("A00.0"),
    )
    alone = cohort_of(table)
    among = cohort_of(pl.concat([table, *[strangers] * 9])).take(np.arange(len(table)))
    among = among.with_codes({PATIENT: alone.patients})
    one, other = (fit(cohort, recipe_with(epsilon=3), "patient", 7) for cohort in (alone, among))
    assert (one.layout, one.tuning, one.head) == (
        other.layout,
        other.tuning,
        other.head,
    )
    assert np.array_equal(one.scorer.layers[0].weights, other.scorer.layers[0].weights)
