"""Each kernel's values between two sets of rows, and what it needs of its inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from manyfit._model.matrices import Matrix, as_dense, is_sparse, squared_norms
from manyfit._typing import Array

# The quantile of the distances that sets a bandwidth. In many dimensions it is close to the usual
# median. In few, where rows lie densely, it is much smaller, and the median would blur detail.
NEAR = 0.2
FEW_DIFFERENCES = 2**18  # NumPy takes these in less time than a compiled loop takes to import


class KernelSettings(Protocol):
    """A `manyfit.Kernel`, or what a model file holds of one."""

    name: str | Callable[[Array, Array], Array]
    gamma: float
    degree: int
    coef0: float
    n_components: int | None


@dataclass(frozen=True)
class Pairs:
    """Each row of `left` with each of `right`. Sparse rows have yet to lose their `offset`."""

    left: Matrix
    right: Matrix
    offset: Array

    def inner(self) -> Array:
        products = as_dense(self.left @ self.right.T)
        if self.offset.any():
            products -= (self.left @ self.offset)[:, None]
            products -= self.right @ self.offset - self.offset @ self.offset
        return products

    def summed_squares(self) -> Array:
        """|x|^2 + |z|^2."""
        left, right = (
            squared_norms(rows) - 2 * (rows @ self.offset) + self.offset @ self.offset
            for rows in (self.left, self.right)
        )
        return left[:, None] + right

    def dense(self) -> list[Array]:
        return [as_dense(rows) - self.offset for rows in (self.left, self.right)]

    def manhattan(self) -> Array:
        if not is_sparse(self.left) and self.left.size * len(self.right) <= FEW_DIFFERENCES:
            columns = zip(self.left.T, self.right.T, strict=True)
            return sum((np.abs(a[:, None] - b) for a, b in columns), np.zeros(()))
        from sklearn.metrics.pairwise import manhattan_distances

        return manhattan_distances(self.left, self.right)


@dataclass(frozen=True)
class Formula:
    values: Callable[[Pairs, KernelSettings], Array]
    # The default 1 / gamma, from the pairs of some distinct rows. None if there is no gamma.
    scale: Callable[[Pairs], float] | None = None
    of_distances: bool = False
    takes_raw_inputs: bool = False


def _decaying(distances: Callable[[Pairs], Array]) -> Formula:
    """exp(-gamma * distance)."""

    def scale(pairs: Pairs) -> float:
        matrix = distances(pairs)
        apart = matrix[np.triu_indices(len(matrix), 1)]
        apart = apart[apart > 1e-12 * apart.max(initial=0.0)]
        return float(np.quantile(apart, NEAR)) if len(apart) else 1.0

    return Formula(
        lambda pairs, kernel: np.exp(-kernel.gamma * distances(pairs)), scale, of_distances=True
    )


def _poly(pairs: Pairs, kernel: KernelSettings) -> Array:
    return (kernel.gamma * pairs.inner() + kernel.coef0) ** kernel.degree


def _tanimoto(pairs: Pairs, kernel: KernelSettings) -> Array:
    common = pairs.inner()
    union = pairs.summed_squares() - common
    return np.divide(common, union, out=np.ones_like(common), where=union != 0)  # two empty sets


FORMULAS = {
    "rbf": _decaying(lambda pairs: np.maximum(pairs.summed_squares() - 2 * pairs.inner(), 0.0)),
    "laplacian": _decaying(Pairs.manhattan),
    "poly": Formula(_poly, lambda pairs: float(pairs.inner().diagonal().mean()) or 1.0),
    "tanimoto": Formula(_tanimoto, takes_raw_inputs=True),
    "linear": Formula(lambda pairs, kernel: pairs.inner()),
}


def formula_of(kernel: KernelSettings) -> Formula:
    return _user_formula(kernel.name) if callable(kernel.name) else FORMULAS[kernel.name]


def _user_formula(function: Callable[[Array, Array], Array]) -> Formula:
    def values(pairs: Pairs, kernel: KernelSettings) -> Array:
        left, right = pairs.dense()
        result = np.asarray(function(left, right), float)
        if result.shape != (len(left), len(right)):
            raise ValueError(
                f"The callable kernel returned the shape {result.shape} for arrays of "
                f"{len(left)} and {len(right)} rows; it must return a value for every pair of "
                f"rows, in the shape {len(left), len(right)}."
            )
        return result

    return Formula(values)
