"""What the convex kinds have in common: all but the formula of the penalty."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from manyfit._checks import check_number
from manyfit._methods.convex.penalties.base import Penalty
from manyfit._methods.convex.penalties.ridge import PriorCost, ScaledPriorCost
from manyfit._methods.convex.per_task import with_offset
from manyfit._methods.convex.solve import minimise, pooled_gradients
from manyfit._methods.convex.splitting import Part, split
from manyfit._methods.rows.problem import Control, Problem, Solution, split_weights
from manyfit._methods.tuning.search import Axis, norm_axis, task_ridge_axis
from manyfit._model.per_task.task_linear import Member, Prior
from manyfit._model.per_task.weights import Weights
from manyfit._table.task_index import TaskIndex
from manyfit._typing import Floats
from manyfit.sharing._base import Sharing


class Known(NamedTuple):
    """What a model knows of V, or of one part of it, when new tasks come."""

    n_tasks: int  # the T of the objective
    tasks: TaskIndex
    coef: Floats
    prior: Prior | None


class Penalised(Sharing):
    """A convex penalty on V with the strength `alpha`. A kind overrides `penalty`."""

    alpha: float | None
    radius: float | None = None  # of a constraint in the penalty's place

    def penalty(self, problem: Problem, n_tasks: int) -> Penalty:
        """On the problem's tasks, when the objective's T is `n_tasks`."""
        raise NotImplementedError

    def new_task_penalty(self, problem: Problem, known: Known) -> Penalty:
        """On the problem's tasks, when the known ones are held fixed."""
        if known.prior is None:
            return self.penalty(problem, known.n_tasks)
        return (ScaledPriorCost if known.prior.uses_task_scale else PriorCost)(known.prior)

    @property
    def is_quadratic(self) -> bool:
        """If not, the penalty is a norm."""
        return False

    @property
    def ignores_mean(self) -> bool:
        """Whether adding one vector to every task costs nothing."""
        return False

    @property
    def strength(self) -> float:
        """`alpha`, once it is chosen."""
        assert self.alpha is not None
        return self.alpha

    def check(self) -> None:
        name = type(self).__name__
        check_number(f"{name}'s alpha", self.alpha, optional=True)
        check_number(f"{name}'s radius", self.radius, optional=True)
        if self.alpha is not None and self.radius is not None:
            raise ValueError(
                f"{name} got both alpha={self.alpha} and radius={self.radius}; give alpha for a "
                "penalty or radius for a constraint, not both."
            )

    def configure(self, problem: Problem) -> Problem:
        return problem.with_free_mean() if self.ignores_mean else problem

    def axes(self, problem: Problem, control: Control, from_noise: bool = False) -> list[Axis]:
        """A norm starts where V is just 0 or, `from_noise`, where pure noise would leave it so."""
        if self.alpha is not None or self.radius is not None:
            return []
        if self.is_quadratic:
            return [task_ridge_axis("alpha", problem)]
        unit = self.with_values({"alpha": 1.0}).penalty(problem, problem.data.n_tasks)
        gradients = pooled_gradients(problem, control, unit.uses_task_scale)
        axis = norm_axis("alpha", 1 / unit.conjugate(gradients).limit)
        if not from_noise:
            return [axis]
        return [axis.from_value(1 / unit.conjugate(gradients.noise()).limit)]

    def solve(self, problem: Problem, control: Control, start: Solution | None) -> Solution:
        return minimise(problem, self.penalty(problem, problem.data.n_tasks), control, start)

    def adapt(
        self, problem: Problem, member: Member, control: Control, index: TaskIndex, fitted: Weights
    ) -> Solution:
        if member.prior is not None:
            return super().adapt(problem, member, control, index, fitted)
        known = Known(member.n_tasks, index, fitted.deviations(), None)
        return split_around(problem, [self.new_task_penalty(problem, known)], member, control)[0]


def split_around(
    problem: Problem, penalties: Sequence[Penalty], member: Member, control: Control
) -> tuple[Solution, list[Part]]:
    """Fit new tasks around the member's shared models."""
    data = problem.data.transform(with_offset, member.shared)
    solution, parts = split(problem.tasks_alone(data), penalties, control)
    weights = replace(solution.weights, shared=np.array(member.shared))
    return replace(solution, problem=problem, parts=split_weights(data, weights)), parts
