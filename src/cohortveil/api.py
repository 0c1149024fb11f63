"""The jobs of the command line, as functions.

`study` is a path or a mapping shaped like a study file. `data` is a path, or a pandas, Polars,
Arrow or Spark frame, and replaces the study's own `[data] path`. With `out`, a job writes the same
files as its command. Past a limit, `Results.exceeded` says why, and no table or model comes back.

Each job imports what it needs when it is called, so that no command pays for another's libraries.
"""

from collections.abc import Callable, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from cohortveil.data.schema import DateOrder, DecimalMark, source_of
from cohortveil.delivery import PathText, as_folder, carry_out, telling_of_changes
from cohortveil.errors import InputError
from cohortveil.jobs.execution.context import JobInput, JobOutput
from cohortveil.jobs.execution.workers import Progress, Workers, unwatched
from cohortveil.results import Results
from cohortveil.settings import Engine, TableFormat
from cohortveil.study.file import Study, StudyLike, load_study

if TYPE_CHECKING:
    from cohortveil.learn.model import Model


def risk(
    study: StudyLike,
    data: Any = None,
    out: PathText | None = None,
    *,
    engine: Engine = "polars",
    progress: Progress = unwatched,
) -> Results:
    """Measure the re-identification risk of the table as it is and under each strategy."""
    from cohortveil.jobs.risk import assess_risk

    workers = Workers(progress=progress)
    return carry_out("risk", assess_risk, load_study(study), data, out, workers, engine)


def deidentify(
    study: StudyLike,
    data: Any = None,
    out: PathText | None = None,
    *,
    strategy: str | None = None,
    format: TableFormat = "csv",
    engine: Engine = "polars",
    progress: Progress = unwatched,
) -> Results:
    """Apply one strategy, by default the last. The released rows are `Results.table`."""
    from cohortveil.jobs.deidentify import release_table

    study = load_study(study)
    name, _ = study.strategy(strategy)
    _check_format(format)
    work = partial(release_table, name=name, format=format, out=as_folder(out))
    return carry_out("deidentify", work, study, data, out, Workers(progress=progress), engine)


def run(
    study: StudyLike,
    data: Any = None,
    out: PathText | None = None,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress = unwatched,
) -> Results:
    """Try every strategy with every model, under every attack.

    With `out`, an interrupted call resumes from its finished runs.
    """
    from cohortveil.jobs.execution.checkpoints import Checkpoints
    from cohortveil.jobs.run import run_grid

    checkpoints = Checkpoints(as_folder(out))
    work, pool = partial(run_grid, checkpoints=checkpoints), Workers(workers, scheduler, progress)
    try:
        results = carry_out("run", work, load_study(study), data, out, pool)
    except KeyboardInterrupt as interruption:
        if finished := checkpoints.count():
            kept = f"{finished:,} finished run(s) are kept in {out}"
            interruption.add_note(f"{kept}, and the same command goes on from there.")
        raise
    checkpoints.discard()
    return results


def demo(
    out: PathText | None = None,
    *,
    records: int = 100_000,
    workers: int | None = None,
    progress: Progress = unwatched,
) -> Results:
    """`run` on a synthetic cohort."""
    from cohortveil.data.demo import SYNTHETIC_STUDY, synthetic_records

    study = SYNTHETIC_STUDY | {"study": {"synthetic": True}}
    return run(study, synthetic_records(records), out, workers=workers, progress=progress)


def train(
    study: StudyLike,
    data: Any = None,
    out: PathText | None = None,
    *,
    model: str | None = None,
    strategy: str | None = None,
    ledger: PathText | None = None,
    onnx: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress = unwatched,
) -> Results:
    """Train and audit one model, by default the last of each. It is `Results.model`.

    The model is entered in `ledger`, which by default lies beside the study file.
    """
    from cohortveil.jobs.train import train_model

    study = load_study(study)
    (model, recipe), (strategy, _) = study.model(model), study.strategy(strategy)
    book = _ledger_path(study, ledger)
    work = partial(train_model, model=model, strategy=strategy, ledger=book, onnx=onnx)
    pool = Workers(workers, scheduler, progress)
    books = [book] if book else []
    with telling_of_changes(books):
        return carry_out(
            "train", work, study, data, out, pool, also_read=books, private=recipe.private
        )


def synthesize(
    study: StudyLike,
    data: Any = None,
    out: PathText | None = None,
    *,
    rows: int | None = None,
    format: TableFormat = "csv",
    ledger: PathText | None = None,
    engine: Engine = "polars",
    progress: Progress = unwatched,
) -> Results:
    """Make a private synthetic table, by default about as long as the source: `Results.table`.

    It is entered in `ledger`, which by default lies beside the study file.
    """
    from cohortveil.jobs.private.synthesize import check_rows, synthesize_table, with_outcome_column

    study = with_outcome_column(load_study(study))
    _check_format(format)
    check_rows(rows, format)
    book = _ledger_path(study, ledger)
    work = partial(synthesize_table, rows=rows, format=format, ledger=book)
    return _spend("synthesize", work, study, data, out, book, engine, progress)


