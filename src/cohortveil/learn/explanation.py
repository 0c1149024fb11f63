"""What a model has learned. For a private one, this reads nothing but the model itself."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

import numpy as np
from scipy import sparse

from cohortveil.arrays import FloatArray
from cohortveil.data.cohort import Cohort
from cohortveil.learn.features.design import Design
from cohortveil.learn.features.layout import MatrixLayout, QuantileTransform, Vocabulary
from cohortveil.learn.model import Model

_RECORDS, _NEARLY_ALL = 2_000, 0.9
_SCORES = np.linspace(-1.65, 1.65, 7)
"""A number's curve runs from about its 5th percentile to its 95th."""


def explained(model: Model, training: Cohort) -> Model:
    """With `importance`: how far the logits move when each column is shuffled, as shares."""
    random, scorer, layout = np.random.default_rng(0), model.scorer, model.layout
    logits = cast(Any, scorer).logits
    if model.tuning:
        matrix, columns = _made_up(layout, random)
        split = sum(len(it.blank) for it in layout.transforms)

        def score(matrix: FloatArray) -> Any:
            return logits(Design(matrix[:, :split], sparse.csr_array(matrix[:, split:])))
    else:  # trees are never private
        matrix = layout.ordinal(training.take(random.permutation(len(training))[:_RECORDS]))
        columns, score = [it.column for it in layout.ordinal_parts], logits
    before, order, moves = score(matrix), random.permutation(len(matrix)), {}
    for name in model.inputs:
        shuffled = np.where(np.array(columns, str) == name, matrix[order], matrix)
        moves[name] = float(np.abs(score(shuffled) - before).mean())
    total = sum(moves.values()) or 1
    ranked = sorted(moves, key=lambda name: -moves[name])
    return replace(model, importance={name: round(moves[name] / total, 4) for name in ranked})


def _made_up(layout: MatrixLayout, random: np.random.Generator) -> tuple[FloatArray, list[str]]:
    """Features of records that follow each column's noisy histogram, and each feature's column."""
    blocks: list[FloatArray] = [np.empty((_RECORDS, 0))]
    columns: list[str] = []
    for transform in layout.transforms:
        numbers = _at_scores(transform, random.normal(size=_RECORDS))
        numbers[random.random(_RECORDS) < _blank_share(transform)] = np.nan
        blocks.append(transform.features(numbers))
        columns += [transform.column] * len(transform.blank)
    for vocabulary in layout.vocabularies:
        drawn = np.searchsorted(np.cumsum(vocabulary.shares), random.random(_RECORDS))
        blocks.append((drawn[:, None] == np.arange(len(vocabulary.keys))) * vocabulary.heights)
        columns += [vocabulary.column] * len(vocabulary.keys)
    return np.hstack(blocks).astype(np.float32), columns


def _blank_share(transform: QuantileTransform) -> float:
    """A blank's feature is centred, so its two values give the share."""
    if not (transform.blank and transform.blank[-1]):
        return 0.0
    return -transform.heights[-1][0] / (transform.blank[-1] - transform.heights[-1][0])


def effects(model: Model) -> list[dict[str, Any]]:
    """For a linear model: what each value does to the answer, with all else equal.

    A number is set against its middle value, and a category against the values that aren't listed,
    or else against the commonest.
    """
    layers: Any = getattr(model.scorer, "layers", ())
    if len(layers) != 1:
        return []
    weights, rows = layers[0].weights.astype(float), []
    for part in sorted(model.layout.parts, key=lambda it: isinstance(it, Vocabulary)):
        width = len(part.blank if isinstance(part, QuantileTransform) else part.keys)
        own, weights = np.split(weights, [width])
        for value, about, change in _changes(part, own):
            rows += [
                {
                    "column": part.column,
                    "value": value,
                    **about,
                    "measure": measure,
                    "of": of,
                    "effect": float(size[0]),
                }
                for measure, of, size in model.head.effects(change[None])
            ]
    return rows


def _changes(
    part: QuantileTransform | Vocabulary, weights: FloatArray
) -> Iterator[tuple[Any, dict[str, Any], FloatArray]]:
    if isinstance(part, Vocabulary):
        changes, shares = (
            weights * np.array(part.heights)[:, None],
            part.shares or [0] * len(weights),
        )
        about: dict[str, Any] = {"grouping": part.grouping, "against": None}
        if sum(shares) > _NEARLY_ALL:  # so hardly anyone has another value
            commonest = int(np.argmax(shares))
            changes, about["against"] = (
                changes - changes[commonest],
                part.keys[commonest] or "missing",
            )
        for key, share, change in zip(part.keys, shares, changes, strict=True):
            yield key, about | {"share": share}, change
        return
    found = _at_scores(part, _SCORES)
    typical = [_rounded(it, float(np.ptp(found))) for it in found]
    points, middle = sorted(set(typical)), typical[len(typical) // 2]
    numbers = [*(points if len(points) > 1 else ()), *([np.nan] if _blank_share(part) else ())]
    changes = (part.features(np.array(numbers)) - part.features(np.array([middle]))) @ weights
    for number, change in zip(numbers, changes, strict=True):
        yield None if np.isnan(number) else number, {"reference": middle}, change


def _at_scores(transform: QuantileTransform, scores: FloatArray) -> FloatArray:
    """The numbers at these normal scores, of which the first feature is half."""
    known = transform.heights[0] if len(transform.knots) > 1 else [0]
    return np.asarray(np.interp(scores / 2, known, transform.knots))


def _rounded(number: float, span: float) -> float:
    return float(round(number, int(-np.floor(np.log10((span or 1) / 10)))))
