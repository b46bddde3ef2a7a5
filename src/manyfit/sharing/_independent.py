"""A separate model for each task."""

from dataclasses import replace

from manyfit._methods.convex.penalties.ridge import Ridge, TaskBalls
from manyfit._methods.rows.problem import Problem
from manyfit._model.records import storable
from manyfit.sharing._penalised import Penalised


@storable("independent")
class Independent(Penalised):
    """Share nothing: there is no w0, and each task has a free intercept. A baseline.

    Parameters
    ----------
    alpha : float, optional
        The penalty is ``alpha / (2 T) * sum_t |v_t|^2``. One value serves all tasks; it is tuned
        if neither this nor `radius` is given.
    radius : float, optional
        Instead of the penalty, require ``|v_t| <= radius`` of every task.
    """

    is_quadratic = True

    def __init__(self, alpha: float | None = None, radius: float | None = None) -> None:
        self.alpha = alpha
        self.radius = radius

    @property
    def runs_on_cluster(self) -> bool:
        return self.radius is None

    def configure(self, problem: Problem) -> Problem:
        return replace(problem, fit_shared=False, intercept_alpha=0.0)

    def penalty(self, problem: Problem, n_tasks: int) -> Ridge | TaskBalls:
        return Ridge(self.strength / n_tasks) if self.radius is None else TaskBalls(self.radius)
