"""Judging the targets of an update by the model, since a few rows cannot judge each other."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from manyfit._estimators.default.screening import Screening, circumstances
from manyfit._model.changes import Change
from manyfit._model.model import Model
from manyfit._model.predictive import Predictive
from manyfit._model.terms.base import Inputs
from manyfit._table.explanations import Circumstances
from manyfit._table.far_values import A_DIGIT
from manyfit._table.fences import is_code
from manyfit._table.tails import FAR, MAD, SURE_ROWS
from manyfit._table.typos import LEFT_OUT, Cell, warn_of_cells
from manyfit._typing import Bools, Floats, Ints

COVERAGE, ENDS = 0.99, 2.58  # of the model's interval, and the deviations at which it ends
UNUSUAL = 2 * ENDS
MOST_OVERCONFIDENCE = 3.0  # if most rows miss by more, something has changed
MOST_ROWS = 50_000  # more can judge each other
CAPPED = "Unless it lasts, the model counts such a value only up to what is usual."


def screen_later(
    screening: Screening, model: Model, inputs: Inputs, weight: Floats, last: Floats,
    is_plain: bool,
) -> tuple[Floats, list[Change]]:  # fmt: skip
    """Judge the rows among themselves, then by the `model`, for which they are these `inputs`.

    `last` is as `Roles.unusual`. It is returned anew, with the steps that known tasks have taken.
    """
    rows, y, name = np.flatnonzero(screening.trust), screening.target.y, screening.target.name
    found, steps = screening.find(is_plain=True), []
    if screening.has_amounts and len(rows) <= MOST_ROWS:
        inputs = inputs.take(rows)
        surprises = Surprises.of(model, inputs, y[rows], weight[rows])
        # What a known task was expected to do, such as peak in December, is no typo.
        is_known = circumstances([], inputs).task > 0
        expected = set(rows[is_known & (np.abs(surprises.deviation) < UNUSUAL)].tolist())
        spared = [c.row for c in found[LEFT_OUT] if c.column == name and c.row in expected]
        screening.trust[spared] = 1.0
        found[LEFT_OUT] = [cell for cell in found[LEFT_OUT] if not screening.trust[cell.row]]
        known = circumstances(screening.features, screening.inputs.take(rows))
        steps = list(surprises.steps(known, last, is_known)) if model.blends_means else []
        far, last = surprises.unexplained(known, last)
        last[[step.task for step in steps]] = np.nan
        far = far[screening.trust[rows[far]] > 0]
        screening.leave_out(rows[far[surprises.is_slip[far]]], y, name)
        if not is_plain and len(large := far[~surprises.is_slip[far]]):
            warn_of_cells([Cell(y[row], name, row) for row in rows[large]], CAPPED)
            screening.target = replace(screening.target, y=y.copy())
            screening.target.y[rows[large]] = surprises.caps[large]
    for outcome, cells in found.items():
        warn_of_cells(cells, outcome)
    return last, steps


def set_aside_last(inputs: Inputs, y: Floats, kept: Bools, aside: list[int]) -> Floats | None:
    """As `Roles.unusual`, after a fit. A far value at a series' very end may turn out to last."""
    if inputs.time is None or not aside:
        return None
    task = circumstances([], inputs).task
    latest, unusual = np.full(task.max() + 1, -np.inf), np.full(task.max() + 1, np.nan)
    np.maximum.at(latest, task[kept], inputs.time[kept])
    rows = [row for row in aside if inputs.time[row] > latest[task[row]]]
    unusual[task[rows]] = y[rows]
    return unusual[1:]


