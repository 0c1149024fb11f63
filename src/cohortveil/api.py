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

from cohortveil.errors import InputError
from cohortveil.findings import Findings
from cohortveil.jobs.execution.context import JobInput, JobOutput, read_input, study_inputs
from cohortveil.jobs.execution.cost import measure_costs
from cohortveil.jobs.execution.provenance import provenance
from cohortveil.jobs.execution.workers import Progress, Workers, unwatched
from cohortveil.output import Writer, check_destination, publish, set_aside
from cohortveil.report.words.english import worded, worded_notes
from cohortveil.results import Results
from cohortveil.settings import Engine, TableFormat
from cohortveil.study.file import Study, StudyLike, load_study

if TYPE_CHECKING:
    from cohortveil.arrays import FloatArray
    from cohortveil.learn.model import Model

PathText = str | PathLike[str]

_REPORT_FILES = ("results.json", "report.html")
_PRODUCTS = {
    "deidentify": tuple(f"released.{format}" for format in get_args(TableFormat)),
    "train": ("model.safetensors", "model.onnx"),
}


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
    return _carry_out("risk", assess_risk, load_study(study), data, out, workers, engine)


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
    if format not in get_args(TableFormat):
        raise InputError(f"The format must be one of: {', '.join(get_args(TableFormat))}.")

    work = partial(release_table, name=name, format=format, out=_folder(out))
    return _carry_out("deidentify", work, study, data, out, Workers(progress=progress), engine)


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

    checkpoints = Checkpoints(_folder(out))
    work, pool = partial(run_grid, checkpoints=checkpoints), Workers(workers, scheduler, progress)
    results = _carry_out("run", work, load_study(study), data, out, pool)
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
    (model, _), (strategy, _) = study.model(model), study.strategy(strategy)
    if ledger is None and study.path:
        ledger = study.path.with_suffix(".ledger.json")
    book = None if ledger is None else Path(ledger)
    work = partial(train_model, model=model, strategy=strategy, ledger=book, onnx=onnx)
    pool = Workers(workers, scheduler, progress)
    return _carry_out("train", work, study, data, out, pool, also_read=[book] if book else [])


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
    return _carry_out("audit", work, load_study(study), data, out, pool, also_read=files)


def predict(model: "Model | PathText", data: Any, *, module: str | None = None) -> "FloatArray":
    """The risk of each raw record, in order. `module` allows a torch model's code to be loaded."""
    from cohortveil.learn.export.model_file import load_model
    from cohortveil.learn.scoring import predict_records

    if isinstance(model, str | PathLike):
        model = load_model(Path(model), module)
    return predict_records(model, data)


def _carry_out(
    command: str,
    work: Callable[[JobInput], JobOutput],
    study: Study,
    data: Any,
    out: PathText | None,
    workers: Workers,
    engine: Engine = "polars",
    also_read: Sequence[Path] = (),
) -> Results:
    folder, products = _folder(out), _PRODUCTS.get(command, ())
    inputs = (*study_inputs(study, data), *also_read)
    if folder is not None:
        check_destination(folder, (*_REPORT_FILES, *products), inputs)
    job = read_input(study, data, workers, engine)
    output = work(job)
    findings = worded(Findings.merged([output.findings, measure_costs(job.meter.costs)]))
    notes = (
        provenance(command, job)
        | worded_notes(dict(output.notes))
        | {"files": list(output.writers)}
    )
    results = Results(notes, findings.verdicts, findings.measures, output.model, output.table)
    if folder is not None:
        report: dict[str, Writer] = {
            "results.json": lambda file: file.write(results.to_json().encode()),
            "report.html": lambda file: file.write(results.to_html().encode()),
        }
        publish(folder, report | dict(output.writers), inputs)
        for stale in set(products) - set(output.writers):
            set_aside(folder / stale)
    return results


def _folder(out: PathText | None) -> Path | None:
    return None if out is None else Path(out)
