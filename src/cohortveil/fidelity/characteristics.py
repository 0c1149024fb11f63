"""Table 1: the patients' characteristics before and after."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cohortveil.fidelity.alignment import FIRST_NAMED, HIDDEN
from cohortveil.fidelity.comparison import Comparison
from cohortveil.fidelity.means import MeanLine, mean_line
from cohortveil.fidelity.rows import row
from cohortveil.fidelity.severity import GroupLosses, group_losses, hidden_share
from cohortveil.fidelity.shares import METHOD, Line, share_lines
from cohortveil.fidelity.sides import Both
from cohortveil.findings import Measure


@dataclass(frozen=True, eq=False)
class Characteristic:
    """What Table 1 shows of one column."""

    name: str
    mean: MeanLine | None
    lines: list[Line]
    labels: Both[int] | None
    """How many different ones the column has, if it was generalized."""
    unlisted: int
    """The values that have patients, but no line."""
    losses: GroupLosses

    @classmethod
    def of(cls, comparison: Comparison, name: str) -> "Characteristic":
        column, losses = comparison.columns[name], group_losses(comparison, name)
        mean, lines = mean_line(comparison, name), share_lines(comparison, name, losses)
        labels = None
        if column.is_coarser and hidden_share(comparison, name) < 1:
            used = zip(comparison.sides, column.groups, strict=True)
            labels = Both(
                *(int(np.count_nonzero(it.weights[name][of > HIDDEN])) for it, of in used)
            )
        has_patients = comparison.cells[name].patients.before > 0
        has_patients[[line.group for line in lines]] = False
        is_listed_by_value = column.numbers is None and not column.is_outcome
        unlisted = int(has_patients[FIRST_NAMED:].sum()) if is_listed_by_value else 0
        return cls(name, mean, lines, labels, unlisted, losses)

    def rows(self) -> Iterator[Measure]:
        if self.mean:
            yield from self.mean.rows()
        for line in self.lines:
            yield from line.rows()
        if self.unlisted:
            yield row("count_before", self.unlisted, METHOD, column=self.name, line="unlisted")
        elif not (self.mean or self.lines):
            yield row("count_before", None, METHOD, column=self.name, line="withheld")
        if self.labels:
            yield from _counts(self.labels, column=self.name, line="labels")


def total_rows(comparison: Comparison) -> Iterator[Measure]:
    facts = {"paired": comparison.is_paired, "ignores_removal": comparison.ignores_removal}
    for line, totals in (("patients", comparison.patients), ("records", comparison.records)):
        yield from _counts(totals, line=line, **facts)
        if comparison.is_paired and (lost := totals.before - totals.after):
            yield row("lost_share", lost / totals.before, METHOD, line=line, lost=lost)


def _counts(counts: Both[int], **details: object) -> Iterator[Measure]:
    yield row("count_before", counts.before, METHOD, **details)
    yield row("count_after", counts.after, METHOD, **details)
