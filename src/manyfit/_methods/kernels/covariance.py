"""A Gaussian process whose covariance is a sum of parts, each known only by its products.

Its mode is found in the rows' space, on all folds and outputs at once, so that a product with a
part is one product of matrices. A held-out row has no weight, and gets its link all the same.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, Self

import numpy as np
from scipy import linalg, sparse

from manyfit._methods.numerics.conjugate_gradients import conjugate_gradients
from manyfit._model.likelihoods import Likelihood
from manyfit._model.matrices import Matrix, row_chunks
from manyfit._model.similarity import Dot, Similarity
from manyfit._model.terms.base import Term
from manyfit._model.terms.kernel import OpenCurve, SharedCurve, TaskCurves, runs, stacked
from manyfit._typing import Floats, Ints

TASK_LANDMARKS = 500  # a task with more rows has this many landmarks
CLOSE = 0.02  # the error of a typical link at the end, in units of its row's noise
SETTLED = 0.05  # in those units, the last of Newton's steps
MOST_NEWTON_STEPS, MOST_STEPS = 20, 400
SKETCH_RANK, SKETCH_CELLS, FEW_SIDES = 96, 2**23, 24


class Part(Protocol):
    def times(self, duals: Floats) -> Floats:
        """Its covariance, times these."""


@dataclass(frozen=True)
class Weights:
    """A linear function of some features, with standard normal weights."""

    features: Matrix

    def times(self, duals: Floats) -> Floats:
        return self.features @ (self.features.T @ duals)


@dataclass(frozen=True)
class Basis:
    """Features whose inner products are a similarity, by Nyström's method. A `Dot` has its own."""

    similarity: Similarity
    landmarks: Matrix
    projection: Floats | None

    @classmethod
    def of(cls, similarity: Similarity, candidates: Matrix, most: int, faint: float) -> Self:
        """Each landmark is the candidate whose variance the earlier ones leave most of.

        There are no more once they leave `faint` or less.
        """
        if type(similarity) is Dot:
            return cls(similarity, candidates, None)
        gram = similarity.between(candidates, candidates)
        root, order, rank, _ = linalg.lapack.dpstrf(gram.T, faint, lower=True, overwrite_a=True)
        rank = np.clip(rank, 1, most)
        inverse = linalg.solve_triangular(root[:rank, :rank], np.eye(rank), lower=True)
        return cls(similarity, candidates[order[:rank] - 1], inverse.T)

    def features(self, points: Matrix) -> Matrix:
        if self.projection is None:
            return points
        out = np.empty((points.shape[0], len(self.projection)))
        for rows in row_chunks(len(out), out.shape[1], 2**17):
            out[rows] = self.similarity.between(points[rows], self.landmarks) @ self.projection
        return out

    def expansion(self, weights: Floats) -> tuple[Matrix, Floats]:
        """Points and their duals, which give the function that has these weights."""
        if self.projection is None:
            return sparse.csr_array(weights.T), np.eye(weights.shape[1])
        return self.landmarks, self.projection @ weights


class Shared:
    """One function for all tasks."""

    def __init__(self, basis: Basis, points: Matrix, amplitude: float) -> None:
        self.basis, self.features, self.amplitude = basis, basis.features(points), amplitude

    def times(self, duals: Floats) -> Floats:
        return self.features @ self.weights(duals)

    def weights(self, duals: Floats) -> Floats:
        return self.amplitude * (self.features.T @ duals)

    def term(self, duals: Floats, precision: Floats, scale: float) -> Term:
        return SharedCurve(
            self.basis.similarity, *self.basis.expansion(scale * self.weights(duals))
        )


class Open(Shared):
    """The same, with a term that keeps every row, so that it can learn from more."""

    def __init__(self, basis: Basis, points: Matrix, amplitude: float) -> None:
        super().__init__(basis, points, amplitude)
        self.points = points

    def term(self, duals: Floats, precision: Floats, scale: float) -> Term:
        amplitude, task = scale * self.amplitude, np.zeros(len(duals), int)
        return OpenCurve(
            self.basis.similarity, amplitude, self.points, task, amplitude * duals, precision
        )


