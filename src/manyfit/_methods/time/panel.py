"""A table's rows as series: each task's own, and the means of each factor's levels and of all."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from manyfit._methods.time.bank import Bank, Clock
from manyfit._methods.time.seasons import find_seasons
from manyfit._model.terms.base import Inputs
from manyfit._model.terms.drift import cells, track_levels, track_time
from manyfit._model.terms.learning import EVERYONE
from manyfit._model.terms.states import COSINE
from manyfit._typing import Bools, Floats, Ints

MOST_SLOPES = 8


def averaging(group: Ints, n_groups: int, weight: Floats) -> sparse.csr_array:
    """The matrix that takes the weighted mean of each group's rows. A row of group -1 has none."""
    rows, n_rows = np.flatnonzero(group >= 0), len(group)
    group, weight = group[rows], weight[rows]
    shares = weight / np.bincount(group, weight)[group]
    return sparse.csr_array((shares, (group, rows)), (n_groups, n_rows))


@dataclass(frozen=True)
class Layer:
    """One grouping's series. A cell is a row for the tasks, and otherwise a level's moment."""

    grouping: int
    n_levels: int
    cell: Ints  # of each row; -1 if it has no level
    level: Ints  # of each cell
    time: Floats  # of each cell
    features: Floats  # of each cell: (n_cells, n_slopes)

    @property
    def starts(self) -> Ints:
        return np.searchsorted(self.level, np.arange(self.n_levels + 1))

    def of_rows(self, rows: Bools) -> Self:
        kept, cell = np.unique(np.append(-1, self.cell[rows]), return_inverse=True)
        arrays = {name: getattr(self, name)[kept[1:]] for name in ("level", "time", "features")}
        return replace(self, cell=cell[1:] - 1, **arrays)


@dataclass(frozen=True)
class Panel:
    rows: Ints  # of the table, sorted by task and time
    inputs: Inputs  # of those rows
    clock: Clock
    bank: Bank
    linear: Ints  # the columns of the design that have shared weights
    n_levels: list[int]  # of the table's groupings
    keeps_slopes: bool  # the user named them
    centers: Floats  # (n_tasks + 1, n_slopes)
    layers: list[Layer]  # from the coarsest to the tasks'
    seasons: tuple[list[float], Floats]  # as `find_seasons` gives them

    @property
    def season(self) -> float | None:
        """The length of the first season that was found, in the user's units."""
        speeds = self.bank.states.speeds[self.bank.states.kinds == COSINE]
        return float(2 * np.pi / speeds[0] * self.clock.step) if len(speeds) else None

    @property
    def work(self) -> int:
        """Of one pass of the filter."""
        return len(self.rows) * len(self.bank.component) ** 2

    def of_rows(self, rows: Bools) -> Self:
        """Some of its own rows, in the same model."""
        layers = [layer.of_rows(rows) for layer in self.layers]
        return replace(self, rows=self.rows[rows], inputs=self.inputs.take(rows), layers=layers)

    @classmethod
    def build(
        cls, inputs: Inputs, rows: Ints, n_levels: list[int], target: Floats, slopes: Ints | None,
        whole: "Panel | None" = None,
    ) -> Self:  # fmt: skip
        """`target` is a rough link of every row. `slopes` are columns of the design, if given.

        A fold takes its seasons from the `whole` table, since its own history may be too short.
        """
        assert inputs.time is not None
        given, n_levels, task = n_levels, list(n_levels or [1]), track_levels(inputs, 0)
        if (task < 0).any():  # a factor stands in for the task, and these rows are one more level
            task = np.where(task < 0, n_levels[0], task)
            n_levels[0] += 1
        rows = rows[np.lexsort((inputs.time[rows], task[rows]))]
        time, inputs, target = inputs.time[rows], inputs.take(rows), target[rows]
        inputs = replace(inputs, levels=np.column_stack([task[rows], inputs.levels[:, 1:]]))
        task, design = inputs.levels[:, 0], inputs.design
        clock = Clock.read(task, time)
        time = clock.steps(time)
        means = averaging(task, n_levels[0] + 1, np.ones(len(rows))) @ design
        within = design - means[task]
        linear = np.flatnonzero(~follows_time(design, time))
        keeps_slopes = slopes is not None
        # Features with seasons of their own must not hide the target's.
        if whole is not None and np.isclose(whole.clock.step, clock.step, rtol=0.01):
            stretch = whole.clock.step / clock.step
            lengths, frequencies = (
                [stretch * n for n in whole.seasons[0]],
                whole.seasons[1] / stretch,
            )
        else:
            lengths, frequencies = find_seasons(task, time, target, clock.step)
        if slopes is None:  # a task's own seasons already say how it differs in each month
            free = linear[~_follows_seasons(design[:, linear], time, lengths)]
            slopes = _likely_slopes(within, design, target, free)
        factors = sorted(range(1, len(n_levels)), key=n_levels.__getitem__)
        layers = []
        for grouping in [EVERYONE] * int(task[0] != task[-1]) + factors:
            level, moment = track_levels(inputs, grouping), track_time(time, grouping)
            known, cell = np.flatnonzero(level >= 0), np.full(len(rows), -1)
            if len(known):
                first, cell[known] = cells(level[known], moment[known])
                count = 1 if grouping == EVERYONE else n_levels[grouping]
                own = level[known[first]], moment[known[first]], np.empty((len(first), 0))
                layers.append(Layer(grouping, count, cell, *own))
        layers.append(Layer(0, n_levels[0], np.arange(len(rows)), task, time, within[:, slopes]))
        bank = Bank.build(clock, frequencies, slopes)
        return cls(
            rows,
            inputs,
            clock,
            bank,
            linear,
            given,
            keeps_slopes,
            means[:, slopes],
            layers,
            (lengths, frequencies),
        )


def follows_time(columns: Floats, time: Floats) -> np.ndarray:
    """Which columns only rise or only fall with the time, as the year does, and have no other say.

    A single step, such as a law's coming into force, is a feature like any other.
    """
    ordered = columns[np.argsort(time, kind="stable")]
    changes = np.diff(ordered, axis=0)
    monotone = (changes >= 0).all(axis=0) | (changes <= 0).all(axis=0)
    moved = np.diff(np.sort(time)) > 0
    n_changes = np.count_nonzero(changes, axis=0)
    return monotone & ~changes[~moved].any(axis=0) & (n_changes >= np.clip(moved.sum(), 1, 2))


def follows(columns: Floats, key: Floats | Ints) -> Bools:
    """Which columns have one value for each value of the key."""
    _, first, place = np.unique(key, return_index=True, return_inverse=True)
    return np.array([np.array_equal(own, own[first][place], True) for own in columns.T], bool)


def _follows_seasons(columns: Floats, time: Floats, lengths: list[float]) -> Bools:
    found = [follows(columns, np.rint(time) % round(length)) for length in lengths]
    return np.any([np.zeros(columns.shape[1], bool), *found], axis=0)


def _likely_slopes(within: Floats, design: Floats, target: Floats, linear: Ints) -> Ints:
    """The columns that vary inside tasks and go most with the target there."""
    spread = np.einsum("np,np->p", within, within)
    varying = linear[spread[linear] > 1e-4 * len(design)]
    strength = np.abs(target @ within)[varying] / np.sqrt(spread[varying])
    return np.sort(varying[np.argsort(-strength)[:MOST_SLOPES]])
