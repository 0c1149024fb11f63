"""A network's features, chosen from noisy histograms and from no other look at the data.

Clipping charges every feature for the norm of all, so features are bounded and centred, and a
category that most records have gets no indicator.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.data.cohort import Cohort
from cohortveil.data.field import Field
from cohortveil.data.levels import category_keys, code_groupings, numbers_of
from cohortveil.learn.features.layout import MatrixLayout, QuantileTransform, Vocabulary
from cohortveil.learn.features.pooling import common_keys, declared_keys
from cohortveil.outcomes.head import Head
from cohortveil.outcomes.task import Start, Survey, Truth
from cohortveil.privacy.contributions import ContributionBound, Contributions, Tally
from cohortveil.privacy.histograms import Distribution, NoisyHistograms
from cohortveil.privacy.mechanisms import Mechanism
from cohortveil.privacy.noise import Randomness

_BOUND = ContributionBound()
_KNOT_RANKS = special.ndtr(np.linspace(-2.5, 2.5, 15))
_SIZE_EDGES = np.unique(np.round(2 ** np.arange(0, 12.5, 0.5)))

# A feature's scale says how large its effect is expected to be, beside an indicator's 1.
_NUMBER_SCALE, _BEND_SCALE, _BLANK_SCALE, _GROUP_SCALE = 0.5, 0.25, 0.5, 0.7

_VOCABULARY_WEIGHT = 2.0
_LEVEL_WEIGHTS = (1.0, 1.0, 0.5, 0.5, 0.5, 0.5, 0.5)
_SCARCE = 0.003
"""Noise, as a share of the units, above which a number's histogram is one level coarser."""
_BEND_NOISE = 0.01
"""Noise, as a share of the units, below which a number gets a second feature."""


@dataclass(frozen=True)
class Encoding:
    """The features, and the rough figures from which defaults are derived."""

    layout: MatrixLayout
    energies: FloatArray
    """The mean square of each feature."""
    head: Head
    start: Start
    mean_records: float
    many_records: float
    """A number of records that few units exceed."""

    @property
    def energy(self) -> float:
        """The mean squared norm of a record's features, with 1 for the bias."""
        return 1 + float(self.energies.sum())


def learn_encoding(
    cohort: Cohort,
    owners: IntArray,
    units: int,
    mechanism: Mechanism | None,
    randomness: Randomness,
) -> Encoding:
    """Spend `mechanism` on an encoding, or with None count exactly. `units` is paid for."""
    sample = Contributions.drawn(owners, _BOUND, randomness)
    noise, delta = (mechanism.noise, mechanism.threshold_delta) if mechanism else (0.0, 0.0)
    numbers = {name: numbers_of(cohort.fields[name]) for name in cohort.inputs}
    groupings = {
        name: _groupings(cohort.fields[name], private=bool(noise))
        for name in cohort.inputs
        if numbers[name] is None
    }
    vocabularies = sum(map(len, groupings.values()))
    scarce = noise * math.sqrt(len(numbers)) / units > _SCARCE
    levels = _LEVEL_WEIGHTS[: None if not noise else 3 if scarce else 4]
    weight = _VOCABULARY_WEIGHT * vocabularies + sum(levels) * (len(numbers) - len(groupings))
    summary_weight = max(0.5, weight / 30)
    truth = Truth.of(cohort)[sample.firsts]
    outcome_weight = summary_weight + truth.task.survey_share * weight
    histograms = NoisyHistograms(noise, weight + summary_weight + outcome_weight, randomness)
    delta /= max(vocabularies + truth.task.needs_threshold, 1)

    parts: list[QuantileTransform | Vocabulary] = []
    dense, indicators = list[float](), list[float]()
    for name, values in numbers.items():
        field, codes = cohort.fields[name], cohort.codes(name)
        if values is None:
            for grouping in groupings[name]:
                keys = category_keys(field, grouping)
                tally = sample.tally(keys, codes)
                if not noise:
                    common = common_keys(cohort, name, keys)
                    tally = {key: count for key, count in tally.items() if key in common}
                named = _named(field, grouping, tally, histograms, delta)
                vocabulary = _vocabulary(name, grouping, named, units, bool(noise))
                parts.append(vocabulary)
                indicators.extend(np.square(vocabulary.heights) * vocabulary.shares)
        else:
            counts = np.bincount(codes[sample.firsts], minlength=len(values))
            distribution = histograms.distribution(values, counts, levels)
            transform, energies = _quantile_transform(
                name, field, distribution, histograms.deviation(), units
            )
            parts.append(transform)
            dense += energies
    return Encoding(
        MatrixLayout(parts=tuple(parts)),
        np.array([*dense, *indicators]),
        *truth.task.head(truth, Survey(histograms, outcome_weight, delta, units)),
        *_records_per_unit(sample.sizes, histograms, summary_weight),
    )


