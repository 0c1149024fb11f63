"""Pseudonyms and date shifts. Both are keyed hashes of the patient's id, so they repeat."""

import hmac
import secrets
from dataclasses import replace
from pathlib import Path

import narwhals as nw
import polars as pl

from cohortveil.data.cohort import PATIENT, Cohort
from cohortveil.data.engine import Frame, Lookup, by_code, fetched, mapped, pinned, with_derived
from cohortveil.data.parse.values import in_natural_order, positions
from cohortveil.errors import InputError

KEY_BYTES = 32

_SHIFT = "__shift"
# Stands for a missing date, since a null would not survive the lookups.
_NOT_A_DAY = -(10**9)


def read_key(path: Path | None) -> bytes:
    """The key file's bytes. Without a file, a new key that is never stored."""
    if path is None:
        return secrets.token_bytes(KEY_BYTES)
    key = path.read_bytes() if path.is_file() else b""
    if len(key) < KEY_BYTES:
        raise InputError(
            f"The key file {path} must exist and hold at least {KEY_BYTES} random bytes. Make one "
            'with: python -c "import secrets; print(secrets.token_hex())" > FILE'
        )
    return key


def check_key_is_outside(key_file: Path | None, folder: Path) -> None:
    if key_file is None:
        return
    places = (key_file.resolve(), key_file.parent.resolve())
    if any(place.is_relative_to(folder.resolve()) for place in places):
        raise InputError(
            f"The key file {key_file} lies in the output folder, and whoever has it can undo the "
            "pseudonyms and date shifts. Keep it elsewhere, or choose another folder."
        )


def with_pseudonyms(cohort: Cohort, key: bytes, target: str) -> Frame:
    """Add the first 128 bits of an HMAC-SHA256 of each record's patient id, in hexadecimal."""

    def pseudonym(patient: str) -> str:
        return hmac.digest(key, b"pseudonym:" + patient.encode(), "sha256")[:16].hex()

    return with_derived(cohort.frame, PATIENT, cohort.patient_ids, pseudonym, target)


def with_shifted_dates(cohort: Cohort, key: bytes, most_days: int) -> Cohort:
    """Move all of a patient's dates by the same number of days, never 0."""
    names = [name for name, field in cohort.fields.items() if field.column.type == "date"]
    if not names:
        raise InputError('date_shift needs a column with type = "date".')

    def shift(patient: str) -> str:
        draw = int.from_bytes(hmac.digest(key, b"shift:" + patient.encode(), "sha256"))
        days = draw % (2 * most_days) - most_days
        return str(days + (days >= 0))

    frame = with_derived(cohort.frame, PATIENT, cohort.patient_ids, shift, _SHIFT)
    frame = frame.with_columns(nw.col(_SHIFT).cast(nw.Int32))
    cohort = replace(cohort, frame=pinned(frame))
    for name in names:
        cohort = _shifted(cohort, name)
    return replace(cohort, frame=cohort.frame.drop(_SHIFT))


def _shifted(cohort: Cohort, name: str) -> Cohort:
    field = cohort.fields[name]
    days = field.values.str.to_date("%Y-%m-%d", strict=False).to_physical()
    if field.hierarchy or days.null_count() > field.values.null_count():
        raise InputError(
            f"date_shift needs whole dates, with a day, and no hierarchy file in column '{name}'."
        )
    frame = mapped(cohort.frame, {name: by_code(name, days.fill_null(_NOT_A_DAY))})
    day = nw.col(name)
    frame = frame.with_columns(
        nw.when(day == _NOT_A_DAY).then(day).otherwise(day + nw.col(_SHIFT)).alias(name)
    )
    moved = fetched(frame.select(name).unique())[name]
    labels = moved.replace(_NOT_A_DAY, None).cast(pl.Date).cast(pl.String)
    values = in_natural_order(labels, "date")
    frame = mapped(frame, {name: Lookup(name, moved, positions(labels, values))})
    return replace(
        cohort, frame=frame, fields={**cohort.fields, name: replace(field, values=values)}
    )
