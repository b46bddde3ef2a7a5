"""A design that takes the logarithms of some features."""

from dataclasses import dataclass, field, fields
from typing import Self

import numpy as np

from manyfit._model.design import Design
from manyfit._model.records import storable
from manyfit._typing import Floats, Ints


@storable("log_design")
@dataclass(frozen=True)
class LogDesign(Design):
    """Under a log link y then follows a power of such a feature, and not its exponential."""

    logged: Ints = field(kw_only=True)  # columns of `Inputs.values`
    floors: Floats = field(kw_only=True)  # what stands in for 0, or for anything less

    @classmethod
    def of(cls, values: Floats, n_levels: Ints, weight: Floats, logged: Ints) -> Self:
        floors = np.min(values[:, logged], 0, where=values[:, logged] > 0, initial=np.inf) / 2
        logs = _logs(values, logged, floors)
        design = Design.learn(logs, n_levels, weight, contrasts=False, clip=True)
        parts = {part.name: getattr(design, part.name) for part in fields(Design)}
        return cls(**parts, logged=logged, floors=floors)

    def matrix(self, values: Floats) -> Floats:
        return super().matrix(_logs(values, self.logged, self.floors))

    def ending(self, source: int) -> str:
        return " (log)" if source in self.logged else ""


def _logs(values: Floats, logged: Ints, floors: Floats) -> Floats:
    values = values.copy()
    values[:, logged] = np.log(np.maximum(values[:, logged], floors))
    return values
