"""ZIP codes, and their three-digit areas."""

import polars as pl

RESTRICTED_AREAS = (
    *("036", "059", "063", "102", "202", "203", "204", "205", "369", "556", "692", "753"),
    *("772", "790", "821", "823", "830", "831", "878", "879", "884", "890", "893"),
)
"""Areas with 20,000 people or fewer in the 2000 or the 2020 census."""


def parse_zips(text: pl.Series) -> pl.Series:
    """Five digits, with lost leading zeros restored and the +4 part dropped, or an area."""
    digits = text.str.replace(r"\.0$", "").str.replace(r"^([0-9]{3})(?:\*\*|[xX]{2})$", "${1}")
    full = digits.str.extract(r"^([0-9]{4,5})(?:[- ]?[0-9]{4})?$").str.zfill(5)
    return full.fill_null(digits.str.extract(r"^([0-9]{3})$"))


def zip_areas(labels: pl.Series) -> pl.Series:
    return labels.str.extract(r"^([0-9]{3})").replace(RESTRICTED_AREAS, "000").fill_null(labels)
