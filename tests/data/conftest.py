import polars as pl
import pytest

from cohortveil.data.cohort import LABEL
from cohortveil.data.load import load_cohort
from cohortveil.data.schema import Column, Source
from cohortveil.outcomes.binary import Binary


def _column(settings):
    return Column(
        **{"role": "quasi"} | ({"type": settings} if isinstance(settings, str) else settings)
    )


@pytest.fixture(scope="session")
def load():
    """`load_cohort` in short: a column is a type or a dict of settings, and quasi by default."""

    def load(data, columns, outcome=None, engine="polars", **source):
        columns = {name: _column(settings) for name, settings in columns.items()}
        outcome = {"column": outcome} if isinstance(outcome, str) else outcome
        return load_cohort(Source(**source), columns, outcome and Binary(**outcome), data, engine)

    return load


@pytest.fixture(scope="session")
def decoded():
    """A cohort's records as lists of labels, with patient numbers and the outcome."""

    def decoded(cohort):
        columns = {
            name: one.values.gather(cohort.codes(name)) for name, one in cohort.fields.items()
        }
        columns["patient"] = cohort.patients
        if cohort.outcome:
            columns["label"] = cohort.table[LABEL]
        return pl.DataFrame(columns).to_dict(as_series=False)

    return decoded


@pytest.fixture
def saved(tmp_path):
    def saved(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return saved
