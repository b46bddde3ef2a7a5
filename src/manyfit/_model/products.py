"""A design that also has products of its columns, which is how features interact."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import combinations, product
from typing import Self

import numpy as np

from manyfit._model.design import EMPTY, Design
from manyfit._model.records import storable
from manyfit._typing import Floats

PRODUCT = -3  # in place of a level

Monomial = tuple[int, ...]
"""Columns of the design whose product a column is, in order; none for the intercept."""


@storable("design_with_products")
@dataclass(frozen=True)
class DesignWithProducts(Design):
    """The last columns are products of earlier ones, centred and scaled in their turn.

    A product's factors are centred, so it says little that they do. Its `source` is the last one's.
    """

    products: list[Monomial] = field(kw_only=True)

    @classmethod
    def extend(cls, design: Design, products: list[Monomial]) -> Self:
        """With products that are not yet centred or scaled."""
        added: dict[str, list[int] | float] = {
            "source": [design.source[own[-1] - 1] for own in products],
            "level": PRODUCT, "center": 0.0, "scale": 1.0, "low": -np.inf, "high": np.inf,
        }  # fmt: skip
        parts = {part.name: getattr(design, part.name) for part in fields(Design)}
        for name, value in added.items():
            parts[name] = np.append(parts[name], np.broadcast_to(value, len(products)))
        return cls(**parts, products=products)

    def standardised(self, values: Floats, weight: Floats) -> Self:
        """With the products of `extend` centred and scaled on these rows."""
        count = len(self.products)
        columns = self.matrix(values)[:, -count:]
        center = np.average(columns, 0, weight)
        scale = np.sqrt(np.average((columns - center) ** 2, 0, weight))
        return replace(
            self, center=np.append(self.center[:-count], center),
            scale=np.append(self.scale[:-count], np.where(scale > 1e-6, scale, 1.0)),
        )  # fmt: skip

    def matrix(self, values: Floats) -> Floats:
        return self.completed(super().matrix(values))

    def completed(self, rows: Floats) -> Floats:
        """Work out, in place, the products of these rows of the design."""
        for j, factors in enumerate(self.products, self.width - len(self.products)):
            rows[:, j] = (rows[:, factors].prod(axis=1) - self.center[j - 1]) / self.scale[j - 1]
        return rows

    def to_user(self, centered: bool = False) -> Floats:
        """A product's weight is then that of the features as given, as in R."""
        matrix, terms = super().to_user(), monomials(self)
        place = {term: j for j, term in enumerate(terms)}
        for j in range(self.width - len(self.products), self.width):
            matrix[j, j] = 0.0
            for taken in product(*((0, k) for k in terms[j])):
                term = tuple(k for k in taken if k)
                matrix[j, place[term]] += matrix[terms[j], taken].prod() / self.scale[j - 1]
        if centered:
            matrix[:, 0] = self.completed(np.eye(1, self.width))[0]
        return matrix


def monomials(design: Design) -> list[Monomial]:
    """What each column of any design is the product of."""
    products = design.products if isinstance(design, DesignWithProducts) else []
    return [(), *((j,) for j in range(1, design.width - len(products))), *products]


def columns_of(design: Design, source: int) -> list[int]:
    """The design's columns for one column of values, short of that which marks empty cells."""
    is_plain = (design.level != EMPTY) & (design.level != PRODUCT)
    return (np.flatnonzero((design.source == source) & is_plain) + 1).tolist()


def crossed(features: Sequence[Sequence[int]]) -> list[Monomial]:
    """R's a * b * c: each feature's columns, then the products of every two, and so on."""
    found = (
        tuple(sorted(columns))
        for order in range(1, len(features) + 1)
        for chosen in combinations(features, order)
        for columns in product(*chosen[::-1])
    )
    return list(dict.fromkeys(found))
