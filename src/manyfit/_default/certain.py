"""Finding the rows whose y is not in doubt. The table's own exceptions set the bar."""

from dataclasses import replace

import numpy as np

from manyfit._default.study import Study
from manyfit._methods.time.grid import Grid
from manyfit._model.certain import Certain, Closures
from manyfit._model.recent import Recent
from manyfit._typing import Floats

LEAST_EVIDENCE = 15.0  # against zeros by chance, in log likelihood
LEAST_TIMES = 2  # at which a value has meant zero
LEAST_RUN = 6


def find_closures(study: Study) -> Closures:
    is_zero, task, time, found = study.y == 0, study.task + 1, study.inputs.time, []
    counts, zeros = np.bincount(task), np.bincount(task, is_zero)
    for column, cells in enumerate(study.inputs.values.T if is_zero.any() else ()):
        values, sizes = np.unique(cells[is_zero & ~np.isnan(cells)], return_counts=True)
        for value in np.setdiff1d(values[sizes > 2], cells[~is_zero]):
            rows = cells == value
            own = np.bincount(task[rows], minlength=len(counts))
            chance = (zeros - own + 1) / (counts - own + 1)  # of a zero in the task's other rows
            is_repeated = time is None or len(np.unique(time[rows])) >= LEAST_TIMES
            if is_repeated and -own @ np.log(chance) > LEAST_EVIDENCE:
                found.append((column, value))
    columns, values = np.reshape(found, (-1, 2)).T
    return Closures(columns.astype(int), values)


def find_certain(study: Study, closures: Closures, grid: Grid | None) -> Certain | None:
    """A series stands still once its run is twice as long as any that has ended."""
    if grid is None:
        return Certain(closures) if len(closures.columns) else None
    y, history = study.y[:, None] * study.units, grid.history
    y = (y if study.changes is None else study.changes.applied(y, study.inputs))[:, 0]
    empty = Recent.empty(history.timetable, history.groupings, history.width)
    certain = Certain(closures, empty).with_rows(study.inputs, y)
    assert certain.recent is not None
    run = max(LEAST_RUN, 2 * _longest_ended_run(certain.recent.values) + 1)
    density = np.mean(~np.isnan(certain.recent.values), axis=1).max()
    if run > density * history.width:
        return find_certain(study, closures, None)
    return replace(certain, recent=certain.recent.latest(int(2 * run / density)), run=run)


def _longest_ended_run(values: Floats) -> int:
    """Zeros before a series' first value are not counted: it had not yet begun."""
    series, column = np.nonzero(~np.isnan(values))
    seen, is_first = values[series, column], np.diff(series, prepend=-1) > 0
    starts = np.flatnonzero(is_first | (np.diff(seen, prepend=0.0) != 0))
    counts = ~is_first[starts[1:]] & ~(is_first & (seen == 0))[starts[:-1]]
    return int(np.diff(starts)[counts].max(initial=0))
