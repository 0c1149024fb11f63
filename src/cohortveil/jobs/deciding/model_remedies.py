"""A model that may go in place of a held one. It is trained and checked before it is offered."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

from cohortveil.arrays import BoolArray
from cohortveil.attacks.attribute.measure import measure_attribute
from cohortveil.attacks.attribute.probe import probe_attribute
from cohortveil.attacks.settings import GAIN_MARGIN
from cohortveil.attacks.target import Scored, Target
from cohortveil.data.cohort import Cohort
from cohortveil.errors import InputError
from cohortveil.findings import Findings
from cohortveil.findings.metrics import SKILLS
from cohortveil.jobs.assess.proof import Proof
from cohortveil.jobs.budget import budget
from cohortveil.jobs.deciding.choice import uselessness
from cohortveil.jobs.deciding.gate import with_remedies
from cohortveil.jobs.deciding.products import ModelProduct, skill
from cohortveil.jobs.execution.context import JobInput
from cohortveil.jobs.execution.workers import one_thread
from cohortveil.learn.fit import fit
from cohortveil.learn.recipe import DescentRecipe, Recipe
from cohortveil.outcomes.task import task_of
from cohortveil.outcomes.utility import skill_on
from cohortveil.privacy.guarantee import Guarantee
from cohortveil.stats.bootstrap import Resampler
from cohortveil.study.file import Study, unused_name
from cohortveil.toml_text import toml_key, toml_pairs

Remedy = dict[str, Any]
_USUAL_EPSILON = 1.0


def with_model_remedy(
    job: JobInput, findings: Findings, find: Callable[[], Remedy | None]
) -> Findings:
    """Every audience asks the same of a model, so one remedy serves all."""
    once = cache(find)
    with job.meter.stage("remedies"):
        return with_remedies(findings, "model", lambda audience: once())


def released_model(study: Study, products: list[ModelProduct], findings: Findings) -> Remedy | None:
    """The best of a run's own models that may go, from the last strategy that has one."""
    released = {(it.strategy, it.model) for it in findings.decisions if it.decision == "release"}
    useful = [
        (it.strategy, row.value or 0, it.model)
        for it in products
        if (it.strategy, it.model) in released
        and (row := skill(findings, (it.strategy, it.model)))
        and not uselessness(it, findings)
        and not getattr(study.all_models[it.model], "module", None)  # code can't be pasted
    ]
    if not useful:
        return None
    strategy, area, model = max(it for it in useful if it[0] == useful[-1][0])
    return _remedy(study, study.all_models[model], area) | {"tried_with": strategy}


def private_model(
    study: Study,
    cohort: Cohort,
    members: BoolArray,
    fits_ledger: Callable[[Guarantee], bool] = lambda guarantee: True,
) -> Remedy | None:
    """The default private model, at an epsilon that proves the margins. It is never saved."""
    limits, protocol = study.limits, study.study
    if limits.extraction_correlation:  # no epsilon prevents copying
        return None
    recipe = DescentRecipe(epsilon=_epsilon(study))
    with suppress(InputError), one_thread():
        model = fit(cohort.take(members), recipe, protocol.unit, protocol.seed)
        proof = Proof.of([model.guarantee], cohort, limits)
        if not (model.guarantee and proof.settles_membership and fits_ledger(model.guarantee)):
            return None
        scored = Scored(members, model.predict(cohort))
        resampler = Resampler.draw(cohort.patient_count, protocol.bootstrap, protocol.seed)
        probe = probe_attribute(Target(cohort, scored, model.predict, study.risk, protocol.seed))
        margin = limits.attribute_gain or GAIN_MARGIN
        attack = measure_attribute(cohort, [probe], resampler, margin, bound=proof.advantage)
        barred = ("exposed", "undetermined") if limits.attribute_gain else ("exposed",)
        if any(verdict.outcome in barred for verdict in attack.verdicts):
            return None
        area = skill_on(cohort, scored.answers, ~members, resampler)
        if area.interval()[0] > SKILLS[task_of(cohort).skill].guessing:
            return _remedy(study, recipe, area.value)
    return None


def _epsilon(study: Study) -> float:
    limits, epsilon = study.limits, min(_USUAL_EPSILON, study.limits.epsilon or _USUAL_EPSILON)
    if limits.membership_auroc or limits.membership_tpr:
        margins = limits.model_dump(include={"membership_auroc", "membership_tpr"})
        epsilon = min(epsilon, float(f"{0.95 * budget(**margins).epsilon:.2g}"))
    return max(epsilon, 0.001)


def _remedy(study: Study, recipe: Recipe, area: float) -> Remedy:
    name = unused_name("releasable", study.all_models)
    settings = {"kind": recipe.kind} | recipe.model_dump(mode="json", exclude_defaults=True)
    toml = "\n".join([f"[models.{toml_key(name)}]", *toml_pairs(settings)])
    return {
        "remedy": "model",
        "name": name,
        "toml": toml,
        "skill": study.outcome and study.outcome.skill,
        "value": area,
        "epsilon": settings.get("epsilon"),
    }
