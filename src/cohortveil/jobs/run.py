"""`run`: every strategy with every model, several times, under every attack."""

from dataclasses import dataclass, replace
from functools import partial

from cohortveil.arrays import BoolArray
from cohortveil.attacks.membership.splits import halves, models_for_runs, references_for
from cohortveil.attacks.membership.subgroups import subgroups
from cohortveil.attacks.target import Scored, Target
from cohortveil.data.cohort import Cohort
from cohortveil.deid.release import Release
from cohortveil.errors import InputError
from cohortveil.findings import Findings
from cohortveil.jobs.assess.assessment import Assessment
from cohortveil.jobs.assess.training_record import TrainingRecord, measure_training
from cohortveil.jobs.assess.trial import Trial, derived_seed, probe
from cohortveil.jobs.deciding.choice import with_choice
from cohortveil.jobs.deciding.gate import gate
from cohortveil.jobs.deciding.model_remedies import (
    Remedy,
    private_model,
    released_model,
    with_model_remedy,
)
from cohortveil.jobs.deciding.products import ModelProduct, Product, TableProduct
from cohortveil.jobs.deidentify import with_table_remedies
from cohortveil.jobs.execution.checkpoints import Checkpoints, FinishedRun, content_key
from cohortveil.jobs.execution.context import JobInput, JobOutput
from cohortveil.jobs.execution.cost import Meter
from cohortveil.jobs.execution.provenance import shown_settings, versions
from cohortveil.jobs.private.synthesize import rehearse_synthesis
from cohortveil.jobs.risk import in_detail_for_choice, measure_tables
from cohortveil.learn.fit import fit
from cohortveil.study.file import Study


@dataclass(frozen=True, eq=False)
class Candidate:
    """One strategy with one model."""

    study: Study
    strategy: str
    model: str
    cohort: Cohort
    """Every source record, recoded as the strategy does."""
    kept: BoolArray
    depends_on_data: bool


def run_grid(job: JobInput, checkpoints: Checkpoints) -> JobOutput:
    job = replace(job, cohort=job.cohort.collected())
    study, candidates = job.study, list[Candidate]()

    def add_candidates(name: str, release: Release) -> None:
        cohort = replace(release.for_models(), patient_ids=None)  # workers have no need of them
        candidates.extend(
            Candidate(study, name, model, cohort, release.kept, release.depends_on_data)
            for model in study.all_models
        )

    tables, last = measure_tables(job, add_candidates)
    parts, notes = [tables.findings], dict(tables.notes)
    if candidates:
        baseline = min(candidates, key=lambda it: study.all_models[it.model].private)
        notes["baseline"] = {"strategy": baseline.strategy, "model": baseline.model}
        parts += _assess_candidates(job, _fit_candidates(job, candidates, checkpoints), baseline)
    protects = study.study.unit, bool(job.cohort.sensitive_inputs)
    models = [ModelProduct(it.strategy, it.model, *protects) for it in candidates]
    products: list[Product] = [*map(TableProduct, study.all_strategies), *models]
    findings = with_table_remedies(
        job, last, gate(products, Findings.merged(parts), study.policy)[0]
    )

    def other_model() -> Remedy | None:
        cohort = candidates[-1].cohort
        members = halves(cohort.patient_count, 2, study.study.seed)[0][cohort.patients]
        return released_model(study, models, findings) or private_model(study, cohort, members)

    findings = with_model_remedy(job, findings, other_model)
    findings = in_detail_for_choice(with_choice(products, findings, study.policy))
    return JobOutput(Findings.merged([findings, rehearse_synthesis(job)]), notes)


def _fit_candidates(
    job: JobInput, candidates: list[Candidate], checkpoints: Checkpoints
) -> dict[Candidate, list[FinishedRun]]:
    study = job.study
    # All candidates share the splits, so that their utility is compared on the same records.
    count = models_for_runs(study.study.runs, study.risk)
    sides = halves(job.cohort.patient_count, count, study.study.seed)
    settings = [shown_settings(study), [it.values for it in study.columns.values()], versions()]
    keys, finished, tasks = {}, {}, {}
    for candidate in candidates:
        content = content_key(
            candidate.cohort, candidate.kept, [settings, candidate.strategy, candidate.model]
        )
        keys[candidate] = [f"{content}-{run}" for run in range(count)]
        for run, key in enumerate(keys[candidate]):
            if stored := checkpoints.load(key):
                finished[key] = stored
            else:
                tasks[key] = partial(_fit_run, candidate, run, sides[run])
    try:
        for key, result in job.workers.run("Training and querying", tasks):
            checkpoints.save(key, result)
            finished[key] = result
    except InputError:
        checkpoints.discard()  # these settings can never finish
        raise
    return {candidate: [finished[key] for key in keys[candidate]] for candidate in candidates}


def _fit_run(candidate: Candidate, run: int, side: BoolArray) -> FinishedRun:
    protocol, recipe = candidate.study.study, candidate.study.all_models[candidate.model]
    members = side[candidate.cohort.patients]
    seed = derived_seed(protocol.seed, run)
    meter, training = Meter(), candidate.cohort.take(members & candidate.kept)
    try:
        with meter.stage("training"):
            model = fit(training, recipe, protocol.unit, seed)
    except InputError as error:
        raise InputError(
            f"Model '{candidate.model}' with '{candidate.strategy}': {error}"
        ) from None
    with meter.stage("scoring"):
        scored = Scored(members, model.predict(candidate.cohort))
    record = TrainingRecord.of(model, None if run else training, seed)
    if run >= protocol.runs:  # fitted only to be a reference
        return Trial(scored), record
    target = Target(candidate.cohort, scored, model.predict, candidate.study.risk, seed, run)
    return probe(target, candidate.kept, meter), record


def _assess_candidates(
    job: JobInput, fitted: dict[Candidate, list[FinishedRun]], baseline: Candidate
) -> list[Findings]:
    study, runs = job.study, job.study.study.runs
    groups = subgroups(job.cohort, study.risk)
    tasks = {}
    for candidate, finished in fitted.items():
        trials, records = zip(*finished, strict=True)
        references = [
            [trials[other].scored for other in references_for(run, len(trials))]
            for run in range(runs)
        ]
        before = [None if candidate is baseline else it.scored for it, _ in fitted[baseline]]
        pairs = list(zip((trial.scored for trial in trials), before, strict=True))
        assessment = Assessment(
            study, candidate.cohort, candidate.kept, trials[:runs], references, groups,
            baseline=[scored for scored in before[:runs] if scored],
            comparisons=len(fitted),
            guarantees=[record.guarantee for record in records[:runs]],
            contents=records[0].contents,
            repeats=pairs if records[0].guarantee else (),
        )  # fmt: skip
        tasks[candidate.strategy, candidate.model] = partial(
            _assess, assessment, records[:runs], candidate.depends_on_data
        )
    assessed = dict(job.workers.run("Attacking and resampling", tasks))
    return [assessed[subject].about(*subject) for subject in tasks]


def _assess(
    assessment: Assessment, records: tuple[TrainingRecord, ...], released_only: bool
) -> Findings:
    findings = Findings.merged([assessment.findings(), measure_training(records, released_only)])
    verdicts = (
        replace(it, facts={**it.facts, "released_only": released_only})
        if it.basis == "guarantee"
        else it
        for it in findings.verdicts
    )
    return replace(findings, verdicts=tuple(verdicts))
