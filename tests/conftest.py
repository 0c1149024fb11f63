import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

import cohortveil
from cohortveil.cli import main
from cohortveil.outcomes.binary import Binary
from cohortveil.outcomes.task import Truth

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def unavailable(reason):
    """Skip on a user's machine, but fail in CI, where everything is installed."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """The same goes for a library that is missing."""
    report = yield
    is_missing = report.skipped and "could not import" in str(report.longrepr)
    if is_missing and os.environ.get("CI") == "true":
        report.outcome = "failed"
    return report


@pytest.fixture(scope="session")
def shared():
    """The folder of public data and reference values that lies beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "data").is_dir():
        unavailable("the public data is not beside the checkout")
    return folder


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    pyspark = pytest.importorskip("pyspark.sql")
    os.environ["PYSPARK_PYTHON"] = sys.executable
    session = (
        pyspark.SparkSession.builder.master("local[2]")
        .config("spark.driver.bindAddress", "127.0.0.1")
        .config("spark.driver.host", "127.0.0.1")
        .config("spark.ui.enabled", "false")
        .config("spark.sql.shuffle.partitions", "2")
        .config("spark.sql.warehouse.dir", str(tmp_path_factory.mktemp("warehouse")))
        .getOrCreate()
    )
    yield session
    session.stop()


SMALL_STUDY = """
[study]
runs = 2
bootstrap = 100
synthetic = true

[data]
path = "records.csv"
patient = "patient_id"

[columns]
name = { role = "identifier" }
sex = { role = "quasi", type = "category" }
age = { role = "quasi", type = "age" }
diagnosis = { role = "quasi", type = "icd10" }
department = { role = "feature", type = "category" }
visit_type = { role = "feature", type = "category" }
smoking = { role = "sensitive", type = "category" }

[outcome]
column = "readmitted"

[strategies.light]
generalize = { age = 5, diagnosis = "category" }

[strategies.strict]
generalize = { age = 20, diagnosis = "chapter" }
k = 5

[models.plain]
kind = "logistic"

[models.private]
epsilon = 2.0
"""


@pytest.fixture(scope="session")
def write_study():
    """Writes a small study and its synthetic records into a folder, and gives the study's path."""

    def write(folder, more="", records=None, text=SMALL_STUDY):
        records = cohortveil.synthetic_records(4_000, seed=1) if records is None else records
        records.write_csv(folder / "records.csv")
        path = folder / "study.toml"
        path.write_text(text + more, encoding="utf-8")
        return path

    write.text = SMALL_STUDY
    return write


@pytest.fixture
def study(write_study, tmp_path):
    return write_study(tmp_path)


@pytest.fixture
def command(capsys):
    """Runs the command line in this process, and gives its status, output and errors."""

    def run(*arguments):
        handler = signal.getsignal(signal.SIGTERM)
        status = main([str(argument) for argument in arguments])
        signal.signal(signal.SIGTERM, handler)
        return status, *capsys.readouterr()

    return run


def binary_truth(labels):
    return Truth(Binary(column="y"), np.asarray(labels, bool), np.asarray(labels, bool))
