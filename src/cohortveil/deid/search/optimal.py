"""The best level for each column, by branch and bound.

The tree fixes one column at a time. A class that is below k after some columns stays below k
after more, so its records are lost in the whole subtree, and that bounds both the suppression and
the score. Criteria that are not monotonic can only remove more records. They are tested at the
leaves, and never prune.
"""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.deid.loss import Scores, discernibility, loss
from cohortveil.deid.requirement import Protection
from cohortveil.deid.search.refinement import LENGTH, TUPLE, column_cost, refine, suppression_costs
from cohortveil.deid.search.space import Ladder, Tuples
from cohortveil.deid.spread import Spread
from cohortveil.deid.strategy import Objective

Levels = tuple[int, ...]

LARGE_LATTICE = 100_000
"""With more combinations the search may run out of time, so it starts from a greedy answer."""


@dataclass(frozen=True)
class Goal:
    k: int
    budget: int
    """The most records that may be suppressed."""
    objective: Objective
    weights: FloatArray
    deadline: float
    """On the `time.monotonic` clock."""
    protections: tuple[Protection, ...] = ()
    """Tested on the tuples, whose first columns hold their values, in reverse order."""
    trial: Callable[[Levels], Scores] | None = None
    """Gives a leaf's true scores, where the tuples don't determine them."""


@dataclass(frozen=True)
class _Node:
    levels: Levels
    rows: IntArray
    starts: IntArray
    suppressed: int
    costs: FloatArray
    """Each column's summed cost, at its cheapest if its level is still open."""


