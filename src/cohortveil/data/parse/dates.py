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
    rf"^{_MONTH_NAME} {_DAY}(?:st|nd|rd|th)?,? {_YEAR}{_TIME}",
)
_YEAR_LAST = {
    "dmy": rf"^{_DAY}[-./] ?{_MONTH}[-./] ?{_YEAR}{_TIME}",
    "mdy": rf"^{_MONTH}[-./] ?{_DAY}[-./] ?{_YEAR}{_TIME}",
}
_PERIOD = r"^(?:(?:1[89]|2[0-9])[0-9]{2}(?:-(?:0[1-9]|1[0-2]|Q[1-4]))?|<=[0-9]{4})$"


def _days(text: pl.Series, form: str) -> pl.Series:
    year, month, day = (text.str.extract_groups(form).struct.field(part) for part in "ymd")
    month = month.replace(_MONTHS, [str(number) for number in range(1, 13)])
    days = (year + "-" + month + "-" + day).str.to_date("%Y-%m-%d", strict=False)
    return days.cast(pl.String)


def date_order(text: pl.Series) -> DateOrder | None:
    """The order of day and month that these cells show, if they show exactly one."""
    text = text.filter(text.str.contains(r"^[0-9]{1,2}[-./]")).str.to_lowercase()
    day_first, month_first = (_days(text, form).is_not_null() for form in _YEAR_LAST.values())
    shown = (day_first & ~month_first).any(), (month_first & ~day_first).any()
    return "dmy" if shown == (True, False) else "mdy" if shown == (False, True) else None


def parse_dates(text: pl.Series, order: DateOrder | None) -> pl.Series:
    """ISO days, or `2019-07`, `2019-Q3`, `2019` and `<=1932` for cells that give no more."""
    period = text.str.replace(r"\.0$", "").str.to_uppercase()
    period = period.str.replace(r"^([0-9]{4})[-./]?([0-9]{2}|Q[1-4])$", "${1}-${2}")
    labels = period.set(~period.str.contains(_PERIOD).fill_null(False), None)
    for form in (*_CLEAR_FORMS, *([_YEAR_LAST[order]] if order else [])):
        unread = (labels.is_null() & text.is_not_null()).arg_true()
        if len(unread):
            cells = text[unread].str.normalize("NFKC").str.to_lowercase()
            labels = labels.scatter(unread, _days(cells.str.replace_all(_WEEKDAY, ""), form))
    return labels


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
