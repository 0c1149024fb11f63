"""Boosted trees as plain arrays, which score quickly and can be saved without pickle."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cohortveil.arrays import BoolArray, FloatArray, IntArray
from cohortveil.data.cohort import Cohort
from cohortveil.kernels import kernel
from cohortveil.learn.contents import Search
from cohortveil.learn.features.layout import MatrixLayout

_ROWS_AT_ONCE, _TREES_AT_ONCE = 64, 16


@dataclass(frozen=True, eq=False)
class TreeEnsemble:
    """The nodes of all trees. The trees take turns to add a record's leaf to each logit.

    A record goes right if its feature is above the threshold. A leaf is its own two children.
    """

    roots: IntArray
    depths: IntArray
    features: IntArray
    thresholds: FloatArray
    blank_goes_right: BoolArray
    children: IntArray
    values: FloatArray
    outputs: int = 1

    @classmethod
    def tree(
        cls,
        features: IntArray,
        thresholds: FloatArray,
        blank_goes_left: BoolArray,
        children: IntArray,
        is_leaf: BoolArray,
        values: FloatArray,
    ) -> "TreeEnsemble":
        """One tree whose root is node 0. Inputs are float32, so thresholds are rounded down."""
        children = np.where(is_leaf[:, None], np.arange(len(is_leaf))[:, None], children)
        level: IntArray = np.zeros(1, np.int64)
        depth = 0
        while len(level := children[level[~is_leaf[level]]].ravel()):
            depth += 1
        rounded = thresholds.astype(np.float32)
        rounded = np.where(rounded > thresholds, np.nextafter(rounded, -np.inf), rounded)
        return cls(
            np.zeros(1, np.uint32),
            np.array([depth], np.uint32),
            np.where(is_leaf, 0, features).astype(np.uint32),
            rounded,
            ~blank_goes_left,
            children.astype(np.uint32),
            np.where(is_leaf, values, 0).astype(np.float64),
        )

    @classmethod
    def constant(cls, logit: float) -> "TreeEnsemble":
        zero, true = np.zeros(1, np.int64), np.ones(1, bool)
        return cls.tree(
            zero, np.zeros(1), true, np.zeros((1, 2), np.int64), true, np.full(1, logit)
        )

    @classmethod
    def joined(cls, trees: Sequence["TreeEnsemble"], outputs: int = 1) -> "TreeEnsemble":
        roots = np.cumsum([0, *(len(tree.values) for tree in trees[:-1])]).astype(np.uint32)
        return cls(
            roots,
            np.concatenate([tree.depths for tree in trees]),
            np.concatenate([tree.features for tree in trees]),
            np.concatenate([tree.thresholds for tree in trees]),
            np.concatenate([tree.blank_goes_right for tree in trees]),
            np.concatenate([tree.children + root for tree, root in zip(trees, roots, strict=True)]),
            np.concatenate([tree.values for tree in trees]),
            outputs,
        )

    def check(self, inputs: int) -> None:
        """Kernels don't test their indices, so trees from a file must be seen to fit."""
        nodes = len(self.values)
        flat = (self.features, self.thresholds, self.blank_goes_right, self.values)
        limits = ((self.roots, nodes), (self.depths, nodes), (self.children, nodes))
        if not (
            all(array.shape == (nodes,) for array in flat)
            and self.children.shape == (nodes, 2)
            and self.roots.shape == self.depths.shape == (len(self.roots),)
            and self.blank_goes_right.dtype == bool
            and all(
                indices.dtype == np.uint32 and indices.max() < limit
                for indices, limit in (*limits, (self.features, inputs))
            )
        ):
            raise ValueError("the trees do not fit together")

    def score(self, layout: MatrixLayout, cohort: Cohort) -> FloatArray:
        return self.logits(layout.ordinal(cohort))

    def inspect(self, layout: MatrixLayout, members: Cohort, search: Search) -> None:
        matrix, nodes = layout.ordinal(members), np.arange(len(self.values), dtype=np.float64)
        for first in range(0, len(self.roots), _TREES_AT_ONCE):
            some = slice(first, first + _TREES_AT_ONCE)
            trees = replace(self, roots=self.roots[some], depths=self.depths[some], values=nodes)
            for leaves in trees._sums(matrix, len(trees.roots))[trees.depths > 0]:
                search.splits(leaves.astype(np.int64))

    def logits(self, matrix: FloatArray) -> FloatArray:
        return np.asarray(self._sums(matrix, self.outputs).T)

    def _sums(self, matrix: FloatArray, outputs: int) -> FloatArray:
        """Tree `i` adds its leaves to output `i % outputs`."""
        # Each feature appears twice, with blanks below and above every threshold, so that a step
        # down a tree is one comparison and no branch.
        columns = (2 * self.features + self.blank_goes_right).astype(np.uint32)
        thresholds = np.minimum(self.thresholds, np.finfo(np.float32).max)
        return _walk(
            matrix,
            self.roots,
            self.depths,
            columns,
            thresholds,
            self.children,
            self.values,
            outputs,
        )


@kernel()
def _walk(
    matrix: FloatArray,
    roots: IntArray,
    depths: IntArray,
    columns: IntArray,
    thresholds: FloatArray,
    children: IntArray,
    values: FloatArray,
    outputs: int,
) -> FloatArray:
    """Many records go down a tree side by side, so that none waits for another's memory."""
    logits = np.zeros((outputs, len(matrix)))
    block = np.zeros((_ROWS_AT_ONCE, 2 * max(1, matrix.shape[1])), np.float32)
    nodes = np.empty(_ROWS_AT_ONCE, np.uint32)
    for start in range(0, len(matrix), _ROWS_AT_ONCE):
        count = min(_ROWS_AT_ONCE, len(matrix) - start)
        for row in range(count):
            for feature in range(matrix.shape[1]):
                value = matrix[start + row, feature]
                block[row, 2 * feature] = -np.inf if np.isnan(value) else value
                block[row, 2 * feature + 1] = np.inf if np.isnan(value) else value
        for tree in range(len(roots)):
            for row in range(count):
                nodes[row] = roots[tree]
            for _ in range(depths[tree]):
                for row in range(count):
                    node = nodes[row]
                    goes_right = block[row, columns[node]] > thresholds[node]
                    nodes[row] = children[node, np.uint32(goes_right)]
            sums = logits[tree % outputs]
            for row in range(count):
                sums[start + row] += values[nodes[row]]
    return logits
