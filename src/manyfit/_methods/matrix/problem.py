"""The trace-norm completion problem and its dual, both multiplied by the number of observations:

    1/2 sum count (y - mean - b_i - c_j - W_ij)^2 + k_rows/2 |b|^2 + k_columns/2 |c|^2
    + strength |S W T|_tr.

With W = U V', the last term is the least of strength/2 (|S U|^2 + |T V|^2). Given V and the
columns' offsets, each row is then a ridge regression, which leaves a smooth function of those two.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from manyfit._methods.matrix.factors import Factors
from manyfit._methods.matrix.offsets import Offsets
from manyfit._methods.matrix.rows import Observed, solve_rows
from manyfit._typing import Array

EXACT_FIT = 1e-8  # an objective below this share of its value at W = 0 counts as that much


def raw_weights(totals: Array, power: float) -> Array:
    """The squared weight of a row or column with so many observations, before scaling to mean 1."""
    return (totals + 1.0) ** power


@dataclass(frozen=True)
class Point:
    """The best rows for given columns. `x` is V with, if there are offsets, mean + c beside it."""

    x: Array
    value: float
    gradient: Array
    factors: Factors
    residual: Array


@dataclass(frozen=True)
class Problem:
    observed: Observed
    offsets: Offsets | None  # fitted alone: they give the shrinkage and the start
    power: float

    @cached_property
    def weights(self) -> tuple[Array, Array]:
        """The diagonals of S and T, each as a column."""
        rows, columns = (raw_weights(totals, self.power) for totals in self.observed.totals)
        return np.sqrt(rows / rows.mean())[:, None], np.sqrt(columns / columns.mean())[:, None]

    @cached_property
    def empty(self) -> Factors:
        """The fit of rank 0."""
        n_rows, n_columns = shape = self.observed.shape
        offsets = self.offsets or Offsets.zero(shape)
        return Factors(offsets, np.empty((n_rows, 0)), np.empty((n_columns, 0)))

    @cached_property
    def floor(self) -> float:
        """The least by which a gap is divided. Rounding errors in y are no misfit."""
        y, count = self.observed.y, self.observed.count
        return EXACT_FIT * count @ (y - self.empty.offsets.mean) ** 2 + 1e-22 * count @ y**2

    @cached_property
    def _entry_scale(self) -> Array:
        counts, (rows, columns) = self.observed.counts, self.weights
        return 1 / (np.repeat(rows[:, 0], np.diff(counts.indptr)) * columns[counts.indices, 0])

    def pack(self, columns: Array, offsets: Offsets) -> Array:
        if self.offsets is None:
            return columns.ravel()
        levels = offsets.effects[1] + (offsets.mean - self.offsets.mean)
        return np.column_stack([columns, levels]).ravel()

    def evaluate(self, x: Array, strength: float) -> Point:
        observed, (row_weights, column_weights) = self.observed, self.weights
        table = x.reshape(observed.shape[1], -1)
        rank = table.shape[1] - (self.offsets is not None)
        ridge = np.repeat(strength * row_weights**2, table.shape[1], axis=1)
        pull = strength * column_weights**2 * table
        design, base, offsets = table.copy(), np.zeros(len(table)), self.empty.offsets
        if self.offsets is not None:
            base, shift = table[:, -1] + offsets.mean, table[:, -1].mean()
            design[:, -1], ridge[:, -1] = 1.0, offsets.shrinkage[0]
            pull[:, -1] = offsets.shrinkage[1] * (table[:, -1] - shift)
        codes, residual = solve_rows(observed, design, base, ridge)
        weighted = observed.count * residual
        value = (weighted @ residual + np.vdot(ridge * codes, codes) + np.vdot(pull, table)) / 2
        if self.offsets is not None:
            effects = [codes[:, -1].copy(), table[:, -1] - shift]
            offsets = Offsets(float(offsets.mean + shift), effects, offsets.shrinkage)
            codes[:, -1] = 1.0
        gradient = pull - observed.matrix(weighted).T @ codes
        factors = Factors(offsets, codes[:, :rank], table[:, :rank])
        return Point(x, float(value), gradient.ravel(), factors, residual)

    def preconditioner(self, point: Point, strength: float) -> Callable[[Array], Array]:
        """Divides by the diagonal of the Hessian in x with the rows held fixed."""
        totals = self.observed.totals[1]
        diagonal = self.observed.counts.T @ point.factors.rows**2 + strength * self.weights[1] ** 2
        if self.offsets is not None:
            diagonal = np.column_stack([diagonal, totals + self.offsets.shrinkage[1]])

        def precondition(gradient: Array) -> Array:
            table = gradient.reshape(diagonal.shape)
            step = table / diagonal
            if self.offsets is not None:  # the shrinkage does not resist a change of the mean
                step[:, -1] += table[:, -1].sum() / totals.sum()
            return step.ravel()

        return precondition

    def loss(self, residual: Array, offsets: Offsets) -> float:
        """The objective without the trace norm."""
        total = self.observed.count @ residual**2 + self.observed.scatter
        if self.offsets is not None:
            pairs = zip(offsets.shrinkage, offsets.effects, strict=True)
            total += sum(ridge * effect @ effect for ridge, effect in pairs)
        return float(total / 2)

    def dual(self, residual: Array) -> "Dual":
        observed, count = self.observed, self.observed.count
        if self.offsets is not None:  # the mean is free, so a dual point must sum to 0
            residual = residual - count @ residual / count.sum()
        weighted = count * residual
        quadratic = weighted @ residual
        if self.offsets is not None:
            for mode, ridge in enumerate(self.offsets.shrinkage):
                quadratic += (observed.matrix(weighted).sum(axis=1 - mode) ** 2).sum() / ridge
        linear = weighted @ (observed.y - self.empty.offsets.mean)
        matrix = observed.matrix(weighted * self._entry_scale if self.power else weighted)
        return Dual(matrix, observed.scatter / 2, float(linear), max(float(quadratic), 1e-300))

    def relative(self, objective: float, bound: float) -> float:
        return max(objective - bound, 0.0) / max(objective, self.floor, 1e-300)


@dataclass(frozen=True)
class Dual:
    """Lower bounds on the optimum from the best multiple of some residuals."""

    matrix: sparse.csr_array  # the loss's descent direction in S W T; `norm` is its operator norm
    constant: float
    linear: float
    quadratic: float

    def penalised(self, norm: float, strength: float) -> float:
        multiple = min(max(self.linear, 0.0) / self.quadratic, strength / norm if norm else np.inf)
        return self.constant + multiple * (self.linear - multiple * self.quadratic / 2)

    def constrained(self, norm: float, radius: float) -> float:
        slope = max(self.linear - radius * norm, 0.0)
        return self.constant + slope / self.quadratic * slope / 2
