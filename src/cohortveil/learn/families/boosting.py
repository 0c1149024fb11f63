"""Gradient boosting by scikit-learn or XGBoost, with each library's own defaults."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.data.cohort import Cohort
from cohortveil.errors import import_extra
from cohortveil.learn.families.onnx_graph import Graph, key_position, number_input
from cohortveil.learn.families.trees import TreeEnsemble
from cohortveil.learn.features.layout import MatrixLayout, QuantileTransform, Vocabulary
from cohortveil.learn.features.pooling import common_keys
from cohortveil.learn.model import Model, inputs_of
from cohortveil.learn.recipe import BoostingRecipe, TreesRecipe
from cohortveil.learn.sgd.plan import TrainingPlan
from cohortveil.outcomes.head import Head, TreeTargets
from cohortveil.outcomes.task import Survey, Truth
from cohortveil.privacy.contributions import ContributionBound, Contributions
from cohortveil.privacy.histograms import NoisyHistograms
from cohortveil.privacy.noise import Randomness
from cohortveil.settings import Unit

_EARLY_STOPPING_FROM = 1_000
_VALIDATION_SHARE = 0.1
_NEVER = -20.0
_XGBOOST_OBJECTIVES = {"squared_error": "reg:squarederror", "poisson": "count:poisson"}
Rounds = list[list[TreeEnsemble]]
"""For each round of boosting, a tree for each output. The first round is the constant."""


def fit(
    cohort: Cohort,
    recipe: TreesRecipe,
    unit: Unit,
    randomness: Randomness,
    plan: TrainingPlan | None,
) -> Model:
    layout = MatrixLayout(parts=tuple(_pooled(cohort, it) for it in MatrixLayout.of(cohort).parts))
    matrix, truth = layout.ordinal(cohort), Truth.of(cohort)
    firsts = Contributions.drawn(cohort.patients, ContributionBound(), Randomness(0)).firsts
    exact = Survey(NoisyHistograms(0, 1, randomness), 1, 0, len(firsts))
    head, start = truth.task.head(truth[firsts], exact)
    objective, values, weights = head.tree_targets(truth)
    rows = slice(None) if weights is None else weights > 0
    targets = TreeTargets(objective, values[rows], None if weights is None else weights[rows])
    if len(np.unique(targets.values)) < 2 or np.isnan(matrix).all():
        trees = TreeEnsemble.joined(list(map(TreeEnsemble.constant, start.logits)), head.outputs)
    else:
        grow = _grown_by_scikit_learn if isinstance(recipe, BoostingRecipe) else _grown_by_xgboost
        trees = _for_outputs(
            head, targets, partial(grow, matrix[rows], cohort.patients[rows], recipe, randomness)
        )
    head = head.rebased(partial(trees.logits, matrix), truth)
    return Model(recipe, unit, inputs_of(cohort), layout, trees, head)


def _for_outputs(
    head: Head, targets: TreeTargets, grow: Callable[[TreeTargets], Rounds]
) -> TreeEnsemble:
    """The libraries know only the classes that occur, and give two of them one output."""
    if head.outputs == 1:
        return TreeEnsemble.joined([tree for (tree,) in grow(targets)])
    present, numbers = np.unique(targets.values, return_inverse=True)
    trees = []
    for turn, grown in enumerate(grow(targets._replace(values=numbers))):
        own = dict(zip(present[::-1], grown[::-1], strict=False))
        for output in range(head.outputs):
            logit = 0.0 if turn or output in present else _NEVER
            trees.append(own.get(output) or TreeEnsemble.constant(logit))
    return TreeEnsemble.joined(trees, head.outputs)


def _pooled(cohort: Cohort, part: QuantileTransform | Vocabulary) -> QuantileTransform | Vocabulary:
    if isinstance(part, QuantileTransform):
        return part
    common = common_keys(cohort, part.column, cohort.fields[part.column].keys)
    keys = tuple(key for key in part.keys if key in common)
    return Vocabulary(column=part.column, keys=keys, heights=(1.0,) * len(keys))


def to_tensors(trees: TreeEnsemble) -> dict[str, Any]:
    return {name: array for name, array in vars(trees).items() if name != "outputs"}


def from_tensors(
    recipe: TreesRecipe, layout: MatrixLayout, outputs: int, tensors: dict[str, Any]
) -> TreeEnsemble:
    trees = TreeEnsemble(**tensors, outputs=outputs)
    trees.check(len(layout.ordinal_parts))
    return trees


def _grown_by_scikit_learn(
    matrix: FloatArray,
    patients: IntArray,
    recipe: Any,
    randomness: Randomness,
    targets: TreeTargets,
) -> Rounds:
    """Early stopping holds back whole patients, where scikit-learn would hold back rows."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    objective, values, weights = targets
    options = _given(
        max_iter=recipe.trees,
        max_depth=recipe.depth,
        max_leaf_nodes=recipe.leaves,
        min_samples_leaf=recipe.min_leaf,
        learning_rate=recipe.learning_rate,
    )
    held = (randomness.uniform(patients.max() + 1) <= _VALIDATION_SHARE)[patients]
    needed = len(np.unique(values)) if objective == "classes" else 2
    stops_early = (
        recipe.trees is None
        and len(values) > _EARLY_STOPPING_FROM
        and len(np.unique(values[~held])) >= needed
        and len(np.unique(values[held])) >= 2
    )
    kind = HistGradientBoostingClassifier
    if objective != "classes":
        kind = partial(HistGradientBoostingRegressor, objective)
    model = kind(early_stopping=stops_early, random_state=randomness.public_seed(), **options)
    # scikit-learn cannot bin a column that is blank throughout.
    matrix = np.where(np.isnan(matrix[~held] if stops_early else matrix).all(axis=0), 0, matrix)
    if not stops_early:
        return from_scikit_learn(model.fit(matrix, values, weights))
    kept, checked = (
        (matrix[it], values[it], None if weights is None else weights[it]) for it in (~held, held)
    )
    model.fit(*kept, X_val=checked[0], y_val=checked[1], sample_weight_val=checked[2])
    return from_scikit_learn(model)


