"""The worst loss, and the worst of each other kind that is serious too."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np

from cohortveil.arrays import FloatArray
from cohortveil.fidelity.alignment import BLANK, HIDDEN
from cohortveil.fidelity.characteristics import Characteristic
from cohortveil.fidelity.comparison import Comparison
from cohortveil.fidelity.regression.overlap import Regression
from cohortveil.fidelity.rows import Figure, row
from cohortveil.fidelity.severity import SERIOUS, by_size, hidden_share
from cohortveil.fidelity.shares import Line
from cohortveil.fidelity.small_cells import FEW
from cohortveil.findings import Measure

_FURTHER_LOSSES = 2


class Rank(IntEnum):
    """Severities are compared only within a rank."""

    NOTHING = 0
    DETAIL = 1
    SLIGHT = 2
    ESTIMATE = 3
    """From here on a loss is serious."""
    PATIENTS = 4
    OUTCOME = 5


@dataclass(frozen=True)
class Loss:
    reason: str
    rank: Rank
    severity: float = 0
    share: Figure | None = None
    facts: dict[str, Any] = field(default_factory=dict)

    def row(self, metric: str) -> Measure:
        serious = self.rank >= Rank.ESTIMATE
        return row(metric, self.share, None, reason=self.reason, serious=serious, **self.facts)


def loss_rows(
    comparison: Comparison, table: Sequence[Characteristic], regression: Regression
) -> Iterator[Measure]:
    found = [loss for it in table for loss in _of_column(comparison, it)]
    found += [*_overall(comparison), *_of_terms(regression)]
    # Of equal losses, a column comes before a group, and a large group before a small one.
    found.sort(key=lambda it: (-it.rank, -round(it.severity, 6), -it.facts.get("patients", np.inf)))
    worst, *others = found
    yield worst.row("worst_loss")
    told, further = [worst], []
    for loss in others:
        is_new = all(
            loss.reason != it.reason and loss.facts.get("column", 0) != it.facts.get("column")
            for it in told
        )
        if is_new and loss.rank >= Rank.ESTIMATE:
            told.append(loss)
            further.append(loss.row("further_loss"))
    yield from further[:_FURTHER_LOSSES]


def _overall(comparison: Comparison) -> Iterator[Loss]:
    yield Loss("nothing" if comparison.is_paired else "no_clear_difference", Rank.NOTHING)
    if comparison.outcome and comparison.classes is None:
        yield Loss("outcome_absent", Rank.OUTCOME, 1, facts={"column": comparison.outcome})
    records = _lost(*comparison.records)
    if comparison.is_paired and records:
        facts = {"all_patients": _lost(*comparison.patients)}
        yield Loss("removed", _rank(records), records, Figure(records), facts)


def _lost(before: int, after: int) -> float:
    return (before - after) / before


def _rank(share: float, serious: Rank = Rank.PATIENTS) -> Rank:
    return serious if share >= SERIOUS - 1e-9 else Rank.SLIGHT


def _of_column(comparison: Comparison, shown: Characteristic) -> Iterator[Loss]:
    yield from _hidden(comparison, shown)
    if hidden_share(comparison, shown.name) == 1:
        return
    named = [it for it in shown.lines if it.lost or not comparison.is_paired]
    yield from (_of_group(comparison, shown, it) for it in named if shown.losses.severity[it.group])
    if comparison.is_paired:
        yield from _unnamed(comparison, shown)
    if shown.mean and (difference := shown.mean.difference) and abs(difference) >= SERIOUS:
        facts = {"column": shown.name, "difference": difference}
        yield Loss("shifted", Rank.ESTIMATE, min(abs(difference), 1), facts=facts)
    if shown.labels:
        before, after = comparison.sides.each(lambda it: _entropy(it.weights[shown.name]))
        facts = {"column": shown.name, "values": shown.labels.before, "labels": shown.labels.after}
        if shown.labels.after == 1 < shown.labels.before:
            yield Loss("constant", Rank.PATIENTS, 1, facts=facts)
        yield Loss("generalized", Rank.DETAIL, 1 - after / max(before, 1e-9), facts=facts)


def _hidden(comparison: Comparison, shown: Characteristic) -> Iterator[Loss]:
    share = hidden_share(comparison, shown.name)
    line = next((it for it in shown.lines if it.group == HIDDEN), None)
    if not share or line is None or not (line.after.value or line.after.low or share == 1):
        return
    weights = comparison.cells[shown.name].weights.before
    # Hiding a nearly empty column loses little.
    severity = share * float(1 - weights[BLANK] / weights.sum())
    is_outcome = comparison.columns[shown.name].is_outcome
    rank = _rank(share, Rank.OUTCOME if is_outcome else Rank.PATIENTS)
    figure = Figure(1.0) if share == 1 else line.after._replace(high=None)
    yield Loss("hidden", rank, severity, figure, {"column": shown.name})


def _of_group(comparison: Comparison, shown: Characteristic, line: Line) -> Loss:
    rates, importance, severity = (float(it[line.group]) for it in shown.losses)
    is_outcome = comparison.columns[shown.name].is_outcome
    rank = _rank(rates * importance, Rank.OUTCOME if is_outcome else Rank.PATIENTS)
    facts = {key: it for key, it in line.names.items() if key != "line"}
    kind = line.names["line"] if is_outcome else "group"
    if not comparison.is_paired:
        facts |= {"share_before": line.before, "share_after": line.after.value}
        return Loss(f"scarce_{kind}", rank, severity, Figure(rates), facts)
    facts |= line.lost_facts | {"all_patients": _lost(*comparison.patients)}
    if rank == Rank.SLIGHT and importance < 1:
        kind, facts = "rare_group", facts | {"share_before": line.before}
    elif line.status == "merged":
        kind = "merged"
    elif kind == "group" and comparison.cells[shown.name].patients.after[HIDDEN]:
        kind = "obscured"
    return Loss(kind, rank, severity, line.lost_share, facts)


def _unnamed(comparison: Comparison, shown: Characteristic) -> Iterator[Loss]:
    """Its row doesn't even give the column, which might have only that one other value."""
    cells = comparison.cells[shown.name]
    severity = shown.losses.severity * (cells.lost <= FEW)
    if not comparison.columns[shown.name].is_outcome:
        severity *= by_size(cells.weights.before / cells.weights.before.sum())
    if severity.any():
        yield Loss("small_group", Rank.SLIGHT, float(severity.max()))
    elif cells.changes([HIDDEN]):
        yield Loss("small_group", Rank.DETAIL)


def _of_terms(regression: Regression) -> Iterator[Loss]:
    for term in regression.terms:
        if term.before and term.after and not term.overlap:
            names = {key: it for key, it in term.names.items() if key != "generalized"}
            effects = {
                "effect_before": term.before.effect.value,
                "effect_after": term.after.effect.value,
            }
            distance = abs(term.after.middle - term.before.middle) / term.before.radius
            yield Loss("association", Rank.ESTIMATE, 1 + distance, facts=names | effects)


def _entropy(weights: FloatArray) -> float:
    shares = weights[weights > 0] / weights.sum()
    return float(-np.sum(shares * np.log2(shares)))
