"""Which skewed features a log link should take as logarithms.

The exponential of a long-tailed feature explodes at its first large value, and most such features
act by a power. So each is a logarithm unless it clearly explains log y better as it is.
"""

import numpy as np
from scipy import stats

from manyfit._default.study import Study
from manyfit._model.design import NUMBER, Design
from manyfit._model.log_design import LogDesign
from manyfit._typing import Floats

LEAST_SKEW = 1.0
LEAST_VALUES = 5  # that differ
LEAST_EVIDENCE = 4.0  # twice the gain in log likelihood
MOST_ROWS, MOST_COLUMNS = 3000, 200


def find_logarithms(study: Study, design: Design, may: list[bool]) -> LogDesign | None:
    """The design with them, if there are any. `design` is the study's, and `may` is by feature."""
    rows = slice(None, None, len(study) // MOST_ROWS + 1)
    values, y, weight = study.inputs.values, study.y[rows], study.weight[rows]
    if design.width > MOST_COLUMNS or not (y > 0).any():
        return None
    numbers = [(j, design.source[j]) for j in np.flatnonzero(design.level == NUMBER)]
    places = [j for j, source in numbers if may[source] and _is_skewed(values[rows, source])]
    if not places:
        return None
    logged = design.source[places]
    columns = LogDesign.of(values, study.n_categories, study.weight, logged).matrix(values[rows])
    size, raw = np.exp(study.inputs.offset[rows]), study.inputs.design[rows]
    least = y[y > 0].min() / 2 * (y <= 0).any()  # which gives a zero a logarithm
    z = np.log(y.clip(min=0) + least) - np.log(size + least * size.sum() / y.clip(min=0).sum())

    def misfit(matrix: Floats) -> float:
        weighted = matrix.T * weight
        gram = weighted @ matrix + 1e-6 * np.eye(design.width)
        residual = z - matrix @ np.linalg.solve(gram, weighted @ z)
        return float(len(z) * np.log(weight @ residual**2 + 1e-300))

    best, kept = misfit(columns), []
    for j in places:
        trial = np.where(np.arange(design.width) == j + 1, raw, columns)
        if (found := misfit(trial)) < best - LEAST_EVIDENCE:
            best, columns = found, trial
        else:
            kept.append(design.source[j])
    return LogDesign.of(values, study.n_categories, study.weight, np.array(kept)) if kept else None


def _is_skewed(column: Floats) -> bool:
    column = column[~np.isnan(column)]
    is_amount = len(np.unique(column)) >= LEAST_VALUES and column.min() >= 0
    return bool(is_amount and stats.skew(column) > LEAST_SKEW)
