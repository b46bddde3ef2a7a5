"""The search for the variances, and for whatever else is not integrated out.

A point x holds the entries of each covariance's root and then the objective's other parameters.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np

from manyfit._methods.mixed.kernels import block_diagonal
from manyfit._methods.mixed.precision import Factored
from manyfit._methods.mixed.schur import Effort
from manyfit._methods.mixed.variances import Moments, Root
from manyfit._methods.numerics.lbfgs import Lbfgs
from manyfit._methods.numerics.linalg import pseudo_inverse
from manyfit._methods.numerics.status import Status
from manyfit._model.likelihoods import Likelihood
from manyfit._typing import Floats

METHOD = "the search for the variances"
FIXED_POINT_STEPS = 8


@dataclass(frozen=True)
class Solution:
    """The mode and its posterior, in the fit's units. The effects are standardised."""

    likelihood: Likelihood
    coef: Floats
    covariance: Floats  # of coef, given the variances
    factors: list[Floats]
    effects: list[Floats]  # (n_levels, q, 1)
    variances: list[Floats]  # (n_levels, q, q)
    value: Callable[[], float]  # of the objective; it may take a stochastic determinant
    links: Floats | None = None  # from which a nearby solve starts
    factored: Factored | None = None  # of a quadratic loss


@dataclass(frozen=True)
class Terms:
    """What the data say at a point."""

    value: float | None  # None where only the gradient is to be had
    moments: list[Moments]
    gradient: Floats  # in the other parameters
    information: Floats  # about their Hessian
    solution: Solution


@dataclass(frozen=True)
class Point:
    x: Floats
    value: float
    gradient: Floats
    information: Floats
    terms: Terms


class Objective(ABC):
    roots: list[Root]
    effort: Effort
    root_precision: float = 0.0  # of a weak normal prior on the roots' entries
    profiled_rows: float = np.inf  # on which a noise variance is profiled out

    @abstractmethod
    def terms(self, factors: list[Floats], others: Floats, nearby: Solution | None) -> Terms:
        """Raises `LinAlgError` at a point that is too wild."""

    def split(self, x: Floats) -> tuple[list[Floats], Floats]:
        ends = list(accumulate((root.size for root in self.roots), initial=0))
        return [x[start:stop] for start, stop in pairwise(ends)], x[ends[-1] :]

    def at(self, x: Floats, nearby: Solution | None = None) -> Point:
        entries, others = self.split(x)
        factors = [root.factor(part) for root, part in zip(self.roots, entries, strict=True)]
        terms = self.terms(factors, others, nearby)
        gradients, informations = zip(
            *(
                root.derivatives(part, moments, self.profiled_rows)
                for root, part, moments in zip(self.roots, entries, terms.moments, strict=True)
            ),
            strict=True,
        )
        prior = self.root_precision * (np.arange(len(x)) < len(x) - len(others))
        value = (terms.value or 0.0) + float(prior @ x**2) / 2
        gradient = np.concatenate([*gradients, terms.gradient]) + prior * x
        information = block_diagonal(*informations, terms.information) + np.diag(prior)
        if not np.isfinite(value + gradient.sum() + information.sum()):
            raise np.linalg.LinAlgError("The objective is not finite.")
        return Point(x, value, gradient, information, terms)

    def evaluate(self, x: Floats, nearby: Point) -> Point:
        try:
            point = self.at(x, nearby.terms.solution)
        except np.linalg.LinAlgError:
            return replace(nearby, x=x, value=np.inf)
        if point.terms.value is not None:
            return point
        rise = (point.gradient + nearby.gradient) @ (x - nearby.x) / 2  # the trapezoid rule
        return replace(point, value=nearby.value + float(rise))


def approach(objective: Objective, point: Point) -> Point:
    """Take fixed-point steps for as long as they are long."""
    for _ in range(FIXED_POINT_STEPS):
        entries, others = objective.split(point.x)
        terms = point.terms
        parts = zip(objective.roots, entries, terms.moments, strict=True)
        steps, distances = zip(*(root.rescaled(a, b) for root, a, b in parts), strict=True)
        move = np.clip(terms.gradient / terms.information.diagonal(), -1, 1)
        if max(*distances, *np.abs(move), 0.0) < 0.2:
            break
        trial = objective.evaluate(np.concatenate([*steps, others - move]), point)
        if trial.value > point.value and (trial.terms.value is not None or trial.value == np.inf):
            break
        point = trial
    return point


def descend(objective: Objective, point: Point, tol: float, max_iter: int) -> tuple[Point, Status]:
    """L-BFGS with the information as its preconditioner, until the decrement is at most `tol`."""

    def precondition(gradient: Floats) -> Floats:
        return inverse @ gradient

    search = Lbfgs(objective.evaluate, point, precondition)
    for n_iter in range(max_iter + 1):
        point = search.point
        inverse = pseudo_inverse(point.information, point.information.diagonal())
        if search.decrement() <= tol:
            return point, Status(METHOD, True, n_iter)
        longest = 1 + np.abs(np.concatenate(objective.split(point.x)[0])).max()
        if n_iter == max_iter or not search.step(longest):
            break
    # Where rounding hides any further descent, a twentieth of a standard error is close enough.
    return point, Status(METHOD, search.decrement() <= max(tol, 0.05**2), n_iter)


def covariance_at(objective: Objective, point: Point) -> Floats:
    """The inverse Hessian, from differences of the gradient over a small part of a deviation."""
    scales = point.information.diagonal() ** -0.5
    values, vectors = np.linalg.eigh(point.information * scales * scales[:, None])
    axes = scales[:, None] * vectors * np.maximum(values, 1e-12) ** -0.5
    slopes = []
    for axis in axes.T:
        step = min(0.01, 0.01 / np.abs(axis).max())
        moved = objective.evaluate(point.x + step * axis, point)
        change = (moved.gradient - point.gradient) / step
        slopes.append(axes.T @ (change if moved.value < np.inf else point.information @ axis))
    hessian = np.array(slopes)
    values, vectors = np.linalg.eigh((hessian + hessian.T) / 2)
    # Along a flat direction, as between two equal factors, the differences are only noise.
    axes = axes @ vectors / np.sqrt(np.where(values > 1e-3, values, 1.0))
    return axes @ axes.T
