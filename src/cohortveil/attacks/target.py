"""All that an attack may know of a model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from cohortveil.arrays import BoolArray, FloatArray
from cohortveil.attacks.settings import AttackSettings
from cohortveil.data.cohort import Cohort

Predict = Callable[[Cohort], FloatArray]
"""The answer for each record, in the form of the cohort's outcome."""

Refit = Callable[[Cohort, int], Predict]
"""Train the target's recipe on other records, from a seed."""

Probe = dict[str, NDArray[Any]]
"""What an attack learned by querying one fitted model: flat arrays that can be checkpointed."""


@dataclass(frozen=True, eq=False)
class Scored:
    """One fitted model's answers on every record of a cohort."""

    members: BoolArray
    """For each record, whether its patient was in the training set."""
    answers: FloatArray


@dataclass(frozen=True, eq=False)
class Target:
    """One run's model, with the records that it is attacked on."""

    cohort: Cohort
    scored: Scored
    predict: Predict | None
    """None if the model can't be queried."""
    settings: AttackSettings
    seed: int
    run: int = 0
