import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import polars as pl
import pytest

import cohortveil

QUASI = ["sex", "age", "diagnosis"]


def test_help_loads_no_heavy_library():
    script = "import sys, cohortveil.cli as c; c.main(['--help']); print(*sys.modules)"
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "deidentify" in printed
    assert not {"numpy", "polars", "pydantic"} & set(printed.split())


def test_risk_loads_no_model_library(study, tmp_path):
    script = "import sys, cohortveil.cli as c; c.main(sys.argv[1:]); print(*sys.modules)"
    arguments = [sys.executable, "-c", script, "risk", study, "--out", tmp_path / "out"]
    printed = subprocess.run(arguments, capture_output=True, text=True).stdout
    assert "synthetic records" in printed
    assert not {"sklearn", "dp_accounting", "torch", "pandas"} & set(printed.split())


def test_deidentify_writes_what_it_reports(command, study, tmp_path):
    assert command("deidentify", study, "--out", tmp_path / "out")[0] == 0
    released = pl.read_csv(tmp_path / "out" / "released.csv", infer_schema=False)
    results = cohortveil.load_results(tmp_path / "out" / "results.json")
    assert set(released.columns) == {*QUASI, "department", "visit_type", "smoking", "readmitted"}
    assert released.group_by(QUASI).len()["len"].min() >= 5
    assert results.select(metric="released_records", method=None)[0].value == released.height


@pytest.mark.parametrize("frame", ["to_pandas", "to_arrow", "clone", "lazy"])
def test_the_api_gives_the_same_for_a_frame_as_for_its_file(study, frame):
    data = getattr(cohortveil.synthetic_records(4_000, seed=1), frame)()
    from_frame, from_file = cohortveil.deidentify(study, data), cohortveil.deidentify(study)
    assert from_frame.select(analysis="reidentification") == from_file.select(
        analysis="reidentification"
    )
    assert from_frame.table.sort(pl.all()).equals(from_file.table.sort(pl.all()))


def test_what_a_search_chose_can_be_pasted_from_a_narrow_terminal(
    command, write_study, tmp_path, monkeypatch
):
    monkeypatch.setenv("COLUMNS", "30")
    study = write_study(tmp_path, '[strategies."best one"]\nsearch = "global"\nk = 5\n')
    _, printed, _ = command("deidentify", study, "--out", tmp_path / "out")
    pasted = tomllib.loads(printed.split("chose:")[1].split("Wrote")[0])
    assert pasted["strategies"]["best one"]["generalize"].keys() >= {"age", "diagnosis"}


def test_past_a_limit_there_is_a_report_but_no_release(command, write_study, tmp_path):
    study, out = write_study(tmp_path, "[limits]\nk = 5"), tmp_path / "out"
    assert command("deidentify", study, "--out", out)[0] == 0
    status, printed, _ = command("deidentify", study, "--out", out, "--strategy", "light")
    assert status == 3
    assert "fails the limit k = 5" in printed
    assert (out / "report.html").exists()
    assert not (out / "released.csv").exists()
    assert cohortveil.deidentify(study, strategy="light").table is None


@pytest.mark.parametrize("job", ["run", "deidentify"])
@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("records.csv", "absent.csv", "absent.csv"),
        ("department =", "departmnt =", "Did you mean 'department'"),
        ("k = 5", "kk = 5", "unknown key 'kk'"),
        (
            'sex = { role = "quasi", type = "category"',
            'sex = { role = "quasi", type = "date"',
            "line 2",
        ),
        ('column = "readmitted"', 'column = "readmitted"\npositive = ["7"]', "readmitted"),
        ("k = 5", "k = 5000", "5,?000"),
        ("age = 20", "agee = 20", "agee"),
        ('"chapter"', '"chaptre"', "chapter"),
    ],
)
def test_bad_input_names_its_cause_and_writes_nothing(
    command, write_study, tmp_path, job, old, new, cause
):
    study = write_study(tmp_path, text=write_study.text.replace(old, new))
    status, _, error = command(job, study, "--out", tmp_path / "out")
    assert status == 2
    assert pl.Series([error]).str.contains(cause).item(), error
    assert "Traceback" not in error
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "arguments",
    [
        ["risk"],
        ["risk", "absent.toml"],
        ["budget", "--records", "many"],
        ["budget", "--records", 100, "--batch-size", 10, "--epochs", 1],
        ["demo", "--workers", 0, "--records", 100],
        ["predict", "absent.safetensors", "absent.csv"],
    ],
)
def test_bad_arguments_give_status_2(command, arguments):
    assert command(*arguments)[0] == 2


