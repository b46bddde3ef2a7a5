"""The top of a sparse matrix's spectrum, by a block Davidson iteration from a warm start.

At a trace-norm optimum the residuals have as many equal top singular values as the fit has rank.
ARPACK resolves such a cluster one vector at a time, and cannot start from a known subspace.
"""

import numpy as np
from scipy import sparse

from manyfit._typing import Array


def orthonormal(vectors: Array, against: Array) -> Array:
    """A basis of what `vectors` add to the orthonormal columns of `against`."""
    lengths = np.linalg.norm(vectors, axis=0)
    vectors = vectors[:, lengths > 0] / lengths[lengths > 0]
    for _ in range(2):  # the second pass removes what rounding left
        vectors = vectors - against @ (against.T @ vectors)
        values, rotation = np.linalg.eigh(vectors.T @ vectors)
        kept = values > 1e-12
        vectors = vectors @ (rotation[:, kept] / np.sqrt(values[kept]))
    return vectors


class Davidson:
    """Approximate right singular vectors of `matrix`, orthogonal to the columns of `outside`.

    `squares` are the squared singular values, from below and largest first; within `errors` of
    each lies a true one.
    """

    def __init__(self, matrix: sparse.csr_array, start: Array, outside: Array) -> None:
        self.matrix, self.outside = matrix, outside
        self.basis = self.images = np.empty((len(start), 0))
        self.width = start.shape[1]
        self._extend(start)

    @property
    def vectors(self) -> Array:
        return self.basis[:, : self.width]

    def improve(self, chosen: Array | slice = slice(None)) -> bool:
        """Take one step for the chosen vectors. False if there is nowhere left to search."""
        return self._extend(self.residuals[:, chosen])

    def _extend(self, vectors: Array) -> bool:
        new = orthonormal(vectors, np.hstack([self.outside, self.basis]))
        images = self.matrix.T @ (self.matrix @ new)
        images -= self.outside @ (self.outside.T @ images)
        basis, images = np.hstack([self.basis, new]), np.hstack([self.images, images])
        squares, rotation = np.linalg.eigh(basis.T @ images)
        rotation = rotation[:, ::-1][:, : 2 * self.width + 24]
        self.basis, self.images = basis @ rotation, images @ rotation
        self.squares = np.maximum(squares[::-1][: self.width], 0.0)
        self.residuals = self.images[:, : self.width] - self.vectors * self.squares
        self.errors = np.linalg.norm(self.residuals, axis=0)
        return bool(new.size)


def operator_norm(matrix: sparse.csr_array, start: Array, accuracy: float) -> float:
    """The largest singular value, from above, to a relative `accuracy`.

    `start` should span the top cluster and a few vectors more.
    """
    search = Davidson(matrix, start, start[:, :0])
    for _ in range(300):
        top = search.squares[0]
        # A vector far below the top has settled once it can hold only a trace of anything above.
        unsettled = search.errors > accuracy * top + 0.05 * (top - search.squares)
        if not (unsettled.any() and search.improve(unsettled)):
            break
    return float(np.sqrt((search.squares + search.errors).max()))


def excess_over_noise(counts: sparse.csr_array, y: Array, seed: int) -> float:
    """The top singular value of these cells, over the largest that they have with random signs.

    Wild cells, and rows and columns with many, are damped first, or they would decide both.
    """
    random, values = np.random.default_rng(seed), y * np.sqrt(counts.data)
    limit = 2 * np.abs(values).mean()
    matrix = sparse.csr_array(
        (values.clip(-limit, limit), counts.indices, counts.indptr), counts.shape
    )
    rows, columns = np.diff(counts.indptr), np.bincount(counts.indices, minlength=counts.shape[1])
    matrix.data /= np.sqrt(
        (rows + rows.mean()).repeat(rows) * (columns + columns.mean())[counts.indices]
    )
    start, tops = random.standard_normal((len(columns), 2)), []
    for _ in range(4 if len(y) < 20_000 else 2):
        search = Davidson(matrix, start, start[:, :0])
        for _ in range(8):
            search.improve()
        tops.append(np.sqrt(search.squares[0]))
        matrix.data *= random.choice([-1.0, 1.0], len(y))
    return float(tops[0] / (max(tops[1:]) or np.inf))
