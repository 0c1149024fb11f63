"""Each term's interval before and after, and their overlap (Karr et al., 2006)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import NormalDist, fmean
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from cohortveil.arrays import BoolArray, FloatArray
from cohortveil.fidelity.alignment import FIRST_NAMED
from cohortveil.fidelity.comparison import Comparison
from cohortveil.fidelity.regression.fitting import Fit, fit, independent
from cohortveil.fidelity.regression.records import Records, sampling_shares
from cohortveil.fidelity.regression.terms import Block, blocks
from cohortveil.fidelity.rows import Figure, row
from cohortveil.fidelity.severity import hidden_share
from cohortveil.fidelity.sides import Both
from cohortveil.fidelity.small_cells import FEW
from cohortveil.findings import Measure
from cohortveil.outcomes import regression as models
from cohortveil.outcomes.task import Truth

METHOD = "regression"
_DIGITS = 4  # a fit is no more exact, and equal tables should overlap fully
_Z = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Interval:
    middle: float
    radius: float
    model: models.Regression

    def overlap(self, other: "Interval") -> float:
        """The mean of the shares of each interval that the other covers."""
        high = min(self.middle + self.radius, other.middle + other.radius)
        low = max(self.middle - self.radius, other.middle - other.radius)
        return round(max(high - low, 0) * (1 / self.radius + 1 / other.radius) / 4, _DIGITS)

    @property
    def effect(self) -> Figure:
        with np.errstate(over="ignore"):
            ends = self.middle + np.array([0, -1, 1]) * self.radius
            return Figure(*self.model.as_effect(ends).tolist())


@dataclass(frozen=True)
class Term:
    names: dict[str, Any]
    before: Interval | None
    after: Interval | None
    status: str | None
    """Why the source has no estimate: `collinear` or `separated`. Or why the later table has
    none: `hidden`, `gone` or `inestimable`."""

    @property
    def overlap(self) -> float | None:
        """A term that is lost has none, and one that the source lacks doesn't count."""
        if self.before is None:
            return None
        return self.before.overlap(self.after) if self.after else 0.0

    def rows(self) -> Iterator[Measure]:
        names, effect = self.names | {"status": self.status}, self.names["effect"]
        yield row(f"{effect}_before", self.before.effect if self.before else None, METHOD, **names)
        if self.before:
            yield row(f"{effect}_after", self.after.effect if self.after else None, METHOD, **names)
            yield row("overlap", self.overlap, METHOD, **names)


@dataclass(frozen=True)
class Regression:
    terms: Sequence[Term] = ()
    facts: dict[str, Any] = field(default_factory=dict)

    def rows(self) -> Iterator[Measure]:
        overlaps = [it.overlap for it in self.terms if it.overlap is not None]
        lost = sum(it.before is not None and it.after is None for it in self.terms)
        facts = self.facts if overlaps else {"reason": "no_terms"} | self.facts
        yield row("compared_terms", len(overlaps), METHOD, **facts, lost_terms=lost)
        if overlaps:
            yield row("mean_overlap", fmean(overlaps), METHOD)
            yield row("worst_overlap", min(overlaps), METHOD)
        for term in self.terms:
            yield from term.rows()


