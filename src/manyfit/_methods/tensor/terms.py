"""The squared error on a tensor's observed cells, with offsets, as a term for both solvers.

    sum weight (y - mean - offsets - W)^2 / 2  +  sum ridge offsets^2 / 2

The offsets are fitted together with W. Taking them out first would raise the rank of what is left.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from manyfit._methods.convex.penalties.base import Conjugate
from manyfit._methods.matrix.entries import Entries
from manyfit._methods.matrix.offsets import Offsets
from manyfit._methods.tensor.factored import Factored
from manyfit._typing import Array

POWER_STEPS, SPARE_DIRECTIONS = 8, 5


@dataclass(frozen=True)
class Cells:
    """The smooth term of `factored` as it stands. `consensus` needs them distinct and sorted."""

    cells: Array
    y: Array  # less `base.mean`
    weight: Array  # of all cells they sum to 1; a fold keeps its own
    shape: tuple[int, ...]
    base: Offsets  # the best offsets without W
    ridge: Array  # on the mean, then each mode's offsets; empty if none of them is fitted

    @classmethod
    def merge(cls, entries: Entries, base: Offsets | None) -> "Cells":
        """Repeats become their mean, which changes the objective by a constant."""
        cells, cell = np.unique(entries.cells, axis=0, return_inverse=True)
        count, ridge = np.bincount(cell.ravel(), entries.count), np.empty(0)
        if base is not None:
            ridge = np.repeat([0.0, *base.shrinkage], [1, *entries.shape]) / count.sum()
        base = base or Offsets.zero(entries.shape)
        y = np.bincount(cell.ravel(), entries.count * (entries.y - base.mean)) / count
        return cls(np.ascontiguousarray(cells), y, count / count.sum(), entries.shape, base, ridge)

    def errors(self, model: Any) -> Array:
        return model.predict(self.cells) - self.base.mean - self.y

    def subset(self, rows: Array) -> Self:
        return replace(self, cells=self.cells[rows], y=self.y[rows], weight=self.weight[rows])

    @property
    def first_offsets(self) -> Array:
        """`base` as a vector like `ridge`."""
        return np.concatenate([[0.0], *self.base.effects])[: len(self.ridge)]

    def offsets(self, vector: Array) -> Offsets:
        """The inverse of `first_offsets`."""
        if not len(vector):
            return self.base
        effects = np.split(vector[1:], np.cumsum(self.shape[:-1]))
        return replace(self.base, mean=float(self.base.mean + vector[0]), effects=effects)

    @cached_property
    def design(self) -> sparse.csr_array:
        """Takes the vector of offsets to the cells."""
        n_cells, width = len(self.y), len(self.shape) + 1
        if not len(self.ridge):
            return sparse.csr_array((n_cells, 0))
        starts = np.cumsum([1, *self.shape[:-1]])
        columns = np.column_stack([np.zeros(n_cells, int), self.cells + starts]).ravel()
        parts = (np.ones(len(columns)), columns, np.arange(n_cells + 1) * width)
        return sparse.csr_array(parts, (n_cells, len(self.ridge)))

    @cached_property
    def _design_transposed(self) -> sparse.csr_array:
        return sparse.csr_array(self.design.T)

    @cached_property
    def curvature(self) -> float:
        return float(self.weight.sum()) / math.prod(self.shape)

    @cached_property
    def floor(self) -> float:
        return 1e-7 * float(self.weight @ self.y**2) / 2 + 1e-300

    @cached_property
    def masses(self) -> list[Array]:
        shares = self.weight / self.weight.sum() ** (1 - 1 / len(self.shape))
        return [np.bincount(self.cells[:, m], shares, size) for m, size in enumerate(self.shape)]

    @cached_property
    def other_curvatures(self) -> Array:
        return self._design_transposed.power(2) @ self.weight + self.ridge

    def value(self, residual: Array, offsets: Array) -> float:
        return float(self.weight @ residual**2 + self.ridge @ offsets**2) / 2

    def evaluate(self, tensor: Factored, others: Array) -> tuple[float, list[Array], Array]:
        residual, gradients = tensor.misfit(self.cells, self.y - self.design @ others, self.weight)
        rest = self._design_transposed @ (self.weight * residual) + self.ridge * others
        return self.value(residual, others), gradients, rest

    def directions(
        self, tensor: Factored, others: Array, counts: Sequence[int], rng: np.random.Generator
    ) -> list[Array]:
        gradient = self.weight * (tensor.at(self.cells) + self.design @ others - self.y)
        gradient /= np.abs(gradient).max() or 1.0
        return [
            _leading(sparse.csr_array((gradient, (self.cells[:, mode], fibre))), size, count, rng)
            for mode, (fibre, size, count) in enumerate(
                zip(self._fibres, self.shape, counts, strict=True)
            )
        ]

    @cached_property
    def _fibres(self) -> list[Array]:
        """For each mode, each cell's column in the unfolding without its empty columns."""
        found = []
        for mode in range(len(self.shape)):
            key = np.zeros(len(self.y), int)
            for other in np.delete(np.arange(len(self.shape)), mode):
                key = np.unique(
                    key * self.shape[other] + self.cells[:, other], return_inverse=True
                )[1]
            found.append(key)
        return found


