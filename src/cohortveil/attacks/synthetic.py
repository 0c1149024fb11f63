"""Membership inference from synthetic rows, as a check on the code that made them.

A record scores by how much commoner its values are in the synthetic table than among members and
non-members together (van Breugel et al., 2023), on random sets of columns (Houssiau et al., 2022).
Small sets find marginals that were measured too exactly, and large ones find copied rows.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from cohortveil.arrays import BoolArray, FloatArray, IntArray
from cohortveil.data.cohort import Cohort
from cohortveil.stats.marginals import common_cells
from cohortveil.stats.transfer import rank_auroc

_SETS = 12
_MARGINAL_CELLS = 30
_ATTACKS = 2


@dataclass(frozen=True)
class Attacked:
    """The better attack's AUROC, by patient."""

    auroc: float
    smaller_side: int

    def margin(self, tail: float) -> float:
        """Luck moves it this far in one direction with a chance of at most `tail` (Hoeffding)."""
        return math.sqrt(math.log(_ATTACKS / tail) / (2 * self.smaller_side))


def attack_synthetic_rows(
    cohort: Cohort, members: BoolArray, synthetic: Cohort, seed: int
) -> tuple[Attacked, Attacked]:
    """The attack on a table that was made from the `members`, and on a plain copy of their rows.

    The members must be the records of a random set of patients, and neither none nor all.
    """
    _, owners = np.unique(cohort.patients, return_inverse=True)
    inside = np.bincount(owners, members) > 0
    random, names = np.random.default_rng([seed, *b"columns"]), list(cohort.fields)
    attacks = (
        (_MARGINAL_CELLS, [*_sets(names, 2, random), *_sets(names, 3, random)]),
        (None, [names, *_sets(names, max(len(names) * 2 // 3, 1), random)]),
    )
    areas = []
    for most, sets in attacks:
        tables = zip((cohort, synthetic), common_cells([cohort, synthetic], most), strict=True)
        both = pl.concat(
            pl.DataFrame({name: cells[name][table.codes(name)] for name in names})
            for table, cells in tables
        )
        sums = np.zeros((2, len(members)))
        for columns in sets:
            _, groups = np.unique(both[columns].hash_rows().to_numpy(), return_inverse=True)
            real, made = groups[: len(members)], groups[len(members) :]
            sums += [_excess(real, made), _excess(real, real[members])]
        scores = (np.bincount(owners, it) / np.bincount(owners) ** 0.5 for it in sums)
        areas.append([rank_auroc(it, inside) for it in scores])
    smaller = int(min(inside.sum(), (~inside).sum()))
    found, copied = np.max(areas, axis=0).tolist()
    return Attacked(found, smaller), Attacked(copied, smaller)


def _sets(names: Sequence[str], size: int, random: np.random.Generator) -> Iterator[list[str]]:
    for _ in range(_SETS):
        yield [names[place] for place in random.permutation(len(names))[:size]]


def _excess(real: IntArray, made: IntArray) -> FloatArray:
    """For each real record, from -1 to 1, how much commoner its group is among the made ones."""
    length = int(max(real.max(), made.max())) + 1
    theirs, ours = (np.bincount(it, minlength=length)[real] / len(it) for it in (made, real))
    ratios = (theirs - ours) / (theirs + ours)
    return np.asarray(ratios - ratios.mean())
