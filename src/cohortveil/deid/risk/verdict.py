"""The answer to a review board's first question: can a patient be picked out?"""

from collections.abc import Sequence
from dataclasses import dataclass

from cohortveil.findings import Verdict, VerdictOutcome


@dataclass(frozen=True)
class SinglingOut:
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


def verdict(facts: SinglingOut, threshold: float) -> Verdict:
    """`not_detected` needs both k and nobody singled out, since k covers only some columns."""
    outcome: VerdictOutcome = "undetermined"
    if 1 / facts.smallest_class > threshold:
        outcome, reason = "exposed", "small_class"
    elif facts.singled_out or not facts.quasi:
        reason = "other_columns" if facts.quasi else "no_quasi_identifier"
    else:
        outcome, reason = "not_detected", "nobody_singled_out"
    return Verdict("reidentification", outcome, "count", reason, vars(facts))
