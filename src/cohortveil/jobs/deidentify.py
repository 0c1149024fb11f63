"""The jobs on the table alone: `risk` and `deidentify`."""

from collections.abc import Iterator
from pathlib import Path

from cohortveil.deid.export.dictionary import data_dictionary
from cohortveil.deid.export.writing import FinalRows, Format
from cohortveil.deid.release import Release, apply_strategy
from cohortveil.deid.risk.measures import measure_release, measure_source
from cohortveil.errors import InputError
from cohortveil.findings import SOURCE, Findings
from cohortveil.jobs.choice import choose
from cohortveil.jobs.execution.context import Extract, JobOutput
from cohortveil.jobs.gate import all_met, gate


def assess_risk(extract: Extract) -> JobOutput:
    parts = [measure_as_it_is(extract)]
    reusable: dict[str, str] = {}
    for name, release, findings in each_release(extract):
        parts.append(findings)
        reusable |= reusable_levels(name, release)
    findings = Findings.merged(parts)
    limits = extract.study.limits
    findings = Findings.merged([gate(findings, limits), choose(findings, limits)])
    return JobOutput(findings, {"reusable": reusable})


def release_table(extract: Extract, name: str, format: Format, out: Path | None) -> JobOutput:
    extract.workers.progress("De-identifying", 0, 1)
    release, findings = _release(extract, name)
    findings = gate(findings, extract.study.limits)
    extract.workers.progress("De-identifying", 1, 1)
    notes = {
        "strategy": name,
        "dictionary": data_dictionary(release),
        "reusable": reusable_levels(name, release),
    }
    if not all_met(findings):
        return JobOutput(findings, notes)
    with extract.meter.stage("recount"):
        rows = FinalRows.of(release)
        writers = {} if out is None else {f"released.{format}": rows.writer(format, out)}
    return JobOutput(findings, notes, writers, table=rows.frame)


def measure_as_it_is(extract: Extract) -> Findings:
    study = extract.study
    with extract.meter.stage("risk"):
        findings = measure_source(extract.cohort, study.risk, study.study.unit, study.data)
    return findings.about(SOURCE)


def each_release(extract: Extract) -> Iterator[tuple[str, Release, Findings]]:
    names = extract.study.all_strategies
    extract.workers.progress("De-identifying", 0, len(names))
    for done, name in enumerate(names, 1):
        yield name, *_release(extract, name)
        extract.workers.progress("De-identifying", done, len(names))


def reusable_levels(name: str, release: Release) -> dict[str, str]:
    """What a search chose, as TOML to paste into the study file."""
    return {name: release.reusable.as_toml(name)} if release.strategy.search else {}


def _release(extract: Extract, name: str) -> tuple[Release, Findings]:
    study, cohort, unit = extract.study, extract.cohort, extract.study.study.unit
    try:
        with extract.meter.stage("deidentification"):
            release = apply_strategy(cohort, study.all_strategies[name], unit)
    except InputError as error:
        raise InputError(f"Strategy '{name}': {error}") from None
    with extract.meter.stage("risk"):
        findings = measure_release(cohort, release, study.risk, unit, study.data)
    return release, findings.about(name)
