"""`count`: tables of counts to hand out, entered in the ledger."""

from collections.abc import Iterator
from pathlib import Path

from cohortveil.findings import Findings, Measure
from cohortveil.jobs.assess.proof import with_ledger_totals
from cohortveil.jobs.deciding.products import PrivateProduct
from cohortveil.jobs.execution.context import JobInput, JobOutput
from cohortveil.jobs.private.spending import Spending
from cohortveil.privacy.ledger import Ledger
from cohortveil.report.private.recipient import counts_page
from cohortveil.synthesis.columns.outcome import with_declared_flag
from cohortveil.synthesis.counts.plan import plan_counts
from cohortveil.synthesis.counts.table import CountTable
from cohortveil.synthesis.settings import COUNTS_FILE
from cohortveil.synthesis.table.export import csv_writer

_LEAST_CLEAR_SHARE = 0.5
_MOST_SHORTFALL = 0.1
_LEAST_COVERAGE = 0.8


def count_tables(job: JobInput, ledger: Path | None) -> JobOutput:
    study, cohort, book = job.study, job.cohort, Ledger(ledger) if ledger else None
    if cohort.outcome and cohort.outcome not in study.columns:
        cohort = with_declared_flag(cohort)
    plan = plan_counts(cohort, study.counts, study.study.unit, book.read().delta if book else None)
    names = tuple(f'counts."{it}"' if not it.isascii() else f"counts.{it}" for it in study.counts)
    product = PrivateProduct("counts", study.study.unit)
    spending = Spending.of(product, plan, cohort, study.policy, names)
    findings, passed = spending.entered(book)
    findings = with_ledger_totals(findings, book)
    if not passed:
        return JobOutput(findings, spending.notes(False))
    job.workers.progress("Counting", 0, 1)
    with job.meter.stage("counting"):
        tables = plan.count()
        rows = tuple(
            row
            for name, table in tables.items()
            for row in _measures(name, table, *plan.tables[name].bias(table))
        )
    job.workers.progress("Counting", 1, 1)
    page = counts_page(tables, plan.guarantee, study.study.synthetic)
    writers = {COUNTS_FILE.format(name): csv_writer(it.cells) for name, it in tables.items()}
    writers["recipient.html"] = lambda file: file.write(page.encode())
    frames = {name: table.cells for name, table in tables.items()}
    findings = Findings.merged([findings, Findings(rows)])
    return JobOutput(findings, spending.notes(True), writers, counts=frames)


def _measures(name: str, table: CountTable, shortfall: float, coverage: float) -> Iterator[Measure]:
    figures = {
        "cells": table.cells.height,
        "error": table.deviation,
        "bound": table.cells_per_patient,
        "clear_share": table.clear_share,
        "shortfall": round(shortfall, 2),  # more digits could count a few patients
        "coverage": round(coverage * 20) / 20,
    }
    for metric, value in figures.items():
        if value is not None:
            yield Measure("counts", metric, value, details={"table": name})
    if shortfall > _MOST_SHORTFALL:
        facts = {"table": name, "reason": "bounded"}
        yield Measure("counts", "unfit", figures["shortfall"], details=facts)
    elif coverage < _LEAST_COVERAGE:
        facts = {"table": name, "reason": "uncovered"}
        yield Measure("counts", "unfit", figures["coverage"], details=facts)
    if table.clear_share < _LEAST_CLEAR_SHARE:
        facts = {"table": name, "reason": "noisy"}
        yield Measure("counts", "unfit", table.clear_share, details=facts)
