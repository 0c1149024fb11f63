"""The figures on which a table's decision rests, for each audience."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import narwhals as nw
import polars as pl

from cohortveil.data.cohort import PATIENT
from cohortveil.data.engine import RECORDS, Frame, fetched, figures, pinned, tallied
from cohortveil.deid.classes import CLASS, Sizes, among_classes, classified, group_sizes
from cohortveil.deid.criteria.combinations import COMBINATION, combination_count, combinations
from cohortveil.deid.criteria.linked import MOST_COMBINATIONS
from cohortveil.deid.release import Release
from cohortveil.deid.risk.rows import rows
from cohortveil.findings import Findings, Measure, Verdict

PUBLIC = "public"
"""The `method` of figures that count every released column that isn't sensitive."""


def controlled_findings(release: Release, known: Frame, sizes: Sizes) -> Findings:
    """What the classes of k give away. `known` has those classes, and `sizes` their sizes."""
    disclosure = list(_disclosure(release, release.kept_rows, None))
    measures = (*disclosure, *_combination(release, known, sizes, None))
    if not release.plan.secrets:
        return Findings(measures)
    by_patients = (row for row in disclosure if row.metric == "disclosed_patients")
    counts = {row.details.get("column"): row.value for row in by_patients}
    facts: dict[str, Any] = {
        "patients": counts.pop(None),
        "columns": [name for name, patients in counts.items() if patients],
        "checked": list(counts),
        "usual": {it.column: it.usual for it in release.plan.secrets if it.usual},
    }
    if facts["patients"]:
        return Findings(measures, (Verdict("disclosure", "exposed", "count", "same_value", facts),))
    return Findings(measures, (Verdict("disclosure", "not_detected", "count", "mixed", facts),))


def public_findings(release: Release, least: int) -> Findings:
    """Below `least`, the smallest class settles the decision, and nothing more is counted."""
    names = release.cohort.named("quasi", "feature")
    frame = release.kept_rows
    if release.cohort.named("feature"):
        frame = pinned(classified(release.released, names))
    known = release.requirement.as_known(frame)
    sizes = Sizes.of(known, release.requirement.per_patient)
    columns = [*names, *release.requirement.restating]
    (smallest,) = rows({"smallest_class": sizes.smallest}, PUBLIC, columns=columns)
    measures = [replace(smallest, unit=release.plan.recoder.unit)]
    if sizes.smallest >= least:
        measures += _disclosure(release, frame, PUBLIC)
        measures += _combination(release, known, sizes, PUBLIC)
    return Findings(tuple(measures))


def _disclosure(release: Release, frame: Frame, method: str | None) -> Iterator[Measure]:
    """Patients and classes, for all sensitive columns together and then for each."""
    secrets, none = release.plan.secrets, pl.Series(dtype=pl.Int64)
    found = {it.column: none for it in secrets}
    was_enforced = release.strategy.no_disclosure and not release.uncovered
    if secrets and not (was_enforced and frame is release.kept_rows):
        sizes = fetched(group_sizes(frame, CLASS, True))
        found = {it.column: pl.Series(it.disclosing(frame, sizes)) for it in secrets}
    patients: dict[tuple[int, ...], int] = {(): 0}
    for name, classes in [(None, pl.concat([none, *found.values()]).unique()), *found.items()]:
        if (key := tuple(classes.sort())) not in patients:
            (patients[key],) = figures(among_classes(frame, classes), nw.col(PATIENT).n_unique())
        details = {"column": name} if name else {}
        kind = "_".join(filter(None, (method, name and "column"))) or None
        for metric, value in (
            ("disclosed_patients", patients[key]),
            ("disclosing_classes", len(key)),
        ):
            yield Measure("disclosure", metric, value, method=kind, unit="patient", details=details)


def _combination(
    release: Release, frame: Frame, sizes: Sizes, method: str | None
) -> Iterator[Measure]:
    """In a linked release, the fewest patients who share any few records that someone may know."""
    if not release.strategy.link_records:
        return
    histories, known = pinned(tallied(frame, PATIENT, CLASS)), release.strategy.known_records
    fewest: int | None = sizes.smallest
    for size in range(1, known + 1):
        if not fewest or fewest == 1:
            break
        if combination_count(histories, size) > MOST_COMBINATIONS:
            fewest = None
            break
        shared = tallied(combinations(histories, size), COMBINATION)
        fewest = min(fewest, figures(shared, nw.col(RECORDS).min())[0] or fewest)
    yield from rows({"smallest_combination": fewest}, method, known=known)
