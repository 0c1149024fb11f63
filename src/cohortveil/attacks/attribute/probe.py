"""Guessing sensitive values with one fitted model and by imputation (Jayaraman and Evans, 2022).

The attacker knows a record's outcome and its other columns, and has a short list of candidates
that holds the true value. A model that memorized the record fits its outcome best under that one.
"""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.special import logit

from cohortveil.arrays import BoolArray, FloatArray, IntArray
from cohortveil.attacks.additive import Basis, gram, solve_ridge
from cohortveil.attacks.target import Probe, Target
from cohortveil.data.cohort import Cohort
from cohortveil.data.field import Field
from cohortveil.findings import SMALLEST_NAMED_GROUP
from cohortveil.outcomes.task import Truth

_MOST_CLASSES = 5
_FEWEST_RECORDS_IN_CLASS = 100
_KNOWN_SHARE = 0.25
"""The share of patients whose values the attacker knows, and learns to impute from."""
_IMPUTER_RECORDS_PER_CLASS = 1500
_IMPUTER_WIDTH = 300
_IMPUTER_PENALTY = 30.0
_TRUST = np.array([0.01, 0.03, 0.1, 0.3, 1, 1000])
"""Weights that the attacker may give the model's evidence, beside the imputer's."""
_CONTROL_SHARE = 0.5
"""The share of members' records that the control model knows by heart."""
_SURE = 1e-6


@dataclass(frozen=True, eq=False)
class _Game:
    """Records with one outcome, each to be put in one class of a column's values."""

    rows: IntArray
    truth: IntArray
    weights: FloatArray
    """Every class counts alike, so that a rare value can't hide behind a common one."""
    candidates: IntArray
    """For each record and class, a value: the record's own, or that of another in the class."""
    imputed: FloatArray
    """For each record and class, the imputer's score."""


def probe_attribute(target: Target) -> Probe:
    """For each attacked record: whether the imputer, the attack and the control guessed right."""
    cohort, predict = target.cohort, target.predict
    if predict is None:
        return {}
    random = np.random.default_rng([target.seed, target.run, *b"attribute"])
    known = (random.random(cohort.patient_count) < _KNOWN_SHARE)[cohort.patients]
    folds = (random.random(cohort.patient_count) < 0.5)[cohort.patients]
    parts = []
    for column, name in enumerate(cohort.sensitive_inputs):
        others = [other for other in cohort.inputs if other != name]
        # With no other input, the outcome, which is the same for all in a game, imputes nothing.
        basis = Basis.of(cohort, others or [str(cohort.outcome)], _IMPUTER_WIDTH)
        for positive in (False, True):
            rows = random.permutation(np.flatnonzero(cohort.labels == positive))
            game = _game(target, name, rows, known, basis, random)
            if game is None:
                continue
            asked = cohort.take(game.rows.repeat(game.candidates.shape[1]))
            answers = predict(asked.with_codes({name: game.candidates.ravel()}))
            fits = Truth.of(asked).chances(answers).reshape(game.candidates.shape)
            members, fold = target.scored.members[game.rows], folds[game.rows]
            by_heart = members & (random.random(len(members)) < _CONTROL_SHARE)
            control = fits.copy()
            control[by_heart, game.truth[by_heart]] = 1
            parts.append(
                {
                    "column": np.full(len(members), column, np.int16),
                    "rows": game.rows,
                    "member": members,
                    "weight": game.weights * len(rows) / len(cohort),
                    "imputed": game.imputed.argmax(axis=1) == game.truth,
                    "attacked": _guessed_right(game, fits, members, fold),
                    "control": _guessed_right(game, control, members, fold),
                }
            )
    return {key: np.concatenate([part[key] for part in parts]) for key in (parts or [{}])[0]}


