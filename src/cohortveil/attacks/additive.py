"""The attacker's own models: sums of one effect for each column's value.

They are fitted dozens of times in a probe, so they are solved exactly from the normal equations,
and they predict by looking effects up.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse
from scipy.special import expit

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.data.cohort import Cohort
from cohortveil.data.field import Field
from cohortveil.data.levels import category_keys, code_groupings, numbers_of
from cohortveil.kernels import kernel

_KNOT_QUANTILES = (0, 0.05, 0.2, 0.4, 0.6, 0.8, 0.9, 0.97, 0.995, 1)
_DENSE_SHARE, _DENSE_ROWS = 0.2, 4096
"""With this share of its entries set, a design's products are quicker through BLAS."""
_NEWTON_STEPS = 25
_NEWTON_TOLERANCE = 1e-3
"""The fall in mean log loss below which a further step is not worth taking."""


@dataclass(frozen=True, eq=False)
class Basis:
    """Features of every value of some columns. A record's features are those of its values."""

    columns: tuple[str, ...]
    starts: IntArray
    """Where each column's values begin among the rows of `features`."""
    features: sparse.csr_array
    is_number: tuple[bool, ...]

    @classmethod
    def of(cls, known: Cohort, columns: Sequence[str], width: int) -> "Basis":
        """The `width` features that are set most often in the records that the attacker knows."""
        fields = [known.fields[name] for name in columns]
        counts = [
            np.bincount(known.codes(name), minlength=len(field.values))
            for name, field in zip(columns, fields, strict=True)
        ]
        blocks = [
            sparse.hstack(list(_features(field, count)))
            for field, count in zip(fields, counts, strict=True)
        ]
        features = sparse.csr_array(sparse.block_diag(blocks))
        features.eliminate_zeros()
        uses = np.concatenate(counts) @ (features != 0)
        commonest = np.argsort(-uses, kind="stable")[: min(width, np.count_nonzero(uses))]
        starts = np.cumsum([0, *map(len, counts)], dtype=np.int32)[:-1]
        is_number = tuple(field.numbers is not None for field in fields)
        return cls(tuple(columns), starts, features[:, np.sort(commonest)], is_number)

    def values(self, cohort: Cohort) -> IntArray:
        """For each record and column, its value's row in `features`."""
        return np.column_stack([cohort.codes(name) for name in self.columns]) + self.starts

    def design(self, values: IntArray) -> sparse.csr_array:
        """Each record's features, after an intercept."""
        rows = np.arange(0, values.size + 1, values.shape[1], dtype=np.int32)
        shape = len(values), self.features.shape[0]
        one_hot = sparse.csr_array((np.ones(values.size), values.ravel(), rows), shape=shape)
        design = sparse.hstack(
            [sparse.csr_array(np.ones((len(values), 1))), one_hot @ self.features], format="csr"
        )
        design.sort_indices()
        return design

    def effects(self, weights: FloatArray) -> FloatArray:
        """What each value adds to a score, so that a record's is `effects[values].sum(axis=1)`."""
        effects: FloatArray = self.features @ weights[1:] + weights[0] / len(self.columns)
        return effects

    def positions(self, weights: FloatArray) -> FloatArray:
        """For trees: each value's rank in its column, by size for numbers and else by effect."""
        columns = np.split(self.effects(weights), self.starts[1:])
        return np.concatenate(
            [
                np.arange(len(effects)) if is_number else np.unique_inverse(effects)[1]
                for effects, is_number in zip(columns, self.is_number, strict=True)
            ]
        )


