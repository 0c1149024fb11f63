"""From noisy measurements to rows. Nothing here sees a record, or a value that was not named."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import narwhals as nw
import numpy as np
import polars as pl

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.data.cohort import LABEL, PATIENT, Cohort
from cohortveil.data.engine import RECORDS
from cohortveil.data.field import Field
from cohortveil.data.parse.values import in_natural_order, positions
from cohortveil.outcomes.task import Task
from cohortveil.synthesis.columns.code_lists import joined_codes
from cohortveil.synthesis.columns.marginal import Marginal
from cohortveil.synthesis.table.basis import Basis
from cohortveil.synthesis.table.measuring import Measurements
from cohortveil.synthesis.table.model import Chain

_GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True, eq=False)
class SyntheticTable:
    """Everything in it is covered by the guarantee."""

    cohort: Cohort
    """In memory. Each row is a person."""
    pooled: Mapping[str, float]
    """For each column, the share of patients whose value is written as a coarser one."""
    visits: Marginal | None = None
    """The records that a patient was taken to have, if there can be several."""

    def labels(self) -> pl.DataFrame:
        table, fields = self.cohort.table, self.cohort.fields
        return pl.DataFrame({name: it.values.gather(table[name]) for name, it in fields.items()})


def drawn_table(
    measured: Measurements,
    fields: Mapping[str, Field],
    task: Task | None,
    rows: int | None,
    most_rows: int,
    random: np.random.Generator,
) -> SyntheticTable:
    """`fields` hold what the study declares, and no values."""
    chain, records = Chain.fitted(measured.bases, measured.moments, random), float(measured.units)
    if visits := measured.variables.get(RECORDS):
        # Each patient was measured with a weight of 1, but a row stands for a record.
        mass = visits.marginal.shares * np.asarray(visits.marginal.sizes)
        chain, records = chain.starting_with(mass), records * mass.sum()
    rows = rows or min(round(records), most_rows)
    cells, codes = (
        chain.drawn(rows, random),
        {PATIENT: pl.int_range(rows, dtype=pl.Int32, eager=True)},
    )
    outcome = task and task.column
    strata, made, pooled = cells[outcome] if outcome else np.zeros(rows, np.int8), {}, {}
    for column, field in fields.items():
        parts = []
        for name, variable in measured.variables.items():
            if variable.column == column:
                marginal, pooled[column] = variable.marginal, variable.marginal.pooled
                bins, offsets = _bins(marginal, measured.bases[name], cells[name], strata, random)
                parts.append(marginal.drawn(bins, offsets))
        labels, places = parts[0]
        if column in measured.rare_codes:
            flags, separator = [it.gather(at) for it, at in parts], str(field.column.separator)
            labels = joined_codes(flags, measured.rare_codes[column], separator, random)
            places = np.arange(rows)
        values = in_natural_order(labels, field.column.type)
        made[column], codes[column] = (
            replace(field, values=values),
            positions(labels, values)[places],
        )
    if task:
        codes[LABEL] = pl.Series(task.labels_of(made[task.column])).gather(codes[task.column])
    frame = nw.from_native(pl.DataFrame(codes))
    return SyntheticTable(
        Cohort(frame, made, rows, task, synthetic=True), pooled, visits.marginal if visits else None
    )


def _bins(
    marginal: Marginal, basis: Basis, cells: IntArray, strata: IntArray, random: np.random.Generator
) -> tuple[IntArray, FloatArray]:
    """Each row's bin within its cell, and its offset there. They lie evenly in each stratum."""
    order = random.permutation(len(cells))
    order = order[np.argsort((cells.astype(np.int16) * 128 + strata)[order], kind="stable")]
    points = np.empty(len(cells))
    points[order] = (random.random() + _GOLDEN * np.arange(len(cells))) % 1
    points = cells + points.clip(1e-9, 1 - 1e-9)
    by_cell = np.argsort(basis.cells, kind="stable")[np.sum(basis.cells < 0) :]
    widths = marginal.shares[by_cell] / basis.shares[basis.cells[by_cell]]
    ends = np.cumsum(widths)
    places = np.searchsorted(ends[:-1], points)
    return by_cell[places], ((ends[places] - points) / widths[places]).clip(0, 1)
