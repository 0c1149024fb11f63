"""Table 1's lines for groups: their share of the patients before and after, and who is lost."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from cohortveil.data.spelling import OTHER_LABEL
from cohortveil.fidelity.alignment import BLANK, FIRST_NAMED, HIDDEN, Aligned
from cohortveil.fidelity.comparison import Comparison
from cohortveil.fidelity.rows import Figure, row, standardized
from cohortveil.fidelity.severity import SERIOUS, GroupLosses, hidden_share
from cohortveil.fidelity.small_cells import FEW, Cells, listed, protected
from cohortveil.findings import Measure

METHOD = "characteristics"
_COMMONEST = 6
_MOST_LOST = 2
"""Besides a column's commonest values, those that lose most are listed."""


@dataclass(frozen=True)
class Line:
    group: int
    names: dict[str, Any]
    """The `column`, the kind of `line`, and for a value its `label`."""
    before: float
    after: Figure
    status: str | None
    """Why the later share has no value: `hidden` or `few`."""
    lost: Figure | None
    """How many of the `patients` have no record left in the group."""
    patients: int

    @property
    def lost_share(self) -> Figure | None:
        return self.lost and Figure(*(it and it / self.patients for it in self.lost))

    @property
    def lost_facts(self) -> dict[str, Any]:
        """`lost` is a lower bound where the share has no value."""
        return (
            {"lost": self.lost.value or self.lost.low, "patients": self.patients}
            if self.lost
            else {}
        )

    def rows(self) -> Iterator[Measure]:
        def difference(after: float | None) -> float | None:
            if after is None:
                return None
            return standardized(
                after - self.before, *(it * (1 - it) for it in (self.before, after))
            )

        yield row("share_before", self.before, METHOD, **self.names)
        yield row("share_after", self.after, METHOD, **self.names, status=self.status)
        if any(it is not None for it in self.after):
            differences = Figure(*map(difference, self.after))
            yield row("standardized_difference", differences, METHOD, **self.names)
        if self.lost:
            yield row("lost_share", self.lost_share, METHOD, **self.names, **self.lost_facts)


def share_lines(comparison: Comparison, name: str, losses: GroupLosses) -> list[Line]:
    column, cells, sides = comparison.columns[name], comparison.cells[name], comparison.sides
    is_hidden = hidden_share(comparison, name) == 1
    wanted = _wanted(comparison, name, losses)
    if comparison.is_paired and not is_hidden:
        can_gain = np.full(len(column.labels), sides.before.has_repeats)
        can_gain[[HIDDEN, *(n for n, it in enumerate(column.labels) if it == OTHER_LABEL)]] = True
        # Set against the size of Other, a merged value would give the size of the rest of it.
        unmerged = [it for it in wanted if not column.unwritten[it]]
        groups, bounds = protected(cells, unmerged, can_gain)
    else:
        groups, bounds = listed(cells, wanted), {}
    lines = []
    for group in sorted(groups, key=lambda it: (it < FIRST_NAMED, it)):
        before, after = (float(it[group] / it.sum()) for it in cells.units)
        status, later = None, Figure(after)
        if group != HIDDEN and is_hidden:
            status, later = "hidden", Figure(None)
        elif comparison.is_paired and sides.after.patients <= FEW:
            status, later = "few", Figure(None)
        elif group in bounds:
            shares = (min(it / sides.after.patients, 1) for it in bounds[group])
            status, later = "few", Figure(None, *(() if cells.counts_records else shares))
        lost = None if is_hidden else _lost(comparison, cells, group, bounds.get(group))
        patients = int(cells.patients.before[group])
        names = {"column": name} | line_names(column, group)
        lines.append(Line(group, names, before, later, status, lost, patients))
    return lines


def line_names(column: Aligned, group: int) -> dict[str, Any]:
    if group < FIRST_NAMED:
        return {"line": "blank" if group == BLANK else "hidden"}
    label = column.labels[group]
    return {"line": label} if column.is_outcome else {"line": "value", "label": label}


def _wanted(comparison: Comparison, name: str, losses: GroupLosses) -> list[int]:
    column, cells = comparison.columns[name], comparison.cells[name]
    is_many = cells.patients.before > FEW
    is_losing = cells.loses_many if comparison.is_paired else is_many
    severity = np.where(is_losing, losses.severity, 0)
    by_loss = np.lexsort((-cells.weights.before, -severity.round(9)))[:_MOST_LOST]
    wanted = [it for it in by_loss if severity[it] > (0 if column.is_outcome else SERIOUS / 5)]
    if cells.patients.after[HIDDEN] > FEW:
        wanted.append(HIDDEN)
    if column.is_outcome:
        wanted.append(len(column.labels) - 1)
    elif column.numbers is None:
        by_size = np.argsort(-cells.weights.before[FIRST_NAMED:], kind="stable") + FIRST_NAMED
        wanted += [it for it in by_size[:_COMMONEST] if is_many[it]]
    if is_many[BLANK]:
        wanted.append(BLANK)
    return list(dict.fromkeys(map(int, wanted)))


def _lost(
    comparison: Comparison, cells: Cells, group: int, bounds: tuple[float, float] | None
) -> Figure | None:
    """Patients can be in several groups, so this count has its own remainders to protect."""
    everyone = comparison.sides.each(lambda it: it.patients)
    patients, staying = (int(it[group]) for it in cells.patients)
    lost = patients - staying
    if not comparison.is_paired or not cells.loses_many[group] or everyone.after <= FEW:
        return None
    if 0 < everyone.before - patients <= FEW or 0 < everyone.after - staying <= FEW:
        return None
    if 0 < staying <= FEW:
        least = patients - FEW
    elif bounds:
        least = lost - math.ceil(round(max(bounds[1] - cells.weights.after[group], 0), 4))
    else:
        return Figure(lost)
    return Figure(None, least) if least > FEW else None