def _features(field: Field, counts: IntArray) -> Iterator[sparse.csr_array]:
    numbers = numbers_of(field)
    if numbers is None or np.isnan(numbers[counts > 0]).all():
        for grouping in (None, *code_groupings(field)):
            keys = category_keys(field, grouping).rank("dense").fill_null(0).to_numpy()
            if grouping is None or len(np.unique(keys)) < 0.8 * len(keys):  # else nearly a repeat
                yield sparse.eye_array(keys.max() + 1, format="csr")[keys]
        return
    blank = np.isnan(numbers)
    sample = np.repeat(numbers[~blank], counts[~blank])
    knots = np.unique(np.quantile(sample, _KNOT_QUANTILES, method="inverted_cdf"))
    bends = [np.interp(numbers, knots, peak) for peak in np.eye(len(knots))]
    usual = np.quantile(sample, (0.001, 0.999), method="inverted_cdf")
    sample = sample.clip(*usual)
    line = (numbers.clip(*usual) - sample.mean()) / (sample.std() or 1.0)
    yield sparse.csr_array(np.column_stack([np.where(blank, 0, [line, *bends]).T, blank]))


def gram(design: sparse.csr_array, weights: FloatArray | None = None) -> FloatArray:
    """The upper triangle of X'WX."""
    weights = np.ones(design.shape[0]) if weights is None else weights
    records, width = design.shape
    if design.nnz < _DENSE_SHARE * records * width:
        return _upper_gram(design.indptr, design.indices, design.data, weights, width)
    total = np.zeros((width, width))
    for start in range(0, records, _DENSE_ROWS):
        rows = slice(start, start + _DENSE_ROWS)
        scaled = design[rows].toarray() * np.sqrt(weights[rows, None])
        total += scaled.T @ scaled
    return np.triu(total)


def solve_ridge(gram: FloatArray, moments: FloatArray, penalty: float | FloatArray) -> FloatArray:
    """Weights for one target or several. The intercept, which comes first, is all but free."""
    used = np.flatnonzero(gram.diagonal())
    system = gram.take(used, axis=0).take(used, axis=1)
    penalties = np.broadcast_to(penalty, len(gram))[used]
    penalties[0] = 1e-6
    system.flat[:: len(used) + 1] += penalties
    factor = linalg.cho_factor(system.T, lower=True, overwrite_a=True, check_finite=False)
    weights = np.zeros(moments.shape)
    weights[used] = linalg.cho_solve(factor, moments[used], check_finite=False)
    return weights


def fit_logistic(design: sparse.csr_array, targets: FloatArray, penalty: float) -> FloatArray:
    """Newton's method on the penalized log loss. Targets may lie anywhere from 0 to 1."""

    def loss(weights: FloatArray) -> float:
        logits = design @ weights
        fit = np.logaddexp(0, logits).sum() - targets @ logits
        return float(fit + penalty * weights[1:] @ weights[1:] / 2) / len(targets)

    weights = np.zeros(design.shape[1])
    positives = targets.sum() + 0.5
    weights[0] = np.log(positives / (len(targets) + 1 - positives))
    current = loss(weights)
    for _ in range(_NEWTON_STEPS):
        risks = expit(design @ weights)
        gradient = (risks - targets) @ design
        gradient[1:] += penalty * weights[1:]
        step = solve_ridge(gram(design, risks * (1 - risks) + 1e-9), gradient, penalty)
        while (lower := loss(weights - step)) > current + 1e-12:
            step /= 2
        weights -= step
        if current - lower < _NEWTON_TOLERANCE:
            break
        current = lower
    return weights


@kernel()
def _upper_gram(
    starts: IntArray, columns: IntArray, entries: FloatArray, weights: FloatArray, width: int
) -> FloatArray:
    """SciPy's sparse product takes several times as long, since it builds a sparse result."""
    total = np.zeros((width, width))
    for row in range(len(weights)):
        row_columns = columns[starts[row] : starts[row + 1]]
        row_entries = entries[starts[row] : starts[row + 1]]
        for first in range(len(row_columns)):
            line, scale = total[row_columns[first]], weights[row] * row_entries[first]
            for second in range(first, len(row_columns)):
                line[np.uint32(row_columns[second])] += scale * row_entries[second]
    return total
