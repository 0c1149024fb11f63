"""How much more a model tells of its members' sensitive values than of other patients'."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from cohortveil.arrays import BoolArray
from cohortveil.attacks.settings import GAIN_MARGIN
from cohortveil.attacks.target import Probe
from cohortveil.data.cohort import Cohort
from cohortveil.findings import Findings, Measure, Verdict, VerdictOutcome
from cohortveil.outcomes.task import task_of
from cohortveil.stats.bootstrap import Resampler
from cohortveil.stats.bounds import binomial_bounds
from cohortveil.stats.estimate import TAIL, Estimate


@dataclass(frozen=True)
class _Comparison:
    """One column's figures in one group of records."""

    gain: Measure
    """With bounds corrected for the number of comparisons."""
    control: Measure
    rest: tuple[Measure, ...]


def measure_attribute(
    cohort: Cohort,
    probes: Sequence[Probe],
    resampler: Resampler,
    margin: float = GAIN_MARGIN,
    comparisons: int = 1,
    bound: float = 1.0,
) -> Findings:
    """Bounds are corrected for `comparisons`, the number of attribute verdicts in the report.

    `bound` is the most that a guarantee lets any guess be likelier for a member than for another.
    """
    columns = cohort.sensitive_inputs
    if not columns:
        return Findings()
    probes = [probe for probe in probes if probe]
    proven = Verdict("attribute", "not_detected", "guarantee", "proven", {"gain": bound})
    if not probes:
        return Findings(
            verdicts=(proven if bound <= margin else _answer("undetermined", "not_attacked"),)
        )
    pooled = {key: np.concatenate([probe[key] for probe in probes]) for key in probes[0]}
    groups = {"all": True, f"outcome={task_of(cohort).sides[1]}": cohort.labels[pooled["rows"]]}
    tail = TAIL / (comparisons * len(columns) * len(groups))
    found = [
        _compare(cohort, pooled, chosen, resampler, tail, name, group, len(probes))
        for index, name in enumerate(columns)
        for group, within in groups.items()
        if (chosen := (pooled["column"] == index) & within).any()
    ]
    whole = [comparison for comparison in found if comparison.gain.group == "all"]
    worst = max((comparison.gain for comparison in whole), key=lambda gain: gain.value or 0)
    headline = replace(worst, method=None, details={**worst.details, "column": worst.method})
    rows = (
        row
        for comparison in found
        for row in (comparison.gain, *comparison.rest, comparison.control)
    )
    return Findings(
        (headline, *rows), (proven if bound <= margin else _verdict(found, whole, columns, margin),)
    )


def _compare(
    cohort: Cohort,
    pooled: Probe,
    chosen: BoolArray,
    resampler: Resampler,
    tail: float,
    column: str,
    group: str,
    runs: int,
) -> _Comparison:
    part = {key: values[chosen] for key, values in pooled.items()}
    resampler, patients = resampler.among(cohort.patients[part["rows"]])
    sides = [part["weight"] * side for side in (part["member"], ~part["member"])]
    totals = [resampler.total(patients, weights) for weights in sides]

    def gains(guess: str) -> list[Estimate]:
        better = part[guess].astype(float) - part["imputed"]
        return [
            resampler.total(patients, weights * better) / total
            for weights, total in zip(sides, totals, strict=True)
        ]

    def row(metric: str, estimate: Estimate) -> Measure:
        details = {"patients": len(resampler.starts), "runs": runs}
        return estimate.measure("attribute", metric, method=column, group=group, details=details)

    def corrected(metric: str, estimate: Estimate) -> Measure:
        reach = -ndtri(tail) * np.sqrt(estimate.influence @ estimate.influence)
        # An attack that changed no guess could still change some among other members.
        unseen = binomial_bounds(0, len(np.unique(patients[part["member"]])), tail)[1]
        high = estimate.value + max(reach, float(unseen))
        return replace(row(metric, estimate), low=estimate.value - reach, high=high)

    (members, others), (control_members, control_others) = gains("attacked"), gains("control")
    imputation = resampler.total(patients, sides[0] * part["imputed"]) / totals[0]
    return _Comparison(
        corrected("gain", members - others),
        corrected("control_gain", control_members - control_others),
        (
            row("member_gain", members),
            row("nonmember_gain", others),
            row("imputation_accuracy", imputation),
        ),
    )


def _verdict(
    found: Sequence[_Comparison],
    whole: Sequence[_Comparison],
    columns: Sequence[str],
    margin: float,
) -> Verdict:
    worst = max((comparison.gain for comparison in found), key=lambda gain: gain.low or 0)
    if (worst.low or 0) > margin:
        facts = {"column": worst.method, "group": worst.group, "gain": worst.value}
        return _answer("exposed", "past_margin", **facts)
    cleared = {
        comparison.gain.method
        for comparison in whole
        if (comparison.gain.high or 0) < margin and (comparison.control.low or 0) > margin
    }
    if unsettled := [name for name in columns if name not in cleared]:
        return _answer("undetermined", "wide_bounds", columns=unsettled, margin=margin)
    return _answer("not_detected", "within_margin", gain=max(it.gain.high or 0 for it in whole))


def _answer(outcome: VerdictOutcome, reason: str, **facts: object) -> Verdict:
    return Verdict("attribute", outcome, "attacks", reason, facts)
