"""What a search works on: each column's ladder of levels, and the counted distinct tuples."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import narwhals as nw
import numpy as np
import polars as pl

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.data import engine
from cohortveil.data.cohort import PATIENT, Cohort
from cohortveil.data.engine import RECORDS, Frame
from cohortveil.data.levels import ladder
from cohortveil.data.schema import Level
from cohortveil.deid.classes import CLASS, SIZE, class_table, group_sizes
from cohortveil.deid.recode.recoder import Recoder, Step
from cohortveil.deid.recode.safe_harbor import safe_level
from cohortveil.errors import InputError


@dataclass(frozen=True)
class Ladder:
    """A column's allowed levels, finest first. An atom is a set of values that no level splits.

    Atoms are numbered so that, where the levels nest, every label covers a run of them.
    """

    name: str
    steps: tuple[Step, ...]
    atoms: IntArray
    """The atom of each source value."""
    codes: IntArray
    """By level and atom, a number for the label."""
    costs: FloatArray
    """By level and atom, the cost of the label."""

    @classmethod
    def of(cls, recoder: Recoder, name: str, steps: Sequence[Step]) -> "Ladder":
        codes = np.stack([step.codes for step in steps])
        atoms = np.zeros(codes.shape[1], np.int64)
        for level in codes[::-1]:
            key = atoms * len(level) + level
            _, first, atoms = np.unique(key, return_index=True, return_inverse=True)
        costs = np.stack([step.costs[first] for step in steps])
        if recoder.strategy.objective == "entropy":
            bits = np.stack([recoder.bits(name, step)[first] for step in steps])
            costs = 1 - bits / most_bits(recoder)
        return cls(name, tuple(steps), atoms, np.ascontiguousarray(codes[:, first]), costs)

    @property
    def nests(self) -> bool:
        return all(merges(finer, coarser) for finer, coarser in pairwise(self.steps))


def most_bits(recoder: Recoder) -> float:
    """What a label of one record would tell. Costs are shares of this, so that hiding costs 1."""
    return float(np.log2(max(recoder.records, 2)))


def merges(finer: Step, coarser: Step) -> bool:
    """Whether the coarser step splits none of the finer one's labels. Rare grouping can."""
    parents = np.empty(finer.codes.max() + 1, np.int32)
    parents[finer.codes] = coarser.codes
    return bool((parents[finer.codes] == coarser.codes).all())


def allowed_steps(recoder: Recoder, name: str) -> list[Step]:
    field, strategy = recoder.source.fields[name], recoder.strategy
    levels = list(ladder(field))

    def place(key: str, default: int) -> int:
        level = getattr(strategy, key).get(name)
        if level is None:
            return default
        if name in strategy.generalize:
            raise InputError(f"generalize fixes the level of '{name}', so {key} can't limit it.")
        if level not in (0, *levels):
            choices = ", ".join(map(repr, [0, *levels[1:]]))
            raise InputError(f"{key} of '{name}' must be a level of the search: {choices}.")
        return levels.index(level or None)

    allowed: list[Level | None] = levels[
        place("min_level", 0) : place("max_level", len(levels)) + 1
    ]
    if not allowed:
        raise InputError(f"min_level of '{name}' is above its max_level.")
    if name in strategy.generalize:
        return [recoder.fixed_steps[name]]
    if strategy.safe_harbor:
        allowed = list(dict.fromkeys(safe_level(field, level) for level in allowed))
    return [recoder.step(name, level) for level in allowed]


@dataclass(frozen=True)
class Tuples:
    """The distinct rows of atoms. The order depends on their values alone."""

    frame: Frame
    """The cohort's records, with atoms in the ladders' columns and their tuple's key in `CLASS`."""
    keys: IntArray
    atoms: IntArray
    """By tuple and column. Sorted, with the first column most significant."""
    records: IntArray
    starts: IntArray
    people: IntArray
    """Tuple `i` has `people[starts[i]:starts[i + 1]]`: patient numbers, or one entry of minus n
    for n people who need no names. Below k, names are enough to count any union exactly."""

    @classmethod
    def of(cls, cohort: Cohort, ladders: Sequence[Ladder], k: int, per_patient: bool) -> "Tuples":
        names = [each.name for each in ladders]
        lookups = {
            e.name: engine.by_code(e.name, pl.Series(e.atoms, dtype=pl.Int32)) for e in ladders
        }
        frame = engine.mapped(cohort.frame, lookups)
        frame = engine.pinned(
            engine.keyed(frame, {each.name: each.codes.shape[1] for each in ladders}, CLASS)
        )
        table = engine.fetched(class_table(frame, names)).sort(CLASS)
        keys, records = table[CLASS].to_numpy(), table[RECORDS].to_numpy(writable=True)
        atoms = np.column_stack([table[name].to_numpy() for name in names])
        if not per_patient:
            people = -np.minimum(records, k).astype(np.int32)
            return cls(frame, keys, atoms, records, np.arange(len(keys) + 1), people)
        small = group_sizes(frame, CLASS, per_patient).filter(nw.col(SIZE) < k)
        named = engine.fetched(
            engine.join(engine.tallied(frame, CLASS, PATIENT), small, "semi", CLASS)
        )
        named = named.select(CLASS, pl.col(PATIENT).rank("dense").cast(pl.Int32) - 1)
        listed = table.select(CLASS).join(named, CLASS, "left", maintain_order="left")
        starts = np.append(listed[CLASS].search_sorted(table[CLASS]), listed.height).astype(
            np.int64
        )
        return cls(
            frame,
            keys,
            atoms,
            records,
            starts,
            listed[PATIENT].fill_null(-k).to_numpy(writable=True),
        )
