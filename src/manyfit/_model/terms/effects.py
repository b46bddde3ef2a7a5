"""The term in which each level of a grouping has effects of its own, with their posterior."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from manyfit._model.records import storable
from manyfit._model.terms.base import Inputs, Parts, Term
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
        columns, levels = self.columns(inputs), inputs.levels[:, self.grouping]
        out = np.empty((len(inputs), len(self.prior)))
        step = max(1, CHUNK_CELLS // self.prior.size)
        for start in range(0, len(inputs), step):
            rows = slice(start, start + step)
            half = np.einsum("nkqr,nr->nkq", self.covariances(levels[rows]), columns[rows])
            out[rows] = np.einsum("nkq,nq->nk", half, columns[rows])
        return out.clip(min=0)

    def explain(self, inputs: Inputs, parts: Parts) -> None:
        """The level gets its effect at the mean row, and each feature what its own slope adds."""
        weights = self.means(inputs.levels[:, self.grouping]) @ self.basis
        parts.levels[..., self.grouping] += weights[..., 0]
        parts.design[..., 1:] += weights[..., 1:] * inputs.design[:, None, 1:]

    def renumbered(self, sources: list[Ints]) -> Self:
        source = sources[self.grouping]
        return replace(self, mean=self.means(source), covariance=self.covariances(source))
