import numpy as np

from cohortveil.findings import Measure
from cohortveil.stats.runs import with_run_variance


def test_intervals_cover_the_mean_over_seeds_when_runs_vary_more_than_samples():
    random, covered = np.random.default_rng(0), []
    for _ in range(400):
        values = 0.7 + random.normal(0, 0.005) + random.normal(0, 0.03, 6)
        mean = Measure(
            "utility", "auroc", values.mean(), values.mean() - 0.0098, values.mean() + 0.0098
        )
        (row,) = with_run_variance([mean], [[Measure("utility", "auroc", it)] for it in values], 6)
        covered.append(row.low < 0.7 < row.high)
    assert 0.93 < np.mean(covered) < 0.99
