"""What the completion estimators share: X holds one id column for each mode, and nothing else."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from manyfit._checks import check_choice
from manyfit._estimators.base import SavedEstimator
from manyfit._methods.matrix.entries import Entries
from manyfit._model.records import storable
from manyfit._predictors.cells import CellPredictor
from manyfit._table.cells import Coded
from manyfit._table.explanations import Circumstances
from manyfit._table.far_values import far_in_column
from manyfit._table.levels import Levels
from manyfit._table.schema import Schema
from manyfit._table.table import Table, as_table
from manyfit._table.targets import numeric_target, read_sample_weight, read_target
from manyfit._table.task_index import UNSEEN_RULES, read_ids, report_unseen
from manyfit._table.typos import Cell, warn_of_cells
from manyfit._typing import Array, UserTable


@storable("grid")
@dataclass(frozen=True)
class Grid:
    """The ids along each mode."""

    schema: Schema
    levels: list[Levels]

    @classmethod
    def learn(
        cls, X: UserTable, y: UserTable, sample_weight: UserTable, n_modes: int | None = None
    ) -> tuple["Grid", Entries]:
        """X has `n_modes` columns or, without it, two or more. Rows of no weight are left out."""
        table = as_table(X)
        _check_modes(table, n_modes)
        places = list(range(table.n_columns))
        schema = Schema.learn(table, places)
        ids, target, count = _observations(table, places, y, sample_weight)
        levels, codes = zip(*map(Levels.find, ids), strict=True)
        grid = cls(schema, list(levels))
        kept = np.flatnonzero(read_sample_weight(sample_weight, table.n_rows))
        far = far_in_column(target, Circumstances(np.array(codes).T, np.empty((len(target), 0))))
        warn_of_cells([Cell(target[i], "the target y", kept[i]) for i in far])
        # Weights count as observations, so ones that sum to 1, say, must not mean "hardly any".
        count = count / min(count.mean(), 1.0)
        return grid, Entries(np.array(codes).T, target, count, grid.shape)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.levels))

    def observe(
        self, X: UserTable, y: UserTable, sample_weight: UserTable, estimator: str
    ) -> tuple[list[Array | Coded], Array, Array]:
        """The id columns, values and weights of observations that come after fit."""
        table = as_table(X)
        places = self.schema.align(table, estimator)
        return _observations(table, places, y, sample_weight)

    def cells(self, X: UserTable, estimator: str, unseen: str) -> Array:
        """Each row's positions, (n_rows, n_modes), with -1 for an id that fit did not see."""
        table = as_table(X)
        ids = _ids(table, self.schema.align(table, estimator))
        codes = [level.lookup(column) for level, column in zip(self.levels, ids, strict=True)]
        for mode, (column, code) in enumerate(zip(ids, codes, strict=True)):
            outcome = f"For this {self.schema.name(mode)!r} they get only the mean and the offsets."
            report_unseen(unseen, [column], code < 0, outcome)
        return np.array(codes).T


def _check_modes(table: Table, n_modes: int | None) -> None:
    if table.n_columns < 2 or n_modes not in (None, table.n_columns):
        wanted = "two or more" if n_modes is None else f"exactly {n_modes}"
        other = " Use TensorCompletion for more modes." if table.n_columns > 2 else ""
        raise ValueError(
            f"X has {table.n_columns} feature(s), but it needs {wanted} columns: one of ids for "
            "each mode, such as user and item, with the observed values in y."
            f"{other} To fill the holes of an array, call manyfit.complete."
        )


def _ids(table: Table, places: list[int], rows: Array | slice = slice(None)) -> list[Array | Coded]:
    """One by one, since no mode's id may be empty."""
    return [read_ids(table, [place], rows)[0] for place in places]


def _observations(
    table: Table, places: list[int], y: UserTable, sample_weight: UserTable
) -> tuple[list[Array | Coded], Array, Array]:
    count = read_sample_weight(sample_weight, table.n_rows)
    target = numeric_target(read_target(y, table.n_rows, wide=False)[0])
    kept: Any = slice(None) if count.all() else count > 0
    return _ids(table, places, kept), target[kept], count[kept]


class CellEstimator(RegressorMixin, SavedEstimator):
    """A subclass's `fit` sets `_grid`, from `Grid.learn`, and lists it in `_saved`."""

    _grid: Grid
    unseen: str

    def _fitted_grid(self) -> Grid:
        check_is_fitted(self)  # its error is an AttributeError, so hasattr works on properties
        return self._grid

    def __manyfit_predictor__(self) -> CellPredictor:
        grid = self._fitted_grid()
        predictor = CellPredictor(grid.schema, grid.levels, self.predict)
        return predictor.serving(type(self).__name__, vars(self))

    def _predict_cells(self, cells: Array) -> Array:
        """The values at (n_rows, n_modes) positions, of which -1 is an unseen id."""
        raise NotImplementedError

    def predict(self, X: UserTable) -> Array:
        """The value of the cell that each row of X names, (n_rows,)."""
        grid = self._fitted_grid()
        check_choice("unseen", self.unseen, UNSEEN_RULES)
        return self._predict_cells(grid.cells(X, type(self).__name__, self.unseen))

    @property
    def ids_(self) -> list[Array]:
        """The sorted ids along each mode."""
        return [level.labels for level in self._fitted_grid().levels]

    @property
    def n_features_in_(self) -> int:
        """The number of columns of X, which is the number of modes."""
        return self._fitted_grid().schema.n_columns

    @property
    def feature_names_in_(self) -> Array:
        """The names of the columns of X, if it had any."""
        names = self._fitted_grid().schema.names
        if names is None:
            raise AttributeError("X had no column names, so there is no feature_names_in_.")
        return np.array(names, object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = True
        tags.input_tags.string = True
        return tags
