"""A few tasks that are unlike the rest."""

import numpy as np

from manyfit._methods.convex.penalties.groups import TaskNorms
from manyfit._methods.rows.problem import Problem
from manyfit._model.per_task.scaling import Scaling
from manyfit._model.per_task.task_linear import Member
from manyfit._model.per_task.weights import Weights
from manyfit._model.records import storable
from manyfit.sharing._penalised import Penalised


@storable("outlier_tasks")
class OutlierTasks(Penalised):
    """Let a few whole tasks go their own way: ``alpha / T * sum_t |v_t|``.

    Every other task has v_t = 0. In a `Sum` it takes up the tasks that do not follow the other
    part's pattern, so that they do not distort it.

    The estimator gains ``outlier_scores_`` (n_tasks,), the norms ``|v_t|`` in the units that are
    penalised, and ``outlier_tasks_``, the labels of the tasks whose score is not 0, largest first.
    A tuned `alpha` aims at prediction and lets some ordinary tasks in with small scores, so look
    for the step in the scores.

    Parameters
    ----------
    alpha : float, optional
        The strength; tuned if None.
    """

    def __init__(self, alpha: float | None = None) -> None:
        self.alpha = alpha

    def penalty(self, problem: Problem, n_tasks: int) -> TaskNorms:
        return TaskNorms(self.strength / n_tasks)

    def attributes(self, member: Member, fitted: Weights, scaling: Scaling) -> dict[str, object]:
        squares = (fitted.deviations() ** 2).sum(axis=1).reshape(len(fitted.shared), -1)
        return {"outlier_scores_": np.sqrt(squares.sum(axis=0))}
