"""scikit-learn models saved by skops, loaded without trusting a type that we don't know."""

from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import skops.io
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.tree._tree import Tree

from cohortveil.arrays import BoolArray, IntArray
from cohortveil.errors import InputError
from cohortveil.learn.external.contents.parts import objects_in

_KNOWN_TYPES = frozenset({
    "functools.partial",
    "collections.OrderedDict",
    "collections.defaultdict",
    "lightgbm.basic.Booster",
    "lightgbm.sklearn.LGBMClassifier",
    "numpy.dtype",
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.compose._column_transformer.make_column_selector",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.neural_network._stochastic_optimizers.SGDOptimizer",
    "sklearn.tree._tree.Tree",
    "sklearn.utils.validation.check_array",
    "xgboost.core.Booster",
    "xgboost.sklearn.XGBClassifier",
})  # fmt: skip
"""Parts of ordinary classifiers beyond skops's own list. None runs code that a file supplies.

skops leaves trees out because scikit-learn follows their indices unchecked, so those are checked.
"""


def load_skops(path: Path) -> Any:
    try:
        needed = skops.io.get_untrusted_types(file=path)
        unknown = sorted(set(needed) - _KNOWN_TYPES)
        model = None if unknown else skops.io.load(path, trusted=needed)
    except (BadZipFile, KeyError, ValueError, TypeError, AttributeError, ImportError) as error:
        raise InputError(f"{path.name} is not a skops file that can be read here.") from error
    if unknown:
        raise InputError(
            f"{path.name} holds types that could run code: {', '.join(unknown)}. If you trust it, "
            "load it yourself and pass the model to cohortveil.audit, or audit its scores."
        )
    if not all(map(_trees_are_sound, objects_in(model))):
        raise InputError(f"{path.name} is damaged: a tree points outside its nodes or its inputs.")
    return model


def _trees_are_sound(part: Any) -> bool:
    if isinstance(tree := getattr(part, "tree_", None), Tree):
        splits = tree.children_left != -1
        return _in_bounds(
            splits, tree.children_left, tree.children_right, tree.feature, part.n_features_in_
        )
    if isinstance(part, HistGradientBoostingClassifier):
        return all(
            _in_bounds(
                tree.nodes["is_leaf"] == 0,
                tree.nodes["left"],
                tree.nodes["right"],
                tree.nodes["feature_idx"],
                part.n_features_in_,
            )
            and np.all(
                tree.nodes["bitset_idx"][tree.nodes["is_categorical"] != 0]
                < len(tree.raw_left_cat_bitsets)
            )
            for trees in part._predictors
            for tree in trees
        )
    return True


def _in_bounds(
    splits: BoolArray, left: IntArray, right: IntArray, feature: IntArray, inputs: int
) -> bool:
    """Whether every split reads an input and leads on to later nodes, so that a walk ends."""
    children = np.stack([left, right])[:, splits]
    onward = (children > np.flatnonzero(splits)) & (children < len(splits))
    reads = (feature[splits] >= 0) & (feature[splits] < inputs)
    return len(splits) > 0 and bool(onward.all() and reads.all())
