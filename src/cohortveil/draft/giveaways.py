"""Columns that give the outcome away, and would make any model look better than it is."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import polars as pl

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.data.parse.values import magnitudes
from cohortveil.data.recognize.topics import topics
from cohortveil.data.schema import ColumnType
from cohortveil.draft.profiles import Profile
from cohortveil.toml_text import toml_key

_SUSPECT_ALONE, _SUSPECT_TOGETHER = 0.95, 0.98
"""AUROCs."""
_MOST_ERRORS_LEFT = 1 / 3
"""Of the better column's, so that a partner that adds little is not taken for a giveaway."""
_BINS, _FEWEST_IN_A_CLASS, _STRONGEST, _ROWS_FOR_PAIRS = 20, 10, 12, 20_000


def giveaways(
    columns: Iterable[tuple[Profile, ColumnType, pl.Series]], labels: pl.Series, outcome: str
) -> dict[str, str]:
    """Why some columns should be no model's input, to judge by a record or two of each patient."""
    found, groups, areas, sizes = {}, {}, {}, {}
    halves = pl.int_range(len(labels), eager=True).hash().to_numpy() % 2
    slots = 2 * halves.astype(np.int64) + labels.to_numpy()
    is_enough = min(labels.sum(), (~labels).sum()) >= _FEWEST_IN_A_CLASS
    is_death = "death" in topics(outcome)
    for profile, kind, cells in columns:
        name = profile.name
        if is_death and profile.about & {"death", "end of stay"}:
            found[name] = "by its name it is known only afterwards, so it may give the outcome away"
        elif is_enough:
            if kind in ("number", "age", "date") and profile.distinct > _BINS:
                cells = profile.of_keys(cells, magnitudes(profile.labels(kind), kind))
                sizes[name], cells = cells, _binned(cells)
            counts = _counts(codes := _numbered(cells), slots)
            areas[name] = _auroc(counts, _rates(counts, float(labels.to_numpy().mean())))
            if areas[name] >= _SUSPECT_ALONE or _has_sure_groups(counts.sum(axis=1)):
                found[name] = (
                    "it gives the outcome away: it predicts it almost perfectly on its own"
                )
            else:
                groups[name] = codes
    spans = _spans({name: it for name, it in sizes.items() if name in groups}, slots)
    for pair in (*_pairs(groups, areas, slots), *spans):
        for name, other in (pair, pair[::-1]):
            found.setdefault(name, f"it gives the outcome away together with {toml_key(other)}")
    return found


def _binned(sizes: pl.Series) -> pl.Series:
    ranks = sizes.fill_nan(None).rank("min")
    return ranks.cast(pl.Int64) * _BINS // max(ranks.count(), 1)


def _numbered(cells: pl.Series) -> IntArray:
    """From 1, and 0 for a blank."""
    return cells.rank("dense").fill_null(0).to_numpy().astype(np.int64)


def _spans(sizes: Mapping[str, pl.Series], slots: IntArray) -> Iterator[tuple[str, str]]:
    """Two columns that nearly agree may hold the outcome in their difference, as two dates do."""
    if len(sizes) < 2:
        return
    sample = (
        pl.DataFrame(dict(sizes)).head(_ROWS_FOR_PAIRS).fill_nan(None).fill_null(strategy="mean")
    )
    with np.errstate(all="ignore"):
        alike, names = np.triu(np.corrcoef(sample.to_numpy().T) > 0.9, 1), list(sizes)
    for first, second in np.argwhere(alike)[: _STRONGEST**2]:
        pair = names[first], names[second]
        counts = _counts(_numbered(_binned(sizes[pair[0]] - sizes[pair[1]])), slots)
        if _auroc(counts, _rates(counts, float((slots % 2).mean()))) >= _SUSPECT_TOGETHER:
            yield pair


def _counts(codes: IntArray, slots: IntArray, groups: int = 0) -> IntArray:
    """Records by group, half and outcome."""
    size = 4 * max(groups, int(codes.max()) + 1)
    return np.bincount(4 * codes + slots, minlength=size).reshape(-1, 2, 2)


def _rates(counts: IntArray, prior: float | FloatArray) -> FloatArray:
    """For each group and half, the outcome's rate in the other half."""
    rates: FloatArray = (counts[:, ::-1, 1] + prior) / (counts[:, ::-1].sum(axis=2) + 1)
    return rates


def _auroc(counts: IntArray, rates: FloatArray) -> float:
    places = np.unique(rates.ravel(), return_inverse=True)[1]
    without, having = (np.bincount(places, counts[..., label].ravel()) for label in (0, 1))
    return float(having @ (without.cumsum() - without / 2) / (having.sum() * without.sum()))


def _has_sure_groups(counts: IntArray) -> bool:
    """Whether values that nearly always mean the rarer class account for half of it."""
    rarer, sizes = counts[:, counts.sum(axis=0).argmin()], counts.sum(axis=1)
    is_sure = (sizes - rarer <= np.maximum(0.01 * sizes, 1)) & (rarer >= _FEWEST_IN_A_CLASS)
    return bool(rarer[is_sure].sum() >= rarer.sum() / 2)


def _pairs(
    groups: Mapping[str, IntArray], areas: Mapping[str, float], slots: IntArray
) -> Iterator[tuple[str, str]]:
    """Each of the strongest columns is tried with every weaker one."""
    rows = slice(None, None, len(slots) // _ROWS_FOR_PAIRS + 1)
    slots = slots[rows]
    if not groups or not 0 < (base := float((slots % 2).mean())) < 1:
        return
    codes, odds = {}, {}
    for name in sorted(groups, key=lambda name: -areas[name]):
        by_size = np.argsort(-np.bincount(groups[name]), kind="stable").argsort()
        codes[name] = np.minimum(by_size, _BINS + 1)[groups[name][rows]]
        rates = _rates(_counts(codes[name], slots), base)
        odds[name] = rates / (1 - rates)
    names = list(codes)
    for place, first in enumerate(names[:_STRONGEST]):
        least = max(_SUSPECT_TOGETHER, 1 - _MOST_ERRORS_LEFT * (1 - areas[first]))
        for second in names[place + 1 :]:
            # Where a combination has few records, it is scored as if the two were independent.
            prior = (odds[first][:, None] * odds[second] * (1 - base) / base).reshape(-1, 2)
            counts = _counts(codes[first] * len(odds[second]) + codes[second], slots, len(prior))
            if _auroc(counts, _rates(counts, prior / (1 + prior))) >= least:
                yield first, second
