"""The answer to "does the model reveal who was in it?", in one sentence."""

import math
from collections.abc import Sequence

from cohortveil.attacks.membership.controls import Control, Controls
from cohortveil.attacks.membership.exposure import MARGIN_FPR, Exposure
from cohortveil.attacks.membership.settings import Margins
from cohortveil.attacks.membership.subgroups import describe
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
    """`exposures` holds the whole cohort first, and then its groups."""
    outcome, reason = _decide(exposures, controls, model_free, margins)
    caveat = "; the reference models are surrogates, and the model's own recipe may show more"
    return Verdict("membership", outcome, f"{reason}{caveat if surrogate else ''}.")


def _decide(
    exposures: Sequence[Exposure], controls: Controls, model_free: Control | None, margins: Margins
) -> tuple[VerdictOutcome, str]:
    whole, *groups = exposures
    worst = most_exposed_first(exposures, margins)[0]
    if model_free and model_free.flagged:
        return "undetermined", (
            "Members and non-members differ so much, as after a split by time or site, that an "
            "attack without the model tells them apart, so an attack on the model proves nothing"
        )
    if controls.null.flagged:
        return "undetermined", "The attacks raised a false alarm on random membership"
    if worst.exceeds(margins):
        overall = "" if worst is whole else f"; among {_who(whole)} it reaches {_figures(whole)}"
        return "exposed", (
            f"The model reveals which of {_who(worst)} it was trained on: an attack reaches "
            f"{_figures(worst)}, where guessing gives 0.50 and 1%{overall}"
        )
    if not controls.memorizing.flagged:
        return "undetermined", (
            f"With {whole.patients:,} patients, the attacks did not catch even a model that "
            "memorizes its records, so their failure here proves nothing"
        )
    if not whole.clears(margins):
        return "undetermined", (
            f"With {whole.patients:,} patients, a leak can be neither shown nor ruled out: "
            f"{_doubt(whole, margins)}"
        )
    unjudged = too_small(groups, margins)
    return "not_detected", (
        f"No leak beyond the margins was detected: an attack reaches {_figures(worst)} among "
        + (_who(whole) if worst is whole else f"the most exposed group, {_who(worst)}")
        + (f"; {unjudged:,} of {len(groups):,} groups are too small to judge" if unjudged else "")
    )


def _who(found: Exposure) -> str:
    if found.group is None:
        return f"all {found.patients:,} patients"
    return f"the {found.patients:,} patients with {describe(found.group)}"


def _figures(found: Exposure) -> str:
    """Where a fold is too small to give a value, the lower bound stands in for it."""
    area, rate = found.auroc, found.tpr
    text = f"AUROC {area.value if math.isfinite(area.value) else area.low:.2f}"
    if found.reversed and area.low > 0.5:
        text += " with its sign reversed"
    if math.isfinite(rate.value):
        text += f" and finds {rate.value:.1%} of members at 1% false alarms"
    elif rate.low > MARGIN_FPR:
        text += f" and finds at least {rate.low:.1%} of members at 1% false alarms"
    return text


def _doubt(whole: Exposure, margins: Margins) -> str:
    if not whole.auroc.high < margins.auroc:
        return (
            f"an attack's AUROC may be as high as {whole.auroc.high:.2f}, "
            f"against a margin of {margins.auroc:.2f}"
        )
    if math.isfinite(whole.tpr.high):
        return (
            f"an attack may find up to {whole.tpr.high:.1%} of members at 1% false alarms, "
            f"against a margin of {margins.tpr:.1%}"
        )
    return "the share of members found at 1% false alarms is not measurable"
