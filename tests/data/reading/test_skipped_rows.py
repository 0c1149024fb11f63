"""No row vanishes silently, and a row that could be a record is one."""

import csv
import json

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

import cohortveil
from cohortveil.data.read import delimited
from cohortveil.errors import InputError

HEADER = "id,sex,age,ward"
RECORDS = [f"P{n},{'FM'[n % 2]},{30 + n % 50},{['ICU', 'Day'][n % 3 > 0]}" for n in range(70)]
COLUMNS = {"sex": "category", "ward": "category"}


@pytest.fixture(params=["csv", "xlsx"])
def table(request, tmp_path):
    def table(*lines):
        path = tmp_path / f"data.{request.param}"
        if request.param == "csv":
            path.write_text("\n".join(lines) + "\n", encoding="utf-8")
            return path
        with xlsxwriter.Workbook(path, {"strings_to_numbers": True}) as book:
            sheet = book.add_worksheet()
            for number, cells in enumerate(csv.reader(lines)):
                sheet.write_row(number, 1, cells)
        return path

    return table


def skipped(cohort):
    return {it.kind: list(it.lines) for it in cohort.skipped}


def test_every_kind_of_skipped_row_has_its_line(load, table):
    lines = [
        "",
        "Ward 4",
        HEADER,
        "등록번호,성별,나이,병동",
        *RECORDS[:30],
        "",
        '"id","sex","age","ward"',
    ]
    path = table(*lines, *RECORDS[30:60], "Total,,3000,", "", "Source: the ward's own book,,,")
    cohort = load(path, COLUMNS, patient="id")
    assert (len(cohort), cohort.patient_count) == (60, 60)
    assert skipped(cohort) == {
        **{"title": [2], "labels": [4], "blank": [35, 68]},
        **{"header": [36], "total": [67], "note": [69]},
    }


@pytest.mark.parametrize(
    "labels",
    [
        ["Patient number,Sex of patient,Age (years),Ward name"],
        ["ID no.,,years,"],
        ["-,,years,"],
        ["환자,성별,나이,병동1", "no.,code,years,name"],
    ],
)
def test_rows_of_labels_or_units_are_no_patients(load, table, labels):
    cohort = load(table(HEADER, *labels, *RECORDS), COLUMNS)
    assert (len(cohort), skipped(cohort)) == (70, {"labels": [*range(2, 2 + len(labels))]})


@pytest.mark.parametrize(
    "first",
    ["unknown,F,unknown,Burns", "X17,Other,hemolysed,Burns", "anon,Other,NULL,Burns", ",,old,"],
)
def test_an_odd_first_record_is_a_record(load, table, first):
    cohort = load(table(HEADER, first, *RECORDS), COLUMNS)
    assert (len(cohort), skipped(cohort)) == (71, {})


@pytest.mark.parametrize(
    ("usual", "first"),
    [("30", it) for it in ("<0.1", "-2.5", "unknown", "-")] + [("C18", "C34.1"), ("T1", "T2a")],
)
def test_an_odd_first_record_without_an_id_is_a_record(load, table, usual, first):
    rest = [f"Colon,{usual},4", f"Breast,{usual},5"] * 9
    last = first if first in ("unknown", "-") else "hemolysed"
    cohort = load(table("site,x,k", f"Lung,{first},{last}", *rest), {"site": "category"})
    assert (len(cohort), skipped(cohort)) == (19, {})


@pytest.mark.parametrize("again", [HEADER.upper(), '\ufeff"id","sex","age","ward"'])
def test_files_that_were_put_together(load, table, saved, again):
    lines = [HEADER, *RECORDS, again, *RECORDS, "Mean,,50,", "SD,,14,"]
    cohort = load(table(*lines) if again.isupper() else saved("\n".join(lines)), COLUMNS)
    assert (len(cohort), skipped(cohort)) == (140, {"header": [72], "total": [143, 144]})


def test_a_second_header_in_another_order_swaps_no_columns(load, table):
    with pytest.raises(InputError, match=r"72 of data\..* header again, in another order"):
        load(table(HEADER, *RECORDS, "ward,sex,age,id", "ICU,F,40,P99"), COLUMNS)


def test_numbered_columns_lose_no_record_that_counts_alike(load, saved):
    assert len(load(saved("0,1\n0,1\n1,0\n"), {"0": "category"})) == 2


@pytest.mark.parametrize("copies", [1, 40])
@pytest.mark.parametrize(
    ("last", "is_record"),
    [
        (["Total,F,70,"], True),
        (["Total,,70,"], True),
        (["Total,,,"], True),
        (["Subtotal,M,65,1"], True),
        (["", "Partial,,,"], True),
        (["", ",F,,"], True),
        (["Total,,{ages},{deaths}"], False),
        (["합계,,{ages},"], False),
        (["", "Exported by the registry,,,"], False),
    ],
)
def test_total_is_also_a_kind_of_resection(load, table, copies, last, is_record):
    last = [line.format(ages=125 * copies, deaths=copies) for line in last]
    path = table("resection,sex,age,dead", *["Partial,F,60,0", "Wedge,M,65,1"] * copies, *last)
    assert len(load(path, {"resection": "category"})) == 2 * copies + is_record


