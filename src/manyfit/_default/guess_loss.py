"""The loss that a regression's target calls for."""

import numpy as np

from manyfit._typing import Floats, Ints

COUNT_SKEW, POSITIVE_SKEW = 0.7, 2.0  # the least skewness at which a log link is taken


def guess_loss(y: Floats, task: Ints, has_exposure: bool) -> str:
    """The squared loss, unless y is a count or is positive with a long right tail."""
    if y.min() < 0 or not np.ptp(y):
        return "negative_binomial" if has_exposure else "squared"
    # One mistyped value must not decide the loss.
    most = max(1, len(y) // 500)
    cut = y.clip(*np.sort(y)[[most, -1 - most]]) if len(y) > 2 else y
    skew, is_whole = _skewness(cut), bool((y == np.floor(y)).all())
    is_spread = cut.var() > 0.7 * cut.mean() and y.max() > 1
    if is_whole and (
        has_exposure or (is_spread and skew > (COUNT_SKEW if y.min() == 0 else POSITIVE_SKEW))
    ):
        return "negative_binomial"
    if y.min() > 0 and (
        has_exposure or (skew > POSITIVE_SKEW and abs(_skewness(np.log(cut))) < skew / 2)
    ):
        # Within a task, the logarithm of a gamma variable leans to the left.
        logs = np.log(cut)
        within = logs - (np.bincount(task + 1, logs) / np.bincount(task + 1).clip(min=1))[task + 1]
        return "gamma" if _skewness(within) < -0.25 * within.std() else "lognormal"
    return "negative_binomial" if has_exposure else "squared"


def _skewness(values: Floats) -> float:
    spread = values.std()
    return float(np.mean(((values - values.mean()) / spread) ** 3)) if spread > 0 else 0.0
