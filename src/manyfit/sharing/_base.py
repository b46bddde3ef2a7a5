"""What an estimator asks of a kind of sharing."""

from collections.abc import Mapping
from copy import copy
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator

from manyfit._methods.convex.solve import solve_in_prior
from manyfit._methods.rows.problem import Control, Problem, Solution
from manyfit._methods.rows.scaling import Scaling
from manyfit._methods.tuning.search import Axis, Candidate, Search, shared_axes, tune
from manyfit._model.per_task.task_linear import Member
from manyfit._model.per_task.weights import Weights
from manyfit._table.task_index import TaskIndex


class Sharing(BaseEstimator):
    """A statement of what the tasks share. A kind overrides `solve`, and the rest as it needs."""

    @property
    def losses(self) -> tuple[str, ...] | None:
        """The names of the losses that this kind takes; None for all."""
        return None

    def check(self) -> None:
        """Refuse invalid parameters."""

    @property
    def runs_on_cluster(self) -> bool:
        """Whether, under a smooth loss, its solver reaches the rows by sums over blocks alone."""
        return False

    @property
    def is_trace_norm(self) -> bool:
        """Whether it is the penalty or the constraint of the paper's bounds, and nothing more."""
        return False

    def label(self) -> str:
        """A short name for tables of results."""
        return type(self).__name__

    def settings(self) -> dict[str, object]:
        """The parameters that are plain values, for tables of results."""
        params = self.get_params(deep=False).items()
        return {name: value for name, value in params if np.isscalar(value) or name == "ranks"}

    def extend(self, index: TaskIndex) -> TaskIndex:
        """Add tasks that have no rows but can be predicted all the same."""
        return index

    def configure(self, problem: Problem) -> Problem:
        """Fix the parts of the objective that this kind overrules."""
        return problem

    def axes(self, problem: Problem, control: Control) -> list[Axis]:
        """The values to try for each parameter left at None. The problem has starting strengths."""
        return []

    def shared_axes(self, problem: Problem) -> list[Axis]:
        """The same for `shared_alpha` and `intercept_alpha`."""
        return shared_axes(problem)

    def with_values(self, values: Mapping[str, float]) -> Self:
        """A copy at one point of the axes."""
        return copy(self).set_params(**values)

    def tune(self, problem: Problem, search: Search, validate: bool) -> Candidate:
        """Choose what is left at None; `validate` asks for a held-out loss even if nothing is."""
        return tune(self, self.configure(problem), search, validate)

    def solve(self, problem: Problem, control: Control, start: Solution | None) -> Solution:
        """Fit with every parameter set. `start` solved a nearby problem on the same tasks."""
        raise NotImplementedError

    def adapt(
        self, problem: Problem, member: Member, control: Control, index: TaskIndex, fitted: Weights
    ) -> Solution:
        """Fit the problem's tasks with everything shared held fixed.

        `index` and `fitted` are the model's present tasks and their weights.
        """
        assert member.prior is not None
        return solve_in_prior(problem, member.prior, member.shared, control)

    def attributes(self, member: Member, fitted: Weights, scaling: Scaling) -> dict[str, object]:
        """Fitted attributes that this kind gives the estimator, in the user's units."""
        return {}
