"""Each kernel's values between two sets of rows, and what it needs of its inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.metrics.pairwise import manhattan_distances
from sklearn.utils.extmath import row_norms, safe_sparse_dot

from manyfit._typing import Array

# The quantile of the distances that sets a bandwidth. In many dimensions it is close to the usual
# median. In few, where rows lie densely, it is much smaller, and the median would blur detail.
NEAR = 0.2


@dataclass(frozen=True)
class Pairs:
    """Each row of `left` with each of `right`. Sparse rows have yet to lose their `offset`."""

    left: Any
    right: Any
    offset: Array

    def inner(self) -> Array:
        products = safe_sparse_dot(self.left, self.right.T, dense_output=True)
        if self.offset.any():
            products -= (self.left @ self.offset)[:, None]
            products -= self.right @ self.offset - self.offset @ self.offset
        return products

    def summed_squares(self) -> Array:
        """|x|^2 + |z|^2."""
        left, right = (
            row_norms(rows, squared=True) - 2 * (rows @ self.offset) + self.offset @ self.offset
            for rows in (self.left, self.right)
        )
        return left[:, None] + right

    def dense(self) -> list[Array]:
        sides = (self.left, self.right)
        return [(rows.toarray() if sparse.issparse(rows) else rows) - self.offset for rows in sides]


@dataclass(frozen=True)
class Formula:
    values: Callable[[Pairs, Any], Array]  # the second argument is the Kernel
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


def _poly(pairs: Pairs, kernel: Any) -> Array:
    return (kernel.gamma * pairs.inner() + kernel.coef0) ** kernel.degree


def _tanimoto(pairs: Pairs, kernel: Any) -> Array:
    common = pairs.inner()
    union = pairs.summed_squares() - common
    return np.divide(common, union, out=np.ones_like(common), where=union != 0)  # two empty sets


FORMULAS = {
    "rbf": _decaying(lambda pairs: np.maximum(pairs.summed_squares() - 2 * pairs.inner(), 0.0)),
    "laplacian": _decaying(lambda pairs: manhattan_distances(pairs.left, pairs.right)),
    "poly": Formula(_poly, lambda pairs: float(pairs.inner().diagonal().mean()) or 1.0),
    "tanimoto": Formula(_tanimoto, takes_raw_inputs=True),
    "linear": Formula(lambda pairs, kernel: pairs.inner()),
}


def user_formula(function: Callable[[Array, Array], Any]) -> Formula:
    def values(pairs: Pairs, kernel: Any) -> Array:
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
