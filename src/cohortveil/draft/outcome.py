"""A draft's `[outcome]`. Its type and horizons rest on what many patients have."""

import warnings
from collections.abc import Sequence

from cohortveil.data.recognize.topics import WORDS
from cohortveil.data.spelling import among
from cohortveil.draft.profiles import Profile
from cohortveil.errors import InputError, InputWarning
from cohortveil.outcomes.binary import Binary
from cohortveil.outcomes.classes import Classes
from cohortveil.outcomes.number import Number
from cohortveil.outcomes.survival import Survival
from cohortveil.outcomes.task import Task

_MOST_GRADES = 7
"""A number with more values is a measurement, and one with fewer a scale of grades."""
_YEARS_IN_DAYS = (7, 14, 30, 90, 180, 365, 730, 1825, 3650, 7300)
_ROUND = (1, 2, 5)


def drafted_outcome(
    whole: Profile, common: Profile, positive: Sequence[str] | None, time: Profile | None
) -> Task:
    """`common` lacks the values that only a few patients have."""
    name = whole.name
    positive = positive or _yes(whole, common)
    if positive and time:
        markers, horizons = _markers(time), _horizons(time)
        return Survival(
            column=name,
            positive=positive,
            blank="drop",
            time=time.name,
            horizons=horizons,
            missing=markers,
        )
    if positive:
        return Binary(column=name, positive=positive, blank="drop")
    if time or common.distinct < 3:
        raise InputError(f"Say with --positive which value of '{name}' is the positive outcome.")
    if common.distinct > _MOST_GRADES and common.column("sensitive", "number"):
        return Number(column=name, blank="drop", missing=_markers(common))
    return Classes(column=name, blank="drop")


def _yes(whole: Profile, common: Profile) -> list[str]:
    pairs = (it for it in WORDS["cells"]["yes_and_no"] if not common.many(~among(common.text, it)))
    if not (common.filled and (pair := next(pairs, None))):
        return []
    if not among(whole.text, pair).all():
        note = f"A few cells of '{whole.name}' are neither {' nor '.join(pair)}. Check `positive`."
        warnings.warn(note, InputWarning, stacklevel=4)
    return [pair[0]]


def _markers(profile: Profile) -> list[str]:
    if not (column := profile.column("sensitive", "number")):
        raise InputError(
            f"'{profile.name}' must hold numbers, such as the days from the start of follow-up to "
            "its end."
        )
    words = (it for it in WORDS["cells"]["missing"] if it != "0")
    return [*column.missing, *(it for it in words if profile.many(among(profile.text, [it])))]


def _horizons(time: Profile) -> list[float]:
    """The last two round times that a fifth of the patients reach."""
    times = time.figures.set(among(time.text, _markers(time)), None)

    def is_reached(horizon: float) -> bool:
        return time.share((times >= horizon).fill_null(False)) >= 0.2

    steps: Sequence[float] = [it * 10**power for power in range(-2, 7) for it in _ROUND]
    if is_reached(150) and not is_reached(20_000):  # such times are days
        steps = _YEARS_IN_DAYS
    if not (reached := list(filter(is_reached, steps))):
        raise InputError(f"Most times of follow-up in '{time.name}' are zero or negative.")
    return reached[-2:]
