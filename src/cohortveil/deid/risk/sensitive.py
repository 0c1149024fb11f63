"""What a class gives away about its patients' sensitive values."""

from collections.abc import Iterator

import numpy as np

from cohortveil.data.engine import Frame
from cohortveil.deid.classes import Sizes
from cohortveil.deid.criteria.distribution import ClassCounts, distinct_values
from cohortveil.deid.criteria.sensitive import Reference, entropy_l
from cohortveil.deid.release import Release
from cohortveil.deid.risk.rows import rows
from cohortveil.findings import Measure


def sensitive_measures(release: Release, frame: Frame, sizes: Sizes) -> Iterator[Measure]:
    """The worst class's l and t for each sensitive column, whether enforced or not."""
    per_patient = release.requirement.per_patient
    enforced = {each.column: each.closeness for each in release.requirement.protections}
    for name in release.cohort.named("sensitive"):
        if release.cohort.fields[name].column.separator:
            continue  # cells that all differ may still share a code, so these figures would flatter
        counts = ClassCounts.of(frame, name, per_patient)
        most = min(int(counts.value_counts.min()), sizes.smallest)
        values = {
            "distinct_l": distinct_values(frame, name, counts, per_patient, most).min(),
            "entropy_l": entropy_l(counts).min(),
            "homogeneous_classes": (counts.value_counts == 1).sum(),
        }
        yield from rows(values, "sensitive", column=name)
        references = {each.distance: each for _, each in enforced.get(name, ())}
        for each in references.values() or [Reference.of(release.cohort, name, None, per_patient)]:
            t = np.clip(each.distances(counts).max(), 0, 1)
            yield from rows({"t": t}, "sensitive", column=name, distance=each.distance)
