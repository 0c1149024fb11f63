"""The audit itself, and the doubts that can unsettle its verdicts."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from cohortveil.attacks.contents import search_contents
from cohortveil.attacks.target import Predict, Refit, Target
from cohortveil.data.coding import source_columns
from cohortveil.data.cohort import Cohort
from cohortveil.data.spelling import header_key
from cohortveil.errors import InputError
from cohortveil.findings import Findings
from cohortveil.findings.metrics import SKILLS
from cohortveil.jobs.assess.proof import measure_guarantee
from cohortveil.jobs.assess.single_model import SingleModel
from cohortveil.jobs.assess.trial import Trial
from cohortveil.jobs.audit.records import AuditInput
from cohortveil.jobs.audit.subject import AuditedModel, from_model, from_scores
from cohortveil.jobs.deciding.choice import with_usefulness
from cohortveil.jobs.deciding.gate import gate
from cohortveil.jobs.deciding.model_remedies import private_model, with_model_remedy
from cohortveil.jobs.deciding.products import ModelProduct
from cohortveil.jobs.execution.context import JobInput, JobOutput
from cohortveil.jobs.execution.cost import Meter
from cohortveil.jobs.execution.workers import one_thread
from cohortveil.jobs.train import refit
from cohortveil.learn.recipe import default_recipes
from cohortveil.outcomes.task import Truth, task_of
from cohortveil.outcomes.utility import skill_on
from cohortveil.stats.bootstrap import Resampler
from cohortveil.study.file import Study

MODEL_NAME = "audited"


def audit_model(
    job: JobInput, member: str, model: Any, score: str | None, module: str | None
) -> JobOutput:
    """Exactly one of `model` and `score` is set."""
    study, meter = job.study, Meter()
    with meter.stage("scoring"):
        records = AuditInput.of(job, member, score)
        members = records.members(member)
        if score is None:
            audited = from_model(records, members, model, module)
        else:
            audited = from_scores(records, members, score)
    known = Target(audited.cohort, audited.scored, audited.predict, study.risk, study.study.seed)
    target = SingleModel(job, known, meter)
    references, recipe, origin = _references(audited, target)
    surrogate = origin != "own"
    with meter.stage("contents"), one_thread():
        contents = audited.inspect and search_contents(
            audited.inspect, audited.cohort.patients[members]
        )
    findings = _with_access(
        target.findings(references, audited.guarantee, contents, recipe), surrogate
    )
    for doubt in _doubts(audited, study, member, findings, surrogate):
        findings = _unsettled(findings, *doubt)
    if audited.guarantee:
        findings = Findings.merged([findings, measure_guarantee(audited.guarantee)])
    access = "scores" if audited.predict is None else "queries"
    about = {"kind": audited.kind, "access": access, "recipe": origin, "surrogate": surrogate}
    notes = {"model": MODEL_NAME, "audited": about, "inputs": list(audited.cohort.inputs)}
    product = ModelProduct(
        None, MODEL_NAME, study.study.unit, bool(audited.cohort.sensitive_inputs)
    )
    findings = with_usefulness(product, findings.about(None, MODEL_NAME))
    findings, _ = gate([product], findings, study.policy)
    remedy = partial(private_model, study, job.cohort.collected(), members)
    return JobOutput(with_model_remedy(job, findings, remedy), notes)


def _references(audited: AuditedModel, target: SingleModel) -> tuple[list[Trial], Refit, str]:
    """Reference models, and whose recipe they follow."""
    if audited.refit:
        # A recipe may need more than records and labels, or may fail on other patients.
        with suppress(InputError):
            origin = "guessed" if audited.guessed_recipe else "own"
            return target.references(audited.refit), audited.refit, origin
    return target.references(_fit_surrogate), _fit_surrogate, "none"


def _fit_surrogate(cohort: Cohort, seed: int) -> Predict:
    fitted = partial(refit, default_recipes()["plain"], "patient", seed=seed)
    truth = Truth.of(cohort)
    if (scale := truth.task.rescaling()) is None:
        return fitted(cohort)
    predict = fitted(Truth(scale.task, truth.labels, scale.forward(truth.values)).given_to(cohort))
    return lambda records: scale.back(predict(records))


def _with_access(findings: Findings, surrogate: bool) -> Findings:
    """The membership verdict says how much the attacker was given."""
    is_unread = any(verdict.reason == "queries_only" for verdict in findings.verdicts)
    access = {"surrogate": surrogate, "queries_only": is_unread}
    return Findings(
        tuple(
            replace(it, details=access) if it.metric == "reference_models" else it
            for it in findings.measures
        ),
        tuple(
            replace(it, facts={**it.facts, **access}) if it.analysis == "membership" else it
            for it in findings.verdicts
        ),
    )


def _doubts(
    audited: AuditedModel, study: Study, member: str, findings: Findings, surrogate: bool
) -> Iterator[tuple[tuple[str, ...], tuple[str, ...], str, dict[str, int]]]:
    """Why verdicts can't stand: the analyses and outcomes concerned, a reason and its facts."""
    if any(row.method == "shift_control" for row in findings.measures):
        yield ("attribute",), ("exposed", "not_detected"), "sides_differ", {}
    if undeclared := _undeclared(audited, study, member):
        blind = ("extraction", "attribute", *(["membership"] if surrogate else []))
        yield blind, ("not_detected",), "undeclared_inputs", {"inputs": undeclared}
    if not audited.guarantee and not _predicts_outcome(audited, study):
        yield ("membership", "attribute"), ("not_detected",), "no_skill", {}


def _undeclared(audited: AuditedModel, study: Study, member: str) -> int:
    """A pipeline may name the columns that it drops, so those that are no features don't count."""
    named = (*study.columns, *source_columns(study.columns), study.data.patient, member)
    known = {header_key(name) for name in (*named, *task_of(audited.cohort).columns) if name}
    return sum(header_key(name) not in known for name in audited.columns)


def _predicts_outcome(audited: AuditedModel, study: Study) -> bool:
    cohort, scored = audited.cohort, audited.scored
    resampler = Resampler.draw(cohort.patient_count, study.study.bootstrap, study.study.seed)
    skill = skill_on(cohort, scored.answers, scored.members, resampler)
    return skill.interval()[0] > SKILLS[task_of(cohort).skill].guessing


def _unsettled(
    findings: Findings,
    analyses: tuple[str, ...],
    outcomes: tuple[str, ...],
    reason: str,
    facts: Any,
) -> Findings:
    verdicts = tuple(
        replace(verdict, outcome="undetermined", reason=reason, facts=facts)
        if verdict.analysis in analyses
        and verdict.outcome in outcomes
        and verdict.basis == "attacks"
        else verdict
        for verdict in findings.verdicts
    )
    return replace(findings, verdicts=verdicts)
