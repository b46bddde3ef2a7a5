"""Tasks in a sequence, such as years or doses."""

import numpy as np

from manyfit._checks import check_flag
from manyfit._methods.convex.penalties.base import Penalty
from manyfit._methods.convex.penalties.graph import GraphPenalty, chain
from manyfit._methods.convex.penalties.jumps import BoxDistance, Jumps
from manyfit._methods.convex.penalties.ridge import Springs
from manyfit._methods.rows.problem import Problem
from manyfit._model.records import storable
from manyfit._table.order import ranks, with_listed_tasks
from manyfit._table.task_index import TaskIndex
from manyfit._typing import UserTable
from manyfit.sharing._penalised import Known, Penalised


@storable("ordered")
class Ordered(Penalised):
    """Keep each task close to the next. The penalty is ::

        alpha / (2 T) * sum_t |v_(t+1) - v_t|^2      or, with jumps,
        alpha / T * sum_tj |V_(t+1)j - V_tj|

    As under `Mean`, the tasks' mean costs nothing. `adapt` ties a task to the present weights of
    the model's tasks on either side of it; one that `order` does not list comes after the last.

    Parameters
    ----------
    order : list of tasks, optional
        Every task once, first to last; sorted if None, by value if the labels read as numbers.
        With several task columns a task is a tuple. A listed task with no rows gets weights
        between its neighbours'.
    alpha : float, optional
        The strength; tuned if None.
    jumps : bool, default=False
        Whether each weight stays constant between a few jumps, rather than drifting smoothly.
    """

    ignores_mean = True

    def __init__(
        self, order: UserTable = None, alpha: float | None = None, jumps: bool = False
    ) -> None:
        self.order = order
        self.alpha = alpha
        self.jumps = jumps

    @property
    def is_quadratic(self) -> bool:
        return not self.jumps

    def label(self) -> str:
        return "Ordered(jumps)" if self.jumps else "Ordered"

    def check(self) -> None:
        super().check()
        check_flag("Ordered's jumps", self.jumps)

    def extend(self, index: TaskIndex) -> TaskIndex:
        return with_listed_tasks(self.order, index)

    def penalty(self, problem: Problem, n_tasks: int) -> Penalty:
        sequence = np.argsort(ranks(self.order, problem.tasks))
        sequences = sequence + len(sequence) * np.arange(problem.data.n_groups)[:, None]
        if self.jumps:
            return Jumps(sequences, self.strength / n_tasks)
        return GraphPenalty(chain(sequences), self.strength / n_tasks, 0.0)

    def new_task_penalty(self, problem: Problem, known: Known) -> Penalty:
        both = known.tasks.merge(problem.tasks)[0]
        rank = ranks(self.order, both)
        old, new = (rank[both.lookup(index.columns())] for index in (known.tasks, problem.tasks))
        sequence, groups = np.argsort(old), problem.data.n_groups
        before, after = (np.searchsorted(old[sequence], new, side) for side in ("left", "right"))
        has_before, has_after = before > 0, after < len(old)
        # With one neighbour, it stands on both sides at half the strength.
        sides = np.where(has_before, before - 1, after), np.where(has_after, after, before - 1)
        coef = known.coef.reshape(groups, len(old), -1)[:, sequence]
        first, second = (np.vstack([*coef[:, side.clip(0, len(old) - 1)]]) for side in sides)
        strength = np.tile(1 + (has_before & has_after), groups) * self.strength / known.n_tasks
        if self.jumps:
            return BoxDistance(strength, np.minimum(first, second), np.maximum(first, second))
        return Springs(strength, (first + second) / 2)
