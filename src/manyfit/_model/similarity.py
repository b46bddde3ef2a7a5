"""How alike two rows are: the kernels of the default, and how each splits a sum among columns."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from manyfit._model.matrices import Matrix, as_dense, squared_norms
from manyfit._model.records import storable
from manyfit._model.terms.base import Inputs, Parts
from manyfit._typing import Floats, Ints

FILLED = 0.04  # with more than this share of their cells stored, dense products are the quicker


class Similarity(ABC):
    @abstractmethod
    def points(self, inputs: Inputs) -> Matrix:
        """The rows as the other methods take them."""

    @abstractmethod
    def between(self, left: Matrix, right: Matrix) -> Floats: ...

    def diagonal(self, points: Matrix) -> Floats:
        return np.ones(points.shape[0])

    @abstractmethod
    def explain(
        self, points: Matrix, landmarks: Matrix, duals: Floats, mask: Floats, parts: Parts,
        rows: Ints,
    ) -> None:  # fmt: skip
        """Add to these rows of `parts` amounts that sum to `(between * mask) @ duals`."""


@storable("matern")
@dataclass(frozen=True)
class Matern(Similarity):
    """Matérn's kernel of order 5/2, on columns of the design that are each stretched and bent."""

    columns: Ints
    slopes: Floats  # (d,)
    knots: Floats  # (d, n_knots)
    heights: Floats  # of the bend that is added to the straight line, and is 0 at the mean

    def points(self, inputs: Inputs) -> Floats:
        values = inputs.design[:, self.columns]
        return values * self.slopes + bent(values, self.knots, self.heights)

    def between(self, left: Matrix, right: Matrix) -> Floats:
        return matern(squared_distances(left, right))[0]

    def explain(
        self, points: Matrix, landmarks: Matrix, duals: Floats, mask: Floats, parts: Parts,
        rows: Ints,
    ) -> None:  # fmt: skip
        """From the mean row, each column gets its share of the change in the squared distance."""
        here, there = squared_distances(points, landmarks), squared_norms(landmarks)
        at_mean, slope = matern(there)
        change, is_apart = matern(here)[0] - at_mean, np.abs(here - there) > 1e-7
        secant = mask * np.where(is_apart, change / np.where(is_apart, here - there, 1.0), slope)
        parts.baseline[rows] += (mask * at_mean) @ duals
        for output, column in enumerate(duals.T):
            pull = (secant @ column)[:, None] * points - 2 * (secant * column) @ landmarks
            parts.design[rows[:, None], output, self.columns] += points * pull


@storable("dot")
@dataclass(frozen=True)
class Dot(Similarity):
    """The inner product of some columns of the sparse block, which gives a linear function."""

    start: int
    stop: int

    def points(self, inputs: Inputs) -> Matrix:
        assert inputs.sparse is not None
        return inputs.sparse[:, self.start : self.stop]

    def between(self, left: Matrix, right: Matrix) -> Floats:
        return _inner(left, right)

    def diagonal(self, points: Matrix) -> Floats:
        return squared_norms(points)

    def explain(
        self, points: Matrix, landmarks: Matrix, duals: Floats, mask: Floats, parts: Parts,
        rows: Ints,
    ) -> None:  # fmt: skip
        for output, column in enumerate(duals.T):
            amounts = as_dense(points) * ((mask * column) @ landmarks)
            parts.sparse[rows, output, self.start : self.stop] += amounts


@storable("tanimoto")
@dataclass(frozen=True)
class Tanimoto(Dot):
    """The bits that two rows share, over those that either has. An empty row is like no other."""

    def between(self, left: Matrix, right: Matrix) -> Floats:
        common = _inner(left, right)
        return common / _union(left, right, common)

    def diagonal(self, points: Matrix) -> Floats:
        return np.sign(squared_norms(points))

    def explain(
        self, points: Matrix, landmarks: Matrix, duals: Floats, mask: Floats, parts: Parts,
        rows: Ints,
    ) -> None:  # fmt: skip
        union = _union(points, landmarks, _inner(points, landmarks))
        super().explain(points, landmarks, duals, mask / union, parts, rows)


def bent(values: Floats, knots: Floats, heights: Floats) -> Floats:
    columns = [np.interp(*each) for each in zip(values.T, knots, heights, strict=True)]
    return np.reshape(columns, values.T.shape).T


def squared_distances(left: Matrix, right: Matrix) -> Floats:
    squares = left @ (-2 * right.T)
    squares += squared_norms(left)[:, None]
    squares += squared_norms(right)
    return np.maximum(squares, 0.0, out=squares)


def matern(squares: Floats) -> tuple[Floats, Floats]:
    """At these squared distances: the kernel, and its derivative in them."""
    distance = np.sqrt(squares)
    decay = np.exp(-np.minimum(distance, 100.0))  # smaller numbers would be slow to multiply
    distance += 1
    distance *= decay
    return distance + squares * decay / 3, distance / -6


def _inner(left: Matrix, right: Matrix) -> Floats:
    if left.size > FILLED * np.prod(left.shape):
        return as_dense(left) @ as_dense(right).T
    return as_dense(left @ right.T)


def _union(left: Matrix, right: Matrix, common: Floats) -> Floats:
    return np.maximum(squared_norms(left)[:, None] + squared_norms(right) - common, 1e-300)
