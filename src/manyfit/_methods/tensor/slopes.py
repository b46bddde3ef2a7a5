"""Rows whose weights on some features are a fibre of a tensor, as a term for `factored`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from manyfit._methods.matrix.offsets import Offsets
from manyfit._methods.tensor.cp import Cp
from manyfit._methods.tensor.factored import Factored
from manyfit._methods.tensor.terms import Cells
from manyfit._typing import Array

SAMPLE_CELLS = 2**19  # from which new directions are found


@dataclass(frozen=True)
class FeatureCells(Cells):
    """The last mode is that of the features, and its offsets are weights that all rows share.

    The last column of `cells` is 0, and cells may repeat.
    """

    features: Array  # (n, shape[-1]), with rows of about length 1

    def subset(self, rows: Array) -> Self:
        return replace(super().subset(rows), features=self.features[rows])

    @cached_property
    def design(self) -> sparse.csr_array:
        return sparse.hstack([super().design[:, : -self.shape[-1]], self.features], format="csr")

    @cached_property
    def masses(self) -> list[Array]:
        *others, last = super().masses
        return [*others, np.full(len(last), last.mean())]

    def errors(self, model: Any) -> Array:
        offsets = np.concatenate([[model.offsets.mean - self.base.mean], *model.offsets.effects])
        return self._misfit(model.tensor, offsets)[0]

    def evaluate(self, tensor: Any, others: Array) -> tuple[float, list[Array], Array]:
        residual, gradients = self._misfit(tensor, others)
        rest = self._design_transposed @ (self.weight * residual) + self.ridge * others
        return self.value(residual, others), gradients, rest

    def directions(
        self, tensor: Any, others: Array, counts: Sequence[int], rng: np.random.Generator
    ) -> list[Array]:
        """The gradient has each row's residual, times its features, along that row's fibre."""
        rows, width = slice(None, None, self.features.size // SAMPLE_CELLS + 1), self.shape[-1]
        pulls = (self._misfit(tensor, others)[0][:, None] * self.features)[rows]
        cells = self.cells[rows].repeat(width, axis=0)
        cells[:, -1] = np.tile(np.arange(width), len(pulls))
        spread = Cells(
            cells, -pulls.ravel(), self.weight[rows].repeat(width), self.shape,
            Offsets.zero(self.shape), np.empty(0),
        )  # fmt: skip
        return spread.directions(Cp.zero(self.shape), np.empty(0), counts, rng)

    @cached_property
    def _by_row(self) -> Array:
        return np.column_stack([self.cells[:, :-1], np.arange(len(self.y))])

    def _misfit(self, tensor: Factored, others: Array) -> tuple[Array, list[Array]]:
        """With the rows as the last mode, whose factor is their features times that mode's."""
        parts, last = list(tensor.parts), len(self.shape) - 1
        parts[last] = self.features @ parts[last]
        residual, gradients = type(tensor)(parts).misfit(
            self._by_row, self.y - self.design @ others, self.weight
        )
        gradients[last] = self.features.T @ gradients[last]
        return residual, gradients
