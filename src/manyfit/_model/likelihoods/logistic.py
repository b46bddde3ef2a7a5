"""The logistic loss: two classes, which are -1 and +1."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from manyfit._model.likelihoods.base import ConvexLoss, Likelihood, normal_nodes
from manyfit._typing import Floats

POINTS, WEIGHTS = normal_nodes(24)


def sigmoid(link: Floats) -> Floats:
    return 1 / (1 + np.exp(np.minimum(-link, 700.0)))


def softplus(link: Floats) -> Floats:
    """log(1 + exp(link))"""
    return np.maximum(link, 0.0) + np.log1p(np.exp(-np.abs(link)))


def mean_sigmoid(link: Floats, variance: Floats) -> Floats:
    """The mean of the sigmoid of a normal variable."""
    spread = np.sqrt(variance)[..., None]
    return sigmoid(link[..., None] + spread * POINTS) @ WEIGHTS


def flattened(link: Floats, variance: Floats) -> tuple[Floats, Floats]:
    """MacKay's approximation of `mean_sigmoid` by a plain sigmoid, and the variance of 0 left."""
    return link / np.sqrt(1 + np.pi / 8 * variance), np.zeros(variance.shape)


@dataclass(frozen=True)
class Logistic(Likelihood, ConvexLoss):
    name = "logistic"
    link = "logit"
    has_newton_solve = True
    is_margin = True

    def value(self, y: Floats, fitted: Floats) -> Floats:
        return softplus(-y * fitted)

    def gradient(self, y: Floats, fitted: Floats) -> Floats:
        return -y * sigmoid(-y * fitted)

    def curvature(self, y: Floats, fitted: Floats) -> Floats:
        smaller = sigmoid(-np.abs(fitted))
        return smaller * (1 - smaller)

    def curvature_gradient(self, y: Floats, fitted: Floats) -> Floats:
        return -self.curvature(y, fitted) * np.tanh(fitted / 2)

    def conjugate(self, y: Floats, gradient: Floats) -> Floats:
        from scipy.special import entr

        wrong = np.clip(-y * gradient, 0.0, 1.0)
        return -entr(wrong) - entr(1 - wrong)

    def prox(self, y: Floats, point: Floats, step: float) -> Floats:
        # The optimality condition is convex left of 0 and concave right of it, so Newton's method
        # approaches the root from one side if it starts between the root and 0.
        start = y * point
        margin = np.clip(0.0, start, start + step)
        for _ in range(100):
            wrong = sigmoid(-margin)
            move = (margin - start - step * wrong) / (1 + step * wrong * (1 - wrong))
            margin -= move
            if np.abs(move).max(initial=0.0) < 1e-8:
                break
        return y * margin

    def typical_curvature(self, spread: float) -> float:
        return 0.2

    def start(self, y: Floats, weight: Floats, offset: Floats) -> tuple[Self, Floats]:
        return self, np.log([(weight[y > 0].sum() + 0.5) / (weight[y < 0].sum() + 0.5)])

    def mean(self, fitted: Floats, variance: Floats) -> Floats:
        return mean_sigmoid(fitted * [-1, 1], variance)

    def link_of_mean(self, mean: Floats) -> Floats:
        return np.diff(np.log(mean.clip(min=1e-300)))

    def averaged(self, fitted: Floats, variance: Floats) -> tuple[Floats, Floats]:
        return flattened(fitted, variance)
