"""A fitted linear multitask model, on encoded features and numbered tasks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from manyfit._model.records import storable
from manyfit._numerics.linalg import thin_svd
from manyfit._rows.build import Weighting
from manyfit._rows.problem import Solution
from manyfit._rows.scaling import Scaling
from manyfit._rows.weights import Weights, average, join
from manyfit._typing import Array
from manyfit.sharing._base import Member


@storable("linear_model")
@dataclass(frozen=True)
class LinearModel:
    members: list[Member]
    weights: Weights  # the members' average, in solvers' units
    fallback: Array  # (n_groups, n_features + 1): the model for an unseen task, in solvers' units
    scaling: Scaling
    weighting: Weighting

    @classmethod
    def assemble(
        cls,
        members: list[Member],
        solutions: Sequence[Solution],
        scaling: Scaling,
        weighting: Weighting,
    ) -> "LinearModel":
        shares = [member.share for member in members]
        fallback = np.tensordot(shares, [_fallback(solution) for solution in solutions], 1)
        weights = average([solution.weights for solution in solutions], shares)
        return cls(members, weights, fallback, scaling, weighting)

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
    def spectrum(self) -> tuple[Array, Array]:
        """The singular values and right singular vectors of V, in the user's units."""
        weights = self.user_weights
        small = (
            weights.deviations()
            if weights.basis is None
            else np.linalg.qr(weights.codes, "r") @ weights.basis
        )
        _, values, vectors = thin_svd(small)
        kept = values > 1e-13 * values.max(initial=0.0)
        largest = [vector[np.abs(vector).argmax()] for vector in vectors[kept]]
        return values[kept], vectors[kept] * np.sign(largest)[:, None]

    def by_task(self, values: Array) -> Array:
        """From one row a (class, task) to an axis of tasks and, past two, one of classes."""
        if self.n_groups == 1:
            return values
        shape = (self.n_groups, len(values) // self.n_groups, *values.shape[1:])
        return values.reshape(shape).swapaxes(0, 1)

    def scores(self, X: Any, task: Array | None) -> Array:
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
            fallback = self.scaling.restore_models(self.fallback)
            out[unseen] = X[unseen] @ fallback[:, :-1].T + fallback[:, -1]
        return out

    def merged(self, solutions: Sequence[Solution], source: Array) -> "LinearModel":
        """With the members' solutions for some tasks. `source` numbers old tasks, then those."""
        new = average([s.weights for s in solutions], [member.share for member in self.members])
        n_old, n_new = (len(w.codes) // self.n_groups for w in (self.weights, new))
        rows = [
            np.where(
                source < n_old, source + g * n_old, source + (self.n_groups - 1) * n_old + g * n_new
            )
            for g in range(self.n_groups)
        ]
        return replace(self, weights=join([self.weights, new]).take(np.concatenate(rows)))


def _fallback(solution: Solution) -> Array:
    """The shared model, with the mean task standing in for any part of it that was not fitted."""
    weights, mask = solution.weights, solution.problem.shared_mask
    return weights.shared if mask.all() else np.where(mask, weights.shared, weights.mean_task())
