"""Which rows of an extract count as records, whose they are, and what their outcome is."""

from collections.abc import Sequence
from dataclasses import replace

import narwhals as nw
import polars as pl

from cohortveil.data import engine
from cohortveil.data.cohort import LABEL, PATIENT
from cohortveil.data.engine import Frame, Lookup
from cohortveil.data.read.extract import Extract, with_ids
from cohortveil.data.schema import Outcome, Source
from cohortveil.data.spelling import NO_VALUE, among, present_text
from cohortveil.errors import InputError

_SYNONYMS = (("1", "true"), ("0", "false"), ("y", "yes"), ("n", "no"))
_ROUNDED_ID = r"^[0-9](\.[0-9]+)?[eE]\+[0-9]+$"
_FULL_WIDTH = "[\uff01-\uff5e]"


def with_patients(extract: Extract, source: Source) -> Extract:
    """Add `PATIENT`, the id as text, if the study has a patient column."""
    if source.patient is None:
        return extract
    blanks = source.model_copy(update={"missing": (*source.missing, *NO_VALUE)})
    frame = with_ids(extract.frame, {PATIENT: source.patient}, blanks)
    extract, blank = replace(extract, frame=frame), nw.col(PATIENT).is_null()
    if not engine.count(frame.filter(blank)):
        return extract
    if source.blank_patient is None:
        raise InputError(
            f"{extract.place(source.patient, blank)}: the patient id is blank. Set [data] "
            'blank_patient to "drop" to leave such records out, or to "separate" if you know '
            "that each is a different person."
        )
    if source.blank_patient == "drop":
        return replace(extract, frame=frame.filter(~blank))
    # No id starts with a space, so these can't collide with one.
    own_id = nw.concat_str(nw.lit(" "), nw.col("__row"))
    frame = engine.with_row_ids(frame, "__row").with_columns(nw.col(PATIENT).fill_null(own_id))
    return replace(extract, frame=frame.drop("__row"))


def check_id_spellings(ids: Frame, extract: Extract, source: Source) -> None:
    """Refuse distinct ids that may be one patient's, since that would overstate k."""
    if source.patient is None or source.exact_ids:
        return
    text = nw.col(PATIENT)
    rounded = text.str.contains(_ROUNDED_ID)
    if engine.count(ids.filter(rounded)):
        raise InputError(
            f"{extract.place(source.patient, rounded)}: the patient id is in scientific notation, "
            "so it has probably lost digits. Export the column as text."
        )
    wide = text.str.contains(_FULL_WIDTH)
    if engine.count(ids.filter(wide)):
        raise InputError(
            f"{extract.place(source.patient, wide)}: the patient id has full-width characters. "
            "Retype it, or set [data] exact_ids = true if no patient's id is written both ways."
        )
    if not engine.count(ids.filter(text.str.starts_with("0"))):
        return
    bare = text.str.replace_all("^0+", "")
    repeats = ids.select(bare).group_by(PATIENT).agg(nw.len()).filter(nw.col("len") > 1)
    if twins := engine.count(repeats):
        example = engine.fetched(repeats.select(text.min())).item()
        raise InputError(
            f"{extract.place(source.patient, bare == example)}: {twins:,} patient id(s) appear "
            "with different numbers of leading zeros. Pad them alike, or set [data] exact_ids = "
            "true if they are different patients."
        )


def with_labels(extract: Extract, source: Source, outcome: Outcome | None) -> Extract:
    """Add `LABEL`, if the study has an outcome."""
    if outcome is None:
        return extract
    name = outcome.column
    cells = engine.counted(extract.frame, [name])[name]["cell"]
    text = present_text(cells, (*source.missing, *NO_VALUE))
    if text.has_nulls() and outcome.blank is None:
        raise InputError(
            f"{extract.place_of(name, cells.filter(text.is_null()))}: the outcome is blank. Set "
            '[outcome] blank to "drop" to leave such records out, or to "negative".'
        )
    labels = outcome_labels(text, outcome)
    frame = engine.mapped(extract.frame, {LABEL: Lookup(name, cells, labels)})
    return replace(extract, frame=frame.drop_nulls(LABEL) if labels.has_nulls() else frame)


def are_listed_positive(text: pl.Series, positive: Sequence[str]) -> pl.Series:
    listed = pl.Series(positive)
    alike = (word for words in _SYNONYMS if among(listed, words).any() for word in words)
    return among(text, (*positive, *alike))


def outcome_labels(text: pl.Series, outcome: Outcome) -> pl.Series:
    """Whether each cell is positive, or null if its record is to be dropped."""
    labels = are_listed_positive(text, outcome.positive)
    if outcome.blank == "drop":
        labels = labels.set(text.is_null(), None)
    if labels.drop_nulls().n_unique() == 1:
        raise InputError(
            f"The outcome '{outcome.column}' has one class: {'every' if labels.any() else 'no'} "
            "record has a value that [outcome] positive lists."
        )
    return labels
