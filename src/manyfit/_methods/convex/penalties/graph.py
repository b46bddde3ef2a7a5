"""A quadratic penalty on the differences between neighbouring tasks."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

from manyfit._methods.convex.penalties.base import Conjugate, Penalty
from manyfit._methods.rows.gradients import Gradients
from manyfit._typing import Array, Ints


class GraphPenalty(Penalty):
    """tr(V' Q V) / 2 with the sparse matrix Q = strength * laplacian + ridge * I."""

    def __init__(self, laplacian: sparse.csr_array, strength: float, ridge: float) -> None:
        self.identity = sparse.eye_array(laplacian.shape[0], format="csr")
        self.matrix = strength * laplacian + ridge * self.identity
        self.ridge = ridge
        self.components = connected_components(laplacian, directed=False)[1]
        self._prox: tuple[float, Callable[[Array], Array]] | None = None

    def value(self, coef: Array) -> float:
        return float(np.vdot(coef, self.matrix @ coef)) / 2

    def prox(self, coef: Array, step: float) -> Array:
        if self._prox is None or self._prox[0] != step:
            self._prox = step, _factor(self.identity + step * self.matrix)
        return self._prox[1](coef)

    def conjugate(self, gradients: Gradients) -> Conjugate:
        values = gradients.dense()
        return Conjugate(quadratic=float(np.vdot(values, self._inverse(values))) / 2)

    @property
    def free_sets(self) -> Array | None:
        return self.components if self.ridge == 0 else None

    def fill(self, coef: Array, empty: Array) -> Array:
        reached = np.isin(self.components, self.components[~empty])
        coef, index = np.where(empty[:, None], 0.0, coef), np.flatnonzero(empty & reached)
        if len(index):
            rows = self.matrix[index]
            coef[index] = _factor(rows[:, index])(-(rows @ coef))
        return coef

    @cached_property
    def _inverse(self) -> Callable[[Array], Array]:
        if self.ridge > 0:
            return _factor(self.matrix)
        # Gradients sum to 0 on each component, so tying one of its tasks to 0 changes nothing.
        ties = np.zeros(len(self.components))
        ties[np.unique(self.components, return_index=True)[1]] = self.matrix.max() or 1.0
        return _factor(self.matrix + sparse.diags_array(ties))


def laplacian_of(adjacency: sparse.csr_array) -> sparse.csr_array:
    return sparse.diags_array(adjacency.sum(axis=1), format="csr") - adjacency


def chain(sequences: Ints) -> sparse.csr_array:
    """The Laplacian of the graph that joins each task to the next in its row of `sequences`."""
    ends = sequences[:, :-1].ravel(), sequences[:, 1:].ravel()
    links = sparse.csr_array((np.ones(len(ends[0])), ends), (sequences.size, sequences.size))
    return laplacian_of(links + links.T)


def _factor(matrix: sparse.csr_array) -> Callable[[Array], Array]:
    options = {"SymmetricMode": True}
    return splu(matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options=options).solve
