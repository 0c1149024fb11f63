"""`synthesize`: a synthetic table to hand out, entered in the ledger and set beside its source."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from threadpoolctl import threadpool_limits

from cohortveil.data.engine.files import SHEET_ROWS
from cohortveil.data.schema import Column
from cohortveil.data.spelling import header_key
from cohortveil.errors import InputError
from cohortveil.fidelity.measure import measure_fidelity
from cohortveil.findings import Findings, Measure
from cohortveil.jobs.assess.proof import with_ledger_totals
from cohortveil.jobs.deciding.products import PrivateProduct
from cohortveil.jobs.execution.context import JobInput, JobOutput
from cohortveil.jobs.private.likeness import measure_likeness, spelled_alike, usefulness
from cohortveil.jobs.private.membership import check_membership
from cohortveil.jobs.private.spending import Spending
from cohortveil.outcomes.binary import TwoSided
from cohortveil.privacy.ledger import Ledger
from cohortveil.report.private.recipient import synthetic_page
from cohortveil.settings import TableFormat
from cohortveil.study.file import Study
from cohortveil.synthesis.columns.outcome import with_declared_flag
from cohortveil.synthesis.settings import MOST_ROWS
from cohortveil.synthesis.table.export import table_writer, typed_rows
from cohortveil.synthesis.table.plan import SynthesisPlan, plan_synthesis


def with_outcome_column(study: Study) -> Study:
    """So that a synthetic table has the outcome's own labels: not just 0 and 1, and no others."""
    columns = dict(study.columns)
    if isinstance(study.outcome, TwoSided) and not _has_outcome_column(study):
        columns[study.outcome.column] = Column(role="sensitive")
    own = study.outcome.columns if study.outcome else {}
    classes = {header_key(name): it.values for name, it in own.items() if it}
    for name, column in study.columns.items():
        if (listed := classes.get(header_key(name))) and column.type == "category":
            columns[name] = column.model_copy(update={"values": listed})
    return study.model_copy(update={"columns": columns})


def check_rows(rows: int | None, format: TableFormat) -> None:
    if rows is not None and not (isinstance(rows, int) and 1 <= rows <= _most_rows(format)):
        raise InputError(f"rows must be from 1 to {_most_rows(format):,} in the {format} format.")


def synthesize_table(
    job: JobInput, rows: int | None, format: TableFormat, ledger: Path | None
) -> JobOutput:
    study, book = job.study, Ledger(ledger) if ledger else None
    delta = book.read().delta if book else None
    plan = plan_synthesis(job.cohort, study.synthesis, study.study.unit, delta)
    spending = _spending(job, plan)
    findings, passed = spending.entered(book)
    if not passed:
        return JobOutput(with_ledger_totals(findings, book), spending.notes(False))
    # On matrices this small, threads only wait for each other.
    with threadpool_limits(1, "blas"):
        job.workers.progress("Synthesizing", 0, 1)
        with job.meter.stage("synthesis"):
            table = plan.synthesize(rows, _most_rows(format))
        job.workers.progress("Synthesizing", 1, 1)
        with job.meter.stage("membership"):
            attacks, disproof = check_membership(study, plan, spending.proof)
        if disproof:
            findings = Findings.merged([spending.decided(disproof)[0], attacks])
            return JobOutput(with_ledger_totals(findings, book), spending.notes(False))
        with job.meter.stage("fidelity"):
            real = spelled_alike(plan.cohort, table.cohort)
            likeness = measure_likeness(real, table, study.study.seed)
            # A synthetic row stands for a record.
            fidelity = measure_fidelity(real, table.cohort, "record")
    findings = Findings.merged([findings, attacks, likeness, usefulness(likeness), fidelity])
    page = synthetic_page(table, plan.guarantee, study.study.synthetic)
    source = study.data.model_copy(
        update={"delimiter": job.cohort.delimiter or study.data.delimiter}
    )
    writers = {
        f"synthetic.{format}": table_writer(table, source, format),
        "recipient.html": lambda file: file.write(page.encode()),
    }
    findings = with_ledger_totals(findings, book)
    return JobOutput(findings, spending.notes(True), writers, partial(typed_rows, table))


def rehearse_synthesis(job: JobInput) -> Findings:
    """For `run`: the decision and the cost of a table that is seeded, and so is never written."""
    study, cohort = job.study, job.cohort
    if not _has_outcome_column(study):
        cohort = with_declared_flag(cohort)
    plan = plan_synthesis(cohort, study.synthesis, study.study.unit, None, study.study.seed)
    # Nobody asked `run` for this table, so it fails no command.
    decisions = tuple(
        replace(it, gates=False) for it in _spending(job, plan).decided()[0].decisions
    )
    if plan.refusal:
        return Findings(decisions=decisions)
    with job.meter.stage("synthesis"), threadpool_limits(1, "blas"):
        table = plan.synthesize(most_rows=1_000_000)
        likeness = measure_likeness(
            spelled_alike(plan.cohort, table.cohort), table, study.study.seed
        )
    spent = Measure(
        "synthesis", "planned_epsilon", plan.guarantee.epsilon, unit=plan.guarantee.unit
    )
    summary = (it for it in likeness.measures if it.group == "all")
    return Findings((spent, *summary, *usefulness(likeness).measures), decisions=decisions)


def _spending(job: JobInput, plan: SynthesisPlan) -> Spending:
    product = PrivateProduct("synthetic", job.study.study.unit)
    return Spending.of(product, plan, job.cohort, job.study.policy, ("synthesis",))


def _has_outcome_column(study: Study) -> bool:
    names = set(map(header_key, study.columns))
    return study.outcome is not None and header_key(study.outcome.column) in names


def _most_rows(format: TableFormat) -> int:
    return SHEET_ROWS if format == "xlsx" else MOST_ROWS
