"""The best that any membership attack can do against a model with a privacy guarantee."""

import numpy as np

from cohortveil.attacks.membership.scoring.performance import ROC_FPRS
from cohortveil.findings import Findings, Measure
from cohortveil.settings import Unit


def roc_bound(epsilon: float, delta: float, unit: Unit) -> Findings:
    """Under (epsilon, delta)-DP, TPR <= e^epsilon FPR + delta, and likewise for the errors."""
    odds = np.exp(min(epsilon, 100.0))  # Beyond this the bound is 1 to the last digit.
    fprs = np.array(ROC_FPRS)
    tprs = np.minimum(odds * fprs + delta, 1 - (1 - delta - fprs).clip(0) / odds)
    figures = [
        ("auroc_bound", 1 - (1 - delta) ** 2 / (1 + odds), {}),
        *(("roc_bound", tpr, {"fpr": fpr}) for fpr, tpr in zip(ROC_FPRS, tprs, strict=True)),
    ]
    return Findings(
        tuple(
            Measure("membership", metric, value, method="epsilon_bound", unit=unit, details=details)
            for metric, value, details in figures
        )
    )
