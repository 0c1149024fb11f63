"""A network's features, chosen from a census. Nothing here looks at the data in any other way.

Clipping charges every feature for the norm of all, so features are bounded and centred, and a
category that most records have gets no indicator.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import special

from cohortveil.arrays import BoolArray, FloatArray, IntArray
from cohortveil.cohort.cohort import Cohort, Field
from cohortveil.cohort.matrix import (
    Curve,
    MatrixLayout,
    Vocabulary,
    category_keys,
    code_groupings,
    numbers_of,
)
from cohortveil.cohort.spelling import keys_of
from cohortveil.learn.census import Census, Distribution, one_record_each
from cohortveil.learn.guarantee import Mechanism
from cohortveil.learn.randomness import Randomness

_KNOT_RANKS = special.ndtr(np.linspace(-2.5, 2.5, 15))
_SIZE_EDGES = np.unique(np.round(2 ** np.arange(0, 12.5, 0.5)))
NUMBER_SCALE = 0.5
BEND_SCALE = 0.25
BLANK_SCALE = 0.7
GROUP_HEIGHT = 0.7
BEND_AT = 0.01
GROUPINGS = 3
SCARCE_LEVELS = 3


@dataclass(frozen=True)
class Encoding:
    """The features, and the rough figures from which defaults are derived."""

    layout: MatrixLayout
    energy: float
    """The mean squared norm of a record's features, with 1 for the bias."""
    positive_rate: float
    mean_records: float
    many_records: float
    """A number of records that few units exceed."""


def learn_encoding(
    cohort: Cohort, owners: IntArray, mechanism: Mechanism | None, randomness: Randomness
) -> Encoding:
    """Spend `mechanism` on an encoding, or with None count every record exactly."""
    rows, sizes = one_record_each(owners, randomness)
    noise, delta = (mechanism.noise, mechanism.threshold_delta) if mechanism else (0.0, 0.0)
    if mechanism is None:
        rows = np.arange(len(cohort))
    fields = {name: cohort.fields[name] for name in cohort.inputs}
    groupings = {name: _groupings(field) for name, field in fields.items() if field.numbers is None}
    vocabularies = sum(map(len, groupings.values()))
    scarcity = noise * math.sqrt(len(fields)) / len(sizes)
    levels = 7 if not noise else SCARCE_LEVELS if scarcity > 0.003 else 4
    histograms = vocabularies + levels * (len(fields) - len(groupings))
    summary_weight = max(1.0, histograms / 30)
    census = Census(noise, histograms + 2 * summary_weight, randomness)

    parts: list[Curve | Vocabulary] = []
    energy = 1.0
    for name, field in fields.items():
        counts = np.bincount(cohort.codes(name)[rows], minlength=len(field.values))
        numbers = numbers_of(field)
        found: list[tuple[Curve | Vocabulary, float]]
        if numbers is None:
            found = [
                _vocabulary(name, field, grouping, counts, census, delta / vocabularies)
                for grouping in groupings[name]
            ]
        else:
            distribution = census.distribution(numbers, counts, levels)
            found = [_curve(name, field, distribution, census.deviation, len(rows))]
        parts += [part for part, _ in found]
        energy += sum(squares for _, squares in found) / len(rows)
    return Encoding(
        MatrixLayout(parts=tuple(parts)),
        energy,
        _positive_rate(cohort.labels[rows], census, summary_weight),
        *_records_per_unit(sizes, census, summary_weight),
    )


def _groupings(field: Field) -> tuple[str | None, ...]:
    g = code_groupings(field)
    return (None, *(g if GROUPINGS == 3 else [x for x in g if x in GROUPINGS]))


def _vocabulary(
    name: str, field: Field, grouping: str | None, counts: IntArray, census: Census, delta: float
) -> tuple[Vocabulary, float]:
    """The vocabulary, and the sum over records of its squared features."""
    keys, declared = category_keys(field, grouping), field.column.values
    if declared and grouping is None and field.level is None:
        candidates = keys_of(pl.Series(declared)).unique(maintain_order=True).to_list()
        named = census.declared(keys, counts, [*candidates, None])
    else:
        named = census.frequent(keys, counts, delta)
    kept = {key: count for key, count in named.items() if count <= counts.sum() / 2}
    height = 1.0 if grouping is None else GROUP_HEIGHT
    vocabulary = Vocabulary(column=name, grouping=grouping, keys=tuple(kept), height=height)
    return vocabulary, height**2 * min(sum(kept.values()), counts.sum())


