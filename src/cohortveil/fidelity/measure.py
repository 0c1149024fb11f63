"""The entry point: Table 1, the outcome's regression and the worst loss."""

from dataclasses import replace

from cohortveil.data.cohort import Cohort
from cohortveil.fidelity.characteristics import Characteristic, total_rows
from cohortveil.fidelity.comparison import Comparison, Pairing
from cohortveil.fidelity.losses import loss_rows
from cohortveil.fidelity.regression.overlap import regression
from cohortveil.fidelity.rows import ANALYSIS
from cohortveil.findings import Findings
from cohortveil.settings import Unit

__all__ = ["Pairing", "detailed_for", "measure_fidelity"]
_SUMMARY = ("worst_loss", "mean_overlap", "worst_overlap")


def measure_fidelity(
    before: Cohort, after: Cohort, unit: Unit, pairing: Pairing | None = None
) -> Findings:
    """Compare the columns that both tables have. Either may be on Polars or on Spark.

    A release needs its `pairing`, or subtracting its figures from the source's could describe a
    few patients. Without one, `after` is taken to hold no real patient, as a synthetic table does.
    """
    comparison = Comparison.of(before, after, unit, pairing)
    table = [Characteristic.of(comparison, name) for name in comparison.columns]
    fitted = regression(comparison)
    rows = (
        *loss_rows(comparison, table, fitted),
        *total_rows(comparison),
        *(row for characteristic in table for row in characteristic.rows()),
        *fitted.rows(),
    )
    return Findings(tuple(replace(row, unit=unit) for row in rows))


def detailed_for(strategy: str | None, findings: Findings) -> Findings:
    """Other strategies keep only a summary, since two alike could be subtracted line by line."""
    rows = (
        row
        for row in findings.measures
        if row.analysis != ANALYSIS or row.strategy == strategy or row.metric in _SUMMARY
    )
    return replace(findings, measures=tuple(rows))
