"""Membership inference from synthetic rows, as a check on the code that made them.

A record scores by how much commoner its values are in the synthetic table than among members and
non-members together (van Breugel et al., 2023), on random sets of columns (Houssiau et al., 2022).
Small sets find marginals that were measured too exactly, and large ones find copied rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import astuple

import numpy as np
import polars as pl

from cohortveil.arrays import BoolArray, FloatArray, IntArray
from cohortveil.attacks.membership.controls import Control, Controls
from cohortveil.attacks.membership.exposure import Exposure, find_exposure
from cohortveil.attacks.membership.population import Population
from cohortveil.attacks.membership.scoring.performance import rate_row
from cohortveil.attacks.membership.splits import halves
from cohortveil.attacks.membership.verdict import judge, under_guarantee
from cohortveil.attacks.settings import Margins
from cohortveil.data.cohort import Cohort
from cohortveil.data.engine import fetched
from cohortveil.findings import SMALLEST_NAMED_GROUP, Findings, Verdict
from cohortveil.stats.marginals import on_common_cells

_SETS = 12
_MARGINAL_CELLS = 30
_SURE = 50_000
"""As for a model, luck overturns a proof once in a million times."""


def measure_synthetic_membership(
    cohort: Cohort,
    members: BoolArray,
    synthetic: Cohort,
    margins: Margins,
    bound: Margins | None,
    seed: int,
) -> Findings:
    """`synthetic` was made from the `members` among the records, who are a random set of patients.

    `bound` is the most that its guarantee allows. The same attacks run on a table that copies the
    members' rows, which they must expose, and for a random half, which they must not.
    """
    population = Population.of(cohort.patients)
    inside = population.members(members)
    if len(population) < SMALLEST_NAMED_GROUP or inside.all() or not inside.any():
        verdict = Verdict("membership", "undetermined", "attacks", "too_few")
        return Findings(verdicts=(under_guarantee(verdict, margins, bound, ()),))
    scores, copied = _scores(cohort, members, synthetic, population.owners, seed)

    def exposure(
        inside: BoolArray, scores: dict[str, FloatArray], comparisons: int = 1
    ) -> Exposure:
        runs = {name: [its_scores] for name, its_scores in scores.items()}
        return find_exposure(population, [inside], runs, comparisons)[0]

    found, copying = exposure(inside, scores), exposure(inside, copied)
    null = exposure(halves(len(population), 1, seed + 1_000_003)[0], copied)
    controls = Controls(*(Control(it, it.exceeds(margins)) for it in (copying, null)))
    suspects = [exposure(inside, scores, _SURE)] if bound and found.exceeds(bound) else []
    beating = [it for it in suspects if bound and it.exceeds(bound)]
    verdict = under_guarantee(
        judge([found], controls, margins, bound, False), margins, bound, beating
    )

    details = {
        "patients": found.patients,
        "exposed": found.exceeds(margins),
        "attack": found.attack,
    }
    rows = [
        rate_row(metric, astuple(figures), details, method="best", unit="patient")
        for metric, figures in (("auroc", found.auroc), ("tpr_at_1pct", found.tpr))
    ]
    rows += [
        rate_row(
            "auroc",
            astuple(it.exposure.auroc),
            {"flagged": it.flagged},
            method=name,
            unit="patient",
        )
        for name, it in (("copying_control", controls.memorizing), ("null_control", controls.null))
    ]
    return Findings(tuple(rows), (verdict,))


def _scores(
    cohort: Cohort, members: BoolArray, synthetic: Cohort, owners: IntArray, seed: int
) -> tuple[dict[str, FloatArray], dict[str, FloatArray]]:
    """Each attack's score for each patient: from the synthetic table, and from a copy."""
    random, names = np.random.default_rng([seed, *b"columns"]), list(cohort.fields)
    attacks = {
        "marginals": (_MARGINAL_CELLS, [*_sets(names, 2, random), *_sets(names, 3, random)]),
        "rows": (None, [names, *_sets(names, max(len(names) * 2 // 3, 1), random)]),
    }
    scores, copied = {}, {}
    for attack, (cells, sets) in attacks.items():
        frames, _ = on_common_cells(cohort, [synthetic], cells)
        both, sums = pl.concat(map(fetched, frames)), np.zeros((2, len(members)))
        for columns in sets:
            _, groups = np.unique(both[columns].hash_rows().to_numpy(), return_inverse=True)
            real, made = groups[: len(members)], groups[len(members) :]
            sums += [_excess(real, made), _excess(real, real[members])]
        scores[attack], copied[attack] = (
            np.bincount(owners, it) / np.bincount(owners) ** 0.5 for it in sums
        )
    return scores, copied


def _sets(names: Sequence[str], size: int, random: np.random.Generator) -> Iterator[list[str]]:
    for _ in range(_SETS):
        yield [names[place] for place in random.permutation(len(names))[:size]]


def _excess(real: IntArray, made: IntArray) -> FloatArray:
    """For each real record, how over-represented its group is among the made ones, from -1 to 1."""
    length = int(max(real.max(), made.max(initial=0))) + 1
    theirs, ours = (
        np.bincount(it, minlength=length)[real] / max(len(it), 1) for it in (made, real)
    )
    ratios = (theirs - ours) / (theirs + ours)
    return np.asarray(ratios - ratios.mean())
