"""The types that frames get from other libraries' readers."""

import datetime as dt
import io

import pandas as pd
import polars as pl
import pytest

from cohortveil import PrivateClassifier
from cohortveil.errors import InputError


@pytest.mark.parametrize(
    "dtype", ["date32[pyarrow]", "timestamp[s, tz=Asia/Seoul][pyarrow]", "datetime64[ns, EST]"]
)
def test_dates_are_the_day_as_written(load, decoded, dtype):
    pytest.importorskip("pyarrow")
    cells = pd.Series(pd.to_datetime(["2019-07-31 23:30", None]))
    zone = next((it for it in ("Asia/Seoul", "EST") if it in dtype), None)
    cells = (cells.dt.tz_localize(zone) if zone else cells.dt.date).astype(dtype)
    assert decoded(load(pd.DataFrame({"x": cells}), {"x": "date"}))["x"] == ["2019-07-31", None]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_text_that_is_stored_as_bytes(load, decoded, frame):
    table = frame({"x": [b"70", b"I", None], "n": [b"70", b"1.5", None]})
    found = decoded(load(table, {"x": "category", "n": "number"}))
    assert (found["x"], found["n"]) == (["70", "I", None], ["70", "1.5", None])
    ids = frame({"id": [b"\0A", b"\0a", b"\xff"], "x": [1, 2, 3]})
    assert load(ids, {"x": "number"}, patient="id").patient_count == 3


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_an_age_that_is_a_difference_of_dates(load, decoded, frame):
    table = frame({"age": [dt.timedelta(days) for days in (25, 100, 18_393)]})
    assert decoded(load(table, {"age": "age"}))["age"] == ["0", "0", "50"]


def test_undecoded_text_is_refused_without_its_cell(load):
    with pytest.raises(InputError, match="not decoded"):
        load(pd.DataFrame({"x": ["M\udcfcller"]}, dtype=object), {"x": "category"})


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("usual", ["4.2", "2019-07-31", ""])
def test_one_patients_word_gives_a_private_classifier_no_type(library, usual):
    rows = ["id,k", *["0,hemolysed"] * 30, *(f"{n},{usual}" for n in range(1, 371))]
    table, y = library.read_csv(io.StringIO("\n".join(rows))), [0, 1] * 200
    with pytest.raises(InputError, match=r"'k' has text for only a few patients"):
        PrivateClassifier(patient="id").fit(table, y)
    columns = {"K": {"type": "date" if "-" in usual else "number", "words_missing": True}}
    declared = PrivateClassifier(8, patient="id", columns=columns).fit(table, y)
    assert declared.model_.columns["k"].type == columns["K"]["type"]
