"""A study's rows as the kinds of sharing take them, on the study's own folds."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Self

import numpy as np

from manyfit._default.crossfit import readings
from manyfit._default.mixed import Mixed
from manyfit._default.study import Split, Study
from manyfit._methods.rows.build import build
from manyfit._methods.rows.problem import Control, Problem
from manyfit._methods.tuning.folds import Folds
from manyfit._methods.tuning.search import Search
from manyfit._model.likelihoods import Squared
from manyfit._model.per_task.scaling import Scaling
from manyfit._model.per_task.task_linear import Weighting
from manyfit._table.rows import Rows
from manyfit._typing import Bools, Floats, Ints

SAMPLE_ROWS = 30_000  # a sample has whole tasks with about this many rows
LEAST_TASKS = 200  # in it, though only with some of their rows


@dataclass(frozen=True)
class TaskRows:
    """Least squares on the design, for what a mixed model's offset and other groupings leave."""

    study: Study
    rows: Ints
    rest: Floats  # (n,), as y and `weight`: for all the study's rows
    y: Floats
    weight: Floats

    @classmethod
    def of(cls, mixed: Mixed, rows: Ints) -> Self:
        others = np.nan_to_num(mixed.held_out(lambda fit: mixed.effects(fit)[1:]))[:, 0]
        target, weight = readings(mixed)
        return cls(mixed.study, rows, mixed.problem.offset[:, 0] + others, target - others, weight)

    @cached_property
    def tasks(self) -> Ints:
        return np.unique(self.study.task[self.rows])

    @cached_property
    def built(self) -> tuple[Problem, Ints]:
        """The problem, and the study's row for each of its own."""
        study, rows = self.study, self.rows
        X, task = study.inputs.design[rows, 1:], np.searchsorted(self.tasks, study.task[rows])
        count = self.weight[rows] * study.weight[rows].mean() / self.weight[rows].mean()
        data, order = build(
            Rows(X, task, len(self.tasks), self.y[rows], count),
            Scaling.identity(X.shape[1]),
            Weighting.of("size", np.bincount(task, count)),
        )
        return Problem(data, Squared(), True, None, True, None), rows[order]

    @property
    def control(self) -> Control:
        return Control(1e-3, seed=self.study.seed)

    def search(self, splits: list[Split]) -> Search:
        problem, rows = self.built
        masks: list[tuple[Bools, Bools]] = [(s.train[rows], np.isin(rows, s.test)) for s in splits]
        return Search(cache(lambda: Folds.given(problem.data, masks)), self.control)


def sample_of_tasks(study: Study) -> Ints:
    sizes, rng = study.task_sizes, np.random.default_rng(study.seed)
    order = rng.permutation(len(sizes))
    count = max(LEAST_TASKS, int(np.searchsorted(np.cumsum(sizes[order]), SAMPLE_ROWS)) + 1)
    rows = np.flatnonzero(np.isin(study.task, order[:count]))
    return rows if len(rows) <= 2 * SAMPLE_ROWS else np.sort(rng.choice(rows, SAMPLE_ROWS, False))
