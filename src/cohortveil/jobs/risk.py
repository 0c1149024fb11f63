"""`risk`: the table as it is, and under each strategy."""

from collections.abc import Callable

from cohortveil.deid.release import Release
from cohortveil.deid.risk.measures import measure_source
from cohortveil.findings import SOURCE, Findings
from cohortveil.jobs.choice import with_choice
from cohortveil.jobs.deidentify import measured_release, reusable_levels
from cohortveil.jobs.execution.context import JobInput, JobOutput
from cohortveil.jobs.gate import TableProduct, gate


def assess_risk(job: JobInput) -> JobOutput:
    tables, limits = measure_tables(job, lambda name, release: None), job.study.limits
    products = list(map(TableProduct, job.study.all_strategies))
    findings, _ = gate(products, tables.findings, limits)
    return JobOutput(with_choice(products, findings, limits), tables.notes)


def measure_tables(job: JobInput, use: Callable[[str, Release], object]) -> JobOutput:
    """Each release goes to `use`, so that only those which are needed stay in memory."""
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
    return JobOutput(Findings.merged(parts), {"reusable": reusable})
