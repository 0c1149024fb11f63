"""Students: models fitted to another model's answers, and the choice among them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import expit, logit

from cohortveil.arrays import BoolArray, FloatArray, IntArray
from cohortveil.attacks.additive import Basis, fit_logistic, gram, solve_ridge

_CHECKED_SHARE = 0.2
_PENALTIES = (0.03, 1.0, 30.0)
_LOGISTIC_PENALTY = 0.3
_EXPLAINED_ENOUGH = 0.99
"""Once a student explains this share of the answers' variance, slower ones are not tried."""
_FEWEST_QUERIES_FOR_TREES = 1000


@dataclass(frozen=True, eq=False)
class Copy:
    student: str
    risks: Callable[[IntArray], FloatArray]
    """From `Basis.values` of any records."""


@dataclass(frozen=True, eq=False)
class Queries:
    """The records that were asked about. The last fifth judges what is fitted on the rest."""

    basis: Basis
    values: IntArray

    @property
    def cut(self) -> int:
        return int(len(self.values) * (1 - _CHECKED_SHARE))

    @cached_property
    def design(self) -> sparse.csr_array:
        return self.basis.design(self.values)

    @cached_property
    def fitted(self) -> sparse.csr_array:
        return self.design[: self.cut]

    @cached_property
    def grams(self) -> tuple[FloatArray, FloatArray]:
        """Of the fitted queries, and of all."""
        fitted = gram(self.fitted)
        return fitted, fitted + gram(self.design[self.cut :])

    def scores(self, weights: FloatArray) -> Callable[[IntArray], FloatArray]:
        effects = self.basis.effects(weights)
        return lambda values: effects.take(values) @ np.ones(values.shape[1])

    def copy(self, student: str, weights: FloatArray) -> Copy:
        scores = self.scores(weights)
        return Copy(student, lambda values: expit(scores(values)))


def copy_risks(queries: Queries, answers: FloatArray, floor: float) -> Copy:
    """The student that best predicts the answers kept from it. Answers of 0 count as `floor`."""
    cut = queries.cut

    def error(copy: Copy) -> float:
        return float(np.mean((copy.risks(queries.values[cut:]) - answers[cut:]) ** 2))

    logits = logit(answers.clip(floor, 1 - floor))
    moments = logits[:cut] @ queries.fitted
    ridges = {each: solve_ridge(queries.grams[0], moments, each) for each in _PENALTIES}
    penalty = min(ridges, key=lambda each: error(queries.copy("linear", ridges[each])))
    additive = {"linear": ridges[penalty]}
    tried = [queries.copy("linear", ridges[penalty])]
    if np.ptp(answers) and error(tried[0]) > (1 - _EXPLAINED_ENOUGH) * answers.var():
        if np.any((answers < floor) | (answers > 1 - floor)):  # where logits mislead
            additive["logistic"] = fit_logistic(queries.fitted, answers[:cut], penalty)
            tried.append(queries.copy("logistic", additive["logistic"]))
        if len(answers) >= _FEWEST_QUERIES_FOR_TREES:
            tried.append(_boosted(queries, answers, additive[min(tried, key=error).student]))
    best = min(tried, key=error)
    if best.student != "linear":
        return best
    return queries.copy("linear", solve_ridge(queries.grams[1], logits @ queries.design, penalty))


def copy_flags(queries: Queries, flags: BoolArray, known: IntArray, outcomes: BoolArray) -> Copy:
    """Flags rank records but give no scale, so the attacker takes that from outcomes they know."""
    scores = queries.scores(fit_logistic(queries.design, flags.astype(float), _LOGISTIC_PENALTY))
    line = sparse.csr_array(np.column_stack([np.ones(len(known)), scores(known)]))
    intercept, slope = fit_logistic(line, outcomes.astype(float), 1.0)
    return Copy("logistic", lambda values: expit(intercept + abs(slope) * scores(values)))


def _boosted(queries: Queries, answers: FloatArray, weights: FloatArray) -> Copy:
    """Trees on what an additive student missed, grown until the kept answers stop gaining."""
    from sklearn.ensemble import HistGradientBoostingRegressor

    basis, cut = queries.basis, queries.cut
    additive = queries.copy("", weights).risks
    positions = basis.positions(weights)

    def inputs(values: IntArray) -> FloatArray:
        # Trees bin their inputs, and do so much faster where there are few distinct values.
        level = np.round(16 * logit(additive(values).clip(1e-3, 1 - 1e-3)))
        return np.column_stack([positions.take(values), level])

    asked, missed = inputs(queries.values), answers - additive(queries.values)
    trees = HistGradientBoostingRegressor(
        learning_rate=0.3,
        max_iter=500,
        max_leaf_nodes=31,
        l2_regularization=10,
        early_stopping=True,
        n_iter_no_change=5,
        tol=2e-4 * answers.var(),
        random_state=0,
    ).fit(asked[:cut], missed[:cut], X_val=asked[cut:], y_val=missed[cut:])
    lowest, highest = answers.min(), answers.max()
    return Copy(
        "boosting",
        lambda values: (additive(values) + trees.predict(inputs(values))).clip(lowest, highest),
    )
