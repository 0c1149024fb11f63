"""An extract as a draft sees it, in which no one patient weighs much."""

from collections.abc import Iterator, Mapping
from functools import cached_property, partial

import numpy as np
import polars as pl

from cohortveil.arrays import IntArray
from cohortveil.data.engine import Lookup
from cohortveil.data.engine.polars import looked_up
from cohortveil.data.spelling import are_typed, keys_of, present_text
from cohortveil.draft.profiles import SURE_MARKERS, Profile
from cohortveil.findings import SMALLEST_NAMED_GROUP


class Table(Mapping[str, pl.Series]):
    """Each column as the keys of its cells, made only when it is asked for.

    Once `patients` are known, a column's rare values are missing if few patients have any.
    """

    def __init__(self, cells: pl.DataFrame, patients: IntArray | None = None) -> None:
        self.cells, self._knows_patients = cells, patients is not None
        self.patients = np.arange(cells.height) if patients is None else patients
        sizes = np.bincount(self.patients)
        self.patient_count = int(np.count_nonzero(sizes))
        # In a small extract nothing would count, so there it is a tenth of the patients.
        tenth = max(self.patient_count // 10, 2) if self.patient_count >= 10 else 1
        self._fewest = min(SMALLEST_NAMED_GROUP, tenth)
        self.most_records_of_few = (self._fewest - 1) * int(sizes.max())
        self._weights = 1 / sizes[self.patients] if sizes.max() > 1 else None
        self._distinct: dict[str, pl.Series] = {}
        self._is_kept: dict[str, pl.Series] = {}

    def by_patient(self, patient: str | None) -> "Table":
        """With no more records of any patient than many others have, and none without an id."""
        if patient is None:
            return Table(self.cells, self.patients)
        ids = self._spread(patient, self._keys(patient).rank("dense")).to_frame("id")
        sizes = ids.drop_nulls().group_by("id").len()["len"]
        most = sizes.top_k(SMALLEST_NAMED_GROUP).min()
        is_kept = pl.col("id").is_not_null() & (pl.int_range(pl.len()).over("id") < most)
        kept = ids.select(is_kept).to_series()
        return Table(self.cells.filter(kept), ids["id"].filter(kept).to_numpy().astype(np.int64))

    def many(self, rows: pl.Series) -> bool:
        """Whether these records are those of many patients."""
        marked = self.patients[rows.fill_null(False).to_numpy()]
        return len(marked) > self.most_records_of_few or len(np.unique(marked)) >= self._fewest

    @cached_property
    def profiles(self) -> dict[str, Profile]:
        return {name: self._profile(name) for name in self}

    def _spread(self, name: str, values: pl.Series) -> pl.Series:
        """For each record, the value in the place of its cell."""
        return looked_up(self.cells[name], Lookup(name, self._distinct[name], values))

    def _profile(self, name: str) -> Profile:
        counts = self.cells[name].alias("cell").value_counts(name="records")
        cells, records = counts.get_columns()
        self._distinct[name], text = cells, present_text(cells, SURE_MARKERS)
        many = partial(self._many_with, name, records)
        is_kept, weights, holders = text.is_not_null(), records, records
        if self._weights is not None:
            places = self._spread(name, pl.int_range(len(cells), eager=True)).to_numpy()
            weights = pl.Series(np.bincount(places, self._weights, len(cells)))
            is_unsure = records.is_between(self._fewest, self.most_records_of_few).to_numpy()
            # If even the values that are surely rare have many patients, none will be left out.
            is_unsure = is_unsure & (not many(is_kept & (records < self._fewest)))
            rows = is_unsure[places]
            pairs = pl.Series(self.patients[rows] * len(cells) + places[rows]).unique().to_numpy()
            found = np.bincount(pairs % len(cells), minlength=len(cells))
            holders = pl.Series(np.where(is_unsure, found, records))
        if self._knows_patients and not many(is_rare := is_kept & (holders < self._fewest)):
            is_kept &= ~is_rare
        self._is_kept[name], places_kept = is_kept, is_kept.arg_true()

        def many_among_kept(marked: pl.Series) -> bool:
            nothing = pl.repeat(False, len(cells), eager=True)
            return many(nothing.scatter(places_kept.filter(marked), True))

        written = text.set(are_typed(cells), None)
        return Profile(
            name,
            text.filter(is_kept),
            records.filter(is_kept),
            weights.filter(is_kept),
            written.filter(is_kept),
            many_among_kept,
            has_blanks=many(text.is_null()),
        )

    def _many_with(self, name: str, records: pl.Series, marked: pl.Series) -> bool:
        """Whether many patients have one of these distinct cells."""
        total = records.filter(marked).sum()
        if total < self._fewest or total > self.most_records_of_few:
            return total >= self._fewest
        return self.many(self._spread(name, marked))

    def every_key(self, name: str) -> pl.Series:
        """With the rare values too."""
        return self._spread(name, keys_of(present_text(self._distinct[name], SURE_MARKERS)))

    def __getitem__(self, name: str) -> pl.Series:
        return self._spread(name, self._keys(name)).alias(name)

    def _keys(self, name: str) -> pl.Series:
        kept = self.profiles[name].keys
        keys = pl.repeat(None, len(self._distinct[name]), dtype=pl.String, eager=True)
        return keys.scatter(self._is_kept[name].arg_true(), kept)

    def __iter__(self) -> Iterator[str]:
        return iter(self.cells.columns)

    def __len__(self) -> int:
        return self.cells.width
