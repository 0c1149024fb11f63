"""The best level for each column, by branch and bound.

The tree fixes one column at a time. A class that is below k after some columns stays below k
after more, so its records are lost in the whole subtree, and that bounds both the suppression and
the score. Criteria that are not monotonic can only remove more records. They are tested at the
leaves, and never prune.
"""

import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.deid.criteria.distribution import ClassCounts
from cohortveil.deid.criteria.requirement import Protection
from cohortveil.deid.loss import Scores, discernibility
from cohortveil.deid.search.refinement import ROW, TupleRows, refine, suppression_costs
from cohortveil.deid.search.space import Ladder, Tuples
from cohortveil.deid.strategy import Objective

Levels = tuple[int, ...]

LARGE_LATTICE = 100_000
"""With more combinations the search may run out of time, so it starts from a greedy answer."""
ROWS_WORTH_A_THREAD = 20_000


@dataclass(frozen=True)
class Goal:
    k: int
    budget: int
    """The most records that may be suppressed."""
    objective: Objective
    loss: Callable[[FloatArray], float]
    """From the mean cost of each column, and rising with each."""
    deadline: float
    """On the `time.monotonic` clock."""
    protections: tuple[Protection, ...] = ()
    """Tested on the tuples, whose first columns hold their values, in reverse order."""
    trial: Callable[[Levels], Scores] | None = None
    """Gives a leaf's true scores, where the tuples don't determine them."""


@dataclass(frozen=True)
class _Node:
    levels: Levels
    rows: TupleRows
    starts: IntArray
    suppressed: int
    costs: FloatArray
    """Each column's summed cost, at its cheapest if its level is still open."""


