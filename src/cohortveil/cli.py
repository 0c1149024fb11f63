"""The command line: arguments only. Each command is one call into the Python API."""

import json
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import App, CycloptsError, Parameter

import cohortveil
from cohortveil.errors import InputError

if TYPE_CHECKING:
    from cohortveil.results import Results

FAILED, BAD_INPUT, LIMIT_EXCEEDED, INTERRUPTED = 1, 2, 3, 130

app = App(
    name="cohortveil",
    help="De-identify health records, train private models, attack both and report what leaks.",
    help_format="plaintext",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)

StudyFile = Annotated[Path, Parameter(help="The study file.")]
Data = Annotated[Path | None, Parameter(help="Records to use in place of the study's own.")]
Out = Annotated[Path, Parameter(help="The folder for the report and other output.")]
Strategy = Annotated[str | None, Parameter(help="The strategy's name; by default the last.")]
Engine = Annotated[Literal["polars", "spark"], Parameter(help="What holds the records.")]
Workers = Annotated[int | None, Parameter(help="Processes; by default one a core, up to 8.")]
Scheduler = Annotated[str | None, Parameter(help="The address of a Dask scheduler to train on.")]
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
    encoding: str = "utf-8",
    member: str | None = None,
) -> None:
    """Print a draft study file for a person to review.

    Args:
        data: The extract.
        outcome: The column that models should predict.
        positive: An outcome value that counts as positive. Repeat it for several.
        encoding: The text encoding, such as cp949.
        member: The file in a zip, or the sheet in a workbook.
    """
    draft = cohortveil.init(data, outcome, positive, encoding, member)
    sys.stdout.buffer.write(draft.encode())  # a study file is UTF-8, whatever the console uses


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


@app.command(sort_key=5)
def train(
    study: StudyFile,
    /,
    *,
    model: str | None = None,
    strategy: Strategy = None,
    data: Data = None,
    out: Out = Path("out/train"),
    ledger: Path | None = None,
    onnx: bool = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> int:
    """Train a model to hand out, and audit it.

    Args:
        model: The model's name; by default the last.
        ledger: The record of privacy spent; by default beside the study file.
        onnx: Also write the model as ONNX.
    """
    return _report(cohortveil.train, **locals())


@app.command(sort_key=6)
def predict(model: Path, data: Path, /, *, module: Module = None) -> None:
    """Print the risk of each raw record, in order, as CSV.

    Args:
        model: A model file that train wrote.
        data: The records.
    """
    import polars as pl

    risks = cohortveil.predict(model, data, module=module)
    sys.stdout.write(pl.DataFrame({"risk": risks}).write_csv())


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
    records: int,
    batch_size: int,
    epochs: int,
    noise: float | None = None,
    epsilon: float | None = None,
    delta: float | None = None,
    accountant: Literal["pld", "rdp"] = "pld",
    orders: str | None = None,
    as_json: Annotated[bool, Parameter(name="--json")] = False,
) -> None:
    """Find DP-SGD's epsilon from its noise, or its noise from an epsilon.

    Args:
        records: The count of the protected unit: patients, or records where unit = "record".
        batch_size: The expected count of that unit in a batch.
        epochs: Passes over the data.
        noise: The noise multiplier.
        epsilon: The epsilon to reach.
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
    )  # fmt: skip
    if answer.warning:
        print(f"Warning: {answer.warning}", file=sys.stderr)
    if as_json:
        print(json.dumps(asdict(answer)))
    else:
        print(f"epsilon {answer.epsilon:.5g}\nnoise {answer.noise:.5g}\nsteps {answer.steps}")
        print(f"delta {answer.delta:g}")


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
        return app(arguments, exit_on_error=False) or 0
    except CycloptsError:
        return BAD_INPUT
    except InputError as error:
        return _stop(f"Error: {error}", BAD_INPUT)
    except KeyboardInterrupt:
        return _stop("Interrupted.", INTERRUPTED)
    except OSError as error:
        return _stop(f"Error: {error.strerror or type(error).__name__}.", FAILED)
    except Exception as error:
        # Another library's message may quote a patient's values, so only the place is shown.
        lines = "".join(traceback.format_exception(error)).splitlines(keepends=True)
        place = "".join(line for line in lines if line.startswith('  File "'))
        return _stop(f"{place}Internal error: {type(error).__name__}. Please report it.", FAILED)


def _stop(message: str, status: int) -> int:
    print(message, file=sys.stderr)
    return status
