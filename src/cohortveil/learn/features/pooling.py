"""Which categories a model may name without privacy. The rest are pooled, as unseen ones are."""

import numpy as np
import polars as pl

from cohortveil.data.cohort import Cohort
from cohortveil.data.field import Field
from cohortveil.data.parse.values import Conventions, canonical
from cohortveil.data.spelling import as_text, keys_of
from cohortveil.findings import SMALLEST_NAMED_GROUP
from cohortveil.stats.groups import patients_in


def declared_keys(field: Field) -> list[str | None]:
    """The values that the study lists, and the blank. Naming them says nothing of any patient."""
    if not field.column.values or field.level is not None:
        return []
    written = as_text(pl.Series(field.column.values))
    labels = canonical(written, field.column.type, Conventions()).fill_null(written)
    return list(dict.fromkeys([*keys_of(labels), None]))


def common_keys(cohort: Cohort, name: str, keys: pl.Series) -> set[str | None]:
    """Of the `keys` of a field's values, those that enough patients have."""
    numbers = keys.rank("dense").fill_null(0).to_numpy().astype(np.int64)
    patients = patients_in(numbers[cohort.codes(name)], cohort.patients, len(keys) + 1)
    return set(keys.filter(patients[numbers] >= SMALLEST_NAMED_GROUP))
