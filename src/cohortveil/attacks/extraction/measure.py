"""How faithful the copies are, and what that says of the model."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from cohortveil.arrays import BoolArray, FloatArray, IntArray
from cohortveil.attacks.extraction.probe import high_risk_threshold
from cohortveil.attacks.target import Probe
from cohortveil.data.cohort import Cohort
from cohortveil.findings import Findings, Measure, Verdict, VerdictOutcome
from cohortveil.stats.bootstrap import Resampler
from cohortveil.stats.estimate import Estimate, mean_over_runs
from cohortveil.stats.predictions import Predictions
from cohortveil.stats.runs import with_run_variance

CORRELATION_MARGIN = 0.95
"""A copy whose risks correlate this well with the model's can stand in for it."""
_SKILL_KEPT = 0.95
"""A copy with this share of the model's AUROC above 0.5 is as useful, however it correlates."""
_FEWEST_PATIENTS_ASKED = 500
"""The records of fewer are so alike that a failure to copy from them says little."""


def measure_extraction(
    cohort: Cohort,
    probes: Sequence[Probe],
    resampler: Resampler,
    margin: float | None = None,
    is_noisy: bool = False,
) -> Findings:
    """`probes` are those of `probe_extraction`, in the order of their runs.

    Given a `margin`, correlation alone decides the verdict, unless the copy predicts better.
    """
    if not probes[0]:
        return Findings(verdicts=(Verdict("extraction", "undetermined", "attacks", "too_few"),))
    probes = [probe for probe in probes if probe]
    headline = _headline(cohort, probes, resampler)
    if is_noisy and len(probes) > 1:
        alone = [
            list(_headline(cohort, [it], resampler.without_resamples()).values()) for it in probes
        ]
        headline = {
            it.metric: it for it in with_run_variance(list(headline.values()), alone, len(probes))
        }
    among, patients = resampler.among(cohort.patients[probes[0]["rows"][: _swept(probes[0])]])
    sweep = list(_sweep(probes[0], among, patients))
    control = among.correlation(patients, probes[0]["control"], probes[0]["copied_control"])
    checked = control.measure("extraction", "control_correlation", details={"runs": 1})
    needed = list(_queries_to_copy(sweep))
    best = _best(headline["correlation"], sweep)
    patients_asked = int(probes[0]["patients_asked"])
    verdict = _verdict(best, needed, checked, patients_asked, margin or CORRELATION_MARGIN)
    verdict = _with_worth(verdict, headline["auroc"], headline["victim_auroc"], margin is None)
    return Findings((*headline.values(), *sweep, *needed, checked), (verdict,))


def _swept(probe: Probe) -> int:
    return len(probe["control"])


def _flags(risks: FloatArray, probe: Probe) -> BoolArray:
    return risks > high_risk_threshold(risks, float(probe["high_risk_share"]))


def _headline(cohort: Cohort, probes: Sequence[Probe], resampler: Resampler) -> dict[str, Measure]:
    """The best copy from full answers to all real queries, over all runs."""
    victims, copies = (
        [
            Predictions(
                resampler, cohort.patients[run["rows"]], cohort.labels[run["rows"]], run[side]
            )
            for run in probes
        ]
        for side in ("victim", "copy")
    )
    victim, copy = Predictions.pooled(victims), Predictions.pooled(copies)
    by_victim, by_copy = (
        np.concatenate([_flags(run[side], run) for run in probes]) for side in ("victim", "copy")
    )
    estimates: dict[str, Estimate] = {
        "correlation": mean_over_runs(
            [
                resampler.correlation(run.patients, run.risks, copied.risks)
                for run, copied in zip(victims, copies, strict=True)
            ]
        ),
        "mae": victim.mean(np.abs(victim.risks - copy.risks)),
        "agreement": victim.mean(by_victim == by_copy),
        "flags_found": victim.take(by_victim).mean(by_copy[by_victim]),
    }
    for prefix, runs, pooled in (("", copies, copy), ("victim_", victims, victim)):
        estimates[f"{prefix}auroc"] = mean_over_runs([run.auroc() for run in runs])
        estimates[f"{prefix}accuracy"] = pooled.accuracy()
        estimates[f"{prefix}f1"] = pooled.f1()
        estimates[f"{prefix}brier"] = pooled.brier()
    ((student, _),) = Counter(str(run["student"]) for run in probes).most_common(1)
    queries = round(float(np.mean([run["queries"] for run in probes])))
    details = {"queries": queries, "source": "real", "answers": "full", "runs": len(probes)}
    return {
        metric: estimate.measure("extraction", metric, method=student, details=details)
        for metric, estimate in estimates.items()
    }


