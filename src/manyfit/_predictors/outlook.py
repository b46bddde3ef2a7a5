"""What `forecast` needs in order to make the rows of the future."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from manyfit._checks import Message, Option, check_count, preview
from manyfit._model.records import storable
from manyfit._model.series import numbered, positions, series_groupings, series_of
from manyfit._model.terms.base import Inputs
from manyfit._model.timetable import Timetable
from manyfit._table.cells import blank
from manyfit._table.levels import Levels, as_text
from manyfit._table.roles import Roles
from manyfit._table.table import Table, as_table
from manyfit._typing import Array, Bools, Floats, Ints, UserTable

MOST_ROWS = 20_000_000  # of a forecast


@storable("outlook")
@dataclass(frozen=True)
class Outlook:
    timetable: Timetable
    last: float  # the latest time that the model has seen
    ids: list[int]  # the columns that name a series
    cells: dict[int, Array]  # of those and of the other columns that never change: one a series
    changing: list[int]

    @classmethod
    def learn(cls, table: Table, roles: Roles, rows: Ints, inputs: Inputs) -> Self | None:
        """`inputs` are these rows of the table."""
        if inputs.time is None or roles.time_form is None:
            return None
        groupings = series_groupings(inputs.levels, inputs.time)
        series = series_of(inputs.levels, groupings)
        first, cells, changing = np.unique(series, return_index=True)[1], {}, []
        for j in range(table.n_columns):
            if j not in roles.time_columns:
                levels, codes = Levels.find(table.labels(j)[rows])
                if (codes == codes[first][series]).all():
                    cells[j] = _labels(levels, codes[first])
                else:
                    changing.append(j)
        ids = list(dict.fromkeys(j for g in groupings for j in roles.groupings[g].columns))
        timetable = Timetable.learn(series, inputs.time, roles.time_form.is_date)
        return cls(timetable, float(inputs.time.max()), ids, cells, changing)

    def extended(self, table: Table, places: Sequence[int], counted: Bools, inputs: Inputs) -> Self:
        """With these rows, which are the `inputs`. A series keeps the cells of its latest."""
        time = np.asarray(inputs.time)
        rows, found = np.flatnonzero(counted)[np.argsort(time, kind="stable")], {}
        for j, old in self.cells.items():
            new = np.asarray(table.labels(places[j])[rows])
            levels = Levels.find(old)[0].union(new)
            found[j] = levels, np.append(levels.lookup(old), levels.lookup(new))
        series = numbered(*[found[j][1] for j in self.ids] or [np.zeros(1 + len(rows))])
        latest = len(series) - 1 - np.unique(series[::-1], return_index=True)[1]
        cells = {j: _labels(levels, codes[latest]) for j, (levels, codes) in found.items()}
        return replace(self, cells=cells, last=float(time.max(initial=self.last)))

    @property
    def n_series(self) -> int:
        return len(self.cells[self.ids[0]]) if self.ids else 1

    def latest(self, roles: Roles) -> dict[int, Array]:
        """The steady columns of each series, and the last time on the local clock."""
        assert roles.time_form is not None
        times = np.full(self.n_series, self.last)
        return self.cells | replace(roles.time_form, zone=None).write(times)

    def rows(self, roles: Roles, horizon: int, future: UserTable) -> dict[int, Array]:
        """Every column of X for the next periods, series by series."""
        check_count("horizon", horizon)
        n_series = self.n_series
        if n_series * horizon > MOST_ROWS:
            raise ValueError(
                Message(
                    Option("horizon", horizon), f" asks for {n_series * horizon:,} rows, over the "
                    f"limit of {MOST_ROWS:,}; forecast fewer periods.",
                )
            )  # fmt: skip
        assert roles.time_form is not None
        times = self.timetable.following(self.last, horizon)
        if not roles.time_form.exist(times).all():  # summer time skips an hour
            times = self.timetable.following(self.last, 2 * horizon + 60)
            times = times[roles.time_form.exist(times)][:horizon]
        columns = {j: cells.repeat(horizon) for j, cells in self.cells.items()}
        columns |= {j: np.tile(own, n_series) for j, own in roles.time_form.write(times).items()}
        table = None if future is None else as_table(future)
        places = {} if table is None else _places(roles, table)
        if absent := [roles.schema.name(j) for j in self.changing if j not in places]:
            raise ValueError(
                Message(
                    f"The column(s) {preview(absent, 20)} change with time, so a forecast needs "
                    "their coming values; give them in ", Option("future"), ", a table with a row "
                    "for each period, or for each task and period. Or fit without them.",
                )
            )  # fmt: skip
        if table is not None:
            source = self._matched(roles, table, places, columns, np.tile(times, n_series))
            given = set(places) - {*self.ids, *roles.time_columns}
            columns |= {j: table.column(places[j])[source] for j in given}
        return dict(sorted(columns.items()))

    def _matched(
        self, roles: Roles, table: Table, places: dict[int, int], columns: dict[int, Array],
        times: Floats,
    ) -> Ints:  # fmt: skip
        """For each row of the forecast, the row of `table` with its ids and its period."""
        ids = {*self.ids, *(j for ids in roles.groupings for j in ids.columns if j in self.cells)}
        keys = [j for j in sorted(ids) if j in places]
        wanted, given = [np.zeros(len(times), int)], [np.zeros(table.n_rows, int)]
        for j in keys:
            levels, codes = Levels.find(columns[j])
            wanted.append(codes)
            given.append(levels.lookup(table.labels(places[j])))
        if roles.time_form is not None and all(j in places for j in roles.time_columns):
            keys += roles.time_columns
            wanted.append(self.timetable.periods(times))
            found = [places.get(j, -1) for j in range(roles.schema.n_columns)]
            given.append(self.timetable.periods(roles.time_form.read(table, found)))
        asked, offered = np.column_stack(wanted), np.column_stack(given)
        source = positions(offered, asked)
        counts = np.bincount(positions(offered, offered), minlength=table.n_rows)
        counts = np.append(counts, 0)[source]
        if (counts != 1).any():
            row = np.argmax(counts != 1)
            where = ", ".join(f"{roles.schema.name(j)} {as_text(columns[j][row])}" for j in keys)
            raise ValueError(
                Message(
                    Option("future"), f" has {counts[row] or 'no'} rows for {where or 'all times'}"
                    f", where the forecast needs one; {np.count_nonzero(counts != 1):,} of its "
                    f"{len(counts):,} rows are like that. Give one row for each, or call ",
                    Option("predict"), " on just the rows that you have.",
                )
            )  # fmt: skip
        return source


def _labels(levels: Levels, codes: Ints) -> Array:
    if not len(levels):
        return np.full(len(codes), np.nan)
    return levels.labels[codes] if codes.min() >= 0 else blank(levels.labels[codes], codes < 0)


def _places(roles: Roles, table: Table) -> dict[int, int]:
    """Where the table has columns of X. One without names must have them all."""
    names = roles.schema.names
    if names is None or table.names is None:
        return dict(enumerate(roles.schema.align(table, "the model")))
    return {j: table.names.index(name) for j, name in enumerate(names) if name in table.names}
