"""Families of covariances, as functions of a vector on which the likelihood is well conditioned."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from manyfit._methods.random_effects.marginal import Covariance, along
from manyfit._typing import Floats, Ints

LARGEST_ANGLE = 11.0  # a variance 10^9 times a task's sampling variance: the data have no noise
FAINT_ANGLE = 0.02  # a variance under 1/2500 of it is reported as 0


@dataclass(frozen=True)
class Family:
    """Diagonal entry j is fixed[j] + (units[j] sinh(angle[ties[j]]))^2; loadings are B @ frame.

    A unit is about the standard error of one task's own estimate. The sinh is linear below that, so
    a variance reaches 0 in a few steps, and logarithmic above, where only ratios matter.
    """

    units: Floats
    ties: Ints  # entries with the same number have one angle; -1 for none
    fixed: Floats
    n_tasks: int
    frame: Floats
    rank: int = 0
    evenness: float = 0.0  # imagined tasks whose features all vary alike
    independence: float = 0.0  # imagined tasks whose weights are uncorrelated

    @cached_property
    def _counts(self) -> Ints:
        return np.bincount(self.ties[self.ties >= 0])

    @cached_property
    def _stiffness(self) -> Floats:
        return np.sqrt(self.n_tasks * np.maximum(self._counts, 1) ** 0.75)

    def bounds(self) -> list[tuple[float | None, float | None]]:
        limits = (LARGEST_ANGLE * self._stiffness).tolist()
        return [*((-x, x) for x in limits), *[(None, None)] * (self.rank * len(self.frame))]

    def vector(self, start: Covariance) -> Floats:
        """The nearest member. An angle of 0 is a stationary point, so none starts there."""
        tied = self.ties >= 0
        ratios = start.diagonal[tied] / self.units[tied] ** 2
        means = np.bincount(self.ties[tied], ratios) / np.maximum(self._counts, 1)
        angles = np.clip(np.arcsinh(np.sqrt(means)), 0.1 if self.rank else 0.2, LARGEST_ANGLE)
        inside = np.linalg.lstsq(self.frame.T, start.loadings.T)[0].T if self.rank else np.empty(0)
        return np.append(angles * self._stiffness, inside * np.sqrt(self.n_tasks))

    def covariance(self, vector: Floats, snap: bool = False) -> Covariance:
        angles = self._angles(vector)
        if snap:
            angles = angles * (
                np.abs(angles) * np.append(self._counts, 0)[self.ties] ** 0.5 > FAINT_ANGLE
            )
        inside = vector[len(self._counts) :].reshape(self.rank, len(self.frame))
        loadings = inside @ self.frame / np.sqrt(self.n_tasks)
        return Covariance(self.fixed + (self.units * np.sinh(angles)) ** 2, loadings)

    def chain(self, vector: Floats, gradient: Floats) -> Floats:
        """The gradient in the vector, from that in D along the loadings."""
        tied = self.ties >= 0
        terms = gradient[0] * self.units**2 * np.sinh(2 * self._angles(vector))
        in_angles = np.bincount(self.ties[tied], terms[tied]) / self._stiffness
        return np.append(in_angles, 2 * gradient[1:] @ self.frame.T / np.sqrt(self.n_tasks))

    def shrinkage(self, covariance: Covariance) -> tuple[float, Floats]:
        """The imagined tasks' share of the objective, and its gradient in D.

        They are seen with a task's sampling error, so a covariance that is singular stays allowed.
        """
        live = self.units > 0
        units = np.where(live, self.units, 1.0) ** 2
        totals = covariance.variances + units
        features = np.append(live[:-1], False)
        value, gradient = 0.0, np.zeros((self.rank + 1, len(units)))
        if self.evenness and features.any():
            ratios = (totals / units)[features]
            value += self.evenness / 2 * np.log(ratios.mean() / ratios).sum()
            slopes = self.evenness / 2 * (1 / ratios.mean() - 1 / ratios)
            gradient[0, features] = slopes / units[features]
            gradient[1:] = covariance.loadings * gradient[0]
        if self.independence and self.rank:
            sizes = np.sqrt(np.outer(totals, totals))
            correlation = (covariance.dense + np.diag(units)) / sizes
            value -= self.independence / 2 * np.linalg.slogdet(correlation)[1]
            slopes = (np.eye(len(units)) - np.linalg.inv(correlation)) / sizes
            gradient += self.independence / 2 * along(slopes, covariance.loadings)
        return value, gradient

    def _angles(self, vector: Floats) -> Floats:
        return np.append(vector[: len(self._counts)] / self._stiffness, 0.0)[self.ties]
