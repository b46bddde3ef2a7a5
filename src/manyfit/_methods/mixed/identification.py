"""Which of a mixed model's parameters the data leave open."""

import numpy as np

from manyfit._methods.mixed.design import Design
from manyfit._methods.mixed.problem import Unidentified
from manyfit._methods.mixed.search import Solution
from manyfit._methods.mixed.units import Units
from manyfit._typing import Floats

UNBOUNDED = 10.0  # a deviation of the effects, on the link's scale, that only separation gives


def unidentified(
    units: Units, design: Design, counts: list[Floats], curvature: Floats | None, mode: Solution
) -> Unidentified:
    """`counts` are the weights of each grouping's levels, and `curvature` that of the weights."""
    sizes = zip(units.order, map(np.linalg.norm, mode.factors), strict=True)
    return Unidentified(
        _columns_in(units.aliased, 1e-8),
        () if curvature is None else _columns_in(_separated(units, curvature), 1e-3),
        _open_variances(units, design, counts),
        tuple(sorted(k for k, size in sizes if size > UNBOUNDED and curvature is not None)),
    )


def open_directions(units: Units, curvature: Floats | None) -> Floats:
    """An orthonormal basis of the changes in coef of which the data say nothing."""
    separated = [] if curvature is None else [_separated(units, curvature)]
    return np.linalg.qr(np.hstack([units.aliased, *separated]))[0]


def _separated(units: Units, curvature: Floats) -> Floats:
    """The directions along which the curvature has all but vanished."""
    values, vectors = np.linalg.eigh(curvature)
    return units.basis @ vectors[:, values < 1e-3 + 1e-7 * units.n]


def _columns_in(directions: Floats, least: float) -> tuple[int, ...]:
    shares = (directions**2 / (directions**2).sum(axis=0)).sum(axis=1)
    return tuple(np.flatnonzero(shares > least).tolist())


def _open_variances(units: Units, design: Design, counts: list[Floats]) -> tuple[int, ...]:
    """The groupings with one level, with another's levels, or with too few rows to leave noise."""
    found = set()
    for k, count in enumerate(counts):
        has_no_noise = count.max() <= 1 or units.n <= units.basis.shape[1]
        has_no_noise &= units.known_noise is None
        if not units.bases[k].any() or (has_no_noise and units.likelihood.is_quadratic):
            found.add(k)
    for k, j in design.crossings:
        if design.is_nested(k, j) and design.is_nested(j, k):
            found |= {k, j}
    return tuple(sorted(units.order[k] for k in found))