def test_a_record_above_the_header_is_no_title(load, table):
    with pytest.raises(InputError, match=r"1 of data\..* looks like a record, but lies above"):
        load(table(RECORDS[0], HEADER, *RECORDS[1:]), COLUMNS)


@pytest.mark.parametrize(
    "lines",
    [
        [HEADER, 'P1,F,30,"ICU', "P2,M,40,Day", 'P3,M,50,Bay 2"'],
        [HEADER, 'P1,F,30,"ICU', *RECORDS, "", "P5,,,", *RECORDS, 'P3,M,50,Bay 2"'],
        ["sex,ward", 'F,"ICU', *["M,Day", "F,Day"] * 2, 'M,Day"'],
    ],
)
def test_stray_quotes_swallow_no_records(load, saved, lines):
    with pytest.raises(InputError, match=rf"quote on line 2 .* {len(lines) - 1} lines"):
        load(saved("\n".join(lines)), COLUMNS)


def test_a_quote_that_does_not_end_is_located(load, saved):
    with pytest.raises(InputError, match=r"Line 72 .* does not end"):
        load(saved("\n".join([HEADER, *RECORDS, 'P1,F,30,"ICU', *RECORDS])), COLUMNS)


def test_a_row_of_quoted_blanks_stays_a_record_beside_a_bare_quote(load, saved):
    assert len(load(saved('sex,ward\n"",""\nF,Bay 2"\n'), COLUMNS)) == 2


def test_the_terminal_and_the_results_tell_of_them(command, saved, tmp_path):
    saved("\n".join(["Ward 4", HEADER, *RECORDS, ",F,40,ICU", "P1,F,old,Day", "Total,,3000,"]))
    study = saved(
        '[data]\npath = "data.csv"\npatient = "id"\nblank_patient = "drop"\n[columns]\n'
        'age = { role = "quasi", type = "age", words_missing = true }',
        "study.toml",
    )
    _, printed, _ = command("risk", study, "--out", tmp_path / "out")
    assert printed.splitlines()[1:5] == [
        "Left out 1 record without a patient or outcome.",
        "Skipped 1 title row of data.csv: line 1.",
        "Skipped 1 total row of data.csv: line 75.",
        "In column 'age', 1 word in place of a value counted as missing.",
    ]
    read = json.loads((tmp_path / "out/results.json").read_text())["provenance"]["input"]
    assert read["skipped_rows"][1] == {
        "table": "data.csv",
        "kind": "total",
        "rows": 1,
        "lines": [75],
    }


ODD_ROWS = [
    "",
    ",,,",
    HEADER,
    "Total,,70,",
    "Total,F,70,ICU",
    "번호,성별,나이,병동",
    "P1,,,",
    ",F,,",
    "A note,,,",
]


@given(
    st.lists(st.sampled_from(ODD_ROWS + RECORDS[:6]), max_size=12),
    st.lists(st.sampled_from(ODD_ROWS), max_size=3),
    st.sampled_from([40, 1 << 22]),
)
def test_rows_in_are_rows_out_plus_those_reported(tmp_path_factory, first, last, piece):
    path, rows = tmp_path_factory.getbasetemp() / "counted.csv", [*first, *RECORDS[:12], *last]
    path.write_text("\n".join([HEADER, *rows]) + "\n", encoding="utf-8")
    study = {
        "data": {"patient": "id", "blank_patient": "drop"},
        "columns": {"sex": {"role": "quasi"}, "ward": {"role": "feature"}},
        "strategies": {"only": {"k": 3}},
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "_PIECE", piece)
        results = cohortveil.deidentify(study, path)
    read = results.provenance["input"]
    (suppressed,) = results.select(metric="suppressed_records", method=None)
    lines = [line for kind in read["skipped_rows"] for line in kind["lines"]]
    assert len(rows) == results.table.height + suppressed.value + read["dropped_records"] + len(
        lines
    )
    assert not {rows[line - 2] for line in lines} & {*RECORDS, "P1,,,", ",F,,"}


@pytest.mark.parametrize("delimiter", ["~", "^", " ", "\x01", "¦", "||", "~|~"])
def test_any_delimiter(load, decoded, saved, delimiter):
    rows = [["sex", "ward"], ["F", f'"A{delimiter}B"'], ["M", 'Bay2"'], ["F", "a,b;c"]]
    for count in (2, 4):
        path = saved("".join(delimiter.join(row) + "\n" for row in rows[:count]))
        found = decoded(load(path, COLUMNS, delimiter=delimiter))
        assert found["ward"] == [f"A{delimiter}B", 'Bay2"', "a,b;c"][: count - 1]


@pytest.mark.parametrize("names", [["diabetes"], ["diabetes", "F"], ["diabetes", "sex", "age"]])
def test_without_a_header_no_cell_is_suggested(load, table, names):
    path = table(*(f"P{n},F,Diabetes {n % 2 + 1}" for n in range(9)))
    with pytest.raises(
        InputError, match=r"'diabetes'.*no header, add a row of column names"
    ) as error:
        load(path, dict.fromkeys(names, "category"))
    assert "Diabetes" not in str(error.value)


def test_a_frame_that_was_read_without_a_header(load):
    with pytest.raises(InputError, match="no header") as error:
        load(pl.DataFrame({"Diabetes 2": ["Gout"]}), {"diabetes": "category"})
    assert "Diabetes" not in str(error.value)
