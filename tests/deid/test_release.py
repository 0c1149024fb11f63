"""What leaves, and in which form."""

import csv
import datetime as dt

import pandas as pd
import polars as pl
import pytest

import cohortveil
from cohortveil import InputError
from cohortveil.deid.criteria.requirement import Requirement
from tests.deid.conftest import figure, release

ROW = {"row": {"role": "feature", "type": "number"}}
FORMATS = ["csv", "parquet", "xlsx"]


def labels(cells, kind, level=None, **strategy):
    """What each cell is released as."""
    data = pl.DataFrame({"x": cells}).with_row_index("row")
    strategy |= {"generalize": {"x": level}} if level else {}
    return release(data, {"x": kind} | ROW, strategy).table.sort("row")["x"].to_list()


@pytest.mark.parametrize(
    ("cells", "kind", "level", "expected"),
    [
        ([1, 5, 7], "age", 5, ["0-4", "5-9", "5-9"]),
        (["89", "90", "> 89", "90+"], "age", 20, ["80-89", "90+", "90+", "90+"]),
        ([89, 97], "age", None, ["89", "90+"]),
        (["E11.9", "E119", "e11.9 ", "E11.9†"], "icd10", None, ["E11.9"] * 4),
        (["M45X9", "E11.40"], "icd10", "category", ["M45", "E11"]),
        (["S72.080", "U23.4"], "icd10", "category", ["S72", "U23"]),
        (["8", "38", "250.83"], "icd9", "category", ["008", "038", "250"]),
        (["V57", "E909"], "icd9", "category", ["V57", "E909"]),
        (["02139", "03601"], "zip", "zip3", ["021", "000"]),
        (["1890-01-01", "2019-07-31T23:30:00-11:00"], "date", None, ["1890-01-01", "2019-07-31"]),
        (["a", None], "category", "hidden", ["*", "*"]),
    ],
)
def test_labels(cells, kind, level, expected):
    assert labels(cells, kind, level) == expected


def test_other_takes_the_next_rarest_until_it_is_common_enough():
    grouped = labels(list("LLLRRRRBBBFI"), "category", group_rare={"x": 3})
    assert grouped.count("Other") == 5
    assert grouped.count("R") == 4


def test_rare_means_few_patients_and_not_few_records():
    data = {"patient": [1] * 9 + [2, 3, 4, 5, 6], "ward": list("aaaaaaaaabbccc")}
    table = release(data, {"ward": "category"}, {"group_rare": {"ward": 3}}).table
    assert set(table["ward"]) == {"Other", "c"}


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_a_lone_missing_value_is_a_class_of_its_own_also_when_read_back(tmp_path, format):
    columns = {"ward": "category"}
    written = release({"ward": ["a", "a", None, "a"]}, columns, out=tmp_path, format=format)
    again = release(tmp_path / f"released.{format}", columns)
    for results in (written, again):
        assert (figure(results, "smallest_class"), figure(results, "records")) == (1, 4)


def test_a_sheet_would_lose_a_blank_record_and_is_refused(tmp_path):
    with pytest.raises(InputError, match="every value is missing"):
        release({"ward": ["a", None]}, {"ward": "category"}, out=tmp_path, format="xlsx")


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("search", ["global", "local"])
def test_the_released_file_has_the_risk_that_was_reported(tmp_path, format, search):
    columns = {"sex": "category", "age": "age", "diagnosis": "icd10", "visit_date": "date"}
    columns["smoking"] = {"role": "sensitive"}
    records = cohortveil.synthetic_records(2_000)
    written = release(records, columns, {"search": search, "k": 5}, tmp_path, format=format)
    again = release(tmp_path / f"released.{format}", columns)
    for metric in ("classes", "records", "smallest_class", "marketer", "singled_out_patients"):
        assert figure(again, metric) == figure(written, metric), metric


