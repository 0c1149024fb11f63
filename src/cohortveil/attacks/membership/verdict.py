"""The answer to "does the model reveal who was in it?"."""

from collections.abc import Sequence
from dataclasses import asdict, astuple, replace
from typing import Any

import numpy as np

from cohortveil.attacks.membership.controls import Controls
from cohortveil.attacks.membership.exposure import Exposure
from cohortveil.attacks.settings import Margins
from cohortveil.findings import Verdict, VerdictOutcome


def most_exposed_first(exposures: Sequence[Exposure], margins: Margins) -> list[Exposure]:
    """Ranked by what is sure, so that no small group leads on luck."""
    return sorted(
        exposures,
        key=lambda it: (not it.exceeds(margins), not it.is_suspect(margins), -it.auroc.low),
    )


def too_small(groups: Sequence[Exposure], margins: Margins) -> int:
    """The number of groups whose bounds lie on both sides of a margin."""
    return sum(not (group.exceeds(margins) or group.clears(margins)) for group in groups)


def judge(
    exposures: Sequence[Exposure],
    controls: Controls,
    margins: Margins,
    bound: Margins | None,
    is_shifted: bool,
) -> Verdict:
    """`exposures` holds the whole cohort first, and then its groups. The first rule decides."""
    whole, *groups = exposures
    worst = most_exposed_first(exposures, margins)[0]
    # A guarantee may settle one margin, and leave the other to the attacks.
    auroc, tpr = np.fmin([whole.auroc.high, whole.tpr.high], astuple(bound) if bound else np.nan)
    rules: list[tuple[bool, VerdictOutcome, str]] = [
        (is_shifted and worst.exceeds(margins), "exposed", "past_shift"),
        (is_shifted, "undetermined", "shifted"),
        (controls.null.flagged, "undetermined", "false_alarm"),
        (worst.exceeds(margins), "exposed", "past_margin"),
        (worst.is_suspect(margins), "undetermined", "above_chance"),
        (not controls.memorizing.flagged, "undetermined", "control_missed"),
        (not (auroc < margins.auroc and tpr < margins.tpr), "undetermined", "wide_bounds"),
        (True, "not_detected", "within_margins"),
    ]
    outcome, reason = next(rule[1:] for rule in rules if rule[0])
    facts = {"whole": _facts(whole), "worst": _facts(worst), "margins": vars(margins)}
    counts = {"groups": len(groups), "unjudged": too_small(groups, margins)}
    return Verdict("membership", outcome, "attacks", reason, facts | counts)


def under_guarantee(
    verdict: Verdict, margins: Margins, bound: Margins | None, beating: Sequence[Exposure]
) -> Verdict:
    """A proof outranks the attacks, unless `beating` shows that it is not a proof of this model."""
    if bound is None:
        return verdict
    facts = {**verdict.facts, "margins": vars(margins), "bound": vars(bound)}
    if beating:
        worst = most_exposed_first(beating, margins)[0]
        outcome: VerdictOutcome = "exposed" if worst.exceeds(margins) else "undetermined"
        return replace(
            verdict, outcome=outcome, reason="beats_bound", facts=facts | {"worst": _facts(worst)}
        )
    if bound.is_within(margins):
        return Verdict("membership", "not_detected", "guarantee", "proven", facts)
    return replace(verdict, facts=facts)


def _facts(found: Exposure) -> dict[str, Any]:
    return asdict(replace(found, group=None)) | {
        "group": found.group and [found.group.column, found.group.value, found.group.outcome]
    }
