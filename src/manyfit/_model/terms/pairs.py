"""A number for each pair of levels that was seen together, and 0 for every other pair."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from manyfit._model.records import storable
from manyfit._model.terms.base import Inputs, Parts, Term
from manyfit._typing import Floats, Ints

SHIFT = 32  # a key holds the first level above this many bits, and the second in them


def pair_keys(first: Ints, second: Ints) -> Ints:
    """Negative where either level is unknown."""
    return (first.astype(np.int64) << SHIFT) | second


@storable("pairs_term")
@dataclass(frozen=True)
class Pairs(Term):
    first: int  # a grouping
    second: int
    keys: Ints  # sorted
    values: Floats  # (n_pairs, n_outputs)

    def predict(self, inputs: Inputs) -> Floats:
        keys = pair_keys(inputs.levels[:, self.first], inputs.levels[:, self.second])
        places = np.searchsorted(self.keys, keys)
        is_seen = np.append(self.keys, -1)[places] == keys
        out = np.zeros((len(keys), self.values.shape[1]))
        out[is_seen & (keys >= 0)] = self.values[places[is_seen & (keys >= 0)]]
        return out

    def explain(self, inputs: Inputs, parts: Parts) -> None:
        parts.levels[..., [self.first, self.second]] += self.predict(inputs)[..., None] / 2

    def renumbered(self, sources: list[Ints]) -> Self:
        def moved(old: Ints, source: Ints) -> Ints:
            new = np.full(max(old.max(initial=0), source.max(initial=0)) + 2, -1)
            new[source] = np.arange(len(source))  # the sources of -1 land in the spare last place
            return new[old]

        first, second = np.divmod(self.keys, 1 << SHIFT)
        keys = pair_keys(moved(first, sources[self.first]), moved(second, sources[self.second]))
        order = np.argsort(keys)[np.count_nonzero(keys < 0) :]
        return replace(self, keys=keys[order], values=self.values[order])