def count(
    study: StudyLike,
    data: Any = None,
    out: PathText | None = None,
    *,
    ledger: PathText | None = None,
    engine: Engine = "polars",
    progress: Progress = unwatched,
) -> Results:
    """Make the study's private tables of counts. They are `Results.counts`.

    They are entered in `ledger`, which by default lies beside the study file.
    """
    from cohortveil.jobs.private.count import count_tables

    study = load_study(study)
    if not study.counts:
        raise InputError('The study has no table of counts. Add [counts.NAME] and by = ["COLUMN"].')
    book = _ledger_path(study, ledger)
    work = partial(count_tables, ledger=book)
    return _spend("count", work, study, data, out, book, engine, progress)


def audit(
    study: StudyLike,
    data: Any = None,
    out: PathText | None = None,
    *,
    member: str,
    model: Any = None,
    score: str | None = None,
    module: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress = unwatched,
) -> Results:
    """Audit a model trained elsewhere, given the model or only a column of its risks.

    The `member` column says whose records it was trained on. `model` is a file, a fitted
    scikit-learn or XGBoost model, a torch module, or a function from a data frame to risks.
    """
    from cohortveil.jobs.audit.job import audit_model

    if (model is None) == (score is None):
        raise InputError("Give either a model or a score column, but not both.")
    work = partial(audit_model, member=member, model=model, score=score, module=module)
    pool = Workers(workers, scheduler, progress)
    files = [Path(model)] if isinstance(model, str | PathLike) else []
    return carry_out("audit", work, load_study(study), data, out, pool, also_read=files)


def evaluate(
    study: StudyLike,
    data: Any = None,
    out: PathText | None = None,
    *,
    model: "Model | PathText",
    by: str | Sequence[str] | None = None,
    force: bool = False,
    module: str | None = None,
    progress: Progress = unwatched,
) -> Results:
    """A saved model's accuracy and calibration on the study's records, and in groups `by` columns.

    `force` and `module` are as in `predict`.
    """
    from cohortveil.jobs.evaluate import evaluate_model
    from cohortveil.learn.export.model_file import load_model, own_model

    files = []
    if isinstance(model, str | PathLike):
        files = [path := Path(model)]
        model = own_model(path, module) or load_model(path, module)
    names = [by] if isinstance(by, str) else by or []
    work, pool = (
        partial(evaluate_model, model=model, by=names, force=force),
        Workers(progress=progress),
    )
    return carry_out("evaluate", work, load_study(study), data, out, pool, also_read=files)


def predict(
    model: "Model | PathText",
    data: Any,
    *,
    keep: str | Sequence[str] | None = None,
    encoding: str = "utf-8",
    delimiter: str | None = None,
    decimal: DecimalMark | None = None,
    date_order: DateOrder | None = None,
    force: bool = False,
    module: str | None = None,
) -> Any:
    """The risk of each raw record, in order, as an array.

    With `keep`, or several classes or horizons, it is a Polars frame. `decimal` and `date_order`
    replace the model's own, for records that are written otherwise. Records that are plainly
    coded differently from training are refused, unless `force` is set. `module` allows a torch
    model's code to be loaded.
    """
    from cohortveil.jobs.predict import scored_records
    from cohortveil.learn.export.model_file import load_model

    if isinstance(model, str | PathLike):
        model = load_model(Path(model), module)
    written = source_of(
        encoding=encoding, delimiter=delimiter, decimal=decimal, date_order=date_order
    )
    kept = [keep] if isinstance(keep, str) else keep or []
    table = scored_records(model, data, kept, written, force)
    is_one_number = keep is None and table.width == 1
    return table.to_series().to_numpy(writable=True) if is_one_number else table


def _check_format(format: str) -> None:
    if format not in get_args(TableFormat):
        raise InputError(f"The format must be one of: {', '.join(get_args(TableFormat))}.")


def _ledger_path(study: Study, ledger: PathText | None) -> Path | None:
    if ledger is None:
        return study.path and study.path.with_suffix(".ledger.json")
    return Path(ledger)


def _spend(
    command: str,
    work: Callable[[JobInput], JobOutput],
    study: Study,
    data: Any,
    out: PathText | None,
    book: Path | None,
    engine: Engine,
    progress: Progress,
) -> Results:
    books, workers = [book] if book else [], Workers(progress=progress)
    with telling_of_changes(books):
        return carry_out(command, work, study, data, out, workers, engine, books, True, True)