def _leading(matrix: Any, size: int, count: int, rng: np.random.Generator) -> Array:
    """Leading left singular vectors times their values, by subspace iteration.

    The Gram matrix's diagonal is left out: when few cells are seen, it drowns all the rest. The
    mean column is counted again, since it is all there is to go on when no two cells share a fibre.
    """
    matrix.resize((size, matrix.shape[1]))
    diagonal = matrix.power(2).sum(axis=1)[:, None]
    sums = matrix.sum(axis=1)[:, None] / np.sqrt(matrix.shape[1])
    image = rng.standard_normal((size, min(size, count + SPARE_DIRECTIONS)))
    for _ in range(POWER_STEPS if image.shape[1] < size else 1):
        basis = np.linalg.qr(image)[0]
        image = matrix @ (matrix.T @ basis) - diagonal * basis + sums @ (sums.T @ basis)
    values, vectors = np.linalg.eigh(basis.T @ image)
    sizes = np.sqrt(np.maximum(values, 1e-3 * (np.abs(values).max() or 1.0)))
    return (basis @ vectors * sizes)[:, ::-1][:, :count]


class ConvexCells:
    """The term for `consensus`."""

    def __init__(self, cells: Cells) -> None:
        self.cells, self.shape, self.curvature = cells, cells.shape, cells.curvature
        self.places = np.ravel_multi_index(tuple(cells.cells.T), cells.shape)

    def restart(self, stiffness: float) -> Array:
        cells = self.cells
        self.share = cells.weight / (cells.weight + stiffness)  # of its residual that a cell takes
        # With the cells eliminated, the offsets solve a ridge regression with smaller weights.
        self.pull = sparse.csr_array(cells.design.T * (stiffness * self.share))
        self.solve = lambda side: side
        if len(cells.ridge):
            normal = sparse.csc_array(self.pull @ cells.design + sparse.diags_array(cells.ridge))
            self.solve = splu(normal, diag_pivot_thresh=0.0).solve
        return np.empty(0)

    def step(self, point: Array, anchor: Array) -> tuple[Array, Array]:
        tensor = anchor.ravel().copy()
        residual = self.cells.y - tensor[self.places]
        self.offsets = self.solve(self.pull @ residual)
        residual -= self.cells.design @ self.offsets
        tensor[self.places] += self.share * residual
        self.slopes = (self.share - 1) * residual
        return tensor.reshape(self.shape), point

    def retune(self) -> bool:
        return False

    def value(self, tensor: Array) -> tuple[float, Array]:
        cells = self.cells
        residual = tensor.ravel()[self.places] + cells.design @ self.offsets - cells.y
        return cells.value(residual, self.offsets), self.offsets

    def lower_bound(self, conjugate: Callable[[Array], Conjugate]) -> float:
        cells, slopes = self.cells, self.slopes
        if len(cells.ridge):  # the mean is free, so the slopes must sum to 0
            slopes = slopes - np.average(slopes, weights=cells.weight)
        values = cells.weight * slopes
        gradient = np.bincount(self.places, values, math.prod(self.shape)).reshape(self.shape)
        limit, linear, _ = conjugate(gradient)
        linear += values @ cells.y
        quadratic = values @ slopes + (cells.design.T @ values)[1:] ** 2 @ (1 / cells.ridge[1:])
        scale = np.clip(-linear / (quadratic or 1.0), 0.0, min(limit, 1.0))
        return float(-scale * linear - scale**2 * quadratic / 2)

    def relative_gap(self, objective: float, lower_bound: float) -> float:
        return max(objective - lower_bound, 0.0) / max(objective, self.cells.floor)