class _Scratch(threading.local):
    def __init__(self, patients: int) -> None:
        self.seen = np.zeros((patients, 2), np.int64)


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
        self._labels = [
            list(_labels(*column)) for column in zip(ladders, self._atoms, strict=False)
        ]
        self._suffixes = _suffixes(self._atoms)
        self._scratch = _Scratch(max(int(tuples.people.max()), 0) + 2)
        # A trial works on the whole table, with the engine's own threads.
        self._idle = threading.Semaphore(0 if goal.trial else (os.cpu_count() or 1) - 1)
        self._helpers = ThreadPoolExecutor(os.cpu_count())
        self._subtrees: list[Future[None]] = []
        self._judging = threading.Lock()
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
        self._root = _Node((), rows, np.array([0, len(rows)], np.uint32), 0, cheapest)

    def run(self) -> None:
        top = tuple(count - 1 for count in self._open)
        self._try(top)
        if math.prod(self._open) > LARGE_LATTICE:
            self._descend_greedily()
        with self._helpers:
            try:
                self._explore(self._root)
                self._idle.release()  # this thread only waits from here on
                for subtree in self._subtrees:  # the list grows until the last is done
                    subtree.result()
            except BaseException:
                self.proven = False  # which stops the helpers
                raise

    def _is_late(self) -> bool:
        if time.monotonic() >= self._goal.deadline:
            self.proven = False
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
            if self._bound((*node.levels, level), node.suppressed, costs) >= self._best_rank:
                continue
            if self._is_late():
                return
            child = self._child(node, level)
            if child is None:
                continue
            # A coarser level that makes the same classes only costs more.
            shape = (len(child.starts), child.suppressed)
            is_repeat, previous = self._nests[column] and shape == previous, shape
            if is_repeat or not self._is_promising(child):
                continue
            if len(child.rows) > ROWS_WORTH_A_THREAD and self._idle.acquire(blocking=False):
                subtree = self._helpers.submit(self._explore, child)
                subtree.add_done_callback(lambda _: self._idle.release())
                self._subtrees.append(subtree)
            else:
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
        if self._is_promising(node):
            self._judge(node)

    def _child(self, node: _Node, level: int) -> _Node | None:
        column, allowance = len(node.levels), self._goal.budget - node.suppressed
        rows, starts, dropped, lost, cost = refine(
            node.rows,
            node.starts,
            *self._labels[column][level],
            self._suffixes[column],
            self._goal.k,
            allowance,
            self._scratch.seen,
        )
        if lost > allowance:
            return None
        levels, suppressed = (*node.levels, level), node.suppressed + lost
        costs = node.costs + self._suppression_costs(levels, dropped)
        costs[column] = suppressed + cost
        return _Node(levels, rows, starts, suppressed, costs)

    def _suppression_costs(self, levels: Levels, rows: TupleRows) -> FloatArray:
        offsets = self._offsets + self._widths * (levels + self._open[len(levels) :])
        return suppression_costs(rows, self._atoms, self._costs, offsets)

    def _is_promising(self, node: _Node) -> bool:
        return self._bound(node.levels, node.suppressed, node.costs) < self._best_rank

    def _bound(self, levels: Levels, suppressed: int, costs: FloatArray) -> tuple[float, ...]:
        least = suppressed * self._records + (self._records - suppressed) * self._goal.k
        return self._rank(levels, Scores(suppressed, self._loss(costs), least))

    def _loss(self, costs: FloatArray) -> float:
        return self._goal.loss(costs / self._records)

    def _rank(self, levels: Levels, scores: Scores) -> tuple[float, ...]:
        """The other score and then the levels break ties, alike on every machine and thread."""
        both = (round(scores.loss, 12), scores.discernibility)
        return (*(both[::-1] if self._goal.objective == "discernibility" else both), *levels)

    def _judge(self, node: _Node) -> None:
        scores = self._goal.trial(node.levels) if self._goal.trial else self._scores(node)
        rank = self._rank(node.levels, scores)
        with self._judging:
            if scores.suppressed <= self._goal.budget and rank < self._best_rank:
                self.best, self._best_rank = node.levels, rank

    def _scores(self, node: _Node) -> Scores:
        lengths = np.add.reduceat(node.rows["length"], node.starts[:-1])
        if self._goal.protections:
            classes = np.repeat(np.arange(len(lengths)), np.diff(node.starts))
            holds = np.ones(len(lengths), bool)
            sensitive = self._atoms[len(self._ladders) :]
            for protection, values in zip(self._goal.protections, sensitive, strict=True):
                counts = ClassCounts.summing(
                    classes, values[node.rows["tuple"]], node.rows["length"]
                )
                holds &= protection.holds_by_record(counts)
            added = self._suppression_costs(node.levels, node.rows[~holds[classes]])
            node, lengths = replace(node, costs=node.costs + added), lengths[holds]
        suppressed = self._records - int(lengths.sum())
        return Scores(suppressed, self._loss(node.costs), discernibility(lengths, 1, self._records))


def _labels(ladder: Ladder, atoms: IntArray) -> Iterator[tuple[IntArray, FloatArray]]:
    """For each level, every tuple's label and every label's cost."""
    for codes, costs in zip(ladder.codes, ladder.costs, strict=True):
        by_label = np.zeros(codes.max() + 1)
        by_label[codes] = costs
        yield codes.astype(np.uint32)[atoms], by_label


def _rows(tuples: Tuples) -> TupleRows:
    """One row for each entry of `people`. A tuple's records all count toward its first row."""
    rows = np.zeros(len(tuples.people), ROW)
    rows["tuple"] = np.repeat(np.arange(len(tuples.records)), np.diff(tuples.starts))
    rows["length"][tuples.starts[:-1]] = tuples.records
    rows["who"] = tuples.people
    return rows


def _suffixes(atoms: IntArray) -> list[IntArray]:
    """For each column, a number that tuples share if they agree on all the columns after it."""
    differs = np.zeros(atoms.shape[1], bool)
    suffixes: list[IntArray] = []
    for column in atoms[::-1]:
        suffixes.append(np.cumsum(differs, dtype=np.int32))
        differs[1:] |= column[1:] != column[:-1]
    return suffixes[::-1]
