"""Rows whose y is not in doubt: those of a closed day, and those of a series that stands still."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from manyfit._model.recent import Recent
from manyfit._model.records import storable
from manyfit._model.terms.base import Inputs
from manyfit._typing import Bools, Floats, Ints


@storable("closures")
@dataclass(frozen=True)
class Closures:
    """Values of features at which y has always been zero."""

    columns: Ints
    values: Floats

    def hold(self, inputs: Inputs) -> Bools:
        return (inputs.values[:, self.columns] == self.values).any(axis=1)

    def with_rows(self, inputs: Inputs, y: Floats) -> Self:
        """One exception ends a rule."""
        kept = ~(inputs.values[y != 0][:, self.columns] == self.values).any(axis=0)
        return type(self)(self.columns[kept], self.values[kept])


@storable("certain")
@dataclass(frozen=True)
class Certain:
    closures: Closures
    recent: Recent | None = None  # of y itself, without the closed rows
    run: int = 0  # so many equal values mean that a series stands still

    def applied(self, y: Floats, inputs: Inputs) -> Floats:
        """`y` has a row for each of the inputs."""
        if self.recent is not None and len(self.recent.last):
            series, lead = self.recent.locate(inputs)
            values = self.recent.values
            is_seen = ~np.isnan(values)
            is_late = is_seen & (is_seen[:, ::-1].cumsum(axis=1)[:, ::-1] <= self.run)
            count = (is_late & np.isclose(values, values[:, -1:], 1e-12, 0)).sum(axis=1)
            is_still = (series >= 0) & (lead > 0) & (count[series] == self.run)
            y = np.where(is_still[:, None], values[series, -1:], y)
        return np.where(self.closures.hold(inputs)[:, None], 0.0, y)

    def with_rows(self, inputs: Inputs, y: Floats) -> Self:
        closures = self.closures.with_rows(inputs, y)
        plain, is_open = replace(inputs, offset=np.zeros(len(y))), ~closures.hold(inputs)
        recent = self.recent and self.recent.with_rows(plain, y, is_open.astype(float))
        return replace(self, closures=closures, recent=recent)

    def renumbered(self, sources: list[Ints]) -> Self:
        return replace(self, recent=self.recent and self.recent.renumbered(sources))
