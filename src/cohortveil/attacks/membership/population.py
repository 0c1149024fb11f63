"""The attacked patients: their records, their groups, and two folds to choose and score on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cohortveil.arrays import BoolArray, IntArray
from cohortveil.attacks.membership.splits import patient_membership
from cohortveil.stats.groups import Group


@dataclass(frozen=True, eq=False)
class Population:
    owners: IntArray
    """Each record's patient, numbered without gaps."""
    folds: BoolArray
    """A random half of the patients. What is chosen on one half is scored on the other."""
    groups: Sequence[Group]
    group_patients: Sequence[IntArray]

    @classmethod
    def of(cls, patients: IntArray, groups: Sequence[Group] = ()) -> "Population":
        present, owners = np.unique(patients, return_inverse=True)
        folds = np.random.default_rng([*b"folds"]).permutation(len(present)) % 2 == 1
        return cls(owners, folds, groups, [np.unique(owners[group.rows]) for group in groups])

    def __len__(self) -> int:
        return len(self.folds)

    def members(self, member_records: BoolArray) -> BoolArray:
        return patient_membership(self.owners, member_records, len(self))
