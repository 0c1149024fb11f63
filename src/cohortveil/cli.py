"""The command line: arguments only. Each command is one call into the Python API."""

import json
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import App, CycloptsError, Parameter

import cohortveil
from cohortveil.errors import InputError, InputWarning, printable

if TYPE_CHECKING:
    from cohortveil.results import Results

FAILED, BAD_INPUT, LIMIT_EXCEEDED, INTERRUPTED = 1, 2, 3, 130

app = App(
    name="cohortveil",
    help="De-identify health records, train private models, attack both and report what leaks.",
    help_format="plaintext",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)

StudyFile = Annotated[Path, Parameter(help="The study file.")]
Data = Annotated[Path | None, Parameter(help="Records to use in place of the study's own.")]
Out = Annotated[Path, Parameter(help="The folder for the report and other output.")]
Strategy = Annotated[str | None, Parameter(help="The strategy's name; by default the last.")]
Engine = Annotated[Literal["polars", "spark"], Parameter(help="What holds the records.")]
Workers = Annotated[int | None, Parameter(help="Processes; by default one a core, up to 8.")]
Scheduler = Annotated[str | None, Parameter(help="The address of a Dask scheduler to train on.")]
Encoding = Annotated[str, Parameter(help="The text encoding, such as cp949.")]
Delimiter = Annotated[str | None, Parameter(help="What parts cells, if not , ; | or a tab.")]
Ledger = Annotated[
    Path | None, Parameter(help="The record of privacy spent; by default beside the study file.")
]
Module = Annotated[str | None, Parameter(help="The code of a torch model, as in its study file.")]


@app.command(sort_key=1)
def demo(*, out: Out = Path("out/demo"), records: int = 100_000, workers: Workers = None) -> int:
    """Run a whole study on a built-in synthetic cohort.

    Args:
        records: The size of the cohort.
    """
    return _report(cohortveil.demo, **locals())


@app.command(sort_key=2)
def init(
    data: Path,
    /,
    *,
    outcome: str | None = None,
    positive: list[str] | None = None,
    encoding: Encoding = "utf-8",
    member: str | None = None,
    delimiter: Delimiter = None,
    release: list[str] | None = None,
    time: str | None = None,
) -> None:
    """Print a draft study file for a person to review.

    Args:
        data: The extract.
        outcome: The column that models should predict.
        positive: An outcome value that counts as positive. Repeat it for several.
        member: The file in a zip, or the sheet in a workbook.
        release: Columns to release though they are not recognized, separated by commas.
        time: The column of follow-up times, if the outcome is an event that ends them.
    """
    _print_file(cohortveil.init(**locals()))


@app.command(sort_key=3)
def risk(
    study: StudyFile,
    /,
    *,
    data: Data = None,
    out: Out = Path("out/risk"),
    engine: Engine = "polars",
) -> int:
    """Measure re-identification risk, as the table is and under each strategy."""
    return _report(cohortveil.risk, **locals())


@app.command(sort_key=4)
def deidentify(
    study: StudyFile,
    /,
    *,
    strategy: Strategy = None,
    data: Data = None,
    out: Out = Path("out/deidentify"),
    format: Literal["csv", "parquet", "xlsx"] = "csv",
    engine: Engine = "polars",
) -> int:
    """Apply one strategy and write the released table.

    Args:
        format: The released table's file format.
    """
    return _report(cohortveil.deidentify, **locals())


@app.command(sort_key=4.1)
def synthesize(
    study: StudyFile,
    /,
    *,
    rows: int | None = None,
    data: Data = None,
    out: Out = Path("out/synthesize"),
    format: Literal["csv", "parquet", "xlsx"] = "csv",
    ledger: Ledger = None,
    engine: Engine = "polars",
) -> int:
    """Write a private synthetic table, which may go to anyone.

    Args:
        rows: How many; by default about as many as the source has.
        format: The synthetic table's file format.
    """
    return _report(cohortveil.synthesize, **locals())


@app.command(sort_key=4.2)
def count(
    study: StudyFile,
    /,
    *,
    data: Data = None,
    out: Out = Path("out/count"),
    ledger: Ledger = None,
    engine: Engine = "polars",
) -> int:
    """Write the study's private tables of counts, which may go to anyone."""
    return _report(cohortveil.count, **locals())