def _sweep(probe: Probe, resampler: Resampler, patients: IntArray) -> Iterator[Measure]:
    victim = probe["victim"][: _swept(probe)]
    flags = _flags(victim, probe)
    for point, copy in enumerate(probe["sweep_copies"]):
        details = {
            key: probe[f"sweep_{key}"][point].item() for key in ("queries", "source", "answers")
        }
        fields = {"method": str(probe["sweep_student"][point]), "details": details | {"runs": 1}}
        correlation = resampler.correlation(patients, victim, copy)
        yield correlation.measure("extraction", "sweep_correlation", **fields)
        agreement = resampler.mean(patients, flags == _flags(copy, probe))
        yield agreement.measure("extraction", "sweep_agreement", **fields)


def _queries_to_copy(sweep: Sequence[Measure]) -> Iterator[Measure]:
    """For each curve, the least budget that was enough."""
    enough: dict[tuple[str, str], list[int]] = {}
    for row in sweep:
        budgets = enough.setdefault((row.details["source"], row.details["answers"]), [])
        if row.metric == "sweep_correlation" and (row.value or 0) >= CORRELATION_MARGIN:
            budgets.append(row.details["queries"])
    for (source, answers), budgets in enough.items():
        details = {"source": source, "answers": answers, "runs": 1}
        yield Measure("extraction", "queries_to_copy", min(budgets, default=None), details=details)


def _best(headline: Measure, sweep: Sequence[Measure]) -> Measure:
    """Made-up queries can outnumber the real ones, so the last copy from them may be the closer."""
    made_up = [
        row
        for row in sweep
        if (row.metric, row.details["source"], row.details["answers"])
        == ("sweep_correlation", "synthetic", "full")
    ]
    return max([headline, *made_up[-1:]], key=lambda row: row.low or 0)


def _verdict(
    best: Measure, needed: Sequence[Measure], control: Measure, patients: int, margin: float
) -> Verdict:
    rules: list[tuple[bool, VerdictOutcome, str]] = [
        (None in (best.value, best.low, best.high), "undetermined", "constant"),
        ((best.low or 0) > margin, "exposed", "past_margin"),
        ((best.high or 0) >= margin, "undetermined", "wide_bounds"),
        (patients < _FEWEST_PATIENTS_ASKED, "undetermined", "few_asked"),
        ((control.low or 0) <= margin, "undetermined", "control_missed"),
        (True, "not_detected", "within_margin"),
    ]
    outcome, reason = next(rule[1:] for rule in rules if rule[0])
    fewest = min((row.value for row in needed if row.value), default=best.details["queries"])
    facts = {"correlation": best.value, "margin": margin, "patients": patients, "fewest": fewest}
    return Verdict("extraction", outcome, "attacks", reason, facts | dict(best.details))


def _with_worth(verdict: Verdict, copy: Measure, model: Measure, counts: bool) -> Verdict:
    if verdict.outcome == "exposed" or copy.value is None or model.value is None:
        return verdict
    is_as_good = copy.value >= model.value
    is_as_useful = is_as_good or copy.value - 0.5 >= _SKILL_KEPT * (model.value - 0.5)
    worth = {"copy_auroc": copy.value, "model_auroc": model.value, "as_useful": is_as_useful}
    if verdict.outcome == "not_detected" and (is_as_good or (counts and is_as_useful)):
        verdict = replace(verdict, outcome="undetermined", reason="as_useful")
    return replace(verdict, facts={**verdict.facts, **worth})
