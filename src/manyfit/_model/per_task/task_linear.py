"""A linear model for each task, on encoded features and numbered tasks.

It is not a list of `Term`s: its features may be sparse, a wide y asks for every task at each row,
and past two classes each class has a model against the rest.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from manyfit._model.matrices import Matrix
from manyfit._model.per_task.exact_parts import ExactParts
from manyfit._model.per_task.scaling import Scaling
from manyfit._model.per_task.spread import Spread
from manyfit._model.per_task.weights import Weights, average, join
from manyfit._model.records import FOR_FITTING, storable
from manyfit._typing import Array

BY_TASK = "by_task"
"""The key, in a member's details, of an array that has a row for each task as the weights do."""


class TaskScales(Protocol):
    @property
    def task_scale(self) -> Array: ...


@storable("weighting")
@dataclass(frozen=True)
class Weighting:
    """The rule for a_ti and s_t, with the totals of the training rows, which new tasks reuse."""

    rule: str  # "size" or "equal"
    n_rows: float  # independent observations
    n_tasks: int  # those with rows
    unit: float = 1.0  # the sample weight of one observation
    meaning: str = "repeats"  # what the weights of later rows mean, if anything was estimated
    is_discrete: bool = False  # rows were equal by chance

    @classmethod
    def of(cls, rule: str, task_counts: Array) -> "Weighting":
        return cls(rule, float(task_counts.sum()), int(np.count_nonzero(task_counts)))

    @property
    def total_weight(self) -> float:
        """The sum of the sample weights of fit: with none, the number of rows."""
        return float(f"{self.n_rows * self.unit:.12g}")

    def task_scale(self, task_counts: Array) -> Array:
        if self.rule == "size":
            return np.ones(len(task_counts))
        mean = self.n_rows / self.n_tasks
        return np.sqrt(mean / np.where(task_counts > 0, task_counts, mean))


@storable("prior")
@dataclass(frozen=True)
class Prior:
    """A task's deviation is `c @ basis + scale * e`, at the cost (|c|^2 + |e|^2) / 2.

    With everything shared held fixed, most kinds of sharing treat one task in just this way, so the
    prior is all that is needed to fit a new one.
    """

    basis: Array  # (r, n_features)
    scale: Array | None = None  # (n_features,)
    uses_task_scale: bool = False  # the cost is multiplied by s_t^2

    @classmethod
    def diagonal(cls, scale: Array) -> "Prior":
        return cls(np.empty((0, len(scale))), scale)

    @classmethod
    def ridge(cls, n_features: int, strength: float) -> "Prior":
        if strength == np.inf:
            return cls(np.empty((0, n_features)))
        return cls.diagonal(np.full(n_features, strength**-0.5))

    def task_ridge(self, block: TaskScales) -> Array:
        return block.task_scale**2 if self.uses_task_scale else np.ones(len(block.task_scale))


@storable("member")
@dataclass(frozen=True)
class Member:
    """One fitted kind and its share of the model: all that new tasks need, in solvers' units."""

    share: float
    sharing: Any  # with every value chosen
    shared: Array
    prior: Prior | None
    shared_alpha: float | None
    intercept_alpha: float | None
    n_tasks: int  # the T of the objective
    details: dict[str, Any] = field(metadata=FOR_FITTING)


@storable("linear_model")
@dataclass(frozen=True)
class LinearModel:
    members: list[Member]
    weights: Weights  # the members' average, in solvers' units
    fallback: Array  # (n_groups, n_features + 1): the model for an unseen task, in solvers' units
    scaling: Scaling
    weighting: Weighting
    unseen_spread: Spread | None = None  # of a classifier's scores over tasks, around `fallback`
    unseen_shift: float = 0.0  # under a log link, from the median task's intercept to the mean's
    exact: ExactParts | None = None  # with a kernel, what `scores` leaves out

    @property
    def n_groups(self) -> int:
        return len(self.fallback)

    @cached_property
    def user_weights(self) -> Weights:
        return self.scaling.restore(self.weights)

    @cached_property
    def coef(self) -> Array:
        weights = self.user_weights
        coef = weights.deviations()
        coef = (
            coef.copy() if isinstance(weights.codes, np.ndarray) and weights.basis is None else coef
        )
        for own, shared in zip(np.split(coef, self.n_groups), weights.shared, strict=True):
            own += shared[:-1]  # in place: with sparse features this array dwarfs the model
        return self.by_task(coef)

    @cached_property
    def intercept(self) -> Array:
        weights = self.user_weights
        return self.by_task(weights.intercepts + weights.shared[weights.groups, -1])

    @cached_property
    def unseen(self) -> Array:
        """(n_groups, n_features + 1): `fallback` in the user's units, with `unseen_shift`."""
        models = self.scaling.restore_models(self.fallback)
        models[:, -1] += self.unseen_shift
        return models

    def by_task(self, values: Array) -> Array:
        """From one row a (class, task) to an axis of tasks and, past two, one of classes."""
        if self.n_groups == 1:
            return values
        shape = (self.n_groups, len(values) // self.n_groups, *values.shape[1:])
        return values.reshape(shape).swapaxes(0, 1)

    def scores(self, X: Matrix, task: Array | None) -> Array:
        """(n_rows, n_groups) for each row's task, or (n_rows, n_tasks, n_groups) for all."""
        weights = self.user_weights
        n_tasks = len(weights.codes) // self.n_groups
        out = X @ weights.shared[:, :-1].T + weights.shared[:, -1]
        if task is None:
            features = X if weights.basis is None else X @ weights.basis.T
            own = features @ np.asarray(weights.codes).T
            own = (own + weights.intercepts).reshape(X.shape[0], self.n_groups, n_tasks)
            return out[:, None, :] + own.swapaxes(1, 2)
        for group in range(self.n_groups):
            out[:, group] += weights.own_part(X, task.clip(min=0) + group * n_tasks)
        unseen = np.flatnonzero(task < 0)
        if len(unseen):
            out[unseen] = X[unseen] @ self.unseen[:, :-1].T + self.unseen[:, -1]
        return out

    def merged(
        self, parts: Sequence[Weights], by_task: Sequence[Array | None], source: Array
    ) -> "LinearModel":
        """With the members' weights for some tasks. `source` numbers old tasks, then those."""
        new = average(parts, [member.share for member in self.members])
        n_old, n_new = (len(w.codes) // self.n_groups for w in (self.weights, new))
        rows = [
            np.where(
                source < n_old, source + g * n_old, source + (self.n_groups - 1) * n_old + g * n_new
            )
            for g in range(self.n_groups)
        ]
        order, members = np.concatenate(rows), []
        for member, own in zip(self.members, by_task, strict=True):
            kept = (
                {} if own is None else {BY_TASK: np.vstack([member.details[BY_TASK], own])[order]}
            )
            members.append(replace(member, details=member.details | kept))
        return replace(self, members=members, weights=join([self.weights, new]).take(order))
