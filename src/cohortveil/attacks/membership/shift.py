"""Whether members can be told from non-members without any model, as after a split by time."""

from dataclasses import replace

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

from cohortveil.arrays import BoolArray, FloatArray, IntArray
from cohortveil.attacks.membership.controls import Control
from cohortveil.attacks.membership.exposure import find_exposure
from cohortveil.attacks.membership.population import Population
from cohortveil.attacks.settings import Margins
from cohortveil.data.cohort import Cohort
from cohortveil.data.levels import numbers_of


def attack_without_model(
    cohort: Cohort, population: Population, members: BoolArray, margins: Margins
) -> Control:
    """Learn membership from one fold's records and outcomes, and try it on the other fold.

    The sides differ if this attack passes a margin in any group, or half of the AUROC margin in
    the whole cohort: that much would lift a modest leak over the margin.
    """
    owners = population.owners
    records = np.bincount(owners)
    inputs = (_in_order(cohort, name) for name in cohort.inputs)
    features = np.column_stack([*inputs, cohort.labels, records[owners]])
    guesses = np.empty(len(cohort))
    for scored in (population.folds[owners], ~population.folds[owners]):
        model = HistGradientBoostingRegressor(
            max_iter=40, learning_rate=0.2, max_leaf_nodes=8, early_stopping=False, random_state=0
        )
        model.fit(features[~scored], members[~scored])
        guesses[scored] = model.predict(features[scored])
    scores = {"model_free": [np.bincount(owners, guesses) / records]}
    whole, *groups = find_exposure(population, [population.members(members)], scores)
    halfway = replace(margins, auroc=(0.5 + margins.auroc) / 2)
    return Control(whole, whole.exceeds(halfway) or any(g.exceeds(margins) for g in groups))


def _in_order(cohort: Cohort, name: str) -> FloatArray | IntArray:
    """Blanks go below every number, since the trees refuse a column that is blank throughout."""
    numbers, codes = numbers_of(cohort.fields[name]), cohort.codes(name)
    return codes if numbers is None else np.nan_to_num(numbers, nan=-1e38)[codes]
