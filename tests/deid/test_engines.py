"""Polars and Spark give the same measures and the same rows."""

import polars as pl
import pytest

import cohortveil
from tests.deid.conftest import release

COLUMNS = {
    "sex": "category",
    "age": "age",
    "diagnosis": "icd10",
    "visit_date": {"role": "feature", "type": "date"},
    "department": {"role": "feature"},
    "smoking": {"role": "sensitive"},
}
STRATEGIES = {
    "global": {
        "search": "global",
        "k": 5,
        "group_rare": {"department": 60},
        "safe_harbor": True,
        "no_disclosure": True,
        "objective": "entropy",
    },
    "local": {"search": "local", "k": 3, "suppression_weights": True},
    "linked": {
        "generalize": {"age": 40, "diagnosis": "hidden"},
        "keep_back": ["department"],
        "k": 4,
        "l_diversity": 2,
        "t_closeness": 0.3,
        "link_records": True,
        "date_shift": 10,
    },
}


@pytest.fixture(scope="module")
def records():
    return cohortveil.synthetic_records(600, seed=4).rename({"patient_id": "patient"})


@pytest.mark.parametrize("name", STRATEGIES)
def test_the_engines_agree(spark, records, tmp_path, name):
    strategy, key = STRATEGIES[name], tmp_path / "key"
    if name == "linked":
        key.write_bytes(bytes(32))
        strategy = strategy | {"key_file": key}
    frame = spark.createDataFrame(records.to_arrow(compat_level=pl.CompatLevel.oldest()))
    local, distributed = (
        release(data, COLUMNS, strategy, tmp_path / engine, format="parquet")
        for engine, data in (("polars", records), ("spark", frame))
    )
    assert distributed.verdicts == local.verdicts
    assert distributed.decisions == local.decisions
    for analysis in ("reidentification", "disclosure"):
        assert distributed.select(analysis=analysis) == local.select(analysis=analysis)
    written = [pl.read_parquet(tmp_path / "polars/released.parquet")]
    written.append(pl.read_parquet(tmp_path / "spark/released.parquet/*.parquet"))
    assert written[0].sort(pl.all()).equals(written[1].sort(pl.all()))
    assert distributed.table.count() == local.table.height
