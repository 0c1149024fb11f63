"""What the sizes of the classes say about risk."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from cohortveil.data.cohort import Cohort
from cohortveil.deid.classes import Sizes, classified
from cohortveil.deid.release import Release
from cohortveil.deid.risk.rows import rows
from cohortveil.findings import Measure

_BANDS = {"k=1": (1, 1), "k=2-4": (2, 4), "k=5-9": (5, 9), "k>=10": (10, np.inf)}
_COVERAGE = (5, 10, 20)
_CURVE = (*range(1, 11), 15, 20, 30, 50, 100, 200, 500, 1000)
_USUAL_K = 5


def size_measures(
    sizes: Sizes, columns: Sequence[str], method: str | None = None
) -> Iterator[Measure]:
    details: dict[str, Any] = {"columns": list(columns)}
    values = {
        "classes": sizes.classes.sum(),
        "smallest_class": sizes.smallest,
        "prosecutor_average": sizes.average_risk,
        **{f"coverage_k{k}": sizes.share(sizes.sizes >= k) for k in _COVERAGE},
    }
    yield from rows(values, method, **details)
    for group, (low, high) in _BANDS.items():
        inside = (low <= sizes.sizes) & (sizes.sizes <= high)
        counts = {"classes": sizes.classes[inside].sum(), "records": sizes.records[inside].sum()}
        yield from rows(counts, method, group, **details)


def curve_measures(sizes: Sizes) -> Iterator[Measure]:
    for size in _CURVE:
        within = sizes.sizes <= size
        shares = {
            "cumulative_classes": sizes.classes[within].sum() / sizes.classes.sum(),
            "cumulative_records": sizes.share(within),
        }
        yield from rows(shares, "curve", size=size)


def quasi_set_measures(release: Release, columns: Sequence[str]) -> Iterator[Measure]:
    """The release as someone sees it who knows these columns, and what k on them would cost."""
    per_patient, shown = release.requirement.per_patient, release.cohort.fields
    known = [name for name in columns if name in shown]
    sizes = Sizes.of(classified(release.released, known), per_patient)
    yield from size_measures(sizes, columns, "quasi_set")
    if release.suppressed_records:
        sizes = Sizes.of(classified(release.cohort, known), per_patient)
    k = release.strategy.k if release.strategy.k > 1 else _USUAL_K
    rate = {"suppression_rate": sizes.share(sizes.sizes < k)}
    yield from rows(rate, "quasi_set", columns=list(columns), k=k)


def driver_measures(
    cohort: Cohort, quasi: Sequence[str], sizes: Sizes, per_patient: bool
) -> Iterator[Measure]:
    """How far the average risk would fall if each quasi-identifier in turn were hidden."""
    for name in quasi:
        without = sizes
        if len(cohort.fields[name].values) > 1:
            others = [other for other in quasi if other != name]
            without = Sizes.of(classified(cohort, others), per_patient)
        risks = {
            "risk_without": without.average_risk,
            "risk_added": sizes.average_risk - without.average_risk,
        }
        yield from rows(risks, "driver", column=name)
