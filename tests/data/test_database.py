import os
import shutil
import socket
import subprocess
import tempfile
import traceback
from pathlib import Path

import pytest
import sqlalchemy

from cohortveil.data.inputs import input_files
from cohortveil.data.schema import Source
from cohortveil.errors import InputError
from tests.conftest import unavailable

VARIABLE = "COHORTVEIL_DATABASE_URL"
PASSWORD = "s3cret-word"
COLUMNS = {"zip": "zip", "seen": "date", "dose": "number"}


@pytest.fixture(scope="module")
def postgres():
    """The URL of a new server on loopback. PostgreSQL refuses to run as root."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
    if programs is None:
        unavailable("Debian's postgresql package is not installed")
    pytest.importorskip("psycopg")
    user = "postgres" if os.geteuid() == 0 else None
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:

        def run(program, *arguments):
            command = [programs / program, "-D", "data", *arguments]
            subprocess.run(command, check=True, user=user, cwd=folder, stdout=subprocess.DEVNULL)

        Path(folder, "password").write_text(PASSWORD)
        for path in (folder, Path(folder, "password")) if user else ():
            shutil.chown(path, user)
        run("initdb", "--no-sync", "-U", "broker", "-A", "scram-sha-256", "--pwfile", "password")
        run("pg_ctl", "start", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k ''")
        yield f"postgresql://broker:{PASSWORD}@127.0.0.1:{port}/postgres"
        run("pg_ctl", "stop", "-m", "immediate")


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path, monkeypatch):
    is_file = request.param == "sqlite"
    url = f"sqlite:///{tmp_path}/ehr.db" if is_file else request.getfixturevalue("postgres")
    engine = sqlalchemy.create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    with engine.begin() as connection:
        for statement in (
            "DROP TABLE IF EXISTS visits",
            "CREATE TABLE visits (id INT, zip TEXT, seen TIMESTAMP, dose NUMERIC(4, 2), dead BOOL)",
            "INSERT INTO visits VALUES (7, '02139', '2019-07-31 23:30', 1.5, TRUE),"
            " (12, '03601', '1890-01-02', NULL, FALSE)",
        ):
            connection.exec_driver_sql(statement)
    engine.dispose()
    monkeypatch.setenv(VARIABLE, url)


def test_a_query_gives_a_cohort(database, load, decoded):
    query = "SELECT * FROM visits WHERE zip LIKE '0%' AND zip <> ':x' ORDER BY id"
    assert decoded(load(None, COLUMNS, "dead", query=query, patient="id")) == {
        "zip": ["02139", "03601"],
        "seen": ["2019-07-31", "1890-01-02"],
        "dose": ["1.5", None],
        "dead": ["1", "0"],
        "patient": [0, 1],
        "label": [True, False],
    }


@pytest.mark.parametrize(
    "query", ["DELETE FROM visits RETURNING *", "DROP TABLE visits", "SELECT * FROM visit"]
)
def test_a_query_can_only_read(database, load, query):
    with pytest.raises(InputError, match="refused"):
        load(None, COLUMNS, query=query)
    assert len(load(None, COLUMNS, query="SELECT * FROM visits")) == 2


def test_errors_show_no_url_and_no_value(postgres, load, monkeypatch):
    faults = {
        postgres.replace(PASSWORD, PASSWORD * 2): "Can't connect",
        postgres.replace("://", ":/"): "not a database URL",
        postgres.replace("postgresql", "nosuchdriver"): "driver",
        postgres: "InvalidTextRepresentation",
        "": "Set the environment variable",
    }
    query = "SELECT CAST(name AS INT) AS zip FROM (SELECT 'Kim' || 'Min' AS name) AS names"
    for url, cause in faults.items():
        monkeypatch.setenv(VARIABLE, url)
        with pytest.raises(InputError, match=cause) as error:
            load(None, {"zip": "zip"}, query=query)
        shown = "".join(traceback.format_exception(error.value))
        assert not any(secret in shown for secret in (PASSWORD, "127.0.0.1", "KimMin"))


def test_a_sqlite_file_is_an_input_and_is_never_created(load, tmp_path, monkeypatch):
    monkeypatch.setenv("EHR", f"sqlite:///{tmp_path}/ehr.db")
    source = {"query": "SELECT 1", "url_variable": "EHR"}
    assert input_files(Source(**source), {}) == (tmp_path / "ehr.db",)
    with pytest.raises(InputError, match="does not exist"):
        load(None, COLUMNS, **source)
    assert not list(tmp_path.iterdir())
