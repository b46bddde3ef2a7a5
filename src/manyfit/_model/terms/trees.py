"""A sum of trees, stored as arrays and evaluated with NumPy.

No row walks down a tree. A tree's leaves are the bits of one word, and each split clears the bits
on the side that the row does not take, which leaves one bit (the idea of QuickScorer, by Lucchese
and others, 2015). All splits on a column are settled at once, for each of its distinct values.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from manyfit._model.records import storable
from manyfit._model.terms.base import Inputs, Parts, Term
from manyfit._typing import Bools, Floats, Ints

Bits = NDArray[np.unsignedinteger]
BLOCK_TREES, BLOCK_ROWS = 256, 512  # whose words stay in the cache
FEW_ROWS = 12  # for which tables by column cost more than they save


@storable("forest")
@dataclass(frozen=True)
class Forest:
    """Splits have the shape (n_trees, n_leaves - 1). Those that a tree lacks have the column -1."""

    column: NDArray[np.int32]
    threshold: Floats  # a number up to this goes left; for a category, its set's first word
    n_words: NDArray[np.int32]  # the length of the set of categories that go left; 0 for a number
    empty_left: Bools
    left: Bits  # the leaves below each side
    right: Bits
    words: NDArray[np.uint32]  # the sets, one bit a category
    value: Floats  # (n_trees, n_leaves)
    mass: NDArray[np.float32]  # (n_trees, n_leaves): the training weight in each leaf
    output: Ints  # (n_trees,): the link that each tree adds to

    def predict(self, matrix: Floats, n_outputs: int) -> Floats:
        out = np.zeros((len(matrix), n_outputs))
        if len(matrix) <= FEW_ROWS:
            for own, row in zip(out, matrix, strict=True):
                own += np.bincount(self.output, self._values_of(row), n_outputs)
            return out
        for trees, rows, leaves in self._leaves(matrix):
            values = self.value[trees].ravel().take(leaves)
            out[rows] += values @ np.eye(n_outputs)[self.output[trees]]
        return out

    def contributions(self, matrix: Floats, n_outputs: int) -> Floats:
        """(n, n_outputs, n_columns + 1), with the trees' means last.

        Each split on a row's path credits its column with the change in the mean of the leaves
        that remain, which is Saabas's method.
        """
        out = np.zeros((n_outputs, len(matrix), matrix.shape[1] + 1))
        for trees, rows, leaves in self._leaves(matrix):
            if rows.start == 0:
                credit = self._credit(trees, matrix.shape[1])
            for output, own in zip(self.output[trees], leaves.T, strict=True):
                out[output, rows] += credit[own]
        return out.swapaxes(0, 1)

    def _credit(self, trees: slice, n_columns: int) -> Floats:
        """A row for each leaf of these trees."""
        value, mass = self.value[trees], self.mass[trees].astype(float) + 1e-30
        bits = np.arange(value.shape[1], dtype=self.left.dtype)
        left, right = ((side[trees, :, None] >> bits) & 1 for side in (self.left, self.right))

        def mean(below: NDArray[np.integer]) -> Floats:
            total, weight = below @ (value * mass)[..., None], below @ mass[..., None]
            return total / np.where(weight > 0, weight, 1.0)

        both = mean(left | right)
        change = left * (mean(left) - both) + right * (mean(right) - both)
        credit = np.zeros((len(value), n_columns + 1, value.shape[1]))
        np.add.at(credit, (np.arange(len(value))[:, None], self.column[trees]), change)
        credit[:, -1] = both[:, 0]
        return credit.swapaxes(1, 2).reshape(value.size, -1)

    def _leaves(self, matrix: Floats) -> Iterator[tuple[slice, slice, Ints]]:
        """Blocks of trees and rows, with each row's leaves as positions in the block's values."""
        used = np.unique(self.column[self.column >= 0]).tolist()
        distinct = {column: self._distinct(matrix[:, column], column) for column in used}
        for first in range(0, len(self.column), BLOCK_TREES):
            trees = slice(first, first + BLOCK_TREES)
            tables = [
                (self._table(trees, column, distinct[column][0]), distinct[column][1])
                for column in np.unique(self.column[trees]).tolist()
                if column >= 0
            ]
            every = self.left[trees, 0] | self.right[trees, 0]
            starts = np.arange(len(every)) * self.value.shape[1]
            for start in range(0, len(matrix), BLOCK_ROWS):
                rows = slice(start, start + BLOCK_ROWS)
                alive = np.tile(every, (len(matrix[rows]), 1))
                for table, place in tables:
                    alive &= table[place[rows]]
                yield trees, rows, np.bitwise_count(alive - 1) + starts

    def _values_of(self, row: Floats) -> Floats:
        """Each tree's value for one row, from all splits at once."""
        column, flip, sets = self._by_split
        values = row.take(column)
        goes_left = values <= self.threshold
        goes_left.flat[sets] = self._in_set(sets, values.take(sets))
        if np.isnan(row).any():
            goes_left = np.where(np.isnan(values), self.empty_left, goes_left)
        cleared = np.bitwise_or.reduce(self.left ^ flip * goes_left, axis=1)
        alive = (self.left[:, 0] | self.right[:, 0]) & ~cleared
        return self.value[np.arange(len(alive)), np.bitwise_count(alive - 1)]

    @cached_property
    def _by_split(self) -> tuple[Ints, Bits, Ints]:
        return self.column.astype(int), self.left ^ self.right, np.flatnonzero(self.n_words)

    def _in_set(self, splits: Ints, values: Floats) -> Bools:
        """Whether categories go left at these splits, which are numbered across the trees."""
        codes = np.where(np.isnan(values), 0, values).astype(int)
        inside = (codes >> 5) < self.n_words.take(splits)
        words = self.words.take(self.threshold.take(splits).astype(int) + (codes >> 5) * inside)
        return inside & ((words >> (codes & 31).astype(np.uint32)) & 1 > 0)

    def _distinct(self, values: Floats, column: int) -> tuple[Floats, Ints]:
        """Values that stand for all that the splits tell apart, and each row's place among them."""
        splits = self.column == column
        if len(values) > 64 and not self.n_words[splits].any():
            edges = np.append(np.unique(self.threshold[splits]), np.inf)
            rounded = edges[np.searchsorted(edges[:-1], values)]
            values = np.where(np.isnan(values), np.nan, rounded)
        return np.unique(values, return_inverse=True)

    def _table(self, trees: slice, column: int, values: Floats) -> Bits:
        """(n_values, n_trees): the leaves that the splits on this column leave in reach."""
        tree, split = np.nonzero(self.column[trees] == column)
        at, empty = (tree + trees.start, split), np.isnan(values)[:, None]
        if self.n_words[at].any():
            splits = np.ravel_multi_index(at, self.column.shape)
            goes_left = self._in_set(splits, values[:, None])
        else:
            goes_left = values[:, None] <= self.threshold[at]
        goes_left[empty[:, 0]] = self.empty_left[at]
        cleared = np.where(goes_left, self.right[at], self.left[at])
        owners, firsts = np.unique(tree, return_index=True)
        table = np.zeros((len(values), len(self.column[trees])), self.left.dtype)
        table[:, owners] = np.bitwise_or.reduceat(cleared, firsts, axis=1)
        return ~table


