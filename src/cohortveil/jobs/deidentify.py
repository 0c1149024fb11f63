"""`deidentify`: one strategy's table, if it passes the gate."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from cohortveil.deid.applying import apply_strategy
from cohortveil.deid.classes import KEPT
from cohortveil.deid.export.dictionary import release_record
from cohortveil.deid.export.writing import FinalRows
from cohortveil.deid.release import Release
from cohortveil.deid.risk.measures import measure_release
from cohortveil.errors import InputError
from cohortveil.fidelity.measure import Pairing, measure_fidelity
from cohortveil.findings import Findings
from cohortveil.jobs.deciding.gate import gate, with_remedies
from cohortveil.jobs.deciding.products import TableProduct
from cohortveil.jobs.deciding.suggestions import better_local_search
from cohortveil.jobs.deciding.table_remedies import TableRemedy, with_public_figures
from cohortveil.jobs.execution.context import JobInput, JobOutput
from cohortveil.settings import TableFormat


def release_table(job: JobInput, name: str, format: TableFormat, out: Path | None) -> JobOutput:
    job.workers.progress("De-identifying", 0, 1)
    release, findings = measured_release(job, name)
    findings, passed = gate([TableProduct(name)], findings, job.study.policy)
    findings = with_table_remedies(job, release, findings)
    job.workers.progress("De-identifying", 1, 1)
    notes = {"strategy": name, "reusable": reusable_levels(name, release), "released": passed}
    notes |= release_record(release) | local_search_note(job, release)
    if not passed:
        nothing = (
            replace(it, value=0) if it.metric == "released_records" else it
            for it in findings.measures
        )
        return JobOutput(replace(findings, measures=tuple(nothing)), notes)
    with job.meter.stage("recount"):
        rows = FinalRows.of(release)
        writers = {} if out is None else {f"released.{format}": rows.writer(format, out)}
    return JobOutput(findings, notes, writers, table=rows.frame)


def with_table_remedies(job: JobInput, release: Release, findings: Findings) -> Findings:
    with job.meter.stage("remedies"):
        return with_remedies(
            findings, "table", lambda it: TableRemedy(job.study, release, it).found()
        )


def local_search_note(job: JobInput, release: Release) -> dict[str, Any]:
    with job.meter.stage("remedies"):
        return {"local_search": better_local_search(job.study, release)}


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
        findings = with_public_figures(findings, release, study.policy)
    with job.meter.stage("fidelity"):
        described = {it.group for it in findings.measures if it.method == "suppression"}
        pairing = Pairing(release.cohort, KEPT, described, release.strategy.keep_back)
        if release.cohort.fields:
            fidelity = measure_fidelity(release.before, release.released, unit, pairing)
            findings = Findings.merged([findings, fidelity])
    return release, findings.about(name)
