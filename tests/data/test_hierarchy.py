import polars as pl
import pytest

from cohortveil.data.levels import generalize, ladder
from cohortveil.errors import InputError

WARDS = "Cardiology;Medical;*\nOncology;Medical;*\nTrauma;Surgical;*\n"


@pytest.mark.parametrize(
    "content",
    [
        WARDS,
        WARDS.replace(";", "\t"),
        "\ufeffWards,,\r\n,,\r\n" + WARDS.replace(";", " , ").replace("\n", ",\r\n"),
    ],
)
def test_levels_are_the_files_columns(load, saved, content):
    table = pl.DataFrame({"ward": ["trauma ", "Oncology", None]})
    field = load(table, {"ward": {"hierarchy": saved(content)}}).fields["ward"]
    assert field.values.to_list() == ["Oncology", "Trauma", None]
    assert ladder(field) == (None, 1, 2)
    assert generalize(field, 1).to_list() == ["Medical", "Surgical", None]
    assert generalize(field, 2).to_list() == ["*", "*", "*"]
    assert len(field.hierarchy) == 3


def test_a_release_can_be_read_again_and_generalized_further(load, saved):
    hierarchy = saved("a,ab,abc\nb,ab,abc\nc,cc,abc\n")
    field = load(pl.DataFrame({"x": ["ab", "c", "*"]}), {"x": {"hierarchy": hierarchy}}).fields["x"]
    assert ladder(field) == (None, 1, 2, "hidden")
    assert generalize(field, 2).to_list() == ["*", "abc", "abc"]


def test_a_value_that_the_file_lacks(load, saved):
    data = saved("ward,n\nTrauma,1\nLeprosy,2\n")
    with pytest.raises(InputError, match=r"Column 'ward', line 3 .*wards\.csv") as error:
        load(data, {"ward": {"hierarchy": saved(WARDS, "wards.csv")}})
    assert "Leprosy" not in str(error.value)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a,x,1\nb,x,2\n", "don't nest: lines 1 and 2"),
        ("a,x\nA,y\n", "don't nest: lines 1 and 2"),
        ("a,x,*\nb,x\n", "Line 2 .* does not fill all 3 levels"),
        ("a\nb\n", "at least one level"),
    ],
)
def test_faulty_files(load, saved, content, cause):
    with pytest.raises(InputError, match=cause):
        load(pl.DataFrame({"x": ["a"]}), {"x": {"hierarchy": saved(content)}})


def test_no_level_tells_ages_over_89_apart(load, saved):
    rows = "".join(f"{age},{age // 5 * 5}s,{age // 50},*\n" for age in range(100))
    columns = {"age": {"type": "age", "hierarchy": saved(rows)}}
    field = load(pl.DataFrame({"age": [89, 91, 99]}), columns).fields["age"]
    assert generalize(field, 1).to_list() == ["85s", "90+"]
    assert generalize(field, 2).to_list() == ["1", "1"]
