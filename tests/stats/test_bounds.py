import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.stats import mannwhitneyu

from cohortveil.stats.bounds import auroc_bounds, binomial_bounds, rank_sum_tail


@given(hits=st.integers(0, 50), misses=st.integers(0, 5000))
def test_binomial_bounds_match_scipy(hits, misses):
    trials = max(hits + misses, 1)
    expected = stats.binomtest(hits, trials).proportion_ci()
    assert np.array(binomial_bounds(hits, trials)) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("truth", [0.4, 0.6, 0.9])
@pytest.mark.parametrize("size", [3, 11, 200])
@pytest.mark.parametrize("tail", [0.025, 1e-7])
def test_auroc_bounds_hold_for_the_widest_distribution(truth, size, tail):
    # Each member is above all non-members or below them all, so the AUROC is binomial.
    wins = np.arange(size + 1)
    low, high = auroc_bounds(wins / size, size, tail)
    chances = stats.binom.pmf(wins, size, truth)
    assert chances[low > truth].sum() <= tail
    assert chances[high < truth].sum() <= tail


@pytest.mark.parametrize(
    ("first", "second", "gap"), [(20, 10, 9), (5, 40, 2), (12, 12, 1.5), (30, 45, 1)]
)
def test_the_rank_test_is_scipys_exact_one(first, second, gap):
    random = np.random.default_rng(0)
    exact = mannwhitneyu(
        random.normal(gap, size=first),
        random.normal(size=second),
        alternative="greater",
        method="exact",
    )
    assert rank_sum_tail(exact.statistic / (first * second), first, second) == pytest.approx(
        exact.pvalue
    )
