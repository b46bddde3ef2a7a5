"""Minimise a smooth term in a factored tensor, plus a strength times every part's sum of squares.

L-BFGS moves all parts at once. Its preconditioner is the Hessian that each part would have alone if
the data were spread evenly, so that a step is about one sweep of alternating least squares at the
cost of a gradient. The problem is not convex: the result is a local minimum.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, Self

import numpy as np
from scipy.optimize import minimize_scalar

from manyfit._methods.numerics.lbfgs import Lbfgs
from manyfit._methods.rows.problem import Control
from manyfit._typing import Array

DEAD = 1e-8  # a component this much smaller than the largest is dropped
RANKS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128)  # those that validation tries
STEPS_PER_ROUND, GENTLE_STEPS, WINDOW = 25, 6, 4

Solve = Callable[[list[Array]], list[Array]]


@dataclass(frozen=True)
class Factored(ABC):
    parts: list[Array]

    @classmethod
    @abstractmethod
    def zero(cls, shape: Sequence[int]) -> Self: ...

    @classmethod
    @abstractmethod
    def ranks_for(cls, wanted: Sequence[int], shape: Sequence[int]) -> tuple[int, ...]:
        """The ranks, one a mode, cut down to those that a tensor of this shape can use."""

    @property
    @abstractmethod
    def factors(self) -> list[Array]: ...

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.factors))

    @property
    def ranks(self) -> tuple[int, ...]:
        return tuple(factor.shape[1] for factor in self.factors)

    @property
    def is_zero(self) -> bool:
        return not all(part.any() for part in self.parts)

    @abstractmethod
    def at(self, cells: Array) -> Array:
        """The values at (n_cells, n_modes) positions. NumPy alone: no compilation."""

    @abstractmethod
    def misfit(self, cells: Array, target: Array, weight: Array) -> tuple[Array, list[Array]]:
        """`at(cells) - target`, and the gradients of half its weighted sum of squares."""

    @abstractmethod
    def balanced(self, ranks: Sequence[int] | None = None) -> Self:
        """The same tensor at a lower penalty, without dead components or any past `ranks`."""

    @abstractmethod
    def extension(
        self, ranks: Sequence[int], term: "SmoothTerm", others: Array, rng: np.random.Generator
    ) -> Callable[[float], Self]:
        """A line of tensors of larger ranks, from this one at 0 downhill to about 1."""

    @abstractmethod
    def preconditioned(self, masses: Sequence[Array], ridge: float) -> tuple[Self, Solve]:
        """The same tensor, and the map from its parts' gradients to Newton's step for each alone.

        A cell's second derivative is taken to be the product of its positions' masses.
        """


class SmoothTerm(Protocol):
    """The rest of the objective, in the tensor and a vector of other unknowns."""

    @property
    def masses(self) -> list[Array]:
        """One array a mode; their outer product is roughly each cell's second derivative."""

    @property
    def curvature(self) -> float:
        """The typical second derivative in one cell."""

    @property
    def other_curvatures(self) -> Array:
        """That in each of the other unknowns; infinite for one that is held fixed."""

    @property
    def floor(self) -> float:
        """An objective below this is a perfect fit."""

    def evaluate(self, tensor: Any, others: Array) -> tuple[float, list[Array], Array]:
        """The value, its gradients in the tensor's parts, and that in the other unknowns."""

    def directions(
        self, tensor: Any, others: Array, counts: Sequence[int], rng: np.random.Generator
    ) -> list[Array]:
        """For each mode, the gradient's leading left singular vectors times their values."""


@dataclass(frozen=True)
class Descent:
    tensor: Any
    others: Array
    objective: float = np.inf
    n_iter: int = 0
    converged: bool = False


def ridge_solver(mass: Array, gram: Array, ridge: float) -> Callable[[Array], Array]:
    """Multiplies each row i of a matrix by the inverse of mass[i] * gram + ridge."""
    values, vectors = np.linalg.eigh(gram)
    sizes = np.outer(mass, values.clip(min=0.0) + DEAD * values[-1]) + ridge
    return lambda matrix: (matrix @ vectors / sizes) @ vectors.T


def largest_strength(size: float, curvature: float, n_parts: int) -> float:
    """The strength at which one component of this Frobenius size is no better than none."""
    power = 2 / n_parts
    kept = size * (2 - 2 * power) / (2 - power)
    if power == 1:
        return curvature * size / 2
    return curvature * (size - kept / 2) * kept ** (1 - power) / n_parts


