"""A forest of extremely randomised trees whose splits are chosen for all targets at once.

Each target has its own values in the leaves, from the rows in which it was measured.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.tree import ExtraTreeRegressor

from manyfit._default.contest import Contest, Proposer
from manyfit._default.member import Member
from manyfit._default.targets.scores import scored_member
from manyfit._default.targets.table import Targets, splits_of, standardized
from manyfit._model.likelihoods import Squared
from manyfit._model.terms.base import Term
from manyfit._model.terms.trees import Forest, Trees
from manyfit._threads import parallel_map
from manyfit._typing import Floats, Ints

NAME = "a forest for all targets"
N_LEAVES = 64  # the bits of a word in a `Forest`
MOST_TREES, FEWEST_TREES = 60, 10  # in a fold
WORK = 3e8  # rows times columns times targets times trees, in a fold
SEEN_SHARE = 0.5  # of the columns, at a split
PARENT_ROWS = 1.0  # a node's mean is shrunk to its parent's as if it had this many more rows


def for_targets(table: Targets) -> Callable[[int], Proposer] | None:
    study, (row, target, z) = table.study, table.cells
    values = study.inputs.values.clip(-1e38, 1e38).astype(np.float32)
    count = min(MOST_TREES, int(WORK / max(values.size * len(table), 1)))
    if count < FEWEST_TREES or not values.size:
        return None
    filled = np.zeros((len(study), len(table)))
    filled[row, target] = z
    trains = [split.train for split in table.splits]
    trains += [np.ones(len(study), bool)] * table.splits[0].is_forward

    def grow(number: int) -> Any:
        tree = ExtraTreeRegressor(
            max_features=SEEN_SHARE, max_leaf_nodes=N_LEAVES,
            random_state=(study.seed + number) % 2**32,
        )  # fmt: skip
        return tree.fit(values, filled, study.weight * trains[number // count]).tree_

    trees = parallel_map(grow, range(count * len(trains)))
    nodes = Nodes.of(trees)
    grown = Grown(table, nodes, np.array([tree.apply(values) for tree in trees]), count)
    forest = nodes.forest(grown.kept)
    return lambda j: partial(grown.propose, j, forest)


@dataclass(frozen=True)
class Nodes:
    """Arrays of the shape (n_trees, 2 * N_LEAVES - 1). A child comes after its parent."""

    parent: Ints
    is_leaf: np.ndarray
    is_left: np.ndarray
    column: Ints  # -1 for a leaf, and for a node that the tree lacks
    threshold: Floats
    empty_left: np.ndarray
    mass: Floats

    @classmethod
    def of(cls, trees: list[Any]) -> "Nodes":
        def padded(name: str, filler: float) -> np.ndarray:
            out = np.full((len(trees), 2 * N_LEAVES - 1), filler)
            for own, tree in zip(out, trees, strict=True):
                own[: tree.node_count] = getattr(tree, name)
            return out

        left, right = padded("children_left", 0), padded("children_right", 0)
        parent, is_left = np.zeros(left.shape, int), np.zeros(left.shape, bool)
        tree, node = np.nonzero(left > 0)
        parent[tree, left[tree, node]] = parent[tree, right[tree, node]] = node
        is_left[tree, left[tree, node]] = True
        return cls(
            parent, left < 0, is_left, padded("feature", -1).clip(min=-1), padded("threshold", 0.0),
            padded("missing_go_to_left", 0) > 0, padded("weighted_n_node_samples", 0.0),
        )  # fmt: skip

    def summed(self, at_leaves: np.ndarray) -> np.ndarray:
        """Over the leaves below each node."""
        total, tree = at_leaves.copy(), np.arange(len(at_leaves))
        for node in range(total.shape[1] - 1, 0, -1):
            total[tree, self.parent[:, node]] += total[:, node]
        return total

    def means(self, leaves: Ints, z: Floats, weight: Floats) -> Floats:
        """Of each node, given each tree's leaf and weight for these rows."""
        tree, shape = np.arange(len(leaves)), self.parent.shape
        places = (leaves + tree[:, None] * shape[1]).ravel()
        sums, mass = (
            self.summed(np.bincount(places, own.ravel(), self.parent.size).reshape(shape))
            for own in (weight * z, weight)
        )
        found = np.zeros(shape)
        for node in range(shape[1]):
            above = PARENT_ROWS * found[tree, self.parent[:, node]]
            found[:, node] = (sums[:, node] + above) / (mass[:, node] + PARENT_ROWS)
        return found

    def forest(self, kept: Ints) -> Forest:
        """Of these trees, with no values yet."""
        bits = np.uint64(1) << (np.cumsum(self.is_leaf, axis=1) - 1).clip(min=0).astype(np.uint64)
        below = self.summed(bits * self.is_leaf)
        left, (tree, node) = np.zeros_like(below), np.nonzero(self.is_left)
        left[tree, self.parent[tree, node]] = below[tree, node]
        right = (below - left) * (self.column >= 0)
        order = np.argsort(self.column < 0, axis=1, kind="stable")[kept, : N_LEAVES - 1]
        arrays: list[np.ndarray] = [self.column, self.threshold, self.empty_left, left, right]
        column, threshold, empty_left, left, right = (own[kept[:, None], order] for own in arrays)
        mass = self.by_leaf(self.mass, kept).astype(np.float32)
        return Forest(
            column.astype(np.int32), threshold, np.zeros(column.shape, np.int32), empty_left, left,
            right, np.zeros(0, np.uint32), np.zeros(mass.shape), mass, np.zeros(len(kept), int),
        )  # fmt: skip

    def by_leaf(self, values: Floats, kept: Ints) -> Floats:
        order = np.argsort(~self.is_leaf, axis=1, kind="stable")[kept, :N_LEAVES]
        return (values * self.is_leaf)[kept[:, None], order]


