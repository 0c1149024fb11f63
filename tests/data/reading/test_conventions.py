"""Decimal marks and date orders: no stray cell changes how another is read."""

import json
import sqlite3
from contextlib import suppress
from random import Random

import pandas as pd
import polars as pl
import pytest
import xlsxwriter

from cohortveil.data.load import load_cohort
from cohortveil.data.schema import Column, Source
from cohortveil.errors import InputError

NUMBERS = {"a": "number", "b": "number"}
DATES = {"a": "date", "b": "date"}


@pytest.fixture(scope="session")
def read(load, decoded):
    def read(columns, a, b, **source):
        found = decoded(load(pl.DataFrame({"a": a, "b": b}), columns, **source))
        return found["a"], found["b"]

    return read


def test_a_comma_in_one_column_does_not_make_thousands_of_another(read):
    cells = ["1.025", "1.010"], ["70", "70,25"]
    with pytest.raises(InputError, match=r"""Column 'a', row 1 .*column 'b'.*decimal = "\." """):
        read(NUMBERS, *cells)
    expected = ["1.025", "1.01"], ["70", "70.25"]
    assert read(NUMBERS, *cells, decimal=".") == expected
    assert read(NUMBERS | {"a": {"type": "number", "decimal": "."}}, *cells) == expected
    assert read(NUMBERS, *cells, decimal=",")[0] == ["1025", "1010"]


@pytest.mark.parametrize(
    ("columns", "a", "b", "key"),
    [
        (NUMBERS, ["1.025", "1,5"], ["1", "2"], "decimal"),
        (NUMBERS, ["1.025", "1,025"], ["1", "2"], "decimal"),
        (NUMBERS, ["<1.025", "1"], ["<1,5", "2"], "decimal"),
        (NUMBERS, ["1,025", "1,010"], ["1.5", "2"], "decimal"),
        (NUMBERS, ["1,025", "1.5"], ["1,5", "2,5"], "decimal"),
        (NUMBERS, ["1.200", "870"], ["1.234.567", "2"], "decimal"),
        (DATES, ["03/04/2019"] * 2, ["31/01/2019"] * 2, "date_order"),
        (DATES, ["03/04/2019", "13/01/2019"], ["01/31/2019"] * 2, "date_order"),
        (DATES, ["Wed, 03/04/2019", "2019-01-31"], ["2019-01-31"] * 2, "date_order"),
    ],
)
def test_what_a_column_does_not_settle_is_refused_with_the_line_to_add(read, columns, a, b, key):
    with pytest.raises(InputError, match=f"Column 'a', row .*Add the line {key} = "):
        read(columns, a, b)


def test_cells_that_read_one_way_need_no_convention(read):
    assert read(NUMBERS, ["1.5", "2,5"], ["0.125", "1.234,5"]) == (
        ["1.5", "2.5"],
        ["0.125", "1234.5"],
    )
    assert read(DATES, ["05/05/2019", "2019-01-31"], ["31/01/2019", "01/31/2019"]) == (
        ["2019-05-05", "2019-01-31"],
        ["2019-01-31"] * 2,
    )


def test_a_declared_convention_that_the_cells_contradict(read):
    with pytest.raises(InputError, match=r'row 2 .*day first, as date_order = "dmy" says'):
        read(DATES, ["03/04/2019", "07/31/2019"], [None, None], date_order="dmy")
    with pytest.raises(InputError, match=r"row 1 .*the column has decimal commas"):
        read(NUMBERS, ["1.200", "3,5", "4,5"], ["1"] * 3, decimal=".")


def test_fields_say_what_they_were_read_by(load):
    table = pl.DataFrame(
        {"x": ["1,025", "2,5"], "y": ["1.025", "2.5"], "n": ["1", "2"]}
        | {"born": ["03/04/1980", "13/04/1980"], "seen": ["2019-01-31"] * 2}
    )
    columns = dict.fromkeys("xyn", "number") | {"born": "date", "seen": "date"}
    fields = load(table, columns | {"age": {"type": "age", "born": "born", "at": "seen"}}).fields
    used = {name: it.column.decimal or it.column.date_order for name, it in fields.items()}
    assert used == {"x": ",", "y": ".", "n": None, "born": "dmy", "seen": None, "age": "dmy"}


