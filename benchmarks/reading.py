"""Reading large and wide extracts into a cohort, each in a process of its own."""

import sys
import tempfile
from pathlib import Path

import polars as pl

from benchmarks.harness import markdown_table, run_process
from cohortveil.cohort.synthetic import synthetic_records

LOAD = """
import sys
from cohortveil.cohort.load import load_cohort
from cohortveil.cohort.schema import Column, Outcome, Source
from cohortveil.cohort.synthetic import SYNTHETIC_STUDY as study

columns = {name: Column(**settings) for name, settings in study["columns"].items()}
load_cohort(Source(**study["data"]), columns, Outcome(**study["outcome"]), sys.argv[1])
"""


def measured(table, path):
    table = table.lazy()
    (table.sink_csv if path.suffix == ".csv" else table.sink_parquet)(path)
    figures = run_process([sys.executable, "-c", LOAD, path])
    path.unlink()
    return figures


def section() -> str:
    usual = synthetic_records(100_000)
    extra = {f"lab_{number}": pl.col("age") * 3 + number for number in range(800 - usual.width)}
    rows = []
    with tempfile.TemporaryDirectory() as folder:

        def add(records, columns, table, kind, target=""):
            seconds, memory = measured(table, Path(folder, f"data.{kind.lower()}"))
            rows.append([f"{records:,}", columns, kind, f"{seconds:.2f}", f"{memory:.0f}", target])

        for kind in ("CSV", "Parquet"):
            add(100_000, usual.width, usual, kind)
            add(100_000, 800, usual.lazy().with_columns(**extra), kind, "about the memory above")
            add(10**6, usual.width, synthetic_records(10**6), kind, "at most 10x that of 100,000")
        add(10**7, usual.width, synthetic_records(10**7), "Parquet", "well within 30 s and 4 GB")
    header = ["Records", "Columns", "Format", "Seconds", "Peak MB", "Target"]
    return (
        "## Reading\n\n"
        "A new process reads the synthetic cohort and codes its 10 patient, outcome and released "
        "columns. Figures include starting Python. The wide files add undeclared columns of "
        "numbers.\n\n" + markdown_table(header, rows)
    )
