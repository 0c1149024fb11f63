"""Whether members can be told from non-members without any model, as after a split by time."""

from dataclasses import replace

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

from cohortveil.arrays import BoolArray
from cohortveil.attacks.membership.controls import Control
from cohortveil.attacks.membership.exposure import find_exposure
from cohortveil.attacks.membership.population import Population
from cohortveil.attacks.membership.settings import Margins
from cohortveil.data.cohort import Cohort
from cohortveil.learn.features.layout import MatrixLayout


def attack_without_model(
    cohort: Cohort, population: Population, members: BoolArray, margins: Margins
) -> Control:
    """Learn membership from one fold's records and outcomes, and try it on the other fold.

    The sides differ if this attack passes a margin in any group, or half of the AUROC margin in
    the whole cohort: that much would lift a modest leak over the margin.
    """
    owners = population.owners
    records = np.bincount(owners)
    # Blanks go below every value, since the trees refuse a column that is blank throughout.
    inputs = np.nan_to_num(MatrixLayout.of(cohort).ordinal(cohort), nan=-1e38)
    features = np.column_stack([inputs, cohort.labels, records[owners]])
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
