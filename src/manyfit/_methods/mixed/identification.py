"""Which of a mixed model's parameters the data leave open."""

import numpy as np

from manyfit._methods.mixed.design import Design
from manyfit._methods.mixed.kernels import cross_products
from manyfit._methods.mixed.problem import Unidentified
from manyfit._methods.mixed.search import Solution
from manyfit._methods.mixed.units import Rows, Units
from manyfit._typing import Floats

UNBOUNDED = 10.0  # a deviation of the effects, on the link's scale, that only separation gives


def curvature_of_weights(rows: Rows, solution: Solution) -> Floats:
    """X' W X at the mode."""
    assert solution.links is not None
    information = solution.likelihood.information(rows.y, solution.links)
    return cross_products(rows.X, rows.weight * information)


def unidentified(
    units: Units, design: Design, counts: list[Floats], curvature: Floats | None, mode: Solution
) -> Unidentified:
    """`counts` are the weights of each grouping's levels, and `curvature` that of the weights."""
    sizes = zip(units.order, map(np.linalg.norm, mode.factors), strict=True)
    return Unidentified(
        tuple(np.flatnonzero(units.aliased).tolist()),
        () if curvature is None else _separated(units, curvature),
        _open_variances(units, design, counts),
        tuple(sorted(k for k, size in sizes if size > UNBOUNDED and curvature is not None)),
    )


def _separated(units: Units, curvature: Floats) -> tuple[int, ...]:
    """The columns in directions along which the curvature has all but vanished."""
    values, vectors = np.linalg.eigh(curvature)
    loose = units.basis @ vectors[:, values < 1e-3 + 1e-7 * units.n]
    shares = (loose**2 / (loose**2).sum(axis=0)).sum(axis=1)
    return tuple(np.flatnonzero(shares > 1e-3).tolist())


def _open_variances(units: Units, design: Design, counts: list[Floats]) -> tuple[int, ...]:
    """The groupings with one level, with another's levels, or with too few rows to leave noise."""
    found = set()
    for k, count in enumerate(counts):
        has_no_noise = count.max() <= 1 or units.n <= units.basis.shape[1]
        if not units.bases[k].any() or (has_no_noise and units.likelihood.is_quadratic):
            found.add(k)
    for k, j in design.crossings:
        if design.is_nested(k, j) and design.is_nested(j, k):
            found |= {k, j}
    return tuple(sorted(units.order[k] for k in found))
