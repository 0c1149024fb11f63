"""The best that any membership attack can do against a product with a guarantee."""

import numpy as np

from cohortveil.arrays import FloatArray


def tradeoff(epsilon: float, delta: float, fprs: FloatArray) -> tuple[float, FloatArray]:
    """The highest AUROC, and the highest TPR at each FPR (Kairouz, Oh and Viswanath, 2015)."""
    odds = np.exp(min(epsilon, 100.0))  # Beyond this the bound is 1 to the last digit.
    tprs = np.minimum(odds * fprs + delta, 1 - (1 - delta - fprs).clip(0) / odds)
    return 1 - (1 - delta) ** 2 / (1 + odds), tprs
