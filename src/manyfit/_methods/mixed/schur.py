"""The effects of the smaller groupings, once those of the largest are eliminated.

Their precision is S = K - E' E, with K and E sparse. It is scaled so that each level's own block is
the identity, which is also the preconditioner.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_solve, cholesky, lapack
from scipy.sparse import csr_array

from manyfit._methods.mixed.kernels import SMALL, pieces
from manyfit._methods.mixed.sparse_kernels import LINE, gram_product, less_gram, sample_product
from manyfit._methods.numerics.conjugate_gradients import conjugate_gradients
from manyfit._typing import Floats, Ints

LANCZOS_STEPS, LANCZOS_TOL = 24, 0.02  # at most; until the log determinant moves by no more
PROBE_CELLS = 2**18  # past this many, the probes' errors average out over the levels

Entries = Callable[[Ints, Ints], Floats]  # of a matrix, at these rows and columns


@dataclass(frozen=True)
class Effort:
    dense: int  # the most effects that get a dense factor
    probes: int  # past that: the vectors from which the inverse is estimated
    singles: int  # the most effects of a grouping that get a probe each
    rtol: float  # of conjugate gradients; the probes, being noisy anyway, get about its root


@dataclass(frozen=True)
class Inverse:
    """What is needed of the inverse of S, less the identity."""

    own: Entries  # S^-1 - I, within one level
    cross: Entries  # the same between groupings
    coupled: Entries  # E (S^-1 - I)
    outer: Entries | None = None  # E (S^-1 - I) E', where that is better not taken from `coupled`


class DenseSchur:
    def __init__(self, K: csr_array, E: csr_array) -> None:
        self.E = E
        self.factor = cholesky(less_gram(K, E), lower=True, overwrite_a=True, check_finite=False)

    def solve(self, side: Floats) -> tuple[Floats, Floats]:
        """S^-1 side, and side' S^-1 side."""
        solution = cho_solve((self.factor, True), side, check_finite=False)
        return solution, side.T @ solution

    def log_determinant(self) -> float:
        return 2 * float(np.log(self.factor.diagonal()).sum())

    def inverse(self) -> Inverse:
        lower = lapack.dpotri(self.factor, lower=True)[0]
        matrix = np.ascontiguousarray(lower + lower.T)
        np.fill_diagonal(matrix, lower.diagonal() - 1)
        starts, places = self.E.indptr.astype(np.int64), self.E.indices.astype(np.int64)

        def coupled(rows: Ints, columns: Ints) -> Floats:
            if self.E.shape[0] * len(matrix) <= 4 * SMALL:
                return (self.E @ matrix)[rows, columns]
            out = np.empty(len(rows))
            sample_product(starts, places, self.E.data, matrix, rows, columns, out)
            return out

        def entries(rows: Ints, columns: Ints) -> Floats:
            return matrix[rows, columns]

        return Inverse(entries, entries, coupled)


class IterativeSchur:
    """Conjugate gradients, and estimates from fixed probes z of random signs.

    With S = I - A, the inverse is I + A + A S^-1 A. Only what is not known exactly is estimated:
    A has no entries within a level, so there the noise is of the second order in A. It would not
    average out over a grouping of few levels, so each of those effects has a probe to itself.
    """

    def __init__(self, K: csr_array, E: csr_array, sizes: Ints, effort: Effort) -> None:
        self.K, self.E, self.effort = K, E, effort
        self.is_single = np.repeat(sizes <= effort.singles, sizes)

    def multiply(self, columns: Floats) -> Floats:
        return self.K @ columns - gram_product(self.E, columns)

    def solve(self, side: Floats) -> tuple[Floats, Floats]:
        """S^-1 side, and side' S^-1 side in a form that never errs upwards."""
        solution = self._solve(side, self.effort.rtol)
        return solution, side.T @ solution + solution.T @ (side - self.multiply(solution))

    def _solve(self, side: Floats, rtol: float) -> Floats:
        solution, status = conjugate_gradients(
            self.multiply, side, rtol=rtol, method="the solve for crossed effects"
        )
        status.note()
        return solution

    def _probes(self) -> Floats:
        """Z with E[Z Z'] = I."""
        size, single = len(self.is_single), np.flatnonzero(self.is_single)
        count = min(self.effort.probes, LINE * max(2, PROBE_CELLS // (size * LINE)))
        probes = np.zeros((size, count + len(single)))
        probes[:, :count] = np.random.default_rng(0).choice([-1, 1], (size, count)) / np.sqrt(count)
        probes[single] = np.eye(len(single), probes.shape[1], count)
        return probes

    def log_determinant(self) -> float:
        """By Lanczos quadrature of log S - (S - I), whose second term has no trace."""
        probes = self._probes()
        count, lengths = probes.shape[1], np.linalg.norm(probes, axis=0)
        vector, previous, below = probes / np.maximum(lengths, 1e-8), 0.0, np.zeros(count)
        tridiagonal, total = np.zeros((count, LANCZOS_STEPS, LANCZOS_STEPS)), np.inf
        for k in range(LANCZOS_STEPS):
            image = self.multiply(vector) - below * previous
            tridiagonal[:, k, k - 1] = below
            tridiagonal[:, k, k] = np.einsum("ij,ij->j", image, vector)
            nodes, vectors = np.linalg.eigh(tridiagonal[:, : k + 1, : k + 1])
            heights = np.log(np.maximum(nodes, 1e-12)) - nodes + 1
            last, total = total, float(lengths**2 @ (vectors[:, 0] ** 2 * heights).sum(axis=1))
            if abs(total - last) <= LANCZOS_TOL:
                break
            image -= tridiagonal[:, k, k] * vector
            below = np.sqrt(np.einsum("ij,ij->j", image, image))
            previous, vector = vector, image / np.where(below > 1e-8, below, np.inf)
        return total

    def inverse(self) -> Inverse:
        probes = self._probes()
        coupling = probes - self.multiply(probes)
        excess = self._solve(coupling, np.sqrt(self.effort.rtol) / 3)  # (S^-1 - I) z
        lifted = self.E @ excess
        return Inverse(
            own=_low_rank(excess, np.where(self.is_single[:, None], probes, coupling)),
            cross=_low_rank(excess, probes),
            coupled=_low_rank(lifted, probes),
            outer=_low_rank(lifted, self.E @ probes),
        )


def _low_rank(left: Floats, right: Floats) -> Entries:
    def entries(rows: Ints, columns: Ints) -> Floats:
        return np.concatenate(
            [
                np.einsum("ij,ij->i", left.take(rows[k], 0), right.take(columns[k], 0))
                for k in pieces(len(rows))
            ]
        )

    return entries