def _game(
    target: Target, name: str, rows: IntArray, known: BoolArray, basis: Basis, random: Generator
) -> _Game | None:
    """`rows` are in random order. None if fewer than two classes have enough patients."""
    cohort, members, settings = target.cohort, target.scored.members, target.settings
    codes = cohort.codes(name)
    classes = _classes(cohort.fields[name], codes[rows])[codes[rows]]
    cells = []
    for each in np.unique(classes):
        of_class = rows[classes == each]
        targets = of_class[~known[of_class]]
        cell = (
            of_class[known[of_class]][:_IMPUTER_RECORDS_PER_CLASS],
            targets[members[targets]][: settings.attribute_records],
            targets[~members[targets]][: settings.attribute_records],
        )
        if min(len(np.unique(cohort.patients[part])) for part in cell) >= SMALLEST_NAMED_GROUP:
            cells.append(cell)
    if len(cells) < 2:
        return None
    attacked = [part for _, *sides in cells for part in sides]
    sizes = np.array([len(part) for part in attacked])
    rows, truth = np.concatenate(attacked), np.repeat(np.arange(len(attacked)) // 2, sizes)
    # Decoys come from the attacked records, so that they are no more familiar to the imputer.
    candidates = np.column_stack(
        [random.choice(codes[np.concatenate(sides)], len(rows)) for _, *sides in cells]
    )
    candidates[np.arange(len(rows)), truth] = codes[rows]
    imputed = _imputed(cohort, basis, [examples for examples, *_ in cells], rows)
    return _Game(rows, truth, np.repeat(1 / sizes / len(cells), sizes), candidates, imputed)


def _classes(field: Field, codes: IntArray) -> IntArray:
    """Each value's class: a band of numbers, one of the commonest values, or a pool of others."""
    counts = np.bincount(codes, minlength=len(field.values))
    if field.numbers is not None and np.count_nonzero(counts) > _MOST_CLASSES:
        blank = np.isnan(field.numbers)
        filled = counts * ~blank
        bands = (np.cumsum(filled) - filled / 2) * (_MOST_CLASSES - 1) // filled.sum()
        return np.where(blank, -1, bands).astype(int)
    ranks = np.argsort(np.argsort(-counts, kind="stable"))
    common = int(np.count_nonzero(counts >= _FEWEST_RECORDS_IN_CLASS))
    common = min(common, _MOST_CLASSES - 1)
    pools = min(
        int(counts[ranks >= common].sum()) // _FEWEST_RECORDS_IN_CLASS, _MOST_CLASSES - common
    )
    if not pools:  # the rest joins the rarest common value, unless that is the only one
        return ranks.clip(max=max(common - 1, 1))
    return np.where(ranks < common, ranks, common + (ranks - common) % pools)


def _imputed(cohort: Cohort, basis: Basis, examples: list[IntArray], rows: IntArray) -> FloatArray:
    """Least squares on class indicators, with the classes weighted alike."""
    sizes = np.array([len(part) for part in examples])
    weights = np.repeat(sizes.mean() / sizes, sizes)
    design = basis.design(basis.values(cohort.take(np.concatenate(examples))))
    indicators = np.eye(len(examples)).repeat(sizes, axis=0) * weights[:, None]
    fitted = solve_ridge(gram(design, weights), design.T @ indicators, _IMPUTER_PENALTY)
    scores: FloatArray = basis.design(basis.values(cohort.take(rows))) @ fitted
    return scores


def _guessed_right(game: _Game, fits: FloatArray, members: BoolArray, fold: BoolArray) -> BoolArray:
    """`fits` is the model's probability of the true outcome under each candidate.

    How far to trust the model is settled on the members of the other fold of patients.
    """
    evidence = logit(fits.clip(_SURE, 1 - _SURE))
    evidence -= evidence.mean(axis=1, keepdims=True)
    evidence -= evidence.mean(axis=0)  # what a value says of anyone's risk is no memory
    evidence /= max(evidence.std(), _SURE)
    right = (game.imputed + _TRUST[:, None, None] * evidence).argmax(axis=2) == game.truth
    best = [np.argmax(right @ (game.weights * members * other)) for other in (~fold, fold)]
    return np.asarray(np.where(fold, right[best[0]], right[best[1]]))
