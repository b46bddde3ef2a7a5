"""Laplace's approximation of the marginal likelihood, with its exact gradient.

The determinant depends on the mode through the curvature. One more solve, the adjoint, carries that
into the gradient in every parameter at once.
"""

from dataclasses import dataclass, replace

import numpy as np

from manyfit._methods.mixed.kernels import block_diagonal
from manyfit._methods.mixed.mode import ModeSearch
from manyfit._methods.mixed.schur import Effort
from manyfit._methods.mixed.search import Objective, Solution, Terms
from manyfit._methods.mixed.units import Rows, Units
from manyfit._methods.mixed.variances import Root, spectral
from manyfit._model.likelihoods import Likelihood
from manyfit._typing import Floats

FLAT = 1e-6  # the precision of a prior that only keeps separable data's estimates finite
WALL = 1e-8  # a row, times the cosh of how far a likelihood's parameter has moved: likewise
LEAST_SCALE = 3e-5  # about how far the link's scale can shrink when rows are fitted exactly
STEP = 1e-3  # of the differences in the likelihood's parameters


@dataclass(frozen=True)
class Method:
    tol: float  # of the mode's decrement
    integrates: bool  # the shared weights, with the effects; or else they are parameters of x
    convex: bool  # whether negative curvature counts as 0
    informs: bool = True  # whether to work out the information on weights that are parameters


class Laplace(Objective):
    """Past the roots, x has the weights unless they are integrated, then the likelihood's own.

    With `shrink`, the last root is the prior deviation of the weights past the intercept.
    """

    def __init__(
        self, rows: Rows, units: Units, shrink: bool, effort: Effort, method: Method
    ) -> None:
        self.rows, self.units, self.shrink = rows, units, shrink
        self.effort, self.method = effort, method
        self.roots = units.roots + [Root(1, False)] * shrink
        self.root_precision = 5.0**-2 if method.integrates else FLAT
        rough = units.likelihood
        moves = rough.parameters + np.eye(len(rough.parameters))
        scales = np.array([rough.with_parameters(move).link_scale for move in moves])
        self.scaling = np.log(scales / rough.link_scale)  # 1 for the log of the link's scale

    def terms(self, factors: list[Floats], others: Floats, nearby: Solution | None) -> Terms:
        rough, p = self.units.likelihood, self.units.basis.shape[1]
        held, parameters = np.split(others, [0 if self.method.integrates else p])
        moved = parameters - rough.parameters
        if np.abs(moved).max(initial=0.0) > 30:
            raise np.linalg.LinAlgError("A parameter of the likelihood has run off.")
        ridge = np.full(p, FLAT)
        if self.shrink:
            *factors, ((deviation,),) = factors
            ridge[1:] = deviation**-2
        terms = self.data_terms(rough.with_parameters(parameters), factors, held, ridge, nearby)
        wall = WALL * (1000 + self.units.n)
        floor = self.units.n * LEAST_SCALE**2 * np.exp(-2 * self.scaling @ moved)
        penalty = FLAT * held @ held / 2 + wall * np.cosh(moved).sum() + floor / 2
        gradient = terms.gradient + np.append(
            FLAT * held, wall * np.sinh(moved) - floor * self.scaling
        )
        curvature = np.append(
            np.full(len(held), FLAT), wall * np.cosh(moved) + floor * self.scaling
        )
        curvature[len(held) :] += np.abs(gradient[len(held) :])  # a step of at most 1
        return replace(
            terms,
            value=None if terms.value is None else terms.value + penalty,
            gradient=gradient,
            information=terms.information + np.diag(curvature),
        )

    def data_terms(
        self,
        likelihood: Likelihood,
        factors: list[Floats],
        held: Floats,
        ridge: Floats,
        nearby: Solution | None,
    ) -> Terms:
        """With the weights held and one grouping, these add up over blocks of whole tasks."""
        rows, method, joint = self.rows, self.method, self.method.integrates
        search = ModeSearch(
            rows, likelihood, factors, ridge if joint else None, self.effort, method.convex
        )
        coef = np.zeros(len(ridge)) if joint else held
        mode, status = search.run(coef, nearby.links if nearby else None, method.tol)
        if nearby and not (status.converged and (method.convex or not search.is_cut)):
            raise np.linalg.LinAlgError("The mode was not found.")
        status.note()
        last_step = mode.links - search.links

        covariance = search.precision.covariance(across=True)
        leverage = covariance.of_links(rows.design, factors)
        added = [np.zeros(factor.shape) for factor in factors]
        if joint:
            border = search.border
            shifts, added = border.shifts(search.precision)
            whitened = rows.X @ border.root - rows.design.spread(factors, shifts)
            leverage += np.einsum("ij,ij->i", whitened, whitened)
        leverage *= search.curvature != 0
        pull = rows.weight * likelihood.curvature_gradient(rows.y, search.links) * leverage / 2
        adjoint, _ = search.solve(pull)

        moments = []
        for root, own, more, u, v in zip(
            self.roots, covariance.own, added, mode.effects, adjoint.effects, strict=False
        ):
            squares = u[:, :, 0].T @ (u - 2 * v)[:, :, 0]
            moments.append(root.moments(own, more, (squares + squares.T) / 2))
        if self.shrink:
            own = (border.covariance.diagonal() * ridge)[1:, None, None]
            square = (ridge * mode.coef)[1:] @ (mode.coef - 2 * adjoint.coef)[1:]
            moments.append(self.roots[-1].moments(own, 0.0, np.array([[square]])))
        gradient, information = _in_parameters(
            rows, likelihood, mode.links, leverage, adjoint.links
        )
        if not joint:
            force = search.gradient + pull + search.curvature * (last_step - adjoint.links)
            gradient = np.append(force @ rows.X, gradient)
            own = search.weights_precision()[1] if method.informs else np.eye(len(held))
            information = block_diagonal(spectral(np.abs, own), information)

        known = search.value(mode) + rows.weight @ likelihood.normalizer(rows.y) + pull @ last_step
        if joint:
            priors = np.log(ridge[1:]).sum() if self.shrink else 0.0
            known += (border.log_determinant() - priors) / 2
        precision = search.precision

        def value() -> float:
            return float(known + precision.log_determinant() / 2)

        spread = border.covariance if joint else np.zeros((len(held), len(held)))
        solution = Solution(
            likelihood, mode.coef, spread, factors, mode.effects, covariance.own, value, mode.links
        )
        is_exact = precision.is_exact and not (method.convex and not likelihood.is_convex)
        return Terms(value() if is_exact else None, moments, gradient, information, solution)


def _in_parameters(
    rows: Rows, likelihood: Likelihood, links: Floats, leverage: Floats, adjoint: Floats
) -> tuple[Floats, Floats]:
    """The gradient in the likelihood's parameters, and the cross-products of the rows' scores."""
    parameters, y = likelihood.parameters, rows.y
    gradient, scores = np.zeros(len(parameters)), np.zeros((len(parameters), len(y)))
    for k, move in enumerate(np.eye(len(parameters))):
        for step in (STEP, -STEP):
            other = likelihood.with_parameters(parameters + step * move)
            loss = other.value(y, links) + other.normalizer(y)
            rest = leverage * other.curvature(y, links) / 2 - adjoint * other.gradient(y, links)
            scores[k] += loss / (2 * step)
            gradient[k] += rows.weight @ (loss + rest) / (2 * step)
    return gradient, (scores * rows.weight) @ scores.T
