"""The user's own cells, in the types and spellings that a model was trained on.

A cohort holds canonical values, such as `E11.9` for `e119`. A model trained elsewhere has never
seen those, and would score them as unknown, which would hide what it remembers.
"""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl

from cohortveil.arrays import BoolArray, IntArray
from cohortveil.data.cohort import Cohort
from cohortveil.data.engine import fetched
from cohortveil.data.read.extract import open_extract
from cohortveil.data.read.table import LINE
from cohortveil.data.records import with_labels, with_patients
from cohortveil.data.schema import Outcome, Source
from cohortveil.data.spelling import TYPED, header_key
from cohortveil.errors import InputError
from cohortveil.learn.external.model import ENCODING_ADVICE, ExternalModel, spelled

ROW = "__row"
_MOST_UNKNOWN = 0.05
"""Of the members' records. A few may have been kept out of training, to validate it."""


@dataclass(frozen=True, eq=False)
class Verbatim:
    """A cohort whose records, and any queries made from them, can be turned back into cells."""

    cohort: Cohort
    frame: nw.DataFrame[Any]

    @classmethod
    def of(cls, cohort: Cohort, cells: Any) -> "Verbatim":
        numbered = cohort.with_codes({ROW: np.arange(len(cohort))})
        return cls(numbered, nw.from_native(cells, eager_only=True))

    @cached_property
    def _examples(self) -> dict[str, tuple[str, IntArray]]:
        """For each of the frame's declared columns: its field, and a row that has each value."""
        fields = {header_key(name): name for name in self.cohort.inputs}
        examples = {}
        for column in self.frame.columns:
            if name := fields.get(header_key(column)):
                rows = np.zeros(len(self.cohort.fields[name].values), int)
                rows[self.cohort.codes(name)] = np.arange(len(self.cohort))
                examples[column] = name, rows
        return examples

    def cells(self, queries: Cohort) -> Any:
        """Each query's own row. Where its value was changed, the cell of a row with that value."""
        rows = queries.codes(ROW)
        changed = []
        for column, (name, examples) in self._examples.items():
            codes = queries.codes(name)
            same = codes == self.cohort.codes(name)[rows]
            if not same.all():
                sources = np.where(same, rows, examples[codes])
                changed.append(nw.maybe_reset_index(self.frame[column][sources]))
        return nw.maybe_reset_index(self.frame[rows]).with_columns(changed).to_native()


def read_cells(
    model: ExternalModel,
    columns: Sequence[str],
    members: BoolArray,
    source: Source,
    data: Any,
    outcome: Outcome,
) -> Any:
    """A data frame's columns as they are, or a file's as pandas would read them."""
    frame = nw.from_native(data, eager_only=True, pass_through=True)
    is_own = isinstance(frame, nw.DataFrame) and set(columns) <= set(frame.columns)
    if is_own and (isinstance(data, pd.DataFrame) or not model.categories):
        kept = _records(source, (), data, outcome)[LINE].to_numpy() - 1
        raw = cells = nw.maybe_reset_index(frame.select(columns)[kept]).to_native()
    else:
        _require_columns(columns, open_extract(source, [outcome.column], data).header)
        raw, cells = _as_pandas(_records(source, columns, data, outcome).select(columns), source)
    for name, learned in model.categories.items():
        if not isinstance(cells[name].dtype, pd.CategoricalDtype):
            column = cells[name]
            if learned is not None:
                column = _as_learned(raw[name], column, learned, members, source.missing)
            cells[name] = _categorical(column, learned) if model.categorical_dtype else column
    return cells


def _require_columns(columns: Sequence[str], header: Sequence[str]) -> None:
    present = set(map(header_key, header))
    if absent := [name for name in columns if header_key(name) not in present]:
        # They go unnamed, since one-hot columns are named after patients' values.
        raise InputError(
            f"The table lacks {len(absent):,} of the model's {len(columns):,} input columns, "
            f"first its input {columns.index(absent[0]) + 1:,}. {ENCODING_ADVICE}"
        )


def _records(source: Source, columns: Sequence[str], data: Any, outcome: Outcome) -> pl.DataFrame:
    """The rows of the study's cohort, with their cells untouched."""
    names = [name for name in (*columns, source.patient, outcome.column) if name]
    extract = with_patients(open_extract(source, names, data), source)
    return fetched(with_labels(extract, source, outcome).frame)


def _as_pandas(table: pl.DataFrame, source: Source) -> tuple[Any, Any]:
    """The columns as text, and with types: the source's own, or else those that pandas infers."""
    read = partial(pd.read_csv, skip_blank_lines=False, low_memory=False)
    table = table.with_columns(
        pl.col(pl.String, pl.Categorical).cast(pl.String).str.strip_prefix(TYPED)
    )
    written, blanks = table.write_csv(quote_style="always").encode(), ["", *source.missing]
    text = table.select(pl.col(pl.String, pl.Categorical)).columns
    raw = read(io.BytesIO(written), dtype=str, keep_default_na=False, na_values="")
    if len(text) == table.width:
        return raw, read(io.BytesIO(written), na_values=blanks, decimal=source.decimal or ".")
    return raw, read(
        io.BytesIO(written),
        dtype=dict.fromkeys(text, str),
        keep_default_na=False,
        na_values=["NaN", *blanks],
        parse_dates=table.select(pl.col(pl.Date, pl.Datetime)).columns,
    )


def _as_learned(
    raw: Any, typed: Any, learned: Sequence[Any], members: BoolArray, markers: Sequence[str]
) -> Any:
    """Each cell as the model's own category, however the file or pandas spells it.

    A missing marker stays as it is if the model learned it as a category.
    """
    known = [value for value in learned if not pd.isna(value)]
    lookup = {spelled(value): value for value in known} | {str(value): value for value in known}
    blank = next((value for value in learned if pd.isna(value)), np.nan)
    codes, distinct = pd.factorize(raw, use_na_sentinel=False)
    inferred = typed.iloc[np.unique(codes, return_index=True)[1]]
    numbers = pd.to_numeric(distinct, errors="coerce")
    values, unknown = [], []
    for cell, value, number in zip(distinct, inferred, numbers, strict=True):
        spellings = [str(cell), spelled(cell)] if pd.notna(cell) else []
        spellings += [spelled(number)] if pd.notna(number) else []
        match = next((each for each in spellings if each in lookup), None)
        is_blank = pd.isna(value) or spelled(cell) in map(spelled, markers)
        unseen = cell if known and isinstance(known[0], str) else value
        values.append(lookup[match] if match is not None else blank if is_blank else unseen)
        unknown.append(match is None and not is_blank)
    if (strangers := np.array(unknown)[codes[members]]).mean() > _MOST_UNKNOWN:
        raise InputError(
            f"In column '{raw.name}', {strangers.sum():,} of the members' records have a category "
            "that the model never learned. Audit it on the table that it was trained from."
        )
    column = pd.Series(values, dtype=object if blank is None else None).take(codes)
    return column.reset_index(drop=True)


def _categorical(column: Any, learned: Sequence[Any] | None) -> Any:
    """Without learned categories, they are those of the whole table, in pandas' order."""
    if learned is None:
        return column.astype("category")
    categories = pd.Index([value for value in learned if not pd.isna(value)])
    return pd.Categorical.from_codes(categories.get_indexer(column), categories)
