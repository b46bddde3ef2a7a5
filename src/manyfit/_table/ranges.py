"""Whether each task has its own range of a feature. Each method tests what to do about it."""

import numpy as np

from manyfit._typing import Bools, Floats

MOST_WITHIN = 0.7  # of a feature's variance; with more inside the tasks, their ranges overlap
LEAST_WITHIN = 1e-12  # with less, the feature describes the task and not the row


def within_share(within: Floats, total: Floats, n_rows: int, n_tasks: int) -> Floats:
    """From sums of squares about the tasks' means and about the mean of all."""
    unbiased = within * n_rows / max(n_rows - n_tasks, 1)
    return np.divide(unbiased, total, np.zeros(len(total)), where=total > 0)


def has_own_range(share: Floats) -> Bools:
    """From the `within_share` of each feature."""
    return (share > LEAST_WITHIN) & (share < MOST_WITHIN)
