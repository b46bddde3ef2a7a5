"""Which of a mixed model's parameters the data leave open."""

import numpy as np

from manyfit._mixed.design import Design
from manyfit._mixed.units import Units
from manyfit._typing import Floats


def separated_columns(units: Units, information: Floats) -> tuple[int, ...]:
    """The columns in directions along which X' W X, at the mode, has all but vanished."""
    values, vectors = np.linalg.eigh(information)
    loose = units.basis @ vectors[:, values < 1e-3 + 1e-7 * units.n]
    shares = (loose**2 / (loose**2).sum(axis=0)).sum(axis=1)
    return tuple(np.flatnonzero(shares > 1e-3).tolist())


def open_variances(units: Units, design: Design, counts: list[Floats]) -> tuple[int, ...]:
    """The groupings with one level, with another's levels, or with too few rows to leave noise.

    `counts` are the weights of each grouping's levels.
    """
    found = set()
    for k, (count, root) in enumerate(zip(counts, units.roots, strict=True)):
        has_no_noise = (count.max() <= root.q) or units.n <= units.basis.shape[1]
        if not units.bases[k].any() or (has_no_noise and units.likelihood.is_quadratic):
            found.add(k)
    for k, j in design.crossings:
        if design.is_nested(k, j) and design.is_nested(j, k):
            found |= {k, j}
    return tuple(sorted(units.order[k] for k in found))
