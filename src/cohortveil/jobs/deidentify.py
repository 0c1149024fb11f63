"""`deidentify`: one strategy's table, if it passes the gate."""

from pathlib import Path

from cohortveil.deid.applying import apply_strategy
from cohortveil.deid.export.dictionary import data_dictionary
from cohortveil.deid.export.writing import FinalRows
from cohortveil.deid.release import Release
from cohortveil.deid.risk.measures import measure_release
from cohortveil.errors import InputError
from cohortveil.findings import Findings
from cohortveil.jobs.execution.context import JobInput, JobOutput
from cohortveil.jobs.gate import TableProduct, gate
from cohortveil.settings import TableFormat


def release_table(job: JobInput, name: str, format: TableFormat, out: Path | None) -> JobOutput:
    job.workers.progress("De-identifying", 0, 1)
    release, findings = measured_release(job, name)
    findings, passed = gate([TableProduct(name)], findings, job.study.limits)
    job.workers.progress("De-identifying", 1, 1)
    notes = {
        "strategy": name,
        "dictionary": data_dictionary(release),
        "reusable": reusable_levels(name, release),
    }
    if not passed:
        return JobOutput(findings, notes)
    with job.meter.stage("recount"):
        rows = FinalRows.of(release)
        writers = {} if out is None else {f"released.{format}": rows.writer(format, out)}
    return JobOutput(findings, notes, writers, table=rows.frame)


def reusable_levels(name: str, release: Release) -> dict[str, str]:
    """What a search chose, as TOML to paste into the study file."""
    return {name: release.reusable.as_toml(name)} if release.strategy.search else {}


def measured_release(job: JobInput, name: str) -> tuple[Release, Findings]:
    study, cohort, unit = job.study, job.cohort, job.study.study.unit
    try:
        with job.meter.stage("deidentification"):
            release = apply_strategy(cohort, study.all_strategies[name], unit)
    except InputError as error:
        raise InputError(f"Strategy '{name}': {error}") from None
    with job.meter.stage("risk"):
        findings = measure_release(cohort, release, study.risk, unit, study.data)
    return release, findings.about(name)
