"""Whom suppression removed."""

import math
from collections.abc import Iterator

import narwhals as nw

from cohortveil.data.cohort import LABEL, PATIENT
from cohortveil.data.engine import RECORDS, fetched
from cohortveil.deid.classes import KEPT, SIZE, group_sizes
from cohortveil.deid.release import Release
from cohortveil.deid.risk.rows import rows
from cohortveil.findings import SMALLEST_NAMED_GROUP, Measure

MOST_GROUPS = 12
"""For each column, only the values that differ most are reported."""

_GROUP = "__group"


def removal_measures(release: Release) -> Iterator[Measure]:
    """Suppressed against released records, by outcome and by each quasi or sensitive value."""
    cohort = release.cohort
    if cohort.outcome:
        yield from _by_value(release, LABEL, {0: "outcome=negative", 1: "outcome=positive"})
    for name in cohort.named("quasi", "sensitive"):
        labels = cohort.fields[name].values.fill_null("(missing)")
        if name != cohort.outcome and len(labels) > 1:
            groups = {code: f"{name}={label}" for code, label in enumerate(labels)}
            yield from _by_value(release, name, groups)


def standardized_difference(first: float, second: float) -> float:
    """Between two shares, in units of their pooled standard deviation."""
    spread = math.sqrt((first * (1 - first) + second * (1 - second)) / 2)
    return (first - second) / spread if spread else 0.0 if first == second else math.inf


def _by_value(release: Release, name: str, groups: dict[int, str]) -> Iterator[Measure]:
    group = nw.col(name).cast(nw.Int32) * 2 + nw.col(KEPT).cast(nw.Int32)
    frame = release.marked.select(PATIENT, group.alias(_GROUP))
    table = fetched(group_sizes(frame, _GROUP, release.cohort.patient_column is not None))
    counts = {row[0]: row[1:] for row in table.select(_GROUP, RECORDS, SIZE).iter_rows()}
    all_removed = release.suppressed_records
    all_kept = release.source_records - all_removed
    found = []
    for code in groups:
        (removed, losing), (kept, staying) = (counts.get(2 * code + k, (0, 0)) for k in (0, 1))
        if losing and not (_is_few(losing) or _is_few(staying)):
            difference = standardized_difference(removed / all_removed, kept / all_kept)
            found.append((code, difference, removed / (removed + kept)))
    found = sorted(found, key=lambda row: -abs(row[1]))[:MOST_GROUPS]
    while found and _leave_few(counts, {code for code, *_ in found}):
        found = found[:-1]
    for code, difference, rate in found:
        values = {"standardized_difference": difference, "suppression_rate": rate}
        yield from rows(values, "suppression", groups[code])


def _is_few(patients: int) -> bool:
    return 0 < patients < SMALLEST_NAMED_GROUP


def _leave_few(counts: dict[int, tuple[int, ...]], shown: set[int]) -> bool:
    """Whether subtracting the values shown from the totals would describe a few patients."""
    rest = [(group % 2, size) for group, (_, size) in counts.items() if group // 2 not in shown]
    return any(_is_few(sum(size for kept, size in rest if kept == side)) for side in (0, 1))
