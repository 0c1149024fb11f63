"""What a class gives away about its patients' sensitive values."""

from collections.abc import Iterator

import numpy as np

from cohortveil.deid.criteria.distribution import ClassCounts, distinct_values, without_blanks
from cohortveil.deid.criteria.sensitive import Reference, entropy_l
from cohortveil.deid.release import Release
from cohortveil.deid.risk.rows import rows
from cohortveil.findings import Measure


def sensitive_measures(release: Release) -> Iterator[Measure]:
    """The worst class's l and t for each sensitive column, whether enforced or not."""
    per_patient, frame = release.requirement.per_patient, release.kept_rows
    enforced = {each.column: each.closeness for each in release.requirement.protections}
    for name in release.cohort.named("sensitive"):
        field = release.cohort.fields[name]
        if field.column.separator:
            # Cells that all differ may still share a code, so these figures would flatter.
            yield from rows({"distinct_l": None, "t": None}, "sensitive", column=name)
            continue
        counts = known = ClassCounts.of(frame, name, per_patient)
        present = without_blanks(frame, name, field.blanks) if field.blanks.any() else frame
        if present is not frame:
            known = ClassCounts.of(present, name, per_patient)
        values = {"distinct_l": 0.0, "entropy_l": 0.0}
        if len(known.starts) == len(counts.starts):  # no class has blanks alone
            most = int(known.value_counts.min())
            values = {
                "distinct_l": distinct_values(present, name, known, per_patient, most).min(),
                "entropy_l": entropy_l(known).min(),
            }
        values["homogeneous_classes"] = (known.value_counts == 1).sum()
        yield from rows(values, "sensitive", column=name)
        references = {each.distance: each for _, each in enforced.get(name, ())}
        for each in references.values() or [Reference.of(release.cohort, name, None, per_patient)]:
            t = np.clip(each.distances(counts).max(), 0, 1)
            yield from rows({"t": t}, "sensitive", column=name, distance=each.distance)
