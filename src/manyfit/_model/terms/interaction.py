"""The term in which crossed ids interact through a few latent traits."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import numpy as np

from manyfit._model.records import storable
from manyfit._model.terms.base import Inputs, Parts, Source, Term
from manyfit._model.terms.learning import Learner, News, Regressions
from manyfit._typing import Floats, Ints

CHUNK_CELLS = 2**20


@storable("traits")
@dataclass(frozen=True)
class Traits:
    """Each level's traits, with independent normal posteriors. An unseen level has the prior."""

    grouping: int
    prior: Floats  # (rank,): variances
    mean: Floats  # (n_levels, n_outputs or 1, rank)
    variance: Floats  # the same shape

    def of(self, levels: Ints) -> Self:
        is_seen = (levels >= 0)[:, None, None]
        return replace(
            self,
            mean=np.where(is_seen, self.mean[levels], 0.0),
            variance=np.where(is_seen, self.variance[levels], self.prior),
        )


@storable("interaction_term")
@dataclass(frozen=True)
class Interaction(Term):
    """A sum over the rank of the products of the levels' traits, and of a row's if it has any."""

    sides: list[Traits]  # the first is the same for all outputs
    usual_variance: float = 0.0  # the noise was measured on held-out rows, and so holds this much
    loadings: Floats | None = None  # (width, rank): they take the design to a row's traits

    def predict(self, inputs: Inputs) -> Floats:
        found = [
            np.vecdot(_product(s.mean for s in sides), row) for _, sides, row in self._at(inputs)
        ]
        return np.vstack(found)

    def variance(self, inputs: Inputs) -> Floats:
        parts = []
        for _, sides, row in self._at(inputs):
            squares = _product(side.mean**2 + side.variance for side in sides)
            parts.append(np.vecdot(squares - _product(side.mean**2 for side in sides), row**2))
        return (np.vstack(parts) - self.usual_variance).clip(min=0)

    def explain(self, inputs: Inputs, parts: Parts) -> None:
        """No id adds anything alone, so they get equal shares, which are their Shapley values.

        A feature gets what its slope adds.
        """
        for rows, sides, _ in self._at(inputs):
            traits = _product(side.mean for side in sides)
            weights = (
                traits.sum(2, keepdims=True) if self.loadings is None else traits @ self.loadings.T
            )
            for side in sides:
                parts.levels[rows, :, side.grouping] += weights[..., 0] / len(sides)
            if self.loadings is not None:
                parts.design[rows, :, 1:] += weights[..., 1:] * inputs.design[rows, None, 1:]

    def by_source(self, inputs: Inputs) -> dict[Source, Floats]:
        return {tuple(side.grouping for side in self.sides): self.predict(inputs)}

    def learner(self, news: News) -> Learner:
        return _TraitsLearner(self, news)

    def renumbered(self, sources: list[Ints]) -> Self:
        return replace(self, sides=[side.of(sources[side.grouping]) for side in self.sides])

    def row_traits(self, design: Floats) -> Floats:
        if self.loadings is None:
            return np.ones(len(self.sides[0].prior))
        return (design @ self.loadings)[:, None]

    def _at(self, inputs: Inputs) -> Iterator[tuple[slice, list[Traits], Floats]]:
        """For chunks of rows, the traits of their levels and their own."""
        step = CHUNK_CELLS // max(self.sides[1].mean[0].size, 1) + 1
        for start in range(0, len(inputs) or 1, step):
            rows = slice(start, start + step)
            sides = [side.of(inputs.levels[rows, side.grouping]) for side in self.sides]
            yield rows, sides, self.row_traits(inputs.design[rows])


def _product(arrays: Iterable[Floats]) -> Floats:
    return reduce(np.multiply, arrays)


class _TraitsLearner(Learner):
    """Each side in turn starts from its old posterior, given the others' newest traits."""

    tolerance = 0.02

    def __init__(self, term: Interaction, news: News) -> None:
        super().__init__(term, news)
        self.old, self.sides, self.levels = term, list(term.sides), news.inputs.levels
        self.row = term.row_traits(news.inputs.design)
        self.regressions = [
            Regressions(news.free_levels(side.grouping), self.links.shape[1], side.mean.shape[1])
            for side in term.sides
        ]

    def read(self, value: Floats, precision: Floats) -> None:
        for place, (old, fit) in enumerate(zip(self.old.sides, self.regressions, strict=True)):
            if not len(fit.rows):
                continue
            sides = [old, *self.sides[:place], *self.sides[place + 1 :]]
            own, *rest = (side.of(self.levels[:, side.grouping]).mean for side in sides)
            other = _product(rest) * self.row
            prior = old.variance[fit.levels][..., None] * np.eye(len(old.prior))
            fit.prepare(other, precision, prior)
            move, change = fit.solve(value - np.vecdot(own, other))
            mean, variance = old.mean.copy(), old.variance.copy()
            mean[fit.levels] += move
            variance[fit.levels] = fit.covariance.diagonal(axis1=2, axis2=3)
            self.sides[place] = replace(old, mean=mean, variance=variance)
            self.links = np.vecdot(own, other) + change

    def result(self) -> Interaction:
        return replace(self.old, sides=self.sides)
