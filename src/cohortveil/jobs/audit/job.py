"""The `audit` job: every attack on a model that was trained elsewhere."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from cohortveil.data.coding import source_columns
from cohortveil.data.spelling import header_key
from cohortveil.errors import InputError
from cohortveil.findings import Findings, Verdict
from cohortveil.jobs.assess.single_model import SingleModel
from cohortveil.jobs.assess.training_record import measure_guarantee
from cohortveil.jobs.assess.trial import Trial
from cohortveil.jobs.audit.records import AuditInput
from cohortveil.jobs.audit.subject import AuditedModel, from_model, from_scores
from cohortveil.jobs.execution.context import JobInput, JobOutput
from cohortveil.jobs.execution.cost import Meter
from cohortveil.jobs.gate import gate, limit_row
from cohortveil.jobs.train import refit
from cohortveil.learn.recipe import default_recipes
from cohortveil.stats.bootstrap import Resampler
from cohortveil.stats.ranking import auroc
from cohortveil.study.file import Study

MODEL_NAME = "audited"

_OWN_RECIPE = "The reference models were trained by the model's own recipe."
_GUESSED_RECIPE = (
    "The model does not record how it was trained, so the reference models are surrogates: "
    "XGBoost with its number of trees, depth and learning rate, and otherwise the defaults."
)
_NO_RECIPE = (
    "The model's recipe could not be refitted, so the reference models are surrogates: gradient "
    "boosting on the study's columns. An attacker who knows the recipe may find more."
)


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
    target = SingleModel(job, audited.cohort, audited.scored, audited.predict, meter)
    references, origin = _references(audited, target)
    surrogate = origin != _OWN_RECIPE
    findings = target.findings(references, surrogate, check_shift=True)
    for doubt in _doubts(audited, study, member, findings, surrogate):
        findings = _unsettled(findings, *doubt)
    if audited.guarantee:
        findings = Findings.merged([findings, measure_guarantee(audited.guarantee)])
    access = "scores" if audited.predict is None else "queries"
    about = {"kind": audited.kind, "access": access, "references": origin, "surrogate": surrogate}
    notes = {"model": MODEL_NAME, "audited": about, "inputs": list(audited.cohort.inputs)}
    return JobOutput(_gated(findings.about(None, MODEL_NAME), audited, study), notes)


def _gated(findings: Findings, audited: AuditedModel, study: Study) -> Findings:
    """An epsilon for one record can't meet a limit that was set for whole patients."""
    limits, by_record = study.limits, audited.guarantee and audited.guarantee.unit == "record"
    if limits.epsilon is None or not by_record or study.study.unit == "record":
        return gate(findings, limits)
    fact = "its epsilon protects a record, and this study protects the patient."
    failed = limit_row((None, MODEL_NAME), "epsilon", limits.epsilon, None, False, fact)
    others = limits.model_copy(update={"epsilon": None})
    return Findings.merged([gate(findings, others), Findings((failed,))])


def _references(audited: AuditedModel, target: SingleModel) -> tuple[list[Trial], str]:
    """Reference models, and a sentence on where they come from."""
    if audited.refit:
        # A recipe may need more than records and labels, or may fail on other patients.
        with suppress(InputError):
            origin = _GUESSED_RECIPE if audited.guessed_recipe else _OWN_RECIPE
            return target.references(audited.refit), origin
    return target.references(partial(refit, default_recipes()["plain"], "patient")), _NO_RECIPE


def _doubts(
    audited: AuditedModel, study: Study, member: str, findings: Findings, surrogate: bool
) -> Iterator[tuple[tuple[str, ...], tuple[str, ...], str]]:
    """Reasons why verdicts can't stand: the analyses and outcomes concerned, and a summary."""
    if any(row.method == "model_free" and row.details.get("flagged") for row in findings.measures):
        summary = (
            "Members and non-members differ so much that they can be told apart without the "
            "model, so a difference between them may not be the model's doing."
        )
        yield ("attribute",), ("exposed", "not_detected"), summary
    if undeclared := _undeclared(audited, study, member):
        summary = (
            f"The attack found nothing, but it could not use {undeclared:,} of the model's "
            "inputs, which are not listed under [columns]."
        )
        blind = ("extraction", "attribute", *(["membership"] if surrogate else []))
        yield blind, ("not_detected",), summary
    if not audited.guarantee and not _predicts_outcome(audited, study):
        summary = (
            "The attack found nothing, but these risks don't predict the outcome even for "
            "members: check the outcome's positive value, and the model's columns and their order."
        )
        yield ("membership", "attribute"), ("not_detected",), summary


def _undeclared(audited: AuditedModel, study: Study, member: str) -> int:
    """A pipeline may name the columns that it drops, so those that are no features don't count."""
    named = (*study.columns, *source_columns(study.columns), study.data.patient, member)
    known = {header_key(name) for name in (*named, audited.cohort.outcome) if name}
    return sum(header_key(name) not in known for name in audited.columns)


def _predicts_outcome(audited: AuditedModel, study: Study) -> bool:
    trained = audited.cohort.take(audited.scored.members)
    resampler = Resampler.draw(trained.patient_count, study.study.bootstrap, study.study.seed)
    risks = audited.scored.risks[audited.scored.members]
    return auroc(resampler, trained.patients, trained.labels, risks).interval()[0] > 0.5


def _unsettled(
    findings: Findings, analyses: tuple[str, ...], outcomes: tuple[str, ...], summary: str
) -> Findings:
    verdicts = tuple(
        Verdict(verdict.analysis, "undetermined", summary)
        if verdict.analysis in analyses and verdict.outcome in outcomes
        else verdict
        for verdict in findings.verdicts
    )
    return replace(findings, verdicts=verdicts)
