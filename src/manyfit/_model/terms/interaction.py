"""The term in which the task and a crossed factor interact through a few latent traits."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from manyfit._model.records import storable
from manyfit._model.terms.base import Inputs, Parts, Term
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

    def renumbered(self, sources: list[Ints]) -> Self:
        return replace(self, sides=[side.of(sources[side.grouping]) for side in self.sides])

    def _pairs(self, inputs: Inputs) -> Iterator[list[Traits]]:
        step = CHUNK_CELLS // self.sides[1].mean[0].size + 1
        for start in range(0, len(inputs) or 1, step):
            levels = inputs.levels[start : start + step]
            yield [side.of(levels[:, side.grouping]) for side in self.sides]
