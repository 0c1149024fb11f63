"""The sensitive values that a class may give away."""

import numpy as np
import polars as pl

from cohortveil.arrays import BoolArray, FloatArray
from cohortveil.data.cohort import Cohort
from cohortveil.data.field import Field
from cohortveil.data.parse.values import Conventions, canonical
from cohortveil.data.recognize.topics import WORDS, topics
from cohortveil.data.spelling import among
from cohortveil.outcomes.binary import TwoSided

_NO, _GOOD, _BAD = (WORDS["cells"][key] for key in ("no", "good_news", "bad_news"))


def usually_harmless(
    cohort: Cohort, name: str, values: pl.Series, patients: FloatArray
) -> BoolArray:
    """The value that most patients have, unless it is plain that another is the good news.

    `values` start with the blank, and `patients` counts the holders of each.
    """
    is_no = among(values, (*_NO, *_GOOD)).to_numpy()
    if values.drop_nulls().to_list() == ["0", "1"]:
        is_no = values.eq_missing("0").to_numpy()
    if is_no.any() and _yes_is_bad(cohort, name, values):
        return is_no
    is_top = (patients == patients.max()) & (2 * patients > cohort.patient_count)
    if is_top.sum() == 1 and not is_top[0]:
        return np.asarray(is_top)
    # Blanks may be those who were not asked, as men are not about pregnancy.
    return np.asarray(is_no & (2 * patients > patients[1:].sum()))


def _yes_is_bad(cohort: Cohort, name: str, values: pl.Series) -> bool:
    task, words = cohort.task, values
    is_label = name == cohort.outcome and values.drop_nulls().to_list() == ["0", "1"]
    if is_label and isinstance(task, TwoSided):
        words = pl.Series(task.positive)
        if among(words, (*_NO, *_GOOD, "0")).any():
            return False
    return "adverse" in topics(name) or bool(among(words, _BAD).any())


def declared_harmless(values: pl.Series, source: Field, labels: pl.Series | None) -> BoolArray:
    """A coarser label is harmless if it is listed, or if all the values under it are."""
    listed = pl.Series(source.column.harmless, dtype=pl.String)
    spelled = canonical(listed, source.column.type, Conventions(".")).drop_nulls()
    choices = (*listed, *spelled)
    harmless = among(values, choices)
    if labels is not None and not source.column.separator:
        telling = labels.filter(~among(source.values, choices) & ~pl.Series(source.blanks))
        harmless = ~values.is_in(telling.implode()).fill_null(False) | harmless
    return harmless.to_numpy()
