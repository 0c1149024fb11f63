"""`train`: one model to hand out, entered in the ledger and audited."""

import secrets
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from cohortveil.arrays import BoolArray
from cohortveil.attacks.target import Predict, Scored, Target
from cohortveil.data.cohort import Cohort
from cohortveil.findings import Findings
from cohortveil.formats.ledger import StoredGuarantee
from cohortveil.jobs.assess.proof import Proof, measure_guarantee, with_ledger_totals
from cohortveil.jobs.assess.single_model import SingleModel
from cohortveil.jobs.assess.training_record import (
    TrainingRecord,
    measure_training,
)
from cohortveil.jobs.deciding.choice import with_usefulness
from cohortveil.jobs.deciding.gate import check_limits, gate, is_unmet, limit_row
from cohortveil.jobs.deciding.model_remedies import private_model, with_model_remedy
from cohortveil.jobs.deciding.products import ModelProduct
from cohortveil.jobs.execution.context import JobInput, JobOutput
from cohortveil.jobs.execution.cost import Meter
from cohortveil.learn.card import model_card
from cohortveil.learn.explanation import explained
from cohortveil.learn.export.model_file import write_model
from cohortveil.learn.export.onnx_file import check_exportable, write_onnx
from cohortveil.learn.families.descent import guarantee_of
from cohortveil.learn.fit import fit, secret_plan
from cohortveil.learn.model import Model
from cohortveil.learn.recipe import Recipe
from cohortveil.learn.sgd.plan import TrainingPlan
from cohortveil.output import Writer
from cohortveil.privacy.guarantee import Guarantee
from cohortveil.privacy.ledger import Account, BudgetExceeded, Ledger
from cohortveil.settings import Unit
from cohortveil.study.limits import Limits, Policy


def train_model(
    job: JobInput, model: str, strategy: str, ledger: Path | None, onnx: bool
) -> JobOutput:
    study, limits = job.study, job.study.limits
    levels, recipe = study.all_strategies[strategy].generalize, study.all_models[model]
    if onnx:
        check_exportable(recipe)
    # Suppression, rare grouping and search look at other patients, which epsilon wouldn't cover.
    cohort = replace(job.cohort.collected().generalized(levels), patient_ids=None)
    members = _secret_coins(cohort.patient_count, 1 - study.study.held_back)[cohort.patients]
    product = ModelProduct(
        strategy, model, study.study.unit, bool(cohort.sensitive_inputs), levels_only=True
    )
    book = Ledger(ledger) if ledger else None
    account = book.read() if book else Account()
    plan = secret_plan(cohort.take(members), recipe, study.study.unit, account.delta)
    guarantee = _with_conditions(guarantee_of(plan, cohort), cohort, study.policy) if plan else None
    notes = {
        "strategy": strategy,
        "model": model,
        "levels": dict(levels),
        "guarantee": guarantee and StoredGuarantee.stored(guarantee.model_dump()),
        "inputs": list(cohort.inputs),
    }
    fitted, findings = None, Findings()
    if guarantee:
        findings = measure_guarantee(guarantee).about(strategy, model)
    early = check_limits(product, findings, Limits(epsilon=limits.epsilon)) if guarantee else ()
    try:
        if not any(map(is_unmet, early)):
            # A private model's budget is spent whatever becomes of it.
            if book and guarantee:
                book.enter(model, guarantee, limits.epsilon)
            elif book:
                account.with_entry(model, None, limits.epsilon)
            fitted, findings = _fit_and_audit(job, cohort, members, recipe, plan)
            findings = with_usefulness(product, findings.about(strategy, model))
        policy = (
            study.policy if fitted else replace(study.policy, limits=Limits(epsilon=limits.epsilon))
        )
        findings, passed = gate([product], findings, policy)
        if book and passed and not guarantee:  # a plain one counts only if it leaves
            book.enter(model, None, limits.epsilon)
    except BudgetExceeded as refusal:
        check = refusal.value, False, {"reason": refusal.reason}
        findings = Findings((limit_row(product, refusal.key, refusal.limit, check),))
        findings, passed = gate([product], findings, replace(study.policy, limits=Limits()))
    remedy = partial(private_model, study, cohort, members, partial(_fits_ledger, book, limits))
    findings = with_model_remedy(job, findings, remedy)
    findings = with_ledger_totals(findings, book)
    if not (passed and fitted):
        return JobOutput(findings, notes)
    fitted = replace(fitted, guarantee=guarantee)
    writers: dict[str, Writer] = {"model.safetensors": partial(write_model, fitted)}
    if onnx:
        writers["model.onnx"] = partial(write_onnx, fitted)
    return JobOutput(findings, notes | {"card": model_card(fitted)}, writers, model=fitted)


def refit(recipe: Recipe, unit: Unit, cohort: Cohort, seed: int) -> Predict:
    return fit(cohort, recipe, unit, seed).predict


def _with_conditions(
    guarantee: Guarantee | None, cohort: Cohort, policy: Policy
) -> Guarantee | None:
    keys = Proof.of([guarantee], cohort, policy.limits).open_limits(
        bool(cohort.sensitive_inputs), bool(policy.audience)
    )
    return guarantee.conditional(keys) if guarantee and keys else guarantee


def _fit_and_audit(
    job: JobInput, cohort: Cohort, members: BoolArray, recipe: Recipe, plan: TrainingPlan | None
) -> tuple[Model, Findings]:
    study, progress = job.study, job.workers.progress
    unit, seed = study.study.unit, study.study.seed
    meter, training = Meter(), cohort.take(members)
    progress("Training", 0, 1)
    with meter.stage("training"):
        model = fit(training, recipe, unit, None, plan)
    model = replace(explained(model, training), spelling=study.data.spelling())
    progress("Training", 1, 1)
    scored, record = (
        Scored(members, model.predict(cohort)),
        TrainingRecord.of(model, training, seed),
    )
    target = SingleModel(job, Target(cohort, scored, model.predict, study.risk, seed), meter)
    references = target.references(partial(refit, recipe, unit))
    attacks = target.findings(references, model.guarantee, record.contents)
    return model, Findings.merged([attacks, measure_training([record])])


def _fits_ledger(book: Ledger | None, limits: Limits, guarantee: Guarantee) -> bool:
    try:
        (book.read() if book else Account()).with_entry("remedy", guarantee, limits.epsilon)
    except BudgetExceeded:
        return False
    return True


def _secret_coins(count: int, chance: float) -> BoolArray:
    """One independent coin for each patient, so that no patient affects who else is trained on."""
    return np.frombuffer(secrets.token_bytes(4 * count), np.uint32) < int(chance * 2**32)
