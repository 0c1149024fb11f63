"""The losses that models descend. Each takes a record's logits and its two `targets`.

| Loss | Targets |
|---|---|
| `LOGISTIC` | 0 or 1 |
| `SQUARED` | The number, scaled so that its loss curves like that of an even chance |
| `HAZARD` | The baseline hazard that was survived, and that of the event's period, or else 0 |
| `SOFTMAX` | The class's output, or -1 for a record that counts for nothing |
"""

import math
from typing import Any

import numpy as np

from cohortveil.arrays import FloatArray
from cohortveil.kernels import kernel

LOGISTIC, SQUARED, HAZARD, SOFTMAX = range(4)
SQUARED_CURVATURE = 0.25
LARGEST_LOG_HAZARD = 12.0


@kernel(forceinline=True, error_model="numpy")
def derivative(loss: int, logit: float, first: float, second: float) -> float:
    """Of a loss with one output."""
    if loss == LOGISTIC:
        return 1 / (1 + math.exp(-logit)) - first
    if loss == SQUARED:
        return SQUARED_CURVATURE * logit - first
    # Proportional hazards in discrete time (Prentice and Gloeckler, 1978).
    ratio = math.exp(min(max(logit, -LARGEST_LOG_HAZARD), LARGEST_LOG_HAZARD))
    return ratio * first - (ratio * second / math.expm1(ratio * second) if second > 0 else 0.0)


@kernel(error_model="numpy")
def derivatives(loss: int, logits: FloatArray, targets: FloatArray) -> FloatArray:
    """By record and output."""
    errors = np.zeros_like(logits)
    for row in range(len(logits)):
        if loss != SOFTMAX:
            errors[row, 0] = derivative(loss, logits[row, 0], targets[row, 0], targets[row, 1])
        elif targets[row, 0] >= 0:
            highest, total = logits[row, 0], 0.0
            for output in range(1, logits.shape[1]):
                highest = max(highest, logits[row, output])
            for output in range(logits.shape[1]):
                errors[row, output] = math.exp(logits[row, output] - highest)
                total += errors[row, output]
            for output in range(logits.shape[1]):
                errors[row, output] = errors[row, output] / total - (output == targets[row, 0])
    return errors


def torch_loss(torch: Any, loss: int, logits: Any, targets: Any) -> Any:
    """The same losses for PyTorch to differentiate, summed over the records."""
    logits, first, second = logits.reshape(len(targets), -1), targets[:, :1], targets[:, 1:]
    if loss == LOGISTIC:
        return torch.nn.functional.binary_cross_entropy_with_logits(logits, first, reduction="sum")
    if loss == SQUARED:
        return (SQUARED_CURVATURE / 2 * logits**2 - first * logits).sum()
    if loss == HAZARD:
        ratios = logits.clamp(-LARGEST_LOG_HAZARD, LARGEST_LOG_HAZARD).exp()
        events = torch.log(-torch.expm1(-ratios * torch.where(second > 0, second, 1.0)))
        return (ratios * first - (second > 0) * events).sum()
    is_true = first == torch.arange(logits.shape[1], device=logits.device)
    return -(torch.log_softmax(logits, dim=1) * is_true).sum()


def as_targets(first: Any, second: Any = 0.0) -> FloatArray:
    targets = np.empty((len(first), 2), np.float32)
    targets[:, 0], targets[:, 1] = first, second
    return targets
