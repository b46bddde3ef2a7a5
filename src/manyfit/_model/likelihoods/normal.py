"""The standard normal distribution, for scores."""

import numpy as np

from manyfit._typing import Floats

RAREST = 1e-9


def normal_level(score: Floats) -> Floats:
    from scipy.special import ndtr

    return ndtr(score)


def normal_score(level: Floats) -> Floats:
    from scipy.special import ndtri

    return ndtri(level.clip(RAREST, 1 - RAREST))


def truncated_moments(low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """The mean and variance of a score that lies between these two, which may be equal."""
    sign = np.where(low + high > 0, -1.0, 1.0)  # levels keep their digits in the lower tail
    ends = np.sort([sign * low, sign * high], axis=0)
    is_wide = ends[1] - ends[0] > 1e-3
    mass = np.where(is_wide, np.diff(normal_level(ends), axis=0)[0], 1.0)
    density = np.exp(-(ends**2) / 2) / np.sqrt(2 * np.pi) / mass
    mean = np.where(is_wide, density[0] - density[1], ends.mean(axis=0))
    variance = 1 + ends[0] * density[0] - ends[1] * density[1] - mean**2
    return sign * mean, np.where(is_wide, variance, 0.0).clip(0, 1)
