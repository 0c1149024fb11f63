"""Ages over 89 are pooled, and no other column may tell them apart again."""

import numpy as np

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.data.cohort import PATIENT, Cohort
from cohortveil.data.engine import RECORDS, fetched, tallied
from cohortveil.data.parse.ages import OLDEST

_FEWEST, _CHANCE = 3, 1e-4


def _holders(
    cohort: Cohort, age: str, name: str, labels: IntArray | None = None
) -> tuple[FloatArray, FloatArray]:
    """For each label of a column: its holders over 89, and all of them. Zero if `age` is none."""
    field = cohort.fields[age]
    if field.column.type != "age" or field.numbers is None or not (field.numbers >= OLDEST).any():
        return np.zeros(1), np.ones(1)
    counts = fetched(tallied(tallied(cohort.frame, name, age, PATIENT), name, age))
    codes, sizes = counts[name].to_numpy(), counts[RECORDS].to_numpy()
    codes, is_old = codes if labels is None else labels[codes], field.numbers[counts[age]] >= OLDEST
    return np.bincount(codes, sizes * is_old) * 1.0, np.bincount(codes, sizes) * 1.0


def marks_the_oldest(cohort: Cohort, age: str, name: str) -> bool:
    """Whether only patients over 89 have some value, and more of them than luck explains."""
    old, everyone = _holders(cohort, age, name)
    most = old[old == everyone].max(initial=0)
    return bool((old.sum() / everyone.sum()) ** most * len(old) < _CHANCE)


def splits_the_oldest(cohort: Cohort, age: str, name: str, labels: IntArray | None) -> bool:
    """Whether some labels mostly mean an age over 89, and those patients don't share one label."""
    old, everyone = _holders(cohort, age, name, labels)
    mostly = max(0.6, (1 + old.sum() / everyone.sum()) / 2)
    return bool(old[old > mostly * everyone].sum() >= _FEWEST and old.max() < 0.9 * old.sum())
