"""The jobs on the table alone: `risk` and `deidentify`."""

from collections.abc import Iterator
from pathlib import Path

from cohortveil.deid.export.dictionary import data_dictionary
from cohortveil.deid.export.writing import FinalRows
from cohortveil.deid.release import Release, apply_strategy
from cohortveil.deid.risk.measures import measure_release, measure_source
from cohortveil.errors import InputError
from cohortveil.findings import SOURCE, Findings
from cohortveil.jobs.choice import choose
from cohortveil.jobs.execution.context import JobInput, JobOutput
from cohortveil.jobs.gate import all_met, gate
from cohortveil.settings import TableFormat


def assess_risk(job: JobInput) -> JobOutput:
    parts = [measure_as_it_is(job)]
    reusable: dict[str, str] = {}
    for name, release, findings in each_release(job):
        parts.append(findings)
        reusable |= reusable_levels(name, release)
    findings = Findings.merged(parts)
    limits = job.study.limits
    findings = Findings.merged([gate(findings, limits), choose(findings, limits)])
    return JobOutput(findings, {"reusable": reusable})


def release_table(job: JobInput, name: str, format: TableFormat, out: Path | None) -> JobOutput:
    job.workers.progress("De-identifying", 0, 1)
    release, findings = _release(job, name)
    findings = gate(findings, job.study.limits)
    job.workers.progress("De-identifying", 1, 1)
    notes = {
        "strategy": name,
        "dictionary": data_dictionary(release),
        "reusable": reusable_levels(name, release),
    }
    if not all_met(findings):
        return JobOutput(findings, notes)
    with job.meter.stage("recount"):
        rows = FinalRows.of(release)
        writers = {} if out is None else {f"released.{format}": rows.writer(format, out)}
    return JobOutput(findings, notes, writers, table=rows.frame)


def measure_as_it_is(job: JobInput) -> Findings:
    study = job.study
    with job.meter.stage("risk"):
        findings = measure_source(job.cohort, study.risk, study.study.unit, study.data)
    return findings.about(SOURCE)


def each_release(job: JobInput) -> Iterator[tuple[str, Release, Findings]]:
    names = job.study.all_strategies
    job.workers.progress("De-identifying", 0, len(names))
    for done, name in enumerate(names, 1):
        yield name, *_release(job, name)
        job.workers.progress("De-identifying", done, len(names))


def reusable_levels(name: str, release: Release) -> dict[str, str]:
    """What a search chose, as TOML to paste into the study file."""
    return {name: release.reusable.as_toml(name)} if release.strategy.search else {}


def _release(job: JobInput, name: str) -> tuple[Release, Findings]:
    study, cohort, unit = job.study, job.cohort, job.study.study.unit
    try:
        with job.meter.stage("deidentification"):
            release = apply_strategy(cohort, study.all_strategies[name], unit)
    except InputError as error:
        raise InputError(f"Strategy '{name}': {error}") from None
    with job.meter.stage("risk"):
        findings = measure_release(cohort, release, study.risk, unit, study.data)
    return release, findings.about(name)
