import csv
import datetime as dt
import gzip
import io
import zipfile

import pandas as pd
import polars as pl
import pyreadstat
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from cohortveil.data.engine import fetched
from cohortveil.data.read import delimited, packing
from cohortveil.data.read.limits import LONGEST_CELL, MOST_COLUMNS
from cohortveil.data.read.table import Request
from cohortveil.errors import InputError

CLEAN = """\
id,sex,seen,code,dose,dead
7,F,2019-07-31,E11.9,1.5,1
12,M,2020-01-02,I10,,0
7,F,2021-03-04,C16,20,0
"""
COLUMNS = {"sex": "category", "seen": "date", "code": "icd10", "dose": "number"}
EXPECTED = {
    "sex": ["F", "M", "F"],
    "seen": ["2019-07-31", "2020-01-02", "2021-03-04"],
    "code": ["E11.9", "I10", "C16"],
    "dose": ["1.5", None, "20"],
    "dead": ["1", "0", "0"],
    "patient": [0, 1, 0],
    "label": [True, False, False],
}
HEADER, *ROWS = CLEAN.splitlines(keepends=True)
TYPED = pl.read_csv(CLEAN.encode(), try_parse_dates=True)


@pytest.fixture
def read(load, decoded):
    return lambda data, **source: decoded(load(data, COLUMNS, "dead", patient="id", **source))


SAVED_FORMS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace("1.5", "1,5"),
    "titles": "Ward 4, all visits\nExported,2024,,,,\n\n" + CLEAN,
    "blank rows": HEADER + "\n" + ROWS[0] + ",,,,,\n  \n" + ROWS[1] + ROWS[2] + "\n\n",
    "spaces": CLEAN.replace(",", " , "),
    "quoted after spaces": CLEAN.replace(",F,", ', "F" ,'),
    "letter case": HEADER.upper() + "".join(ROWS).replace("E11.9", "e119"),
    "padded ids": CLEAN.replace("\n7,", "\n007,").replace("\n12,", "\n012,"),
    "an id from a spreadsheet": CLEAN.replace("\n7,", "\n7.0,", 1),
    "trailing separators": HEADER + "".join(ROWS).replace("\n", ",\n"),
    "header again": HEADER + ROWS[0] + HEADER + ROWS[1] + ROWS[2],
    "totals": CLEAN + "Total,,,,21.5,1\n",
    "notes": CLEAN + "\n(3 rows affected)\n",
    "a bare quote": "height,"
    + HEADER
    + "".join(f"5'{inches}\"," + row for inches, row in enumerate(ROWS)),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_text_as_people_save_it(read, saved, form):
    assert read(saved(SAVED_FORMS[form])) == EXPECTED


@given(
    st.lists(st.tuples(*[st.text('a가 ,;"\n', max_size=5)] * 2), min_size=1, max_size=12),
    st.integers(1, 60),
)
def test_pieces_of_any_size_give_what_the_csv_module_wrote(rows, piece):
    text = io.StringIO()
    csv.writer(text).writerows([("n", "a", "b"), *((str(n), *row) for n, row in enumerate(rows))])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "_PIECE", piece)
        table = delimited.read_delimited(io.BytesIO(text.getvalue().encode()), Request("nab"), "x")
    found = fetched(table.frame)["a", "b"].fill_null("").rows()
    assert [(a.strip(), b.strip()) for a, b in found] == [(a.strip(), b.strip()) for a, b in rows]


def test_a_missing_value_is_a_record_even_if_nothing_else_is_read(load, decoded, saved):
    for content in (
        "x\nF\n\nM\n\n",
        'x\nF\n""\nM\n',
        "x,y\nF,1\n,2\nM,3\n",
        'x,y\nF,1\n"",""\nM,3\n',
    ):
        assert decoded(load(saved(content), {"x": "category"}))["x"] == ["F", None, "M"]


def test_korean_exports(load, decoded, saved):
    path = saved("성별,나이\n여,54세\n남,7\n".encode("cp949"))
    columns = {"성별": "category", "나이": "age"}
    with pytest.raises(InputError, match=r"not UTF-8.*encoding.*cp949"):
        load(path, columns)
    found = decoded(load(path, columns, encoding="cp949"))
    assert (found["성별"], found["나이"]) == (["여", "남"], ["54", "7"])


