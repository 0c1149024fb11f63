"""The answer to "does the model reveal who was in it?"."""

from collections.abc import Sequence
from typing import Any

from cohortveil.attacks.membership.controls import Control, Controls
from cohortveil.attacks.membership.exposure import Exposure
from cohortveil.attacks.settings import Margins
from cohortveil.findings import Verdict, VerdictOutcome


def most_exposed_first(exposures: Sequence[Exposure], margins: Margins) -> list[Exposure]:
    """Ranked by what is sure, so that no small group leads on luck."""
    return sorted(exposures, key=lambda found: (not found.exceeds(margins), -found.auroc.low))


def too_small(groups: Sequence[Exposure], margins: Margins) -> int:
    """The number of groups whose bounds lie on both sides of a margin."""
    return sum(not (group.exceeds(margins) or group.clears(margins)) for group in groups)


def judge(
    exposures: Sequence[Exposure],
    controls: Controls,
    model_free: Control | None,
    margins: Margins,
    surrogate: bool,
) -> Verdict:
    """`exposures` holds the whole cohort first, and then its groups. The first rule decides."""
    whole, *groups = exposures
    worst = most_exposed_first(exposures, margins)[0]
    rules: list[tuple[bool, VerdictOutcome, str]] = [
        (bool(model_free and model_free.flagged), "undetermined", "shifted"),
        (controls.null.flagged, "undetermined", "false_alarm"),
        (worst.exceeds(margins), "exposed", "past_margin"),
        (not controls.memorizing.flagged, "undetermined", "control_missed"),
        (not whole.clears(margins), "undetermined", "wide_bounds"),
        (True, "not_detected", "within_margins"),
    ]
    outcome, reason = next(rule[1:] for rule in rules if rule[0])
    facts = {"whole": _facts(whole), "worst": _facts(worst), "margins": vars(margins)}
    counts = {"groups": len(groups), "unjudged": too_small(groups, margins), "surrogate": surrogate}
    return Verdict("membership", outcome, "attacks", reason, facts | counts)


def _facts(found: Exposure) -> dict[str, Any]:
    group = found.group and [found.group.column, found.group.value]
    return vars(found) | {"group": group, "auroc": vars(found.auroc), "tpr": vars(found.tpr)}
