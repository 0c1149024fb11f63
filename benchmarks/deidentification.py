"""The searches on Adult and on a million rows, beside pandas, anjana and pycanon."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import cohortveil
from benchmarks.harness import (
    COHORTVEIL,
    SHARED,
    best_seconds,
    markdown_table,
    peer_python,
    run_process,
)
from cohortveil.data.load import load_cohort
from cohortveil.deid.applying import apply_strategy
from cohortveil.deid.strategy import Strategy

STUDY = SHARED / "studies" / "adult.toml"
ADULT = SHARED / "data" / "adult"
REPEATS = 3

PANDAS = "import sys, pandas; pandas.read_csv(sys.argv[1], sep=';', dtype=str).value_counts()"
PEERS = """
import json, sys, time
import pandas as pd
from anjana.anonymity import k_anonymity, utils
from pycanon import anonymity

table = pd.read_csv(sys.argv[1], sep=";", dtype=str)
names = list(table.columns)
files = {it: f"{sys.argv[2]}/adult_hierarchy_{it}.csv" for it in names}
hierarchies = {it: dict(pd.read_csv(files[it], sep=";", header=None, dtype=str)) for it in names}
start = time.perf_counter()
anonymity.k_anonymity(table, names)
measured = time.perf_counter()
released = k_anonymity(table, [], names, 5, 5, hierarchies)
seconds = [measured - start, time.perf_counter() - measured]
levels = utils.get_transformation(released, names, hierarchies)
print(json.dumps([*seconds, dict(zip(names, levels))]))
"""


def write_million_rows(path):
    adult, random = pd.read_csv(ADULT / "adult.csv", sep=";", dtype=str), np.random.default_rng(0)
    columns = {
        name: cells.to_numpy()[random.integers(0, len(adult), 10**6)]
        for name, cells in adult.items()
    }
    pd.DataFrame(columns).to_csv(path, sep=";", index=False)


def search_rows(path):
    study = cohortveil.load_study(STUDY)
    cohort = load_cohort(study.data, study.columns, None, path)
    python = peer_python("anjana", ["anjana", "pycanon"])
    done = subprocess.run([python, "-c", PEERS, path, ADULT], capture_output=True, check=True)
    measuring, searching, levels = json.loads(done.stdout.splitlines()[-1])

    def row(title, strategy, seconds=None):
        release = apply_strategy(cohort, strategy, "patient")
        seconds = seconds or best_seconds(lambda: apply_strategy(cohort, strategy, "patient"))
        figures = f"{seconds:.2f} s", f"{release.loss:.4f}", f"{release.suppressed_records:,}"
        return [f"{len(cohort):,}", title, *figures]

    bare = {"columns": {name: {"role": "quasi"} for name in study.columns}}
    bare["strategies"] = {"none": {}}
    risk = best_seconds(lambda: cohortveil.risk(bare, path))
    return [
        row("Global search", study.strategies["optimal"]),
        row("Local search", study.strategies["local"]),
        row("anjana", Strategy(generalize=levels, k=5), searching),
        [f"{len(cohort):,}", "`risk`, with reading", f"{risk:.2f} s", "", ""],
        [f"{len(cohort):,}", "pycanon, k alone", f"{measuring:.2f} s", "", ""],
    ]


def whole_process_table(path, out):
    def quickest(*command):
        return min(run_process(command) for _ in range(REPEATS))

    ours, memory = quickest(
        COHORTVEIL, "deidentify", STUDY, "--strategy", "optimal", "--data", path, "--out", out
    )
    theirs, _ = quickest(sys.executable, "-c", PANDAS, path)
    results = cohortveil.load_results(out / "results.json")
    reference = json.loads((SHARED / "reference" / "adult-arx.json").read_text())["million_rows"]
    (loss,) = results.select(metric="loss")
    is_same = abs(loss.value - reference["score"]) < 1e-9
    row = [f"{ours:.1f} s, {memory:,.0f} MB", f"{theirs:.2f} s", f"{ours / theirs:.1f}×", "5×"]
    header = ["`deidentify`", "pandas", "Ratio", "Target", "ARX's optimum found"]
    return markdown_table(header, [[*row, "Yes" if is_same else "No"]])


def section():
    with tempfile.TemporaryDirectory() as folder:
        million = Path(folder, "million.csv")
        write_million_rows(million)
        rows = [*search_rows(ADULT / "adult.csv"), *search_rows(million)]
        whole = whole_process_table(million, Path(folder, "out"))
    return f"""## De-identification

Adult, and a million rows drawn from its columns, at k = 5 with at most 5% suppressed. Searches are
timed warm, from the loaded table to the marked release, as the best of {REPEATS}. anjana and
pycanon run once, in an environment of their own. The targets on Adult are 0.25 s for the global
search, and a loss of 0.048 within 3 s for the local one.

{markdown_table(["Rows", "Job", "Time", "Loss", "Suppressed"], rows)}

The million rows as a whole process, from CSV to the release and its report, beside a process in
which pandas reads the file as text and calls `value_counts()`. Each is the best of {REPEATS}.

{whole}

ARX is not run here. The reference figures for ARX 3.9.2, from a separate measurement, are 1.2-1.8 s
for the global search on Adult, a local loss of 0.058 in 14 CPU seconds, and 35-49 times pandas."""
