"""`evaluate`: a saved model's accuracy and calibration on other records."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from cohortveil.attacks.membership.subgroups import groups_by_column
from cohortveil.data.coding import source_columns
from cohortveil.data.load import read_cells
from cohortveil.data.spelling import header_key
from cohortveil.errors import InputError, suggestion
from cohortveil.findings import SMALLEST_NAMED_GROUP, Findings, Measure
from cohortveil.jobs.deciding.choice import with_usefulness
from cohortveil.jobs.deciding.products import ModelProduct
from cohortveil.jobs.execution.context import JobInput, JobOutput
from cohortveil.jobs.predict import checked_records
from cohortveil.learn.model import Model, require_same_outcome
from cohortveil.learn.scoring import answers_of
from cohortveil.outcomes.task import Truth
from cohortveil.outcomes.utility import measure_utility
from cohortveil.stats.bootstrap import Resampler
from cohortveil.stats.groups import Group

MODEL_NAME = "evaluated"
_MOST_GROUPS = 30
_CURVES = ("reliability", "observed_mean", "net_benefit")


def evaluate_model(job: JobInput, model: Model, by: Sequence[str], force: bool) -> JobOutput:
    job = job.in_fixed_order()
    study, cohort = job.study, job.cohort
    if study.outcome is None:
        raise InputError("An evaluation needs an [outcome] table in the study file.")
    truth, groups = Truth.of(cohort), [it for name in by for it in _groups(job, name)]
    require_same_outcome(model, truth.task)
    truth = replace(truth, task=truth.task.widened(model.head.support))
    with job.meter.stage("scoring"):
        cells = read_cells(study.data, source_columns(model.columns), job.data, study.outcome)
        # These records' own markers of a missing value count beside the model's.
        markers = (*model.spelling.missing, *study.data.missing)
        model = replace(model, spelling=model.spelling.model_copy(update={"missing": markers}))
        _, inputs = checked_records(model, cells, (), study.data, force)
        answers = truth.task.aligned(answers_of(model, inputs), model.head.support)
    resampler = Resampler.draw(cohort.patient_count, study.study.bootstrap, study.study.seed)

    def measures(group: Group | None) -> Iterator[Measure]:
        rows = slice(None) if group is None else group.rows
        among, patients = resampler.among(cohort.patients[rows])
        run = np.ones(len(patients), bool), answers[rows]
        for row in measure_utility(truth[rows], patients, [run], among).measures:
            if group is None:
                yield row
            elif row.metric not in _CURVES and row.method != "no_skill":
                details = {**row.details, "column": group.column, "patients": len(among.starts)}
                yield replace(row, group=group.name, details=details)

    with job.meter.stage("utility"):
        findings = Findings(tuple(row for it in (None, *groups) for row in measures(it)))
    if not findings.measures:
        raise InputError(f"An evaluation needs at least {SMALLEST_NAMED_GROUP} patients.")
    product = ModelProduct(None, MODEL_NAME, study.study.unit, has_sensitive_inputs=False)
    findings = with_usefulness(product, findings.about(None, MODEL_NAME))
    return JobOutput(findings, {"model": MODEL_NAME, "inputs": list(model.inputs)})


def _groups(job: JobInput, name: str) -> list[Group]:
    cohort = job.cohort
    declared = {header_key(it): it for it in cohort.inputs}
    if header_key(name) not in declared:
        raise InputError(
            f"--by names '{name}', which [columns] must declare as a quasi, sensitive or feature "
            f"column.{suggestion(name, cohort.inputs)}"
        )
    groups = list(groups_by_column(cohort, declared[header_key(name)]))
    largest = sorted(groups, key=lambda group: -len(group.rows))[:_MOST_GROUPS]
    return [group for group in groups if group in largest]
