"""Which figures of one column may be shown, so that no subtraction describes 1 to 10 patients.

The patients of a line, those who stay in it, those who leave it, and the same three for all that
the lines leave over must each be none or many. Weights bound patients from below: a weight, or a
change of weight, above 10 takes at least 11.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cohortveil.arrays import BoolArray, FloatArray, IntArray
from cohortveil.fidelity.sides import Both
from cohortveil.findings import SMALLEST_NAMED_GROUP

FEW = SMALLEST_NAMED_GROUP - 1
TINY = 1e-4
"""Less than this is rounding in a sum of weights."""
Bounds = dict[int, tuple[float, float]]


@dataclass(frozen=True, eq=False)
class Cells:
    """For each group of a column."""

    weights: Both[FloatArray]
    units: Both[FloatArray]
    patients: Both[IntArray]
    counts_records: bool
    described: BoolArray
    """Other results count these groups, so withholding them here would protect nobody."""

    @property
    def lost(self) -> IntArray:
        return self.patients.before - self.patients.after

    @property
    def is_gone(self) -> BoolArray:
        return (self.patients.before > FEW) & (self.patients.after < 1)

    @property
    def loses_many(self) -> BoolArray:
        """To say so of a group of 12 that keeps someone would say that it keeps one."""
        return self.is_gone | ((self.lost > FEW) & (self.patients.before > 2 * FEW))

    def holds_few(self, groups: BoolArray | list[int], side: int) -> bool:
        weight, patients = self.weights[side][groups].sum(), self.patients[side][groups]
        return bool(patients.any() and weight < FEW + TINY and patients.max() <= FEW)

    def changes(self, groups: BoolArray | list[int]) -> bool:
        return bool(np.abs(self.units.before - self.units.after)[groups].sum() > TINY)

    def changes_by_many(self, groups: BoolArray | list[int]) -> bool:
        fall = (self.weights.before - self.weights.after)[groups].sum()
        # A weight also rises when a patient loses other records, which no count of records shows.
        fall = fall if self.counts_records else abs(fall)
        return bool(fall > FEW + TINY or (np.abs(self.lost[groups]) > FEW).any())


def listed(cells: Cells, wanted: Sequence[int]) -> list[int]:
    """Of the wanted groups, most wanted first, those whose share of the source can be shown."""
    lines = [it for it in wanted if not cells.holds_few([it], 0)]
    while cells.holds_few(_others(cells, lines), 0):
        spare = [it for it in lines if cells.patients.before[it] and not cells.described[it]]
        if not spare:
            break
        lines.remove(spare[-1])
    return lines


def protected(cells: Cells, wanted: Sequence[int], can_gain: BoolArray) -> tuple[list[int], Bounds]:
    """The lines of a release, and bounds that stand for those later weights that must not be shown.

    Anyone knows which groups `can_gain` weight, and the headline may say that a group is gone.
    """
    lines = listed(cells, wanted)
    while (bounds := _bounds(cells, lines, can_gain)) is None:
        spare = [it for it in lines if not cells.described[it]]
        if not spare:
            return lines, {}
        lines.remove(max(reversed(spare), key=lambda it: cells.is_gone[it]))
        lines = listed(cells, lines)
    return lines, bounds


def _bounds(cells: Cells, lines: Sequence[int], can_gain: BoolArray) -> Bounds | None:
    """None if no line can take the complementary suppression that is needed."""
    before, after = cells.weights
    bounds: Bounds = {}
    for line in (it for it in lines if not cells.described[it]):
        if not cells.changes_by_many([line]):
            bounds[line] = (max(before[line] - FEW, 0), before[line] + FEW * can_gain[line])
        elif cells.holds_few([line], 1):
            bounds[line] = (0, FEW)
    exact = [it for it in lines if it not in bounds]
    unlisted = np.flatnonzero(_others(cells, lines) & (cells.patients.before > 0))
    if cells.is_gone[unlisted].all():
        exact += unlisted.tolist()  # subtraction gives their size
    rest = _others(cells, exact)
    if not cells.changes(rest):
        return {}
    is_few_left = cells.holds_few(rest, 1)
    exact = [it for it in exact if not cells.described[it]]
    if not exact or (cells.changes_by_many(rest) and not is_few_left):
        return bounds
    # Complementary suppression takes the largest line, which 10 patients blur least.
    spare = max(exact, key=lambda it: after[it])
    if cells.is_gone[spare]:
        return None
    if is_few_left:
        together = after[spare] + after[rest].sum()
        return bounds | {spare: (max(together - FEW, 0), together)}
    alone = after[spare] - (before - after)[rest].sum()
    return bounds | {spare: (max(alone - FEW * can_gain[rest & (after > 0)].any(), 0), alone + FEW)}


def _others(cells: Cells, lines: Sequence[int]) -> BoolArray:
    others = ~cells.described
    others[list(lines)] = False
    return others
