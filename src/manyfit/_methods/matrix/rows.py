"""A partly observed matrix stored by rows, and the ridge regression of each row."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import sparse

from manyfit._methods.matrix.entries import Entries
from manyfit._methods.numerics.compiled import fetch_ahead, jit
from manyfit._methods.rows.ridge import cholesky, cholesky_solve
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
            has_repeats = np.bincount(cells[0], minlength=both.shape[0]) > np.diff(both.indptr)
            some = entries.subset(has_repeats[cells[0]])
            sums = both[tuple(some.cells.T)]
            scatter = float(some.count @ (some.y - sums.imag / sums.real) ** 2)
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
    codes, residual = np.zeros(ridge.shape), np.empty(len(observed))
    if not design.shape[1]:
        return codes, observed.y - base[columns]
    table, ridge = np.empty((len(design), design.shape[1] + 1)), np.ascontiguousarray(ridge)
    table[:, :-1], table[:, -1] = design, base

    def solve(first: int, last: int) -> None:
        _solve_rows(
            starts[first : last + 1], columns, observed.count, observed.y, table,
            ridge[first:last], codes[first:last], residual,
        )  # fmt: skip

    _share_rows(solve, starts)
    return codes, residual


def product(matrix: sparse.csr_array, table: Array) -> Array:
    """`matrix @ table`, on threads."""
    table, out = np.ascontiguousarray(table), np.zeros((matrix.shape[0], table.shape[1]))

    def multiply(first: int, last: int) -> None:
        starts = matrix.indptr[first : last + 1]
        _add_product(starts, matrix.indices, matrix.data, table, out[first:last])

    _share_rows(multiply, matrix.indptr)
    return out


def _share_rows(function: Callable[[int, int], None], starts: Array) -> None:
    """Call `function(first, last)` on runs of rows that hold about as many entries each."""
    n_blocks = min(starts[-1] // BLOCK_ENTRIES + 1, MAX_BLOCKS)
    cuts = np.searchsorted(starts, np.linspace(0, starts[-1], n_blocks + 1))
    parallel_map(lambda rows: function(*rows), pairwise(np.unique(cuts)))


@jit
def _add_product(starts: Array, columns: Array, values: Array, table: Array, out: Array) -> None:
    for row in range(len(out)):
        entry, last = starts[row], starts[row + 1]
        while entry < last:  # four entries at a time, so that each sum is loaded less often
            e1, e2, e3 = (
                min(entry + 1, last - 1),
                min(entry + 2, last - 1),
                min(entry + 3, last - 1),
            )
            a, b = values[entry], values[e1] * (entry + 1 < last)
            c, d = values[e2] * (entry + 2 < last), values[e3] * (entry + 3 < last)
            i0, i1, i2, i3 = columns[entry], columns[e1], columns[e2], columns[e3]
            for ahead in range(4):
                fetch_ahead(table, columns, entry + ahead)
            for k in range(table.shape[1]):
                out[row, k] += (
                    a * table[i0, k] + b * table[i1, k] + c * table[i2, k] + d * table[i3, k]
                )
            entry += 4


@jit
def _solve_rows(
    starts: Array, columns: Array, count: Array, y: Array, table: Array, ridge: Array,
    codes: Array, residual: Array,
) -> None:  # fmt: skip
    """`table` is the design with the base beside it, and `codes` comes in as zeros."""
    width, longest = table.shape[1] - 1, 0
    for row in range(len(codes)):
        longest = max(longest, starts[row + 1] - starts[row])
    work, gram = np.empty((longest, width + 1)), np.empty((width + 1, width + 1))
    roots, weights, errors = np.empty(longest), np.ones(width + 1), np.empty(longest)
    for row in range(len(codes)):
        first, size = starts[row], starts[row + 1] - starts[row]
        if not size:
            continue
        own, own_y, own_count = columns[first:], y[first:], count[first:]
        for i in range(size):
            roots[i] = np.sqrt(own_count[i])
        for i in range(size):
            fetch_ahead(table, own, i)
            root, column = roots[i], np.uintp(own[i])  # unsigned, so never checked for a sign
            for k in range(width):
                work[i, k] = root * table[column, k]
            work[i, width] = root * (own_y[i] - table[column, width])
        if size >= width:
            np.dot(work[:size].T, work[:size], gram)
            for k in range(width):
                gram[k, k] += ridge[row, k]
            cholesky(gram, width)
            cholesky_solve(gram, width, gram, width)
            for k in range(width):
                codes[row, k] = gram[width, k]
        else:
            _solve_short_row(work[:size].copy(), ridge[row], gram, codes[row])
        for k in range(width):
            weights[k] = -codes[row, k]
        np.dot(work[:size], weights, errors[:size])
        own_residual = residual[first:]
        for i in range(size):
            own_residual[i] = errors[i] / roots[i]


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
