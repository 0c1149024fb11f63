"""The answer to a review board's first question: can a patient be picked out?"""

from collections.abc import Sequence
from dataclasses import dataclass

from cohortveil.deid.risk.rows import ANALYSIS
from cohortveil.findings import Verdict, VerdictOutcome


@dataclass(frozen=True)
class Exposure:
    """The figures that the verdict rests on. All count patients, whatever the study's unit."""

    quasi: Sequence[str]
    columns: int
    patients: int
    smallest_class: int
    alone_in_class: int
    singled_out: int
    """By all released columns, and in a linked release by all of a patient's records together."""
    by_history: int
    """In a linked release, by the quasi-identifiers of all of a patient's records. Otherwise 0."""


def verdict(exposure: Exposure, threshold: float) -> Verdict:
    """`not_detected` needs both k and nobody singled out, since k covers only some columns."""
    outcome: VerdictOutcome = "not_detected"
    if 1 / exposure.smallest_class > threshold:
        outcome = "exposed"
    elif exposure.singled_out or not exposure.quasi:
        outcome = "undetermined"
    return Verdict(ANALYSIS, outcome, f"{_about_k(exposure)}; {_about_all_columns(exposure)}.")


def _about_k(exposure: Exposure) -> str:
    if not exposure.quasi:
        return "No column is declared a quasi-identifier, so k covers nothing"
    *others, last = exposure.quasi
    columns = f"{', '.join(others)} and {last}" if others else last
    if exposure.alone_in_class:
        sentence = f"Knowing {columns} singles out {_patients(exposure, exposure.alone_in_class)}"
    else:
        sentence = f"At least {exposure.smallest_class:,} patients share each value of {columns}"
    if exposure.by_history:
        sentence += f", and their linked histories single out {exposure.by_history:,}"
    return sentence


def _about_all_columns(exposure: Exposure) -> str:
    columns = f"all {exposure.columns} columns" if exposure.columns > 1 else "the only column"
    return f"knowing {columns} singles out {_patients(exposure, exposure.singled_out)}"


def _patients(exposure: Exposure, count: int) -> str:
    return f"{count:,} of {exposure.patients:,} patients"
