"""Formats whose cells have types are read by them."""

import datetime as dt
import json
import sqlite3
import struct
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
import xlsxwriter

from cohortveil.data.read.typed import statistical
from cohortveil.errors import InputError

WRITERS = {"dta": pyreadstat.write_dta, "sav": pyreadstat.write_sav, "xpt": pyreadstat.write_xport}
DAY = 86_400
DAYS = (dt.date(1965, 5, 4) - dt.date(1960, 1, 1)).days
SPSS = (dt.date(1965, 5, 4) - dt.date(1582, 10, 14)).days * DAY
LAST_SECOND_OF_2019 = ((dt.date(2020, 1, 1) - dt.date(1960, 1, 1)).days * DAY - 1) * 1000


@pytest.fixture
def stored(tmp_path):
    def stored(ending, values, display=None, **options):
        path = tmp_path / f"data.{ending}"
        formats = {"x": display} if display else None
        WRITERS[ending](pl.DataFrame({"x": values}), str(path), variable_format=formats, **options)
        return path

    return stored


@pytest.fixture
def column(load, decoded):
    def column(data, kind="category", level=None, **source):
        return decoded(load(data, {"x": kind}, **source).generalized({"x": level}))["x"]

    return column


@pytest.mark.parametrize(
    ("ending", "displays", "number", "expected"),
    [
        ("dta", "%td %tdDD/NN/CCYY %-tdMon_dd,_CCYY %d %dD_m_Y", DAYS, "1965-05-04"),
        ("dta", "%tc %tcCCYY.NN.DD_HH:MM %tC", (DAYS * DAY + 60) * 1000, "1965-05-04 00:01:00"),
        ("dta", "%tC", LAST_SECOND_OF_2019 + 27_000, "2019-12-31 23:59:59"),
        ("dta", "%tcHH:MM %tchh:MM_am %tcHH:MM:SS.sss", 30_600_000, "08:30:00"),
        ("dta", "%tw", 5 * 52 + 1, "1965-01-08"),
        ("dta", "%tm %tmMon_CCYY", 5 * 12 + 4, "1965-05"),
        ("dta", "%tq", -1, "1959-Q4"),
        ("dta", "%th", 11, "1965-Q3"),
        ("dta", "%ty %tg %9.0g", 1965, "1965"),
        (
            "xpt",
            "DATE9. YYMMDDN8. MMDDYYS10. WORDDATE18. MONYY7. YYQ6. E8601DA10.",
            DAYS,
            "1965-05-04",
        ),
        ("xpt", "JULIAN7. YEAR4. NLDATE20. WEEKDATX29. EURDFDE9. MINGUO10.", DAYS, "1965-05-04"),
        ("xpt", "DATETIME22.3 DTDATE9. E8601DZ25. NLDATM30. MDYAMPM19.", DAYS * DAY, "1965-05-04"),
        ("xpt", "TIME8. HHMM5. MMSS8. HOUR5.", 36 * 3600, "36:00:00"),
        ("xpt", "TOD8. TIMEAMPM11.", DAYS * DAY + 30_600, "08:30:00"),
        ("xpt", "BEST12. DOLLAR8.2 COMMA9. DAYGRP8.", 1950, "1950"),
        (
            "sav",
            "DATE11 ADATE10 EDATE8 JDATE7 SDATE10 QYR8 MOYR8 WKYR10 DATETIME20",
            SPSS,
            "1965-05-04",
        ),
        ("sav", "TIME8 DTIME11 MTIME8", 36 * 3600, "36:00:00"),
        ("sav", "F8.2 WKDAY3 MONTH3", 5, "5"),
    ],
)
def test_every_format_of_a_date_or_time(stored, column, ending, displays, number, expected):
    for display in displays.split():
        assert column(stored(ending, [float(number), None, float(number)], display)) == [
            expected, None, expected,
        ], display  # fmt: skip


def test_stata_dates_are_no_years(stored, column):
    path = stored("dta", [1950.0, 2010.0], "%tdDD/NN/CCYY")
    assert column(path, "date") == ["1965-05-04", "1965-07-03"]
    with pytest.raises(InputError, match="business calendar"):
        column(stored("dta", [1950.0], "%tbward"), "date")


