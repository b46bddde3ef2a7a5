"""What the estimators with roles do about far values, and what they say of it."""

from dataclasses import dataclass, field, replace

import numpy as np

from manyfit._estimators.default.target import Target
from manyfit._model.changes import Changes
from manyfit._model.terms.base import Inputs
from manyfit._table.changes import find_changes
from manyfit._table.explanations import Circumstances
from manyfit._table.far_values import A_DIGIT, FarTargets, far_in_column, find_far_values
from manyfit._table.features import Feature
from manyfit._table.fences import Fences
from manyfit._table.table import Table
from manyfit._table.typos import EMPTIED, LEFT_OUT, Cell, name_cells, warn_of_cells
from manyfit._typing import Floats, Ints

SPREAD = (
    "Such an amount counts for its own task only up to what is usual there, and the rest is spread "
    "over all predictions."
)


class StandIn(Target):
    """It only tells rows apart, for several targets that are each judged later."""


@dataclass
class Screening:
    """Rows are numbered as in X throughout."""

    table: Table
    features: list[Feature]
    exposure: int | None
    target: Target  # a large amount is capped
    inputs: Inputs  # a mistyped feature becomes an empty cell
    trust: Floats  # 1 for a row that is to be fitted, and then 0 if it is left out
    is_linear: bool = True
    judges_target: bool = True
    fences: Fences | None = None
    changes: Changes | None = None  # which are then taken out of the target
    found: dict[str, list[Cell]] = field(
        default_factory=lambda: {EMPTIED: [], LEFT_OUT: [], SPREAD: []}
    )

    @property
    def has_amounts(self) -> bool:
        """Whether the target is judged. Successes are bounded by their trials."""
        is_judged = self.judges_target and not isinstance(self.target, StandIn)
        return is_judged and self.target.classes is None and self.inputs.trials is None

    def find(self, *, is_plain: bool) -> dict[str, list[Cell]]:
        """The cells, by what is done about them. The plain model caps nothing."""
        self._roles()
        rows = np.flatnonzero(self.trust)
        inputs = self.inputs if len(rows) == len(self.trust) else self.inputs.take(rows)
        far = find_far_values(
            circumstances(self.features, inputs), self.target.y[rows] if self.has_amounts else None,
            None if self.exposure is None else np.exp(inputs.offset), is_linear=self.is_linear,
        )  # fmt: skip
        numbers = np.flatnonzero([not feature.n_levels for feature in self.features])
        is_judged = np.array([not self.features[j].is_time for j in numbers], bool)
        is_judged &= np.array([self.features[j].part is None for j in numbers], bool)
        has_ends = is_judged & np.array([self.features[j].form is None for j in numbers], bool)
        has_ends[far.columns] = is_judged[far.columns]  # later dates are nothing odd
        self.fences = far.fences.placed(has_ends, numbers, len(self.features))
        is_emptied = is_judged[far.columns]
        self._empty(rows[far.rows[is_emptied]], numbers[far.columns[is_emptied]])
        self._targets(rows, far.targets, is_plain)
        return self.found

    def take_out_changes(self) -> list[str]:
        """Return notes."""
        rows, y = np.flatnonzero(self.trust), self.target.y
        if self.inputs.time is None or not self.has_amounts:
            return []
        self.changes = series_changes(self.features, self.inputs.take(rows), y[rows])
        if self.changes is None:
            return []
        self.trust[~self.changes.is_open(self.inputs)] = 0.0
        self.target = replace(self.target, y=self.changes.removed(y, self.inputs))
        return [self.changes.describe()]

    def leave_out(self, rows: Ints, values: Floats, column: str) -> None:
        self.found[LEFT_OUT] += [Cell(values[row], column, row) for row in rows]
        self.trust[rows] = 0.0

    def _roles(self) -> None:
        """A row has no use without its time or its exposure."""
        if self.inputs.time is None and self.exposure is None:
            return
        rows = np.flatnonzero(self.trust)
        known = Circumstances(self.inputs.levels[rows], np.empty((len(rows), 0)))
        for feature, values in zip(self.features, self.inputs.values.T, strict=True):
            if feature.is_time and feature.part is None:
                far = rows[far_in_column(values[rows], known)]
                self.leave_out(far, values, self.table.describe(feature.column))
        if self.exposure is not None:  # a large count explains a large exposure
            y, size = self.target.y, np.exp(self.inputs.offset)
            if len(far := rows[far_in_column(size[rows], known)]):
                others = np.setdiff1d(rows, far)
                expected = size[far] * y[others].sum() / size[others].sum()
                far = far[expected > A_DIGIT * (y[far] + np.median(y[others]) + 1)]
                self.leave_out(far, size, self.table.describe(self.exposure))

    def _empty(self, rows: Ints, places: Ints) -> None:
        if len(rows):
            values = self.inputs.values.copy()  # the array may be the user's own
            self.found[EMPTIED] += [
                Cell(values[row, j], self.table.describe(self.features[j].column), row)
                for row, j in zip(rows, places, strict=True)
            ]
            values[rows, places] = np.nan
            self.inputs = replace(self.inputs, values=values)

    def _targets(self, rows: Ints, far: FarTargets, is_plain: bool) -> None:
        y, name = self.target.y, self.target.name
        self.leave_out(rows[far.typos], y, name)
        if len(far.large) and not is_plain:
            self.found[SPREAD] += [Cell(y[row], name, row) for row in rows[far.large]]
            self.target = replace(self.target, y=y.copy())
            self.target.y[rows[far.large]] = far.caps


def series_changes(features: list[Feature], inputs: Inputs, y: Floats) -> Changes | None:
    if inputs.time is None:
        return None
    others = inputs.values[:, [j for j, feature in enumerate(features) if feature.form is None]]
    task = circumstances([], inputs).task - 1
    return Changes.of(find_changes(y / np.exp(inputs.offset), task, inputs.time, others))


def circumstances(features: list[Feature], inputs: Inputs) -> Circumstances:
    is_number = np.array([not feature.n_levels for feature in features], bool)
    values = inputs.values[:, : len(features)]
    levels = inputs.levels if inputs.levels.shape[1] else np.zeros((len(inputs), 1), int)
    levels = np.hstack([levels, np.nan_to_num(values[:, ~is_number], nan=-1).astype(int)])
    numbers = values if is_number.all() else values[:, is_number]
    return Circumstances(levels, numbers, inputs.time, inputs.sparse)


def report_typos(found: dict[str, list[Cell]]) -> list[str]:
    """Warn of what is set aside, and return notes."""
    notes = []
    for outcome, cells in found.items():
        if cells and outcome == SPREAD:
            notes.append(f"Large amounts that nothing explains: {name_cells(cells)}. {outcome}")
        elif cells:
            warn_of_cells(cells, outcome)
            notes.append(f"These look mistyped: {name_cells(cells)}. {outcome}")
    return notes
