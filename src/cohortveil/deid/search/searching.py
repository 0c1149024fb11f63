"""From a strategy with a search to a recoded cohort."""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from cohortveil.deid.criteria.requirement import Requirement
from cohortveil.deid.loss import Scores, column_weights
from cohortveil.deid.recode.recoder import Recoded, Recoder, Step
from cohortveil.deid.search.local import locally_recoded
from cohortveil.deid.search.optimal import GlobalSearch, Goal, Levels
from cohortveil.deid.search.space import Ladder, Tuples, allowed_steps
from cohortveil.errors import InputError

Trial = Callable[[Recoded], Scores]


def searched(recoder: Recoder, requirement: Requirement, budget: int, trial: Trial) -> Recoded:
    """`budget` is the most records that may be suppressed, and `trial` scores a candidate."""
    strategy = recoder.strategy
    steps = {name: allowed_steps(recoder, name) for name in recoder.source.named("quasi")}
    candidates, proven = [], True
    if strategy.search == "local":
        candidates.append(locally_recoded(recoder, steps, requirement, budget))
        if not requirement.protections and not requirement.known_records:
            return candidates[0]
    # The local search is built for k. For other criteria one level per column can do better.
    best, proven = _best_levels(recoder, steps, requirement, budget, trial)
    if best is not None:
        recoded = recoder.at(recoder.fixed_steps | best)
        if strategy.search == "global":
            return replace(recoded, optimal=proven)
        candidates.append(recoded)
    scored = [(trial(candidate), candidate) for candidate in candidates]
    feasible = [(scores.loss, each) for scores, each in scored if scores.suppressed <= budget]
    if feasible:
        return min(feasible, key=lambda pair: pair[0])[1]
    raise InputError(
        f"No levels {'meet' if proven else 'tried within time_limit meet'} "
        f"{strategy.demands(recoder.unit)} with at most {budget:,} records suppressed. "
        "The table may be too small for that. Ask for less, or raise max_suppressed or max_level."
    )


def _best_levels(
    recoder: Recoder,
    steps: dict[str, list[Step]],
    requirement: Requirement,
    budget: int,
    trial: Trial,
) -> tuple[dict[str, Step] | None, bool]:
    ladders = [Ladder.of(name, steps[name]) for name in steps]
    # Columns with few values are dear to generalize, so fixing them first tightens the bound on
    # loss. Where that bound is of less use, columns with many values rule out more.
    by_loss = recoder.strategy.objective == "loss" and budget > 0
    ladders.sort(key=lambda ladder: ladder.codes.shape[1], reverse=not by_loss)
    fixed = recoder.fixed_steps

    def chosen(levels: Levels) -> dict[str, Step]:
        return {each.name: each.steps[level] for each, level in zip(ladders, levels, strict=True)}

    # A patient's weight depends on which of their records meet in a class, which tuples don't show.
    additive = not requirement.per_patient and not requirement.known_records
    protections = requirement.protections if additive else ()
    needs_trial = not additive and bool(requirement.protections or requirement.known_records)
    sensitive = [each.column for each in protections]
    cohort = recoder.at({name: fixed[name] for name in sensitive if name in fixed}).cohort
    as_they_are = [_as_it_is(name, len(cohort.fields[name].values)) for name in sensitive]
    k = requirement.smallest_class
    tuples = Tuples.of(cohort, (ladders + as_they_are)[::-1], k, requirement.per_patient)
    goal = Goal(
        k,
        budget,
        recoder.strategy.objective,
        column_weights([ladder.name for ladder in ladders], recoder.strategy.weights),
        time.monotonic() + recoder.strategy.time_limit,
        protections,
        (lambda levels: trial(recoder.at(fixed | chosen(levels)))) if needs_trial else None,
    )
    search = GlobalSearch(ladders, tuples, goal)
    search.run()
    return None if search.best is None else chosen(search.best), search.proven


def _as_it_is(name: str, values: int) -> Ladder:
    codes = np.arange(values, dtype=np.int32)
    return Ladder(name, (), codes, codes[None], np.zeros((1, values)))