def zipped(**members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(f"{name}.csv", text)
    return content.getvalue()


def test_packed_files(read, saved):
    assert read(saved(gzip.compress(CLEAN.encode(), mtime=0), "data.csv.gz")) == EXPECTED
    assert read(saved(zipped(a=CLEAN), "one.zip")) == EXPECTED
    two = saved(zipped(a="x,y\n" * 30, b=CLEAN), "two.zip")
    assert read(two, member="b.csv") == EXPECTED
    with pytest.raises(InputError, match="Set `member`"):
        read(two)


def test_parquet_files_and_folders(read, tmp_path):
    TYPED.write_parquet(tmp_path / "data [1].parquet")
    assert read(tmp_path / "data [1].parquet") == EXPECTED
    TYPED.write_parquet(tmp_path / "parts", partition_by="seen")
    (tmp_path / "parts" / "_SUCCESS").touch()
    assert read(tmp_path / "parts") == EXPECTED


def test_workbooks(load, read, tmp_path):
    path = tmp_path / "data.xlsx"
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yy"}) as book:
        book.add_worksheet("Cover").write_row(0, 0, ["About", "this extract"])
        sheet = book.add_worksheet("Visits")
        sheet.write(1, 1, "All visits")
        rows = [TYPED.columns, *TYPED.rows(), ["Total", None, None, None, 21.5, 1]]
        for number, row in zip((3, 4, 6, 7, 8), rows, strict=True):
            sheet.write_row(number, 1, row)
    assert read(path) == read(path, member="Visits") == EXPECTED
    with pytest.raises(InputError, match="Did you mean 'Visits'"):
        read(path, member="Visit")
    with pytest.raises(InputError, match=r"Column 'sex', row 5 of data\.xlsx"):
        load(path, {"sex": "number"})


@pytest.mark.parametrize(
    ("ending", "write"),
    [("sav", pyreadstat.write_sav), ("dta", pyreadstat.write_dta), ("xpt", pyreadstat.write_xport)],
)
def test_statistical_packages(read, tmp_path, ending, write):
    write(TYPED, str(tmp_path / f"data.{ending}"))
    assert read(tmp_path / f"data.{ending}") == EXPECTED


def test_frames(read):
    frame = TYPED.to_pandas()
    evening = (frame.seen + dt.timedelta(hours=23)).dt.tz_localize("America/New_York")
    assert read(TYPED) == read(TYPED.lazy()) == read(TYPED.to_arrow()) == EXPECTED
    assert (
        read(TYPED.with_columns(pl.col("sex").cast(pl.Enum(["M", "X", "F"])), extra=[1]))
        == EXPECTED
    )
    assert read(frame.set_axis([9, 3, 3])) == read(frame.convert_dtypes()) == EXPECTED
    assert read(frame.astype({"sex": "category", "dead": bool}).assign(seen=evening)) == EXPECTED
    assert read(frame.assign(id=pd.Series([7.0, 12, " 7"], dtype=object))) == EXPECTED


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("data.csv", "", "is empty"),
        ("data.csv", HEADER, "no records"),
        ("data.csv", CLEAN.replace("I10", "Kim, Min"), "Line 3 .* has 7 cells"),
        ("data.csv", CLEAN[:-6], "Line 4 .* has 4 cells"),
        ("data.csv", CLEAN.replace("I10", '"I10'), "quoted cell that does not end"),
        ("data.csv", CLEAN.replace("code", "sex"), "two columns named 'sex'"),
        ("data.csv", CLEAN.replace("dose", "doses"), "no column 'dose'.*Did you mean 'doses'"),
        ("data.csv", CLEAN.replace("I10", "I" * (LONGEST_CELL + 1)), "Line 3 .* above the limit"),
        ("data.csv", "x," * MOST_COLUMNS + HEADER, "The limit is 20,000"),
        ("data.csv", CLEAN.encode("utf-16-le"), "utf-16"),
        ("data.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)[:-20], "can't be unpacked"),
        ("data.zip", CLEAN, "can't be unpacked"),
        ("data.parquet", CLEAN, "can't be read as Parquet"),
        ("data.xlsx", CLEAN, "can't be read as a workbook"),
        ("data.sas7bdat", CLEAN, "can't be read"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_faulty_files_name_their_fault(read, saved, name, content, cause):
    with pytest.raises(InputError, match=cause):
        read(saved(content, name))


def test_a_missing_file_gets_a_suggestion(read, saved):
    with pytest.raises(InputError, match=r"no file .*Did you mean 'data\.csv'"):
        read(saved(CLEAN).with_name("date.csv"))


def test_files_that_unpack_too_far_are_refused(read, saved, monkeypatch):
    monkeypatch.setattr(packing, "ALWAYS_UNPACKED", 1000)
    content = CLEAN + "\n" * 10**7
    for path in (
        saved(zipped(a=content), "a.zip"),
        saved(gzip.compress(content.encode(), mtime=0), "a.csv.gz"),
    ):
        with pytest.raises(InputError, match="unpacks to more than the limit"):
            read(path)


def test_a_sheet_with_a_far_cell_is_refused(read, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "far.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "id")
        sheet.write("XFD1048576", "x")
    with pytest.raises(InputError, match="stray cells"):
        read(tmp_path / "far.xlsx")


def test_sheets_with_the_same_columns_are_not_half_read(read, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "years.xlsx") as book:
        for year in ("2019", "2020"):
            TYPED.write_excel(book, year)
    with pytest.raises(InputError, match="Several sheets"):
        read(tmp_path / "years.xlsx")
    assert read(tmp_path / "years.xlsx", member="2020") == EXPECTED


def test_no_message_repeats_a_url_or_files_named_for_patients(read, saved):
    many = saved(zipped(**{f"secret{number}": CLEAN for number in range(11)}), "many.zip")
    for data, cause in ("postgresql://ann:secret@/ehr", "not a URL"), (many, "11 files"):
        with pytest.raises(InputError, match=cause) as error:
            read(data)
        assert "secret" not in str(error.value)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("\n12,", "\nNULL,", "line 3 .* patient id is blank"),
        ("\n7,", "\n\uff17,", "line 2 .* full-width"),
        (",,0", ",,NA", "line 3 .* outcome is blank"),
    ],
)
def test_cells_that_would_miscount_patients_or_outcomes(read, saved, old, new, cause):
    with pytest.raises(InputError, match=cause):
        read(saved(CLEAN.replace(old, new, 1)))


def test_yes_is_y(load, saved):
    outcome = {"column": "dead", "positive": "Y"}
    cohort = load(saved("x,dead\na,Y\nb,yes\nc,No\n"), {"x": "category"}, outcome)
    assert cohort.labels.tolist() == [True, True, False]
