"""The clock of a table, and the kinds of movement that its series may have.

The rates are fixed, from the gap between rows up to several times the table's span. Only variances
are learned, so a series' memory is a mixture of these, and what the data do not show drops out.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import block_diag

from manyfit._model.terms.states import COSINE, LEVEL, LINE, SINE, SLOPE, States
from manyfit._model.timetable import usual_gap
from manyfit._typing import Bools, Floats, Ints

LONG = 5.0  # the memory of a level, in spans
SHOCK_RATE = 100.0  # so that nothing is left after a quarter of a step
MOST_STEPS = 1000  # into which times that follow no grid are cut


@dataclass(frozen=True)
class Clock:
    origin: float  # the last time
    step: float  # of the grid that the times follow, in the user's units
    gap: float  # between a task's rows, in steps
    span: float  # in steps

    @classmethod
    def read(cls, task: Ints, time: Floats) -> Self:
        """From rows sorted by task and time."""
        moments = np.unique(time)
        span, finest = float(np.ptp(moments)), usual_gap(np.diff(moments)) or 1.0
        gap = usual_gap(np.diff(time)[np.diff(task) == 0]) or max(finest, span / 50)
        step = max(finest, min(gap, span / MOST_STEPS))
        return cls(float(moments[-1]), step, max(gap / step, 1.0), max(span, 3 * gap) / step)

    def steps(self, time: Floats) -> Floats:
        return (time - self.origin) / self.step


@dataclass(frozen=True)
class Bank:
    """States in components, each of which has one variance."""

    states: States
    component: Ints  # of each state
    names: np.ndarray  # of each component
    columns: Ints  # of the design, for the slopes

    @classmethod
    def build(cls, clock: Clock, frequencies: Floats, columns: Ints) -> Self:
        gap, span = clock.gap, clock.span
        slow, middle = 1 / (LONG * span), 1 / np.sqrt(1.5 * gap * span)
        one, two = np.eye(1), np.eye(2)
        parts = [  # name, rates, shape, kinds, speed
            ("constant", [0.0], one, [LEVEL], 0.0),
            ("shock", [SHOCK_RATE], one, [LEVEL], 0.0),
            ("swing", [1 / (1.5 * gap)], one, [LEVEL], 0.0),
            ("swing", [middle / 1.5], one, [LEVEL], 0.0),
            ("level", [slow], one, [LEVEL], 0.0),
            ("turn", [slow, 1 / (2.5 * gap)], _trend(slow, 1 / (2.5 * gap)), [LEVEL] * 2, 0.0),
            ("trend", [slow, 2 / span], _trend(slow, 2 / span), [LEVEL] * 2, 0.0),
            ("line", [0.0], one, [LINE], 1 / span),
        ]
        for frequency in frequencies:
            rate = min(slow, frequency / 20)
            parts.append(("season", [rate] * 2, two, [COSINE, SINE], 2 * np.pi * frequency))
        parts += [("slope", [0.0], one, [SLOPE], 0.0)] * len(columns)
        names, rates, shapes, kinds, speeds = zip(*parts, strict=True)
        component = np.repeat(np.arange(len(parts)), [len(own) for own in rates])
        states = States(
            np.concatenate(rates), block_diag(*shapes), np.concatenate(kinds),
            np.array(speeds)[component],
        )  # fmt: skip
        return cls(states, component, np.array(names), columns)

    def named(self, *names: str) -> Bools:
        return np.isin(self.names, names)

    def first_variances(self, clock: Clock, between: float, within: float) -> Floats:
        """A start in which every kind of movement explains a like part of `within`."""
        variances = np.full(len(self.names), within / 8)
        variances[self.named("level", "turn", "trend", "line")] *= LONG
        variances[self.named("season", "slope")] /= 4
        variances[self.named("constant")] = between
        return variances


def _trend(slow: float, fast: float) -> Floats:
    """The covariance of two states whose sum has variance 1, and a slope that fades at `fast`."""
    cross = -2 / (slow + fast)
    shape = np.array([[1 / slow, cross], [cross, 1 / fast]])
    return shape / shape.sum()
