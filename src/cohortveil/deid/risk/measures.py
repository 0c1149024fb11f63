"""All that is measured about the risk of re-identification, for a source or for a release."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain

import narwhals as nw

from cohortveil.data.cohort import PATIENT, Cohort
from cohortveil.data.engine import Frame, count, figures, tallied
from cohortveil.data.schema import Source
from cohortveil.deid.applying import apply_strategy
from cohortveil.deid.classes import CLASS, Sizes, classified, singled_out
from cohortveil.deid.loss import discernibility
from cohortveil.deid.recode.recoder import check_names
from cohortveil.deid.release import Release
from cohortveil.deid.risk.conditions import controlled_findings
from cohortveil.deid.risk.harbor import safe_harbor_measures
from cohortveil.deid.risk.histories import (
    history_measures,
    regrouping_measures,
    with_unique_history,
)
from cohortveil.deid.risk.outsiders.population import (
    journalist_measures,
    population_sizes,
    uniqueness_measures,
)
from cohortveil.deid.risk.outsiders.tables import load_outside
from cohortveil.deid.risk.removed import removal_measures
from cohortveil.deid.risk.rows import rows
from cohortveil.deid.risk.sensitive import sensitive_measures
from cohortveil.deid.risk.sizes import (
    curve_measures,
    driver_measures,
    quasi_set_measures,
    size_measures,
)
from cohortveil.deid.risk.verdict import SinglingOut, verdict
from cohortveil.deid.strategy import ReidentificationSettings, Strategy
from cohortveil.findings import Findings, Measure
from cohortveil.settings import Unit

_PASSES_AT_ONCE = 2  # each holds a few more columns in memory


def measure_source(
    cohort: Cohort, settings: ReidentificationSettings, unit: Unit, source: Source | None = None
) -> Findings:
    """The table as it is, less its identifiers and with ages over 89 pooled."""
    return measure_release(cohort, apply_strategy(cohort, Strategy(), unit), settings, unit, source)


def measure_release(
    cohort: Cohort,
    release: Release,
    settings: ReidentificationSettings,
    unit: Unit,
    source: Source | None = None,
) -> Findings:
    """`source` says how values are written in a population or linkage table."""
    for columns in settings.quasi_sets:
        check_names(columns, "quasi_sets", cohort.fields, "a quasi, sensitive or feature column")
    source = source or Source()
    frame = release.requirement.as_known(release.kept_rows)
    per_patient, quasi = release.requirement.per_patient, release.known_columns
    sizes = Sizes.of(frame, per_patient)
    singling, lone_records = _singling_out(release, frame, sizes)
    patients, linked = singling.patients, release.strategy.link_records

    measures = [
        *_cost_measures(release, sizes, cohort.patient_count - patients),
        *class_measures(release, sizes),
        *rows({"prosecutor_highest": 1 / sizes.smallest}),
        *rows(
            {"records_at_risk": sizes.share_above(settings.risk_threshold)},
            threshold=settings.risk_threshold,
        ),
        *rows({"patients": patients, "singled_out_by_quasi": singling.alone_in_class}),
        *rows(
            {"singled_out_patients": singling.singled_out, "singled_out_records": lone_records},
            columns=list(release.cohort.fields),
        ),
        *_population_measures(release, frame, sizes, patients, settings, source),
        *curve_measures(sizes),
    ]
    # These are generators, each with its own passes over the records, so threads can share them.
    passes = [
        driver_measures(release.released, quasi, sizes, per_patient),
        sensitive_measures(release),
        safe_harbor_measures(release),
        *(quasi_set_measures(release, columns) for columns in dict.fromkeys(settings.quasi_sets)),
    ]
    if cohort.patient_column and quasi:
        passes.insert(0, history_measures(frame, patients, linked))
    if cohort.patient_column and not linked:
        passes.append(regrouping_measures(release))
    if release.suppressed_records:
        passes.append(removal_measures(release))
    with ThreadPoolExecutor(_PASSES_AT_ONCE) as threads:
        conditions = threads.submit(controlled_findings, release, frame, sizes)
        measures += chain.from_iterable(threads.map(list, passes))
    if settings.linkage:
        from cohortveil.deid.risk.outsiders.linkage import linkage_measures

        measures += linkage_measures(cohort.only(release.cohort.fields), release, settings, source)
    measures += conditions.result().measures
    return Findings(
        tuple(replace(measure, unit=measure.unit or unit) for measure in measures),
        (verdict(singling, settings.risk_threshold), *conditions.result().verdicts),
    )


def measure_conditions(release: Release) -> Findings:
    """Only what a decision needs, if the study sets no limit beyond k and disclosure."""
    frame = release.requirement.as_known(release.kept_rows)
    sizes = Sizes.of(frame, release.requirement.per_patient)
    classes = Findings(tuple(class_measures(release, sizes)))
    return Findings.merged([classes, controlled_findings(release, frame, sizes)])


def class_measures(release: Release, sizes: Sizes) -> Iterator[Measure]:
    """The smallest class also says what it rests on, and what it falls short of."""
    declared = release.plan.source.named("quasi")
    facts = {
        "restating": dict(release.plan.restating),
        "has_quasi": bool(declared or release.known_columns),
        "promised": release.strategy.k if release.uncovered else None,
    }
    for row in size_measures(sizes, release.known_columns):
        yield (
            replace(row, details={**row.details, **facts})
            if row.metric == "smallest_class"
            else row
        )


def _singling_out(release: Release, frame: Frame, sizes: Sizes) -> tuple[SinglingOut, int]:
    """The verdict's figures, and the records that all released columns single out."""
    cohort = release.released
    if cohort.patient_column and not release.requirement.per_patient:
        sizes = Sizes.of(frame, per_patient=True)
    every_column = classified(cohort, tuple(cohort.fields))
    singled, lone_records = singled_out(every_column)
    by_history = 0
    if release.strategy.link_records:
        singled, by_history = (
            count(with_unique_history(tallied(records, PATIENT, CLASS)))
            for records in (every_column, frame)
        )
    singling = SinglingOut(
        quasi=release.known_columns,
        columns=len(cohort.fields),
        patients=figures(frame, nw.col(PATIENT).n_unique())[0],
        smallest_class=sizes.smallest,
        alone_in_class=singled_out(frame)[0] if sizes.smallest == 1 else 0,
        singled_out=singled,
        by_history=by_history,
    )
    return singling, lone_records


