"""Applying a strategy: choose the columns, shift dates, recode, then suppress."""

import math
from collections.abc import Collection
from dataclasses import replace

import narwhals as nw

from cohortveil.data.cohort import Cohort
from cohortveil.data.schema import HIDDEN
from cohortveil.deid.classes import ORIGIN
from cohortveil.deid.criteria.disclosure import Secret
from cohortveil.deid.criteria.requirement import Requirement
from cohortveil.deid.recode.keys import read_key, with_shifted_dates
from cohortveil.deid.recode.recoder import Recoder, check_names
from cohortveil.deid.release import Plan, Release
from cohortveil.deid.restating import restatements
from cohortveil.deid.strategy import SEARCH_MAX_SUPPRESSED, Strategy
from cohortveil.errors import InputError
from cohortveil.settings import Unit


def apply_strategy(cohort: Cohort, strategy: Strategy, unit: Unit) -> Release:
    plan = _plan(cohort, strategy, unit)
    records = len(cohort)
    # The allowance keeps 0.29 of 100 records from being rounded down to 28.
    budget = math.floor(strategy.suppression_limit * records + 1e-9)
    try:
        release = _searched(plan, min(budget, records - 1)) if strategy.search else _fixed(plan)
        _check_suppression(release, budget, unit)
    except InputError as error:
        restating = (f"'{name}' restates {_quoted(of)}" for name, of in plan.restating.items())
        more = f" Columns that restate a quasi-identifier count toward k: {'; '.join(restating)}."
        raise InputError(f"{error}{more if plan.restating else ''}") from None
    return release


def _quoted(names: Collection[str]) -> str:
    return " and ".join(f"'{name}'" for name in names)


def _plan(source: Cohort, strategy: Strategy, unit: Unit) -> Plan:
    released = [name for name, field in source.fields.items() if field.column.release]
    cohort = source.only([name for name in released if name not in strategy.keep_back])
    restating = _restating(source, cohort, strategy)
    covered = [
        name for name in cohort.named("feature") if strategy.all_columns or name in restating
    ]
    cohort = _as_quasi(cohort, covered)
    _check(source, cohort, strategy)
    cohort, key = _with_origins(cohort, strategy), read_key(strategy.key_file)
    if strategy.date_shift:
        cohort = with_shifted_dates(cohort, key, strategy.date_shift)
    recoder = Recoder(cohort, strategy, unit)
    steps, sensitive = recoder.fixed_steps, cohort.named("sensitive")
    recoded = recoder.at({name: steps[name] for name in sensitive if name in steps}).cohort
    secrets = tuple(
        Secret.of(recoded, name, cohort.fields[name], steps[name].labels if name in steps else None)
        for name in sensitive
    )
    sizes = {name: len(recoded.fields[name].values) for name in sensitive if name in restating}
    requirement = replace(Requirement.of(recoded, strategy, unit, secrets), restating=sizes)
    return Plan(recoder, requirement, secrets, restating, source)


def _restating(source: Cohort, table: Cohort, strategy: Strategy) -> dict[str, tuple[str, ...]]:
    """Whoever knows a quasi-identifier knows what restates it, even if it is kept back itself."""
    shown = {name for name in table.fields if strategy.generalize.get(name) != HIDDEN}
    changing = _changing(table, strategy)
    found: dict[str, tuple[str, ...]] = {}
    for it in restatements(source):
        # Nobody knows a sensitive value, so it matters only if it undoes a generalization.
        is_idle = not it.follows and source.fields[it.column].column.role == "sensitive"
        is_idle &= all(name in shown and name not in changing for name in it.of)
        if shown.issuperset((it.column, *it.beside)) and not is_idle:
            found[it.column] = tuple(dict.fromkeys((*found.get(it.column, ()), *it.of)))
    return found


def _changing(cohort: Cohort, strategy: Strategy) -> list[str]:
    """The columns whose labels may differ from the source's."""
    return [
        name
        for name, field in cohort.fields.items()
        if name in (*strategy.generalize, *strategy.group_rare)
        or (strategy.search and field.column.role == "quasi")
        or (strategy.date_shift and field.column.type == "date")
        or (strategy.safe_harbor and field.column.type in ("date", "zip"))
    ]


def _as_quasi(cohort: Cohort, names: Collection[str]) -> Cohort:
    fields = {
        name: replace(it, column=it.column.model_copy(update={"role": "quasi"}))
        for name, it in cohort.fields.items()
        if name in names
    }
    return replace(cohort, fields={**cohort.fields, **fields})


def _with_origins(cohort: Cohort, strategy: Strategy) -> Cohort:
    origins = [nw.col(name).alias(ORIGIN + name) for name in _changing(cohort, strategy)]
    return replace(cohort, frame=cohort.frame.with_columns(origins)) if origins else cohort


def _fixed(plan: Plan) -> Release:
    """Restating columns are covered by suppression, unless that would remove many more records."""
    strategy, recoded = plan.recoder.strategy, plan.recoder.at(plan.recoder.fixed_steps)
    release = Release.of(plan, recoded)
    allowed = SEARCH_MAX_SUPPRESSED * release.source_records
    is_unasked = strategy.k > 1 and strategy.max_suppressed is None and not strategy.all_columns
    if plan.restating and is_unasked and release.suppressed_records > allowed:
        without = Release.of(plan, recoded, ignored=tuple(plan.restating))
        if release.suppressed_records > without.suppressed_records + allowed:
            return without
    return release


def _searched(plan: Plan, budget: int) -> Release:
    from cohortveil.deid.search.searching import searched

    release = Release.of(plan, searched(plan, budget))
    if release.optimal is False and release.hides_all:
        raise InputError(
            f"The search ran out of its time_limit of {release.strategy.time_limit:g} s before it "
            "found levels that keep any quasi-identifier. Raise time_limit, release fewer "
            'columns, or use search = "local".'
        )
    return release


def _check(source: Cohort, table: Cohort, strategy: Strategy) -> None:
    for key in ("generalize", "group_rare", "keep_back"):
        check_names(
            getattr(strategy, key), key, source.fields, "a quasi, sensitive or feature column"
        )
    quasi = {*source.named("quasi"), *table.named("quasi")}
    for key in ("weights", "min_level", "max_level"):
        check_names(getattr(strategy, key), key, quasi, "a quasi-identifier")
    if (strategy.link_records or strategy.date_shift) and source.patient_column is None:
        raise InputError("link_records and date_shift need [data] patient.")
    if strategy.search and not table.named("quasi"):
        raise InputError('A search needs a released column with role = "quasi".')


def _check_suppression(release: Release, budget: int, unit: Unit) -> None:
    suppressed, records = release.suppressed_records, release.source_records
    if suppressed == records:
        raise InputError(
            f"Nothing can be released: no class of the {records:,} records meets "
            f"{release.strategy.demands(unit)}. Generalize further, or ask for less."
        )
    if suppressed > budget:
        raise InputError(
            f"Meeting {release.strategy.demands(unit)} would suppress {suppressed:,} of "
            f"{records:,} records, and max_suppressed = {release.strategy.suppression_limit:g} "
            f"allows {budget:,}. Generalize further, or raise max_suppressed."
        )
