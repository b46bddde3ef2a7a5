"""Cutting the time into blocks, each of which is forecast from all that came before it."""

import numpy as np

from manyfit._typing import Floats, Ints


def forward_blocks(time: Floats, n_blocks: int, share: float = 0.5) -> Ints:
    """Each row's block among the last `share` of the distinct times, or -1 if it is earlier.

    A block has one time at least, and the first time is in none.
    """
    moments, moment = np.unique(time, return_inverse=True)
    tested = min(max(int(share * len(moments)), n_blocks), len(moments) - 1)
    place = moment - (len(moments) - tested)
    return np.where(place < 0, -1, place * min(n_blocks, tested) // max(tested, 1))
