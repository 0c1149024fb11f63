"""How much of each group a table loses, and how much that matters."""

from typing import NamedTuple

import numpy as np

from cohortveil.arrays import FloatArray
from cohortveil.fidelity.alignment import FIRST_NAMED, HIDDEN
from cohortveil.fidelity.comparison import Comparison

SERIOUS = 0.1
"""A loss of this share, or a standardized difference of this size, is taken to matter."""
MAIN_SHARE = 0.05
"""A smaller group counts in proportion, since any release loses rare codes."""
_SHORT_LIST = 50
"""In a quasi or sensitive age or category with no more groups, even a small one counts in full."""
_STANDARD_ERRORS = 3


class GroupLosses(NamedTuple):
    rates: FloatArray
    """The share of each group that is lost, or by which it is too rare in an unpaired table."""
    importance: FloatArray
    """From 0 to 1, by the group's size."""
    severity: FloatArray
    """The importance times the loss beyond the whole column's. 0 where chance explains it."""


def hidden_share(comparison: Comparison, name: str) -> float:
    """Of the later table's patients, beyond what the source had hidden already."""
    was, now = (it[HIDDEN] / it.sum() for it in comparison.cells[name].weights)
    return float((now - was) / (1 - was)) if now > was else 0.0


def group_losses(comparison: Comparison, name: str) -> GroupLosses:
    column, cells = comparison.columns[name], comparison.cells[name]
    shares = cells.weights.before / cells.weights.before.sum()
    usual = 1 - (1 - comparison.removal_rate) * (1 - hidden_share(comparison, name))
    if comparison.is_paired:
        expected, found = cells.patients.before * 1.0, cells.patients.after * 1.0
        variance = expected * usual * (1 - usual)
    else:
        shares, found = cells.units.before / cells.units.before.sum(), cells.units.after
        expected = shares * found.sum()
        variance = expected * (1 - shares)
    rates = np.divide(expected - found, expected, out=np.zeros(len(found)), where=expected > 0)
    excess = np.maximum(rates - usual, 0)
    is_clear = excess * expected > _STANDARD_ERRORS * np.sqrt(variance)
    is_clear |= (found == 0) & comparison.is_paired
    is_clear[:FIRST_NAMED] = False

    declared = column.fields.before.column
    is_personal = declared.role != "feature" and declared.type in ("category", "age")
    in_full = column.is_outcome or (is_personal and len(shares) - FIRST_NAMED <= _SHORT_LIST)
    importance = np.ones(len(shares)) if in_full else np.minimum(shares / MAIN_SHARE, 1)
    severity = np.where(is_clear, importance * excess / max(1 - usual, 1e-9), 0)
    return GroupLosses(rates, importance, severity)
