"""Which training rows span a kernel's features."""

import numpy as np

from manyfit._model.hashes import row_hashes
from manyfit._typing import Array, UserTable

EXACT_ROWS = 1000
DEFAULT_COMPONENTS = 500


def distinct_positions(X: UserTable, count: Array, seed: int) -> Array:
    """The position of each distinct row that counts, in a random order.

    The order follows a hash of each row, so it depends neither on the rows' own order, nor on
    repeats, nor on whether X is sparse.
    """
    counted = np.flatnonzero(count)
    return counted[np.unique(row_hashes(X, seed)[counted], return_index=True)[1]]


def count_landmarks(n_distinct: int, n_components: int | None) -> int:
    if n_components is None:
        return n_distinct if n_distinct <= EXACT_ROWS else DEFAULT_COMPONENTS
    return min(n_distinct, n_components)
