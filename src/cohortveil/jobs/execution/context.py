"""A study with its data read in: where every job starts, and what it ends with."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from cohortveil.data.cohort import Cohort
from cohortveil.data.engine import engine_of, fetched
from cohortveil.data.inputs import input_files
from cohortveil.data.load import load_cohort
from cohortveil.data.read.extract import as_path, open_extract
from cohortveil.data.read.table import LINE
from cohortveil.errors import InputError
from cohortveil.findings import Findings
from cohortveil.jobs.execution.cost import Meter
from cohortveil.jobs.execution.workers import Workers
from cohortveil.output import Writer
from cohortveil.study.file import Study

if TYPE_CHECKING:
    from cohortveil.learn.model import Model


@dataclass(frozen=True)
class JobInput:
    study: Study
    data: Any
    """The path or frame that the user gave in place of the study's own, or None."""
    cohort: Cohort
    meter: Meter
    workers: Workers

    def in_fixed_order(self) -> "JobInput":
        """A database or a cluster may give its rows in another order each time it is read."""
        study, data = self.study, self.data
        if engine_of(data) != "spark" and (data is not None or not study.data.query):
            return self
        data = fetched(open_extract(study.data, None, data).frame).select(pl.exclude(f"^{LINE}.*$"))
        study = study.model_copy(update={"data": study.data.model_copy(update={"join": ()})})
        cohort = load_cohort(study.data, study.columns, study.outcome, data)
        return replace(self, study=study, data=data, cohort=cohort)


@dataclass(frozen=True)
class JobOutput:
    findings: Findings
    notes: Mapping[str, Any] = field(default_factory=dict)
    """What the job adds to the provenance."""
    writers: Mapping[str, Writer] = field(default_factory=dict)
    table: Callable[[], Any] | None = None
    model: "Model | None" = None
    counts: Mapping[str, Any] | None = None


def read_input(
    study: Study,
    data: Any,
    workers: Workers,
    engine: Any = "polars",
    private: bool = False,
    verbatim: bool = False,
) -> JobInput:
    """For a `private` product, only the study says how cells are read."""
    meter = Meter()
    workers.progress("Reading", 0, 1)
    with meter.stage("reading"), _advising_on_synthetic(study, data):
        cohort = load_cohort(
            study.data,
            study.columns,
            study.outcome,
            data,
            engine,
            private=private,
            verbatim=verbatim,
        )
    workers.progress("Reading", 1, 1)
    return JobInput(study, data, replace(cohort, synthetic=study.study.synthetic), meter, workers)


@contextmanager
def _advising_on_synthetic(study: Study, data: Any) -> Iterator[None]:
    """Only a person may say that each row is a patient, since a name proves nothing of a file."""
    try:
        yield
    except InputError as error:
        path = study.data.path if data is None else as_path(data)
        absent = [f"[data] {key}" for key in ("patient", "join") if getattr(study.data, key)]
        for name, column in study.columns.items():
            absent += [f"the column '{name}'"] * (column.role == "identifier")
            absent += [f"`born` and `at` of '{name}'"] * bool(column.born)
        if not (path and path.stem == "synthetic" and absent and "no column" in str(error)):
            raise
        raise InputError(
            f"{error}\nA table from `synthesize` has no ids, and each row stands alone. If this is "
            f"one, use a copy of the study without: {', '.join(absent)}."
        ) from None


def study_inputs(study: Study, data: Any) -> tuple[Path, ...]:
    """Every file that the study names, none of which any output may replace."""
    return (
        *([study.path] if study.path else []),
        *input_files(study.data, study.columns, data),
        *study.risk.files,
        *(path for strategy in study.strategies.values() for path in strategy.files),
    )
