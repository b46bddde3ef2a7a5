"""Tasks that lie near a common subspace."""

import numpy as np

from manyfit._checks import check_flag
from manyfit._methods.convex.penalties.trace import TraceBall, TracePenalty
from manyfit._methods.random_effects.refit import refit_in_subspace
from manyfit._methods.rows.problem import Control, Problem, Solution
from manyfit._model.records import storable
from manyfit.sharing._penalised import Penalised


@storable("trace_norm")
class TraceNorm(Penalised):
    """Make the tasks differ along few directions, by the sum of the singular values of SV.

    S is the identity under ``task_weight="size"``, and ``diag(sqrt(mean n / n_t))`` under "equal".

    Parameters
    ----------
    alpha : float, optional
        The penalty is ``alpha / sqrt(T) * |SV|_tr``. Tuned if neither this nor `radius` is given.
    radius : float, optional
        Instead of the penalty, require ``|SV|_tr <= radius * sqrt(T)``; the paper's B.
    refit : bool, default=False
        Keep only the subspace, and learn the variances inside it by marginal likelihood. This
        undoes the trace norm's shrinkage of strong directions. For the squared, logistic and
        Poisson losses.

    References
    ----------
    Maurer and Pontil, "Excess risk bounds for multitask learning with trace norm
    regularization" (2013).
    """

    def __init__(
        self, alpha: float | None = None, radius: float | None = None, refit: bool = False
    ) -> None:
        self.alpha = alpha
        self.radius = radius
        self.refit = refit

    @property
    def losses(self) -> tuple[str, ...] | None:
        return ("squared", "logistic", "poisson") if self.refit else None

    @property
    def runs_on_cluster(self) -> bool:
        return self.radius is None

    @property
    def is_trace_norm(self) -> bool:
        return not self.refit

    def label(self) -> str:
        return "TraceNorm(refit)" if self.refit else "TraceNorm"

    def check(self) -> None:
        super().check()
        check_flag("TraceNorm's refit", self.refit)

    def penalty(self, problem: Problem, n_tasks: int) -> TracePenalty | TraceBall:
        if self.radius is None:
            return TracePenalty(self.strength / np.sqrt(n_tasks))
        faint = 1e-9 * problem.loss_curvature * problem.data.mean_squares.sum() / n_tasks
        return TraceBall(self.radius * np.sqrt(n_tasks), faint)

    def solve(self, problem: Problem, control: Control, start: Solution | None) -> Solution:
        solution = super().solve(problem, control, start)
        return refit_in_subspace(solution, control) if self.refit else solution