def _cost_measures(release: Release, sizes: Sizes, lost_patients: int) -> Iterator[Measure]:
    records, suppressed = release.source_records, release.suppressed_records
    yield from rows(
        {
            "records": records - suppressed,
            "released_records": records - suppressed,
            "suppressed_records": suppressed,
            "suppressed_patients": lost_patients,
            "suppression_rate": suppressed / records,
            "discernibility": discernibility(sizes.lengths, sizes.classes, records),
        }
    )
    yield from rows(
        {"loss": release.loss},
        levels={**release.levels, **dict.fromkeys(release.local_columns, "local")},
        rare=release.rare,
        hides_all=release.hides_all,
        search=release.strategy.search,
        optimal=release.optimal,
    )


def _population_measures(
    release: Release,
    frame: Frame,
    sizes: Sizes,
    patients: int,
    settings: ReidentificationSettings,
    source: Source,
) -> Iterator[Measure]:
    in_population, people = sizes, settings.population_size
    if settings.population:
        population = load_outside(settings.population, release.cohort, source)
        in_population = population_sizes(release, frame, population) or sizes
        people = people or max(population.patient_count, patients)
    has_population = settings.population is not None
    yield from journalist_measures(in_population, settings.risk_threshold, has_population)
    if people:
        yield from uniqueness_measures(sizes, patients, people)
