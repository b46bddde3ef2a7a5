"""Which training rows span a kernel's features."""

from typing import Any

import numpy as np

from manyfit._data.hashes import row_hashes
from manyfit._typing import Array

EXACT_ROWS = 1000
DEFAULT_COMPONENTS = 500


def choose_landmarks(
    X: Any, count: Array, n_components: int | None, seed: int
) -> tuple[Array, bool]:
    """Positions of distinct rows that count, drawn at random, and whether those are all of them.

    The draw follows a hash of each row, so it depends neither on the rows' order, nor on repeats,
    nor on whether X is sparse.
    """
    counted = np.flatnonzero(count)
    distinct = counted[np.unique(row_hashes(X, seed)[counted], return_index=True)[1]]
    if n_components is None:
        n_components = EXACT_ROWS if len(distinct) <= EXACT_ROWS else DEFAULT_COMPONENTS
    return distinct[:n_components], len(distinct) <= n_components
