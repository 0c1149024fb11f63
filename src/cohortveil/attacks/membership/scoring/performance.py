"""One attack's figures over the whole cohort, per patient or per record."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from cohortveil.arrays import BoolArray, FloatArray, IntArray
from cohortveil.attacks.membership.scoring.rates import Scoreboard
from cohortveil.attacks.membership.scoring.roster import Roster
from cohortveil.attacks.settings import ROC_FPRS
from cohortveil.findings import Measure
from cohortveil.settings import Unit
from cohortveil.stats.bootstrap import Resampler
from cohortveil.stats.estimate import Estimate, mean_over_runs
from cohortveil.stats.ranking import auroc, roc_counts

PLOTTED = ("confidence", "loss", "lira", "rmia")


class Examiner:
    """Turns each run's scores for one kind of unit into rows."""

    def __init__(
        self,
        unit: Unit,
        owners: IntArray,
        members: Sequence[BoolArray],
        folds: BoolArray,
        resampler: Resampler,
    ) -> None:
        """`owners` gives the patient of each scored unit, and `folds` the fold of each patient."""
        self._unit, self._owners, self._members = unit, owners, members
        self._folds, self._resampler = folds[owners], resampler
        self._choosers = np.flatnonzero(self._folds), np.flatnonzero(~self._folds)
        self._board = Scoreboard(members, Roster.everyone(len(owners)), ROC_FPRS, owners=owners)
        sides = np.array(members), ~np.array(members)
        self._sides = [(side, resampler.total(owners, side.sum(axis=0))) for side in sides]

    def rows(
        self, method: str, scores: Sequence[FloatArray], membership_rate: float
    ) -> Iterator[Measure]:
        about: dict[str, Any] = {"method": method, "unit": self._unit}
        area = mean_auroc(self._resampler, self._owners, self._members, scores)
        yield area.measure("membership", "auroc", **about)
        yield from self.decision_rows(method, self.flags(scores))

        rates = self._board.rate(scores)
        by_fpr = np.array([rates.tpr[0], rates.tpr_low[0], rates.tpr_high[0]]).T
        tprs = dict(zip(ROC_FPRS, by_fpr, strict=True))
        yield rate_row("tpr_at_1pct", tprs[0.01], **about)
        yield rate_row("tpr_at_0.1pct", tprs[0.001], **about)
        right = membership_rate * tprs[0.01]
        precision = right / (right + (1 - membership_rate) * 0.01)
        details = {"membership_rate": membership_rate, "fpr": 0.01}
        yield rate_row("precision", precision, details, **about)
        if method in PLOTTED:
            for fpr, tpr in tprs.items():
                if np.isfinite(tpr[0]):
                    yield rate_row("roc", tpr, {"fpr": fpr}, **about)

    def flags(self, scores: Sequence[FloatArray]) -> list[BoolArray]:
        """Who is called a member in each run, by the best threshold of the other fold."""
        flags = []
        for run, members in zip(scores, self._members, strict=True):
            thresholds = np.array([best_threshold(run[it], members[it]) for it in self._choosers])
            flags.append(run >= thresholds.take(self._folds))
        return flags

    def decision_rows(self, method: str, flags: Sequence[BoolArray]) -> Iterator[Measure]:
        """Advantage, and the accuracy among equally many members and non-members."""
        flagged = np.array(flags)
        found, mistaken = (
            self._resampler.total(self._owners, (flagged & side).sum(axis=0)) / count
            for side, count in self._sides
        )
        advantage = found - mistaken
        for metric, estimate in {"advantage": advantage, "accuracy": advantage / 2 + 0.5}.items():
            yield estimate.measure("membership", metric, method=method, unit=self._unit)


def mean_auroc(
    resampler: Resampler,
    owners: IntArray,
    members: Sequence[BoolArray],
    scores: Sequence[FloatArray],
) -> Estimate:
    runs = zip(members, scores, strict=True)
    return mean_over_runs([auroc(resampler, owners, *run) for run in runs])


def group_auroc(
    resampler: Resampler,
    patients: IntArray,
    members: Sequence[BoolArray],
    scores: Sequence[FloatArray],
) -> Estimate:
    """The per-patient AUROC among some of the patients."""
    return mean_auroc(
        *resampler.among(patients),
        [run[patients] for run in members],
        [run[patients] for run in scores],
    )


def best_threshold(scores: FloatArray, members: BoolArray) -> float:
    """The lowest score to call a member, for the greatest advantage on these very scores."""
    order, edges, found, mistaken = roc_counts(members, scores)
    best = np.argmax(found * mistaken[-1] - mistaken * found[-1])
    return float(scores[order[edges[best] - 1]]) if best else np.inf


def rate_row(
    metric: str,
    figures: FloatArray | Sequence[float],
    details: dict[str, Any] | None = None,
    **about: Any,
) -> Measure:
    """A row from a value and its two bounds, which says so if the sample can't measure it."""
    value, low, high = figures
    note = {} if np.isfinite(value) else {"note": "not measurable"}
    return Measure("membership", metric, value, low, high, details=(details or {}) | note, **about)
