"""Products of each target's own rows of the features, which are stored once for all targets."""

from itertools import pairwise

import numpy as np
from scipy import sparse

from manyfit._default.targets.table import Targets
from manyfit._methods.numerics.compiled import jit
from manyfit._model.matrices import Matrix, is_sparse, squared_norms
from manyfit._typing import Array, Floats

MOST_WEIGHTS = 2**24  # of all targets and folds; the rarest sparse features give way
FAINTEST = 1e-7  # of a row's squares; a direction of the dense features with less is dropped


class Features:
    """An intercept, the dense blocks along their principal axes, and then the sparse blocks.

    All are centred, the sparse ones only in products. Each block has the same share of a row's
    squares, which add up to about 1.
    """

    def __init__(self, table: Targets, blocks: list[Matrix]) -> None:
        self.rows, self.starts = table.cells[0], np.cumsum([0, *map(len, table.rows)])
        self.blocks, n_rows = blocks, len(table.study)
        self.centers = [block.mean(axis=0) for block in blocks]
        sizes = [squared_norms(b).mean() - c @ c for b, c in zip(blocks, self.centers, strict=True)]
        count = sum(size > FAINTEST for size in sizes)
        self.scales = [(count * size) ** -0.5 if size > FAINTEST else 0.0 for size in sizes]
        each = list(zip(blocks, self.centers, self.scales, strict=True))
        dense = [(block - center) * s for block, center, s in each if not is_sparse(block)]
        left, values, right = np.linalg.svd(np.hstack(dense), full_matrices=False)
        kept = values**2 > FAINTEST * n_rows
        self.axes = right[kept]
        self.dense = np.ones((n_rows, 1 + len(self.axes)))
        self.dense[:, 1:] = left[:, kept] * values[kept]
        others = [block * s for block, _, s in each if is_sparse(block)]
        whole = sparse.hstack([sparse.csr_array((n_rows, 0)), *others], "csr")
        most = MOST_WEIGHTS // (len(table) * (len(table.splits) + 1))
        order = np.argsort(-np.bincount(whole.indices, minlength=whole.shape[1]), kind="stable")
        self.is_used = np.argsort(order) < most
        self.sparse = whole[:, self.is_used]
        self.center = self.sparse.mean(axis=0)
        spread = (self.sparse * self.sparse).mean(axis=0) - self.center**2
        self.mean_squares = np.concatenate([[1.0], values[kept] ** 2 / n_rows, spread.clip(min=0)])

    def sums(self, values: Floats) -> Floats:
        """Of each target's cells' features, times these (n_cells, k): (k, n_targets, width)."""
        X, cut = self.sparse, self.dense.shape[1]
        out = np.zeros((len(self.starts) - 1, len(self.mean_squares), values.shape[1]))
        for own, (first, last) in zip(out, pairwise(self.starts), strict=True):
            own[:cut] = self.dense.take(self.rows[first:last], axis=0).T @ values[first:last]
        if X.nnz:
            values = np.ascontiguousarray(values)
            _add_sums(X.data, X.indices, X.indptr, self.rows, self.starts, values, out, cut)
            out[:, cut:] -= self.center[:, None] * out[:, :1]
        return np.ascontiguousarray(out.transpose(2, 0, 1))

    def products(self, weights: Floats) -> Floats:
        """The adjoint of `sums`."""
        X, cut, out = self.sparse, self.dense.shape[1], np.empty((len(self.rows), len(weights)))
        shift, weights = weights[..., cut:] @ self.center, weights.transpose(1, 2, 0).copy()
        weights[:, 0] -= shift.T
        for own, (first, last) in zip(weights, pairwise(self.starts), strict=True):
            out[first:last] = self.dense.take(self.rows[first:last], axis=0) @ own[:cut]
        if X.nnz:
            _add_products(X.data, X.indices, X.indptr, self.rows, self.starts, weights, out, cut)
        return out

    def predictions(self, rows: slice, weights: Floats) -> Floats:
        """Of every target in these rows, up to a constant for each."""
        cut = self.dense.shape[1]
        return self.dense[rows] @ weights[:, :cut].T + self.sparse[rows] @ weights[:, cut:].T

    def by_block(self, weights: Floats) -> tuple[float, list[Floats]]:
        """One target's weights as an intercept, and as weights on the blocks that were given."""
        cut = self.dense.shape[1]
        left, found = [weights[1:cut] @ self.axes, np.zeros(len(self.is_used))], []
        left[1][self.is_used] = weights[cut:]
        for block, scale in zip(self.blocks, self.scales, strict=True):
            own, left[is_sparse(block)] = np.split(left[is_sparse(block)], [block.shape[1]])
            found.append(scale * own)
        return weights[0] - sum(map(np.dot, found, self.centers)), found


@jit
def _add_sums(
    data: Floats, columns: Array, ends: Array, rows: Array, starts: Array, values: Floats,
    out: Floats, cut: int,
) -> None:  # fmt: skip
    for target in range(len(starts) - 1):
        sums = out[target, cut:]
        for cell in range(starts[target], starts[target + 1]):
            first, last = np.uint64(ends[rows[cell]]), np.uint64(ends[rows[cell] + 1])
            for k in range(values.shape[1]):
                value = values[cell, k]
                for entry in range(first, last):
                    sums[np.uint64(columns[entry]), k] += data[entry] * value


@jit
def _add_products(
    data: Floats, columns: Array, ends: Array, rows: Array, starts: Array, weights: Floats,
    out: Floats, cut: int,
) -> None:  # fmt: skip
    for target in range(len(starts) - 1):
        own = weights[target, cut:]
        for cell in range(starts[target], starts[target + 1]):
            first, last = np.uint64(ends[rows[cell]]), np.uint64(ends[rows[cell] + 1])
            for k in range(out.shape[1]):
                total = 0.0
                for entry in range(first, last):
                    total += data[entry] * own[np.uint64(columns[entry]), k]
                out[cell, k] += total
