"""How much a linear prediction varies when its weights do."""

from dataclasses import dataclass

import numpy as np

from manyfit._model.matrices import Matrix, is_sparse, row_chunks, squared_norms
from manyfit._model.per_task.scaling import Scaling
from manyfit._model.records import storable
from manyfit._typing import Floats


@storable("spread")
@dataclass(frozen=True)
class Spread:
    """The variance |scale * x|^2 + |directions x|^2 + floor, for x in solvers' units."""

    scale: Floats
    directions: Floats
    floor: float

    def times(self, factor: float) -> "Spread":
        root = np.sqrt(factor)
        return Spread(root * self.scale, root * self.directions, factor * self.floor)

    def at(self, X: Matrix, scaling: Scaling) -> Floats:
        """For features in the user's units."""
        scale, directions = self.scale * scaling.factor, self.directions * scaling.factor
        center = scaling.center
        if is_sparse(X):  # centring would fill it in
            own = (X * X) @ scale**2 - 2 * (X @ (scale**2 * center)) + scale**2 @ center**2
            along = X @ directions.T - directions @ center
            return self.floor + own.clip(min=0) + squared_norms(along)
        chunks = (X[rows] - center for rows in row_chunks(*X.shape))
        sizes = [squared_norms(x * scale) + squared_norms(x @ directions.T) for x in chunks]
        return self.floor + np.concatenate(sizes)
