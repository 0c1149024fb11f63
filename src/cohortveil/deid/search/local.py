"""Local recoding: each group of records is generalized only as far as it needs.

Tuples below k first form the cheapest groups, under a limit on cost that rises pass by pass.
Groups then trade tuples while that lowers the loss. Last, groups that break l or t merge with
their neighbours. Records with the same quasi-identifiers always stay together.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import polars as pl

from cohortveil.arrays import BoolArray, FloatArray, IntArray
from cohortveil.data.cohort import Cohort
from cohortveil.data.engine import left_join
from cohortveil.data.parse.values import in_natural_order, positions
from cohortveil.deid.classes import CLASS
from cohortveil.deid.criteria.requirement import Requirement
from cohortveil.deid.recode.recoder import Recoded, Step
from cohortveil.deid.release import Plan
from cohortveil.deid.search import grouping
from cohortveil.deid.search.space import Ladder, Tuples, merges

PAIRS = 1_000_000
"""About how many pairs of neighbours one pass looks at."""
PARTS, SMALLEST_PART = 2, 1_000
"""A pass is shared among threads. The result depends on how, so the machine has no say."""
RISING_LIMITS = np.geomspace(0.02, 1, 45)
"""The last is the cost of suppressing a record, so nothing dearer is done without need."""
FALLING_SLACKS = np.linspace(0.3, -0.05, 25).clip(0)
"""What a trade may lose, as a share of the mean cost of a record."""


def locally_recoded(plan: Plan, steps: Mapping[str, Sequence[Step]], budget: int) -> Recoded:
    recoder, requirement = plan.recoder, plan.requirement
    ladders = [Ladder.of(recoder, name, _nested(steps[name])) for name in steps]
    ladders.sort(key=lambda ladder: ladder.codes.shape[1])
    fixed = recoder.fixed_steps
    others = recoder.at({name: step for name, step in fixed.items() if name not in steps})
    k = requirement.smallest_class
    tuples = Tuples.of(others.cohort, ladders, k, requirement.per_patient)
    weights = plan.weights([ladder.name for ladder in ladders])
    search = _LocalSearch(ladders, tuples, weights, k)
    search.reach_k(budget)
    search.trade(time.monotonic() + recoder.strategy.time_limit)
    if requirement.protections or requirement.secrets:
        search.protect(requirement, budget)
    cohort = search.applied(others.cohort)
    return Recoded(cohort, {**others.steps, **{each.name: each.steps for each in ladders}})


def _nested(steps: Sequence[Step]) -> list[Step]:
    kept = [steps[0]]
    for step in steps[1:]:
        if merges(kept[-1], step):
            kept.append(step)
    return kept


class _LocalSearch:
    def __init__(self, ladders: list[Ladder], tuples: Tuples, weights: FloatArray, k: int) -> None:
        self._ladders, self._tuples = ladders, tuples
        self._space = _space(ladders, tuples, weights, k)
        self._orders = _orders(ladders, tuples, weights)
        numbers = np.arange(len(tuples.keys), dtype=np.int32)
        self._groups = grouping.Groups(
            of=numbers,
            first=numbers.copy(),
            following=np.full_like(numbers, grouping.NONE),
            low=np.pad(tuples.atoms, ((0, 2 * PARTS), (0, 0))),
            high=np.pad(tuples.atoms, ((0, 2 * PARTS), (0, 0))),
            records=tuples.records.copy(),
            cost=np.zeros(len(numbers)),
            home=np.empty(len(numbers), np.int64),
            spare=len(numbers),
            near=np.empty(len(numbers), np.int64),
            seen=np.zeros(max(int(tuples.people.max()), 0) + 2, np.int64),
        )
        self._failing = np.zeros(len(numbers), bool)
        grouping.start(self._space, self._groups, self._failing)
        self._views = [
            self._groups._replace(
                spare=len(numbers) + 2 * part,
                near=self._groups.near.copy(),
                seen=self._groups.seen.copy(),
            )
            for part in range(PARTS)
        ]

    def reach_k(self, budget: int) -> None:
        for limit in RISING_LIMITS:
            self._gather(limit)
        for _ in RISING_LIMITS:
            if self._failing_records() > budget:
                self._gather(np.inf)

    def trade(self, deadline: float) -> None:
        mean_cost = np.average(self._groups.cost, weights=self._groups.records)
        for slack in FALLING_SLACKS * mean_cost:
            if time.monotonic() < deadline:
                self._trade(slack)

    def protect(self, requirement: Requirement, budget: int) -> None:
        """Merging can break a group that passed, so all are tested again after every pass."""
        frame = self._tuples.frame
        for limit in (1.0, np.inf):
            merged = True
            while merged:
                table = pl.DataFrame({CLASS: self._tuples.keys, "__group": self._groups.of})
                grouped = left_join(frame, table, CLASS).drop(CLASS).rename({"__group": CLASS})
                self._failing[:] = False
                self._failing[requirement.failing(grouped)] = True
                if limit > 1 and self._failing_records() <= budget:
                    return
                before = np.count_nonzero(self._groups.records)
                self._attach(next(self._orders), limit, to_failing=True)
                merged = bool(np.count_nonzero(self._groups.records) < before)

    def applied(self, cohort: Cohort) -> Cohort:
        """The cohort with each record's quasi-identifiers at the levels of its group."""
        fields, codes = dict(cohort.fields), {}
        for column, ladder in enumerate(self._ladders):
            low, high = (
                ends[self._groups.of, column] for ends in (self._groups.low, self._groups.high)
            )
            levels = (self._space.reach[column, low] < high[:, None]).sum(axis=1)
            value = np.unique(ladder.atoms, return_index=True)[1][low]
            every_label = pl.concat([step.labels for step in ladder.steps])
            labels = every_label.gather(levels * len(ladder.atoms) + value)
            field = fields[ladder.name]
            level = ladder.steps[0].level if len(ladder.steps) == 1 else None
            values = in_natural_order(labels, field.column.type)
            fields[ladder.name] = replace(field, values=values, level=level)
            codes[ladder.name] = positions(labels, values)
        table = pl.DataFrame({CLASS: self._tuples.keys, **codes})
        frame = left_join(self._tuples.frame.drop(*codes), table, CLASS)
        return replace(cohort, frame=frame.select(cohort.frame.columns), fields=fields)

    def _in_parts(
        self,
        groups: IntArray,
        effort: IntArray | BoolArray,
        work: Callable[[grouping.Groups, BoolArray], None],
    ) -> None:
        """Share out the places of an order, given the group at each. No group is in two parts."""
        parts = PARTS if len(groups) >= PARTS * SMALLEST_PART else 1
        by_place = (np.cumsum(effort) * parts // (effort.sum() + 1)).astype(np.int8)
        by_group = np.full(len(self._failing), PARTS, np.int8)
        np.minimum.at(by_group, groups, by_place)
        with ThreadPoolExecutor(PARTS) as threads:
            list(threads.map(work, self._views, by_group[groups] == np.arange(parts)[:, None]))

    def _trade(self, slack: float) -> None:
        order = next(self._orders)
        order = order[~self._failing[order]]
        # The dearer a group, the more it has to gain and the farther its partners lie.
        need = self._groups.cost[self._groups.of[order]] ** 2
        windows = (need * (PAIRS / 2 / (need.sum() or 1))).astype(np.int64) + 4

        def work(groups: grouping.Groups, part: BoolArray) -> None:
            grouping.trade(self._space, groups, order[part], windows[part], slack)

        self._in_parts(self._groups.of[order], windows, work)

    def _gather(self, limit: float) -> None:
        if not self._failing.any():
            return
        space, groups, order = self._space, self._groups, next(self._orders)
        is_spare = groups.records[groups.of] - space.records >= space.k
        free = order[(self._failing | is_spare)[order]]
        window = self._window()

        def work(groups: grouping.Groups, part: BoolArray) -> None:
            grouping.form(space, groups, self._failing, free[part], window, limit)

        self._in_parts(groups.of[free], self._failing[free], work)
        self._attach(order, limit, to_failing=False)

    def _attach(self, order: IntArray, limit: float, to_failing: bool) -> None:
        order = order[self._groups.records[order] > 0]
        window = self._window()

        def work(groups: grouping.Groups, part: BoolArray) -> None:
            grouping.attach(
                self._space, groups, self._failing, order[part], window, limit, to_failing
            )

        self._in_parts(order, self._failing[order], work)

    def _failing_records(self) -> int:
        return int(self._groups.records[self._failing].sum())

    def _window(self) -> int:
        """How many neighbours each failing group looks at on each side."""
        widest = max(PAIRS // (2 * int(self._failing.sum()) + 1), 8 + 2 * self._space.k)
        return min(widest, len(self._failing))


def _space(ladders: list[Ladder], tuples: Tuples, weights: FloatArray, k: int) -> grouping.Space:
    atoms = max(ladder.codes.shape[1] for ladder in ladders)
    shape = (len(ladders), atoms, max(len(ladder.steps) for ladder in ladders) + 1)
    reach, costs = np.full(shape, atoms, np.int32), np.full(shape, np.inf)
    for column, ladder in enumerate(ladders):
        for level, codes in enumerate(ladder.codes):
            last = np.zeros(codes.max() + 1, np.int32)
            last[codes] = np.arange(len(codes))
            reach[column, : len(codes), level] = last[codes]
            costs[column, : len(codes), level] = weights[column] * ladder.costs[level]
    return grouping.Space(
        tuples.atoms, tuples.records, tuples.starts, tuples.people, reach, costs, k
    )


def _orders(ladders: list[Ladder], tuples: Tuples, weights: FloatArray) -> Iterator[IntArray]:
    """Orders in which neighbours are cheap to join: sorted by the dearest distinctions first.

    A fixed stream of random factors varies which those are.
    """
    splits, prices = [], []
    for column, ladder in enumerate(ladders):
        atoms = tuples.atoms[:, column]
        above = [*(costs[atoms].mean() for costs in ladder.costs[1:]), np.inf]
        for codes, price in zip(ladder.codes, above, strict=True):
            splits.append((column, np.cumsum(np.diff(codes, prepend=codes[0]) != 0)))
            prices.append(price * weights[column])
    random = np.random.default_rng(0)
    while True:
        key, bound = np.zeros(len(tuples.keys), np.int64), 1
        for split in np.argsort(-np.array(prices) * random.lognormal(0, 1, len(prices))):
            column, ranks = splits[split]
            size = int(ranks[-1]) + 1
            if size > 1 and bound * size < 2**63:
                key, bound = key * size + ranks[tuples.atoms[:, column]], bound * size
        yield np.argsort(key, kind="stable")
