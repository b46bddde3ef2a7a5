"""The term in which each level of a grouping has effects of its own, with their posterior."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from manyfit._model.means import WILD_FOR_NEW, Intercepts, posterior_excess
from manyfit._model.records import storable
from manyfit._model.terms.base import Inputs, Parts, Source, Term
from manyfit._model.terms.learning import Learner, News, Regressions
from manyfit._typing import Floats, Ints

CHUNK_CELLS = 2**20


@storable("effects_term")
@dataclass(frozen=True)
class Effects(Term):
    """A level's weights on the design are `mean[level] @ basis`. An unseen level has the prior."""

    grouping: int
    basis: Floats  # (q, width)
    prior: Floats  # (n_outputs, q, q)
    mean: Floats  # (n_levels, n_outputs, q)
    covariance: Floats  # (n_levels, n_outputs, q, q)
    is_averaged: bool = True  # False if the prior is only a penalty, and so no cause for doubt

    def columns(self, inputs: Inputs) -> Floats:
        """What the effects multiply: (n, q)."""
        return inputs.design @ self.basis.T

    def means(self, levels: Ints) -> Floats:
        return np.where((levels >= 0)[:, None, None], self.mean[levels], 0.0)

    def covariances(self, levels: Ints) -> Floats:
        return np.where((levels >= 0)[:, None, None, None], self.covariance[levels], self.prior)

    def predict(self, inputs: Inputs) -> Floats:
        means = self.means(inputs.levels[:, self.grouping])
        return np.einsum("nkq,nq->nk", means, self.columns(inputs))

    def variance(self, inputs: Inputs) -> Floats:
        if not self.is_averaged:
            return super().variance(inputs)
        columns, levels = self.columns(inputs), inputs.levels[:, self.grouping]
        out = np.empty((len(inputs), len(self.prior)))
        step = max(1, CHUNK_CELLS // self.prior.size)
        for start in range(0, len(inputs), step):
            rows = slice(start, start + step)
            half = np.einsum("nkqr,nr->nkq", self.covariances(levels[rows]), columns[rows])
            out[rows] = np.einsum("nkq,nq->nk", half, columns[rows])
        return out.clip(min=0)

    def temper(
        self, inputs: Inputs, log_mean: Floats, is_normal: bool, only_if_wild: bool
    ) -> Floats:
        if not self.is_averaged or not len(self.mean):
            return log_mean
        levels, typical = inputs.levels[:, self.grouping], self.typical
        if is_normal or (only_if_wild and not typical.is_wild):
            excess = np.zeros(len(levels))
        else:
            excess = self._excess(inputs)
        if (is_blank := typical.is_blank[levels] & (levels >= 0)).any():
            columns = self.columns(inputs)[is_blank]
            excess[is_blank] = self.excess_of_new(columns, is_normal, only_if_wild)
        return log_mean - (excess * (levels >= 0))[:, None]

    def excess_of_new(self, columns: Floats, is_normal: bool, only_if_wild: bool) -> Floats:
        """That of the prior at these `columns`, over the mean of the fitted levels there."""
        typical, excess = self.typical, np.zeros(len(columns))
        if not self.is_averaged or typical.is_blank.all():
            return excess
        excess += typical.of_new(is_normal)
        if only_if_wild and typical.of_new(is_normal) < WILD_FOR_NEW:
            return 0 * excess
        if self.basis[:, 1:].any():
            some, moves = typical.examples(is_normal), columns - self.basis[:, 0]
            unknown = np.vecdot(moves @ self.covariance[some, 0].mean(axis=0), moves)
            slopes = np.logaddexp.reduce(moves @ self.mean[some, 0].T, axis=1) - np.log(len(some))
            prior = np.vecdot(columns @ self.prior[0], columns)
            excess += (prior - typical.prior - unknown) / 2 - slopes
        return excess

    def _excess(self, inputs: Inputs) -> Floats:
        if not self.basis[:, 1:].any():
            return self.typical.excess[inputs.levels[:, self.grouping]]
        columns = self.columns(inputs)
        prior = np.vecdot(columns @ self.prior[0], columns)
        return posterior_excess(self.variance(inputs)[:, 0], prior)

    @cached_property
    def typical(self) -> Intercepts:
        """The effects at the mean row."""
        column = self.basis[:, 0]
        variance = (self.covariance[:, 0] @ column @ column).clip(min=0)
        return Intercepts(self.mean[:, 0] @ column, variance, column @ self.prior[0] @ column)

    def explain(self, inputs: Inputs, parts: Parts) -> None:
        """The level gets its effect at the mean row, and each feature what its own slope adds."""
        weights = self.means(inputs.levels[:, self.grouping]) @ self.basis
        parts.levels[..., self.grouping] += weights[..., 0]
        parts.design[..., 1:] += weights[..., 1:] * inputs.design[:, None, 1:]

    def by_source(self, inputs: Inputs) -> dict[Source, Floats]:
        return {(self.grouping,): self.predict(inputs)}

    def effects(self, grouping: int, width: int) -> Self | None:
        return self if grouping == self.grouping else None

    def learner(self, news: News) -> Learner:
        is_free = (news.free_levels(self.grouping) >= 0).any()
        return (_EffectsLearner if is_free else Learner)(self, news)

    def renumbered(self, sources: list[Ints]) -> Self:
        source = sources[self.grouping]
        return replace(self, mean=self.means(source), covariance=self.covariances(source))


class _EffectsLearner(Learner):
    tolerance = 1e-4

    def __init__(self, term: Effects, news: News) -> None:
        super().__init__(term, news)
        self.old, self.old_links, count = term, self.links, len(term.prior)
        self.columns, self.precision = term.columns(news.inputs)[:, None], np.zeros(0)
        self.regressions = Regressions(news.free_levels(term.grouping), count, count)

    def read(self, value: Floats, precision: Floats) -> None:
        if not np.array_equal(precision, self.precision):
            prior, self.precision = self.old.covariance[self.regressions.levels], precision
            self.regressions.prepare(self.columns, precision, prior)
        self.move, change = self.regressions.solve(value - self.old_links)
        self.links = self.old_links + change

    def result(self) -> Effects:
        mean, covariance = self.old.mean.copy(), self.old.covariance.copy()
        mean[self.regressions.levels] += self.move
        covariance[self.regressions.levels] = self.regressions.covariance
        return replace(self.old, mean=mean, covariance=covariance)
