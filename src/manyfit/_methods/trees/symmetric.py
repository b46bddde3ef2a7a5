"""Boosted symmetric trees for several targets at once, by least squares.

All nodes of a level have the same split, as in CatBoost. A split that pays in one corner is thereby
tried in all, which finds interactions that greedy trees miss.
The targets share the splits, and each has its own values in the leaves.
"""

import numpy as np

from manyfit._methods.numerics.compiled import jit
from manyfit._typing import Array, Floats

DEPTH = 6
RATE = 0.1
PENALTY = 3.0  # a leaf's mean is shrunk as if it had this many more rows, with no residual


@jit
def grow_symmetric(
    bins: Array, n_bins: Array, z: Floats, weight: Floats, fitted: Floats, seen: Array,
    sampled: Array,
) -> tuple[Array, Floats, Floats]:  # fmt: skip
    """Add trees to `fitted`. Returns their splits as (column, last bin on the left), values, mass.

    `bins` is (n_columns, n), and z, `weight` and `fitted` are (n, n_targets). Each level of a tree
    chooses among the columns in `seen` (n_trees, DEPTH, k), on the rows `sampled` (n_trees, n).
    """
    (n_rows, width), n_trees = z.shape, len(seen)
    splits = np.zeros((n_trees, DEPTH, 2), np.int32)
    values, mass = np.zeros((n_trees, 2**DEPTH, width)), np.zeros((n_trees, 2**DEPTH))
    sums = np.zeros((2**DEPTH, n_bins.max(), 2 * width))
    pulls = np.empty((n_rows, 2 * width))
    for tree in range(n_trees):
        leaf = np.zeros(n_rows, np.int64)
        for j in range(width):
            # Each target counts by its own noise, so that the easy ones go on learning.
            squares, total = 1e-12, 1e-12
            for i in range(n_rows):
                squares += weight[i, j] * (z[i, j] - fitted[i, j]) ** 2
                total += weight[i, j]
            scale = (total / squares) ** 0.25
            for i in range(n_rows):
                pulls[i, j] = scale * weight[i, j] * (z[i, j] - fitted[i, j])
                pulls[i, width + j] = weight[i, j]
        for level in range(DEPTH):
            best = -1.0
            for column in seen[tree, level]:
                gains = _gains(
                    bins[column], n_bins[column], leaf, 2**level, pulls, sampled[tree], sums
                )
                for edge in range(len(gains)):
                    if gains[edge] > best * (1 + 1e-9):
                        best, splits[tree, level, 0], splits[tree, level, 1] = (
                            gains[edge],
                            column,
                            edge,
                        )
            for i in range(n_rows):
                leaf[i] = 2 * leaf[i] + (bins[splits[tree, level, 0], i] > splits[tree, level, 1])
        totals = np.full((2**DEPTH, width), PENALTY)
        for i in range(n_rows):
            for j in range(width):
                values[tree, leaf[i], j] += weight[i, j] * (z[i, j] - fitted[i, j])
                totals[leaf[i], j] += weight[i, j]
                mass[tree, leaf[i]] += weight[i, j]
        for node in range(2**DEPTH):
            for j in range(width):
                values[tree, node, j] *= RATE / totals[node, j]
        for i in range(n_rows):
            for j in range(width):
                fitted[i, j] += values[tree, leaf[i], j]
    return splits, values, mass


@jit
def _gains(
    bins: Array, n_bins: int, leaf: Array, n_leaves: int, pulls: Floats, sampled: Array,
    sums: Floats,
) -> Floats:  # fmt: skip
    """Of a split after each bin but the last."""
    width, gains = pulls.shape[1] // 2, np.zeros(n_bins - 1)
    for node in range(n_leaves):
        for place in range(n_bins):
            for k in range(2 * width):
                sums[node, place, k] = 0.0
    for i in range(len(bins)):
        if sampled[i]:
            for k in range(2 * width):
                sums[leaf[i], bins[i], k] += pulls[i, k]
    for node in range(n_leaves):
        for place in range(1, n_bins):
            for k in range(2 * width):
                sums[node, place, k] += sums[node, place - 1, k]
        for edge in range(n_bins - 1):
            for j in range(width):
                left, weight = sums[node, edge, j], sums[node, edge, width + j]
                right = sums[node, n_bins - 1, j] - left
                others = sums[node, n_bins - 1, width + j] - weight
                gains[edge] += left**2 / (weight + PENALTY) + right**2 / (others + PENALTY)
    return gains
