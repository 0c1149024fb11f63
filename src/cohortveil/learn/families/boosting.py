"""Gradient boosting by scikit-learn or XGBoost, with each library's own defaults."""

import json
import math
from typing import Any

import numpy as np

from cohortveil.arrays import BoolArray, FloatArray, IntArray
from cohortveil.data.cohort import Cohort
from cohortveil.errors import import_extra
from cohortveil.learn.families.onnx_graph import Graph, key_position, number_input
from cohortveil.learn.families.trees import TreeEnsemble
from cohortveil.learn.features.layout import MatrixLayout, QuantileTransform, Vocabulary
from cohortveil.learn.features.pooling import common_keys
from cohortveil.learn.model import Model, inputs_of
from cohortveil.learn.recipe import BoostingRecipe, TreesRecipe
from cohortveil.learn.sgd.plan import TrainingPlan
from cohortveil.privacy.noise import Randomness
from cohortveil.settings import Unit

_EARLY_STOPPING_FROM = 1_000
_VALIDATION_SHARE = 0.1


def fit(
    cohort: Cohort,
    recipe: TreesRecipe,
    unit: Unit,
    randomness: Randomness,
    plan: TrainingPlan | None,
) -> Model:
    layout = MatrixLayout(parts=tuple(_pooled(cohort, it) for it in MatrixLayout.of(cohort).parts))
    matrix, labels = layout.ordinal(cohort), cohort.labels
    if labels.all() or not labels.any() or np.isnan(matrix).all():
        trees = TreeEnsemble.constant(math.log((labels.sum() + 0.5) / ((~labels).sum() + 0.5)))
    elif isinstance(recipe, BoostingRecipe):
        fitted = _fit_scikit_learn(matrix, labels, cohort.patients, recipe, randomness)
        trees = from_scikit_learn(fitted)
    else:
        trees = from_xgboost(_fit_xgboost(matrix, labels, recipe, randomness))
    return Model(recipe, unit, inputs_of(cohort), layout, trees)


def _pooled(cohort: Cohort, part: QuantileTransform | Vocabulary) -> QuantileTransform | Vocabulary:
    if isinstance(part, QuantileTransform):
        return part
    common = common_keys(cohort, part.column, cohort.fields[part.column].keys)
    keys = tuple(key for key in part.keys if key in common)
    return Vocabulary(column=part.column, keys=keys, heights=(1.0,) * len(keys))


def to_tensors(trees: TreeEnsemble) -> dict[str, Any]:
    return vars(trees)


def from_tensors(
    recipe: TreesRecipe, layout: MatrixLayout, tensors: dict[str, Any]
) -> TreeEnsemble:
    trees = TreeEnsemble(**tensors)
    trees.check(len(layout.ordinal_parts))
    return trees


def _fit_scikit_learn(
    matrix: FloatArray,
    labels: BoolArray,
    patients: IntArray,
    recipe: BoostingRecipe,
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
    matrix: FloatArray, labels: BoolArray, recipe: TreesRecipe, randomness: Randomness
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


def to_onnx(graph: Graph, model: Model, ensemble: TreeEnsemble) -> str:
    columns, types = [], graph.onnx.TensorProto
    for part in model.layout.ordinal_parts:
        if isinstance(part, QuantileTransform):
            numbers, blank = number_input(graph, model, part)
            columns.append(graph.add("Where", blank, np.nan, numbers))
        else:
            ranks = np.append(np.arange(len(part.keys)), np.nan)[:, None]
            columns.append(graph.add("Gather", ranks, key_position(graph, part)))
    nodes = np.arange(len(ensemble.values))
    trees = np.searchsorted(ensemble.roots, nodes, side="right") - 1
    first, is_leaf = ensemble.roots[trees].astype(np.int64), ensemble.children[:, 0] == nodes
    children = np.where(is_leaf[:, None], 0, ensemble.children - first[:, None])
    logits = graph.add(
        "TreeEnsembleRegressor",
        graph.add("Cast", graph.add("Concat", *columns, axis=1), to=types.FLOAT),
        domain="ai.onnx.ml",
        n_targets=1,
        nodes_treeids=trees.tolist(),
        nodes_nodeids=(nodes - first).tolist(),
        nodes_featureids=ensemble.features.tolist(),
        nodes_modes=np.where(is_leaf, "LEAF", "BRANCH_LEQ").tolist(),
        nodes_values=ensemble.thresholds.tolist(),
        nodes_missing_value_tracks_true=(~ensemble.blank_goes_right).astype(int).tolist(),
        nodes_truenodeids=children[:, 0].tolist(),
        nodes_falsenodeids=children[:, 1].tolist(),
        target_treeids=trees[is_leaf].tolist(),
        target_nodeids=(nodes - first)[is_leaf].tolist(),
        target_ids=[0] * int(is_leaf.sum()),
        target_weights=ensemble.values[is_leaf].tolist(),
    )
    return graph.add("Cast", logits, to=types.DOUBLE)
