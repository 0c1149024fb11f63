"""`risk`: the table as it is, and under each strategy."""

from collections.abc import Callable

from cohortveil.deid.release import Release
from cohortveil.deid.risk.measures import measure_source
from cohortveil.fidelity.measure import detailed_for
from cohortveil.findings import SOURCE, Findings
from cohortveil.jobs.deciding.choice import with_choice
from cohortveil.jobs.deciding.gate import gate
from cohortveil.jobs.deciding.products import TableProduct
from cohortveil.jobs.deidentify import (
    local_search_note,
    measured_release,
    reusable_levels,
    with_table_remedies,
)
from cohortveil.jobs.execution.context import JobInput, JobOutput


def assess_risk(job: JobInput) -> JobOutput:
    (tables, last), policy = measure_tables(job, lambda name, release: None), job.study.policy
    products = list(map(TableProduct, job.study.all_strategies))
    findings = with_table_remedies(job, last, gate(products, tables.findings, policy)[0])
    notes = {**tables.notes, **local_search_note(job, last)}
    return JobOutput(in_detail_for_choice(with_choice(products, findings, policy)), notes)


def in_detail_for_choice(findings: Findings) -> Findings:
    (choice,) = (it for it in findings.measures if it.analysis == "choice")
    return detailed_for(choice.strategy, findings)


def measure_tables(
    job: JobInput, use: Callable[[str, Release], object]
) -> tuple[JobOutput, Release]:
    """Each release goes to `use`, so that none but the last stays in memory without need."""
    study, reusable = job.study, dict[str, str]()
    with job.meter.stage("risk"):
        parts = [measure_source(job.cohort, study.risk, study.study.unit, study.data).about(SOURCE)]
    for done, name in enumerate(study.all_strategies):
        job.workers.progress("De-identifying", done, len(study.all_strategies))
        release, findings = measured_release(job, name)
        parts.append(findings)
        reusable |= reusable_levels(name, release)
        use(name, release)
    job.workers.progress("De-identifying", done + 1, done + 1)
    return JobOutput(Findings.merged(parts), {"reusable": reusable}), release
