"""Two tables with their columns aligned and counted: what every part of the check starts from."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import narwhals as nw
import numpy as np

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.data.cohort import PATIENT, Cohort
from cohortveil.data.engine import figures
from cohortveil.errors import InputError
from cohortveil.fidelity.alignment import Aligned, aligned, as_categories, by_class
from cohortveil.fidelity.outcome import CLASSES, Classes, classes_of
from cohortveil.fidelity.sides import DIGITS, Both, Side
from cohortveil.fidelity.small_cells import FEW, Cells
from cohortveil.outcomes.binary import TwoSided
from cohortveil.settings import Unit


@dataclass(frozen=True, eq=False)
class Pairing:
    """Says that the later table is some of the source's own records, with new labels."""

    recoded: Cohort
    """Every source record with those labels, whether it was kept or not."""
    kept: str
    """The column of the source's frame that is true for the records that were kept."""
    described: Collection[str] = ()
    """The groups, as `column=label`, whose removed records other results already count."""
    kept_back: Sequence[str] = ()
    """The columns that the strategy leaves out."""


@dataclass(frozen=True, eq=False)
class Comparison:
    sides: Both[Side]
    columns: Mapping[str, Aligned]
    """Those that both tables have, with the outcome first."""
    classes: Classes | None
    """None unless both tables have the outcome."""
    patients: Both[int]
    records: Both[int]
    pairing: Pairing | None
    ignores_removal: bool
    """Whether so few patients lose records that the later side counts those records too."""

    @classmethod
    def of(cls, before: Cohort, after: Cohort, unit: Unit, pairing: Pairing | None) -> "Comparison":
        shared = [name for name in before.fields if name in after.fields]
        if not shared:
            raise InputError("The two tables have no column in common.")
        shared.sort(key=lambda name: name != before.outcome)
        losing, all_but = _losing(before, pairing), after
        if pairing and 0 < losing <= FEW:
            all_but = pairing.recoded
        sides = Both(before, all_but).each(lambda it: Side.of(it, shared, unit))
        real = Both(
            sides.before, sides.after if all_but is after else Side.of(after, shared[:1], unit)
        )
        columns, classes = {}, None
        for name in shared:
            fields = Both(before.fields[name], after.fields[name])
            weights = Both(sides.before.weights[name], sides.after.weights[name])
            if name == before.outcome:
                classes = classes_of(before, name)
            if classes and name == before.outcome and isinstance(before.task, TwoSided):
                values = as_categories(fields, weights.after, pairing is not None)
                columns[name] = by_class(values, classes.by_code, CLASSES)
            else:
                columns[name] = aligned(fields, weights, pairing is not None)
        patients, records = real.each(lambda it: it.patients), real.each(lambda it: it.records)
        return cls(sides, columns, classes, patients, records, pairing, all_but is not after)

    @property
    def is_paired(self) -> bool:
        return self.pairing is not None

    @property
    def outcome(self) -> str | None:
        return self.sides.before.cohort.outcome

    @property
    def removal_rate(self) -> float:
        """Of patients or of records, whichever is higher. A group's loss is set against it."""
        before, after = self.sides
        kept = min(after.patients / before.patients, after.records / before.records)
        return 1 - kept if self.is_paired else 0.0

    @cached_property
    def cells(self) -> dict[str, Cells]:
        groups = Both(*({name: it.groups[n] for name, it in self.columns.items()} for n in (0, 1)))
        patients = Both(
            *(side.patients_in(it) for side, it in zip(self.sides, groups, strict=True))
        )
        return {
            name: self._cells(name, Both(patients[0][name], patients[1][name]))
            for name in self.columns
        }

    def _cells(self, name: str, patients: Both[IntArray]) -> Cells:
        column, sides = self.columns[name], self.sides
        size = len(column.labels)

        def by_group(before: FloatArray, after: FloatArray) -> Both[FloatArray]:
            pairs = zip(column.groups, (before, after), strict=True)
            return Both(*(np.bincount(*it, size).round(DIGITS).astype(float) for it in pairs))

        described = np.zeros(size, bool)
        if self.pairing and self.pairing.described:
            groups = f"{name}=" + column.fields.after.values.fill_null("(missing)")
            described[column.groups.after[groups.is_in(list(self.pairing.described))]] = True
        return Cells(
            by_group(*(it.weights[name] for it in sides)),
            by_group(*(it.units[name] for it in sides)),
            patients.each(lambda it: np.pad(it, (0, size - len(it)))),
            sides.before.counts_records,
            described,
        )


def _losing(source: Cohort, pairing: Pairing | None) -> int:
    """How many patients lose a record."""
    if pairing is None:
        return 0
    removed = source.frame.select(PATIENT, pairing.kept).filter(~nw.col(pairing.kept))
    return figures(removed, nw.col(PATIENT).n_unique())[0]
