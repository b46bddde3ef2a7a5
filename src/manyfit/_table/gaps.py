"""The periods in which a series has no row, which in a table of sales may mean a zero."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from manyfit._checks import Message, Option
from manyfit._model.timetable import Timetable
from manyfit._table.table import Table
from manyfit._table.times import TimeForm
from manyfit._typing import Array, Floats, Ints

MOST_ROWS = 20_000_000  # that zeros may add
NOTICED = 0.05  # the share of the periods that must be missing


@dataclass(frozen=True)
class Gaps:
    """Each runs from a row to its series' next one, or to the table's last time."""

    timetable: Timetable
    rows: Ints  # the one before each
    first: Ints  # period
    length: Ints  # in periods, closed ones included; 0 where the next row follows at once
    is_last: Array  # of its series

    @classmethod
    def find(cls, series: Ints, time: Floats, timetable: Timetable) -> Self:
        period = timetable.periods(time)
        rows = np.lexsort((period, series))
        is_last = np.append(np.diff(series[rows]) != 0, True)
        following = np.where(is_last, period.max() + 1, np.roll(period[rows], -1))
        return cls(
            timetable, rows, period[rows] + 1, (following - period[rows] - 1).clip(0), is_last
        )

    def open_periods(self) -> Ints:
        """How many each has."""
        cycle = len(self.timetable.is_open)
        counts = np.append(0, np.cumsum(self.timetable.is_open))
        turns, place = np.divmod([self.first, self.first + self.length], cycle)
        return np.diff(turns * counts[-1] + counts[place], axis=0)[0]

    def listed(self) -> tuple[Ints, Floats]:
        """For each missing period, the row before it and its time."""
        if (total := int(self.length.sum())) > MOST_ROWS:
            raise ValueError(
                Message(
                    Option("gaps", "zero"), f" would add {total:,} rows, over the limit of "
                    f"{MOST_ROWS:,}; round the times to days or weeks first.",
                )
            )  # fmt: skip
        starts = self.first - np.cumsum(self.length) + self.length
        period = np.arange(total) + starts.repeat(self.length)
        is_open = self.timetable.opens(period)
        return self.rows.repeat(self.length)[is_open], self.timetable.times(period[is_open])

    def notice(self, series: Ints, y: Floats) -> tuple[Message | None, bool]:
        """A note if y has no zeros but many gaps, and whether those look like zeros.

        They do if y is a count that is often 1, or if the small series have the most of them.
        """
        missing = np.bincount(series[self.rows], self.open_periods() * ~self.is_last)
        sizes, share = np.bincount(series), missing.sum() / (missing.sum() + len(y))
        if y.min() <= 0 or share < NOTICED:
            return None, False
        both = np.bincount(series, y) / sizes, missing / (missing + sizes)
        size, lack = (np.searchsorted(np.sort(own), own) for own in both)
        lean = np.corrcoef(size, lack)[0, 1] if np.ptp(size) and np.ptp(lack) else 0.0
        is_count = not (y % 1).any() and np.mean(y == 1) > share / 10
        note = Message(
            f"The target is never 0, and {share:.0%} of the tasks' periods have no row. They count "
            "as unknown. If nothing was sold in them, the forecasts are too high; set ",
            Option("gaps", "zero"), ".",
        )  # fmt: skip
        return note, bool(is_count or lean * np.sqrt(len(sizes)) < -2.5)


class Filled(Table):
    """A table with more rows, each a copy of one of its own at another time."""

    def __init__(self, table: Table, form: TimeForm, rows: Ints, times: Floats) -> None:
        super().__init__(table, (table.n_rows + len(rows), table.n_columns))
        self.names, self.library, self.is_arrow = table.names, table.library, table.is_arrow
        self.rows, self.form = np.append(np.arange(table.n_rows), rows), form
        self.times = replace(form, zone=None).write(times) if len(rows) else {}

    def __len__(self) -> int:
        return self.n_rows

    def column(self, position: int) -> Array:
        if position in self.times:
            return joined(self.source.on_clock(position, self.form.zone), self.times[position])
        return self.source.column(position)[self.rows]

    def is_categorical(self, position: int) -> bool:
        return self.source.is_categorical(position)

    def columns_of_objects(self) -> Sequence[int]:
        return self.source.columns_of_objects()

    def is_declared(self, position: int) -> bool:
        return self.source.is_declared(position)

    def declared_order(self, position: int) -> Array | None:
        return self.source.declared_order(position)

    def zone(self, position: int) -> str | None:
        return self.source.zone(position)


def joined(first: Array, second: Array) -> Array:
    """One column after the other, as objects if their types differ."""
    kinds = {first.dtype.kind, second.dtype.kind}
    if len(kinds) == 1 or kinds <= set("fiub"):
        return np.concatenate([first, second])
    parts = (own.astype("M8[us]") if own.dtype == "M8[ns]" else own for own in (first, second))
    return np.concatenate([own.astype(object) for own in parts])
