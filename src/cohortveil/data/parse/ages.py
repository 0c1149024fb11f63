"""Ages in any unit, and bands of them."""

import re

import polars as pl

from cohortveil.data.parse.numbers import edges, read_numbers, spelled
from cohortveil.data.schema import DecimalMark
from cohortveil.data.spelling import header_key

OLDEST = 90
"""Ages from here on are pooled."""
OLDEST_LABEL = f"{OLDEST}+"
OLDEST_POSSIBLE = 125
AGE_WIDTHS = (5, 10, 20, 40)

_MASKED = (300, 312)
"""MIMIC-III moves the births of patients over 89, so that they are about 300 years old."""
_UNITS = {
    "years": (1, "years?|yrs?|y/?o|y|a|세|살|년"),
    "months": (12, "months?|mont?|mths?|mos?|m/o|개월|달|월"),
    "weeks": (365.25 / 7, "weeks?|wks?|w|주령?"),
    "days": (365.25, "days?|dy|d|일령?"),
    "hours": (365.25 * 24, "hours?|hrs?|h|시간"),
    "minutes": (365.25 * 24 * 60, "minutes?|mins?|분"),
}
"""How many of each unit a year has, and its spellings. A bare M may be a sex, as in `54M`."""
_UNIT = "|".join(spellings for _, spellings in _UNITS.values())
_SMALLER_PARTS = rf"([0-9] ?(?:{_UNIT}))(?:,? ?(?:and )?[0-9]{{1,2}} ?(?:{_UNIT}|m))+( old)?$"
_WITH_UNIT = rf"^(.*[0-9+)\]]) ?({_UNIT})\.?(?: old)?( ?이상)?$"
_BAND = r"^\[?([0-9]+) ?(?:-|–|~|to|,) ?([0-9]+)([)\]]?)$"
_OPEN = r"^(?:(>|over|>=|≥) ?([0-9]+)|([0-9]+) ?(?:\+|이상|(?:and|or) (?:over|older)))$"
_NAMED_UNIT = (
    r"(?<![a-z])(?:age ?)?(?:in ?)?(months?|mos?|weeks?|wks?|days?|hours?|hrs?)\b|(개월|월령|일령)"
)


def units_in_a_year(unit: str) -> float:
    return _UNITS[unit][0]


def unit_names(text: pl.Series) -> pl.Series:
    """The unit that each cell of a column of units names, or null."""
    cell = pl.lit(text.str.normalize("NFKC").str.to_lowercase().replace("m", "months"))
    named = (
        pl.when(cell.str.contains(rf"^(?:{spellings})(?:\.|\(s\))?$")).then(pl.lit(unit))
        for unit, (_, spellings) in _UNITS.items()
    )
    return pl.select(pl.coalesce(named)).to_series()


def unit_in_name(name: str) -> str | None:
    """The unit shorter than a year that a column's name gives, as `age_days` does."""
    found = re.search(_NAMED_UNIT, header_key(re.sub("(?<=[a-z])(?=[A-Z])", " ", name)))
    if not found or re.search(r"\b(?:at|on|years?|yrs?)\b", found.string[: found.start()]):
        return None
    unit: str = unit_names(pl.Series([(found[1] or found[2]).replace("월령", "월")])).item()
    return unit


def parse_ages(text: pl.Series, mark: DecimalMark | None, units: pl.Series | None) -> pl.Series:
    """Years, `20-29` or `85+`. Whatever shows an age over 89 becomes `90+`.

    A cell's own unit outranks `units`. An age in a shorter unit becomes completed years.
    """
    bare = text.str.normalize("NFKC").str.to_lowercase().str.replace(r"^(?:만|생후) ?", "")
    bare = bare.str.replace(r"^(0[0-9]{2})m$", "${1}mo").str.replace(_SMALLER_PARTS, "${1}")
    unit = unit_names(bare.str.extract(_WITH_UNIT, 2))
    unit = unit.fill_null("years" if units is None else units)
    per_year = unit.replace_strict({it: float(n) for it, (n, _) in _UNITS.items()}, default=None)
    bare = bare.str.replace(_WITH_UNIT, "${1}${3}").str.replace(r"^([0-9])0 ?대$", "${1}0-${1}9")
    bare = bare.str.replace(r"^(?:<|under) ?([0-9]+)$", "[0-${1})").str.replace("^(?:<=|≤) ?", "0-")
    cell, in_years = pl.lit(bare), pl.lit(per_year) == 1

    def whole(pattern: str, group: int) -> pl.Expr:
        return cell.str.extract(pattern, group).cast(pl.Int64, strict=False)

    def years(amount: pl.Expr) -> pl.Expr:
        return (amount // pl.lit(per_year)).cast(pl.Int64, strict=False)

    amount = pl.lit(read_numbers(bare, mark).fill_nan(None))
    exact = pl.select(pl.when(in_years).then(amount).otherwise(years(amount))).to_series()
    low = years(whole(_BAND, 1))
    high = years(whole(_BAND, 2) - (cell.str.extract(_BAND, 3) == ")").cast(pl.Int64))
    beyond = cell.str.extract(_OPEN, 1).is_in([">", "over"]).cast(pl.Int64)
    onward = years(pl.coalesce(whole(_OPEN, 2) + beyond, whole(_OPEN, 3)))
    least = pl.coalesce(pl.lit(exact), low, onward)
    return pl.select(
        pl.when((least > OLDEST_POSSIBLE) & ~(least.is_between(*_MASKED) & in_years))
        .then(None)
        .when(least >= OLDEST)
        .then(pl.lit(OLDEST_LABEL))
        .when(pl.lit(exact) >= 0)
        .then(pl.lit(spelled(exact)))
        .when((low == high) & ~in_years)
        .then(low.cast(pl.String))
        .when(low <= high)
        .then(pl.format("{}-{}", low, high))
        .otherwise(pl.format("{}+", onward))
    ).to_series()


def age_midpoints(labels: pl.Series) -> pl.Series:
    """An open band such as `90+` counts as its start."""
    low, high = edges(labels.str.strip_suffix("+"), _BAND)
    return (low + high) / 2


def age_bands(labels: pl.Series, width: int) -> pl.Series:
    """Bands of whole years from 0. The last one ends at 89, and a wider band stays as it is."""
    low, high = edges(labels, _BAND)
    start = (low // width * width).cast(pl.Int64)
    end = (start + width - 1).clip(upper_bound=OLDEST - 1)
    bands = start.cast(pl.String) + ("" if width == 1 else "-" + end.cast(pl.String))
    return bands.zip_with((high < end + 1).fill_null(False), labels)
