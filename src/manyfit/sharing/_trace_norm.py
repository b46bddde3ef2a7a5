"""Tasks that lie near a common subspace."""

from dataclasses import replace

import numpy as np

from manyfit._checks import check_flag
from manyfit._convex.elimination import eliminate
from manyfit._convex.penalties.trace import TraceBall, TracePenalty
from manyfit._convex.shapes import Subspace
from manyfit._convex.solve import pooled_gradients
from manyfit._convex.splitting import split
from manyfit._model.records import storable
from manyfit._numerics.linalg import thin_svd
from manyfit._random_effects.refit import refit_in_subspace
from manyfit._rows.problem import Control, Prior, Problem, Solution, split_weights
from manyfit._tuning.search import Axis, norm_axis
from manyfit.sharing._base import Sharing, check_alpha_or_radius


@storable("trace_norm")
class TraceNorm(Sharing):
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
        undoes the trace norm's shrinkage of strong directions. For the squared and logistic losses.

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
        return ("squared", "logistic") if self.refit else None

    @property
    def runs_on_cluster(self) -> bool:
        return self.radius is None

    def label(self) -> str:
        return "TraceNorm(refit)" if self.refit else "TraceNorm"

    def check(self) -> None:
        check_alpha_or_radius(self)
        check_flag("TraceNorm's refit", self.refit)

    def axes(self, problem: Problem, control: Control) -> list[Axis]:
        if self.alpha is not None or self.radius is not None:
            return []
        norm = pooled_gradients(problem, control, scaled=True).operator_norm
        return [norm_axis("alpha", np.sqrt(problem.data.n_tasks) * norm)]

    def solve(self, problem: Problem, control: Control, start: Solution | None) -> Solution:
        solution = self._solve_convex(problem, control, start)
        return refit_in_subspace(solution, control) if self.refit else solution

    def _solve_convex(self, problem: Problem, control: Control, start: Solution | None) -> Solution:
        root = np.sqrt(problem.data.n_tasks)
        if self.radius is not None:
            solution = split(problem, TraceBall(self.radius * root), control, start)
            assert solution.gradients is not None
            return _as_factors(solution, solution.gradients.operator_norm)
        strength = self.alpha / root
        if problem.loss.has_newton_solve:
            shape = Subspace.empty(strength, problem.data.n_features)
            return eliminate(problem, shape, control, start)
        return _as_factors(split(problem, TracePenalty(strength), control, start), strength)


def _as_factors(solution: Solution, strength: float) -> Solution:
    """Write V as codes times the basis in which the penalty, or the multiplier, acts as a ridge."""
    problem, weights = solution.problem, solution.weights
    scale = problem.data.joined("task_scale")[:, None]
    left, values, right = thin_svd(weights.codes * scale)
    kept = values > 1e-12 * values.max(initial=0.0)
    # A constraint that does not bind has no multiplier; a faint ridge keeps new tasks well posed.
    faint = 1e-9 * problem.loss_curvature * problem.data.mean_squares.sum() / problem.data.n_tasks
    lengths = np.sqrt(values[kept] / np.maximum(strength, faint * values[kept]))
    basis = lengths[:, None] * right[kept]
    factors = replace(weights, codes=left[:, kept] * (values[kept] / lengths) / scale, basis=basis)
    prior = Prior(basis, uses_task_scale=True)
    return replace(solution, parts=split_weights(problem.data, factors), prior=prior)
