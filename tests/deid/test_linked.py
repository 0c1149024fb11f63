import datetime as dt
import hmac
import itertools

import polars as pl
import pytest

from cohortveil import InputError
from tests.deid import oracle
from tests.deid.conftest import HIERARCHIES, figure, release

LEVELS = {"a": 2, "b": 1, "c": 1}
VISITS = {
    "patient": ["p1", "p1", "p2", "p3"],
    "day": ["2019-01-01", "2019-03-01", "2019-01-01", None],
    "row": [0, 1, 2, 3],
}
COLUMNS = {"day": "date", "row": {"role": "feature", "type": "number"}}


@pytest.fixture
def key(tmp_path):
    path = tmp_path / "key"
    path.write_bytes(bytes(range(32)))
    return path


@pytest.mark.parametrize(("seed", "known"), list(itertools.product(range(0, 8, 2), (1, 2, 3))))
def test_any_known_records_point_to_k_patients(example, seed, known):
    table = example(seed, records=200)
    strategy = {"generalize": LEVELS, "k": 4, "link_records": True, "known_records": known}
    rows = table.traced(table.deidentify(strategy | {"l_diversity": 2}))
    everyone = oracle.histories(rows, LEVELS)
    assert min(oracle.fewest_alike(history, everyone, known) for history in everyone) >= 4
    assert min(map(oracle.distinct_l, oracle.classes(rows, LEVELS).values())) >= 2
    links = {(row["patient"], row["pseudonym"]) for row in rows}
    assert len(links) == len(everyone) == len({row["pseudonym"] for row in rows})


def test_a_rare_history_loses_one_record_and_not_the_patient():
    wards = [["a", "b"]] * 3 + [["c"]] * 3 + [["a", "b", "c"]]
    data = pl.DataFrame({"ward": wards}).with_row_index("patient").explode("ward")
    results = release(data, {"ward": "category"}, {"k": 3, "link_records": True})
    assert (figure(results, "suppressed_records"), figure(results, "patients")) == (1, 7)


@pytest.mark.parametrize("search", ["global", "local"])
def test_a_search_also_holds_against_linked_records(example, search):
    table = example(2, records=200)
    strategy = {"search": search, "k": 3, "link_records": True, "max_suppressed": 0.2}
    rows = table.traced(table.deidentify(strategy))
    everyone = oracle.histories(rows, HIERARCHIES)
    assert len(rows) >= 160
    assert min(oracle.fewest_alike(history, everyone, 2) for history in everyone) >= 3


@pytest.mark.parametrize("seed", range(0, 8, 2))
def test_patients_singled_out_by_their_records(example, seed):
    table = example(seed, records=160)
    levels = {"a": 1, "b": 1, "c": 1}
    results = table.deidentify({"generalize": levels})
    everyone = oracle.histories(oracle.at_levels(table.rows, HIERARCHIES, levels), levels)
    expected = {
        str(known): sum(oracle.fewest_alike(it, everyone, known) == 1 for it in everyone)
        for known in (1, 2, 3)
    }
    expected["all"] = sum(everyone.count(history) == 1 for history in everyone)
    found = results.select(method="history", metric="singled_out_patients")
    assert {row.details["known"]: row.value for row in found} == expected


def test_pseudonyms_follow_the_key_and_nothing_else(key):
    def pseudonyms(data, **strategy):
        table = release(data, COLUMNS, {"link_records": True} | strategy).table
        return table.sort("row")["pseudonym"].to_list()

    first = pseudonyms(VISITS, key_file=key)
    assert first[0] == hmac.digest(key.read_bytes(), b"pseudonym:P1", "sha256")[:16].hex()
    assert first[0] == first[1] != first[2]
    assert pseudonyms(pl.DataFrame(VISITS).tail(2), key_file=key) == first[2:]
    assert not set(pseudonyms(VISITS)) & {*pseudonyms(VISITS), *first}


def test_a_date_shift_keeps_a_patients_intervals(key):
    def days():
        table = release(VISITS, COLUMNS, {"date_shift": 30, "key_file": key}).table
        return table.sort("row")["day"].str.to_date().to_list()

    first, second, other, blank = shifted = days()
    assert shifted == days()
    assert (second - first).days == 59
    assert 0 < abs((first - dt.date(2019, 1, 1)).days) <= 30
    assert other != first
    assert blank is None


def test_the_key_never_reaches_the_output_folder(key, tmp_path):
    strategy = {"link_records": True, "key_file": key}
    with pytest.raises(InputError, match="lies in the output folder"):
        release(VISITS, COLUMNS, strategy, tmp_path)
    assert list(tmp_path.iterdir()) == [key]
    key.write_text("secret")
    with pytest.raises(InputError, match="at least 32 random bytes"):
        release(VISITS, COLUMNS, strategy)