@pytest.mark.parametrize(
    ("kind", "cells", "declared"),
    [
        ("date", ["03/04/2019", "13/01/2019"], {"date_order": "dmy"}),
        ("number", ["1,025", "1.5"], {"decimal": "."}),
        ("number", ["1,025", "1,5"], {"decimal": ","}),
    ],
)
def test_a_private_product_takes_no_convention_from_the_cells(kind, cells, declared):
    table, columns = pl.DataFrame({"x": cells}), {"x": Column(role="feature", type=kind)}
    inferred = load_cohort(Source(), columns, None, table).fields["x"]
    with pytest.raises(InputError, match=f"row 1 .*Add the line {next(iter(declared))} = "):
        load_cohort(Source(), columns, None, table, private=True)
    stated = load_cohort(Source(**declared), columns, None, table, private=True).fields["x"]
    assert stated.values.equals(inferred.values)
    assert (
        load_cohort(Source(), columns, None, table[1:], private=True).fields["x"].column
        == columns["x"]
    )


def test_a_typed_number_is_never_read_by_a_decimal_comma(load, decoded, tmp_path, monkeypatch):
    cells = [1.025, "1.025", "2,5"]
    with xlsxwriter.Workbook(tmp_path / "x.xlsx") as book:
        book.add_worksheet().write_column(0, 0, ["x", *cells])
    (tmp_path / "x.jsonl").write_text("\n".join(json.dumps({"x": cell}) for cell in cells))
    with sqlite3.connect(tmp_path / "x.db") as database:
        database.execute("CREATE TABLE t (x)")
        database.executemany("INSERT INTO t VALUES (?)", [[cell] for cell in cells])
    monkeypatch.setenv("COHORTVEIL_DATABASE_URL", f"sqlite:///{tmp_path}/x.db")
    for data in (tmp_path / "x.xlsx", tmp_path / "x.jsonl", pd.DataFrame({"x": cells}), None):
        cohort = load(data, {"x": "number"}, decimal=",", query="SELECT x FROM t")
        assert decoded(cohort)["x"] == ["1.025", "1025", "2.5"]
    with pytest.raises(InputError, match="decimal"):
        load(pd.DataFrame({"x": [2.5, "1,025"]}), {"x": "number"})


def test_one_number_among_pandas_booleans_renames_no_one(load, decoded):
    flags = pd.DataFrame({"x": pd.Series([1, True, False, 0.0, None, True], dtype=object)})
    assert decoded(load(flags, {"x": "category"}))["x"] == ["1", "true", "false", "0", None, "true"]


CELLS = {
    "number": "7 1.025 1,025 1.5 1,5 70,25 1.234,5 1,234.5 1.234.567 <1.005 NA 12:00:00",
    "age": "7 54 1.500 1,5 6mo 90+ 999 20-29 3개월",
    "date": "2019-07-31 03/04/2019 13/01/2019 01/13/2019 05/05/2019 9999-12-31 200105 1.2.2020",
    "icd10": "I10 I10X E11,9 E11,I10 u99 C4A",
    "category": "Total F 7 x note",
}


@pytest.mark.parametrize("kind", CELLS)
def test_an_added_row_changes_no_other_value_or_is_refused(load, decoded, saved, kind):
    """Every cell, added to either column of small files that are read without it."""
    pool, random = CELLS[kind].split(), Random(0)

    def values(rows):
        text = "".join(f"P{n};{a};{b}\n" for n, (a, b) in enumerate(rows))
        with suppress(InputError):
            found = decoded(load(saved("id;a;b\n" + text), dict.fromkeys("ab", kind)))
            return list(zip(found["a"], found["b"], strict=True))

    files = [[(cell, "")] for cell in pool]
    files += [[random.choices([*pool, ""], k=2) for _ in range(3)] for _ in range(4)]
    compared = 0
    for rows in files:
        before = values(rows)
        for cell in pool if before else ():
            for added in ((cell, ""), ("", cell)):
                place = random.randint(0, len(rows))
                if after := values([*rows[:place], added, *rows[place:]]):
                    assert after[:place] + after[place + 1 :] == before, (rows, added)
                    compared += 1
    assert compared > len(pool) ** 2 / 2
