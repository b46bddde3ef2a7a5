"""Tasks that differ in the same few features."""

from dataclasses import replace

import numpy as np

from manyfit._checks import check_number
from manyfit._convex.coordinates import descend_by_features, suitable_grid
from manyfit._convex.elimination import eliminate
from manyfit._convex.shapes import Columns
from manyfit._convex.solve import pooled_gradients
from manyfit._convex.splitting import split
from manyfit._model.records import storable
from manyfit._rows.problem import Control, Prior, Problem, Solution
from manyfit._tuning.search import Axis, norm_axis
from manyfit.sharing._base import Sharing


@storable("joint_sparse")
class JointSparse(Sharing):
    """Select features for all tasks at once: ``alpha / sqrt(T) * sum_j |V[:, j]|``.

    A feature that is left out has exactly the shared weight in every task. So this selects the
    features whose effect varies by task or, with ``fit_shared=False``, those that matter at all.

    Parameters
    ----------
    alpha : float, optional
        The strength; tuned if None.
    """

    def __init__(self, alpha: float | None = None) -> None:
        self.alpha = alpha

    def check(self) -> None:
        check_number("JointSparse's alpha", self.alpha, optional=True)

    def axes(self, problem: Problem, control: Control) -> list[Axis]:
        if self.alpha is not None:
            return []
        squares = pooled_gradients(problem, control, scaled=False).column_squares
        return [norm_axis("alpha", np.sqrt(problem.data.n_tasks * squares.max(initial=0.0)))]

    def solve(self, problem: Problem, control: Control, start: Solution | None) -> Solution:
        shape = Columns.empty(self.alpha / np.sqrt(problem.data.n_tasks), problem.data.n_features)
        grid = suitable_grid(problem)
        if grid is not None:
            return descend_by_features(problem, grid, shape.strength, control, start)
        if problem.loss.has_newton_solve:
            return eliminate(problem, shape, control, start)
        solution = split(problem, shape.penalty, control, start)
        norms = np.linalg.norm(solution.weights.codes, axis=0)
        return replace(solution, prior=Prior.diagonal(np.sqrt(norms / shape.strength)))
