"""A fitted matrix together with the rule by which a further row or column is fitted to it."""

from dataclasses import dataclass, replace

import numpy as np

from manyfit._methods.matrix.entries import Entries
from manyfit._methods.matrix.factors import Factors
from manyfit._methods.matrix.offsets import Offsets
from manyfit._methods.matrix.problem import raw_weights
from manyfit._methods.matrix.rows import Observed, product, solve_rows
from manyfit._model.records import storable
from manyfit._typing import Array


@storable("matrix_side")
@dataclass(frozen=True)
class Side:
    """The rows, or the columns. The last of the rank + 1 coordinates is the offset."""

    values: Array  # (size, rank + 1)
    variances: Array | None  # as `values`; None after a trace-norm fit, which has none
    ridge: Array  # (rank + 1,); the factors' part is multiplied by each row's weight

    def placed(self, places: Array, size: int) -> "Side":
        """Moved to `places` among `size` rows, of which the others are 0."""

        def spread(table: Array) -> Array:
            wider = np.zeros((size, table.shape[1]))
            wider[places] = table
            return wider

        variances = None if self.variances is None else spread(self.variances)
        return Side(spread(self.values), variances, self.ridge)


@storable("matrix_model")
@dataclass(frozen=True)
class Model:
    mean: float
    sides: list[Side]  # rows, columns
    power: float
    noise: float  # the variance that a refit found

    @classmethod
    def of_trace_norm(
        cls, factors: Factors, observed: Observed, strength: float, power: float
    ) -> "Model":
        offsets, sides = factors.offsets, []
        for mode, table in enumerate([factors.rows, factors.columns]):
            ridge = strength / raw_weights(observed.totals[mode], power).mean()
            ridges = np.append(np.full(factors.rank, ridge), offsets.shrinkage[mode])
            sides.append(Side(np.column_stack([table, offsets.effects[mode]]), None, ridges))
        return cls(offsets.mean, sides, power, 0.0)

    @property
    def factors(self) -> Factors:
        rows, columns = (side.values for side in self.sides)
        shrinkage = [float(side.ridge[-1]) for side in self.sides]
        offsets = Offsets(self.mean, [rows[:, -1], columns[:, -1]], shrinkage)
        return Factors(offsets, rows[:, :-1], columns[:, :-1])

    def with_side(self, mode: int, side: Side) -> "Model":
        return replace(self, sides=[self.sides[0], side] if mode else [side, self.sides[1]])

    def solve(self, mode: int, observed: Observed) -> tuple[Side, Array, float]:
        """Fit the rows of `observed`, which lie along `mode`, with the other side held fixed.

        Also returns the residuals, and what the variances add to their expected sum of squares.
        """
        own, other = self.sides[mode], self.sides[1 - mode]
        design = other.values.copy()
        design[:, -1] = 1.0
        base = self.mean + other.values[:, -1]
        ridge = np.outer(raw_weights(observed.totals[0], self.power), own.ridge)
        ridge[:, -1] = own.ridge[-1]
        if other.variances is None:
            values, residual = solve_rows(observed, design, base, ridge)
            return Side(values, None, own.ridge), residual, 0.0
        # The less sure the other side is of a coordinate, the more it is shrunk here.
        sums = product(observed.counts, np.hstack([other.variances, design**2]))
        doubt, squares = np.hsplit(sums, 2)
        spread = doubt[:, -1].sum()
        doubt[:, -1] = 0.0
        values, residual = solve_rows(observed, design, base, ridge + doubt)
        curvature = squares + doubt
        variances = self.noise / (ridge + curvature)
        spread += np.vdot(variances, curvature) + np.vdot(values**2, doubt)
        return Side(values, variances, own.ridge), residual, float(spread)

    def folded_in(self, entries: Entries, places: list[Array]) -> "Model":
        """In a larger matrix, in which the present rows and columns have these `places`.

        Rows are fitted to their entries in the present columns, and then new columns to theirs.
        """
        pairs = zip(self.sides, places, entries.shape, strict=True)
        model = replace(self, sides=[side.placed(place, size) for side, place, size in pairs])
        is_known = np.isin(entries.cells[:, 1], places[1])
        for mode, part in enumerate([entries.subset(is_known), entries.subset(~is_known)]):
            if not len(part):
                continue
            changed, own = np.unique(part.cells[:, mode], return_inverse=True)
            cells = np.column_stack([own, part.cells[:, 1 - mode]])
            shape = (len(changed), entries.shape[1 - mode])
            new = model.solve(mode, Observed.gather(replace(part, cells=cells, shape=shape)))[0]
            side = model.sides[mode]
            side.values[changed] = new.values
            if side.variances is not None:
                side.variances[changed] = new.variances
        return model
