"""Whether to fit each task's y in units of its own size. Held-out rows decide."""

from dataclasses import replace
from typing import get_args

import numpy as np

from manyfit._default.mixed import Mixed
from manyfit._default.slopes import weigh_slopes, with_slopes
from manyfit._default.study import Split, Study
from manyfit._model.matrices import sums_by
from manyfit._model.sizes import Measure, Sizes
from manyfit._typing import Bools

UNLIKE = 8.0  # the ratio of the largest task's size to the smallest's, for sizes to be tried
LEAST_ROWS = 4  # in the median task; with fewer, a size would tell the fit each held-out y
# The gain in log likelihood a row that sizes must bring. They cost what features say of a new
# task's size. But forecasts are judged series by series, and with sizes small ones count too.
LEAST_GAIN, LEAST_GAIN_AHEAD = 0.1, -0.02


def rescaled(study: Study, splits: list[Split]) -> Study:
    """The study in the units that serve all tasks best. A log link has no need of any."""
    is_possible = study.likelihood.link == "identity" and (study.task >= 0).all()
    if not is_possible or len(study.task_sizes) < 2 or np.median(study.task_sizes) < LEAST_ROWS:
        return study
    options = [_sizes(study, measure, study.weight > 0) for measure in get_args(Measure)]
    if any(np.nanmax(sizes.by_task) < UNLIKE * np.nanmin(sizes.by_task) for sizes in options):
        return study
    split = splits[-1]
    losses = [
        _loss(_in_units(study, _sizes(study, sizes.measure, split.train)), split)
        for sizes in options
    ]
    if _loss(study, split) - min(losses) < (LEAST_GAIN_AHEAD if study.has_time else LEAST_GAIN):
        return study
    return _in_units(study, options[int(np.argmin(losses))])


def _sizes(study: Study, measure: Measure, rows: Bools) -> Sizes:
    task, n_tasks = study.task[rows], len(study.task_sizes)
    return Sizes.learn(measure, task, n_tasks, study.y[rows], study.weight[rows])


def _in_units(study: Study, sizes: Sizes) -> Study:
    y = study.y / sizes.of(study.task)[:, 0]
    likelihood = study.likelihood.start(y, study.weight, study.inputs.offset)[0]
    return replace(study, y=y, likelihood=likelihood, sizes=sizes)


def _loss(study: Study, split: Split) -> float:
    """The mean over rows of the logarithm of their task's held-out error, in the user's units."""
    model = Mixed.learn(study, [split])  # large slopes would pass for a large size
    member = with_slopes(model, weigh_slopes(model)).validated
    rows = member.is_held_out
    squares = (study.weight * ((study.y[:, None] - member.means) * study.units)[:, 0] ** 2)[rows]
    mass = sums_by(study.task[rows], study.weight[rows])
    errors = sums_by(study.task[rows], squares)[mass > 0] / mass[mass > 0]
    return float(np.average(np.log(errors + 1e-300), weights=mass[mass > 0]) / 2)
