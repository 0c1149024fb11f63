"""The usual features for a peer: z-scores, flags for blanks, and every category."""

import numpy as np
from scipy import sparse

from cohortveil.data.levels import numbers_of
from cohortveil.learn.features.layout import MatrixLayout, QuantileTransform, Vocabulary


def standard_layout(cohort):
    parts = MatrixLayout.of(cohort).parts
    return MatrixLayout(
        parts=[it if isinstance(it, Vocabulary) else _z_score(cohort, it.column) for it in parts]
    )


def one_hot(layout, cohort):
    return sparse.hstack([sparse.csr_array(layout.dense(cohort)), layout.indicators(cohort)], "csr")


def _z_score(cohort, name):
    numbers = numbers_of(cohort.fields[name])[cohort.codes(name)]
    known = numbers[~np.isnan(numbers)]
    knots = np.unique([known.min(), known.max()])
    heights, blank = [(knots - known.mean()) / (known.std() or 1)], [0.0]
    if len(known) < len(numbers):
        heights, blank = [*heights, 0 * knots], [0.0, 1.0]
    return QuantileTransform(column=name, knots=knots, heights=heights, blank=blank)
