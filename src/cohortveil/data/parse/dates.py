"""Calendar days, and the months, quarters and years that hold them."""

import polars as pl

from cohortveil.data.schema import DateOrder

DATE_LEVELS = ("month", "quarter", "year")

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
# The time of day and its zone are ignored, so the calendar day stays as it was written.
_CLOCK = r"(?:오[전후] ?)?[0-9]{1,2}(?:[:시h].*|\.[0-9]{2}.*| ?[ap]m|[0-9]{2,4}(?:[.z+-].*)?)"
_TIME = rf"(?:(?:,? +|t|:){_CLOCK}|z|[+-][0-9]{{2}}:[0-9]{{2}})?$"
_WEEKDAY = r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? | ?\([월화수목금토일]\)"
_YEAR, _MONTH, _DAY = "(?<y>[0-9]{4})", "(?<m>[0-9]{1,2})", "(?<d>[0-9]{1,2})"
_MONTH_NAME = r"(?<m>[a-z]{3})[a-z]*\.?"
_CLEAR_FORMS = (
    rf"^{_YEAR} ?[-./년] ?{_MONTH} ?[-./월] ?{_DAY} ?[.일]?{_TIME}",
    rf"^{_YEAR}(?<m>[0-9]{{2}})(?<d>[0-9]{{2}})(?:\.0|[0-9]{{4}}|[0-9]{{6}})?{_TIME}",
    rf"^{_DAY}(?:st|nd|rd|th|\.)?[- /]?{_MONTH_NAME},?[- /]?{_YEAR}{_TIME}",
    rf"^{_MONTH_NAME} +{_DAY}(?:st|nd|rd|th)?,? {_YEAR}{_TIME}",
)
_YEAR_LAST = {
    "dmy": rf"^{_DAY}[-./] ?{_MONTH}[-./] ?{_YEAR}{_TIME}",
    "mdy": rf"^{_MONTH}[-./] ?{_DAY}[-./] ?{_YEAR}{_TIME}",
}
_PERIOD = r"^(?:(?:1[89]|2[0-9])[0-9]{2}(?:-(?:0[1-9]|1[0-2]|Q[1-4]))?|<=[0-9]{4})$"
_YYMMDD = "^[0-9]{2}(?:0[1-9]|1[0-2])[0-9]{2}$"
_NO_DAY = (
    r"^(?:9999(?:[-./]?99){0,2}|0000(?:[-./]?00){2}|(?:[0-9]{1,2}[-./]){2}(?:9999|8888|0000))"
    r"(?:[ T].*)?$|^-?infinity$"
)
_OPEN_END = (
    r"^(?:9999|8888)-|^(?:2099|2[5-9][0-9]{2}|[3-9][0-9]{3})-12-31|^(?:2[5-9]|[3-9][0-9])[0-9]{2}-01-01"
    r"|^(?:0001|1753)-01-01|^2262-04-11"
)


def _days(text: pl.Series, form: str) -> pl.Series:
    year, month, day = (text.str.extract_groups(form).struct.field(part) for part in "ymd")
    month = month.replace(_MONTHS, [str(number) for number in range(1, 13)])
    days = (year + "-" + month + "-" + day).str.to_date("%Y-%m-%d", strict=False)
    return days.cast(pl.String)


def _plain(text: pl.Series) -> pl.Series:
    return text.str.normalize("NFKC").str.to_lowercase().str.replace_all(_WEEKDAY, "")


def date_orders(text: pl.Series) -> pl.DataFrame:
    """For each cell, the order of day and month that it `shows`, or that it is `open` to both."""
    is_year_last = text.str.contains(r"\d\W ?\d{1,2}\W ?\d{4}") & ~text.str.contains(_NO_DAY)
    cells = _plain(text.set(~is_year_last.fill_null(False), None))
    day_first, month_first = (pl.lit(_days(cells, form)) for form in _YEAR_LAST.values())
    only = pl.when(day_first.is_null()).then(pl.lit("mdy")).otherwise(pl.lit("dmy"))
    shows = pl.when(day_first.is_null() != month_first.is_null()).then(only)
    return pl.select(shows=shows, open=(day_first != month_first).fill_null(False))


def parse_dates(text: pl.Series, order: DateOrder | None) -> pl.Series:
    """ISO days, or `2019-07`, `2019-Q3`, `2019` and `<=1932` for cells that give no more.

    Without an order, a cell such as `03/04/2019` is not read.
    """
    period = text.str.replace(r"\.0$", "").str.to_uppercase()
    is_clear = ~period.str.contains(_YYMMDD)
    period = period.str.replace(r"^([0-9]{4})[-./]?([0-9]{2}|Q[1-4])$", "${1}-${2}")
    labels = period.set(~(period.str.contains(_PERIOD) & is_clear).fill_null(False), None)
    for form in (*_CLEAR_FORMS, None):
        unread = (labels.is_null() & text.is_not_null()).arg_true()
        if len(unread):
            cells = _plain(text[unread])
            labels = labels.scatter(unread, _days(cells, form) if form else _in_order(cells, order))
    return labels


def _in_order(text: pl.Series, order: DateOrder | None) -> pl.Series:
    if order:
        return _days(text, _YEAR_LAST[order])
    day_first, month_first = (_days(text, form) for form in _YEAR_LAST.values())
    return day_first.fill_null(month_first).set((day_first != month_first).fill_null(False), None)


def are_open_ends(text: pl.Series, labels: pl.Series) -> pl.Series:
    """Which cells stand for no date: what systems write for "not yet" and "since always"."""
    return (text.str.contains(_NO_DAY) | labels.str.contains(_OPEN_END)).fill_null(False)


def period_starts(labels: pl.Series) -> pl.Series:
    """The first day of each day, month, quarter or year."""
    months = labels.str.replace_many(["Q1", "Q2", "Q3", "Q4", "<="], ["01", "04", "07", "10", ""])
    return (months + "-01-01").str.slice(0, 10).str.to_date("%Y-%m-%d", strict=False)


def periods(labels: pl.Series, level: str) -> pl.Series:
    """A period that is already coarser than the level stays as it is."""
    starts = period_starts(labels)
    form = {"month": "%Y-%m", "quarter": "%Y-Q%q", "year": "%Y"}[level]
    is_finer = labels.str.len_bytes() > {"month": 7, "quarter": 4, "year": 4}[level]
    is_finer &= starts.is_not_null() & ~labels.str.starts_with("<=")
    return starts.dt.to_string(form).zip_with(is_finer.fill_null(False), labels)