def from_scikit_learn(model: Any) -> Rounds:
    """scikit-learn has no public view of these trees. A test holds this to its predictions."""

    def tree(nodes: Any) -> TreeEnsemble:
        return TreeEnsemble.tree(
            nodes["feature_idx"],
            nodes["num_threshold"],
            nodes["missing_go_to_left"].astype(bool),
            np.column_stack([nodes["left"], nodes["right"]]),
            nodes["is_leaf"].astype(bool),
            nodes["value"],
        )

    first = list(map(TreeEnsemble.constant, model._baseline_prediction.ravel()))
    return [first, *([tree(it.nodes) for it in grown] for grown in model._predictors)]


def _grown_by_xgboost(
    matrix: FloatArray,
    patients: IntArray,
    recipe: Any,
    randomness: Randomness,
    targets: TreeTargets,
) -> Rounds:
    options = _given(
        n_estimators=recipe.trees,
        max_depth=recipe.depth,
        max_leaves=recipe.leaves,
        learning_rate=recipe.learning_rate,
    )
    xgboost = import_extra("xgboost", "xgboost")
    kind = xgboost.XGBClassifier
    if targets.objective != "classes":
        kind = partial(xgboost.XGBRegressor, objective=_XGBOOST_OBJECTIVES[targets.objective])
    model = kind(random_state=randomness.public_seed(), **options)
    return from_xgboost(model.fit(matrix, targets.values, sample_weight=targets.weights))


def from_xgboost(model: Any) -> Rounds:
    learner = json.loads(model.get_booster().save_raw("json"))["learner"]
    trees = []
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
    # The constant is whatever the trees leave of any record's margin.
    record = np.zeros((1, model.n_features_in_), np.float32)
    margins = model.predict(record, output_margin=True).ravel()
    first = margins - TreeEnsemble.joined(trees, width := len(margins)).logits(record)[0]
    rounds = (trees[start : start + width] for start in range(0, len(trees), width))
    return [list(map(TreeEnsemble.constant, first)), *rounds]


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
        n_targets=ensemble.outputs,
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
        target_ids=(trees[is_leaf] % ensemble.outputs).tolist(),
        target_weights=ensemble.values[is_leaf].tolist(),
    )
    return graph.add("Cast", logits, to=types.DOUBLE)
