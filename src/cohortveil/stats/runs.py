"""Intervals that allow for the noise of private training, which no resample of patients shows."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import stdtrit

from cohortveil.findings import Measure
from cohortveil.findings.metrics import METRICS
from cohortveil.stats.estimate import TAIL

_MAY_BE_NEGATIVE = ("net_benefit", "correlation", "r2")
_UNBOUNDED = ("log_loss", "brier", "calibration_slope")


def with_run_variance(
    rows: Sequence[Measure], alone: Sequence[Sequence[Measure]], runs: int
) -> Iterator[Measure]:
    """Widen the means of `runs` runs by Student's interval, given the rows of some runs alone."""
    values = defaultdict(list)
    for own in alone:
        for key, row in zip(_keys(own), own, strict=True):
            if row.value is not None:
                values[key].append(row.value)
    for key, row in zip(_keys(rows), rows, strict=True):
        if row.value is None or row.low is None or row.high is None or len(values[key]) < 2:
            yield row
            continue
        spread = np.std(values[key], ddof=1) / math.sqrt(runs)
        reach = stdtrit(len(values[key]) - 1, 1 - TAIL) * spread
        low = row.value - math.hypot(row.value - row.low, reach)
        high = row.value + math.hypot(row.high - row.value, reach)
        form = METRICS[row.analysis, row.metric].format
        is_free = form == "brief" or row.metric in _UNBOUNDED
        if not (is_free or form == "signed" or row.metric in _MAY_BE_NEGATIVE):
            low = max(low, 0)
        yield replace(row, low=low, high=high if is_free else min(high, 1))


def _keys(rows: Sequence[Measure]) -> Iterator[Hashable]:
    """The bins of a reliability diagram have only their order to tell them apart."""
    seen: Counter[Hashable] = Counter()
    for row in rows:
        method = row.method if row.analysis == "utility" else None  # each run picks its own student
        seen[
            key := (row.metric, method, row.group, *map(row.details.get, ("threshold", "of")))
        ] += 1
        yield key, seen[key]
