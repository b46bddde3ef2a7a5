"""Terms that take other features than the table's own: some sparse columns, or a kernel's."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from manyfit._model.matrices import Matrix, row_chunks
from manyfit._model.records import storable
from manyfit._model.similarity import Similarity
from manyfit._model.terms.base import Inputs, Parts, Source, Term
from manyfit._model.terms.effects import Effects
from manyfit._model.terms.learning import Learner, News
from manyfit._typing import Floats, Ints


@dataclass(frozen=True)
class Mapped(Term):
    term: Term

    @abstractmethod
    def mapped(self, inputs: Inputs) -> Inputs:
        """The rows as `term` takes them."""

    def predict(self, inputs: Inputs) -> Floats:
        return self.term.predict(self.mapped(inputs))

    def variance(self, inputs: Inputs) -> Floats:
        return self.term.variance(self.mapped(inputs))

    def by_source(self, inputs: Inputs) -> dict[Source, Floats]:
        return self.term.by_source(self.mapped(inputs))

    def learner(self, news: News) -> Learner:
        return _MappedLearner(self, news)

    def renumbered(self, sources: list[Ints]) -> Self:
        return replace(self, term=self.term.renumbered(sources))


@storable("on_sparse_columns")
@dataclass(frozen=True)
class OnSparseColumns(Mapped):
    columns: Ints  # of `Inputs.sparse`, which follow the values

    def mapped(self, inputs: Inputs) -> Inputs:
        return with_sparse_columns(inputs, self.columns)

    def explain(self, inputs: Inputs, parts: Parts) -> None:
        width = parts.values.shape[2]
        inner = replace(parts, values=np.zeros((*parts.baseline.shape, width + len(self.columns))))
        self.term.explain(self.mapped(inputs), inner)
        parts.values += inner.values[..., :width]
        parts.sparse[..., self.columns] += inner.values[..., width:]


def with_sparse_columns(inputs: Inputs, columns: Ints) -> Inputs:
    assert inputs.sparse is not None
    return replace(inputs, values=np.hstack([inputs.values, inputs.sparse[:, columns].toarray()]))


@storable("on_curves")
@dataclass(frozen=True)
class OnCurves(Mapped):
    """Each task has effects on a few curves, which are sums of a kernel's values at landmarks."""

    term: Effects
    similarity: Similarity
    landmarks: Matrix
    duals: Floats  # (n_landmarks, n_curves)

    def mapped(self, inputs: Inputs) -> Inputs:
        points, curves = (
            self.similarity.points(inputs),
            np.empty((len(inputs), self.duals.shape[1])),
        )
        for rows in row_chunks(len(inputs), len(self.duals)):
            curves[rows] = self.similarity.between(points[rows], self.landmarks) @ self.duals
        return replace(inputs, design=curves)

    def explain(self, inputs: Inputs, parts: Parts) -> None:
        """What a task's curve has at the mean row goes to the task."""
        weights = self.term.means(inputs.levels[:, 0])[:, 0] @ self.term.basis @ self.duals.T
        inner, ones = replace(parts, baseline=0 * parts.baseline), np.ones((len(self.duals), 1))
        points, rows = self.similarity.points(inputs), np.arange(len(inputs))
        self.similarity.explain(points, self.landmarks, ones, weights, inner, rows)
        parts.levels[..., 0] += inner.baseline


class _MappedLearner(Learner):
    def __init__(self, term: Mapped, news: News) -> None:
        self.outer, self.inner = (
            term,
            term.term.learner(replace(news, inputs=term.mapped(news.inputs))),
        )
        self.tolerance = self.inner.tolerance
        self.links, self.variance = self.inner.links, self.inner.variance

    def read(self, value: Floats, precision: Floats) -> None:
        self.inner.read(value, precision)
        self.links, self.variance = self.inner.links, self.inner.variance

    def result(self) -> Term:
        return replace(self.outer, term=self.inner.result())
