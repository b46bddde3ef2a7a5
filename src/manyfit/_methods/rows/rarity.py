"""Features that are 0 in most rows, such as words and the bits of a fingerprint."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from manyfit._methods.rows.tasks import MANY_FEATURES, SPARSE_SHARE
from manyfit._model.matrices import Matrix, row_chunks
from manyfit._model.per_task.scaling import Scaling
from manyfit._typing import Floats

COMMON_SHARE = 0.25  # of the rows, from which on a feature is standardised in full


@dataclass(frozen=True)
class Rarity:
    shares: Floats | float = 1.0  # of each feature's cells that are not 0

    @classmethod
    def of(cls, n_features: int, find_shares: Callable[[], Floats]) -> Self:
        """A few features get a variance each, so it does not matter how rare they are."""
        return cls(find_shares()) if n_features > MANY_FEATURES else cls()

    @property
    def is_sparse(self) -> bool:
        return bool(np.mean(self.shares) < SPARSE_SHARE)

    def muted(self, scaling: Scaling) -> Scaling:
        """With a rare feature as loud as a common one in the rows that have it, and no louder.

        Standardising would give it the same variance. Thousands that each have a few rows would
        then drown those from which something can be learned.
        """
        factor = np.sqrt(np.minimum(self.shares / COMMON_SHARE, 1.0))
        return replace(scaling, factor=scaling.factor * factor)

    def stored(self, X: Matrix, scaling: Scaling) -> Matrix:
        """Without its zeros, unless a sparse design's late centring would cancel digits."""
        if self.is_sparse and np.abs(scaling.center * scaling.factor).max() < 100:
            return sparse.csr_array(X, dtype=float)
        return X


def nonzero_shares(X: Matrix, count: Floats) -> Floats:
    share = count / count.sum()
    if sparse.issparse(X):
        return np.asarray((X != 0).T @ share)
    return np.sum([share[rows] @ (X[rows] != 0) for rows in row_chunks(*X.shape)], axis=0)
