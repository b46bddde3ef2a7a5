"""The latest values of every series, on the periods of its table's calendar."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from manyfit._model.matrices import sums_by
from manyfit._model.records import storable
from manyfit._model.series import positions, series_of
from manyfit._model.terms.base import Inputs
from manyfit._model.timetable import Timetable
from manyfit._typing import Floats, Ints


@storable("recent")
@dataclass(frozen=True)
class Recent:
    timetable: Timetable
    groupings: list[int]  # whose levels together name a series
    keys: Ints  # (n_series, len(groupings))
    last: Ints  # each series' latest period, which is its last column
    values: Floats  # (n_series, width): y over its exposure; NaN in a period with no row
    mass: Floats  # of the rows in the last column, to which more may come

    @classmethod
    def empty(cls, timetable: Timetable, groupings: list[int], width: int) -> Self:
        keys, values = np.empty((0, len(groupings)), int), np.empty((0, width))
        return cls(timetable, groupings, keys, np.empty(0, int), values, np.empty(0))

    @property
    def width(self) -> int:
        return self.values.shape[1]

    def locate(self, inputs: Inputs) -> tuple[Ints, Ints]:
        """Each row's series or -1, and by how many periods it follows that series' last."""
        assert inputs.time is not None
        series = positions(self.keys, inputs.levels[:, self.groupings])
        return series, self.timetable.periods(inputs.time) - np.append(self.last, 0)[series]

    def with_rows(self, inputs: Inputs, y: Floats, weight: Floats) -> Self:
        """Rows in one period are averaged."""
        rows = (inputs.levels[:, self.groupings] >= 0).all(axis=1) & (weight > 0)
        if not rows.any():
            return self
        assert inputs.time is not None
        weight, exposure = weight[rows], np.exp(inputs.offset[rows])
        keys = np.vstack([self.keys, inputs.levels[rows][:, self.groupings]])
        number = series_of(keys, list(range(keys.shape[1])))
        old, column = np.nonzero(~np.isnan(self.values))
        series = np.append(number[old], number[len(self.keys) :])
        period = self.timetable.periods(inputs.time[rows])
        period = np.append(self.last[old] + column + 1 - self.width, period)
        mass: Floats = np.append(self.mass[old], weight * exposure)
        amount: Floats = np.append(self.values[old, column] * self.mass[old], weight * y[rows])

        last = np.full(number.max() + 1, period.min())
        np.maximum.at(last, series, period)
        kept = period > last[series] - self.width
        cell = ((series + 1) * self.width - 1 + period - last[series])[kept]
        amount, mass = (
            sums_by(cell, own[kept], len(last) * self.width).reshape(-1, self.width)
            for own in (amount, mass)
        )
        return replace(
            self, keys=keys[np.unique(number, return_index=True)[1]], last=last,
            values=amount / np.where(mass > 0, mass, np.nan), mass=mass[:, -1].copy(),
        )  # fmt: skip

    def latest(self, width: int) -> Self:
        """With this many columns."""
        values = np.pad(self.values, [(0, 0), (width, 0)], constant_values=np.nan)
        return replace(self, values=values[:, -width:].copy())

    def renumbered(self, sources: list[Ints]) -> Self:
        keys = self.keys.copy()
        for place, grouping in enumerate(self.groupings):
            keys[:, place] = positions(sources[grouping][:, None], keys[:, [place]])
        kept = (keys >= 0).all(axis=1)
        arrays = {name: getattr(self, name)[kept] for name in ("last", "values", "mass")}
        return replace(self, keys=keys[kept], **arrays)
