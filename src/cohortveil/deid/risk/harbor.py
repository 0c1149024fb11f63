"""Checks of the structured columns against HIPAA's Safe Harbor list. They are not legal advice."""

from collections.abc import Callable, Iterator

import polars as pl

from cohortveil.data.engine import fetched
from cohortveil.data.parse.ages import OLDEST, age_midpoints
from cohortveil.data.parse.zips import RESTRICTED_AREAS
from cohortveil.data.spelling import HIDDEN_LABEL, OTHER_LABEL
from cohortveil.deid.recode.safe_harbor import last_revealing_year, years
from cohortveil.deid.release import Release
from cohortveil.deid.risk.rows import rows
from cohortveil.findings import Measure

_FINER_THAN_A_YEAR = r"\b[0-9]{4}[-./](?:[0-9]{1,2}|Q[1-4])\b|\b[0-9]{1,2}[-./][0-9]{4}\b"
_TYPE_CHECKED = {"dates": "date", "ages": "age", "birth_years": "date", "zip_codes": "zip"}


def safe_harbor_measures(release: Release) -> Iterator[Measure]:
    """Each check gives 1 if it passes, 0 if it fails, and None if a person must look."""
    cohort = release.released
    kinds = {name: field.column.type for name, field in cohort.fields.items()}

    def failing(kind: str, breaks: Callable[[pl.Series], pl.Series]) -> list[str]:
        broken = []
        for name in (name for name in kinds if kinds[name] == kind):
            labels = cohort.fields[name].values
            bad = breaks(labels) & ~labels.is_in([HIDDEN_LABEL, OTHER_LABEL])
            if bad.any() and bad[fetched(cohort.frame.select(name).unique())[name]].any():
                broken.append(name)
        return broken

    last = last_revealing_year(cohort)
    checks = {
        "dates": failing("date", lambda labels: ~labels.str.contains(r"^(?:<=)?[0-9]{4}$"))
        + failing("category", _mostly_dates),
        "ages": failing("age", lambda it: (age_midpoints(it) >= OLDEST) & ~it.str.ends_with("+")),
        "birth_years": failing("date", lambda labels: years(labels) <= last),
        "zip_codes": failing(
            "zip", lambda it: (it.str.len_chars() != 3) | it.is_in(RESTRICTED_AREAS)
        ),
        "record_keys": ["pseudonym"] if release.strategy.link_records else [],
    }
    for check, columns in checks.items():
        # With no column of the type there was nothing to check, which is not the same as a pass.
        if columns or check not in _TYPE_CHECKED or _TYPE_CHECKED[check] in kinds.values():
            yield from rows(
                {"check": int(not columns)}, "safe_harbor", check=check, columns=columns
            )
    untyped = [n for n in kinds if kinds[n] in ("category", "number") and n != cohort.outcome]
    outcome = {"check": None if untyped else 1}
    yield from rows(outcome, "safe_harbor", check="other_columns", columns=untyped)


def _mostly_dates(labels: pl.Series) -> pl.Series:
    dated = labels.str.contains(_FINER_THAN_A_YEAR)
    return dated & (2 * dated.sum() > dated.count())
