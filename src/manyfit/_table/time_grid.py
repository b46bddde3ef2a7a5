"""The regular grid, if any, that times follow only roughly, as those of meter readings do."""

import numpy as np

from manyfit._typing import Floats, Ints

LEAST_AGREEMENT = 0.6  # the mean cosine of the times' phases; 0.76 if they err by a fifth of a step
LEAST_TIMES, MOST_TIMES = 20, 2000
MONTH = 365.2425 / 12
CUSTOMARY_DAYS = [minutes / 1440 for minutes in (1, 5, 10, 15, 30, 60, 120, 180, 240, 360, 720)]
CUSTOMARY_DAYS += [1, 7, 14, 28, MONTH, 3 * MONTH, 12 * MONTH]
CUSTOMARY_NUMBERS = [1 / 52, 1 / 24, 1 / 12, 1 / 4]


def find_grid(time: Floats, task: Ints, in_days: bool) -> tuple[float, float] | None:
    """Its origin and its step; None if the times are exact as they are, or follow no grid."""
    moments = np.unique(time)
    if len(moments) < LEAST_TIMES:
        return None
    order = np.lexsort((time, task))
    gaps = np.diff(time[order])[np.diff(task[order]) == 0]
    gaps = gaps[gaps > 0]
    if len(gaps) < LEAST_TIMES // 2:
        return None
    rough = gaps[np.abs(gaps / np.quantile(gaps, 0.5, method="lower") - 1) < 0.5].mean()
    customary = [*(CUSTOMARY_DAYS if in_days else CUSTOMARY_NUMBERS)]
    customary += [float(f"{rough:.{digits}g}") for digits in (1, 2, 3)]
    sample = moments[:: len(moments) // MOST_TIMES + 1] - moments[0]
    for step in (step for step in [*customary, rough] if abs(step / rough - 1) < 0.1):
        phase = np.exp(2j * np.pi * sample / step).mean()
        if abs(phase) > LEAST_AGREEMENT:
            origin = moments[0] + step * np.angle(phase) / (2 * np.pi)
            if abs(origin - (whole := step * np.round(origin / step))) < step / 20:
                origin = whole
            return (float(origin), float(step)) if _is_off(moments, gaps, origin, step) else None
    return None


def _is_off(moments: Floats, gaps: Floats, origin: float, step: float) -> bool:
    """Whole days that all tasks share, such as months' ends, are a calendar and no error."""
    steps = (moments - origin) / step
    if np.abs(steps - steps.round()).max() < 1e-4 or np.mean(gaps < step / 3) > 0.02:
        return False
    is_shared = len(moments) < 1.5 * len(np.unique(steps.round()))
    elapsed = moments - moments[0]
    return not (is_shared and np.abs(elapsed - elapsed.round()).max() < 1e-6)
