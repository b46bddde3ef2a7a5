"""A sum of trees in which all nodes of a level have the same split."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from manyfit._model.matrices import row_chunks
from manyfit._model.records import storable
from manyfit._model.terms.base import Inputs, Parts, Term
from manyfit._typing import Array, Floats, Ints


@storable("symmetric_trees")
@dataclass(frozen=True)
class SymmetricTrees(Term):
    """A leaf's number has a bit for each level, the root's first. An empty cell goes left, as 0."""

    column: Ints  # (n_trees, depth), of `Inputs.values`
    threshold: Floats  # a value above it goes right
    value: Array  # (n_trees, 2**depth)
    mass: Array  # the training weight in each leaf

    def predict(self, inputs: Inputs) -> Floats:
        out, trees = np.zeros((len(inputs), 1)), np.arange(len(self.value))
        for rows, (*_, leaves) in self._nodes(inputs):
            out[rows, 0] = self.value[trees, leaves].sum(axis=1, dtype=float)
        return out

    def explain(self, inputs: Inputs, parts: Parts) -> None:
        """Each split credits its column with the change in the mean of the leaves that remain."""
        (n_trees, depth), mass = self.column.shape, self.mass.astype(float) + 1e-9
        shapes = [(n_trees, 2**level, -1) for level in range(depth + 1)]
        means = [
            (self.value * mass).reshape(s).sum(axis=2) / mass.reshape(s).sum(axis=2) for s in shapes
        ]
        parts.baseline += means[0].sum()
        for rows, nodes in self._nodes(inputs):
            path = [own[np.arange(n_trees), node] for own, node in zip(means, nodes, strict=True)]
            for level, columns in enumerate(self.column.T):
                np.add.at(parts.values[rows, 0].T, columns, (path[level + 1] - path[level]).T)

    def _nodes(self, inputs: Inputs) -> Iterator[tuple[slice, list[Array]]]:
        """For some rows at a time, their nodes (n, n_trees) at each level, from the root down."""
        for rows in row_chunks(len(inputs), 4 * len(self.value)):
            values = inputs.values[rows]
            nodes = [np.zeros((len(values), len(self.value)), np.uint8)]
            for columns, thresholds in zip(self.column.T, self.threshold.T, strict=True):
                nodes.append(2 * nodes[-1] + (values[:, columns] > thresholds))
            yield rows, nodes
