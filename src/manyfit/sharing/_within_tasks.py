"""Features of which each task has its own range, measured from each task's own mean.

Shrinking intercepts presumes that tasks are alike at one common point. Far from its rows, a task's
intercept is mostly its slope times the distance, so shrinking one bends the other.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from manyfit._methods.rows.design import DenseDesign
from manyfit._methods.rows.kernels import per_row, task_sums
from manyfit._methods.rows.problem import Control, Problem, Solution
from manyfit._methods.rows.tasks import Block, TaskData
from manyfit._methods.tuning.search import Candidate, Search
from manyfit._model.per_task.scaling import Scaling
from manyfit._model.per_task.task_linear import Member
from manyfit._model.per_task.weights import Weights
from manyfit._model.records import storable
from manyfit._table.ranges import LEAST_WITHIN, has_own_range, within_share
from manyfit._table.task_index import TaskIndex
from manyfit._typing import Floats, Ints
from manyfit.sharing._base import Sharing

MOST_FEATURES = 5000  # centring makes the rows dense


@storable("ranges")
@dataclass(frozen=True)
class Ranges:
    columns: Ints
    factor: Floats  # for every feature; it gives a centred one the variance that it had

    def apply(self, problem: Problem) -> Problem:
        return replace(problem, data=problem.data.transform(_centred, self))

    def applied(self, problem: Problem, search: Search) -> tuple[Problem, Search]:
        inner = self.apply(problem)
        make_folds = cache(lambda: replace(search.folds, data=inner.data))
        return inner, replace(search, make_folds=make_folds)

    def around(self, inner: Candidate, problem: Problem) -> Candidate:
        """A candidate for the centred rows, as one for `problem`."""
        assert isinstance(inner.sharing, Sharing)
        return replace(
            inner, sharing=WithinTasks(inner.sharing), problem=problem,
            solve=lambda control: self.restore(inner.fit(control), problem),
        )  # fmt: skip

    def restore(self, inner: Solution, problem: Problem) -> Solution:
        return replace(
            inner, problem=replace(inner.problem, data=problem.data),
            parts=problem.data.map(_restored, inner.parts, self),
            details=inner.details | {"ranges": self, "centred_shared": inner.weights.shared},
        )  # fmt: skip


@storable("within_tasks")
class WithinTasks(Sharing):
    """Another kind, fitted with such features centred. Only `sharing="auto"` makes one."""

    def __init__(self, kind: Sharing) -> None:
        self.kind = kind

    def label(self) -> str:
        return f"{self.kind.label()} within tasks"

    def settings(self) -> dict[str, object]:
        return self.kind.settings()

    def tune(self, problem: Problem, search: Search, validate: bool) -> Candidate:
        ranges = own_ranges(problem.data)
        if ranges is None:
            return self.kind.tune(problem, search, validate)
        return ranges.around(self.kind.tune(*ranges.applied(problem, search), validate), problem)

    def adapt(
        self, problem: Problem, member: Member, control: Control, index: TaskIndex, fitted: Weights
    ) -> Solution:
        ranges, inner = (
            member.details["ranges"],
            replace(member, shared=member.details["centred_shared"]),
        )
        solution = self.kind.adapt(ranges.apply(problem), inner, control, index, fitted)
        return ranges.restore(solution, problem)

    def attributes(self, member: Member, fitted: Weights, scaling: Scaling) -> dict[str, object]:
        factor = scaling.factor * member.details["ranges"].factor
        return self.kind.attributes(member, fitted, replace(scaling, factor=factor))


def own_ranges(data: TaskData) -> Ranges | None:
    """The features that vary inside the tasks, but much less than between them, if any do."""
    if data.n_features > MOST_FEATURES:
        return None
    between, sums, n_rows, n_tasks = data.total(_between_tasks)
    total = data.mean_squares - sums[:-1] ** 2 / sums[-1]
    share = within_share(data.mean_squares - between, total, n_rows, n_tasks)
    is_ranged = has_own_range(share) & (total > LEAST_WITHIN * data.mean_squares)
    factor = np.where(is_ranged, share, 1.0) ** -0.5
    return Ranges(np.flatnonzero(is_ranged), factor) if is_ranged.any() else None


def _between_tasks(block: Block) -> tuple[Floats, Floats, int, int]:
    sums = block.design.collapse(block.weight)
    squares = sums.squares(1 / np.where(sums.ones > 0, sums.ones, np.inf))[:-1]
    total = sums.back_project(np.ones((sums.n_rows, 1)))[0]
    return squares, total, int(np.count_nonzero(block.weight)), int(np.count_nonzero(sums.ones))


def _task_means(block: Block, columns: Ints) -> Floats:
    mass = task_sums(block.weight, block.starts)
    return (
        block.design.collapse(block.weight).columns(columns) / np.where(mass > 0, mass, 1)[:, None]
    )


def _centred(block: Block, ranges: Ranges) -> Block:
    rows = block.design.dense().copy()
    rows[:, ranges.columns] -= per_row(_task_means(block, ranges.columns), block.starts)
    rows[:, :-1] *= ranges.factor
    return replace(block, design=DenseDesign(rows, block.starts))


def _restored(block: Block, inner: Weights, ranges: Ranges) -> Weights:
    """A centred feature's slope is left out of the shared model, which does not know the mean."""
    columns, shared = ranges.columns, inner.shared.copy()
    coef = inner.deviations() * ranges.factor
    coef[:, columns] += shared[block.group, columns] * ranges.factor[columns]
    shared[:, columns] = 0.0
    moved = np.einsum("tj,tj->t", coef[:, columns], _task_means(block, columns))
    return Weights(shared, coef, None, inner.intercepts - moved)