@pytest.mark.parametrize(
    ("ending", "display"),
    [("sav", "DATETIME20"), ("dta", "%td"), ("dta", "%tm"), ("xpt", "DATE9.")],
)
@pytest.mark.parametrize("number", [6.3e12, -1e30])
def test_a_year_out_of_range_is_located(stored, column, ending, display, number):
    with pytest.raises(InputError, match=r"Column 'x', row 2 of data\.\w+: the date lies outside"):
        column(stored(ending, [86_400.0, number], display), "date")


@pytest.mark.parametrize(("number", "dtype"), [(2**31 - 1, pl.Date), (2**62, pl.Datetime("us"))])
def test_a_frames_year_out_of_range_is_located(column, number, dtype):
    with pytest.raises(InputError, match="Column 'x', row 2 of the data frame: the date lies"):
        column(pl.DataFrame({"x": pl.Series([0, number]).cast(dtype)}), "date")


def test_32_bit_floats_fall_in_their_own_band(column, tmp_path):
    frame = pd.DataFrame({"x": np.array([5.7, 6.1, 0.7], np.float32)})
    frame.to_stata(tmp_path / "float.dta", write_index=False)
    frame.to_parquet(tmp_path / "float.parquet")
    for data in (*tmp_path.iterdir(), frame, frame.astype("Float32"), frame.astype("category")):
        assert column(data, "number", 0.1) == ["[5.7, 5.8)", "[6.1, 6.2)", "[0.7, 0.8)"]


@pytest.mark.parametrize("width", [4, 5, 6])
def test_numbers_that_sas_cut_short(width):
    numbers = [5.7, 9.7, -0.3, 123.45, 0.0, 1234567.0]
    cut = [struct.unpack(">d", struct.pack(">d", it)[:width].ljust(8, b"\0"))[0] for it in numbers]
    assert cut != numbers
    assert statistical._restored(pl.Series(cut), width).to_list() == numbers


@pytest.mark.parametrize("ending", ["xpt", "sav"])
def test_a_latin_1_byte_matters_only_in_a_cell_that_is_read(stored, column, ending):
    def with_byte(values):
        path = stored(ending, values, column_labels=["Ferritin (#g/L)"])
        path.write_bytes(path.read_bytes().replace(b"#g", b"\xb5g"))
        return path

    assert column(with_byte([0.0, 12.5]), "number") == ["0", "12.5"]
    assert column(with_byte(["é", "여"])) == ["é", "여"]
    with pytest.raises(InputError, match=r"not UTF-8 text\. Set \[data\] encoding"):
        column(with_byte(["#g"]))
    assert column(with_byte(["#g"]), encoding="cp1252") == ["µg"]


@pytest.mark.parametrize(
    ("display", "number", "kind", "expected"),
    [
        ("hh:mm", 8.5 / 24, "category", "08:30:00"),
        ("[h]:mm", 1.5, "category", "36:00:00"),
        ("[h]:mm", 1.5, "number", "1.5"),
        ("yyyy-mm-dd", 1, "date", "1900-01-01"),
        ("yyyy-mm-dd", 2_958_465, "date", None),
        ("General", 1e-12, "number", "1e-12"),
        ("General", 0.1 + 0.2, "number", "0.3"),
        ("General", 1234567890123456, "category", "1234567890123456"),
    ],
)
def test_cells_of_a_sheet(column, tmp_path, display, number, kind, expected):
    with xlsxwriter.Workbook(tmp_path / "times.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write(0, 0, "x")
        sheet.write(1, 0, number, book.add_format({"num_format": display}))
    assert column(tmp_path / "times.xlsx", kind) == [expected]
    if ":" in display:
        with pytest.raises(InputError, match="expected a date"):
            column(tmp_path / "times.xlsx", "date")


def sheet_with(path, write, change=lambda xml: xml):
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["x", "F"])
        write(book, sheet)
    with zipfile.ZipFile(path) as old:
        parts = {name: old.read(name) for name in old.namelist()}
    with zipfile.ZipFile(path, "w") as new:
        for name, content in parts.items():
            new.writestr(name, change(content))
    return path