class GlobalSearch:
    """The tuples' columns must be in the reverse order of the ladders, after any sensitive ones."""

    def __init__(self, ladders: Sequence[Ladder], tuples: Tuples, goal: Goal) -> None:
        self.best: Levels | None = None
        self.proven = True
        self._best_rank: tuple[float, ...] = (math.inf,)
        self._ladders, self._goal = ladders, goal
        self._nests = [ladder.nests for ladder in ladders]
        self._records = int(tuples.records.sum())
        self._atoms = np.ascontiguousarray(tuples.atoms.T[::-1])
        self._suffixes = _suffixes(self._atoms)
        self._seen = np.zeros((max(int(tuples.people.max()), 0) + 2, 2), np.int64)
        # One table for all costs. A column's last block stands for a level that is still open.
        blocks = [np.vstack([ladder.costs, ladder.costs.min(axis=0)]) for ladder in ladders]
        self._costs = np.concatenate([block.ravel() for block in blocks])
        self._widths = np.array([block.shape[1] for block in blocks])
        self._offsets = np.cumsum([0, *(block.size for block in blocks[:-1])])
        self._open = tuple(len(ladder.steps) for ladder in ladders)
        self._totals = [
            block @ np.bincount(atoms, tuples.records, block.shape[1])
            for block, atoms in zip(blocks, self._atoms, strict=False)
        ]
        rows = _rows(tuples)
        cheapest = np.array([totals[-1] for totals in self._totals])
        self._root = _Node((), rows, np.array([0, len(rows)], np.int32), 0, cheapest)

    def run(self) -> None:
        top = tuple(count - 1 for count in self._open)
        self._try(top)
        if math.prod(self._open) > LARGE_LATTICE:
            self._descend_greedily()
        self._explore(self._root)

    def _is_late(self) -> bool:
        self.proven &= time.monotonic() < self._goal.deadline
        return not self.proven

    def _explore(self, node: _Node) -> None:
        column = len(node.levels)
        if column == len(self._ladders):
            self._judge(node)
            return
        previous = None
        for level in range(self._open[column]):
            costs = node.costs.copy()
            costs[column] = max(costs[column], self._totals[column][level])
            if self._bound(node.suppressed, costs) >= self._best_rank:
                continue
            if self._is_late():
                return
            child = self._child(node, level)
            if child is None:
                continue
            # A coarser level that makes the same classes only costs more.
            shape = (len(child.starts), child.suppressed)
            is_repeat, previous = self._nests[column] and shape == previous, shape
            if not is_repeat and self._bound(child.suppressed, child.costs) < self._best_rank:
                self._explore(child)

    def _descend_greedily(self) -> None:
        start = None
        while self.best is not None and self.best != start:
            start = self.best
            for column, level in enumerate(start):
                for finer in range(level):
                    if not self._is_late():
                        self._try((*start[:column], finer, *start[column + 1 :]))

    def _try(self, levels: Levels) -> None:
        node = self._root
        for level in levels:
            if (child := self._child(node, level)) is None:
                return
            node = child
        if self._bound(node.suppressed, node.costs) < self._best_rank:
            self._judge(node)

    def _child(self, node: _Node, level: int) -> _Node | None:
        column, allowance = len(node.levels), self._goal.budget - node.suppressed
        ladder, atoms = self._ladders[column], self._atoms[column]
        rows, starts, dropped, lost = refine(
            node.rows,
            node.starts,
            atoms,
            ladder.codes[level],
            self._suffixes[column],
            self._goal.k,
            allowance,
            self._seen,
        )
        if lost > allowance:
            return None
        levels, suppressed = (*node.levels, level), node.suppressed + lost
        costs = node.costs + self._suppression_costs(levels, dropped)
        costs[column] = suppressed + column_cost(rows, atoms, ladder.costs[level])
        return _Node(levels, rows, starts, suppressed, costs)

    def _suppression_costs(self, levels: Levels, rows: IntArray) -> FloatArray:
        offsets = self._offsets + self._widths * (levels + self._open[len(levels) :])
        return suppression_costs(rows, self._atoms, self._costs, offsets)

    def _bound(self, suppressed: int, costs: FloatArray) -> tuple[float, ...]:
        least = suppressed * self._records + (self._records - suppressed) * self._goal.k
        return self._rank(Scores(suppressed, self._loss(costs), least))

    def _loss(self, costs: FloatArray) -> float:
        return loss(costs / self._records, self._goal.weights)

    def _rank(self, scores: Scores) -> tuple[float, ...]:
        """The other score breaks ties, which rounding makes the same on every machine."""
        rank = (round(scores.loss, 12), scores.discernibility)
        return rank if self._goal.objective == "loss" else rank[::-1]

    def _judge(self, node: _Node) -> None:
        scores = self._goal.trial(node.levels) if self._goal.trial else self._scores(node)
        if scores.suppressed <= self._goal.budget and self._rank(scores) < self._best_rank:
            self.best, self._best_rank = node.levels, self._rank(scores)

    def _scores(self, node: _Node) -> Scores:
        lengths = np.add.reduceat(node.rows[:, LENGTH], node.starts[:-1])
        if self._goal.protections:
            classes = np.repeat(np.arange(len(lengths)), np.diff(node.starts))
            holds = np.ones(len(lengths), bool)
            sensitive = self._atoms[len(self._ladders) :]
            for protection, values in zip(self._goal.protections, sensitive, strict=True):
                spread = Spread.summing(classes, values[node.rows[:, TUPLE]], node.rows[:, LENGTH])
                holds &= protection.holds(spread, spread.value_counts)
            added = self._suppression_costs(node.levels, node.rows[~holds[classes]])
            node, lengths = replace(node, costs=node.costs + added), lengths[holds]
        suppressed = self._records - int(lengths.sum())
        return Scores(suppressed, self._loss(node.costs), discernibility(lengths, 1, self._records))


def _rows(tuples: Tuples) -> IntArray:
    """One row for each entry of `people`. A tuple's records all count toward its first row."""
    owners = np.repeat(np.arange(len(tuples.records), dtype=np.int32), np.diff(tuples.starts))
    lengths = np.zeros(len(owners), np.int32)
    lengths[tuples.starts[:-1]] = tuples.records
    return np.column_stack([owners, lengths, tuples.people])


def _suffixes(atoms: IntArray) -> list[IntArray]:
    """For each column, a number that tuples share if they agree on all the columns after it."""
    differs = np.zeros(atoms.shape[1], bool)
    suffixes: list[IntArray] = []
    for column in atoms[::-1]:
        suffixes.append(np.cumsum(differs, dtype=np.int32))
        differs[1:] |= column[1:] != column[:-1]
    return suffixes[::-1]
