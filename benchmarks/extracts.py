"""`deidentify` on long and wide extracts of the demo's shape, each in a process of its own."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import polars as pl
import pyreadstat

from benchmarks.harness import best_seconds, markdown_table, run_process
from cohortveil import load_study
from cohortveil.data.demo import SYNTHETIC_STUDY, synthetic_records
from cohortveil.data.load import load_cohort

DEIDENTIFY = """
import sys, cohortveil
from cohortveil.data.demo import SYNTHETIC_STUDY

path, out, format, engine = sys.argv[1:]
cohortveil.deidentify(SYNTHETIC_STUDY, path, out, format=format, engine=engine)
"""


def measured(table, folder, kind, engine="polars", target=""):
    table, format = table.lazy(), kind.lower()
    path = Path(folder, f"data.{format}")
    getattr(table, f"sink_{format}")(path)
    out = Path(folder, engine)
    seconds, memory = run_process([sys.executable, "-c", DEIDENTIFY, path, out, format, engine])
    records, columns = table.select(pl.len()).collect().item(), len(table.collect_schema())
    figures = f"{seconds:.1f} s", f"{memory:,.0f} MB"
    return [f"{records:,}", columns, kind, engine.capitalize(), *figures, target]


def reading(table, folder):
    study = load_study(SYNTHETIC_STUDY)
    writers = {
        "csv": table.write_csv,
        "parquet": table.write_parquet,
        "jsonl": table.write_ndjson,
        "xlsx": table.write_excel,
        "sav": partial(pyreadstat.write_sav, table),
        "dta": partial(pyreadstat.write_dta, table),
    }
    for ending, write in writers.items():
        write(path := f"{folder}/read.{ending}")
        seconds = best_seconds(partial(load_cohort, study.data, study.columns, study.outcome, path))
        yield f".{ending}", f"{seconds:.2f} s"


def section():
    usual, large = synthetic_records(100_000), synthetic_records(10**6)
    extra = {f"lab_{number}": pl.col("age") * 3 + number for number in range(800 - usual.width)}
    wide = usual.lazy().with_columns(**extra)
    with tempfile.TemporaryDirectory() as folder:
        rows = [
            measured(table, folder, kind, target=target)
            for kind in ("CSV", "Parquet")
            for table, target in ((usual, ""), (wide, "About the memory above"), (large, ""))
        ]
        rows.append(measured(synthetic_records(10**7), folder, "Parquet", target="30 s, 4,000 MB"))
        rows.append(measured(usual, folder, "Parquet", "spark"))
        formats = markdown_table(["Format", "Reading"], reading(usual, folder))
    header = ["Records", "Columns", "Format", "Engine", "Time", "Memory", "Target"]
    return f"""## Long and wide extracts

`deidentify` with the demo's study, as a whole process, writing the format that it read. The wide
files add undeclared columns of numbers. Spark runs on the same cores, and Java's memory counts.

{markdown_table(header, rows)}

Reading alone, of 100,000 records into a cohort, as the best of three:

{formats}"""
