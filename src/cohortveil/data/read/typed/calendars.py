"""Dates and times in SAS, SPSS and Stata: numbers, whose display format says what they count."""

import datetime
import re
from typing import Literal

import polars as pl

from cohortveil.data.spelling import clock_text

Package = Literal["sas", "spss", "stata"]

_DAY = 86_400
_EPOCHS = {"sas": "1960-01-01", "stata": "1960-01-01", "spss": "1582-10-14"}
_ISO = "(?:[BE]|IS|ND)8601"
_FORMATS: dict[Package, dict[str, str]] = {
    # The first match counts. SAS's and SPSS's names are matched without their width.
    "sas": {
        "seconds": rf"DATETIME|DATEAMPM|DT(?:DATE|MONYY|WKDATX|WEEKV|YEAR|YYQC)|MDYAMPM|NLDATM\w*"
        rf"|{_ISO}(?:D[NTXZ]|LX)|[A-Z]{{3}}DFDT|JDATEYTW?|JNENGOTW?",
        "time of day": r"TOD|TIMEAMPM|NLTIME|NLTIMAP",
        "duration": rf"TIME|HHMM|HOUR|MMSS|JTIME\w*|{_ISO}(?:T[MXZ]|LZ)",
        "days": r"DATE|DAY|DOWNAME|JUL(?:DAY|IAN)|PDJUL[GI]|MON(?:NAME|TH|YY)|QTRR?|YEAR|YYMON"
        r"|(?:DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPSZ]?|(?:WEEK|WORD)DAT[EX]|WEEKDAY"
        rf"|(?:YY)?WEEK[UVW]|J?NENGOW?|MINGUO|HDATE|HEBDATE|JDATE\w*|NLDATE\w*|{_ISO}DA"
        r"|[A-Z]{3}DF(?:DD|DE|DN|DWN|MN|MY|WDX|WKX)",
    },
    "spss": {"seconds": "[AEJS]?DATE|DATETIME|YMDHMS|QYR|MOYR|WKYR", "duration": "[DM]?TIME"},
    "stata": {
        "time of day": r"%-?t[cC](?:[Hh]{2}|MM|mm|SS|ss|\.s+|[AaPp]\.?[Mm]\.?|[:._ ]|!.)+",
        "milliseconds": "%-?tc.*",
        "milliseconds with leaps": "%-?tC.*",
        "days": "%-?t?d.*",
        "weeks": "%-?tw.*",
        "months": "%-?tm.*",
        "quarters": "%-?tq.*",
        "halves": "%-?th.*",
        "business days": "%-?tb.*",
    },
}
_PERIODS = {"weeks": 52, "months": 12, "quarters": 4, "halves": 2}
_AFTER_LEAP_SECONDS = """
1972-07 1973-01 1974-01 1975-01 1976-01 1977-01 1978-01 1979-01 1980-01 1981-07 1982-07 1983-07
1985-07 1988-01 1990-01 1991-01 1992-07 1993-07 1994-07 1996-01 1997-07 1999-01 2006-01 2009-01
2012-07 2015-07 2017-01
"""


def counted_in(package: Package, display: str | None) -> str | None:
    """What a column with this display format counts, or None for a plain number."""
    name = display or ""
    name = name if package == "stata" else name.upper().rstrip("0123456789.")
    return next(
        (unit for unit, form in _FORMATS[package].items() if re.fullmatch(form, name)), None
    )


def as_times(numbers: pl.Series, package: Package, unit: str) -> pl.Series:
    """Times, or the text of periods and durations. Null outside the years 1 to 9999."""
    numbers = numbers.cast(pl.Float64)
    if unit in _PERIODS:
        return _periods(numbers.floor(), _PERIODS[unit])
    seconds = numbers * _DAY if unit == "days" else numbers / (1000 if package == "stata" else 1)
    if unit in ("time of day", "duration"):
        seconds = seconds.round() % _DAY if unit == "time of day" else seconds
        distinct = seconds.filter(seconds.is_finite()).unique()
        text = pl.Series(map(clock_text, distinct), dtype=pl.String)
        return seconds.replace_strict(distinct, text, default=None, return_dtype=pl.String)
    if unit == "milliseconds with leaps":
        starts = (_since(f"{month}-01", package) for month in _AFTER_LEAP_SECONDS.split())
        leaps = pl.Series([start + before for before, start in enumerate(starts)])
        seconds -= leaps.search_sorted(seconds.fill_null(0), side="right")
    is_known = seconds.is_between(
        _since("0001-01-01", package), _since("9999-12-31", package) + _DAY, "left"
    )
    unix = seconds.set(~is_known.fill_null(False), None) - _since("1970-01-01", package)
    return (unix * 1000).round().cast(pl.Int64).cast(pl.Datetime("ms"))


def _since(day: str, package: Package) -> float:
    start, end = map(datetime.date.fromisoformat, (_EPOCHS[package], day))
    return (end - start).total_seconds()


def _periods(numbers: pl.Series, in_a_year: int) -> pl.Series:
    """A week is given as its first day, and half a year as its first quarter."""
    year, place = pl.lit(numbers // in_a_year + 1960), pl.lit(numbers % in_a_year)
    start = pl.date(pl.when(year.is_between(1, 9999)).then(year), 1, 1)
    place = place.cast(pl.Int64, strict=False)
    if in_a_year == 52:
        return pl.select(start + pl.duration(weeks=place)).to_series()
    start = start.dt.offset_by(pl.format("{}mo", place * (12 // in_a_year)))
    return pl.select(start.dt.to_string("%Y-%m" if in_a_year == 12 else "%Y-Q%q")).to_series()
