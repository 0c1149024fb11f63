"""Spark gives the figures that Polars does."""

import polars as pl
import pytest

import cohortveil
from tests.fidelity.conftest import UNUSUAL, cohort, isolating, study


def test_the_engines_agree(spark):
    table = isolating(cohort(800, most_records=3), UNUSUAL)
    frame = spark.createDataFrame(table.to_arrow(compat_level=pl.CompatLevel.oldest()))
    settings = study({"generalize": {"age": 20}, "k": 2}, release={"audience": "controlled"})
    local, distributed = (
        cohortveil.deidentify(settings, data).select(analysis="fidelity") for data in (table, frame)
    )
    assert {"worst_loss", "lost_share", "mean_after", "overlap"} <= {it.metric for it in local}
    for ours, theirs in zip(local, distributed, strict=True):
        assert (ours.metric, ours.group) == (theirs.metric, theirs.group)
        assert theirs.details == pytest.approx(ours.details)
        figures = [(it.value, it.low, it.high) for it in (ours, theirs)]
        assert figures[1] == pytest.approx(figures[0], abs=1e-6)