@pytest.mark.parametrize("format", ["csv", "parquet", "xlsx"])
def test_a_disk_that_fills_up_is_named_and_leaves_nothing(write_study, tmp_path, format):
    resource = pytest.importorskip("resource")
    study = write_study(
        tmp_path, records=cohortveil.synthetic_records(200_000 if format == "parquet" else 10_000)
    )
    main = "import sys, cohortveil.cli; sys.exit(cohortveil.cli.main())"
    arguments = ["deidentify", study, "--format", format, "--out", tmp_path / "out"]
    done = subprocess.run(
        [sys.executable, "-c", main, *arguments],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert re.fullmatch(rf"Error: {tmp_path}/out/re\w+\.\w+: File too large\.\n", done.stderr)
    assert not (tmp_path / "out").exists()


def test_an_internal_error_quotes_nothing(command, study, monkeypatch):
    patient = "Jane " + "Doe"

    def fail(*_):
        raise RuntimeError(patient)

    monkeypatch.setattr("cohortveil.delivery.read_input", fail)
    status, _, error = command("risk", study)
    assert (status, "RuntimeError" in error, patient in error) == (1, True, False)


def test_budget_gives_the_accountants_epsilon_for_the_papers_settings(command):
    status, printed, _ = command(
        *["budget", "--records", 99839, "--batch-size", 256, "--epochs", 150, "--noise", 1.1],
        *["--delta", 1e-5, "--accountant", "rdp", "--json"],
        *["--orders", "1.25,1.5,2,3,4,8,16,32,64,128,256"],
    )
    answer = json.loads(printed)
    assert (status, answer["steps"], answer["noise"]) == (0, 58_500, 1.1)
    assert answer["epsilon"] == pytest.approx(3.2498, abs=1e-3)


def test_a_missing_extra_gives_its_install_command(command, study, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    status, _, error = command("run", study, "--scheduler", "tcp://127.0.0.1:1")
    assert status == 2
    assert 'pip install ".[dask]"' in error


def test_a_folder_never_holds_a_product_beside_another_commands_report(command, study, tmp_path):
    out = tmp_path / "out"
    assert command("deidentify", study, "--out", out)[0] == 0
    before = {path: path.read_bytes() for path in out.iterdir()}
    for other in ("risk", "train", "run"):
        status, _, error = command(other, study, "--out", out)
        assert (status, "holds released.csv" in error) == (2, True)
    assert {path: path.read_bytes() for path in out.iterdir()} == before


def test_control_characters_in_names_do_not_reach_the_terminal(command, tmp_path):
    name = "war\x1b[2J\x9bd\u202e"
    data = pl.DataFrame({"sex": ["F", "M"] * 5, name: ["a", "?"] * 5})
    data.write_csv(tmp_path / f"{name}.csv")
    outputs = [command("init", tmp_path / f"{name}.csv")]
    for column in ('"ward\\u001b[2J"', json.dumps(name)):
        for kind in ("category", "number"):
            (tmp_path / "study.toml").write_text(
                f"[data]\npath = {json.dumps(name + '.csv')}\n[columns]\n"
                f'sex = {{ role = "quasi" }}\n{column} = {{ role = "quasi", type = "{kind}" }}\n'
                f'[strategies.{json.dumps(name)}]\nsearch = "global"\nk = 2'
            )
            outputs.append(command("risk", tmp_path / "study.toml", "--out", tmp_path / name))
    assert [status for status, _, _ in outputs] == [0, 2, 2, 0, 2]
    assert not {"\x1b", "\x9b", "\u202e"} & set("".join(out + err for _, out, err in outputs))


def test_an_interruption_says_what_was_kept(command, study, tmp_path, monkeypatch):
    from cohortveil.jobs.execution.checkpoints import Checkpoints

    def interrupt(*_):
        raise KeyboardInterrupt

    def interrupted(*arguments):
        status, _, error = command(*arguments, study, "--out", tmp_path / arguments[0])
        assert status == 130
        return error

    save = Checkpoints.save
    monkeypatch.setattr(Checkpoints, "save", lambda *given: interrupt(save(*given)))
    monkeypatch.setattr("cohortveil.delivery.provenance", interrupt)
    assert interrupted("risk") == "Interrupted. Nothing was written.\n"
    assert f"1 finished run(s) are kept in {tmp_path}/run" in interrupted("run", "--workers", 1)
    assert "study.ledger.json was written, and is kept" in interrupted("train", "--workers", 1)

    (path,) = (tmp_path / "run/.resume").iterdir()
    whole = path.read_bytes()
    for damaged in (b"", whole[:3], whole[:-40], whole[:900] + bytes(99) + whole[999:]):
        path.write_bytes(damaged)
        assert Checkpoints(tmp_path / "run").load(path.stem) is None
    interrupted("run", "--workers", 1)
    assert Checkpoints(tmp_path / "run").load(path.stem) is not None


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_behind_standard_output_is_named(study):
    main = "import sys, cohortveil.cli; sys.exit(cohortveil.cli.main())"
    with Path("/dev/full").open("w") as full:
        arguments = [sys.executable, "-c", main, "init", study.with_name("records.csv")]
        done = subprocess.run(arguments, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1
    assert done.stderr.endswith("\nError: standard output: No space left on device.\n")
