"""The loss's gradient with respect to each task's weights, and the norms that duality needs."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from manyfit._methods.numerics.linalg import is_below, lanczos, top_eigenpairs
from manyfit._methods.rows.design import DenseDesign, Design
from manyfit._methods.rows.tasks import Block, PerBlock, TaskData
from manyfit._typing import Array

DENSE_EIGEN_LIMIT = 2048


class Gradients:
    """G, with one row a task and one column a feature. It is gathered only if it is wide."""

    def __init__(self, data: TaskData, parts: PerBlock) -> None:
        self.data = data
        self.parts = parts  # designs with one row a task
        self._by_features = has_small_gram(data)

    def dense(self) -> Array:
        return self._whole.dense()[:, :-1]

    @cached_property
    def column_squares(self) -> Array:
        return self.data.total(_squares, self.parts)[:-1]

    @cached_property
    def operator_norm(self) -> float:
        return float(self.leading(1)[0].max(initial=0.0))

    def noise(self) -> "Gradients":
        """Gradients of the same size with no structure. They depend on nothing but that size."""
        data = self.data
        draws = np.random.default_rng(0).standard_normal((data.n_tasks, data.n_features + 1))
        draws *= np.sqrt(self.column_squares.sum() / max(draws[:, :-1].size, 1))
        parts = (DenseDesign(own, np.array([0, len(own)])) for own in data.split_tasks(draws))
        return Gradients(data, PerBlock(parts))

    def norms_along(self, directions: Array) -> Array:
        """|G q| for each row q."""
        return np.sqrt(self.data.total(_squares_along, self.parts, directions))

    def gram_in(self, frame: Array) -> Array:
        """G'G between the rows of `frame`."""
        if self._by_features:
            return frame @ self._gram @ frame.T
        return self.data.total(_gram_in, self.parts, frame)

    def leading(
        self, count: int, outside: Array | None = None, above: float | None = None
    ) -> tuple[Array, Array]:
        """Top singular values and right vectors, away from the orthonormal rows `outside`.

        With `above`, only those that exceed it.
        """
        known = np.empty((0, self.data.n_features)) if outside is None else outside
        if self._by_features:
            gram = self._gram - known.T @ (known @ self._gram)
            return _roots_above(gram - (gram @ known.T) @ known, count, above)
        whole = self._whole
        inside = whole.project(known)

        def multiply(vector: Array) -> Array:
            back = whole.back_project(vector.reshape(-1, 1))
            back[:, -1] = 0.0
            return whole.project(back)[:, 0] - inside @ (inside.T @ vector.ravel())

        if whole.n_rows <= DENSE_EIGEN_LIMIT:
            gram = self._row_gram - inside @ inside.T if len(known) else self._row_gram
            values, left = _roots_above(gram, count, above)
        else:
            squares, left = lanczos(multiply, whole.n_rows, min(count, whole.n_rows // 4))
            values, left = _kept(np.sqrt(squares), left, above)
        vectors = whole.back_project(left.T)[:, :-1]
        vectors -= (vectors @ known.T) @ known
        norms = np.linalg.norm(vectors, axis=1, keepdims=True)
        return values, vectors / np.where(norms > 0, norms, 1.0)

    @cached_property
    def _whole(self) -> Design:
        parts = self.data.gather(self.parts)
        return parts[0].stack(parts)

    @cached_property
    def _gram(self) -> Array:
        return self.data.total(_gram, self.parts)[:-1, :-1]

    @cached_property
    def _row_gram(self) -> Array:
        return self._whole.task_grams(np.ones(self.data.n_features))


class SummedGradients(Gradients):
    """G by its Gram matrix, which is all that norms need. Its rows are formed only if asked for."""

    def __init__(self, data: TaskData, gram: Array, make_parts: Callable[[], PerBlock]) -> None:
        self.data, self._gram, self._make_parts, self._by_features = data, gram, make_parts, True

    @cached_property
    def parts(self) -> PerBlock:  # type: ignore[override]
        return self._make_parts()

    @cached_property
    def column_squares(self) -> Array:
        return self._gram.diagonal().copy()

    def norms_along(self, directions: Array) -> Array:
        return np.sqrt(np.maximum(((directions @ self._gram) * directions).sum(axis=1), 0.0))


def has_small_gram(data: TaskData) -> bool:
    return data.n_features <= min(max(data.n_tasks, 128), DENSE_EIGEN_LIMIT)


def _squares(block: Block, part: Design) -> Array:
    return part.squares(np.ones(part.n_rows))


def _gram(block: Block, part: Design) -> Array:
    return part.gram(np.ones(part.n_rows))


def _squares_along(block: Block, part: Design, directions: Array) -> Array:
    return (part.project(directions) ** 2).sum(axis=0)


def _gram_in(block: Block, part: Design, frame: Array) -> Array:
    projected = part.project(frame)
    return projected.T @ projected


def _roots_above(gram: Array, count: int, above: float | None) -> tuple[Array, Array]:
    if above is not None and is_below(gram, above**2):
        return np.empty(0), gram[:0]
    squares, vectors = top_eigenpairs(gram, count)
    return _kept(np.sqrt(squares), vectors, above)


def _kept(values: Array, vectors: Array, above: float | None) -> tuple[Array, Array]:
    return (values, vectors) if above is None else (values[values > above], vectors[values > above])
