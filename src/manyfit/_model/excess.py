"""What true large amounts add to every row, as insurers spread the excess of large claims."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from manyfit._model.records import storable
from manyfit._typing import Floats

MOST_SIZES = 100


@storable("excess")
@dataclass(frozen=True)
class Excess:
    rate: float  # the chance that a row has one
    sizes: Floats  # equally likely amounts beyond the cap, as multiples of a row's usual mean

    @classmethod
    def learn(cls, excess: Floats, capped: Floats, weight: Floats) -> Self:
        """From what was cut off each row's target, and what was left."""
        is_large = excess > 0
        sizes = np.sort(excess[is_large])
        sizes = sizes[np.linspace(0, len(sizes) - 1, min(len(sizes), MOST_SIZES)).astype(int)]
        rate = float(np.average(is_large, weights=weight))
        return cls(rate, sizes * (weight @ excess) / (weight @ capped) / rate / sizes.mean())

    @property
    def factor(self) -> float:
        """By which a mean grows."""
        return 1 + self.rate * float(self.sizes.mean())

    def draws(self, mean: Floats, n: int, rng: "np.random.Generator") -> Floats:
        """(n_rows, n), for rows with this (n_rows, 1) mean, the excess included."""
        found = np.zeros((len(mean), n))
        is_large = rng.random(found.shape) < self.rate
        found[is_large] = rng.choice(self.sizes, is_large.sum())
        return found * mean / self.factor