@app.command(sort_key=5)
def train(
    study: StudyFile,
    /,
    *,
    model: str | None = None,
    strategy: Strategy = None,
    data: Data = None,
    out: Out = Path("out/train"),
    ledger: Ledger = None,
    onnx: bool = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> int:
    """Train a model to hand out, and audit it.

    Args:
        model: The model's name; by default the last.
        onnx: Also write the model as ONNX.
    """
    return _report(cohortveil.train, **locals())


@app.command(sort_key=6)
def predict(
    model: Path,
    data: Path,
    /,
    *,
    keep: list[str] | None = None,
    encoding: Encoding = "utf-8",
    delimiter: Delimiter = None,
    decimal: Literal[".", ","] | None = None,
    date_order: Literal["dmy", "mdy"] | None = None,
    force: bool = False,
    module: Module = None,
) -> None:
    """Print the answer for each raw record, in order, as CSV.

    Args:
        model: A model file that train wrote.
        data: The records.
        keep: A column to print beside the risk, such as a key. Repeat it for several.
        decimal: The records' decimal mark; by default the model's.
        date_order: Their order of day and month; by default the model's.
        force: Score records even if they seem to be coded differently from training.
    """
    keep = keep or []
    table = cohortveil.predict(**locals())
    from cohortveil.jobs.predict import as_csv

    _print_file(as_csv(table))


@app.command(sort_key=6.5)
def evaluate(
    study: StudyFile,
    /,
    *,
    model: Path,
    by: list[str] | None = None,
    data: Data = None,
    out: Out = Path("out/evaluate"),
    force: bool = False,
    module: Module = None,
) -> int:
    """Measure a saved model's accuracy and calibration on other records.

    Args:
        model: A model file that train wrote.
        by: A column whose groups are measured too. Repeat it for several.
        force: Score records even if they seem to be coded differently from training.
    """
    return _report(cohortveil.evaluate, **locals())


@app.command(sort_key=7)
def audit(
    study: StudyFile,
    /,
    *,
    member: str,
    model: Path | None = None,
    score: str | None = None,
    module: Module = None,
    data: Data = None,
    out: Out = Path("out/audit"),
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> int:
    """Audit a model that was trained elsewhere.

    Args:
        member: The column that says whether the model was trained on a record.
        model: A skops, ONNX, XGBoost JSON or cohortveil model file.
        score: The column of predicted risks, if there is no model file.
    """
    return _report(cohortveil.audit, **locals())


@app.command(sort_key=8)
def run(
    study: StudyFile,
    /,
    *,
    data: Data = None,
    out: Out = Path("out/run"),
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> int:
    """Try every strategy with every model, under every attack."""
    return _report(cohortveil.run, **locals())


@app.command(sort_key=9)
def budget(
    *,
    records: int | None = None,
    batch_size: int | None = None,
    epochs: int | None = None,
    noise: float | None = None,
    epsilon: float | None = None,
    membership_auroc: float | None = None,
    membership_tpr: float | None = None,
    delta: float | None = None,
    accountant: Literal["pld", "rdp"] = "pld",
    orders: str | None = None,
    as_json: Annotated[bool, Parameter(name="--json")] = False,
) -> None:
    """Find epsilon, noise and the best possible attack, from any one of them.

    Args:
        records: The count of the protected unit: patients, or records where unit = "record".
        batch_size: The expected count of that unit in a batch; by default everyone.
        epochs: Passes over the data.
        noise: The noise multiplier.
        epsilon: The epsilon to reach.
        membership_auroc: The highest AUROC that any membership attack may have.
        membership_tpr: The largest share of members that any may find at 1% false alarms.
        delta: By default the smaller of 1e-5 and 1 / (10 x records).
        accountant: Privacy loss distributions, or the looser Renyi bound.
        orders: The Renyi orders, separated by commas.
        as_json: Print JSON.
    """
    try:
        numbers = [float(order) for order in orders.split(",")] if orders else None
    except ValueError:
        raise InputError("--orders takes numbers separated by commas, such as 2,4,8.") from None
    answer = cohortveil.budget(
        records, batch_size, epochs,
        noise=noise, epsilon=epsilon, delta=delta, accountant=accountant, orders=numbers,
        membership_auroc=membership_auroc, membership_tpr=membership_tpr,
    )  # fmt: skip
    if answer.warning:
        print(f"Warning: {answer.warning}", file=sys.stderr)
    if as_json:
        print(json.dumps(asdict(answer)))
    else:
        print(f"epsilon {answer.epsilon:.5g}\nnoise {answer.noise:.5g}\nsteps {answer.steps}")
        print(f"delta {answer.delta:g}\nauroc_bound {answer.auroc_bound:.4f}")
        print(f"tpr_bound {answer.tpr_bound:.4f}\nadvantage_bound {answer.advantage_bound:.4f}")


def _print_file(text: str) -> None:
    """In UTF-8, whatever the console uses."""
    try:
        sys.stdout.buffer.write(text.encode())
        sys.stdout.buffer.flush()
    except OSError as error:
        # Python would try the same bytes again as it exits, and report that with another status.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        error.filename = "standard output"
        raise


def _report(job: Callable[..., "Results"], out: Path, **arguments: Any) -> int:
    from cohortveil.report.terminal import print_summary, progress_bars

    with progress_bars() as progress:
        results = job(out=out, progress=progress, **arguments)
    print_summary(results.document, out)
    return LIMIT_EXCEEDED if results.exceeded else 0


def main(arguments: Sequence[str] | None = None) -> int:
    # A polite kill then cleans up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with warnings.catch_warnings(action="always", category=InputWarning):
            warnings.showwarning = partial(_show_warning, warnings.showwarning)
            return app(arguments, exit_on_error=False) or 0
    except CycloptsError:
        return BAD_INPUT
    except InputError as error:
        return _stop(f"Error: {error}", BAD_INPUT)
    except KeyboardInterrupt as interruption:
        kept = getattr(interruption, "__notes__", ["Nothing was written."])
        return _stop(printable(" ".join(["Interrupted.", *kept])), INTERRUPTED)
    except OSError as error:
        file = f"{printable(str(error.filename))}: " if error.filename else ""
        return _stop(f"Error: {file}{error.strerror or type(error).__name__}.", FAILED)
    except Exception as error:
        # Another library's message may quote a patient's values, so only the place is shown.
        lines = "".join(traceback.format_exception(error)).splitlines(keepends=True)
        place = "".join(line for line in lines if line.startswith('  File "'))
        return _stop(f"{place}Internal error: {type(error).__name__}. Please report it.", FAILED)


def _show_warning(otherwise: Callable[..., None], message: Any, *details: Any) -> None:
    if isinstance(message, InputWarning):
        print(f"Warning: {printable(str(message))}", file=sys.stderr)
    else:
        otherwise(message, *details)


def _stop(message: str, status: int) -> int:
    print(message, file=sys.stderr)
    return status
