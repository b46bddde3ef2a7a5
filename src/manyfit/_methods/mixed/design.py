"""The groupings' design matrix, and which of their levels share rows."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.sparse import bsr_array, csr_array

from manyfit._methods.mixed.kernels import by_row, level_sums, times
from manyfit._typing import Floats, Ints


@dataclass(frozen=True)
class Crossing:
    """The pairs of levels of two groupings that share a row, in order."""

    pair: Ints  # (n,): each row's
    first: Ints  # (n_pairs,): each pair's level of the one grouping
    second: Ints
    n_levels: tuple[int, int]

    def matrix(self, blocks: Floats) -> csr_array:
        """The sparse matrix with a block for each pair."""
        starts = np.searchsorted(self.first, np.arange(self.n_levels[0] + 1))
        shape = tuple(np.multiply(self.n_levels, blocks.shape[1:]))
        return bsr_array((blocks, self.second, starts), shape=shape).tocsr()


@dataclass(frozen=True)
class Gram:
    """Z' W Z, in blocks."""

    own: list[Floats]  # (n_levels, q, q) for each grouping
    cross: dict[tuple[int, int], Floats]  # (n_pairs, q, q') for each crossing


class Design:
    """The first grouping is the one with the most effects. Every row has a level of each."""

    def __init__(self, codes: list[Ints], n_levels: list[int], Z: list[Floats]) -> None:
        self.codes, self.n_levels, self.Z = codes, n_levels, Z
        self.crossings = {(k, j): self._cross(k, j) for k, j in combinations(range(len(Z)), 2)}

    def _cross(self, k: int, j: int) -> Crossing:
        sizes = self.n_levels[k], self.n_levels[j]
        keys, pair = np.unique(self.codes[k] * sizes[1] + self.codes[j], return_inverse=True)
        return Crossing(pair, keys // sizes[1], keys % sizes[1], sizes)

    def is_nested(self, k: int, j: int) -> bool:
        """Whether each level of k lies within one level of j."""
        crossing = self.crossings[min(k, j), max(k, j)]
        return np.bincount(crossing.first if k < j else crossing.second).max() == 1

    def gram(self, weight: Floats) -> Gram:
        own = [
            level_sums(codes, size, Z, weight, Z)
            for codes, size, Z in zip(self.codes, self.n_levels, self.Z, strict=True)
        ]
        cross = {
            (k, j): level_sums(crossing.pair, len(crossing.first), self.Z[k], weight, self.Z[j])
            for (k, j), crossing in self.crossings.items()
        }
        return Gram(own, cross)

    def times(self, gram: Gram, k: int, columns: Floats) -> list[Floats]:
        """Z' W Z times columns that lie in grouping k, in the shape that `gather` gives."""
        parts, flat = [], columns.reshape(-1, columns.shape[2])
        for j, size in enumerate(self.n_levels):
            if j == k:
                parts.append(times(gram.own[k], columns))
                continue
            pair = min(j, k), max(j, k)
            matrix = self.crossings[pair].matrix(gram.cross[pair])
            parts.append(((matrix if j < k else matrix.T) @ flat).reshape(size, -1, flat.shape[1]))
        return parts

    def gather(self, weight: Floats, columns: Floats) -> list[Floats]:
        """Z' W columns: (n_levels, q, n_columns) for each grouping."""
        return [
            level_sums(codes, size, Z, weight, columns)
            for codes, size, Z in zip(self.codes, self.n_levels, self.Z, strict=True)
        ]

    def spread(self, factors: list[Floats], effects: list[Floats]) -> Floats:
        """Z F effects: (n, n_columns)."""
        first, *others = (
            by_row(codes, times(Z, factor), part)
            for codes, Z, factor, part in zip(self.codes, self.Z, factors, effects, strict=True)
        )
        return sum(others, first)
