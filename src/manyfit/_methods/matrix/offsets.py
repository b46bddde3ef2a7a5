"""A mean plus one shrunk offset for each position along each mode: crossed random intercepts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from manyfit._methods.matrix.entries import Entries
from manyfit._methods.numerics.compiled import jit
from manyfit._model.records import storable
from manyfit._typing import Array

SHRINKAGE_RANGE = (1e-6, 1e9)
MAX_SWEEPS = 200


@storable("offsets")
@dataclass(frozen=True)
class Offsets:
    mean: float
    effects: list[Array]  # one array a mode
    shrinkage: list[float]  # one a mode: as many observations of 0 as are added to each offset's

    @classmethod
    def zero(cls, shape: Sequence[int]) -> "Offsets":
        """No mean and no offsets."""
        return cls(0.0, [np.zeros(size) for size in shape], [np.inf] * len(shape))

    def predict(self, cells: Array) -> Array:
        """The value of each row of `cells`, in which -1 is a position without an offset."""
        total = np.full(len(cells), self.mean)
        for mode, effect in enumerate(self.effects):
            total += np.append(effect, 0.0)[cells[:, mode]]
        return total


def fit_offsets(
    entries: Entries, shrinkage: Sequence[float] | None = None, tol: float = 1e-4
) -> Offsets:
    """Minimise  sum count (y - mean - sum of offsets)^2 + sum over modes of shrinkage |offsets|^2.

    Without `shrinkage`, each mode's is the noise's variance over its offsets' variance, both found
    by MacKay's fixed-point updates of the marginal likelihood with the modes taken as independent.
    Sweeps stop once no offset moves by more than `tol` times the spread of y.
    """
    count = np.ascontiguousarray(entries.count, float)
    mean = float(entries.y[0] + np.average(entries.y - entries.y[0], weights=count))
    residual = entries.y - mean
    spread = np.sqrt(np.average(residual**2, weights=count))
    codes = [np.ascontiguousarray(column, np.int64) for column in entries.cells.T]
    totals = [entries.totals(mode) for mode in range(len(codes))]
    effects = [np.zeros(size) for size in entries.shape]
    ridges = [1.0] * len(codes) if shrinkage is None else list(shrinkage)
    sums: Array = np.bincount(codes[0], count * residual, entries.shape[0])
    squares = 0.0
    for _ in range(MAX_SWEEPS if spread > 0 else 0):
        moved = 0.0
        for mode, (code, total) in enumerate(zip(codes, totals, strict=True)):
            shift, effect = _solve_mode(sums + total * effects[mode], total, ridges[mode])
            change, following = effect - effects[mode] + shift, (mode + 1) % len(codes)
            sums = np.zeros(entries.shape[following])
            squares = _subtract_and_sum(residual, change, code, count, codes[following], sums)
            mean, effects[mode] = mean + shift, effect
            moved = max(moved, np.abs(change).max())
        if moved <= tol * spread:
            break
        if shrinkage is None:
            ridges = estimate_shrinkage(effects, totals, ridges, squares)
    return Offsets(float(mean), effects, ridges)


@jit
def _subtract_and_sum(
    residual: Array, change: Array, code: Array, count: Array, next_code: Array, sums: Array
) -> float:
    """Take a mode's change off the residuals and add them up by the next; return their squares."""
    squares = 0.0
    for i in range(len(residual)):
        value = residual[i] - change[code[i]]
        residual[i] = value
        sums[next_code[i]] += count[i] * value
        squares += count[i] * value * value
    return squares


def _solve_mode(sums: Array, totals: Array, ridge: float) -> tuple[float, Array]:
    """The mean's change and one mode's offsets together: apart, they converge very slowly."""
    trust = 1 / (1 + totals / ridge)
    shift = float(trust @ sums / (trust @ totals))
    return shift, (sums - totals * shift) / (totals + ridge)


def estimate_shrinkage(
    effects: Sequence[Array], totals: Sequence[Array], ridges: Sequence[float], squares: float
) -> list[float]:
    """One update of each mode's shrinkage; `squares` is the residuals' sum of squares."""
    used = [(total / (total + ridge)).sum() for total, ridge in zip(totals, ridges, strict=True)]
    n_observations = totals[0].sum()
    noise = squares / max(n_observations - sum(used), 0.05 * n_observations)
    sizes = [max(effect @ effect, 1e-30 * squares, 1e-300) for effect in effects]
    return [
        float(np.clip(noise * freedom / size, *SHRINKAGE_RANGE))
        for freedom, size in zip(used, sizes, strict=True)
    ]
