"""Every command and its API call, on small, usual and large synthetic extracts."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import cohortveil
from benchmarks.harness import COHORTVEIL, best_seconds, markdown_table, run_process

SIZES = (1_000, 100_000, 1_000_000)
SEED = 2027  # the demo and the tests use other seeds
STUDY = """
[data]
path = "records.csv"
patient = "patient_id"

[columns]
sex = { role = "quasi" }
age = { role = "quasi", type = "age" }
diagnosis = { role = "quasi", type = "icd10" }
visit_date = { role = "feature", type = "date" }
department = { role = "feature" }
visit_type = { role = "feature" }
smoking = { role = "sensitive" }
creatinine = { role = "feature", type = "number" }

[outcome]
column = "readmitted"
"""
MODEL = "train/model.safetensors"
# Each command's arguments, and the same job as Python.
JOBS = {
    "init": (["records.csv"], "init('records.csv')"),
    "risk": (["study.toml", "--out", "risk"], "risk('study.toml')"),
    "deidentify": (["study.toml", "--out", "release"], "deidentify('study.toml').table"),
    "train": (["study.toml", "--out", "train"], "train('study.toml')"),
    "predict": ([MODEL, "records.csv"], f"predict('{MODEL}', 'records.csv')"),
    "audit": (
        ["study.toml", "--member", "member", "--score", "score", "--out", "audit"],
        "audit('study.toml', member='member', score='score')",
    ),
    "run": (["study.toml", "--out", "run"], "run('study.toml')"),
}
TIMED_CALL = """
import os, sys, time, cohortveil
def call(folder):
    os.chdir(folder)
    start = time.perf_counter()
    cohortveil.{call}
    return time.perf_counter() - start
call(sys.argv[1])
print(call(sys.argv[2]))
"""


def write_extract(folder, size):
    folder.mkdir()
    random = np.random.default_rng(SEED)
    cohortveil.synthetic_records(size, SEED).with_columns(
        creatinine=random.lognormal(0, 0.4, size).round(2),
        member=pl.col("patient_id").hash(SEED) % 2,
        score=(pl.col("age") / 1000 + random.uniform(0, 0.02, size)).round(5),
    ).write_csv(folder / "records.csv")
    (folder / "study.toml").write_text(STUDY)
    return folder


def timings(name, folder, smallest):
    arguments, call = JOBS[name]
    seconds, megabytes = run_process([COHORTVEIL, name, *arguments], cwd=folder)
    script = [sys.executable, "-c", TIMED_CALL.format(call=call), smallest, folder]
    api = json.loads(subprocess.run(script, check=True, stdout=subprocess.PIPE).stdout)
    return f"{seconds:.1f} s, {megabytes:,.0f} MB", f"{api:.2f} s"


def section():
    with tempfile.TemporaryDirectory() as scratch:
        folders = [write_extract(Path(scratch, str(size)), size) for size in SIZES]
        for name, (arguments, _) in JOBS.items():  # fills Numba's cache
            run_process([COHORTVEIL, name, *arguments], cwd=folders[0])
        rows = [
            [f"`{name}`", *(it for folder in folders for it in timings(name, folder, folders[0]))]
            for name in JOBS
        ]
    header = ["Command", *(it for size in SIZES for it in (f"{size:,} records", "API"))]

    def quick(*arguments):
        command = [COHORTVEIL, *arguments]
        return best_seconds(lambda: subprocess.run(command, check=True, capture_output=True))

    plan = {"records": 99_839, "batch_size": 256, "epochs": 150, "noise": 1.1}
    budget = quick("budget", *(f"--{key.replace('_', '-')}={it}" for key, it in plan.items()))
    cohortveil.budget(1_000, 10, 1, noise=1)
    budget_call = best_seconds(lambda: cohortveil.budget(**plan), repeats=1)
    return f"""## Commands

Synthetic extracts in CSV with eight declared columns, and every default: three strategies, two
models, six runs and 1,500 resamples. A command is timed once as a whole process, with the peak
memory of it and its workers together. An API call is timed after a first call on the smallest
extract, and writes no files. The target for `risk` on 1,000 records is 2 s.

{markdown_table(header, rows)}

`--help` answers in {quick("--help"):.2f} s (target 0.3 s). `budget` for the paper's settings takes
{budget:.1f} s, or {budget_call:.2f} s through the API."""