def descend(
    term: SmoothTerm, ranks: Sequence[int], strength: float, control: Control, start: Descent
) -> Descent:
    """Stop once a round of steps gains less than `control.tol` of the objective."""
    tensor, others, n_iter = start.tensor.balanced(ranks), start.others, 0
    if tensor.is_zero or tensor.ranks != tuple(ranks):
        if tensor.is_zero:  # what the other unknowns explain should not steer the first directions
            others = _round(term, tensor, others, strength, STEPS_PER_ROUND, control.tol)[0].others
        tensor = _grow(term, tensor, others, ranks, control.seed)
        # Every small component is drawn to 0 by the penalty, so new ones get a head start.
        steps = min(GENTLE_STEPS, control.max_iter - 1)
        point, n_iter = _round(term, tensor, others, strength / 30, steps, control.tol)
        tensor, others = point.tensor.balanced(), point.others
    objective = _evaluate(term, tensor, others, strength).value
    while True:
        most = min(STEPS_PER_ROUND, control.max_iter - n_iter)
        point, steps = _round(term, tensor, others, strength, most, control.tol)
        point = _evaluate(term, point.tensor.balanced(), point.others, strength)
        converged = objective - point.value <= control.tol * max(point.value, term.floor)
        tensor, others, objective = point.tensor, point.others, point.value
        n_iter += max(steps, 1)
        if converged or n_iter >= control.max_iter:
            break
    if (zero := _evaluate(term, tensor.zero(tensor.shape), others, strength)).value <= objective:
        tensor, objective = zero.tensor, zero.value
    return Descent(tensor, others, objective, n_iter, converged)


@dataclass(frozen=True)
class _Point:
    tensor: Factored
    others: Array
    x: Array
    value: float
    gradient: Array


def _pack(parts: Sequence[Array], others: Array) -> Array:
    return np.concatenate([*(part.ravel() for part in parts), others])


def _unpack(x: Array, like: Factored) -> tuple[list[Array], Array]:
    parts, start = [], 0
    for part in like.parts:
        parts.append(x[start : start + part.size].reshape(part.shape))
        start += part.size
    return parts, x[start:]


def _evaluate(term: SmoothTerm, tensor: Factored, others: Array, strength: float) -> _Point:
    value, gradients, other_gradient = term.evaluate(tensor, others)
    x, gradient = _pack(tensor.parts, others), _pack(gradients, other_gradient)
    penalised = x[: len(x) - len(others)]
    gradient[: len(penalised)] += 2 * strength * penalised
    return _Point(tensor, others, x, value + strength * float(penalised @ penalised), gradient)


def _evaluate_at(term: SmoothTerm, strength: float, x: Array, nearby: _Point) -> _Point:
    parts, others = _unpack(x, nearby.tensor)
    return _evaluate(term, type(nearby.tensor)(parts), others, strength)


def _round(
    term: SmoothTerm, tensor: Factored, others: Array, strength: float, most: int, tol: float
) -> tuple[_Point, int]:
    """Up to `most` steps with one preconditioner; fewer if they stop paying."""
    tensor, solve = tensor.preconditioned(term.masses, 2 * strength)

    def precondition(gradient: Array) -> Array:
        parts, rest = _unpack(gradient, tensor)
        # Each part's step would fit the whole residual by itself.
        return _pack(solve(parts), rest / term.other_curvatures) / len(parts)

    point = _evaluate(term, tensor, others, strength)
    descent = Lbfgs(partial(_evaluate_at, term, strength), point, precondition, memory=8)
    values = [point.value]
    while len(values) <= most and descent.step():
        values.append(descent.point.value)
        enough = 0.2 * tol * max(values[-1], term.floor)
        if len(values) > WINDOW and values[-1 - WINDOW] - values[-1] <= enough:
            break
    return descent.point, len(values) - 1


def _grow(
    term: SmoothTerm, tensor: Factored, others: Array, ranks: Sequence[int], seed: int
) -> Factored:
    line = tensor.extension(ranks, term, others, np.random.default_rng([seed, *ranks]))
    best = minimize_scalar(
        lambda exponent: term.evaluate(line(np.exp(exponent)), others)[0],
        bounds=(-7, 3), method="bounded", options={"xatol": 1.0},
    )  # fmt: skip
    return line(np.exp(best.x)).balanced()
