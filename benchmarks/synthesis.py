"""Synthetic tables beside AIM, on real tables with nothing declared, and at scale."""

import gzip
import itertools
import json
import os
import resource
import tempfile
import tomllib
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder
from statsmodels.datasets import randhie

import cohortveil
from benchmarks.harness import COHORTVEIL, SHARED, markdown_table, peer_python, run_process
from cohortveil.data.demo import SYNTHETIC_STUDY

RUNS = 5
DATA = SHARED / "data"


def measured(command):
    """Wall seconds, CPU seconds and peak megabytes of a whole process."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds, megabytes = run_process(command)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return seconds, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, megabytes


def synthesized(study, table, folder):
    """For each run, the rows that the command wrote and what it took."""
    table.write_csv(folder / "training.csv")
    lines = []
    for name, keys in study.items():
        for part, own in keys.items() if name == "columns" else [(None, keys)]:
            lines.append(f"[{name}.{json.dumps(part)}]" if part else f"[{name}]")
            lines += [f"{key} = {json.dumps(value)}" for key, value in own.items()]
    (folder / "study.toml").write_text("\n".join(lines))
    for _ in range(RUNS):
        (folder / "study.ledger.json").unlink(missing_ok=True)
        files = ["--data", folder / "training.csv", "--out", folder / "out"]
        cost = measured([COHORTVEIL, "synthesize", folder / "study.toml", *files])
        yield pl.read_csv(folder / "out" / "synthetic.csv", infer_schema=False), cost


def variation(one, other, size):
    codes = pl.concat([one, other.select(one.columns)]).select(pl.all().fill_null("").rank("dense"))
    signs = np.repeat([1 / len(one), -1 / len(other)], [len(one), len(other)])
    columns = [column.to_numpy().astype(int) for column in codes]
    cells = (
        np.ravel_multi_index(chosen, [it.max() + 1 for it in chosen])
        for chosen in itertools.combinations(columns, size)
    )
    return np.mean([np.abs(np.bincount(it, signs)).sum() / 2 for it in cells])


def auroc(study, training, test, kind="logistic", penalty=1.0):
    """Of a scikit-learn model. Diagnoses are cut to their category."""
    outcome, columns = study["outcome"], study["columns"]
    numbers = [name for name, it in columns.items() if it.get("type") == "number"]
    labels = [name for name in columns if name not in (*numbers, outcome["column"])]
    codes = pl.col(name for name in labels if columns[name].get("type") == "icd9")
    tables = [
        it.with_columns(codes.str.replace(r"\..*", "").str.strip_chars_start("0"))
        for it in (training, test)
    ]
    parts = []
    if labels:
        encoder = OneHotEncoder(handle_unknown="ignore")
        if kind == "boosting":
            unknown = {"handle_unknown": "use_encoded_value", "unknown_value": np.nan}
            encoder = OrdinalEncoder(max_categories=30, **unknown)
        cells = [it.select(pl.col(labels).fill_null("")).to_numpy() for it in tables]
        parts.append(map(encoder.fit(cells[0]).transform, cells))
    if numbers:
        values = [it.select(pl.col(numbers).cast(pl.Float64)).to_numpy() for it in tables]
        values[0][:, np.isnan(values[0]).all(axis=0)] = 0
        if kind == "logistic":
            low, middle, high = np.nanquantile(values[0], [0.01, 0.5, 0.99], axis=0)
            values = [np.where(np.isnan(it), middle, it).clip(low, high) for it in values]
            centre, spread = values[0].mean(axis=0), values[0].std(axis=0) + 1e-9
            values = [sparse.csr_matrix((it - centre) / spread) for it in values]
        parts.append(values)
    model, stack = LogisticRegression(C=penalty, max_iter=1_000), sparse.hstack
    if kind == "boosting":
        settings = {"max_depth": 3, "max_bins": 64, "early_stopping": False}
        model = HistGradientBoostingClassifier(
            categorical_features=range(len(labels)) or None, **settings
        )
        stack = np.hstack
    inputs = [stack(it) for it in zip(*parts, strict=True)]
    classes = [it[outcome["column"]].is_in(outcome["positive"]) for it in tables]
    return roc_auc_score(classes[1], model.fit(inputs[0], classes[0]).decision_function(inputs[1]))


def against_aim(folder):
    # Set COHORTVEIL_AIM_PYTHON to use an environment that already has dpmm.
    python = os.environ.get("COHORTVEIL_AIM_PYTHON") or peer_python("aim", ["dpmm==0.1.9"])
    years = pl.read_csv(DATA / "adult" / "adult.csv", separator=";", infer_schema=False)
    decade = pl.col("age").cast(int) // 10 * 10
    bands = years.with_columns(age=pl.format("{}-{}", decade, decade + 9))
    for ages, table in (("Years", years), ("Decades", bands)):
        training, test = table[::2], table[1::2]
        study = {
            "columns": {it.name: {"role": "feature", "values": sorted(set(it))} for it in table},
            "outcome": {"column": "salary-class", "positive": [">50K"]},
            "synthesis": {"delta": 1e-5},
        }
        ours = list(synthesized(study, training, folder))
        script = Path(__file__).with_name("aim.py")
        cost = measured([python, script, folder / "training.csv", folder / "aim.csv"])
        theirs = [(pl.read_csv(folder / "aim.csv", infer_schema=False), cost)]
        for method, runs in (("cohortveil", ours), ("AIM", theirs)):
            figures = [
                [*(variation(training, rows, it) for it in (2, 3)), auroc(study, rows, test), *took]
                for rows, took in runs
            ]
            *quality, wall, cpu, _ = np.mean(figures, axis=0)
            speed = f"{cost[0] / wall:.0f}×, {cost[1] / cpu:.0f}×" if runs is ours else ""
            yield [
                ages,
                method,
                *(f"{it:.3f}" for it in quality),
                f"{wall:.1f} s",
                f"{cpu:.1f} s",
                speed,
            ]


def real_tables():
    study = tomllib.loads((SHARED / "studies" / "diabetes130.toml").read_text())
    with zipfile.ZipFile(DATA / "diabetes130" / "dataset_diabetes.zip") as archive:
        stays = pl.read_csv(
            archive.read(study["data"]["member"]), infer_schema=False, null_values="?"
        )
    types = {name: it["type"] for name, it in study["columns"].items() if "type" in it}
    columns = {name: {"role": "feature", "type": kind} for name, kind in types.items()}
    study = {"data": {"patient": "patient_nbr"}, "columns": columns, "outcome": study["outcome"]}
    side = stays["patient_nbr"].rank("dense") % 2 == 0
    yield "diabetes130", study, stays.filter(side), stays.filter(~side), 0.03

    packed = (DATA / "physionet2012" / f"set-{name}.csv.gz" for name in "ab")
    sets = [pl.read_csv(gzip.decompress(it.read_bytes()), infer_schema=False) for it in packed]
    inputs = sets[0].drop("recordid", "Survival", "Length_of_stay", "In-hospital_death").columns
    columns = {name: {"role": "feature", "type": "number"} for name in inputs}
    outcome = {"column": "In-hospital_death", "positive": ["1"]}
    yield "physionet2012", {"columns": columns, "outcome": outcome}, *sets, 0.07

    people = pl.DataFrame(randhie.load_pandas().data.to_dict("list"))
    people = people.with_columns(mdvis=(pl.col("mdvis") > 0).cast(int)).cast(pl.String)
    columns = {name: {"role": "feature", "type": "number"} for name in people.drop("mdvis").columns}
    study = {"columns": columns, "outcome": {"column": "mdvis", "positive": ["1"]}}
    yield "randhie", study, people[::2], people[1::2], ""


def with_nothing_declared(folder):
    for name, study, training, test, target in real_tables():
        runs = list(synthesized(study, training, folder))
        for kind in ("logistic", "boosting"):
            real = auroc(study, training, test, kind, 0.03)
            made = np.mean([auroc(study, rows, test, kind, 0.03) for rows, _ in runs])
            seconds = np.mean([cost[0] for _, cost in runs])
            yield [
                name,
                kind,
                *(f"{it:.3f}" for it in (real, made, real - made)),
                target,
                f"{seconds:.1f} s",
            ]


def section():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        study = {name: SYNTHETIC_STUDY[name] for name in ("data", "columns", "outcome")}
        _, million = next(synthesized(study, cohortveil.synthetic_records(1_000_000, 2027), folder))
        undeclared, adult = list(with_nothing_declared(folder)), list(against_aim(folder))
    header = ["Ages", "Method", "Pairs", "Triples", "AUROC", "Time", "CPU", "Faster by time, CPU"]
    return f"""## Synthetic tables

All at epsilon 1. cohortveil's figures are means of {RUNS} runs of `synthesize` as a whole process,
report included.

On `adult`, the even rows train and the odd rows test, with all values declared and delta 1e-5.
Pairs and triples are mean total variation distances from the training rows. The AUROC is that of a
one-hot logistic regression trained on the synthetic rows. AIM is dpmm 0.1.9 with its defaults, run
once, and is not told which column is the outcome. The targets, with ages in years, are 0.039, 0.095
and 0.873, and 40× for both.

{markdown_table(header, adult)}

With only each column's type declared, scikit-learn models are trained on real or on synthetic rows
and scored on other real patients: half of diabetes130, and set B of physionet2012. Those and
`adult` were at hand when the defaults were chosen. `randhie` was not: it is the RAND Health
Insurance Experiment from statsmodels, split by even and odd rows, with any visit as the outcome.
Its rows are years of the same people, which may help a model of real rows.

{markdown_table(["Table", "Model", "Real", "Synthetic", "Lost", "Target", "Time"], undeclared)}

A million records of the demo's shape take {million[0]:.1f} s, {million[1]:.1f} s of CPU and
{million[2]:,.0f} MB (targets 20 s and 2,000 MB)."""
