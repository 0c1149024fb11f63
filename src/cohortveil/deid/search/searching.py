"""From a strategy with a search to a recoded cohort."""

import time
from dataclasses import replace
from itertools import chain

import numpy as np

from cohortveil.arrays import FloatArray
from cohortveil.deid.loss import Scores, entropy_loss, loss
from cohortveil.deid.recode.recoder import Recoded, Step
from cohortveil.deid.release import Plan, Release
from cohortveil.deid.search.local import locally_recoded
from cohortveil.deid.search.optimal import GlobalSearch, Goal, Levels
from cohortveil.deid.search.space import Ladder, Tuples, allowed_steps, most_bits
from cohortveil.errors import InputError


def searched(plan: Plan, budget: int) -> Recoded:
    """`budget` is the most records that may be suppressed."""
    recoder, requirement, strategy = plan.recoder, plan.requirement, plan.recoder.strategy
    steps = {name: allowed_steps(recoder, name) for name in recoder.source.named("quasi")}
    candidates, proven = [], True
    if strategy.search == "local":
        candidates.append(locally_recoded(plan, steps, budget))
        if requirement.is_k_alone:
            return candidates[0]
    # The local search is built for k. For other criteria one level per column can do better.
    best, proven = _best_levels(plan, steps, budget)
    if best is not None:
        recoded = recoder.at(recoder.fixed_steps | best)
        if strategy.search == "global":
            return replace(recoded, optimal=proven)
        candidates.append(recoded)
    scored = [(Release.of(plan, candidate).scores, candidate) for candidate in candidates]
    feasible = [(scores.loss, each) for scores, each in scored if scores.suppressed <= budget]
    if feasible:
        return min(feasible, key=lambda pair: pair[0])[1]
    raise InputError(
        f"No levels {'meet' if proven else 'tried within time_limit meet'} "
        f"{strategy.demands(recoder.unit)} with at most {budget:,} records suppressed. "
        "The table may be too small for that. Ask for less, or raise max_suppressed or max_level."
    )


def _best_levels(
    plan: Plan, steps: dict[str, list[Step]], budget: int
) -> tuple[dict[str, Step] | None, bool]:
    recoder, requirement, strategy = plan.recoder, plan.requirement, plan.recoder.strategy
    ladders = [Ladder.of(recoder, name, steps[name]) for name in steps]
    # Columns with few values are dear to generalize, so fixing them first tightens the bound on
    # loss. Where that bound is of less use, columns with many values rule out more.
    by_loss = strategy.objective != "discernibility" and budget > 0
    ladders.sort(key=lambda ladder: ladder.codes.shape[1], reverse=not by_loss)
    fixed = recoder.fixed_steps

    def chosen(levels: Levels) -> dict[str, Step]:
        return {each.name: each.steps[level] for each, level in zip(ladders, levels, strict=True)}

    # A patient's weight depends on which of their records meet in a class, which tuples don't show.
    protections = () if requirement.per_patient else requirement.protections
    needs_trial = not replace(requirement, protections=()).is_k_alone
    needs_trial |= len(protections) < len(requirement.protections)
    every_step = chain(fixed.values(), *steps.values())
    needs_trial |= any(step.rare == "suppressed" for step in every_step)
    protections = () if needs_trial else protections
    sensitive = [each.column for each in protections]
    cohort = recoder.at({name: fixed[name] for name in sensitive if name in fixed}).cohort
    as_they_are = [_as_it_is(name, len(cohort.fields[name].values)) for name in sensitive]
    k = requirement.smallest_class
    tuples = Tuples.of(cohort, (ladders + as_they_are)[::-1], k, requirement.per_patient)
    weights = plan.weights([ladder.name for ladder in ladders])

    def lost(costs: FloatArray) -> float:
        if strategy.objective == "entropy":
            return entropy_loss((1 - costs) * most_bits(recoder), weights)
        return loss(costs, weights)

    def trial(levels: Levels) -> Scores:
        return Release.of(plan, recoder.at(fixed | chosen(levels))).scores

    deadline = time.monotonic() + strategy.time_limit
    goal = Goal(
        k, budget, strategy.objective, lost, deadline, protections, trial if needs_trial else None
    )
    search = GlobalSearch(ladders, tuples, goal)
    search.run()
    return None if search.best is None else chosen(search.best), search.proven


def _as_it_is(name: str, values: int) -> Ladder:
    codes = np.arange(values, dtype=np.int32)
    return Ladder(name, (), codes, codes[None], np.zeros((1, values)))
