import hashlib
import json
import pickle
import tomllib

import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cohortveil.data.cohort import PATIENT
from cohortveil.data.inputs import fingerprint, input_files
from cohortveil.data.load import code_records, load_cohort, read_table
from cohortveil.data.schema import Column, Source
from cohortveil.errors import InputError
from cohortveil.outcomes.binary import Binary

SEX = {"sex": "category"}


@pytest.mark.parametrize("name", ["diabetes130.toml", "diabetes130-paper.toml"])
def test_class_counts_equal_the_reference(shared, name):
    study = tomllib.loads((shared / "studies" / name).read_text())
    beside = {"folder": shared / "studies"}
    columns = {
        key: Column.model_validate(one, context=beside) for key, one in study["columns"].items()
    }
    source = Source.model_validate(study["data"], context=beside)
    cohort = load_cohort(source, columns, Binary(**study["outcome"]))
    assert (len(cohort), cohort.patient_count) == (101_766, 71_518)
    reference = json.loads((shared / "reference" / "diabetes130-classes.json").read_text())[name]
    size = pl.len() if "paper" in name else pl.col(PATIENT).n_unique()
    for strategy in ("baseline", "enhanced"):
        table = cohort.generalized(study["strategies"][strategy]["generalize"]).table
        classes = table.group_by(cohort.named("quasi")).agg(size=size, records=pl.len())
        assert classes.height == reference[strategy]["classes"]
        assert classes.filter(size=1)["records"].sum() == reference[strategy]["k=1"]["records"]


IDS = st.sampled_from(["1", "2", "10", "P3", "P10", "X-1", "가"])


@given(
    st.lists(st.tuples(IDS, st.sampled_from(["F", "M", None])), min_size=1),
    st.randoms(),
    st.booleans(),
)
def test_row_order_changes_no_code_or_patient_number(load, rows, random, by_id):
    def cohort():
        table = pl.DataFrame(rows, {"id": str, "sex": str}, orient="row")
        return load(table, SEX, patient="id" if by_id else None)

    first = cohort()
    if by_id:
        assert first.patient_ids.gather(first.patients).to_list() == [row[0] for row in rows]
        assert first.patient_ids.to_list() == sorted(
            dict(rows), key=lambda one: (len(one.encode()), one)
        )
    assert first.patient_count == len(set(first.patients)) == len(dict(rows) if by_id else rows)
    random.shuffle(rows)
    assert sorted(cohort().table.rows()) == sorted(first.table.rows())


def test_only_declared_columns_are_kept_and_none_shows_in_a_repr(load):
    table = pl.DataFrame(
        {"id": ["P77", "P78"], "name": "Kim", "sex": "Female", "x": 1, "dead": ["Y", "N"]}
    )
    columns = {"name": {"role": "identifier"}, "id": {"role": "identifier"}} | SEX
    cohort = load(table, columns, {"column": "dead", "positive": "y"}, patient="id")
    assert cohort.table.columns == ["sex", "dead", "__patient", "__label"]
    assert (cohort.inputs, cohort.named("sensitive")) == (("sex",), ("dead",))
    assert cohort.codes("dead").tolist() == [1, 0]
    assert not any(value in repr(cohort) for value in ("P77", "Female"))
    assert pickle.loads(pickle.dumps(cohort)).table.equals(cohort.table)


def test_a_listed_outcome_keeps_its_values_and_is_no_input(load, decoded):
    table = pl.DataFrame({"sex": "F", "back": ["<30", ">30", "NO"]})
    cohort = load(
        table, SEX | {"Back": {"role": "feature"}}, {"column": "back", "positive": ["<30"]}
    )
    assert decoded(cohort)["Back"] == ["<30", ">30", "NO"]
    assert (cohort.inputs, cohort.labels.tolist()) == (("sex",), [True, False, False])


def test_spellings_of_an_id_make_one_patient(load):
    table = pl.DataFrame({"id": ["007", " 007", "007\u00a0", "8", "8.0", "p1", "P1"], "sex": "F"})
    assert load(table, SEX, patient="id").patient_count == 3
    assert load(table, SEX, patient="id", exact_ids=True).patient_count == 5


@pytest.mark.parametrize(
    ("ids", "cause"),
    [
        (["0071", "71"], "leading zeros.*exact_ids"),
        (["1.23457E+11", "5"], "row 1 .*scientific notation"),
        (["71", " "], "row 2 .*blank_patient"),
        (["71", "?"], "row 2 .*blank_patient"),
    ],
)
def test_ids_that_could_miscount_patients_are_refused(load, ids, cause):
    with pytest.raises(InputError, match=cause) as error:
        load(pl.DataFrame({"id": ids, "sex": "F"}), SEX, patient="id", missing=["?"])
    assert "71" not in str(error.value)


def test_blank_ids_and_outcomes_are_settled_by_settings(load):
    table = pl.DataFrame(
        {"id": [1, None, None, 2, 2], "sex": list("FMFMF"), "y": [1, 0, 0, 0, None]}
    )
    with pytest.raises(InputError, match=r"Column 'y', row 5 .*\[outcome\] blank"):
        load(table, SEX, "y")
    kept = load(
        table, SEX, {"column": "y", "blank": "negative"}, patient="id", blank_patient="separate"
    )
    assert (len(kept), kept.patient_count, kept.labels.sum()) == (5, 4, 1)
    source, outcome = Source(patient="id", blank_patient="drop"), Binary(column="y", blank="drop")
    dropped = load_cohort(source, {"sex": Column(role="quasi")}, outcome, table)
    assert (len(dropped), dropped.patient_count, dropped.dropped_records) == (2, 2, 3)
    assert read_table(source, ["SEX"], table, outcome).to_dict(as_series=False) == {
        "SEX": ["F", "M"]
    }


