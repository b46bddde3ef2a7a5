"""Changes that befell single series: a step, a late opening, a peak in one season.

They are too rare for validation to reward a member that follows them. So the members see y without
them, and they are put back into every answer, as seasonal adjustment does with level shifts.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Self

import numpy as np

from manyfit._model.records import storable
from manyfit._model.terms.base import Inputs
from manyfit._typing import Bools, Floats, Ints


class Change(NamedTuple):
    """From `start` until `end`, y is `scale` times what it would have been, plus `shift`."""

    task: int
    start: float
    end: float = np.inf
    scale: float = 1.0
    shift: float = 0.0
    period: float = np.inf  # after which it comes again
    seen: float = -np.inf  # the time by which it had shown itself


@storable("changes")
@dataclass(frozen=True)
class Changes:
    """The fields of `Change`, each as an array, in the order of the tasks."""

    task: Ints
    start: Floats
    end: Floats
    scale: Floats
    shift: Floats
    period: Floats
    seen: Floats

    @classmethod
    def of(cls, changes: Sequence[Change]) -> Self | None:
        return cls(*map(np.array, zip(*sorted(changes), strict=True))) if changes else None

    def listed(self) -> list[Change]:
        return list(map(Change, *(getattr(self, field.name).tolist() for field in fields(self))))

    def describe(self) -> str:
        """A note of how many series have each kind."""
        opened, recurs = self.scale == 0, np.isfinite(self.period)
        kinds = {"opened late": opened, "took a step": ~opened & ~recurs}
        kinds["had a season of their own"] = recurs
        counts = {kind: len(set(self.task[marks])) for kind, marks in kinds.items() if marks.any()}
        listed = ", and ".join(f"{count:,} series {kind}" for kind, count in counts.items())
        return f"{listed}, which the predictions follow."

    def is_open(self, inputs: Inputs) -> Bools:
        """The other rows are the zeros before a series opened, and teach the members nothing."""
        return self._at(inputs)[0] > 0

    def known_by(self, time: float) -> Self:
        return self._some(self.seen <= time)

    def renumbered(self, source: Ints) -> Self:
        """A task that starts again, with the source -1, loses its changes."""
        kept = self._some(np.isin(self.task, source))
        order = np.argsort(source)
        return replace(kept, task=order[np.searchsorted(source[order], kept.task)])

    def applied(self, y: Floats, inputs: Inputs) -> Floats:
        """`y` has a row for each of the inputs, and any number of columns."""
        scale, shift = self._at(inputs)
        return y * scale[:, None] + shift[:, None]

    def removed(self, y: Floats, inputs: Inputs) -> Floats:
        """The inverse, for a vector. Counts stay whole."""
        scale, shift = self._at(inputs)
        plain = (y - shift) / np.where(scale > 0, scale, 1.0)
        return plain if (y % 1).any() else plain.round()

    def _at(self, inputs: Inputs) -> tuple[Floats, Floats]:
        assert inputs.time is not None
        task = inputs.levels[:, 0] if inputs.levels.shape[1] else np.zeros(len(inputs), int)
        first, last = (np.searchsorted(self.task, task, side) for side in ("left", "right"))
        scale, shift = np.ones(len(task)), np.zeros(len(task))
        for turn in range((last - first).max(initial=0)):
            rows = np.flatnonzero(first + turn < last)
            time, change = inputs.time[rows], first[rows] + turn
            start, period = self.start[change], self.period[change]
            recurs = np.isfinite(period)
            time[recurs] = start[recurs] + (time - start)[recurs] % period[recurs]
            is_on = (start <= time) & (time < self.end[change])
            scale[rows[is_on]] *= self.scale[change[is_on]]
            shift[rows[is_on]] += self.shift[change[is_on]]
        return scale, shift

    def _some(self, is_kept: Bools) -> Self:
        return type(self)(*(getattr(self, field.name)[is_kept] for field in fields(self)))
