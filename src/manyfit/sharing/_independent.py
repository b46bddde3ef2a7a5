"""A separate model for each task."""

from dataclasses import replace

from manyfit._convex.penalties.ridge import TaskBalls
from manyfit._convex.solve import solve_ridge
from manyfit._convex.splitting import split
from manyfit._inputs.task_index import TaskIndex
from manyfit._model.records import storable
from manyfit._rows.problem import Control, Problem, Solution
from manyfit._rows.weights import Weights
from manyfit._tuning.search import Axis, task_ridge_axis
from manyfit.sharing._base import Member, Sharing, check_alpha_or_radius


@storable("independent")
class Independent(Sharing):
    """Share nothing: there is no w0, and each task has a free intercept. A baseline.

    Parameters
    ----------
    alpha : float, optional
        The penalty is ``alpha / (2 T) * sum_t |v_t|^2``. One value serves all tasks; it is tuned
        if neither this nor `radius` is given.
    radius : float, optional
        Instead of the penalty, require ``|v_t| <= radius`` of every task.
    """

    def __init__(self, alpha: float | None = None, radius: float | None = None) -> None:
        self.alpha = alpha
        self.radius = radius

    def check(self) -> None:
        check_alpha_or_radius(self)

    def configure(self, problem: Problem) -> Problem:
        return replace(problem, fit_shared=False, intercept_alpha=0.0)

    def axes(self, problem: Problem, control: Control) -> list[Axis]:
        return [task_ridge_axis("alpha", problem)] if self.alpha is self.radius is None else []

    def solve(self, problem: Problem, control: Control, start: Solution | None) -> Solution:
        if self.radius is not None:
            return split(problem, TaskBalls(self.radius), control, start)
        assert self.alpha is not None
        return solve_ridge(problem, self.alpha / problem.data.n_tasks, control, start)

    def adapt(
        self, problem: Problem, member: Member, control: Control, index: TaskIndex, fitted: Weights
    ) -> Solution:
        if self.radius is None:
            return super().adapt(problem, member, control, index, fitted)
        return self.solve(problem, control, None)
