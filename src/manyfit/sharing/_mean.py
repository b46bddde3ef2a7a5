"""Tasks close to their mean."""

from manyfit._checks import check_number
from manyfit._convex.solve import solve_ridge
from manyfit._model.records import storable
from manyfit._rows.problem import Control, Problem, Solution
from manyfit._tuning.search import Axis, task_ridge_axis
from manyfit.sharing._base import Sharing


@storable("mean")
class Mean(Sharing):
    """Pull every task towards the mean task: ``alpha / (2 T) * sum_t |v_t - mean v|^2``.

    The mean itself costs nothing, so ``shared_alpha`` has no effect on predictions. The exceptions
    are where a free mean would fit the noise: with a kernel, or with ``shared_alpha=None`` and at
    most two rows a feature in all. There the mean is w0, if there is one, and has its ridge.

    Parameters
    ----------
    alpha : float, optional
        The strength; tuned if None.

    References
    ----------
    Evgeniou and Pontil, "Regularized multi-task learning" (2004).
    """

    def __init__(self, alpha: float | None = None) -> None:
        self.alpha = alpha

    def check(self) -> None:
        check_number("Mean's alpha", self.alpha, optional=True)

    def configure(self, problem: Problem) -> Problem:
        return problem.with_free_mean()

    def axes(self, problem: Problem, control: Control) -> list[Axis]:
        return [task_ridge_axis("alpha", problem)] if self.alpha is None else []

    def solve(self, problem: Problem, control: Control, start: Solution | None) -> Solution:
        assert self.alpha is not None
        return solve_ridge(problem, self.alpha / problem.data.n_tasks, control, start)
