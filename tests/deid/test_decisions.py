"""What a table's decision rests on, recounted from the released rows."""

import tomllib
from collections import defaultdict

import numpy as np
import polars as pl
import pytest

import cohortveil
from tests.deid.conftest import figure, release

CONTROLLED = {"audience": "controlled"}
FEATURE, NUMBER = {"role": "feature"}, {"role": "feature", "type": "number"}


def decision(results, audience="controlled"):
    return next(it for it in results.decisions if it.audience == audience)


@pytest.fixture(scope="module")
def stays():
    records, random = cohortveil.synthetic_records(4000, seed=5), np.random.default_rng(1)
    day, days = pl.col("admitted"), pl.Series("days", random.integers(0, 30, 4000))
    return records.select(
        "sex", "age", "smoking", "diagnosis", days, patient="patient_id", admitted="visit_date"
    ).with_columns(
        left=day + pl.duration(days="days"),
        month=day.dt.month(),
        day=day.dt.day(),
        title=pl.col("diagnosis").hash(1).cast(str).str.tail(5) + "itis",
        group=pl.col("diagnosis").str.head(2).hash(2) % 997,
        born=day.dt.year() - pl.col("age"),
        pulse=pl.Series(random.normal(70, 9, 4000).round()),
    )


RESTATING = {
    "month": ({"admitted": "date"}, {"admitted": "hidden"}),
    "day": ({"admitted": "date"}, {"admitted": "hidden"}),
    "title": ({"diagnosis": "icd10"}, {"diagnosis": "chapter"}),
    "group": ({"diagnosis": "icd10"}, {"diagnosis": "chapter"}),
    "days": ({"admitted": "date", "left": "date"}, {"admitted": "quarter", "left": "quarter"}),
    "born": ({"admitted": "date"}, {"admitted": "year"}),
}


@pytest.mark.parametrize("name", RESTATING)
@pytest.mark.parametrize("search", [{}, {"search": "global"}])
def test_a_column_that_restates_a_quasi_identifier_counts_toward_k(stays, name, search):
    columns, levels = RESTATING[name]
    columns = columns | {"sex": "category", "age": "age", name: FEATURE, "pulse": NUMBER}
    strategy = {"k": 5} | (search or {"generalize": levels | {"age": 10}})
    results = release(stays, columns, strategy, release=CONTROLLED)
    reasons = " ".join(decision(results).reasons)
    assert f"'{name}' restates" in reasons
    assert "'pulse'" not in reasons
    if results.table is None:
        assert not search
        assert decision(results).decision == "hold"
    else:
        assert results.table.group_by(pl.exclude("pulse")).len()["len"].min() >= 5


def test_rows_that_constant_columns_regroup_are_counted():
    patients = np.repeat(np.arange(100), 2)
    data = {"patient": patients, "sex": patients % 2, "height": np.minimum(patients, 30) + 150.5}
    results = release(data, {"sex": "category", "height": NUMBER}, {"k": 5})
    found = {it.metric: it.value for it in results.select(method="regrouping")}
    assert found == {"regrouped_patients": 30, "repeat_patients": 100}


def disclosed(rows, harmless):
    """Patients in a class whose known values are all the same one, and not a harmless one."""
    classes = defaultdict(list)
    for row in rows:
        classes[row["zone"]].append(row)
    return {
        row["who"]
        for members in classes.values()
        if len(values := {it["hiv"] for it in members}) == 1 and not values & {*harmless, None}
        for row in members
    }


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("harmless", [None, [], ["pos"]])
def test_disclosure_agrees_with_a_recount(seed, harmless):
    random = np.random.default_rng(seed)
    patients = random.integers(0, 300, 500)
    zones = patients % 60
    is_positive = (zones < 6) | (random.random(300) < 0.2)[patients]
    data = {"patient": patients, "zone": zones, "hiv": np.where(is_positive, "pos", "neg")}
    columns = {"zone": "category", "hiv": {"role": "sensitive", "harmless": harmless}}
    rows = pl.DataFrame(data).rename({"patient": "who"}).to_dicts()
    expected = disclosed(rows, ["neg"] if harmless is None else harmless)
    results = release(data, columns)
    assert figure(results, "disclosed_patients") == len(expected) > 0
    assert (results.verdicts[-1].analysis, results.verdicts[-1].outcome) == (
        "disclosure",
        "exposed",
    )
    enforced = release(data, columns, {"no_disclosure": True})
    assert enforced.table.height == sum(row["who"] not in expected for row in rows)
    assert enforced.verdicts[-1].outcome == "not_detected"


