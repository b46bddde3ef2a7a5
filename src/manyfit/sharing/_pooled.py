"""One model for all tasks."""

from dataclasses import replace

import numpy as np

from manyfit._methods.convex.solve import solve_ridge
from manyfit._methods.rows.problem import Control, Problem, Solution
from manyfit._model.records import storable
from manyfit.sharing._base import Sharing


@storable("pooled")
class Pooled(Sharing):
    """Share everything: V = 0 and every b_t = 0. A baseline.

    The model is w0 and b0 alone, so there is a w0 whatever ``fit_shared`` says, and its ridge is
    the estimator's ``shared_alpha``.
    """

    runs_on_cluster = True

    def configure(self, problem: Problem) -> Problem:
        return replace(problem, fit_shared=True, intercept_alpha=np.inf)

    def solve(self, problem: Problem, control: Control, start: Solution | None) -> Solution:
        return solve_ridge(problem, np.inf, control, start)
