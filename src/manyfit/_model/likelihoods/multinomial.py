"""The softmax: classes 0, 1, ... in no order, each with a link of its own."""

from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np

from manyfit._model.likelihoods.base import Likelihood
from manyfit._model.likelihoods.logistic import flattened
from manyfit._typing import Floats

DRAWS = 96


def softmax(links: Floats) -> Floats:
    odds = np.exp(links - links.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)


@dataclass(frozen=True)
class Multinomial(Likelihood):
    """y has the shape (n, 1) and links (n, n_classes). `curvature` is the Hessian's diagonal."""

    n_classes: int = 3
    name = "multinomial"
    link = "log"

    @property
    def n_outputs(self) -> int:
        return self.n_classes

    def value(self, y: Floats, fitted: Floats) -> Floats:
        lifted = fitted - fitted.max(axis=-1, keepdims=True)
        own = np.take_along_axis(lifted, y.astype(int), -1)
        return np.log(np.exp(lifted).sum(axis=-1, keepdims=True)) - own

    def gradient(self, y: Floats, fitted: Floats) -> Floats:
        return softmax(fitted) - (y == np.arange(self.n_classes))

    def curvature(self, y: Floats, fitted: Floats) -> Floats:
        share = softmax(fitted)
        return share * (1 - share)

    def curvature_gradient(self, y: Floats, fitted: Floats) -> Floats:
        return self.curvature(y, fitted) * (1 - 2 * softmax(fitted))

    def start(self, y: Floats, weight: Floats, offset: Floats) -> tuple[Self, Floats]:
        logs = np.log(np.bincount(y.astype(int), weight, self.n_classes) + 0.5)
        return self, logs - logs.mean()

    def mean(self, fitted: Floats, variance: Floats) -> Floats:
        spread, total = np.sqrt(variance), np.zeros(fitted.shape)
        for draw in _draws(self.n_classes):
            total += softmax(fitted + spread * draw)
        return total / total.sum(axis=-1, keepdims=True)

    def averaged(self, fitted: Floats, variance: Floats) -> tuple[Floats, Floats]:
        typical = np.mean(variance, axis=-1, keepdims=True)
        return flattened(fitted - fitted.mean(axis=-1, keepdims=True), 1.5 * typical)


@cache
def _draws(n_classes: int) -> Floats:
    """Fixed normal points that favour no class, with exactly the covariance of independent ones."""
    count = max(DRAWS // (2 * n_classes), 1)
    seeds = np.random.RandomState(0).standard_normal((count, n_classes))
    turned = np.vstack([np.roll(seeds, shift, axis=1) for shift in range(n_classes)])
    left, _, right = np.linalg.svd(turned, full_matrices=False)
    half = left @ right * np.sqrt(len(turned))
    return np.vstack([half, -half])