@pytest.mark.parametrize("blank", [None, "NA", "?"])
@pytest.mark.parametrize("criterion", [{"l_diversity": 2}, {"no_disclosure": True}])
def test_a_blank_is_no_second_value(blank, criterion):
    data = {"zone": [1] * 6 + [2] * 20, "hiv": ["pos"] * 5 + [blank] + ["neg"] * 19 + ["pos"]}
    study = {"data": {"missing": ["?"]}, "strategies": {"it": criterion}}
    study["columns"] = {"zone": {"role": "quasi"}, "hiv": {"role": "sensitive"}}
    assert cohortveil.deidentify(study, pl.DataFrame(data)).table.height == 20


@pytest.mark.parametrize("audience", ["controlled", "public"])
@pytest.mark.parametrize(
    "strategy", [{}, {"generalize": {"age": 10, "diagnosis": "chapter"}, "k": 2}]
)
def test_a_holds_remedy_gives_a_release(stays, audience, strategy):
    columns = {
        "sex": {"role": "quasi"},
        "age": {"role": "quasi", "type": "age"},
        "diagnosis": {"role": "quasi", "type": "icd10"},
        "title": FEATURE,
        "pulse": NUMBER,
        "smoking": {"role": "sensitive"},
    }
    study = {"data": {"patient": "patient"}, "columns": columns, "release": {"audience": audience}}
    held = cohortveil.deidentify(study | {"strategies": {"it": strategy}}, stays)
    assert (decision(held, audience).decision, held.table) == ("hold", None)
    assert held.provenance["released"] is False
    assert "Refused release" in held.to_html()
    (remedy,) = decision(held, audience).remedies
    mended = cohortveil.deidentify(study | tomllib.loads(remedy), stays)
    assert decision(mended, audience).decision == "release"
    promised = decision(held, audience).facts["remedies"][0]["removed"]
    assert mended.table.height == round(stays.height * (1 - promised))
    known = pl.exclude("smoking", *(["pulse"] if audience == "controlled" else []))
    assert mended.table.group_by(known).len()["len"].min() >= (11 if audience == "public" else 5)


def test_a_few_rare_values_go_rather_than_the_common_one():
    data = {"year": ["2020"] * 992 + ["2019"] * 8}
    results = release(data, {"year": "category"}, {"group_rare": {"year": 11}})
    assert results.table["year"].to_list() == ["2020"] * 992
    assert "so their records went" in results.to_html()


def test_entropy_keeps_the_columns_that_tell_most():
    third = [*"ab" * 10, *[""] * 580]
    data = {"ward": np.arange(600) % 40, "second": third, "third": np.roll(third, 300)}
    strategy = {"search": "global", "k": 5, "max_suppressed": 0}
    by_loss, by_entropy = (
        release(data, dict.fromkeys(data, "category"), strategy | {"objective": it}).table
        for it in ("loss", "entropy")
    )
    assert (by_loss["ward"].n_unique(), by_entropy["ward"].n_unique()) == (1, 40)


@pytest.mark.parametrize("strategy", [{"search": "local"}, {"generalize": {"age": 10}}])
def test_the_record_counts_the_cells_that_changed(stays, strategy):
    data = stays.filter(pl.col("age") < 90).with_columns(
        row=pl.int_range(pl.len()).shuffle(0) + 0.5
    )
    columns = {"sex": "category", "age": "age", "row": NUMBER, "pulse": NUMBER | {"release": False}}
    results = release(data, columns, strategy | {"k": 20})
    record, table = results.provenance, results.table.cast({"row": float}).join(data, "row")
    (age,) = (it for it in record["dictionary"] if it["column"] == "age")
    assert age["changed"] == (table["age"].cast(str) != table["age_right"].cast(str)).sum() > 0
    assert "As in the source" not in age["meaning"]
    assert (record["rows"], record["kept_back"]) == (table.height, ["pulse"])
    assert "title" in record["unread"]
