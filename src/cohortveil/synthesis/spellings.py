"""How a private product spells its categories.

A cohort spells each category as most records do, which one patient can sway. So a spelling is
shown only if the study declares it, or if it passes the noisy threshold in its own right. That
takes each record's own spelling. Without it, a category is shown as its key, in lower case.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from cohortveil.data.cohort import Cohort
from cohortveil.data.field import Field
from cohortveil.data.levels import generalize
from cohortveil.data.load import read_table
from cohortveil.data.parse.values import Conventions, canonical, in_natural_order, positions
from cohortveil.data.schema import HIDDEN, Column
from cohortveil.data.spelling import HIDDEN_LABEL, as_text, keys_of, present_text
from cohortveil.synthesis.settings import Declarations


@dataclass(frozen=True, eq=False)
class WrittenField(Field):
    """A category whose values are its cells as they were written. Several may share a key."""


def as_written(cohort: Cohort, study: Declarations, data: Any = None) -> Cohort:
    """A whole cohort in memory, with the cells of its categories and its outcome read again."""
    columns = {
        name: field.column
        for name, field in cohort.fields.items()
        if field.column.type == "category" and not field.hierarchy
    }
    cells = read_table(study.data, columns, data, study.outcome) if columns else pl.DataFrame()
    fields, codes = dict(cohort.fields), {}
    for name, column in columns.items():
        distinct = cells[name].unique()
        text = present_text(distinct, column.missing)
        values = in_natural_order(text, "category")
        fields[name] = WrittenField(column, values, name=name)
        codes[name] = positions(text, values).gather(positions(cells[name], distinct)).to_numpy()
    return replace(cohort.with_codes(codes), fields=fields)


def own_spellings(field: Field) -> pl.Series:
    """Each value in a spelling that depends on no other patient."""
    is_swayed = field.column.type == "category" and not field.hierarchy
    return field.keys if is_swayed and not isinstance(field, WrittenField) else field.values


def declared_labels(field: Field) -> list[str]:
    """The values that the study lists, at the field's level. Naming them reveals nothing."""
    if field.level == HIDDEN:
        return [HIDDEN_LABEL]
    if field.hierarchy:
        labels = pl.Series([row[0] for row in field.hierarchy])
    elif field.column.values:
        labels = as_labels(field.column.values, field.column)
    else:
        return []
    labels = generalize(replace(field, values=labels.drop_nulls(), level=None), field.level)
    return labels.filter(keys_of(labels).is_first_distinct()).to_list()


def as_labels(cells: Sequence[str], column: Column) -> pl.Series:
    """Cells of a study file, as a cohort would hold them."""
    text = as_text(pl.Series(cells, dtype=pl.String))
    return canonical(text, column.type, Conventions(".")).fill_null(text)
