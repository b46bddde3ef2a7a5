"""A Gaussian process for each task, around shared weights, by one Cholesky factor a task."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import linalg

from manyfit._methods.numerics.newton import newton
from manyfit._model.likelihoods import ConvexLoss
from manyfit._threads import parallel_map
from manyfit._typing import Floats

LEAST_CURVATURE = 1e-8


@dataclass(frozen=True)
class Targets:
    y: Floats
    count: Floats
    offset: Floats
    loss: ConvexLoss

    def total(self, fitted: Floats) -> float:
        return float(self.count @ self.loss.value(self.y, fitted + self.offset))

    def working(self, fitted: Floats) -> tuple[Floats, Floats]:
        """The targets and weights of the least squares that is nearest to the loss."""
        link = fitted + self.offset
        curvature = np.maximum(self.loss.curvature(self.y, link), LEAST_CURVATURE)
        return fitted - self.loss.gradient(self.y, link) / curvature, self.count * curvature


@dataclass(frozen=True)
class Posterior:
    """A row's fit is  shared weights . features + its task's covariance @ duals."""

    duals: Floats
    fitted: Floats
    left_out: Floats  # what each row's fit would be without that row


@dataclass(frozen=True)
class Process:
    features: Floats  # the rows', each times the prior deviation of its shared weight
    pieces: Sequence[slice]  # of the rows; they are independent, given the shared weights
    covariance: Callable[[int], Floats]  # of a piece; a new array, as it is overwritten

    def regress(self, z: Floats, weight: Floats) -> Posterior:
        """For targets z whose noise has the variance 1 / weight."""
        both = np.column_stack([self.features, z])
        solve = partial(self._solve, both, weight)
        solved, diagonal = map(
            np.concatenate, zip(*parallel_map(solve, range(len(self.pieces))), strict=True)
        )
        products = self.features.T @ solved
        root = linalg.cholesky(products[:, :-1] + np.eye(len(products)), lower=True)
        duals = solved[:, -1] - solved[:, :-1] @ linalg.cho_solve((root, True), products[:, -1])
        shared = linalg.solve_triangular(root, solved[:, :-1].T, lower=True, check_finite=False)
        precision = diagonal - np.einsum("ji,ji->i", shared, shared)
        return Posterior(duals, z - duals / weight, z - duals / precision)

    def _solve(self, both: Floats, weight: Floats, number: int) -> tuple[Floats, Floats]:
        """The inverse of one piece's covariance with its noise: times `both`, and its diagonal."""
        rows, matrix = self.pieces[number], self.covariance(number)
        matrix[np.diag_indices_from(matrix)] += 1 / weight[rows]
        root = linalg.cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)
        solved = linalg.cho_solve((root, True), both[rows], check_finite=False)
        inverse = linalg.lapack.dtrtri(root, lower=True, overwrite_c=True)[0]
        return solved, np.einsum("ji,ji->i", inverse, inverse)

    def mode(self, targets: Targets, tol: float) -> Posterior:
        """Laplace's approximation, which for the squared loss is exact."""
        start = np.zeros((2, len(targets.y)))  # the duals and the fits
        if targets.loss.is_quadratic:
            return self.regress(*targets.working(start[1]))
        found: list[Posterior] = []

        def step(point: Floats) -> tuple[Floats, float]:
            z, weight = targets.working(point[1])
            found[:] = [self.regress(z, weight)]
            move = np.array([found[0].duals, found[0].fitted]) - point
            return move, float(move[1] @ (weight * move[1] + move[0]))

        def objective(point: Floats) -> float:
            return targets.total(point[1]) + float(point[0] @ point[1]) / 2

        method = "the fit of the tasks' exact parts"
        newton(objective, step, start, tol=tol * targets.count.sum(), method=method)[1].note()
        return found[0]
