"""The Rademacher complexity of the trace-norm ball, by simulation with a safety margin.

Row t of the sign matrix D is the sum over task t of ``sign * a_ti x_ti / s_t``. Every norm here
comes from a dense eigensolver: an iterative one errs low, which would void the bounds.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import sparse

from manyfit._methods.numerics.linalg import by_size
from manyfit._model.matrices import Matrix, as_dense
from manyfit._typing import Array
from manyfit.bounds._trace_norm import effective_rows

DRAWS = 64
FLOPS = 2**36  # beyond this many, fewer signs are drawn; even one draw is valid
CELLS = 2**24  # of temporary storage


@dataclass(frozen=True)
class Sizes:
    """The weights of rows that are sorted by task, when all tasks count alike."""

    counts: Array

    @cached_property
    def starts(self) -> Array:
        return np.append(0, np.cumsum(self.counts))

    @cached_property
    def weight(self) -> Array:
        """a_ti."""
        return np.repeat(1 / (len(self.counts) * self.counts), self.counts)

    @cached_property
    def task_scale(self) -> Array:
        """s_t."""
        return np.sqrt(self.counts.mean() / self.counts)

    @cached_property
    def sign_weight(self) -> Array:
        """a_ti / s_t."""
        return self.weight / np.repeat(self.task_scale, self.counts)

    @property
    def n_effective(self) -> float:
        return float(effective_rows(self.counts))

    def task_sums(self, factors: Array, X: Matrix) -> Matrix:
        """For each task, the sum of its rows of X times their factors."""
        return sparse.csr_array((factors, np.arange(len(factors)), self.starts)) @ X

    def radius(self, coef: Array) -> float:
        """The least B with ``|S coef|_tr <= B sqrt(T)``."""
        values = np.linalg.svd(coef * self.task_scale[:, None], compute_uv=False)
        return float(values.sum() / np.sqrt(len(coef)))


@dataclass(frozen=True)
class SignNorms:
    """Draws of the largest singular value of D."""

    draws: Array
    sensitivity: float  # at least its Lipschitz constant as a function of the signs

    def margin(self, delta: float) -> float:
        """The expectation exceeds the draws' mean by more than this with probability <= delta."""
        return float(self.sensitivity * np.sqrt(-8 * np.log(delta) / len(self.draws)))

    def upper(self, delta: float) -> float:
        return float(self.draws.mean()) + self.margin(delta)


def squared_norm(matrix: Matrix) -> Array:
    """The square of the largest singular value, of a sparse matrix or of each in a stack."""
    other = matrix.T if sparse.issparse(matrix) else matrix.swapaxes(-1, -2)
    gram = matrix @ other if matrix.shape[-2] < matrix.shape[-1] else other @ matrix
    values = np.linalg.eigvalsh(as_dense(gram))
    return values.max(axis=-1, initial=0.0)


def task_squared_norms(X: Matrix, sizes: Sizes) -> Array:
    """`squared_norm` of each task's rows."""
    if sparse.issparse(X):
        return np.array([squared_norm(X[first:last]) for first, last in pairwise(sizes.starts)])
    out = np.empty(len(sizes.counts))
    for tasks, rows in by_size(sizes.starts):
        out[tasks] = squared_norm(X[rows])
    return out


def feature_sign_norms(
    X: Matrix, sizes: Sizes, rng: np.random.Generator, n_draws: int | None = None
) -> SignNorms:
    small, large = sorted((len(sizes.counts), X.shape[1]))
    n_draws = n_draws or int(np.clip(FLOPS // (small**2 * large + 1), 1, DRAWS))
    signed = (sizes.sign_weight * _signs(rng, X.shape[0]) for _ in range(n_draws))
    squares = [squared_norm(sizes.task_sums(factors, X)) for factors in signed]
    blocks = np.sqrt(task_squared_norms(X, sizes)) * sizes.sign_weight[sizes.starts[:-1]]
    return SignNorms(np.sqrt(squares), blocks.max())


def kernel_sign_norms(
    gram: Callable[[slice], Array], sizes: Sizes, rng: np.random.Generator
) -> tuple[SignNorms, Array]:
    """The same in a kernel's space, and k(x, x). `gram` pairs all rows with a slice of them."""
    n_tasks, n_rows = len(sizes.counts), len(sizes.weight)
    n_draws = int(np.clip(CELLS // n_tasks**2, 1, DRAWS))
    signed = sizes.sign_weight[:, None] * _signs(rng, (n_rows, n_draws))
    products = np.zeros((n_tasks, n_tasks, n_draws))  # D D' for each draw
    block_squares, diagonal = np.zeros(n_tasks), np.empty(n_rows)
    step = max(1, CELLS // 16 // n_rows)
    for task, (first, last) in enumerate(pairwise(sizes.starts)):
        sums = np.zeros_like(signed)
        for start in range(first, last, step):
            rows = slice(start, min(start + step, last))
            values = gram(rows)
            sums += values @ signed[rows]
            block_squares[task] += (values[first:last] ** 2).sum()
            diagonal[rows] = values[rows].diagonal()
        products[task] = np.add.reduceat(sums * signed, sizes.starts[:-1])
    squares = np.linalg.eigvalsh(products.T).max(axis=-1, initial=0.0)
    # A block's Frobenius norm is at least its largest eigenvalue, and needs no storage.
    blocks = block_squares**0.25 * sizes.sign_weight[sizes.starts[:-1]]
    return SignNorms(np.sqrt(squares), blocks.max()), diagonal


def _signs(rng: np.random.Generator, shape: int | tuple[int, int]) -> Array:
    return 2 * rng.integers(2, size=shape, dtype=np.int8) - 1
