"""Who is singled out by several of their records, if those can be told to belong together."""

from collections.abc import Iterator
from dataclasses import replace

import narwhals as nw
import polars as pl

from cohortveil.data.cohort import PATIENT
from cohortveil.data.engine import RECORDS, Frame, count, figures, join, pinned, scrambled, tallied
from cohortveil.deid.classes import CLASS, classified
from cohortveil.deid.criteria.combinations import combination_count, combinations, held_by_fewer
from cohortveil.deid.release import Release
from cohortveil.deid.restating import SAMPLED_RECORDS
from cohortveil.deid.risk.rows import ANALYSIS, rows
from cohortveil.findings import Measure

MOST_COMBINATIONS = 10_000_000
"""Past this, the figures for two and three known records are given as bounds."""

MOST_CHANGING = 0.05
"""A column stays the same if it changes this often for each patient with several records."""

_HASHES = ("__first_hash", "__second_hash")


def with_unique_history(histories: Frame) -> Frame:
    """The patients whose multiset of classes nobody else has. It is compared by a 62-bit hash."""
    hashed = scrambled(histories, CLASS, _HASHES)
    hashed = hashed.with_columns(nw.col(name) * nw.col(RECORDS) for name in _HASHES)
    sums = hashed.group_by(PATIENT).agg(nw.col(*_HASHES).sum())
    alike = sums.group_by(*_HASHES).agg(nw.col(PATIENT).min(), nw.len().alias(RECORDS))
    return pinned(alike.filter(nw.col(RECORDS) == 1).select(PATIENT))


def history_measures(frame: Frame, patients: int, linked: bool) -> Iterator[Measure]:
    """The worst case: a patient counts if some choice of that many records is theirs alone."""
    histories = pinned(tallied(frame, PATIENT, CLASS))
    unique = with_unique_history(histories)
    most = count(unique)
    alone = histories.group_by(CLASS).agg(nw.col(PATIENT).min(), nw.len().alias(RECORDS))
    open_cases = join(unique, alone.filter(nw.col(RECORDS) == 1).select(PATIENT), "anti", PATIENT)
    least = most - count(open_cases := pinned(open_cases))
    bounds = {"1": (least, least)}
    for size in (2, 3):
        # Whoever shares a whole history shares all its parts, so only the open cases matter.
        wanted = join(histories, open_cases, "semi", PATIENT).select(CLASS).unique()
        histories = pinned(join(histories, wanted, "semi", CLASS))
        if least < most and combination_count(histories, size) > MOST_COMBINATIONS:
            bounds |= {str(known): (least, most) for known in range(size, 4)}
            break
        if least < most:
            found = held_by_fewer(combinations(histories, size), 2).select(PATIENT)
            least = most - count(open_cases := pinned(join(open_cases, found, "anti", PATIENT)))
        bounds[str(size)] = (least, least)
    for known, (low, high) in {**bounds, "all": (most, most)}.items():
        for metric, scale in (("singled_out_patients", 1), ("singled_out_share", 1 / patients)):
            details = {"known": known, "linked": linked}
            row = Measure(ANALYSIS, metric, low * scale, method="history", details=details)
            yield row if low == high else replace(row, value=None, low=row.value, high=high * scale)


def regrouping_measures(release: Release) -> Iterator[Measure]:
    """Patients whose unlinked rows can be put together again, by columns that stay the same.

    Such a patient has several rows that agree on those columns with no other patient's.
    """
    cohort = release.released
    sample = cohort.sample(SAMPLED_RECORDS / release.source_records).table
    repeats = sample.filter(pl.len().over(PATIENT) > 1)
    steady = [
        name
        for name in cohort.fields
        if repeats.select(PATIENT, value=repeats[name]).unique().height
        <= repeats[PATIENT].n_unique() * (1 + MOST_CHANGING)
    ]
    holdings = pinned(tallied(classified(cohort, steady), CLASS, PATIENT))
    alone = join(holdings, tallied(holdings, CLASS).filter(nw.col(RECORDS) == 1), "semi", CLASS)
    counts = {
        "regrouped_patients": figures(
            alone.filter(nw.col(RECORDS) > 1), nw.col(PATIENT).n_unique()
        )[0],
        "repeat_patients": count(tallied(cohort.frame, PATIENT).filter(nw.col(RECORDS) > 1)),
    }
    if counts["repeat_patients"]:
        yield from rows(counts, "regrouping", columns=steady)