@pytest.mark.parametrize("format", FORMATS)
def test_only_declared_columns_and_kept_records_leave(tmp_path, format):
    data = pd.DataFrame(
        {
            "patient": range(300),
            "name": "Kim",
            "unlisted": 1,
            "row": range(300),
            "ward": ["common"] * 299 + ["rareward"],
            "result": ["negative"] * 299 + ["rareresult"],
        },
        index=range(5000, 5300),
    )
    columns = {"name": {"role": "identifier"}, "ward": "category", "result": {"role": "sensitive"}}
    orders = []
    for _ in range(2):
        table = release(data, columns | ROW, {"k": 2}, tmp_path, format=format).table
        assert table.columns == ["ward", "result", "row"]
        orders.append(table["row"].to_list())
    assert sorted(orders[0]) == list(range(299)) != orders[0] != orders[1]
    assert not any(
        b"rarer" in it.read_bytes() or b"rarew" in it.read_bytes() for it in tmp_path.iterdir()
    )


def test_the_table_in_python_is_the_one_that_was_written(tmp_path):
    data = {"patient": range(50), "ward": ["a"] * 50, "row": range(50)}
    strategy = {"link_records": True}
    results = release(data, {"ward": "category"} | ROW, strategy, tmp_path, format="parquet")
    assert results.table.equals(pl.read_parquet(tmp_path / "released.parquet"))


def test_a_formula_stays_text(tmp_path):
    cells = ["=cmd()", "\uff1drun()", "@SUM(A1)", "+A1", "<script>", "-1.5", "++"]
    data = {"=x": cells}
    release(data, {"=x": "category"}, out=tmp_path)
    with (tmp_path / "released.csv").open(newline="") as file:
        header, *rows = (row[0] for row in csv.reader(file))
    assert header == "'=x"
    assert sorted(rows) == sorted(
        ["'=cmd()", "'\uff1drun()", "'@SUM(A1)", "'+A1", "<script>", "-1.5", "++"]
    )
    release(data, {"=x": "category"}, out=tmp_path, format="xlsx")
    assert sorted(pl.read_excel(tmp_path / "released.xlsx")["=x"]) == sorted(cells)


def test_the_recount_stops_a_release_that_suppression_got_wrong(tmp_path, monkeypatch):
    marked = Requirement.marked
    monkeypatch.setattr(
        Requirement, "marked", lambda _, frame: marked(Requirement(1, False), frame)
    )
    with pytest.raises(InputError, match="final rows break"):
        release({"ward": list("aab")}, {"ward": "category"}, {"k": 2}, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_feature_that_holds_identifiers_is_refused():
    data = {"ward": ["a", "a"], "contact": ["none", "kim@example.org"]}
    with pytest.raises(InputError, match="contact") as refusal:
        release(data, {"ward": "category", "contact": {"role": "feature"}})
    assert "kim" not in str(refusal.value)


def test_safe_harbor_meets_its_own_checks():
    data = {
        "born": [dt.date(1921, 5, 1), dt.date(1930, 1, 2), dt.date(1960, 2, 3)],
        "seen": [dt.date(2020, 6, 1)] * 3,
        "zip": ["02139", "89301", "10001"],
        "row": range(3),
    }
    columns = {"born": "date", "seen": "date", "zip": "zip"} | ROW

    def failed(results):
        return {it.details["check"] for it in results.select(method="safe_harbor", value=0)}

    assert failed(release(data, columns)) == {"dates", "birth_years", "zip_codes"}
    results = release(data, columns, {"safe_harbor": True})
    assert not failed(results)
    assert results.table.sort("row").drop("row").rows() == [
        ("<=1930", "2020", "021"),
        ("<=1930", "2020", "000"),
        ("1960", "2020", "100"),
    ]


def test_an_age_that_is_declared_as_a_number_passes_no_check_of_ages():
    results = release({"age": [95, 40]}, {"age": "number"})
    checks = {it.details["check"]: it.value for it in results.select(method="safe_harbor")}
    assert checks == {"record_keys": 1, "other_columns": None}


def test_every_thinly_populated_zip_area_becomes_000():
    areas = "036 059 063 102 202 203 204 205 369 556 692 753 772 790 "
    areas += "821 823 830 831 878 879 884 890 893"
    released = labels([f"{area:03}01" for area in range(1, 1000)], "zip", safe_harbor=True)
    hidden = {f"{area:03}" for area, label in enumerate(released, 1) if label == "000"}
    assert hidden == set(areas.split())