@dataclass(frozen=True)
class Grown:
    table: Targets
    nodes: Nodes
    leaves: Ints  # (n_trees, n_rows)
    count: int  # of a fold's trees

    @property
    def kept(self) -> Ints:
        """The trees of the model. Forward folds lack the latest rows, so theirs are not."""
        first = len(self.leaves) - self.count if self.table.splits[0].is_forward else 0
        return first + np.flatnonzero(self.nodes.column[first:, 0] >= 0)

    def propose(self, target: int, forest: Forest, contest: Contest) -> Iterator[Member]:
        table, kept = self.table, self.kept
        if not (contest.may_grow_trees and len(kept)):
            return
        rows, study = table.rows[target], contest.study
        if study.likelihood.link == "log" and not study.inputs.offset.any():
            study = replace(study, likelihood=Squared())  # a leaf's mean of y needs no link
        z = standardized(study)
        leaves, weight = self.leaves[:, rows], table.study.weight[rows]
        trains = [split.train[rows] for split in table.splits] + [np.ones(len(rows), bool)]
        weights = (weight * np.array(trains)).repeat(self.count, axis=0)[: len(leaves)]
        each = np.take_along_axis(self.nodes.means(leaves, z, weights), leaves, 1)
        folds = each.reshape(-1, self.count, len(rows))[: len(table.splits)].mean(axis=1)
        means = self.nodes.means(leaves, z, np.broadcast_to(weight, leaves.shape))
        scores = np.vstack([folds, np.take_along_axis(means, leaves, 1)[kept].mean(axis=0)]).T

        def terms(factor: float) -> list[Term]:
            value = self.nodes.by_leaf(means, kept) * (factor / len(kept))
            return [Trees(replace(forest, value=value), 1, {}, [], [])]

        numbers = list(splits_of(table.splits, rows))
        yield scored_member(
            contest, NAME, scores, numbers, terms, is_nonlinear=True, likelihood=study.likelihood
        )
