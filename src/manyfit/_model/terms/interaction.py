"""The term in which the task and a crossed factor interact through a few latent traits."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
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
    """The inner product of the task's traits with those of the factor's level."""

    sides: list[Traits]  # the task's, which all outputs share, and the factor's
    usual_variance: float = 0.0  # the noise was measured on held-out rows, and so holds this much

    def predict(self, inputs: Inputs) -> Floats:
        return np.vstack([(a.mean * b.mean).sum(axis=2) for a, b in self._pairs(inputs)])

    def variance(self, inputs: Inputs) -> Floats:
        parts = [
            (a.variance * (b.mean**2 + b.variance) + a.mean**2 * b.variance).sum(axis=2)
            for a, b in self._pairs(inputs)
        ]
        return (np.vstack(parts) - self.usual_variance).clip(min=0)

    def explain(self, inputs: Inputs, parts: Parts) -> None:
        """Either id alone would add nothing, so each gets half, which is its Shapley value."""
        half = self.predict(inputs) / 2
        for side in self.sides:
            parts.levels[..., side.grouping] += half

    def by_source(self, inputs: Inputs) -> dict[Source, Floats]:
        return {tuple(side.grouping for side in self.sides): self.predict(inputs)}

    def learner(self, news: News) -> Learner:
        return _TraitsLearner(self, news)

    def renumbered(self, sources: list[Ints]) -> Self:
        return replace(self, sides=[side.of(sources[side.grouping]) for side in self.sides])

    def _pairs(self, inputs: Inputs) -> Iterator[list[Traits]]:
        step = CHUNK_CELLS // self.sides[1].mean[0].size + 1
        for start in range(0, len(inputs) or 1, step):
            levels = inputs.levels[start : start + step]
            yield [side.of(levels[:, side.grouping]) for side in self.sides]


class _TraitsLearner(Learner):
    """Each side in turn starts from its old posterior, given the other's newest traits."""

    tolerance = 0.02

    def __init__(self, term: Interaction, news: News) -> None:
        super().__init__(term, news)
        self.old, self.sides, self.levels = term, list(term.sides), news.inputs.levels
        self.regressions = [
            Regressions(news.free_levels(side.grouping), self.links.shape[1], side.mean.shape[1])
            for side in term.sides
        ]

    def read(self, value: Floats, precision: Floats) -> None:
        for place, (old, fit) in enumerate(zip(self.old.sides, self.regressions, strict=True)):
            if not len(fit.rows):
                continue
            own, other = (
                side.of(self.levels[:, side.grouping]).mean for side in (old, self.sides[1 - place])
            )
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
