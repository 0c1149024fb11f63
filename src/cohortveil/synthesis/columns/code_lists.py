"""Cells that hold several codes, as a flag for each code that may be named."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from cohortveil.arrays import FloatArray
from cohortveil.data.field import Field
from cohortveil.data.levels import single_codes
from cohortveil.data.parse import code_lists
from cohortveil.privacy.weighted import NoisySums
from cohortveil.synthesis.columns.categories import category_weight, named_values
from cohortveil.synthesis.columns.marginal import Marginal, Measured
from cohortveil.synthesis.naming import declared_labels, places

_MODELLED = 24
_MOST_CODES = 500
_LENGTHS = np.array([1, 2, 3, 4, 6, 8, 12, 16, 24, 32])
_LENGTH_WEIGHT, _RATE_WEIGHT = 0.5, 3.0


@dataclass(frozen=True, eq=False)
class CodeList:
    flags: list[Measured]
    """Of the commonest codes. Each is modelled like a column, with the labels None and the code."""
    rates: Mapping[str, float]
    """Of the other codes, which are drawn independently."""


def code_list_weight(field: Field) -> float:
    return 2 * category_weight(field) * (not declared_labels(field)) + _LENGTH_WEIGHT + _RATE_WEIGHT


def measure_code_list(field: Field, weights: FloatArray, units: int, sums: NoisySums) -> CodeList:
    owners, codes = single_codes(field)
    if labels := declared_labels(codes):
        bins = places(codes.values, labels)
    else:
        split = (weights / np.bincount(owners))[owners]
        named, bins, _ = named_values(codes, split, sums, 2 * category_weight(field))
        labels = list(named)
    owners, bins = np.unique(np.stack([owners, bins])[:, bins >= 0], axis=1)
    lengths = np.bincount(owners, minlength=len(weights))
    classes = np.searchsorted(_LENGTHS[:-1], lengths)
    noisy = sums.noisy(np.bincount(classes, weights, len(_LENGTHS)), _LENGTH_WEIGHT)
    bound = _LENGTHS[np.flatnonzero(noisy > 3 * sums.deviation(_LENGTH_WEIGHT)).max(initial=0)]
    # A record's flags then have a norm of at most 1, however many codes it has.
    scaled = weights / np.sqrt(np.maximum(lengths, bound))
    counts = sums.noisy(np.bincount(bins, scaled[owners], len(labels)), _RATE_WEIGHT)
    rates = (counts * np.sqrt(bound) / units).clip(0, 0.999)
    ranked = np.argsort(-rates)[: min(_MOST_CODES, np.sum(counts > sums.deviation(_RATE_WEIGHT)))]
    blank = Marginal((None,), np.ones(1), 0.0)
    flags: list[Measured] = [
        (
            replace(blank, labels=(None, labels[code]), shares=np.array([1 - rate, rate])),
            np.bincount(owners[bins == code], minlength=len(weights)),
        )
        for code, rate in zip(ranked[:_MODELLED], rates[ranked], strict=False)
    ]
    return CodeList(
        flags or [(blank, np.zeros(len(weights), np.int64))],
        {labels[code]: float(rates[code]) for code in ranked[_MODELLED:]},
    )


def joined_codes(
    flags: list[pl.Series], rates: Mapping[str, float], separator: str, random: np.random.Generator
) -> pl.Series:
    """Each row's cell, from its flags and from a draw of the other codes."""
    rows = len(flags[0])
    owners = [flag.is_not_null().arg_true().to_numpy() for flag in flags]
    codes = [flag.drop_nulls() for flag in flags]
    for code, rate in rates.items():
        owners.append(random.choice(rows, random.binomial(rows, rate), replace=False))
        codes.append(pl.repeat(code, len(owners[-1]), eager=True))
    return code_lists.joined(np.concatenate(owners), pl.concat(codes), rows, separator)
