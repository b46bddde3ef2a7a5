"""Restricted maximum likelihood for a quadratic loss, from cross-products alone.

The covariances are relative to the noise variance, which is profiled out unless it is known.
"""

from dataclasses import dataclass

import numpy as np

from manyfit._methods.mixed.design import Design, Gram
from manyfit._methods.mixed.kernels import cross_products
from manyfit._methods.mixed.precision import ROUNDING, Border, Factored, Precision
from manyfit._methods.mixed.schur import Effort
from manyfit._methods.mixed.search import Objective, Solution, Terms
from manyfit._methods.mixed.units import Rows, Units
from manyfit._methods.mixed.variances import Root
from manyfit._typing import Floats

LEAST_NOISE = 1e-11  # as a share of the target's variance: the cross-products resolve no less
ROUNDED_NOISE = 1e-6  # below this share, rounding hides the objective's descent


@dataclass(frozen=True)
class Products:
    """Weighted cross-products. The target is the last column of X."""

    ZZ: Gram
    ZX: list[Floats]
    XX: Floats
    normalizer: float

    @classmethod
    def of(cls, rows: Rows, units: Units) -> "Products":
        likelihood = units.likelihood
        curvature = likelihood.curvature(rows.y, rows.offset)
        target = -likelihood.gradient(rows.y, rows.offset) / curvature
        normalizer = rows.weight @ likelihood.normalizer(rows.y)
        return cls._weighted(rows, rows.weight * curvature, target[:, None], float(normalizer))

    @classmethod
    def at_mode(cls, rows: Rows, mode: Solution) -> "Products":
        """Of the linear model that stands for another loss there, with a target of 0."""
        assert mode.links is not None
        weight = rows.weight * mode.likelihood.information(rows.y, mode.links)
        return cls._weighted(rows, weight, np.zeros((len(weight), 1)), 0.0)

    @classmethod
    def _weighted(cls, rows: Rows, weight: Floats, target: Floats, normalizer: float) -> "Products":
        X = rows.X
        pulled = weight[:, None] * target
        XX = np.block(
            [[cross_products(X, weight), X.T @ pulled], [pulled.T @ X, pulled.T @ target]]
        )
        parts = zip(rows.design.gather(weight, X), rows.design.gather(weight, target), strict=True)
        ZX = [np.concatenate(pair, axis=-1) for pair in parts]
        return cls(rows.design.gram(weight), ZX, XX, normalizer)


class Reml(Objective):
    """With `shrink`, the last root is the prior deviation of the weights past the intercept."""

    def __init__(
        self, design: Design, products: Products, units: Units, shrink: bool, effort: Effort
    ) -> None:
        self.design, self.products, self.units = design, products, units
        self.shrink, self.effort = shrink, effort
        self.roots = units.roots + [Root(1, False)] * shrink
        self.is_rounded = False
        self.n_flat = 1 if shrink else units.basis.shape[1]
        self.freedom = max(units.n - self.n_flat, 1.0)
        if units.known_noise is None:
            self.profiled_rows = 1.02 * max(units.n, 1.0)  # a little more keeps the Hessian regular

    def terms(self, factors: list[Floats], others: Floats, nearby: Solution | None) -> Terms:
        products, ridge = self.products, np.zeros(len(self.products.XX) - 1)
        if self.shrink:
            *factors, ((deviation,),) = factors
            ridge[1:] = deviation**-2
        precision = Precision(self.design, products.ZZ, factors, self.effort)
        solved, explained = precision.solve(products.ZX)
        left = products.XX - explained + np.diag(ROUNDING * products.XX.diagonal())
        border = Border.of(solved[:-1], left[:-1, :-1] + np.diag(ridge))
        coef = border.covariance @ left[:-1, -1]
        effects = precision.effects(solved @ np.append(-coef, 1.0)[:, None])
        shifts, added = border.shifts(precision)
        floor = LEAST_NOISE * max(products.XX[-1, -1], LEAST_NOISE * self.units.n)
        squares = max(left[-1, -1] - coef @ left[:-1, -1], 0.0) + floor
        noise = self.units.known_noise or squares / self.freedom
        variances = precision.covariance(across=False).own
        moments = [
            root.moments(own, more, part[:, :, 0].T @ part[:, :, 0] / noise)
            for root, own, more, part in zip(self.roots, variances, added, effects, strict=False)
        ]
        if self.shrink:
            own = (border.covariance.diagonal() * ridge)[1:, None, None]
            moments.append(self.roots[-1].moments(own, 0.0, np.array([[ridge @ coef**2 / noise]])))

        def value() -> float:
            priors = np.log(ridge[self.n_flat :]).sum() + self.n_flat * np.log(2 * np.pi)
            determinants = precision.log_determinant() + border.log_determinant() - priors
            misfit = self.freedom * np.log(noise) + squares / noise
            return products.normalizer + (determinants + misfit) / 2

        rough = self.units.likelihood
        solution = Solution(
            rough.with_parameters(rough.parameters + np.log(noise) / 2),
            coef,
            noise * border.covariance,
            [np.sqrt(noise) * factor for factor in factors],
            [part / np.sqrt(noise) for part in effects],
            variances,
            value,
            factored=Factored(precision, border, shifts),
        )
        self.is_rounded |= squares < ROUNDED_NOISE * products.XX[-1, -1]
        known = value() if precision.is_exact and not self.is_rounded else None
        return Terms(known, moments, np.zeros(0), np.zeros((0, 0)), solution)
