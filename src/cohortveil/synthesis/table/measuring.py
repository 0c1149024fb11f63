"""The only steps of a synthesis that see records: noisy histograms, and then noisy moments."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import narwhals as nw
import numpy as np
import polars as pl

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.data.cohort import Cohort
from cohortveil.data.engine import RECORDS, Frame, by_code, mapped, pinned, weighed
from cohortveil.data.field import Field
from cohortveil.outcomes.binary import TwoSided
from cohortveil.privacy.weighted import NoisySums
from cohortveil.synthesis.columns.categories import category_weight, measure_categories
from cohortveil.synthesis.columns.code_lists import code_list_weight, measure_code_list
from cohortveil.synthesis.columns.marginal import Marginal, Measured
from cohortveil.synthesis.columns.numbers import measure_numbers, number_weights
from cohortveil.synthesis.columns.outcome import as_outcome, measure_outcome
from cohortveil.synthesis.columns.visits import MOST_RECORDS, measure_visits
from cohortveil.synthesis.table.basis import Basis, basis_of, outcome_basis, visits_basis
from cohortveil.synthesis.table.moments import Moments, PairQuery, feature_owners, feature_places
from cohortveil.synthesis.table.shrinkage import Evidence
from cohortveil.synthesis.weights import WEIGHT

_OUTCOME_SHARE, _VISITS_SHARE = 0.04, 0.2
"""Of the histograms' budget."""
_VISITS_PAIRS, _VISITS_WITH_OUTCOME = 0.1, 0.04
"""Of the moments' budget."""
_OUTCOME_ROUNDS = (0.4, 0.6)
_ALL_CELLS, _FEWEST_CELLS, _MOST_CELLS = 4_000, 4, 48
"""The cells of all columns together, which bounds the memory, and the limits for one column."""


@dataclass(frozen=True, eq=False)
class Histograms:
    """What the histograms may spend on each column. It follows from the study and a noisy count."""

    weights: Mapping[str, float]
    is_scarce: bool

    @classmethod
    def of(cls, cohort: Cohort, has_repeats: bool, is_scarce: bool) -> "Histograms":
        weights = {name: _weight(it, is_scarce) for name, it in cohort.fields.items()}
        own = weights.pop(cohort.outcome or "", 1.0)
        total = sum(weights.values()) + 1
        if cohort.outcome:
            weights[cohort.outcome] = (
                max(1.0, total * _OUTCOME_SHARE) if isinstance(cohort.task, TwoSided) else own
            )
        return cls(
            {RECORDS: total * _VISITS_SHARE, **weights} if has_repeats else weights, is_scarce
        )

    @property
    def total(self) -> float:
        return sum(self.weights.values())


def _is_numeric(field: Field) -> bool:
    is_listed = field.hierarchy or field.column.values
    return field.column.type in ("number", "age", "date") and not is_listed


def _weight(field: Field, is_scarce: bool) -> float:
    if field.column.separator:
        return code_list_weight(field)
    return sum(number_weights(is_scarce)) if _is_numeric(field) else category_weight(field)


@dataclass(frozen=True, eq=False)
class Variable:
    """What the chain draws: a column, one flag of a list of codes, or the number of records."""

    column: str
    marginal: Marginal


@dataclass(frozen=True, eq=False)
class Measurements:
    """All that fitting and drawing may know. Everything in it is covered by the guarantee."""

    units: int
    variables: Mapping[str, Variable]
    """In the chain's order: `RECORDS` first, and the outcome last."""
    bases: Mapping[str, Basis]
    moments: Moments
    rare_codes: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """For each list of codes, the rates of those that have no flag."""