@dataclass(frozen=True)
class Surprises:
    """How far some rows' targets lie from what a model expected."""

    y: Floats
    expected: Floats
    spread: Floats
    deviation: Floats

    @classmethod
    def of(cls, model: Model, inputs: Inputs, y: Floats, weight: Floats) -> Self:
        """A row of little weight may lie further out."""
        low, high = Predictive(model, inputs).interval(COVERAGE).T
        expected = model.mean(inputs)[:, 0].clip(low, high)
        least = 1e-6 * np.abs(y).max() if (y % 1).any() else 1.0
        spread = np.maximum(high - expected, expected - low).clip(min=least) / ENDS
        spread /= np.sqrt(weight.clip(max=1))
        if len(y) >= SURE_ROWS:  # the model may be surer than it should be
            spread *= np.clip(
                np.median(np.abs(y - expected) / spread) / MAD, 1, MOST_OVERCONFIDENCE
            )
        deviation = (y - expected) / spread
        # A decimal point that slips to the left, or -99 among amounts, is far only in proportion.
        is_tiny = (low > 0) & (y > 0) & (A_DIGIT * y < low)
        below = np.log(expected[is_tiny] / low[is_tiny]).clip(min=1e-9) / ENDS
        deviation[is_tiny] = np.minimum(
            deviation[is_tiny], np.log(y[is_tiny] / expected[is_tiny]) / below
        )
        deviation[(low >= 0) & (y < -9) & is_code(y)] = -2 * FAR
        return cls(y, expected, spread, deviation)

    @property
    def is_slip(self) -> Bools:
        """Whether a far value is so on the log scale too, or has the wrong sign."""
        is_tiny = A_DIGIT * np.abs(self.y) < self.expected
        with np.errstate(all="ignore"):
            step = np.log1p(ENDS * self.spread / np.abs(self.expected)) / ENDS
            return (
                ~(np.abs(np.log(self.y / self.expected)) < FAR * step) | is_code(self.y) | is_tiny
            )

    @property
    def caps(self) -> Floats:
        caps = self.expected + self.spread * self.deviation.clip(-UNUSUAL, UNUSUAL)
        return caps if (self.y % 1).any() else caps.round()

    def steps(self, known: Circumstances, last: Floats, is_known: Bools) -> Iterator[Change]:
        """Where a series ends in two or more like unusual rows, of which `last` may be one."""
        if known.time is None:
            return
        task, miss = known.task - 1, self.y - self.expected
        is_unusual = (
            (np.abs(self.deviation) > UNUSUAL) & is_known & ~(is_code(self.y) & (self.y < 0))
        )
        for number in np.unique(task[is_unusual]):
            rows = np.flatnonzero(task == number)
            rows = rows[np.argsort(known.time[rows], kind="stable")]
            latest = miss[rows[-1]]
            is_alike = is_unusual[rows] & (2 * np.abs(miss[rows] - latest) < abs(latest))
            run = rows[len(rows) - np.append(is_alike[::-1], False).argmin() :]
            goes_on = len(run) == len(rows) and 2 * abs(last[number] - self.y[rows[0]]) < abs(
                latest
            )
            if len(np.unique(known.time[run])) + goes_on > 1:
                y, expected, start = (
                    self.y[run].mean(),
                    self.expected[run].mean(),
                    known.time[run[0]],
                )
                if y > 0 and expected > ENDS * self.spread[run].mean():
                    yield Change(int(number), start, scale=y / expected)
                else:
                    yield Change(int(number), start, shift=y - expected)

    def unexplained(self, known: Circumstances, last: Floats) -> tuple[Ints, Floats]:
        """The far rows that are no lasting change, and each task's latest target if it is unusual.

        `last` holds those of before; NaN where the latest was usual.
        """
        y, deviation, task, last = self.y, self.deviation, known.task, np.append(np.nan, last)
        side = np.sign(deviation) * (np.abs(deviation) > UNUSUAL) * ~(is_code(y) & (y < 0))
        order = np.lexsort((np.zeros(len(y)) if known.time is None else known.time, task))
        is_first = np.append(True, np.diff(task[order]) != 0)
        unusual, is_real = np.where(side != 0, y, np.nan)[order], np.zeros(len(y), bool)
        beside = [last[task[order]]]  # without a time, a task's rows come as one batch
        if known.time is not None:
            beside[0] = np.where(is_first, beside[0], np.roll(unusual, 1))
            beside.append(np.where(np.roll(is_first, -1), np.nan, np.roll(unusual, -1)))
        for other in beside:
            is_real[order] |= 2 * np.abs(unusual - other) < np.abs(y - self.expected)[order]
        times = [] if known.time is None else [np.unique(known.time, return_inverse=True)[1]]
        for group in (task, 0 * task, *times):
            for sign in (1, -1):
                count = np.bincount(group, side == sign)
                is_real |= (side == sign) & (count > np.maximum(np.bincount(group) / 2, 1))[group]
        far = np.flatnonzero((np.abs(deviation) > FAR) & ~is_real)
        far = far[~known.explain(far, deviation, y) | (side[far] == 0)]
        is_last = np.roll(is_first, -1)
        last[task[order][is_last]] = unusual[is_last]
        return far, last[1:]
