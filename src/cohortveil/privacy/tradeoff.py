"""The best that any membership attack can do against some mechanisms (Dong, Roth and Su, 2022).

Each (epsilon, delta) that they satisfy puts two lines above every attack's ROC curve (Kairouz, Oh
and Viswanath, 2015). The lowest of those lines, over all epsilons, is the trade-off curve.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from cohortveil.arrays import FloatArray
from cohortveil.privacy.accounting import privacy_profile
from cohortveil.privacy.guarantee import Guarantee
from cohortveil.privacy.mechanisms import Mechanisms

_EPSILONS = np.concatenate([[0], np.geomspace(1e-4, 100, 1200)])


@dataclass(frozen=True, eq=False)
class TradeOff:
    """Every figure is an upper bound, whatever the attacker knows and however many patients."""

    deltas: FloatArray
    """At each of `_EPSILONS`."""

    def tpr(self, fpr: ArrayLike) -> FloatArray:
        odds, alarms = np.exp(_EPSILONS), np.asarray(fpr, float)[..., None]
        lines = np.minimum(odds * alarms + self.deltas, 1 - (1 - self.deltas - alarms) / odds)
        return np.asarray(lines.min(axis=-1).clip(max=1))

    @functools.cached_property
    def auroc(self) -> float:
        """The curve is concave, so the midpoint rule can only overstate its area."""
        edges = (1 - np.cos(np.linspace(0, np.pi, 501))) / 2
        return float(self.tpr((edges[1:] + edges[:-1]) / 2) @ np.diff(edges))

    @property
    def advantage(self) -> float:
        """The most that an attack's true positive rate can exceed its false positive rate."""
        return float(self.deltas[0])


@functools.lru_cache(maxsize=64)
def tradeoff(mechanisms: Mechanisms) -> TradeOff:
    return TradeOff(privacy_profile(mechanisms, _EPSILONS))


def weakest(guarantees: Sequence[Guarantee]) -> TradeOff:
    """A curve that holds for each of them."""
    return TradeOff(np.max([tradeoff(it.mechanisms).deltas for it in guarantees], axis=0))
