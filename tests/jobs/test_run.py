import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import cohortveil
from cohortveil.jobs import run as grid

CELLS = [(strategy, model) for strategy in ("light", "strict") for model in ("plain", "private")]


def repeatable(results):
    return [row for row in results.measures if row.analysis != "cost"], results.verdicts


@pytest.fixture(scope="module")
def study(write_study, tmp_path_factory):
    return write_study(tmp_path_factory.mktemp("study"))


@pytest.fixture(scope="module")
def alone(study):
    return cohortveil.run(study, workers=1)


@pytest.mark.parametrize(("strategy", "model"), CELLS)
def test_every_cell_has_one_row_for_each_headline_figure(alone, strategy, model):
    def value(**wanted):
        (row,) = alone.select(strategy=strategy, model=model, group="all", **wanted)
        return row.value

    for metric in ("auroc", "auprc", "accuracy", "f1", "brier", "log_loss", "ece"):
        assert 0 <= value(analysis="utility", method=None, metric=metric) <= 1
    for method in ("confidence", "entropy", "loss", "shadow", "lira", "rmia"):
        assert (
            0.4 < value(analysis="membership", method=method, unit="patient", metric="auroc") < 0.7
        )
    assert value(analysis="extraction", metric="correlation") > 0.9
    assert value(analysis="cost", method="training", metric="seconds") > 0


def test_epsilon_after_suppression_is_labelled_as_the_released_tables(alone):
    rows = alone.select(analysis="privacy", metric="epsilon")
    assert {row.strategy: row.details["holds_for"] for row in rows} == {
        "light": "source",
        "strict": "released table",
    }
    assert all(1.9 < row.value <= 2 and row.low is None for row in rows)


def test_strategies_are_compared_on_the_same_records(alone):
    assert len({row.value for row in alone.select(metric="prevalence")}) == 1
    assert alone.select(
        strategy="strict", model="plain", group="release=suppressed", metric="brier"
    )


def test_models_learn_only_from_released_records_of_whole_patients(study, monkeypatch):
    fit_run, fit, seen = grid._fit_run, grid.fit, []

    def watched_run(cell, run, side):
        result = fit_run(cell, run, side)
        expected = cell.cohort.patients[side[cell.cohort.patients] & cell.kept]
        assert np.array_equal(seen.pop(), expected)
        assert cell.kept.all() == (cell.strategy == "light")
        if cell.strategy == "strict":
            raise KeyboardInterrupt
        return result

    monkeypatch.setattr(
        grid, "fit", lambda rows, *more: seen.append(rows.patients) or fit(rows, *more)
    )
    monkeypatch.setattr(grid, "_fit_run", watched_run)
    with pytest.raises(KeyboardInterrupt):
        cohortveil.run(study, workers=1)


def test_results_do_not_depend_on_the_number_of_workers(study, alone):
    assert repeatable(cohortveil.run(study, workers=2)) == repeatable(alone)


def interrupt_after(runs):
    def progress(stage, done, total):
        if stage.startswith("Training") and done == runs:
            raise KeyboardInterrupt

    return progress


def test_an_interrupted_run_resumes_from_its_finished_runs(study, alone, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        cohortveil.run(study, out=tmp_path, workers=1, progress=interrupt_after(9))
    assert [path.name for path in tmp_path.iterdir()] == [".resume"]
    totals = {}
    resumed = cohortveil.run(
        study,
        out=tmp_path,
        workers=1,
        progress=lambda stage, _, total: totals.update({stage: total}),
    )
    assert totals["Training and querying"] == 4 * 6 - 9
    assert repeatable(resumed) == repeatable(alone)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["report.html", "results.json"]


@pytest.mark.parametrize("changed", ["data", "settings"])
def test_finished_runs_are_not_reused_after_a_change(write_study, tmp_path, changed):
    study, out = write_study(tmp_path), tmp_path / "out"
    with pytest.raises(KeyboardInterrupt):
        cohortveil.run(study, out=out, workers=1, progress=interrupt_after(2))
    if changed == "data":
        records = cohortveil.synthetic_records(4_000, seed=1)
        flipped = pl.when(pl.int_range(pl.len()) == 0).then(1 - pl.col("readmitted"))
        write_study(
            tmp_path, records=records.with_columns(readmitted=flipped.otherwise("readmitted"))
        )
    else:
        write_study(tmp_path, text=write_study.text.replace("runs = 2", "runs = 2\nseed = 1"))
    with pytest.raises(KeyboardInterrupt):
        cohortveil.run(study, out=out, workers=1, progress=interrupt_after(2))
    assert len(list((out / ".resume").iterdir())) == 4


def test_dask_gives_the_same_measures_though_a_worker_is_killed(study, alone, tmp_path):
    distributed = pytest.importorskip("distributed")
    cluster = distributed.LocalCluster(
        n_workers=0, host="127.0.0.1", dashboard_address=None, local_directory=tmp_path
    )
    worker = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
    worker += ["--nthreads=1", "--no-nanny", "--no-dashboard", "--host=127.0.0.1"]
    worker += [f"--local-directory={tmp_path}"]
    workers = [subprocess.Popen(worker, stderr=subprocess.DEVNULL) for _ in range(2)]

    def kill_one(stage, done, total):
        if stage.startswith("Training") and done == 5:
            workers[0].kill()

    try:
        cluster.wait_for_workers(2, timeout=120)
        results = cohortveil.run(study, scheduler=cluster.scheduler_address, progress=kill_one)
        assert [process.poll() is None for process in workers] == [False, True]
    finally:
        for process in workers:
            process.kill()
            process.wait()
        cluster.close()
    assert repeatable(results) == repeatable(alone)
