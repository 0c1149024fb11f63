"""Gradient boosting by scikit-learn or XGBoost, with each library's own defaults."""

import json
import math
from typing import Any

import numpy as np

from cohortveil.arrays import BoolArray, FloatArray, IntArray
from cohortveil.errors import import_extra
from cohortveil.learn.families.trees import TreeEnsemble
from cohortveil.learn.recipe import Recipe
from cohortveil.privacy.noise import Randomness

_EARLY_STOPPING_FROM = 1_000
_VALIDATION_SHARE = 0.1


def train_ensemble(
    matrix: FloatArray,
    labels: BoolArray,
    patients: IntArray,
    recipe: Recipe,
    randomness: Randomness,
) -> TreeEnsemble:
    if labels.all() or not labels.any() or np.isnan(matrix).all():
        return TreeEnsemble.constant(math.log((labels.sum() + 0.5) / ((~labels).sum() + 0.5)))
    if recipe.kind == "xgboost":
        return from_xgboost(_fit_xgboost(matrix, labels, recipe, randomness))
    return from_scikit_learn(_fit_scikit_learn(matrix, labels, patients, recipe, randomness))


def _fit_scikit_learn(
    matrix: FloatArray,
    labels: BoolArray,
    patients: IntArray,
    recipe: Recipe,
    randomness: Randomness,
) -> Any:
    """Early stopping holds back whole patients, where scikit-learn would hold back rows."""
    from sklearn.ensemble import HistGradientBoostingClassifier

    options = _given(
        max_iter=recipe.trees,
        max_depth=recipe.depth,
        max_leaf_nodes=recipe.leaves,
        min_samples_leaf=recipe.min_leaf,
        learning_rate=recipe.learning_rate,
    )
    held = (randomness.uniform(patients.max() + 1) <= _VALIDATION_SHARE)[patients]
    stops_early = (
        recipe.trees is None
        and len(labels) > _EARLY_STOPPING_FROM
        and all(0 < labels[part].sum() < part.sum() for part in (held, ~held))
    )
    classifier = HistGradientBoostingClassifier(
        early_stopping=stops_early, random_state=randomness.public_seed(), **options
    )
    # scikit-learn cannot bin a column that is blank throughout.
    matrix = np.where(np.isnan(matrix[~held] if stops_early else matrix).all(axis=0), 0, matrix)
    if stops_early:
        return classifier.fit(matrix[~held], labels[~held], X_val=matrix[held], y_val=labels[held])
    return classifier.fit(matrix, labels)


def from_scikit_learn(classifier: Any) -> TreeEnsemble:
    """scikit-learn has no public view of these trees. A test holds this to its predictions."""
    trees = [
        TreeEnsemble.tree(
            nodes["feature_idx"],
            nodes["num_threshold"],
            nodes["missing_go_to_left"].astype(bool),
            np.column_stack([nodes["left"], nodes["right"]]),
            nodes["is_leaf"].astype(bool),
            nodes["value"],
        )
        for nodes in (predictor.nodes for (predictor,) in classifier._predictors)
    ]
    return TreeEnsemble.joined(
        [TreeEnsemble.constant(classifier._baseline_prediction.item()), *trees]
    )


def _fit_xgboost(
    matrix: FloatArray, labels: BoolArray, recipe: Recipe, randomness: Randomness
) -> Any:
    options = _given(
        n_estimators=recipe.trees,
        max_depth=recipe.depth,
        max_leaves=recipe.leaves,
        learning_rate=recipe.learning_rate,
    )
    xgboost = import_extra("xgboost", "xgboost")
    classifier = xgboost.XGBClassifier(random_state=randomness.public_seed(), **options)
    return classifier.fit(matrix, labels)


def from_xgboost(classifier: Any) -> TreeEnsemble:
    learner = json.loads(classifier.get_booster().save_raw("json"))["learner"]
    base_risk = float(learner["learner_model_param"]["base_score"].strip("[]"))
    trees = [TreeEnsemble.constant(math.log(base_risk / (1 - base_risk)))]
    for tree in learner["gradient_booster"]["model"]["trees"]:
        # A leaf keeps its value where a split keeps its threshold, and ties go right.
        conditions = np.array(tree["split_conditions"], np.float32)
        children = np.column_stack([tree["left_children"], tree["right_children"]])
        trees.append(
            TreeEnsemble.tree(
                np.array(tree["split_indices"]),
                np.nextafter(conditions, -np.inf),
                np.array(tree["default_left"], bool),
                children,
                children[:, 0] < 0,
                conditions,
            )
        )
    return TreeEnsemble.joined(trees)


def _given(**options: float | None) -> dict[str, float]:
    return {name: value for name, value in options.items() if value is not None}
