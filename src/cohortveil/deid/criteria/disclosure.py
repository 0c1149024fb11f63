"""Classes in which everyone has the same sensitive value, so that knowing the class tells it.

This is l-diversity's homogeneity attack (Machanavajjhala et al., 2007) on one side only: a class
in which all survived gives away nothing that needs protecting.
"""

from dataclasses import dataclass

import narwhals as nw
import numpy as np
import polars as pl

from cohortveil.arrays import BoolArray, IntArray
from cohortveil.data.cohort import PATIENT, Cohort
from cohortveil.data.engine import RECORDS, Frame, by_code, fetched, left_join, mapped, tallied
from cohortveil.data.field import Field
from cohortveil.data.levels import single_codes
from cohortveil.data.parse.values import Conventions, canonical
from cohortveil.data.spelling import among
from cohortveil.deid.classes import CLASS, SIZE, among_classes, group_sizes
from cohortveil.findings import SMALLEST_NAMED_GROUP

_ITEM = "__item"
_BLANK = 0


@dataclass(frozen=True, eq=False)
class Secret:
    """A sensitive column as items: its values, or the codes in its cells. Item 0 is a blank."""

    column: str
    items: pl.DataFrame
    """The items of each code of the column."""
    harmless: BoolArray
    is_mostly_blank: bool
    usual: str | None
    """The value that is taken as harmless because most patients have it, if it may be named."""

    @classmethod
    def of(cls, cohort: Cohort, name: str, source: Field, labels: pl.Series | None) -> "Secret":
        """`labels` has the released label of each value of `source`, if the column was recoded."""
        owners, singles = single_codes(cohort.fields[name])
        values = singles.values.set(pl.Series(singles.blanks), None)
        numbers = values.rank("dense").fill_null(_BLANK).cast(pl.Int32)
        items = pl.DataFrame({name: pl.Series(owners, dtype=pl.Int32), _ITEM: numbers})
        values = pl.concat(
            [pl.Series([None], dtype=pl.String), values.drop_nulls().unique().sort()]
        )
        holders = fetched(group_sizes(_itemized(cohort.frame, name, items), _ITEM, True))
        top = holders.filter(pl.col(SIZE) == pl.col(SIZE).max())
        is_usual = top.height == 1 and 2 * top[SIZE][0] > cohort.patient_count
        usual = top[_ITEM][0] if is_usual else None
        if source.column.harmless is not None:
            harmless = _declared_harmless(values, source, labels)
            return cls(name, items, harmless, usual == _BLANK, None)
        harmless = np.arange(len(values)) == usual
        named = values[usual] if usual and top[SIZE][0] >= SMALLEST_NAMED_GROUP else None
        return cls(name, items, harmless, usual == _BLANK, named)

    def disclosing(self, frame: Frame, patients: pl.DataFrame) -> IntArray:
        """The classes in which each patient who has a value has the same one, and not harmless.

        A blank hides nothing, unless most patients have one, as where only a yes is recorded. Then
        it takes more than half of the class to give a value away. `patients` has each class's size.
        """
        item, holders = pl.col(_ITEM), pl.col(RECORDS)
        telling = ~item.is_in([_BLANK, *np.flatnonzero(self.harmless)])
        # Few classes have as many records of one item as they have patients with a value.
        cells = fetched(tallied(frame, CLASS, self.column)).join(self.items, self.column)
        cells = cells.group_by(CLASS, _ITEM).agg(holders.sum()).join(patients[[CLASS, SIZE]], CLASS)
        blanks = (holders * (item == _BLANK)).sum().over(CLASS)
        suspects = cells.filter(telling & (holders + blanks >= pl.col(SIZE)))[CLASS]
        if suspects.is_empty():
            return suspects.to_numpy()
        frame = among_classes(frame.select(CLASS, PATIENT, self.column), suspects)
        frame = _itemized(frame, self.column, self.items)
        known = fetched(group_sizes(frame.filter(nw.col(_ITEM) != _BLANK), CLASS, True))
        held = fetched(tallied(tallied(frame, CLASS, _ITEM, PATIENT), CLASS, _ITEM)).filter(telling)
        found = held.join(known.select(CLASS, pl.col(SIZE).alias(RECORDS)), [CLASS, RECORDS])
        if self.is_mostly_blank:
            found = found.join(patients[[CLASS, SIZE]], CLASS).filter(2 * holders > pl.col(SIZE))
        return np.unique(found[CLASS].to_numpy())


def _itemized(frame: Frame, name: str, items: pl.DataFrame) -> Frame:
    """Add `_ITEM`. A record with several codes is repeated for each."""
    if items[name].is_unique().all():
        return mapped(frame, {_ITEM: by_code(name, items[_ITEM])})
    return left_join(frame, items, name)


def _declared_harmless(values: pl.Series, source: Field, labels: pl.Series | None) -> BoolArray:
    """A coarser label is harmless if it is listed, or if all the values under it are."""
    listed = pl.Series(source.column.harmless, dtype=pl.String)
    spelled = canonical(listed, source.column.type, Conventions(".")).drop_nulls()
    choices = (*listed, *spelled)
    harmless = among(values, choices)
    if labels is not None and not source.column.separator:
        telling = labels.filter(~among(source.values, choices) & ~pl.Series(source.blanks))
        harmless = ~values.is_in(telling.implode()).fill_null(False) | harmless
    return harmless.to_numpy()
