"""A partly observed matrix stored by rows, and the ridge regression of each row."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import sparse

from manyfit._completion.entries import Entries
from manyfit._data.compiled import jit
from manyfit._data.ridge import cholesky, cholesky_solve
from manyfit._threads import parallel_map
from manyfit._typing import Array

BLOCK_ENTRIES = 20_000  # the least that is worth handing to a thread
MAX_BLOCKS = 64


@dataclass(frozen=True)
class Observed:
    """One entry for each observed cell, holding the mean of its observations."""

    counts: sparse.csr_array
    y: Array  # in the order of counts.data
    scatter: float = 0.0  # the sum of squares of repeated observations about their cells' means

    @classmethod
    def gather(cls, entries: Entries) -> "Observed":
        """The result does not depend on the order of the entries."""
        index = np.int32 if max(len(entries), *entries.shape) < 2**31 else np.int64
        cells = tuple(column.astype(index) for column in entries.cells.T)
        # One complex matrix sorts and sums the counts and the values together.
        both = sparse.csr_array((entries.count * (1 + 1j * entries.y), cells), entries.shape)
        count = both.data.real.copy()
        y = both.data.imag / count
        scatter = 0.0
        if len(y) < len(entries):
            sums = both[cells]
            scatter = float(entries.count @ (entries.y - sums.imag / sums.real) ** 2)
        return cls(sparse.csr_array((count, both.indices, both.indptr), both.shape), y, scatter)

    def __len__(self) -> int:
        return len(self.y)

    @property
    def shape(self) -> tuple[int, int]:
        return self.counts.shape

    @property
    def count(self) -> Array:
        return self.counts.data

    @cached_property
    def totals(self) -> tuple[Array, Array]:
        """The number of observations in each row, and in each column."""
        return self.counts.sum(axis=1), self.counts.sum(axis=0)

    @cached_property
    def transposed(self) -> "Observed":
        return Observed(self.counts.T.tocsr(), self.matrix(self.y).T.tocsr().data, self.scatter)

    def matrix(self, values: Array) -> sparse.csr_array:
        """The sparse matrix with these values in the observed cells."""
        return sparse.csr_array((values, self.counts.indices, self.counts.indptr), self.shape)

    def entries(self) -> Entries:
        rows = np.repeat(np.arange(self.shape[0]), np.diff(self.counts.indptr))
        return Entries(np.array([rows, self.counts.indices]).T, self.y, self.count, self.shape)

    def subset(self, kept: Array) -> "Observed":
        """The entries that a mask marks, in a matrix of the same shape."""
        starts = np.append(0, np.cumsum(kept))[self.counts.indptr].astype(self.counts.indptr.dtype)
        parts = (self.count[kept], self.counts.indices[kept], starts)
        return Observed(sparse.csr_array(parts, self.shape), self.y[kept])


def solve_rows(observed: Observed, design: Array, base: Array, ridge: Array) -> tuple[Array, Array]:
    """For each row i, minimise over its code a

        sum_j count_ij (y_ij - base_j - <a, design_j>)^2 + sum_k ridge_ik a_k^2.

    Returns the codes, (n_rows, width), and each entry's residual.
    """
    starts, columns = observed.counts.indptr, observed.counts.indices
    codes, residual = np.zeros(ridge.shape), observed.y - base[columns]
    if not design.shape[1]:
        return codes, residual
    design, ridge = np.ascontiguousarray(design), np.ascontiguousarray(ridge)
    n_blocks = min(len(observed) // BLOCK_ENTRIES + 1, MAX_BLOCKS)
    cuts = np.searchsorted(starts, np.linspace(0, len(observed), n_blocks + 1))

    def solve(rows: tuple[int, int]) -> None:
        first, last = rows
        _solve_rows(
            starts[first : last + 1], columns, observed.count, design, ridge[first:last],
            codes[first:last], residual,
        )  # fmt: skip

    parallel_map(solve, pairwise(np.unique(cuts)))
    return codes, residual


@jit
def _solve_rows(
    starts: Array, columns: Array, count: Array, design: Array, ridge: Array, codes: Array,
    residual: Array,
) -> None:  # fmt: skip
    """`residual` comes in as the targets, and `codes` as zeros."""
    width, longest = design.shape[1], 0
    for row in range(len(codes)):
        longest = max(longest, starts[row + 1] - starts[row])
    work, gram = np.empty((longest, width + 1)), np.empty((width + 1, width + 1))
    for row in range(len(codes)):
        first, size = starts[row], starts[row + 1] - starts[row]
        for i in range(size):
            root, column = np.sqrt(count[first + i]), columns[first + i]
            for k in range(width):
                work[i, k] = root * design[column, k]
            work[i, width] = root * residual[first + i]
        if size >= width:
            np.dot(work[:size].T, work[:size], gram)
            for k in range(width):
                gram[k, k] += ridge[row, k]
            cholesky(gram, width)
            cholesky_solve(gram, width, gram, width)
            for k in range(width):
                codes[row, k] = gram[width, k]
        elif size:
            _solve_short_row(work[:size], ridge[row], gram, codes[row])
        for i in range(size):
            column, fitted = columns[first + i], 0.0
            for k in range(width):
                fitted += design[column, k] * codes[row, k]
            residual[first + i] -= fitted


@jit
def _solve_short_row(work: Array, ridge: Array, spare: Array, code: Array) -> None:
    """Through a system of one equation an entry, for a row with fewer entries than unknowns."""
    size, width = len(work), len(code)
    scale = spare[1]
    for k in range(width):
        scale[k] = 1 / np.sqrt(ridge[k])
    for i in range(size):
        spare[0, i], work[i, width] = work[i, width], 0.0
        for k in range(width):
            work[i, k] *= scale[k]
    gram = np.dot(work, work.T)
    for i in range(size):
        gram[i, i] += 1.0
    cholesky(gram, size)
    cholesky_solve(gram, size, spare, 0)
    for i in range(size):
        dual = spare[0, i]
        for k in range(width):
            code[k] += dual * work[i, k]
    for k in range(width):
        code[k] *= scale[k]