def regression(comparison: Comparison) -> Regression:
    name, sides = comparison.outcome, comparison.sides
    if name is None or comparison.classes is None:
        return Regression(facts={"reason": "outcome_absent" if name else "no_outcome"})
    shares = later = sampling_shares(comparison.classes.records)
    if not comparison.is_paired:
        scale = sides.before.records / sides.after.records
        later = sampling_shares(comparison.classes.records / scale)
    column = comparison.columns[name]
    shown = (it >= (FIRST_NAMED if column.is_outcome else 0) for it in column.groups)
    records = Both(*map(Records.of, sides, shown, (shares, later)))
    if records.before.patients_by_class(0 * records.before.classes, 1).min() <= FEW:
        return Regression(facts={"reason": "few_outcomes"})
    chosen, crowded, unusable = blocks(comparison, records.before)
    if comparison.is_paired and len(chosen) == 1 and not chosen[0].scale:
        return Regression(facts={"reason": "one_column"})  # its figures would give the counts
    facts = {
        "outcome": name,
        "sampled": bool(min(*shares, *later) < 1),
        "records": len(records.before.classes),
        "crowded_out": crowded,
        "without_terms": unusable,
    }
    # On matrices this small, threads only wait for each other.
    with threadpool_limits(1, "blas"):
        truth = Truth.of(records.before.cohort)
        fitted = truth.task.regressions(truth) if chosen else []
        fitted = [it for it in fitted if not it.of or _patients_with(it, records.before) > FEW]
        terms = [term for model in fitted for term in _terms(comparison, chosen, records, model)]
    return Regression(terms, facts | {"kind": truth.task.type})


def _patients_with(model: models.Regression, records: Records) -> int:
    """One patient's many records can make a class common, and a report would name it."""
    return len(np.unique(records.cohort.patients[model.response(records.cohort)[:, 0] == 1]))


def _terms(
    comparison: Comparison,
    chosen: Sequence[Block],
    records: Both[Records],
    model: models.Regression,
) -> Iterator[Term]:
    design = _design(chosen, records.before, 0)
    is_term = np.concatenate([[False], *(np.arange(it.terms + 2) < it.terms for it in chosen)])
    in_source, was_empty = independent(design), ~design.any(axis=1)
    before, after = _fitted(design, in_source, records.before, model), None
    if before and len(records.after.classes):
        design = _design(chosen, records.after, 1)
        # Whatever only repeats others in the source stays out, so that terms keep their meaning.
        used = (in_source | was_empty) & design.any(axis=1)
        after = _fitted(
            design, used, records.after, model, before.coefficients * before.is_estimable
        )
    places = iter(np.flatnonzero(is_term).tolist())
    for block in chosen:
        is_hidden = hidden_share(comparison, block.name) == 1
        for names, is_gone in zip(block.names(), block.lacking(records.after), strict=True):
            place, names = next(places), names | {"effect": model.effect, "of": model.of}
            was, now = (_interval(it, place, block.per_step, model) for it in (before, after))
            if was is None:
                yield Term(names, None, None, "separated" if in_source[place] else "collinear")
            elif is_gone:
                yield Term(names, was, None, "hidden" if is_hidden else "gone")
            else:
                yield Term(names, was, now, None if now else "inestimable")


def _design(chosen: Sequence[Block], records: Records, side: int) -> FloatArray:
    intercept = np.ones((1, len(records.classes)))
    return np.concatenate([intercept, *(it.design(records, side) for it in chosen)])


def _fitted(
    design: FloatArray,
    used: BoolArray,
    records: Records,
    model: models.Regression,
    start: FloatArray | None = None,
) -> Fit | None:
    """With a figure for every row of the design, whether it is used or not."""
    response, start = model.response(records.cohort), None if start is None else start[used]
    is_shown = np.isfinite(response).all(axis=1)
    if not (is_shown.any() and np.ptp(response[is_shown], axis=0).any()):
        return None
    rows = slice(None) if is_shown.all() else is_shown
    loss = partial(lambda shown, predictor: model.loss(predictor, shown), response[rows])
    found = fit(
        design[used][:, rows], loss, records.weights[rows], records.cohort.patients[rows], start
    )
    whole = Fit(np.zeros(len(used)), np.zeros(len(used)), np.zeros(len(used), bool))
    for target, figures in zip(whole, found, strict=True):
        target[used] = figures
    return whole


def _interval(
    fitted: Fit | None, place: int, scale: float, model: models.Regression
) -> Interval | None:
    if fitted is None or not fitted.is_estimable[place] or not fitted.errors[place]:
        return None
    return Interval(
        float(fitted.coefficients[place] * scale), float(_Z * fitted.errors[place] * scale), model
    )
