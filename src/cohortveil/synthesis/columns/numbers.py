"""A column of numbers, ages or dates: how finely it is written, and where its values lie."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.data.field import Field
from cohortveil.data.parse.ages import OLDEST, OLDEST_LABEL
from cohortveil.data.parse.dates import DATE_LEVELS, periods
from cohortveil.data.parse.values import magnitudes
from cohortveil.data.spelling import as_text
from cohortveil.privacy.weighted import NoisySums
from cohortveil.synthesis.columns.curve import Histogram
from cohortveil.synthesis.columns.density import Density
from cohortveil.synthesis.columns.marginal import Marginal, Measured, Spans
from cohortveil.synthesis.naming import CLEAR, places, tally_of

_MOST_DECIMALS = 15
_OCTAVES = 2.0 ** np.arange(63)
_YEARS = np.arange(1700, 2301, 8)
_FORM = "\0"
"""Starts the key of a form, such as two decimals. No label starts so."""


@dataclass(frozen=True)
class _Decimals:
    """Numbers as whole steps of their last decimal."""

    field: Field
    forms = _MOST_DECIMALS + 1

    @cached_property
    def numbers(self) -> FloatArray:
        numbers = self.field.values.cast(pl.Float64, strict=False).to_numpy()
        return np.where(np.abs(numbers) < _OCTAVES[-1], numbers, np.nan)

    def form_of_values(self) -> IntArray:
        """The decimals that give a value to nine digits, or -1 if it is no plain number."""
        forms = np.full(len(self.numbers), _MOST_DECIMALS)
        for decimals in reversed(range(_MOST_DECIMALS)):
            steps = self.numbers * 10.0**decimals
            forms[np.abs(steps - np.round(steps)) <= 1e-9 * np.abs(steps)] = decimals
        return np.where(np.isnan(self.numbers), -1, forms)

    def chosen(self, counts: FloatArray, deviation: float) -> int:
        """The most decimals that are common, since one in ten numbers ends in a dropped zero."""
        common = np.flatnonzero(counts > max((CLEAR + 1) * deviation, 0.2 * counts.max()))
        likeliest = np.argmax(counts - 0.3 * deviation * np.arange(len(counts)))
        return int(common[-1] if len(common) else likeliest)

    def steps(self, form: int) -> FloatArray:
        return np.round(self.numbers * 10.0**form)

    def edges(self, form: int) -> FloatArray:
        edges = np.concatenate([1 - _OCTAVES[::-1], _OCTAVES])
        limits = self.field.column.range
        if self.field.column.type == "age":
            oldest = OLDEST - 10.0**-form
            limits = np.clip(limits or (0, oldest), 0, oldest).tolist()
            edges = edges[:0]
        if not limits:
            return edges
        low, high = np.round(np.multiply(limits, 10.0**form), 6)
        low, high = np.ceil(low), max(np.floor(high), np.ceil(low)) + 1
        # Octaves find the values in a range that is far too wide.
        inside = edges[(edges > low) & (edges < high) & (np.abs(edges) < (high - low) / 8)]
        return np.unique([*inside, *np.round(np.linspace(low, high, 9))])

    def spelled(self, steps: FloatArray, form: int) -> pl.Series:
        return as_text(pl.Series(steps / 10.0**form + 0.0))


@dataclass(frozen=True)
class _Periods:
    """Dates as whole days, months, quarters or years from 1970."""

    field: Field
    forms = 1 + len(DATE_LEVELS)

    @cached_property
    def days(self) -> FloatArray:
        days, (first, *_, last) = np.asarray(self.field.numbers), self.edges(0)
        return np.where((days >= first) & (days < last), days, np.nan)

    def form_of_values(self) -> IntArray:
        shapes = (r"^\d{4}-\d\d-\d\d$", r"^\d{4}-\d\d$", r"^\d{4}-Q", r"^\d{4}$")
        fits = [self.field.values.str.contains(it).fill_null(False).to_numpy() for it in shapes]
        return np.where(np.isnan(self.days), -1, np.select(fits, range(self.forms), -1))

    def chosen(self, counts: FloatArray, deviation: float) -> int:
        return int(np.argmax(counts - deviation * np.arange(len(counts)).clip(max=1)))

    def steps(self, form: int) -> FloatArray:
        return self._in_steps(np.nan_to_num(self.days).astype("datetime64[D]"), form)

    def edges(self, form: int) -> FloatArray:
        return self._in_steps((_YEARS - 1970).astype("datetime64[Y]"), form)

    def spelled(self, steps: FloatArray, form: int) -> pl.Series:
        unit, length = self._unit(form)
        days = (steps.astype(np.int64) * length).astype(unit).astype("datetime64[D]")
        labels = pl.Series(days).cast(pl.String)
        return periods(labels, DATE_LEVELS[form - 1]) if form else labels

    def _in_steps(self, dates: FloatArray, form: int) -> FloatArray:
        unit, length = self._unit(form)
        return (dates.astype(unit).astype(np.int64) // length).astype(np.float64)

    def _unit(self, form: int) -> tuple[str, int]:
        return ("datetime64[M]", (1, 3, 12)[form - 1]) if form else ("datetime64[D]", 1)


def number_weights(is_scarce: bool) -> tuple[float, ...]:
    """Of the histograms: the forms, fixed bins, and each refinement."""
    return (0.4, 0.6, 0.6, 0.5, 0.6) if is_scarce else (0.2, 0.4, 0.5, 0.6, 1.0)


def measure_numbers(
    field: Field, weights: FloatArray, units: int, sums: NoisySums, budget: tuple[float, ...]
) -> Measured:
    """Blanks, bands and results such as `<0.1` are labels, and are counted in every histogram."""
    scale = _Periods(field) if field.column.type == "date" else _Decimals(field)
    forms = scale.form_of_values()
    form_keys = [f"{_FORM}{form}" for form in range(scale.forms)]
    keys = pl.Series([*form_keys, None]).gather(forms).fill_null(field.values)
    public = [None, OLDEST_LABEL] if field.column.type == "age" else [None]
    noisy = sums.selected(tally_of(keys, weights), [*form_keys, *public], budget[0])
    form = scale.chosen(np.array([noisy.pop(key) for key in form_keys]), sums.deviation(budget[0]))
    labels, label_counts = list(noisy), budget[0] * np.array(list(noisy.values()))

    is_plain = forms >= 0
    bins = np.full(len(forms), -1)
    bins[~is_plain] = places(field.values.filter(~is_plain), labels)
    label_sums = np.bincount(bins[bins >= 0], weights[bins >= 0], len(labels))
    steps = scale.steps(form)[is_plain]

    def histogram(edges: FloatArray, weight: float) -> Histogram:
        exact = np.bincount(_bins(steps, edges), weights[is_plain], len(edges) - 1)
        counts, of_labels = np.split(sums.noisy(np.append(exact, label_sums), weight), [len(exact)])
        label_counts[:] += weight * of_labels
        return Histogram(edges, counts, sums.deviation(weight))

    density = Density.first(*histogram(scale.edges(form), budget[1]))
    for weight in budget[2:-1]:
        density = density.updated(*histogram(density.finer_edges(sums.deviation(weight)), weight))
    edges, counts = density.recounted(
        histogram(density.quantile_edges(sums.deviation(budget[-1])), budget[-1])
    )

    deviation = sums.deviation(sum(budget))
    label_counts /= sum(budget)
    # False blanks would trouble a script more than a few false ages over 89.
    label_counts[label_counts < deviation * np.where(np.arange(len(labels)), 2, CLEAR)] = 0
    starts, widths, counts = edges[:-1][counts > 0], np.diff(edges)[counts > 0], counts[counts > 0]
    unseen = 0.0
    if len(counts):
        counts *= max(units - label_counts.sum(), counts.sum() / 2) / counts.sum()
        bins[is_plain] = len(labels) + _bins(steps, np.append(starts, np.inf))
    elif not label_counts.any() or units - label_counts.sum() > max(CLEAR * deviation, units / 5):
        unseen = units - label_counts.sum()
        label_counts[0] += unseen
    shares = np.append(label_counts, counts)
    texts = pl.concat([pl.Series(labels, dtype=pl.String), scale.spelled(starts, form)])
    sizes = magnitudes(texts, field.column.type)
    marginal = Marginal(
        tuple(labels),
        shares / shares.sum(),
        deviation / units,
        None if sizes is None else sizes.to_numpy(),
        spans=Spans(starts, widths, lambda steps: scale.spelled(steps, form)),
        pooled=unseen / units,
    )
    return marginal, bins


def _bins(steps: FloatArray, edges: FloatArray) -> IntArray:
    """What lies beyond the edges counts in the outer bins."""
    return np.searchsorted(edges[1:-1], steps, side="right")
