import polars as pl
import pytest

from cohortveil.data.recognize.identifiers import refuse_identifiers
from cohortveil.errors import InputError


@pytest.fixture
def release(load):
    def release(name, cells, **settings):
        refuse_identifiers(
            load(pl.DataFrame({name: cells}), {name: {"role": "feature"} | settings})
        )

    return release


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("x", ["none", "a", "b", "write to min@example.org"], "e-mail"),
        ("x", ["none", "call 010-0000-5678"], "phone"),
        ("x", ["(617) 555-0123"], "phone"),
        ("x", ["617.555.0123"], "phone"),
        ("x", ["+44 20 7946 0958"], "phone"),
        ("x", ["01000005678", "01000005679", "01000001111"], "phone"),
        ("x", [6175550123, 6175550124, 2125550199], "phone"),
        ("x", ["000-12-3456"], "social security"),
        ("ssn", ["000123456", "000123457"], "personal numbers"),
        ("x", ["800101-1000000"], "resident"),
        ("x", [8001011000000, 9012312000000, 7505051000000], "resident"),
        ("x", ["김민준", "이서연", "박지훈", "최수빈", "정하은", "강민"], "names"),
        ("x", ["Smith, Ann", "John Okafor", "Mary Lund", "Tove Berg"], "names"),
        ("last_name", ["Okafor", "Lund", "Berg"], "names"),
        ("x", ["12 Elm Street", "9 Oak Ave", "100 Main St, Boston"], "addresses"),
        ("x", ["Dr Okafor", "Prof. Lund", "Ms Berg"], "names"),
        ("patient_id", [f"A{number % 30}" for number in range(90)], "record numbers"),
        ("mrn", [f"A{number}" for number in range(30)], "record numbers"),
        (
            "x",
            [
                f"seen on day {day} and then sent home with advice to rest for a week"
                for day in "12"
            ],
            "free text",
        ),
    ],
)
def test_identifiers_are_refused_and_not_quoted(release, name, cells, kind):
    with pytest.raises(InputError, match=f"Column '{name}' .*{kind}") as error:
        release(name, cells)
    assert str(cells[-1]) not in str(error.value)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("drug_name", ["Aspirin", "Insulin glargine", "Metformin"]),
        ("race", ["White", "Black", "Asian", "Other"]),
        ("진료과", ["정형외과", "신경과", "안과", "신장내과", "이비인후과", "정신과"]),
        ("지역", ["강남구", "서초구", "송파구", "강동구", "성북구", "노원구"]),
        ("질환", ["고혈압", "백내장", "고지혈증", "신부전", "당뇨병", "천식", "위암"]),
        ("site", ["St Mary Hospital", "John Radcliffe Hospital", "Thomas Clinic"]),
        ("day", ["2019-07-31", "2019-07-31 10:00:00+09:00", "31-07-2019"]),
        ("ndc", ["0002-3227-30", "50090-0001-01"]),
        ("cost", [0.1234567890123, 123.4567, 8001011.5, 1012345678.0, 17.0, 5.5]),
        ("mobile", ["yes", "no"]),
    ],
)
def test_ordinary_columns_pass(release, name, cells):
    assert release(name, cells) is None


def test_listed_categories_pass_unless_they_are_unmistakable(release):
    scales = ["Wilson", "Taylor", "Lewis"]
    with pytest.raises(InputError, match="names"):
        release("scale", scales)
    release("scale", scales, values=scales)
    with pytest.raises(InputError, match="e-mail"):
        release("scale", ["min@example.org"], values=["min@example.org"])
