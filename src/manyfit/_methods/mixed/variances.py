"""A covariance of effects, searched through its symmetric square root.

The root's entries are free, and a variance of 0 is an ordinary minimum in them. Everything that the
search needs of the data is in `Moments`, which add up over blocks of whole tasks.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from manyfit._typing import Floats

SMALLEST = 1e-6  # of a root's eigenvalues, so that it can be inverted


@dataclass(frozen=True)
class Moments:
    """Sums over levels for the standardised effects u, whose posterior covariance is I - M."""

    learned: Floats  # of M
    squares: Floats  # of u u'. The gradient in the covariance of u is (learned - squares) / 2.
    products: Floats  # of the products of M's entries; of their squares, if it is diagonal

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(
            self.learned + other.learned,
            self.squares + other.squares,
            self.products + other.products,
        )


@dataclass(frozen=True)
class Root:
    q: int
    is_full: bool

    @property
    def size(self) -> int:
        return self.q * (self.q + 1) // 2 if self.is_full else self.q

    @property
    def _places(self) -> tuple[np.ndarray, ...]:
        return np.tril_indices(self.q) if self.is_full else np.diag_indices(self.q)

    def matrix(self, entries: Floats) -> Floats:
        matrix = np.zeros((self.q, self.q))
        matrix[self._places] = matrix.T[self._places] = entries
        return matrix

    @property
    def moves(self) -> Floats:
        """The root's derivative in each entry."""
        return np.array([self.matrix(unit) for unit in np.eye(self.size)])

    def jacobians(self, factor: Floats) -> Floats:
        """That of the standardised effects' covariance in each entry, at this root."""
        half = np.linalg.inv(factor) @ self.moves
        return half + half.mT

    def fisher(self, jacobians: Floats, moments: Moments) -> Floats:
        """The information on the entries, were the levels independent of one another."""
        q = self.q
        if self.is_full:
            flat = jacobians.reshape(self.size, -1)
            pairs = moments.products.reshape(q, q, q, q).swapaxes(1, 2).reshape(q * q, -1)
        else:
            flat, pairs = jacobians.diagonal(axis1=1, axis2=2), moments.products.reshape(q, q)
        return flat @ pairs @ flat.T / 2

    def curving(self, factor: Floats, slope: Floats) -> Floats:
        """The Hessian that holds a variance at 0, from the gradient in the covariance of u."""
        inverse, moves = np.linalg.inv(factor), self.moves
        slope = self.matrix((inverse @ slope @ inverse)[self._places])
        rising = spectral(lambda values: np.maximum(values, 0.0), slope)
        return 2 * np.tensordot(rising @ moves, moves, ((1, 2), (1, 2)))

    def factor(self, entries: Floats) -> Floats:
        """A positive definite root of the same covariance."""
        if not self.is_full:
            return np.diag(np.maximum(np.abs(entries), SMALLEST))
        least = SMALLEST * max(1.0, np.abs(entries).max())
        return spectral(lambda values: np.maximum(np.abs(values), least), self.matrix(entries))

    def of_covariance(self, covariance: Floats, least: float = 0.0) -> Floats:
        covariance = self.matrix(covariance[self._places])
        return spectral(lambda values: np.maximum(values, least**2) ** 0.5, covariance)[
            self._places
        ]

    def moments(self, covariances: Floats, added: Floats | float, squares: Floats) -> Moments:
        """From each level's posterior covariance, and what the shared weights add to their sum."""
        learned = -covariances.reshape(len(covariances), -1)
        for place in range(0, self.q**2, self.q + 1):  # broadcasting an identity takes longer
            learned[:, place] += 1
        products = learned.T @ learned if self.is_full else np.einsum("ji,ji->i", learned, learned)
        total = (np.ones(len(learned)) @ learned).reshape(self.q, self.q)
        return Moments(total - added, squares, products)

    def derivatives(self, entries: Floats, moments: Moments, n: float) -> tuple[Floats, Floats]:
        """The gradient, and about the Hessian, when a noise variance is profiled out on n rows.

        It is Fisher's information plus the size of the term from the covariance's curvature in its
        root. That term is all that is left at a variance of 0.
        """
        q, inverse = self.q, np.linalg.inv(self.factor(entries))
        slope = (moments.learned - moments.squares) / 2
        if self.is_full:
            moves = self.moves
            half = inverse @ moves @ self.matrix(entries) @ inverse
            jacobian = (half + half.mT).reshape(self.size, -1)
            fisher = moments.products.reshape(q, q, q, q).swapaxes(1, 2).reshape(q * q, -1)
            slope, learned = slope.ravel(), moments.learned.ravel()
            steepness = spectral(np.abs, inverse @ slope.reshape(q, q) @ inverse)
            curving = 2 * np.tensordot(steepness @ moves, moves, ((1, 2), (1, 2)))
        else:
            jacobian, fisher = 2 * entries * inverse**2, moments.products.reshape(q, q)
            slope, learned = slope.diagonal(), moments.learned.diagonal()
            curving = 2 * np.abs(slope) * inverse**2
        with_noise = jacobian @ learned
        information = (jacobian @ fisher @ jacobian.T - np.outer(with_noise, with_noise) / n) / 2
        return jacobian @ slope, spectral(np.abs, information) + curving

    def rescaled(self, entries: Floats, moments: Moments) -> tuple[Floats, float]:
        """MacKay's fixed-point step, which crosses orders of magnitude; and how far it goes."""
        learned, squares = (
            spectral(lambda values: np.maximum(values, 0.0) + 1e-6, self.matrix(part[self._places]))
            for part in (moments.learned, moments.squares)
        )
        half, inverse = spectral(np.sqrt, learned), spectral(lambda values: values**-0.5, learned)
        middle = spectral(lambda values: np.abs(values) ** 0.5, half @ squares @ half)
        log = spectral(lambda values: np.log(values.clip(0.2, 30)), inverse @ middle @ inverse)
        stretched = self.factor(entries) @ spectral(np.exp, log)
        distance = np.sqrt(np.trace(log @ learned @ log) / (np.trace(learned) + 1))
        return self.of_covariance(stretched @ stretched.T), float(distance)


def spectral(function: Callable[[Floats], Floats], matrix: Floats) -> Floats:
    """A function of a symmetric matrix."""
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * function(values)) @ vectors.T
