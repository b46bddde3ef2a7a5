"""The units of the columns of an array with NaN in its holes; columns are its last axis."""

import numpy as np
from scipy.special import chdtri

from manyfit._typing import Array

DOUBT = 1e-4  # the chance with which a column's true spread lies beyond each of its limits
FAR_APART = 30  # in spreads; offsets alone absorb a smaller difference between columns' means


def _moments(values: Array) -> tuple[Array, Array, Array]:
    """Each column's count, mean and standard deviation. A constant column's is exactly 0."""
    table = np.ma.masked_invalid(values.reshape(-1, values.shape[-1]))
    least = table.min(axis=0)
    table = table - least
    return table.count(axis=0), (least + table.mean(axis=0)).filled(0), table.std(axis=0).filled(0)


def differ_in_scale(values: Array, ratio: float, share: float) -> bool:
    """Whether some column's spread is, beyond doubt, over `ratio` times that of a `share` of them.

    Columns whose means lie very far apart differ too. Sparse ratings do not, although a column of
    three ratings can have almost any spread.
    """
    if not values.size:
        return False
    count, mean, spread = _moments(values)
    count, mean, spread = count[spread > 0], mean[spread > 0], spread[spread > 0]
    if len(count) < 2:
        return False
    lower = spread * np.sqrt(count / chdtri(count - 1, DOUBT))
    upper = spread * np.sqrt(count / chdtri(count - 1, 1 - DOUBT))
    is_wider = lower.max() > ratio * np.quantile(upper, share, method="lower")
    return bool(is_wider or np.ptp(mean) > FAR_APART * ratio * np.median(spread))


def standard_units(values: Array) -> tuple[Array, Array]:
    """Each column's centre and scale. An empty column gets those of a typical one."""
    count, mean, spread = _moments(values)
    is_seen = count > 0
    typical_mean, typical_spread = np.median(mean[is_seen]), np.median(spread[is_seen])
    return np.where(is_seen, mean, typical_mean), np.where(is_seen, spread, typical_spread)
