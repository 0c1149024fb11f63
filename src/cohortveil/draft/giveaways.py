"""Columns that give the outcome away, and would make any model look better than it is."""

import polars as pl

from cohortveil.data.parse.values import magnitudes
from cohortveil.data.recognize.topics import topics
from cohortveil.data.schema import ColumnType
from cohortveil.draft.profiles import Profile

_SUSPECT_AUROC = 0.95
_BINS = 20
_FEWEST_IN_A_CLASS = 10


def giveaway(
    profile: Profile, kind: ColumnType, cells: pl.Series, labels: pl.Series, outcome: str
) -> str | None:
    """Why the column should not be a model's input, to judge by a record or two of each patient."""
    if "death" in topics(outcome) and profile.about & {"death", "end of stay"}:
        return "by its name it is known only afterwards, so it may give the outcome away"
    records = pl.DataFrame({"group": _groups(profile, kind, cells), "label": labels})
    if min(records["label"].sum(), (~records["label"]).sum()) < _FEWEST_IN_A_CLASS:
        return None
    if _auroc_alone(records) >= _SUSPECT_AUROC or _has_sure_groups(records):
        return "it gives the outcome away: it predicts it almost perfectly on its own"
    return None


def _groups(profile: Profile, kind: ColumnType, cells: pl.Series) -> pl.Series:
    if kind not in ("number", "age", "date") or profile.distinct <= _BINS:
        return cells
    ranks = (
        profile.of_keys(cells, magnitudes(profile.labels(kind), kind)).rank("min").cast(pl.Int64)
    )
    return ranks * _BINS // max(ranks.count(), 1)


def _auroc_alone(records: pl.DataFrame) -> float:
    """Each record is scored by its group's rate in the other half of the records."""
    label, half = pl.col("label"), pl.int_range(pl.len()).hash() % 2
    positives = label.sum().over("group") - label.sum().over("group", "half")
    others = pl.len().over("group") - pl.len().over("group", "half")
    ranks = ((positives + label.mean()) / (others + 1)).rank()
    above = ranks.filter(label).mean() - (label.sum() + 1) / 2
    return float(records.with_columns(half=half).select(above / (~label).sum()).item())


def _has_sure_groups(records: pl.DataFrame) -> bool:
    """Whether values that nearly always mean the rarer class account for half of it."""
    rarer = pl.col("label") == (pl.col("label").mean() < 0.5)
    groups = records.with_columns(rarer).group_by("group").agg(pl.col("label").sum(), pl.len())
    exceptions = (0.01 * pl.col("len")).clip(1)
    sure = groups.filter(
        pl.col("len") - pl.col("label") <= exceptions, pl.col("label") >= _FEWEST_IN_A_CLASS
    )
    return bool(sure["label"].sum() >= groups["label"].sum() / 2)
