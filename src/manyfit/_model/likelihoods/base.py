"""What a solver may ask of a loss, and what a model may ask of a likelihood.

Each sees targets and raw predictions, nothing else, and broadcasts them. Derivatives are taken in
the prediction.
"""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cache
from typing import ClassVar, Self

import numpy as np

from manyfit._typing import Bools, Floats

LONGEST_STEP = 1.5  # of a link between two linearisations, in units of the likelihood's scale


class Loss(ABC):
    name: ClassVar[str]
    link: ClassVar[str] = "identity"  # or "log" or "logit"
    is_quadratic: ClassVar[bool] = False  # one Newton step is exact
    is_convex: ClassVar[bool] = True  # in the prediction
    is_margin: ClassVar[bool] = False  # y is -1 or +1, and the loss falls as y * fitted grows
    has_newton_solve: ClassVar[bool] = False  # it has a curvature that never vanishes
    has_kink: ClassVar[bool] = False  # its slope jumps, so smooth methods must round it off
    requirement: ClassVar[str] = "a finite number"  # of y, for messages

    @abstractmethod
    def value(self, y: Floats, fitted: Floats) -> Floats: ...

    @abstractmethod
    def gradient(self, y: Floats, fitted: Floats) -> Floats:
        """The derivative, or a subgradient."""

    def curvature(self, y: Floats, fitted: Floats) -> Floats:
        """The second derivative, for the losses that have one."""
        raise NotImplementedError

    def admits(self, y: Floats) -> Bools:
        """Which targets meet `requirement`."""
        return np.isfinite(y)


class ConvexLoss(Loss):
    """A loss with a dual, so that a solver can stop on a duality gap."""

    @property
    def largest_gradient(self) -> float:
        return 1.0

    def room(self, y: Floats, gradient: Floats) -> Floats:
        """How far a gradient lies inside any one-sided limit on gradients; 1 if there is none."""
        return -y * gradient if self.is_margin else np.ones(gradient.shape)

    @abstractmethod
    def conjugate(self, y: Floats, gradient: Floats) -> Floats:
        """The convex conjugate, at gradients that the loss can take."""

    @abstractmethod
    def prox(self, y: Floats, point: Floats, step: float) -> Floats:
        """The minimiser of step * loss + (fitted - point)^2 / 2."""

    def typical_curvature(self, spread: float) -> float:
        """The rough size of gradient over residual when residuals are about `spread`."""
        return 1.0