def measure(
    cohort: Cohort,
    frame: Frame,
    units: int,
    histograms: Histograms,
    sums: tuple[NoisySums, NoisySums],
    random: np.random.Generator,
) -> Measurements:
    """`frame` is the cohort's, weighted. `sums` pay for the histograms and for the moments."""
    of_columns, of_pairs = sums
    frame = frame.with_columns(nw.col(RECORDS).clip(upper_bound=MOST_RECORDS))
    sizes = {name: len(it.values) for name, it in cohort.fields.items()}
    exact = weighed(frame, {RECORDS: MOST_RECORDS + 1, **sizes}, WEIGHT)
    found, rare_codes = dict[str, tuple[str, Measured]](), {}
    for name, weight in histograms.weights.items():
        if name == RECORDS:
            found[name] = name, measure_visits(exact[name].to_numpy(), units, of_columns, weight)
            continue
        column = cohort.fields[name]
        given = column, exact[name].to_numpy(), units, of_columns
        if name == cohort.outcome and isinstance(cohort.task, TwoSided):
            found[name] = name, measure_outcome(*given, weight, cohort.task)
        elif column.column.separator:
            codes = measure_code_list(*given)
            rare_codes[name] = codes.rates
            for flag in codes.flags:
                found[f"__flag{len(found)}"] = name, flag
        elif _is_numeric(column):
            found[name] = name, measure_numbers(*given, number_weights(histograms.is_scarce))
        else:
            found[name] = name, measure_categories(*given)
    for name in cohort.task.columns if cohort.task else ():
        if name in found and not (name == cohort.outcome and isinstance(cohort.task, TwoSided)):
            marginal, bins = found[name][1]
            found[name] = name, (as_outcome(marginal, cohort.fields[name]), bins)

    noise = of_pairs.deviation(0.6) * len(found) / units
    most = int(np.clip(_ALL_CELLS / len(found), _FEWEST_CELLS, _MOST_CELLS))
    variables, bases, lookups = {}, {}, {}
    for name, (source, (marginal, bins)) in found.items():
        variables[name] = Variable(source, marginal)
        is_label = name == cohort.outcome and isinstance(cohort.task, TwoSided)
        own = outcome_basis if is_label else {RECORDS: visits_basis}.get(name)
        bases[name] = own(marginal) if own else basis_of(marginal, noise, most)
        lookups[name] = by_code(source, _cells_of_values(bases[name], bins))
    frame = pinned(mapped(frame, lookups).select(*bases, WEIGHT))
    pairs = _Pairs(frame, bases, units, of_pairs, random)
    return Measurements(units, variables, bases, pairs.measured(cohort.outcome, noise), rare_codes)


def _cells_of_values(basis: Basis, bins: IntArray) -> pl.Series:
    """A value without a cell gets one past the last, which has no features."""
    cells = np.append(basis.cells, -1)[bins]
    return pl.Series(np.where(cells < 0, len(basis.shares), cells), dtype=pl.Int32)


@dataclass(frozen=True, eq=False)
class _Pairs:
    frame: Frame
    bases: Mapping[str, Basis]
    units: int
    sums: NoisySums
    random: np.random.Generator

    def measured(self, outcome: str | None, noise: float) -> Moments:
        """With the number of records, then with the outcome, then among all other columns."""
        scales = {name: it.scales for name, it in self.bases.items() if len(it.scales)}
        inputs = {name: it for name, it in scales.items() if name not in (RECORDS, outcome)}
        size = len(feature_owners(self.bases))
        moments, left = Moments(np.zeros((size, size)), np.zeros((size, size))), 1.0
        if RECORDS in scales:
            for names, weight in ((inputs, _VISITS_PAIRS), ([outcome], _VISITS_WITH_OUTCOME)):
                if chosen := {name: it for name, it in scales.items() if name in names}:
                    moments += self._query({RECORDS: scales[RECORDS], **chosen}, RECORDS, weight)
                    left -= weight
        if outcome and outcome in scales and inputs:
            # The more noise there is, the more of the budget goes to the pairs that matter most.
            share = float(np.clip(0.4 * (noise / 0.01) ** 0.2, 0.1, 0.7)) if len(inputs) > 1 else 1
            chosen = inputs
            for part in _OUTCOME_ROUNDS:
                weight = left * share * part
                moments += self._query({**chosen, outcome: scales[outcome]}, outcome, weight)
                chosen = self._promising(moments, outcome, inputs)
            left *= 1 - share
        return moments + self._query(inputs, None, left) if len(inputs) > 1 else moments

    def _query(
        self, scales: Mapping[str, FloatArray], target: str | None, weight: float
    ) -> Moments:
        query = PairQuery(self.bases, scales, target)
        return query.measured(self.frame, self.units, self.sums, weight, self.random)

    def _promising(
        self, moments: Moments, outcome: str, inputs: Mapping[str, FloatArray]
    ) -> dict[str, FloatArray]:
        """Larger scales for the features whose noisy moments show that they tell the outcome."""
        places = feature_places(self.bases)
        rows, first = np.arange(places[outcome].start), places[outcome].start
        own = slice(first, first + 1)
        priors = np.concatenate([basis.priors for basis in self.bases.values()])
        means, variances = moments.means[rows, own], moments.variances(rows, own)
        owners = feature_owners(self.bases)[rows]
        shares = Evidence(means, variances, priors[rows, None], owners).believed()
        signal = ((shares * means) ** 2 + shares * variances)[:, 0]
        return {name: signal[places[name]] ** 0.25 for name in inputs}
