"""Which patients each model trains on, and which models can calibrate an attack on another."""

import numpy as np

from cohortveil.arrays import BoolArray, IntArray
from cohortveil.attacks.settings import AttackSettings
from cohortveil.errors import InputError

REFERENCES_PER_RUN = 4
REFERENCES_PER_AUDIT = 8


def halves(patient_count: int, models: int, seed: int) -> BoolArray:
    """For each model, which patients are its members.

    Models 0 and 1 take the two halves of one random split, 2 and 3 of another, and so on. Any
    two or more models thus include, for every patient, one with them and one without.
    """
    members = np.empty((models, patient_count), dtype=bool)
    for model in range(models):
        pair, side = divmod(model, 2)
        order = np.random.default_rng([seed, pair, *b"halves"]).permutation(patient_count)
        members[model] = order % 2 == side
    return members


def references_for(run: int, models: int) -> list[int]:
    """The models of the other pairs. A run's own partner would spell out its members."""
    return [model for model in range(models) if model // 2 != run // 2]


def models_for_runs(runs: int, settings: AttackSettings) -> int:
    """How many models to fit so that the runs have enough references among them."""
    return max(runs, (settings.reference_models or REFERENCES_PER_RUN) + 2)


def models_for_audit(settings: AttackSettings) -> int:
    """How many references to fit beside a single given model."""
    return settings.reference_models or REFERENCES_PER_AUDIT


def patient_membership(patients: IntArray, members: BoolArray, patient_count: int) -> BoolArray:
    """For each patient, whether they are a member, given the same for each record."""
    inside = np.bincount(patients[members], minlength=patient_count) > 0
    outside = np.bincount(patients[~members], minlength=patient_count) > 0
    if both := np.count_nonzero(inside & outside):
        raise InputError(
            f"{both:,} of the patients are among both the members and the non-members. Mark all "
            "records of a patient as members if the model was trained on any of them."
        )
    return inside
