"""Whole studies, from the study file to the report."""

import tempfile
from pathlib import Path

import cohortveil
from benchmarks import paper
from benchmarks.harness import COHORTVEIL, SHARED, markdown_table, run_process

STUDIES = {
    "diabetes130.toml": "180 s, 2,000 MB",
    "diabetes130-paper.toml": "900 s",
    "mimic4-demo.toml": "",
    "adult.toml": "",
}


def section():
    jobs = {"`demo`": (["demo"], "60 s")}
    for name, target in STUDIES.items():
        jobs[f"`run {name}`"] = (["run", SHARED / "studies" / name], target)
    rows = []
    with tempfile.TemporaryDirectory() as out:
        run_process([COHORTVEIL, "demo", "--records", 2_000, "--out", out])  # fills Numba's cache
        for title, (arguments, target) in jobs.items():
            seconds, megabytes = run_process([COHORTVEIL, *arguments, "--out", out])
            rows.append([title, f"{seconds:.1f} s", f"{megabytes:,.0f} MB", target])
            if "paper" in title:
                paper.rewrite_page(cohortveil.load_results(Path(out, "results.json")))
    return f"""## Whole studies

Each is timed once as a whole process. Memory is the peak of the process and its workers together.
The diabetes studies have 101,766 records. The first has 6 runs, and the second follows the paper:
20 runs of 150 epochs for each of three strategies and two networks.

{markdown_table(["Study", "Time", "Memory", "Target"], rows)}"""
