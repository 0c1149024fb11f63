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
from cohortveil.fidelity.severity import MAIN_SHARE, SERIOUS, hidden_share
from cohortveil.fidelity.shares import Line, line_names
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
    size: float = np.inf
    """The patients of a group, which break ties."""

    def row(self, metric: str) -> Measure:
        serious = self.rank >= Rank.ESTIMATE
        return row(metric, self.share, "loss", reason=self.reason, serious=serious, **self.facts)


def loss_rows(
    comparison: Comparison, table: Sequence[Characteristic], regression: Regression
) -> Iterator[Measure]:
    hidden = [it.name for it in table if hidden_share(comparison, it.name) == 1]
    found = [loss for it in table if it.name not in hidden for loss in _of_column(comparison, it)]
    found += [*_overall(comparison, hidden), *_of_terms(regression)]
    # Of equal losses, a column comes before a group, and a large group before a small one.
    found.sort(key=lambda it: (-it.rank, -round(it.severity, 6), -it.size))
    told = found[:1]
    for loss in found[1:]:
        is_new = all(
            loss.reason != it.reason and loss.facts.get("column", 0) != it.facts.get("column")
            for it in told
        )
        if is_new and loss.rank >= Rank.ESTIMATE and loss.reason != "removed":
            told.append(loss)
    yield told[0].row("worst_loss")
    yield from (it.row("further_loss") for it in told[1 : 1 + _FURTHER_LOSSES])


def _overall(comparison: Comparison, hidden: Sequence[str]) -> Iterator[Loss]:
    yield Loss("nothing" if comparison.is_paired else "no_clear_difference", Rank.NOTHING)
    if comparison.outcome and comparison.outcome not in comparison.columns.keys() - hidden:
        yield Loss("outcome_absent", Rank.OUTCOME, 1, facts={"column": comparison.outcome})
    if filled := {it: _filled(comparison, it) for it in hidden if it != comparison.outcome}:
        names = sorted(filled, key=lambda it: -filled[it])
        yield Loss("hidden", Rank.PATIENTS, filled[names[0]], Figure(1.0), {"columns": names})
    if comparison.pairing and comparison.pairing.kept_back:
        yield Loss("kept_back", Rank.ESTIMATE, facts={"columns": comparison.pairing.kept_back})
    if comparison.is_paired and (records := _lost(*comparison.records)):
        facts = {"all_patients": _lost(*comparison.patients)}
        yield Loss("removed", _rank(records), records, Figure(records), facts)


def _lost(before: int, after: int) -> float:
    return (before - after) / before


def _rank(share: float, is_outcome: bool = False) -> Rank:
    serious = Rank.OUTCOME if is_outcome else Rank.PATIENTS
    return serious if share >= SERIOUS - 1e-9 else Rank.SLIGHT


def _filled(comparison: Comparison, name: str) -> float:
    """Hiding a nearly empty column loses little. One that is half full counts in full."""
    weights = comparison.cells[name].weights.before
    return min(2 * float(1 - weights[BLANK] / weights.sum()), 1)


def _of_column(comparison: Comparison, shown: Characteristic) -> Iterator[Loss]:
    name, lines = shown.name, {it.group: it for it in shown.lines}
    column, cells = comparison.columns[name], comparison.cells[name]
    share, hidden = hidden_share(comparison, name), lines.get(HIDDEN)
    if share and hidden and (hidden.after.value or hidden.after.low):
        rank, figure = _rank(share, column.is_outcome), hidden.after._replace(high=None)
        yield Loss("hidden", rank, share * _filled(comparison, name), figure, {"columns": [name]})
    elif comparison.is_paired and cells.changes([HIDDEN]):
        yield Loss("small_group", Rank.DETAIL)
    for group in np.flatnonzero(shown.losses.severity).tolist():
        yield from _of_group(comparison, shown, group, lines.get(group))
    if shown.mean and (difference := shown.mean.difference) and abs(difference) >= SERIOUS:
        facts = {"column": name, "difference": difference}
        yield Loss("shifted", Rank.ESTIMATE, min(abs(difference), 1), facts=facts)
    if shown.labels:
        before, after = comparison.sides.each(lambda it: _entropy(it.weights[name]))
        facts = {"column": name, "values": shown.labels.before, "labels": shown.labels.after}
        if shown.labels.after == 1 < shown.labels.before:
            yield Loss("constant", Rank.PATIENTS, 1, facts=facts)
        yield Loss("generalized", Rank.DETAIL, 1 - after / max(before, 1e-9), facts=facts)


def _of_group(
    comparison: Comparison, shown: Characteristic, group: int, line: Line | None
) -> Iterator[Loss]:
    column, cells = comparison.columns[shown.name], comparison.cells[shown.name]
    rate, importance, severity = (float(it[group]) for it in shown.losses)
    rank, size = _rank(rate * importance, column.is_outcome), int(cells.patients.before[group])
    facts = {"column": shown.name} | line_names(column, group)
    if not comparison.is_paired:
        if line:
            facts |= {"share_before": line.before, "share_after": line.after.value}
            yield Loss("scarce", rank, severity, Figure(rate), facts, size)
    elif cells.is_gone[group]:
        yield Loss(
            "gone", rank, severity, Figure(1.0), facts | (line.lost_facts if line else {}), size
        )
    elif line and line.lost:
        facts |= line.lost_facts | {"all_patients": _lost(*comparison.patients)}
        reason = "outcome" if column.is_outcome else "group"
        reason = "obscured" if cells.patients.after[HIDDEN] else reason
        yield Loss(reason, rank, severity, line.lost_share, facts, size)
    elif not cells.loses_many[group]:
        # Not even its column is given, which might have only that one other value.
        share = size / comparison.patients.before
        if severity * (1 if column.is_outcome else min(share / MAIN_SHARE, 1)) >= SERIOUS:
            yield Loss("unnamed", Rank.ESTIMATE)


def _of_terms(regression: Regression) -> Iterator[Loss]:
    for term in regression.terms:
        if term.before and term.after and not term.overlap:
            effects = {
                "effect_before": term.before.effect.value,
                "effect_after": term.after.effect.value,
            }
            distance = abs(term.after.middle - term.before.middle) / term.before.radius
            yield Loss("association", Rank.ESTIMATE, 1 + distance, facts=term.names | effects)


def _entropy(weights: FloatArray) -> float:
    shares = weights[weights > 0] / weights.sum()
    return float(-np.sum(shares * np.log2(shares)))
