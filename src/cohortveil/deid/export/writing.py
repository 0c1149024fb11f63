"""A release as rows and as files."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from cohortveil.data import engine
from cohortveil.data.engine import Frame, Lookup
from cohortveil.data.field import Field
from cohortveil.data.recognize.identifiers import refuse_identifiers
from cohortveil.data.spelling import as_inert_text
from cohortveil.deid.classes import CLASS
from cohortveil.deid.export.dictionary import added_columns
from cohortveil.deid.export.reweighting import class_weights
from cohortveil.deid.recode.keys import check_key_is_outside, read_key, with_pseudonyms
from cohortveil.deid.release import Release
from cohortveil.errors import InputError
from cohortveil.output import Writer
from cohortveil.settings import TableFormat


@dataclass(frozen=True, eq=False)
class FinalRows:
    """The kept records, still as codes. A frame and a file made from them hold the same rows."""

    release: Release
    codes: Frame

    @classmethod
    def of(cls, release: Release) -> "FinalRows":
        """Shuffle the rows, and count them again."""
        refuse_identifiers(release.released)
        rows = release.kept_rows
        pseudonym, weight = added_columns(release)
        if weight:
            rows = engine.left_join(rows, class_weights(release, weight), CLASS)
        if pseudonym:
            key = read_key(release.strategy.key_file)
            rows = with_pseudonyms(replace(release.cohort, frame=rows), key, pseudonym)
        rows = engine.shuffled(
            rows.select(filter(None, (pseudonym, *release.cohort.frame.columns, weight)))
        )
        if not release.requirement.is_met(replace(release.cohort, frame=rows)):
            raise InputError("The final rows break the strategy's criteria, so none is released.")
        return cls(release, rows.select(filter(None, (pseudonym, *release.cohort.fields, weight))))

    def frame(self) -> Any:
        """A Polars frame, or a Spark frame if the source is on Spark."""
        return engine.mapped(self.codes, self._labels(_typed, self.codes.columns)).to_native()

    def writer(self, form: TableFormat, folder: Path) -> Writer:
        check_key_is_outside(self.release.strategy.key_file, folder)
        if form != "csv":
            return engine.writer(self.codes, self._labels(_typed, self.codes.columns), form)
        names = as_inert_text(pl.Series(self.codes.columns)).to_list()
        rows = self.codes.rename(dict(zip(self.codes.columns, names, strict=True)))
        return engine.writer(
            rows, self._labels(lambda field: as_inert_text(field.values), names), form
        )

    def _labels(self, spell: Callable[[Field], pl.Series], names: list[str]) -> dict[str, Lookup]:
        lookups = {}
        for name, written in zip(self.codes.columns, names, strict=True):
            if field := self.release.cohort.fields.get(name):
                # A text column shares one buffer of labels, which must hold no suppressed one.
                used = set(engine.fetched(engine.tallied(self.codes, name))[name])
                labels = [it if code in used else None for code, it in enumerate(field.values)]
                values = pl.Series(labels, dtype=pl.String)
                lookups[written] = engine.by_code(written, spell(replace(field, values=values)))
        return lookups


def _typed(field: Field) -> pl.Series:
    """Numbers as numbers, if all labels are. Codes, dates and bands stay text."""
    is_flag = field.column.role == "sensitive" and set(field.values.drop_nulls()) <= {"0", "1"}
    if field.column.type == "number" or is_flag:
        for dtype in (pl.Int64, pl.Float64):
            numbers = field.values.cast(dtype, strict=False)
            if numbers.null_count() == field.values.null_count():
                return numbers
    return field.values
