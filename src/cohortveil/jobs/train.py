"""`train`: one model to hand out, entered in the ledger and audited."""

import math
import secrets
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from cohortveil.arrays import BoolArray
from cohortveil.attacks.target import Predict, Scored, Target
from cohortveil.data.cohort import Cohort
from cohortveil.data.load import load_cohort
from cohortveil.errors import InputError
from cohortveil.findings import Findings, Measure
from cohortveil.formats.ledger import StoredGuarantee
from cohortveil.jobs.assess.single_model import SingleModel
from cohortveil.jobs.assess.training_record import TrainingRecord, measure_training
from cohortveil.jobs.execution.context import JobInput, JobOutput
from cohortveil.jobs.execution.cost import Meter
from cohortveil.jobs.gate import ModelProduct, gate, limit_row
from cohortveil.learn.export.model_file import write_model
from cohortveil.learn.export.onnx_file import check_exportable, write_onnx
from cohortveil.learn.fit import fit, planned_guarantee
from cohortveil.learn.model import Model
from cohortveil.learn.recipe import Recipe
from cohortveil.output import Writer
from cohortveil.privacy.ledger import BudgetExceeded, Ledger
from cohortveil.settings import Unit


def train_model(
    job: JobInput, model: str, strategy: str, ledger: Path | None, onnx: bool
) -> JobOutput:
    study = job.study
    chosen, recipe = study.all_strategies[strategy], study.all_models[model]
    notes = {"strategy": strategy, "model": model}
    if onnx:
        check_exportable(recipe)
    if recipe.private:
        _refuse_guessed_decimals(job)
    # Suppression, rare grouping and search look at other patients, which epsilon wouldn't cover.
    cohort = replace(job.cohort.collected().generalized(chosen.generalize), patient_ids=None)
    members = _secret_coins(cohort.patient_count, 1 - study.study.held_back)[cohort.patients]

    product = ModelProduct(strategy, model, study.study.unit, bool(cohort.sensitive_inputs))

    def audited_model() -> JobOutput:
        fitted, findings = _fit_and_audit(job, cohort, members, recipe)
        findings, passed = gate([product], findings.about(strategy, model), study.limits)
        guarantee = fitted.guarantee and StoredGuarantee.stored(fitted.guarantee.model_dump())
        described = notes | {"guarantee": guarantee, "inputs": list(cohort.inputs)}
        if not passed:
            return JobOutput(findings, described)
        writers: dict[str, Writer] = {"model.safetensors": partial(write_model, fitted)}
        if onnx:
            writers["model.onnx"] = partial(write_onnx, fitted)
        return JobOutput(findings, described, writers, model=fitted)

    if ledger is None:
        return audited_model()
    planned = planned_guarantee(recipe, cohort.take(members), study.study.unit)
    book, limit = Ledger(ledger), study.limits.epsilon
    try:
        entry = book.enter(model, planned, limit)
    except BudgetExceeded as refusal:
        total, *others = refusal.totals
        reason = "units" if others else "unbounded" if math.isinf(total.epsilon) else "total"
        check = total.epsilon, False, {"reason": f"ledger_{reason}"}
        refused = limit_row(product, "epsilon", limit or 0, check)
        return _with_totals(JobOutput(Findings((refused,)), notes), book)
    output = None
    try:
        output = audited_model()
    finally:
        if output is None or output.model is None:
            book.remove(entry)
    return _with_totals(output, book)


def refit(recipe: Recipe, unit: Unit, cohort: Cohort, seed: int) -> Predict:
    return fit(cohort, recipe, unit, seed).predict


def _refuse_guessed_decimals(job: JobInput) -> None:
    """One patient's `1,5` can turn everyone's `1.025` into 1025, which epsilon wouldn't cover."""
    study, fields = job.study, job.cohort.fields
    numeric = {
        name: it.column for name, it in fields.items() if it.column.type in ("number", "age")
    }
    if study.data.decimal or not numeric:
        return
    with suppress(InputError):
        pointed = study.data.model_copy(update={"decimal": "."})
        again = load_cohort(pointed, numeric, study.outcome, job.data).fields
        if all(again[name].values.equals(fields[name].values) for name in numeric):
            return
    raise InputError(
        "Some numbers can be read in two ways, and a private model can't take its reading from "
        'other patients. Set [data] decimal to "," or ".".'
    )


def _fit_and_audit(
    job: JobInput, cohort: Cohort, members: BoolArray, recipe: Recipe
) -> tuple[Model, Findings]:
    study, progress = job.study, job.workers.progress
    unit, seed = study.study.unit, study.study.seed
    meter = Meter()
    progress("Training", 0, 1)
    with meter.stage("training"):
        model = fit(cohort.take(members), recipe, unit, None)
    model = replace(model, spelling=study.data.spelling())
    progress("Training", 1, 1)
    scored = Scored(members, model.predict(cohort))
    target = SingleModel(job, Target(cohort, scored, model.predict, study.risk, seed), meter)
    attacks = target.findings(target.references(partial(refit, recipe, unit)))
    spending = measure_training([TrainingRecord.of(model, seed)])
    return model, Findings.merged([attacks, spending])


def _secret_coins(count: int, chance: float) -> BoolArray:
    """One independent coin for each patient, so that no patient affects who else is trained on."""
    return np.frombuffer(secrets.token_bytes(4 * count), np.uint32) < int(chance * 2**32)


def _with_totals(output: JobOutput, book: Ledger) -> JobOutput:
    totals = tuple(
        Measure(
            "privacy",
            "total_epsilon",
            total.epsilon,
            method="ledger",
            unit=total.unit,
            details={
                "delta": total.delta,
                "models": total.models,
                "unbounded": math.isinf(total.epsilon),
            },
        )
        for total in book.totals()
    )
    return replace(output, findings=Findings.merged([output.findings, Findings(totals)]))
