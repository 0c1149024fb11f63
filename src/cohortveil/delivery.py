"""What every job goes through: reading, the work, the results, and then all of its files."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from cohortveil.errors import InputError
from cohortveil.findings import Findings
from cohortveil.jobs.execution.context import JobInput, JobOutput, read_input, study_inputs
from cohortveil.jobs.execution.cost import measure_costs
from cohortveil.jobs.execution.provenance import provenance
from cohortveil.jobs.execution.workers import Workers
from cohortveil.output import Writer, check_destination, check_room, publish
from cohortveil.report.page import render_card, render_recipient
from cohortveil.report.words.english import worded, worded_notes
from cohortveil.results import Results
from cohortveil.settings import Engine, TableFormat
from cohortveil.study.file import Study
from cohortveil.synthesis.settings import COUNTS_FILE

if TYPE_CHECKING:
    pass

PathText = str | PathLike[str]

_REPORT_FILES = ("results.json", "report.html")
_RECIPIENT_PAGE = "recipient.html"
_USUAL_OUTPUT_BYTES = 2_000_000
_PRODUCTS = {
    "deidentify": tuple(f"released.{format}" for format in get_args(TableFormat)),
    "train": ("model.safetensors", "model.onnx"),
    "synthesize": tuple(f"synthetic.{format}" for format in get_args(TableFormat)),
    "count": (),  # named by the study
}


def carry_out(
    command: str,
    work: Callable[[JobInput], JobOutput],
    study: Study,
    data: Any,
    out: PathText | None,
    workers: Workers,
    engine: Engine = "polars",
    also_read: Sequence[Path] = (),
    private: bool = False,
    verbatim: bool = False,
) -> Results:
    folder, products = as_folder(out), _products(command, as_folder(out))
    products += tuple(map(COUNTS_FILE.format, study.counts)) if command == "count" else ()
    products = tuple(dict.fromkeys(products))
    products += (_RECIPIENT_PAGE,) if products else ()
    inputs = (*study_inputs(study, data), *also_read)
    if folder is not None:
        check_destination(folder, (*_REPORT_FILES, *products), inputs)
        _refuse_other_products(folder, command)
        if private:  # a full disk must not waste the budget
            check_room(folder, _USUAL_OUTPUT_BYTES)
    job = read_input(study, data, workers, engine, private, verbatim)
    output = work(job)
    findings = worded(Findings.merged([output.findings, measure_costs(job.meter.costs)]))
    pages = [_RECIPIENT_PAGE] if output.writers and _RECIPIENT_PAGE not in output.writers else []
    notes = (
        provenance(command, job)
        | worded_notes(dict(output.notes))
        | {"files": [*output.writers, *pages]}
    )
    made = output.model, output.table, output.counts
    results = Results(notes, findings.verdicts, findings.measures, findings.decisions, *made)
    if folder is not None:
        report = {"results.json": _text(results.to_json()), "report.html": _text(results.to_html())}
        handout = {
            name: _text((render_card if output.model else render_recipient)(results.document))
            for name in pages
        }
        _refuse_other_products(folder, command)  # one may have come while this job ran
        with telling_of_changes([folder / name for name in (*_REPORT_FILES, *products)]):
            publish(folder, report | dict(output.writers) | handout, inputs, outdated=products)
    return results


def _products(command: str, folder: Path | None) -> tuple[str, ...]:
    """The names that a command's products may have in this folder."""
    found = folder.glob(COUNTS_FILE.format("*")) if folder and command == "count" else ()
    return (*_PRODUCTS.get(command, ()), *(path.name for path in found))


def _text(content: str) -> Writer:
    return lambda file: file.write(content.encode())


def _refuse_other_products(folder: Path, command: str) -> None:
    """A report would pass for the verdict on whichever table or model lies beside it."""
    if not any((folder / name).exists() for name in _REPORT_FILES):
        return
    for other in _PRODUCTS:
        for name in _products(other, folder):
            if other != command and (folder / name).exists():
                raise InputError(
                    f"{folder} holds {name} and its report from `{other}`, which `{command}` "
                    "would replace with its own. Choose another folder with --out."
                )


@contextmanager
def telling_of_changes(paths: Sequence[Path]) -> Iterator[None]:
    """An interruption says which of these files were written before it."""

    def stamp(path: Path) -> tuple[int, int] | None:
        return (path.stat().st_ino, path.stat().st_mtime_ns) if path.exists() else None

    before = {path: stamp(path) for path in paths}
    try:
        yield
    except KeyboardInterrupt as interruption:
        for path in paths:
            if stamp(path) not in (before[path], None):
                interruption.add_note(f"{path} was written, and is kept.")
        raise


def as_folder(out: PathText | None) -> Path | None:
    return None if out is None else Path(out)
