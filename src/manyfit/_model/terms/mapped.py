"""Terms that take other features than the table's own: some sparse columns, or a kernel's."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from manyfit._model.records import storable
from manyfit._model.terms.base import Inputs, Parts, Source, Term
from manyfit._model.terms.kernel import SharedCurve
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

    def temper(
        self, inputs: Inputs, log_mean: Floats, is_normal: bool, only_if_wild: bool
    ) -> Floats:
        return self.term.temper(self.mapped(inputs), log_mean, is_normal, only_if_wild)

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
    """A term that is linear in the design, and in more columns: sums of a kernel's values."""

    curves: SharedCurve  # with an output for each of those columns

    def mapped(self, inputs: Inputs) -> Inputs:
        return replace(inputs, design=np.hstack([inputs.design, self.curves.predict(inputs)]))

    def explain(self, inputs: Inputs, parts: Parts) -> None:
        """Where a curve is 1, its part is its weight. The kernel splits the weighted sum."""
        curves, width = self.curves, inputs.design.shape[1]
        ones = np.pad(inputs.design, [(0, 0), (0, curves.duals.shape[1])], constant_values=1.0)
        inner = replace(parts, design=np.zeros((len(inputs), 1, ones.shape[1])))
        self.term.explain(replace(inputs, design=ones), inner)
        parts.design += inner.design[..., :width]
        points, weights = curves.similarity.points(inputs), inner.design[:, 0, width:]
        curves.similarity.explain(
            points, curves.landmarks, np.ones((len(curves.duals), 1)), weights @ curves.duals.T,
            parts, np.arange(len(inputs)),
        )  # fmt: skip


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