@pytest.mark.parametrize("stated", [b"A1:FY1048576", b"A1"])
def test_a_far_space_is_refused_before_it_costs_memory(column, tmp_path, stated):
    path = sheet_with(
        tmp_path / "stray-cell.xlsx",
        lambda _, sheet: sheet.write("FY1048576", " "),
        lambda xml: xml.replace(b"A1:FY1048576", stated),
    )
    with pytest.raises(InputError, match="row 1,048,576 and column 181, but is nearly empty"):
        column(path)


def test_a_far_format_is_no_cell(column, tmp_path):
    def write(book, sheet):
        sheet.write_blank("XFD1048576", None, book.add_format({"bold": True}))

    assert column(sheet_with(tmp_path / "formatted.xlsx", write)) == ["F"]


def test_opendocument_sheets_end_at_their_last_filled_cell(column, tmp_path):
    def saved(last):
        row, cell = (
            "<table:table-row{}>{}</table:table-row>",
            "<table:table-cell{}</table:table-cell>",
        )
        text = ' office:value-type="string"><text:p>{}</text:p>'
        gap = '<table:table-cell table:number-columns-repeated="1000"/>'
        rows = [row.format("", cell.format(text.format(it)) + gap) for it in ("x", "PT36H00M00S")]
        rows += [row.format(' table:number-rows-repeated="90000"', gap)]
        rows += [row.format("", gap + cell.format(text.format(it))) for it in last]
        with zipfile.ZipFile(tmp_path / "data.ods", "w") as book:
            book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
            book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
            book.writestr(
                "content.xml", f'<a><table:table table:name="S">{"".join(rows)}</table:table></a>'
            )
        return tmp_path / "data.ods"

    assert column(saved("")) == ["36:00:00"]
    with pytest.raises(InputError, match="row 90,003 and column 1,001"):
        column(saved("z"))


def test_json_lines(load, decoded, saved):
    records = [
        {"id": 12345678901234567891, "x": 1.025, "flag": True, "notes": ["a"]},
        {"id": 12345678901234567892, "X": "7", "flag": None},
        {"flag": False, "id": "P3"},
    ]
    text = "\ufeff" + "\r\n\r\n".join(map(json.dumps, records))
    found = decoded(load(saved(text, "a.jsonl"), {"x": "number", "flag": "category"}, patient="id"))
    assert found == {
        "x": ["1.025", "7", None],
        "flag": ["true", None, "false"],
        "patient": [1, 2, 0],
    }


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.jsonl", '{"x": 1}\n\n{"x": "Gout"}', "Column 'x', line 3 .*expected a number"),
        ("a.jsonl", '{"x": 1}\n{"x": "Gout"', "Line 2 .*not a JSON object"),
        ("a.ndjson", '{"x": ["Gout"]}', "lists or objects"),
        ("a.json", '[{"x": "Gout"}]', "one whole object on each line"),
        ("a.txt", '{"x": "Gout", "y": 1}', r"holds JSON.*\.jsonl"),
        ("a.jsonl", "\n", "is empty"),
    ],
)
def test_faults_in_json_lines_quote_no_cell(column, saved, name, text, cause):
    with pytest.raises(InputError, match=cause) as error:
        column(saved(text, name), "number")
    assert "Gout" not in str(error.value)


@pytest.mark.parametrize(
    "query",
    ["pragma journal_mode=wal", "pragma user_version=7", "VACUUM INTO '{}'", "ATTACH '{}' AS b"],
)
def test_no_query_changes_or_copies_a_sqlite_file(column, tmp_path, monkeypatch, query):
    path = tmp_path / "ehr #1.db"
    database = sqlite3.connect(path)
    database.executescript("CREATE TABLE t (x); INSERT INTO t VALUES ('F')")
    database.close()
    before = path.read_bytes()
    monkeypatch.setenv("COHORTVEIL_DATABASE_URL", f"sqlite:///{path}")
    with pytest.raises(InputError):
        column(None, query=query.format(tmp_path / "copy.db"))
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == {path: before}
    assert column(None, query="SELECT x FROM t") == ["F"]
