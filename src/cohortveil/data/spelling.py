"""Cells as text, and when two spellings mean the same."""

import datetime
import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from functools import lru_cache

import narwhals as nw
import numpy as np
import polars as pl

HIDDEN_LABEL = "*"
OTHER_LABEL = "Other"

NO_VALUE = ("NA", "N/A", "NaN", "NaT", "NULL", "\\N", "#N/A", "#DIV/0!", "#VALUE!", "#NULL!")
"""What R, databases and spreadsheets write for no value. Only in a category can it be one."""

NOT_KNOWN = (
    *NO_VALUE, HIDDEN_LABEL, "?", ".", "..", "n.a.", "unk", "unknown", "not known", "missing",
    "not recorded", "not available", "desconocido", "desconhecido", "ignorado", "inconnu",
    "unbekannt", "미상", "모름",
)  # fmt: skip
"""Categories that say nothing of a patient, whether or not a study lists them as missing."""

TYPED = "\ufdd0"
"""Starts the text of a fraction that its source held as a number, so that no decimal comma
applies to it. Unicode reserves the character for such use, and `as_text` trims it."""

_INVISIBLE = f" \0\t\r\n\u00a0\u200b\u202f\u3000\ufeff{TYPED}"
_WHOLE_FLOAT = r"^(-?[0-9]+)\.0$"
_TRIMMED = (
    pl.first().cast(pl.String).str.strip_chars(_INVISIBLE).str.normalize("NFC").replace("", None)
)
_FOLDED = _TRIMMED.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"\s+", " ")
_KEY = _FOLDED.str.replace(_WHOLE_FLOAT, "${1}")
_FORMULA = r"^[=+\-@\t\r\uff1d\uff0b\uff0d\uff20]"  # the last four are full-width
# A spreadsheet has nothing to run in a number, or in signs alone such as a dipstick's "++".
_HARMLESS = r"^(?:[+-]?[0-9]*[.,]?[0-9]+(?:[eE][+-]?[0-9]+)?|[+\-/]+)$"


def as_text(cells: pl.Series) -> pl.Series:
    """Cells of any type as trimmed text. Empty cells and NaN become null."""
    if cells.dtype.is_float():
        return cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if cells.dtype == pl.Datetime:
        return cells.dt.to_string("%Y-%m-%d %H:%M:%S").str.strip_suffix(" 00:00:00")
    if cells.dtype == pl.Duration:
        return as_text(cells.dt.total_days(fractional=True))
    if cells.dtype == pl.Time:
        return cells.dt.to_string("%H:%M:%S")
    if cells.dtype.is_integer():
        return cells.cast(pl.String)
    return _applied(cells, _TRIMMED)


def _applied(cells: pl.Series, steps: pl.Expr) -> pl.Series:
    """In one query, since each step on a series costs as much as a thousand cells."""
    return cells.to_frame().select(steps).to_series().alias(cells.name)


def cell_text(value: object) -> str | None:
    """One Python value, as a cell of a text column."""
    if isinstance(value, str):
        return value
    if isinstance(value, float | np.floating | Decimal):
        return None if value != value else number_text(str(value).removesuffix(".0"))
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, bytes):
        # pandas reads SAS's text as bytes, and some Parquet writers store text so.
        text = value.decode(errors="surrogateescape")
        return text if text.isprintable() else value.hex()
    if isinstance(value, datetime.timedelta):
        return clock_text(value.total_seconds())
    return None if value is None else str(value)


def number_text(digits: str) -> str:
    return TYPED + digits if "." in digits else digits


def clock_text(seconds: float) -> str:
    """A time of day or a duration, such as `08:30:00` or `36:00:00`."""
    minutes, second = divmod(round(abs(seconds)), 60)
    return f"{'-' if seconds < 0 else ''}{minutes // 60:02}:{minutes % 60:02}:{second:02}"


def are_typed(cells: pl.Series) -> pl.Series:
    """Which cells their source held as numbers."""
    if isinstance(cells.dtype, pl.String | pl.Categorical):
        return cells.cast(pl.String).str.starts_with(TYPED).fill_null(False)
    return cells.is_not_null()


def keys_of(text: pl.Series) -> pl.Series:
    """Text without its letter case or width, repeated spaces, or a spreadsheet's `.0`."""
    return _applied(text if text.dtype == pl.String else as_text(text), _KEY)


@lru_cache(maxsize=256)
def _keys(choices: tuple[str, ...]) -> list[str]:
    return keys_of(pl.Series(choices, dtype=pl.String)).drop_nulls().to_list()


def among(text: pl.Series, choices: Sequence[str]) -> pl.Series:
    """Which cells are one of `choices`, however they are spelled."""
    wanted = _keys(tuple(choices))
    if len(text) > 1000 and not re.search("[0-9]", "".join(wanted)):
        text = text.set(text.str.contains("[0-9]").fill_null(False), None)  # ids are many
    return _applied(text, _KEY.is_in(wanted).fill_null(False))


def are_words(text: pl.Series) -> pl.Series:
    """Which cells have no digit, and so can't be a misspelled number, date or code."""
    return ~text.str.contains(r"\d")


def present_text(cells: pl.Series, missing: Sequence[str]) -> pl.Series:
    """`as_text`, with null for the study's missing markers."""
    text = as_text(cells)
    return text.set(among(text, missing), None) if missing else text


def as_inert_text(labels: pl.Series) -> pl.Series:
    """CSV has no types, so an apostrophe keeps a spreadsheet from running a cell."""
    runs = labels.str.contains(_FORMULA) & ~labels.str.contains(_HARMLESS)
    return ("'" + labels).zip_with(runs.fill_null(False), labels)


def header_key(name: str) -> str:
    """A column's name without its letter case, and with underscores and dots as spaces."""
    words = unicodedata.normalize("NFKC", name).strip(_INVISIBLE).casefold()
    return " ".join(words.replace("_", " ").replace(".", " ").split())


def id_text(column: str, missing: Sequence[str], exact: bool, is_plain: bool) -> nw.Expr:
    """One spelling for each id, on any engine, since ids are too many to gather.

    `is_plain` says that the cells are known to need no trimming or folding.
    """
    trimmed = folded = nw.col(column)
    if not is_plain:
        trimmed = trimmed.str.strip_chars(_INVISIBLE)
        upper = trimmed.str.to_uppercase()
        folded = (
            nw.when(upper.str.contains(_WHOLE_FLOAT))
            .then(upper.str.replace_all(r"\.0$", ""))
            .otherwise(upper)
        )
    blanks = map(str.upper, _keys(tuple(missing)))
    return nw.when(~folded.is_in(["", *blanks])).then(trimmed if exact else folded)
