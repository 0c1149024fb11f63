"""A lower bound on epsilon from one training run (Steinke, Nasr and Jagielski, 2023).

Each canary joins the training set by its own fair coin. The auditor guesses the coins of the
canaries with the most extreme scores. Under (epsilon, delta)-DP the correct guesses are, up to a
term in delta, no more than randomized response would give, so too many of them refute an epsilon.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit
from scipy.stats import binom

from cohortveil.arrays import BoolArray, FloatArray

CANARIES = 1000
SIGNIFICANCE = 0.05
_GUESSED_SHARES = (0.1, 0.3, 0.9)
"""Fixed in advance, and corrected for. Few guesses suit strong noise, and many suit none."""
_LARGEST_BOUND = 50.0


@dataclass(frozen=True)
class CanaryAudit:
    lower_bound: float
    guesses: int
    correct: int


def audit_canaries(
    train: Callable[[BoolArray], FloatArray], delta: float, generator: np.random.Generator
) -> CanaryAudit:
    """`train` learns from the included canaries, and scores all: higher if more likely included."""
    included = generator.random(CANARIES) < 0.5
    scores = train(included)
    ranked = included[np.argsort(scores, kind="stable")]
    audits = []
    for share in _GUESSED_SHARES:
        tail = round(share * CANARIES / 2)
        correct = int((~ranked[:tail]).sum() + ranked[-tail:].sum())
        bound = epsilon_lower_bound(
            CANARIES, 2 * tail, correct, delta, SIGNIFICANCE / len(_GUESSED_SHARES)
        )
        audits.append(CanaryAudit(bound, 2 * tail, correct))
    return max(audits, key=lambda audit: audit.lower_bound)


def epsilon_lower_bound(
    canaries: int, guesses: int, correct: int, delta: float, significance: float
) -> float:
    """The largest epsilon that so many correct guesses refute, or 0 if they refute none."""
    fewer = np.arange(1, correct + 1)

    def excess(epsilon: float) -> float:
        accuracy = expit(epsilon)
        as_many = binom.sf(correct - 1, guesses, accuracy)
        near_misses = np.cumsum(binom.pmf(correct - fewer, guesses, accuracy)) / fewer
        return float(as_many + 2 * canaries * delta * near_misses.max(initial=0) - significance)

    return float(brentq(excess, 0, _LARGEST_BOUND, xtol=1e-4)) if excess(0) < 0 else 0.0