def _curve(
    name: str, field: Field, distribution: Distribution, deviation: float, total: int
) -> tuple[Curve, float]:
    """The curve, and the sum over records of its squared features."""
    points, counts = _with_tails(distribution, field, deviation, total)
    blank_share = min(distribution.blanks / total, 1.0)
    knots, features = np.zeros(1), []
    if len(points) > 1:
        counts = counts * total * max(1 - blank_share, 1e-3) / counts.sum()
        ranks = np.cumsum(counts) / counts.sum()
        chosen = np.unique(np.searchsorted(ranks, _KNOT_RANKS))
        chosen = chosen if len(chosen) > 2 else np.unique([0, *chosen, len(points) - 1])
        knots = points[chosen]
        scores = special.ndtri((ranks - counts / counts.sum() / 2)[chosen]).clip(-3, 3)
        features = list(_shapes(knots, scores, points, counts, bend=deviation < BEND_AT * total))
    squares = sum(counts @ np.interp(points, knots, feature) ** 2 for feature in features)
    blank = [0.0] * len(features)
    if 0 < blank_share < 1:
        features.append(np.full(len(knots), -BLANK_SCALE * blank_share))
        blank.append(BLANK_SCALE * (1 - blank_share))
        squares += total * BLANK_SCALE**2 * blank_share * (1 - blank_share)
    heights = [feature.astype(np.float32).tolist() for feature in features]
    return Curve(column=name, knots=knots.tolist(), heights=heights, blank=blank), float(squares)


def _with_tails(
    distribution: Distribution, field: Field, deviation: float, total: int
) -> tuple[FloatArray, FloatArray]:
    """Add a point beyond each end, for the values that were too few to show through the noise."""
    points, counts = distribution.points, distribution.counts
    if not len(points) and field.column.range:
        return np.linspace(*field.column.range, 9), np.ones(9)
    if not len(points) or not deviation:
        return points, counts
    reach = (points[-1] - points[0]) / 2 or abs(points[0]) / 16 or 1.0
    unseen = min(deviation, total / 10) / 4
    return (
        np.concatenate([[points[0] - reach], points, [points[-1] + reach]]),
        np.concatenate([[unseen], counts, [unseen]]),
    )


def _shapes(
    knots: FloatArray, scores: FloatArray, points: FloatArray, counts: FloatArray, bend: bool
) -> Iterator[FloatArray]:
    """The centred normal score of a number's rank and, if data allow, its square for U shapes."""

    def mean(heights: FloatArray) -> float:
        return float(np.average(np.interp(points, knots, heights), weights=counts))

    scores = scores - mean(scores)
    yield NUMBER_SCALE * scores
    if bend and len(knots) > 2:
        square = scores**2 - mean(scores**2)
        yield BEND_SCALE / math.sqrt(2) * (square - scores * mean(scores**3) / mean(scores**2))


def _positive_rate(labels: BoolArray, census: Census, weight: float) -> float:
    negatives, positives = census.noisy(np.bincount(labels, minlength=2), weight)
    doubt = 1 + census.deviation / math.sqrt(weight) / 2
    positives = np.clip((len(labels) + positives - negatives) / 2, 0, len(labels))
    return float((positives + doubt) / (len(labels) + 2 * doubt))


def _records_per_unit(sizes: IntArray, census: Census, weight: float) -> tuple[float, float]:
    """The mean, and the 95th percentile."""
    cells = np.searchsorted(_SIZE_EDGES, sizes, side="right") - 1
    counts = census.noisy(np.bincount(cells, minlength=len(_SIZE_EDGES)), weight)
    deviation = census.deviation / math.sqrt(weight)
    # A false count of a large size would swamp the mean, so only the run around the mode counts.
    runs = np.cumsum(counts <= 1.5 * deviation)
    counts = np.where((runs == runs[counts.argmax()]) & (counts > 1.5 * deviation), counts, 0)
    if not deviation:
        return float(sizes.mean()), float(np.quantile(sizes, 0.95))
    if counts.max() < 3.5 * deviation:
        return 1.0, 1.0
    middles = (_SIZE_EDGES + np.append(_SIZE_EDGES[1:] - 1, _SIZE_EDGES[-1])) / 2
    upper = np.searchsorted(np.cumsum(counts), 0.95 * counts.sum())
    return float(np.average(middles, weights=counts)), float(middles[upper])