def _groupings(field: Field, private: bool) -> tuple[str | None, ...]:
    """Under noise, blocks add less beside categories and chapters than they cost."""
    return (None, *(level for level in code_groupings(field) if not private or level != "block"))


def _named(
    field: Field, grouping: str | None, tally: Tally, histograms: NoisyHistograms, delta: float
) -> Tally:
    if grouping is None and (declared := declared_keys(field)):
        return histograms.declared(tally, declared, _VOCABULARY_WEIGHT)
    return histograms.frequent(tally, _BOUND, delta, _VOCABULARY_WEIGHT)


def _vocabulary(
    name: str, grouping: str | None, named: Tally, units: int, private: bool
) -> Vocabulary:
    """Noise is the same on every weight, so rarer categories get taller indicators to stand out."""
    total = max(units, sum(named.values()))
    kept = {key: count / total for key, count in named.items() if count <= total / 2}
    shares = np.array(list(kept.values()))
    heights = np.full(len(kept), 1.0 if grouping is None else _GROUP_SCALE)
    if private:
        heights *= (0.1 / np.maximum(shares, 0.005)) ** 0.2
    return Vocabulary(
        column=name,
        grouping=grouping,
        keys=tuple(kept),
        heights=heights.round(3).tolist(),
        shares=shares.round(4).tolist(),
    )


def _quantile_transform(
    name: str, field: Field, distribution: Distribution, deviation: float, total: int
) -> tuple[QuantileTransform, list[float]]:
    """The transform, and the mean square of each of its features."""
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
        features = list(
            _shapes(knots, scores, points, counts, bend=deviation < _BEND_NOISE * total)
        )
    squares = [float(counts @ np.interp(points, knots, it) ** 2 / total) for it in features]
    blank = [0.0] * len(features)
    if 0 < blank_share < 1:
        features.append(np.full(len(knots), -_BLANK_SCALE * blank_share))
        blank.append(_BLANK_SCALE * (1 - blank_share))
        squares.append(_BLANK_SCALE**2 * blank_share * (1 - blank_share))
    heights = [feature.astype(np.float32).tolist() for feature in features]
    return QuantileTransform(
        column=name, knots=knots.tolist(), heights=heights, blank=blank
    ), squares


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
    yield _NUMBER_SCALE * scores
    if bend and len(knots) > 2:
        square = scores**2 - mean(scores**2)
        yield _BEND_SCALE / math.sqrt(2) * (square - scores * mean(scores**3) / mean(scores**2))


def _records_per_unit(
    sizes: IntArray, histograms: NoisyHistograms, weight: float
) -> tuple[float, float]:
    """The mean, and the 95th percentile."""
    cells = np.searchsorted(_SIZE_EDGES, sizes, side="right") - 1
    counts = histograms.noisy(np.bincount(cells, minlength=len(_SIZE_EDGES)), weight)
    deviation = histograms.deviation(weight)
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