@storable("trees_term")
@dataclass(frozen=True)
class Trees(Term):
    """The trees' columns are the features, then the levels in `codes`, then the `covariates`."""

    forest: Forest
    n_outputs: int
    codes: dict[int, Floats]  # for a grouping, each level's code in training or NaN
    covariates: list[Term]  # whose predictions, one column an output, are features
    owners: list[int]  # the grouping that each covariate speaks of

    def predict(self, inputs: Inputs) -> Floats:
        return self.forest.predict(self._matrix(inputs), self.n_outputs)

    def explain(self, inputs: Inputs, parts: Parts) -> None:
        credit = self.forest.contributions(self._matrix(inputs), self.n_outputs)
        n_values = inputs.values.shape[1]
        parts.values += credit[..., :n_values]
        parts.baseline += credit[..., -1]
        owners = [*self.codes, *np.repeat(self.owners, self.n_outputs)]
        for place, grouping in enumerate(owners, n_values):
            parts.levels[..., grouping] += credit[..., place]

    def renumbered(self, sources: list[Ints]) -> Self:
        codes = {g: np.append(codes, np.nan)[sources[g]] for g, codes in self.codes.items()}
        covariates = [term.renumbered(sources) for term in self.covariates]
        return replace(self, codes=codes, covariates=covariates)

    def _matrix(self, inputs: Inputs) -> Floats:
        ids = [np.append(codes, np.nan)[inputs.levels[:, g]] for g, codes in self.codes.items()]
        more = [*ids, *(term.predict(inputs) for term in self.covariates)]
        return np.column_stack([inputs.values, *more]) if more else inputs.values
