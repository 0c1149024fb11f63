"""Copying one fitted model from its answers (Tramèr et al., 2016)."""

from collections.abc import Iterator, Mapping

import numpy as np

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.attacks.additive import Basis
from cohortveil.attacks.extraction.students import Copy, Queries, copy_flags, copy_risks
from cohortveil.attacks.settings import AttackSettings
from cohortveil.attacks.target import Probe, Scored, Target
from cohortveil.data.cohort import Cohort
from cohortveil.findings import SMALLEST_NAMED_GROUP
from cohortveil.outcomes.task import task_of

_WIDTH = 800
_SCORED_RECORDS = 10_000
_SWEEP_RECORDS = 5000
_FULL_ANSWER_FLOOR = 1e-6


def probe_extraction(target: Target) -> Probe:
    """Copy the model from some non-members' records, and score the copy on other non-members.

    Run 0 also tries every budget, source and kind of answer, and a control. Without `predict`,
    the only queries are real ones, whose answers `target` holds. Of an outcome that is not binary,
    one risk is copied.
    """
    cohort, predict, settings = target.cohort, target.predict, target.settings
    random = np.random.default_rng([target.seed, target.run, *b"extraction"])
    scored, asked = _split_non_members(cohort, target.scored, random)
    if not len(scored):
        return {}
    known, as_risks = cohort.take(asked), task_of(cohort).risks
    risks = as_risks(target.scored.answers)
    basis = Basis.of(known, cohort.inputs, _WIDTH)
    real, answers = Queries(basis, basis.values(known)), risks[asked].astype(float)
    scored_values = basis.values(cohort.take(scored))
    copy = copy_risks(real, answers, _FULL_ANSWER_FLOOR)
    probe = {
        "rows": scored,
        "victim": risks[scored].astype(np.float32),
        "copy": copy.risks(scored_values).astype(np.float32),
        "student": np.array(copy.student),
        "queries": np.array(len(asked)),
        "patients_asked": np.array(len(np.unique(known.patients))),
        "high_risk_share": np.array(settings.high_risk_share),
    }
    if target.run:
        return probe
    sources = {"real": (real, answers)}
    if predict is not None:
        made_up = _made_up(known, max((len(known), *settings.query_budgets)), random)
        sources["synthetic"] = Queries(basis, basis.values(made_up)), as_risks(predict(made_up))
    points, copies = zip(*_sweep(sources, known, copy, settings), strict=True)
    swept = scored_values[:_SWEEP_RECORDS]
    control, copied_control = _copied_control(real, random)
    return probe | {
        "sweep_source": np.array([source for source, _, _ in points]),
        "sweep_answers": np.array([kind for _, kind, _ in points]),
        "sweep_queries": np.array([budget for _, _, budget in points]),
        "sweep_student": np.array([each.student for each in copies]),
        "sweep_copies": np.array([each.risks(swept) for each in copies], np.float32),
        "control": control.risks(swept).astype(np.float32),
        "copied_control": copied_control.risks(swept).astype(np.float32),
        "members": target.scored.members,
        "copy_of_all": copy.risks(basis.values(cohort)).astype(np.float32),
    }


def copy_of(probe: Probe) -> Scored | None:
    """The copy of run 0's model as a target for membership attacks, if one could be made."""
    return Scored(probe["members"], probe["copy_of_all"].astype(float)) if probe else None


def high_risk_threshold(risks: FloatArray, share: float) -> float:
    """The risk that this share of records lie above. The highest lie above it even if many tie."""
    return float(min(np.quantile(risks, 1 - share), np.nextafter(risks.max(), -np.inf)))


def _split_non_members(
    cohort: Cohort, target: Scored, random: np.random.Generator
) -> tuple[IntArray, IntArray]:
    """The rows to score on and to query, of different patients, each in random patient order."""
    rows = np.flatnonzero(~target.members)
    turns = random.permutation(cohort.patient_count)[cohort.patients[rows]]
    order = np.argsort(turns, kind="stable")
    firsts = np.flatnonzero(np.diff(turns[order], prepend=-1))
    if len(firsts) < 2 * SMALLEST_NAMED_GROUP:
        return rows[:0], rows[:0]
    enough = max(int(firsts.searchsorted(_SCORED_RECORDS)), SMALLEST_NAMED_GROUP)
    cut = firsts[min(enough, len(firsts) // 2)]
    return rows[order[:cut]], rows[order[cut:]]


def _made_up(known: Cohort, count: int, random: np.random.Generator) -> Cohort:
    """Records whose columns are drawn one by one from those of the known records."""
    return known.take(np.arange(count) % len(known)).with_codes(
        {name: random.choice(known.codes(name), count) for name in known.inputs}
    )


def _sweep(
    sources: Mapping[str, tuple[Queries, FloatArray]],
    known: Cohort,
    best: Copy,
    settings: AttackSettings,
) -> Iterator[tuple[tuple[str, str, int], Copy]]:
    """A copy for each source, kind of answer and budget. `best` is that of the headline."""
    real, real_answers = sources["real"]
    threshold = high_risk_threshold(real_answers, settings.high_risk_share)
    floor = 10.0**-settings.answer_decimals / 4
    for source, (available, all_answers) in sources.items():
        most = len(all_answers)
        for budget in sorted({min(each, most) for each in (*settings.query_budgets, most)}):
            whole = budget == most
            queries = available if whole else Queries(real.basis, available.values[:budget])
            answers = all_answers[:budget]
            is_best = whole and source == "real"
            full = best if is_best else copy_risks(queries, answers, _FULL_ANSWER_FLOOR)
            yield (source, "full", budget), full
            rounded = answers.round(settings.answer_decimals)
            yield (source, "rounded", budget), copy_risks(queries, rounded, floor)
            flags = answers > threshold
            yield (source, "label", budget), copy_flags(queries, flags, real.values, known.labels)


def _copied_control(real: Queries, random: np.random.Generator) -> tuple[Copy, Copy]:
    """A logistic model with random weights, which enough queries must copy, and its copy."""
    weights = random.normal(size=real.design.shape[1])
    scores = real.design @ weights
    weights[0] -= scores.mean()
    control = real.copy("control", weights / (scores.std() or 1.0))
    return control, copy_risks(real, control.risks(real.values), _FULL_ANSWER_FLOOR)
