"""What the estimators with roles do about mistyped values, and what they say of it."""

from dataclasses import dataclass, field, replace

import numpy as np

from manyfit._estimators.default.target import Target
from manyfit._model.likelihoods import Likelihood
from manyfit._model.likelihoods.numeric import NumericLikelihood
from manyfit._model.terms.base import Inputs
from manyfit._table.features import Feature
from manyfit._table.misfits import MOST_ROWS, TARGET, find_misfits
from manyfit._table.table import Table
from manyfit._table.typos import LEAST_RATIO, Cell, find_typos, unexplained, warn_of_cells
from manyfit._typing import Floats, Ints

EMPTIED, LEFT_OUT = "The fit takes such a cell as empty.", "The fit leaves such a row out."
DOUBTED = "The fit gives such a row less weight."
MOST_STRAY, LEAST_ROWS = 0.001, 50  # a share of the rows, and one more in a table this long


@dataclass
class Screening:
    """Rows are numbered as in X throughout."""

    table: Table
    features: list[Feature]
    exposure: int | None
    target: Target
    inputs: Inputs  # a mistyped feature becomes an empty cell
    trust: Floats  # a factor for each row's weight: 0 if it is left out
    found: dict[str, list[Cell]] = field(
        default_factory=lambda: {EMPTIED: [], LEFT_OUT: [], DOUBTED: []}
    )

    def run(self, *, is_plain: bool) -> list[str]:
        """Warn of typos, and return notes."""
        return report_typos(self.find(is_plain=is_plain))

    def find(self, *, is_plain: bool) -> dict[str, list[Cell]]:
        """The cells, by what is done about them. The plain model weighs no row down."""
        self._features()
        if self.target.classes is None:
            self._targets()
            self._out_of_range()
        if np.count_nonzero(self.trust) <= MOST_ROWS:
            self._misfits(is_plain)
        return self.found

    def _kept(self) -> tuple[Ints, Inputs]:
        rows = np.flatnonzero(self.trust)
        return rows, self.inputs if len(rows) == len(self.trust) else self.inputs.take(rows)

    def _features(self) -> None:
        rows, inputs = self._kept()
        found, places = find_typos(inputs.values, inputs.levels)
        for row, place in zip(rows[found], places, strict=True):
            if not self.features[place].n_levels:
                self._blame_feature(row, place, 0.0)

    def _targets(self) -> None:
        """A large exposure explains a large count, and the other way round."""
        rows, inputs = self._kept()
        y, size = self.target.y[rows], np.exp(inputs.offset)
        far = unexplained(find_typos(y[:, None])[0], inputs.levels, inputs.values, y)
        if self.exposure is not None:
            far = np.intersect1d(far, find_typos((y / size)[:, None])[0])
            large = find_typos(size[:, None], inputs.levels)[0]
            rate = np.delete(y, large).sum() / np.delete(size, large).sum()
            for i in large[rate * size[large] > LEAST_RATIO * (y[large] + np.median(y) + 1)]:
                self._blame(Cell(size[i], self.table.describe(self.exposure), rows[i]), 0.0)
        for i in far:
            self._blame(Cell(y[i], self.target.name, rows[i]), 0.0)

    def _out_of_range(self) -> None:
        """A stray 0 or negative number must not cost all other rows the loss that they call for."""
        rows, inputs = self._kept()
        y, task = self.target.y[rows], inputs.levels[:, :1].sum(axis=1)
        for stray in (y <= 0, y < 0):
            if 0 < stray.sum() <= len(y) * MOST_STRAY + (len(y) > LEAST_ROWS):
                likelihood = self.target.likelihood(y[~stray], task[~stray])
                for i in np.flatnonzero(~likelihood.admits(y)):
                    self._blame(Cell(y[i], self.target.name, rows[i]), 0.0)
                return

    def _misfits(self, is_plain: bool) -> None:
        rows, inputs = self._kept()
        y = self.target.y[rows]
        levels = inputs.levels if inputs.levels.shape[1] else np.zeros((len(y), 1), int)
        likelihood = self.target.likelihood(y, levels[:, 0])
        if likelihood.n_outputs > 1:
            return
        z = rough_links(likelihood, y, inputs.offset)[:, 0] if is_log(likelihood) else y
        is_number = np.array([not feature.n_levels for feature in self.features], bool)
        codes = np.nan_to_num(inputs.values[:, ~is_number], nan=-1).astype(int)
        numbers = inputs.values if is_number.all() else inputs.values[:, is_number]
        found = find_misfits(numbers, z, np.hstack([levels, codes]), is_log(likelihood))
        for i, column, trust in zip(found.rows, found.columns, found.trust, strict=True):
            if trust and is_plain:
                continue
            if column != TARGET:
                self._blame_feature(rows[i], np.flatnonzero(is_number)[column], trust)
            elif self.target.classes is None:
                self._blame(Cell(y[i], self.target.name, rows[i]), trust)

    def _blame(self, cell: Cell, trust: float) -> None:
        self.found[DOUBTED if trust else LEFT_OUT].append(cell)
        self.trust[cell.row] *= trust

    def _blame_feature(self, row: int, place: int, trust: float) -> None:
        feature = self.features[place]
        cell = Cell(self.inputs.values[row, place], self.table.describe(feature.column), row)
        if trust or feature.is_time:
            return self._blame(cell, trust)
        if not self.found[EMPTIED]:  # the array may be the user's own
            self.inputs = replace(self.inputs, values=self.inputs.values.copy())
        self.found[EMPTIED].append(cell)
        self.inputs.values[row, place] = np.nan


def report_typos(found: dict[str, list[Cell]]) -> list[str]:
    for outcome in (EMPTIED, LEFT_OUT):
        warn_of_cells(found[outcome], outcome)
    return [_note(cells, outcome) for outcome, cells in found.items() if cells]


def is_log(likelihood: Likelihood) -> bool:
    return isinstance(likelihood, NumericLikelihood) and likelihood.link == "log"


def rough_links(likelihood: Likelihood, y: Floats, offset: Floats) -> Floats:
    """(n, n_outputs): y in a form that a linear model can be fitted to."""
    if likelihood.n_outputs > 1:
        return 1.0 * (y[:, None] == np.arange(likelihood.n_outputs))
    if not is_log(likelihood):
        return y[:, None]
    size, one = np.exp(offset), getattr(likelihood, "is_discrete", False)
    return np.log((y + one) / (size * np.median(y / size) + one))[:, None]


def _note(cells: list[Cell], outcome: str) -> str:
    more = f" (and {len(cells) - 1:,} more)" if len(cells) > 1 else ""
    verdict = "lies far from the rest" if outcome == DOUBTED else "looks mistyped"
    return f"{cells[0]}{more} {verdict}. {outcome}"