@pytest.mark.parametrize(
    ("columns", "settings", "cause"),
    [
        (SEX, {"outcome": {"column": "y", "positive": ["2"]}}, "one class: no record"),
        (SEX, {"outcome": {"column": "y", "positive": [0, 1]}}, "one class: every record"),
        (SEX, {"patient": "ids"}, "no column 'ids'.*Did you mean 'id'"),
        (SEX | {"nme": {"role": "identifier"}}, {}, "no column 'nme'"),
        ({"*": "category"}, {}, "reserved"),
        ({"ID": "category"}, {"patient": "id"}, "is the patient column"),
        ({"id": {"role": "identifier"}}, {}, "declares no quasi"),
    ],
)
def test_studies_that_do_not_fit_the_data(load, columns, settings, cause):
    with pytest.raises(InputError, match=cause):
        load(pl.DataFrame({"id": [1, 2], "sex": "F", "y": [0, 1]}), columns, **settings)


def test_age_from_birth_and_visit(load, decoded):
    table = pl.DataFrame(
        {
            "born": ["1980-07-31", "1980-08-01", "2000-02-29", "1890-01-01", "1980", None],
            "seen": [
                "2019-07-31",
                "20190731",
                "2001-02-28",
                "2019-01-01",
                "2019-01-01",
                "2019-01-01",
            ],
        }
    )
    age = {"type": "age", "born": "born", "at": "seen"}
    cohort = load(table, {"age": age, "seen": "date"})
    assert decoded(cohort)["age"] == ["39", "38", "0", "90+", "39", None]
    assert list(cohort.fields) == ["age", "seen"]
    with pytest.raises(InputError, match=r"Column 'seen', row 1 .*lies after 'born'"):
        load(table, {"age": age | {"born": "seen", "at": "born"}})


class TestJoins:
    VISITS = "id,sex\n2,F\n1.0,M\n2,F\n"

    def join(self, load, saved, people, **settings):
        join = {"path": saved(people, "people.csv"), "on": {"id": "person"}} | settings
        return load(saved(self.VISITS), SEX | {"age": "age"}, patient="id", join=[join])

    def test_rows_keep_their_order(self, load, decoded, saved):
        found = decoded(
            self.join(load, saved, "PERSON;age;sex\n3;30;X\n 1;10;X\n2;20;X\n;1;X\n;2;X\n")
        )
        assert (found["age"], found["sex"]) == (["20", "10", "20"], ["F", "M", "F"])

    def test_an_optional_join_keeps_unmatched_rows(self, load, decoded, saved):
        cohort = self.join(load, saved, "person,age\n1,10\n", optional=True)
        assert decoded(cohort)["age"] == [None, "10", None]

    @pytest.mark.parametrize(
        ("people", "cause"),
        [
            ("person,age\n1,10\n", "lose 2 of 3 rows"),
            ("person,age\n1,10\n2,20\n2,21\n", "multiply 3 rows to 5"),
            ("who,age\n1,10\n", r"no column 'person' in people\.csv"),
            ("person,age\n2,20\n9,9\n1,old\n", r"Column 'age', line 4 of people\.csv"),
        ],
    )
    def test_faults(self, load, saved, people, cause):
        with pytest.raises(InputError, match=cause):
            self.join(load, saved, people)


def test_raw_records_are_coded_in_order_with_unseen_values_and_blanks(decoded, tmp_path):
    columns = {
        "ward": Column(role="feature", hierarchy=tmp_path / "absent.csv"),
        "age": Column(role="quasi", type="age"),
    }
    table = pl.DataFrame({"Ward": ["new", "icu", "?"], "age": [None, 95, 7]})
    hierarchies = {"ward": (("ICU", "Acute", "*"),)}
    cohort = code_records(
        table, columns, {"ward": 1, "age": 10}, hierarchies, Source(missing=["?"])
    )
    expected = {"ward": ["new", "Acute", None], "age": [None, "90+", "0-9"], "patient": [0, 1, 2]}
    assert decoded(cohort) == expected
    assert len(code_records(table.clear(), columns)) == 0


@pytest.mark.parametrize("ending", ["csv", "xlsx"])
def test_a_row_of_empty_cells_keeps_its_place_among_raw_records(decoded, tmp_path, ending):
    table = pl.DataFrame({"a": ["x", None, "y"], "b": [1, None, 2], "c": [3, None, 4]})
    path = tmp_path / f"data.{ending}"
    table.write_csv(path) if ending == "csv" else table.write_excel(path)
    assert decoded(code_records(path, {"a": Column(role="feature")}))["a"] == ["x", None, "y"]


def test_a_pandas_duration_counts_days(load, decoded):
    stays = pd.DataFrame({"stay": pd.to_timedelta([36, None], "h")})
    assert decoded(load(stays, {"stay": "number"}))["stay"] == ["1.5", None]


def test_inputs_and_their_fingerprint(saved):
    data, wards = saved("sex,y\nF,1\n"), saved("F,*\n", "sexes.csv")
    plain, nested = {"sex": Column(role="quasi")}, {"sex": Column(role="quasi", hierarchy=wards)}
    assert input_files(Source(path="other.csv"), nested, data) == (data, wards)
    assert fingerprint(Source(path=data), plain) == hashlib.sha256(data.read_bytes()).hexdigest()
    frames = [pl.DataFrame({"sex": [sex], "y": [y]}) for sex, y in ("F1", "F1", "M1", "F0")]
    hashes = [fingerprint(Source(), plain, frame, Binary(column="y")) for frame in frames]
    assert hashes[0] == hashes[1]
    assert len({*hashes, fingerprint(Source(path=data), nested)}) == 4
