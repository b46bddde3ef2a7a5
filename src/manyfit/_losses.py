"""Losses. Each sees targets and raw predictions, nothing else; classes are -1 and +1."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import expit, xlogy

from manyfit._typing import Array


class Loss(ABC):
    """A convex function of the prediction. Its derivatives are called slopes."""

    name: ClassVar[str]
    has_newton_solve: ClassVar[bool] = False  # the compiled per-task solve takes it
    is_margin: ClassVar[bool] = False  # slopes have the sign of -y

    @property
    def largest_slope(self) -> float:
        return 1.0

    @abstractmethod
    def value(self, y: Array, fitted: Array) -> Array: ...

    @abstractmethod
    def slope(self, y: Array, fitted: Array) -> Array:
        """The derivative, or a subgradient."""

    @abstractmethod
    def conjugate(self, y: Array, slope: Array) -> Array:
        """The convex conjugate, at slopes that the loss can take."""

    @abstractmethod
    def prox(self, y: Array, point: Array, step: float) -> Array:
        """The minimiser of step * loss + (fitted - point)^2 / 2."""

    def curvature(self, y: Array, fitted: Array) -> Array:
        """The second derivative, for the losses that have a Newton solve."""
        raise NotImplementedError

    def typical_curvature(self, spread: float) -> float:
        """The rough size of slope over residual when residuals are about `spread`."""
        return 1.0


@dataclass(frozen=True)
class Squared(Loss):
    name = "squared"
    has_newton_solve = True

    @property
    def largest_slope(self) -> float:
        return np.inf

    def value(self, y: Array, fitted: Array) -> Array:
        return (fitted - y) ** 2 / 2

    def slope(self, y: Array, fitted: Array) -> Array:
        return fitted - y

    def curvature(self, y: Array, fitted: Array) -> Array:
        return np.ones(len(y))

    def conjugate(self, y: Array, slope: Array) -> Array:
        return slope * (y + slope / 2)

    def prox(self, y: Array, point: Array, step: float) -> Array:
        return (point + step * y) / (1 + step)


@dataclass(frozen=True)
class Huber(Loss):
    """Squared up to a residual of `delta`, and linear beyond."""

    delta: float = 1.0
    name = "huber"

    @property
    def largest_slope(self) -> float:
        return self.delta

    def value(self, y: Array, fitted: Array) -> Array:
        slope = self.slope(y, fitted)
        return slope * (fitted - y - slope / 2)

    def slope(self, y: Array, fitted: Array) -> Array:
        return np.clip(fitted - y, -self.delta, self.delta)

    def conjugate(self, y: Array, slope: Array) -> Array:
        return slope * (y + slope / 2)

    def prox(self, y: Array, point: Array, step: float) -> Array:
        return point - step * np.clip((point - y) / (1 + step), -self.delta, self.delta)

    def typical_curvature(self, spread: float) -> float:
        return min(1.0, self.delta / spread)


@dataclass(frozen=True)
class Absolute(Loss):
    name = "absolute"

    def value(self, y: Array, fitted: Array) -> Array:
        return np.abs(fitted - y)

    def slope(self, y: Array, fitted: Array) -> Array:
        return np.sign(fitted - y)

    def conjugate(self, y: Array, slope: Array) -> Array:
        return slope * y

    def prox(self, y: Array, point: Array, step: float) -> Array:
        return point - np.clip(point - y, -step, step)

    def typical_curvature(self, spread: float) -> float:
        return 1 / spread


@dataclass(frozen=True)
class Hinge(Loss):
    name = "hinge"
    is_margin = True

    def value(self, y: Array, fitted: Array) -> Array:
        return np.maximum(1 - y * fitted, 0.0)

    def slope(self, y: Array, fitted: Array) -> Array:
        return -y * (y * fitted < 1)

    def conjugate(self, y: Array, slope: Array) -> Array:
        return slope * y

    def prox(self, y: Array, point: Array, step: float) -> Array:
        return point + y * np.clip(1 - y * point, 0.0, step)


@dataclass(frozen=True)
class Logistic(Loss):
    name = "logistic"
    has_newton_solve = True
    is_margin = True

    def value(self, y: Array, fitted: Array) -> Array:
        margin = y * fitted
        return np.maximum(-margin, 0.0) + np.log1p(np.exp(-np.abs(margin)))

    def slope(self, y: Array, fitted: Array) -> Array:
        return -y * expit(-y * fitted)

    def curvature(self, y: Array, fitted: Array) -> Array:
        smaller = expit(-np.abs(fitted))
        return smaller * (1 - smaller)

    def conjugate(self, y: Array, slope: Array) -> Array:
        wrong = np.clip(-y * slope, 0.0, 1.0)
        return xlogy(wrong, wrong) + xlogy(1 - wrong, 1 - wrong)

    def prox(self, y: Array, point: Array, step: float) -> Array:
        # The optimality condition is convex left of 0 and concave right of it, so Newton's method
        # approaches the root from one side if it starts between the root and 0.
        start = y * point
        margin = np.clip(0.0, start, start + step)
        for _ in range(100):
            wrong = expit(-margin)
            move = (margin - start - step * wrong) / (1 + step * wrong * (1 - wrong))
            margin -= move
            if np.abs(move).max(initial=0.0) < 1e-8:
                break
        return y * margin

    def typical_curvature(self, spread: float) -> float:
        return 0.2


def make_loss(name: str, huber_delta: float = 1.0) -> Loss:
    losses = (Squared(), Huber(huber_delta), Absolute(), Logistic(), Hinge())
    return next(loss for loss in losses if loss.name == name)