class Likelihood(Loss):
    """A distribution of y given the link. Its negative log density is `value + normalizer`.

    Subclasses are frozen dataclasses whose fields are the distribution's own parameters.
    """

    positive: ClassVar[tuple[str, ...]] = ()  # the fields that are learned, on the log scale
    metric: ClassVar[str] = "log loss"  # what the user is told of held-out errors

    @property
    def n_outputs(self) -> int:
        """How many links a row has. Past one they lie along the last axis, and y has length 1."""
        return 1

    @property
    def parameters(self) -> Floats:
        """What a fit learns of the distribution itself, free of constraints."""
        return np.log([getattr(self, name) for name in self.positive])

    def with_parameters(self, parameters: Floats) -> Self:
        fields = dict(zip(self.positive, np.exp(parameters).tolist(), strict=True))
        return replace(self, **fields)  # type: ignore[type-var]

    @abstractmethod
    def start(self, y: Floats, weight: Floats, offset: Floats) -> tuple[Self, Floats]:
        """Rough parameters, and the intercept of each output, for a model with no other term."""

    def normalizer(self, y: Floats) -> Floats:
        """The part of the negative log density that the link does not change."""
        return np.zeros(y.shape)

    def information(self, y: Floats, fitted: Floats) -> Floats:
        """A positive stand-in for `curvature` with which Newton's method descends."""
        return self.curvature(y, fitted)

    def working(
        self, y: Floats, fitted: Floats, variance: Floats | None = None, least: float = 0.0
    ) -> tuple[Floats, Floats]:
        """Normal readings of the links, and their precisions, that stand for y near `fitted`.

        With a `variance` the derivatives are averaged over each link's posterior, as in variational
        inference: at the mode alone they would make rare counts and classes too common. No
        precision is less than the share `least` of their mean.
        """
        is_averaged = variance is not None and variance.any() and not self.is_quadratic
        spread = np.sqrt(0.0 if variance is None else variance)
        # Classes' links go opposite ways, since a shift of them all would change nothing.
        signs = (-1.0) ** np.arange(fitted.shape[1])
        spread = np.minimum(spread, LONGEST_STEP * self.link_scale) * signs
        gradient, information = np.zeros((2, *fitted.shape))
        for point, mass in zip(*normal_nodes(3 if is_averaged else 1), strict=True):
            gradient += mass * self.gradient(y, fitted + point * spread)
            information += mass * self.information(y, fitted + point * spread)
        floor = np.maximum(least * information.mean(), 1e-6 / self.link_scale**2)
        information = np.maximum(information, floor)
        return fitted - gradient / information, information

    def cautious(self, y: Floats, fitted: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """`working`, for a step in all outputs at once, where each assumes that the rest stay."""
        value, precision = self.working(y, fitted, variance)
        caution = min(self.n_outputs, 2)
        return fitted + (value - fitted) / caution, precision * caution

    def towards(self, fitted: Floats, target: Floats) -> Floats:
        """Move the point of linearisation, but not so far that the next step is wild."""
        longest = np.inf if self.is_quadratic else LONGEST_STEP * self.link_scale
        return fitted + np.clip(target - fitted, -longest, longest)

    def curvature_gradient(self, y: Floats, fitted: Floats) -> Floats:
        """The third derivative, which the gradient of Laplace's approximation needs."""
        step = 1e-4 * self.link_scale
        return (self.curvature(y, fitted + step) - self.curvature(y, fitted - step)) / (2 * step)

    @property
    def link_scale(self) -> float:
        """The size of a change in the link that matters to one row."""
        return 1.0

    @abstractmethod
    def mean(self, fitted: Floats, variance: Floats) -> Floats:
        """E y when the link is normal; for classes, their probabilities along the last axis."""

    def link_noise(self, y: Floats, fitted: Floats) -> float:
        """The variance of one row's noise on the link's scale, to set beside that of the terms."""
        if self.link == "logit" or self.n_outputs > 1:
            return np.pi**2 / 3
        variance = 1 / self.information(y, fitted).mean()
        return float(
            np.log1p(variance) if self.link == "log" and not self.is_quadratic else variance
        )

    def link_of_mean(self, mean: Floats) -> Floats | None:
        """A result of `mean` on the link's scale; None if no one link stands for it."""
        return np.log(mean.clip(min=1e-300)) if self.link == "log" else mean

    def link_for(self, mean: Floats) -> Floats:
        """A link, known exactly, that stands for this result of `mean`."""
        link = self.link_of_mean(mean)
        assert link is not None
        return link

    def targets(self, y: Floats) -> Floats:
        """What `mean` is the mean of: y as a column, or an indicator for each class."""
        n_classes = self.mean(*np.zeros((2, 1, self.n_outputs))).shape[1]
        return np.eye(n_classes)[y.clip(min=0).astype(int)]

    def error(self, y: Floats, mean: Floats, weight: Floats) -> float:
        """The measure that `metric` names, for results of `mean`."""
        chance = np.vecdot(mean, self.targets(y))
        return float(-np.average(np.log(chance.clip(min=1e-15)), weights=weight))

    def averaged(self, fitted: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """A link and a variance with about the same `mean`, at which `value` scores that mean.

        Models that are unsure to different degrees can be averaged only in this form.
        """
        return fitted, variance


@cache
def normal_nodes(count: int) -> tuple[Floats, Floats]:
    """Gauss-Hermite points and weights for a mean over the standard normal distribution."""
    points, weights = np.polynomial.hermite_e.hermegauss(count)
    return points, weights / weights.sum()


def weighted_moments(values: Floats, weight: Floats) -> tuple[float, float]:
    """The mean, and a deviation that is never 0."""
    mean = float(np.average(values, weights=weight))
    deviation = float(np.sqrt(np.average((values - mean) ** 2, weights=weight)))
    return mean, deviation or abs(mean) or 1.0
