"""Spark gives the figures that Polars does."""

from dataclasses import replace

import narwhals as nw
import polars as pl
import pytest

from cohortveil.data.load import load_cohort
from cohortveil.data.schema import Column, Outcome, Source
from cohortveil.fidelity.measure import Pairing, measure_fidelity
from tests.fidelity.conftest import COLUMNS, UNUSUAL, cohort, isolating


def figures(data):
    """Without the rest of `deidentify`, which takes Spark many seconds."""
    columns = {name: Column(**it) for name, it in COLUMNS.items()}
    source = load_cohort(Source(patient="patient"), columns, Outcome(column="died"), data)
    before = replace(source, frame=source.frame.with_columns(kept=nw.col("town") == 0))
    recoded = source.generalized({"age": 20})
    after = replace(recoded, frame=recoded.frame.filter(nw.col("town") == 0))
    return measure_fidelity(before, after, "patient", Pairing(recoded, "kept")).measures


def test_the_engines_agree(spark):
    table = isolating(cohort(800, most_records=3), UNUSUAL)
    frame = spark.createDataFrame(table.to_arrow(compat_level=pl.CompatLevel.oldest()))
    local, distributed = figures(table), figures(frame)
    assert {"worst_loss", "lost_share", "mean_after", "overlap"} <= {it.metric for it in local}
    for ours, theirs in zip(local, distributed, strict=True):
        assert (ours.metric, ours.group) == (theirs.metric, theirs.group)
        for key, fact in ours.details.items():
            assert theirs.details[key] == pytest.approx(fact)
        wanted = ours.value, ours.low, ours.high
        assert (theirs.value, theirs.low, theirs.high) == pytest.approx(wanted, abs=1e-6)
