"""A penalty on the singular values of every unfolding of a tensor."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from manyfit._methods.convex.penalties.base import Conjugate, norm_conjugate
from manyfit._methods.tensor.envelope import envelope_conjugate, envelope_prox, envelope_value
from manyfit._methods.tensor.unfolding import map_spectrum, singular_values
from manyfit._typing import Array


@dataclass(frozen=True)
class Overlapped:
    """`strength` times the sum, over modes, of the trace norm or, given a radius, the envelope.

    The sum has no prox of its own, so a solver keeps one copy of the tensor for each mode.
    """

    strength: float
    radius: float | None = None

    def value(self, tensor: Array) -> float:
        spectra = [singular_values(tensor, mode) for mode in range(tensor.ndim)]
        if self.radius is None:
            return self.strength * float(sum(map(np.sum, spectra)))
        return self.strength * sum(envelope_value(spectrum, self.radius) for spectrum in spectra)

    def prox(self, copies: Array, step: float) -> tuple[Array, list[int]]:
        """Each mode's prox on its own copy, and the rank that is left in each."""
        out, ranks = np.empty_like(copies), [0] * len(copies)
        for mode, copy in enumerate(copies):
            out[mode], ranks[mode] = map_spectrum(copy, mode, partial(self._shrink, step))
        return out, ranks

    def conjugate(self, slopes: Array, gradient: Array) -> Conjugate:
        """An upper bound on the conjugate at `-gradient`, from any one way to split it by mode.

        `slopes` are the copies' subgradients, whose sum tends to `-gradient`.
        """
        parts = slopes - (gradient + slopes.sum(axis=0)) / len(slopes)
        spectra = [singular_values(part, mode) for mode, part in enumerate(parts)]
        if self.radius is None:
            return norm_conjugate(self.strength, max(spectrum[0] for spectrum in spectra))
        # A conjugate is convex and 0 at 0, so it lies under its chord.
        values = (envelope_conjugate(spectrum / self.strength, self.radius) for spectrum in spectra)
        return Conjugate(linear=self.strength * sum(values))

    def nearby(self, tensor: Array, ranks: list[int]) -> list[Array]:
        """Points with a finite penalty among which to look for the best, simplest first."""
        truncated = tensor
        for mode, rank in enumerate(ranks):
            truncated = map_spectrum(truncated, mode, partial(_keep_largest, rank))[0]
        points = [truncated, tensor]
        if self.radius is None or np.linalg.norm(tensor) < 0.999 * self.radius:
            return points
        # On the rim the envelope jumps to the rank, which counts every speck of noise.
        return [
            point * (self.radius * (1 - margin) / (float(np.linalg.norm(point)) or 1.0))
            for point in points
            for margin in (0.0, 1e-7, 1e-5, 1e-3)
        ] + [point for point in points if np.linalg.norm(point) < self.radius]

    def _shrink(self, step: float, values: Array) -> Array:
        if self.radius is None:
            return np.maximum(values - step * self.strength, 0.0)
        return envelope_prox(values, step * self.strength, self.radius)


def _keep_largest(count: int, increasing: Array) -> Array:
    return np.where(np.arange(len(increasing)) >= len(increasing) - count, increasing, 0.0)
