"""Which features a log link should take as logarithms.

The exponential of a long-tailed feature explodes at its first large value, and most such features
act by a power. So a long-tailed one is a logarithm unless it clearly explains log y better as it
is, and for one that only leans to the right the burden of proof is the other way round.
"""

import numpy as np

from manyfit._default.study import Study
from manyfit._model.design import NUMBER, Design
from manyfit._model.log_design import LogDesign
from manyfit._typing import Floats, Ints

LONG_TAIL = 1.0  # in skewness
LEAST_VALUES = 5  # that differ
LEAST_EVIDENCE = 6.0  # twice the gain in log likelihood
MOST_ROWS, MOST_COLUMNS = 3000, 200


def find_logarithms(study: Study, design: Design, may: list[bool]) -> LogDesign | None:
    """The design with them, if there are any. `design` is the study's, and `may` is by feature."""
    sample = study.take(np.arange(0, len(study), len(study) // MOST_ROWS + 1))
    if design.width > MOST_COLUMNS or not (sample.y > 0).any():
        return None
    numbers = np.flatnonzero((design.level == NUMBER) & np.array(may, bool)[design.source])
    skews = np.array([_skewness(sample.inputs.values[:, design.source[j]]) for j in numbers])
    places, is_long = numbers[skews > 0], skews[skews > 0] > LONG_TAIL
    if not len(places):
        return None

    def with_logs(some: Ints) -> LogDesign:
        return LogDesign.of(
            study.inputs.values, study.n_categories, study.weight, design.source[some]
        )

    logs = with_logs(places).matrix(sample.inputs.values)[:, 1 + places]
    columns = np.column_stack([sample.inputs.design, logs, _log_rates(sample)])
    gram = (columns.T * sample.weight) @ columns

    def misfit(is_logged: np.ndarray) -> float:
        used = np.arange(design.width)
        used[1 + places[is_logged]] = design.width + np.flatnonzero(is_logged)
        system = gram[np.ix_(used, used)] + 1e-6 * np.eye(design.width)
        squares = gram[-1, -1] - gram[-1, used] @ np.linalg.solve(system, gram[used, -1])
        departures = np.count_nonzero(is_logged != is_long)
        return float(len(sample) * np.log(max(squares, 1e-300)) + LEAST_EVIDENCE * departures)

    chosen = is_long
    for flip in np.eye(len(places), dtype=bool):
        chosen = min(chosen, chosen ^ flip, key=misfit)
    return with_logs(places[chosen]) if chosen.any() else None


def _log_rates(study: Study) -> Floats:
    """Where y has zeros, each row gains half its least value, and as much exposure."""
    y, size = study.y.clip(min=0), np.exp(study.inputs.offset)
    least = y[y > 0].min() / 2 * (y == 0).any()
    return np.log(y + least) - np.log(size + least * size.sum() / y.sum())


def _skewness(column: Floats) -> float:
    """0 unless the column holds amounts."""
    column = column[~np.isnan(column)]
    if len(np.unique(column)) < LEAST_VALUES or column.min() < 0:
        return 0.0
    column = column / column.max()
    return float(np.mean((column - column.mean()) ** 3) / column.std() ** 3)