class ByTask:
    """An independent function for each task: exact for a small one, by landmarks for a large."""

    def __init__(
        self, similarity: Similarity, points: Matrix, task: Ints, amplitude: float, faint: float
    ) -> None:
        self.similarity, self.points, self.task = similarity, points, task
        self.amplitude, order = amplitude, np.argsort(task, kind="stable")
        self.exact: list[tuple[Ints, Floats]] = []
        self.large: list[tuple[Ints, Shared]] = []
        for rows in (order[run] for run in runs(task[order])):
            some = points[rows[:TASK_LANDMARKS]]
            if len(rows) <= TASK_LANDMARKS:
                gram = similarity.between(some, some) * (task[rows, None] == task[rows])
                self.exact.append((rows, amplitude * gram))
            else:
                basis = Basis.of(similarity, some, TASK_LANDMARKS, faint)
                self.large.append((rows, Shared(basis, points[rows], amplitude)))

    def times(self, duals: Floats) -> Floats:
        out = np.empty(duals.shape)
        for rows, gram in self.exact:
            out[rows] = gram @ duals[rows]
        for rows, part in self.large:
            out[rows] = part.times(duals[rows])
        return out

    def term(self, duals: Floats, precision: Floats, scale: float) -> TaskCurves:
        """A large task keeps its expansion, and some rows to say how sure of it it is."""
        amplitude, blocks = scale * self.amplitude, []
        for rows, _ in self.exact:
            blocks.append(
                (self.points[rows], self.task[rows], amplitude * duals[rows], precision[rows])
            )
        for rows, part in self.large:
            points, found = part.basis.expansion(scale * part.weights(duals[rows]))
            some, none = rows[:TASK_LANDMARKS], np.zeros(len(found))
            blocks.append((points, np.full(len(found), self.task[rows[0]]), found, none))
            blocks.append((self.points[some], self.task[some], 0 * duals[some], precision[some]))
        landmarks, *arrays = zip(*blocks, strict=True)
        task, found, precision = map(np.concatenate, arrays)
        term = TaskCurves(self.similarity, amplitude, stacked([*landmarks]), task, found, precision)
        return term.take(np.argsort(task, kind="stable"))


@dataclass(frozen=True)
class Mode:
    """Every array is (n, n_folds, n_outputs)."""

    duals: Floats
    links: Floats
    precision: Floats  # of each row's reading, with its weight


@dataclass(frozen=True)
class Covariance:
    parts: Sequence[Part]
    n_rows: int

    def times(self, duals: Floats) -> Floats:
        return sum((part.times(duals) for part in self.parts), np.zeros(duals.shape))

    @cached_property
    def sketch(self) -> Floats:
        """Features that have about its strongest directions, from its products with random ones."""
        rank = min(SKETCH_RANK, self.n_rows // 4 + 1, SKETCH_CELLS // self.n_rows + 1)
        probes = np.random.default_rng(0).standard_normal((self.n_rows, rank))
        products = self.times(probes)
        values, vectors = np.linalg.eigh(probes.T @ products)
        kept = values > 1e-10 * values[-1]
        return products @ (vectors[:, kept] / np.sqrt(values[kept]))

    def solve(self, root: Floats, side: Floats, start: Floats) -> Floats:
        """Of (I + root K root) x = side, column by column.

        Stopping early only shrinks the fit, and the folds judge it as it is.
        """
        found, _ = conjugate_gradients(
            lambda x: x + root * self.times(root * x), side, start,
            precondition=self._preconditioner(root) if root.shape[1] <= FEW_SIDES else None,
            rtol=0.0, atol=CLOSE * np.sqrt(self.n_rows), max_iter=MOST_STEPS,
        )  # fmt: skip
        return found

    def _preconditioner(self, root: Floats) -> Callable[[Floats], Floats]:
        """It brings the sketch's directions down to the level of the weakest of them."""
        sketch, inverses = self.sketch, []
        for column in root.T:
            weighted = sketch * column[:, None]
            gram = weighted.T @ weighted
            level = 1 + np.linalg.eigvalsh(gram)[0]
            inverses.append(np.linalg.inv(gram + level * np.eye(len(gram))))
        stack = np.array(inverses)

        def precondition(x: Floats) -> Floats:
            return x - root * (sketch @ np.vecdot(stack, ((root * x).T @ sketch)[:, None]).T)

        return precondition


def find_mode(
    covariance: Covariance, scale: float, likelihood: Likelihood, y: Floats, weight: Floats,
    offset: Floats, start: Floats,
) -> Mode:  # fmt: skip
    """For `scale` times the covariance. `weight` has a column for each fold, and `start` links."""
    n_rows, n_folds = weight.shape
    shape = (n_rows, n_folds, offset.shape[1])
    y, weight = y.repeat(n_folds)[:, None], weight.reshape(-1, 1)
    links = np.broadcast_to(start, shape).reshape(len(y), -1)
    duals = np.zeros((n_rows, n_folds * offset.shape[1]))
    for _ in range(MOST_NEWTON_STEPS):
        value, precision = likelihood.cautious(y, links, np.zeros((1, 1)))
        root = np.sqrt(weight * precision).reshape(duals.shape)
        side = root * (value.reshape(shape) - offset[:, None]).reshape(duals.shape)
        last = duals / np.where(root > 0, root, np.inf)
        duals = root * covariance.solve(np.sqrt(scale) * root, side, last)
        found = offset[:, None] + scale * covariance.times(duals).reshape(shape)
        moves = root.reshape(links.shape) * (found.reshape(links.shape) - links)
        if likelihood.is_quadratic or np.sqrt(np.mean(moves**2)) < SETTLED:
            break
        links = likelihood.towards(links, found.reshape(links.shape))
    information = weight * likelihood.working(y, links)[1]
    return Mode(duals.reshape(shape), found, information.reshape(shape))
