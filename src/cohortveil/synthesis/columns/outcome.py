"""An outcome, written so that the study can read it again. Most have two sides."""

from dataclasses import replace

import numpy as np
import polars as pl

from cohortveil.arrays import BoolArray, FloatArray
from cohortveil.data.cohort import Cohort
from cohortveil.data.field import Field
from cohortveil.data.spelling import OTHER_LABEL
from cohortveil.outcomes.binary import TwoSided, positives
from cohortveil.privacy.weighted import NoisySums
from cohortveil.synthesis.columns.marginal import Marginal, Measured, on_simplex
from cohortveil.synthesis.naming import (
    CLEAR,
    as_labels,
    declared_labels,
    merged_spellings,
    places,
    tally_of,
)


def are_positive(labels: pl.Series, field: Field, outcome: TwoSided) -> BoolArray:
    listed = (*outcome.positive, *as_labels(outcome.positive, field.column))
    return positives(labels, listed, drops_blanks=False).to_numpy()


def with_declared_flag(cohort: Cohort) -> Cohort:
    """For an outcome that is not among the columns, and so was read as 0 or 1."""
    if not isinstance(cohort.task, TwoSided):
        return cohort
    name, task = cohort.task.column, cohort.task.model_copy(update={"positive": ("1",)})
    field = cohort.fields[name]
    field = replace(field, column=field.column.model_copy(update={"values": tuple(field.values)}))
    return replace(cohort, fields={**cohort.fields, name: field}, task=task)


def flag_labels(field: Field, outcome: TwoSided) -> tuple[str, str]:
    """A negative and a positive label that come from the study alone."""
    known = [*declared_labels(field), *outcome.positive, "0", OTHER_LABEL, "-1"]
    positive = are_positive(pl.Series(known), field, outcome)
    return known[positive.argmin()], known[positive.argmax()]


def as_outcome(marginal: Marginal, field: Field) -> Marginal:
    """A class, a number or a time is never blank, and a class is one of those that are listed."""
    labels = list(marginal.labels)
    if listed := declared_labels(field):
        return marginal.without(places(pl.Series(labels, dtype=pl.String), listed) < 0)
    if field.column.type == "category":
        labels[-2] = labels[-2] or OTHER_LABEL
    is_blank = np.array([label is None for label in labels])
    return replace(marginal, labels=tuple(labels)).without(is_blank)


def measure_outcome(
    field: Field, weights: FloatArray, units: int, sums: NoisySums, weight: float, outcome: TwoSided
) -> Measured:
    """A value too rare to be named is written as the commonest of its class, so rates hold."""
    named = declared_labels(field)
    if not named:
        weight /= 2
        present = field.values.is_not_null().to_numpy()
        found = sums.selected(tally_of(field.values, weights * present), (), weight)
        named = list(merged_spellings(found))
    classes = are_positive(pl.Series(named, dtype=pl.String), field, outcome).tolist()
    for is_positive, label in enumerate(flag_labels(field, outcome)):
        if is_positive not in classes:
            named, classes = [*named, label], [*classes, bool(is_positive)]
    labels = [*named, None] if outcome.blank == "negative" else [*named]
    parents = np.array([*classes, False][: len(labels)], int)

    positive = are_positive(field.values, field, outcome)
    bins = places(field.values, labels)
    bins = np.where(bins < 0, np.where(positive, parents.argmax(), parents.argmin()), bins)
    counts = sums.noisy(np.bincount(bins, weights, len(labels)), weight)
    deviation = sums.deviation(weight)
    counts[len(named) :] *= counts[len(named) :] > CLEAR * deviation
    counts = on_simplex(counts, units) * (counts > 0)
    # A table with one class could not be read at all.
    for side in (0, 1):
        if not counts[parents == side].any():
            counts[np.argmax(parents == side)] = max(deviation / 2, 1)
    return Marginal(tuple(labels), counts / counts.sum(), deviation / units, parents=parents), bins
