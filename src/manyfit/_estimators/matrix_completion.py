"""Matrix completion by the trace norm."""

import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from manyfit._checks import check_choice, check_count, check_flag, check_number, draw_seed
from manyfit._estimators.cells import CellEstimator, Grid
from manyfit._estimators.fitted_rows import remember_rows
from manyfit._methods.matrix.entries import Entries
from manyfit._methods.matrix.factors import Factors
from manyfit._methods.matrix.fit import Fit, Settings, fit_matrix
from manyfit._methods.matrix.model import Model
from manyfit._methods.matrix.ranking import Seen
from manyfit._methods.matrix.rows import Observed
from manyfit._model.records import storable
from manyfit._progress import progress
from manyfit._table.frames import make_frame
from manyfit._table.task_index import UNSEEN_RULES, check_ids, report_unseen
from manyfit._threads import threads
from manyfit._typing import Array, RandomState, UserTable


@storable("matrix_completion")
class MatrixCompletion(CellEstimator):
    """Predict the missing cells of a matrix, such as ratings of items by users.

    X has two columns of ids, the row's and the column's, and y holds the observed values. A cell
    is ``mean + b[i] + c[j] + W[i, j]``. With N observations of an m x n matrix, `fit` minimises ::

        1/(2N) (sum_k (y_k - mean - b[i_k] - c[j_k] - W[i_k, j_k])^2 + k_b |b|^2 + k_c |c|^2)
            + alpha / sqrt(m n) |S W T|_tr

    or, with `radius`, the first line subject to ``|S W T|_tr <= radius sqrt(m n)``. S is diagonal:
    ``S[i, i]^2`` is (1 + the number of observations in row i) to the `weight_power`, scaled to a
    mean of 1. T is the same for the columns. Only the observed cells and thin factors of W are
    ever stored. A repeated cell, like a `sample_weight`, counts as repeated observations.

    Parameters
    ----------
    alpha : float, optional
        The strength of the trace norm, in the units of y. With neither `alpha` nor `radius`, it is
        chosen on held-out cells, together with `weight_power` and `refit`.
    radius : float, optional
        The bound on the trace norm, in the units of y, instead of `alpha`.
    weight_power : float, optional
        From 0, for the plain trace norm, to 1, which suits cells drawn with very uneven
        probabilities. By default it is chosen with the strength, and 0 if that is given.
    fit_offsets : bool, default=True
        Whether there are the mean, b and c.
    offset_shrinkage : float or (float, float), optional
        k_b and k_c. By default each is estimated, as the noise's variance over the offsets'.
    refit : "auto" or bool, default="auto"
        Whether to refit the solution's factors and offsets by variational Bayes, which learns how
        much to shrink each direction and so removes the trace norm's bias. "auto" is chosen with
        the strength, and False if that is given.
    max_rank : int, optional
        A limit on the rank of W. If it binds, the problem is not convex and the gap stays open.
    unseen : {"warn", "ignore", "error"}, default="warn"
        What to do about an id that `fit` did not see. It gets the mean and the other id's offset.
    tol : float, default=1e-4
        The duality gap at which to stop, relative to the objective.
    max_iter : int, default=2000
        The most L-BFGS steps; each is about one pass over the observations.
    cv : int, default=5
        The number of folds. Only as many are used as hold out 15,000 cells between them, and none
        holds out much more than 100,000.
    n_jobs : int, optional
        Threads; by default as many as BLAS may use. The result does not depend on it.
    random_state : int, Generator or None, default=0
        For the folds and the solver's start.
    verbose : bool, default=False
        Show a progress bar on standard error.

    Attributes
    ----------
    ids_ : list of two arrays
        The sorted ids of the rows and of the columns.
    mean_ : float
    row_offsets_, column_offsets_ : ndarray of shape (m,) and (n,)
    row_factors_, column_factors_ : ndarray of shape (m, rank_) and (n, rank_)
        W is ``row_factors_ @ column_factors_.T``.
    rank_ : int
    alpha_, radius_ : float
        The strength and the bound that both give the trace-norm solution.
    weight_power_ : float
    refit_ : bool
    offset_shrinkage_ : (float, float)
    objective_, gap_ : float
        The trace-norm solution's objective and relative duality gap, before any refit. A fit so
        exact that its objective is under 1e-8 of y's variance has its gap relative to that.
    n_iter_ : int
    cv_results_ : dict of arrays
        The alpha, weight_power, refit, rank and held-out rmse of each trial; empty without tuning.

    See Also
    --------
    complete : Fills the holes of an array or a frame.
    TensorCompletion : For three or more id columns.

    Examples
    --------
    >>> import numpy as np
    >>> from manyfit import MatrixCompletion
    >>> rng = np.random.default_rng(0)
    >>> truth = rng.normal(size=(60, 2)) @ rng.normal(size=(2, 40))
    >>> seen = rng.random(truth.shape) < 0.4
    >>> model = MatrixCompletion().fit(np.argwhere(seen), truth[seen])
    >>> bool(np.abs(model.predict(np.argwhere(~seen)) - truth[~seen]).max() < 0.01)
    True
    """

    _saved = (
        "_model", "_grid", "_seen", "alpha_", "radius_", "weight_power_", "refit_", "objective_",
        "gap_", "n_iter_", "cv_results_",
    )  # fmt: skip
    _model: Model

    def __init__(
        self,
        alpha: float | None = None,
        radius: float | None = None,
        *,
        weight_power: float | None = None,
        fit_offsets: bool = True,
        offset_shrinkage: Any = None,
        refit: bool | str = "auto",
        max_rank: int | None = None,
        unseen: str = "warn",
        tol: float = 1e-4,
        max_iter: int = 2000,
        cv: int = 5,
        n_jobs: int | None = None,
        random_state: RandomState = 0,
        verbose: bool = False,
    ) -> None:
        self._keep(locals())

    def fit(self, X: UserTable, y: UserTable, sample_weight: UserTable = None) -> Self:
        """Fit to the values `y`, (N,), of the cells whose ids are in `X`, (N, 2)."""
        settings = self._settings()
        grid, entries = Grid.learn(X, y, sample_weight, n_modes=2)
        observed = Observed.gather(entries)
        del entries  # as large as all that the solver holds
        with threads(self.n_jobs), progress(self.verbose) as report:
            fit = fit_matrix(observed, settings, report)
        self._warn_if_short(fit)
        self._origin = {}
        self._model, self._grid, self._seen = fit.model, grid, Seen(observed.counts > 0)
        self.alpha_, self.radius_, self.weight_power_ = fit.alpha, fit.radius, fit.power
        self.refit_, self.objective_, self.gap_ = fit.refit, fit.objective, fit.gap
        self.n_iter_, self.cv_results_ = fit.n_iter, fit.trials
        return remember_rows(self, X, y, sample_weight)

    def adapt(self, X: UserTable, y: UserTable, sample_weight: UserTable = None) -> Self:
        """Return a new estimator with the rows of X, such as new users, folded in.

        Each row is fitted to its observations here, with the columns held fixed, and every other
        prediction stays exactly as it was. A row that the model has already is replaced: to update
        one, pass its old observations with the new. Columns that are new are then fitted with the
        rows held fixed; a row that has only such columns here is left as it is.
        """
        grid = self._fitted_grid()
        ids, target, count = grid.observe(X, y, sample_weight, type(self).__name__)
        levels = [level.union(column) for level, column in zip(grid.levels, ids, strict=True)]
        wider = replace(grid, levels=levels)
        places = [new.lookup(old.labels) for new, old in zip(levels, grid.levels, strict=True)]
        cells = [level.lookup(column) for level, column in zip(levels, ids, strict=True)]
        entries = Entries(np.column_stack(cells), target, count, wider.shape)
        with threads(self.n_jobs):
            model = self._model.folded_in(entries, places)
        adapted = self._with(_model=model, _grid=wider, _seen=self._seen.updated(entries, places))
        return remember_rows(adapted, X, y, sample_weight, earlier=self)

    def recommend(self, rows: Any, n: int = 10) -> Any:
        """The `n` columns with the highest predictions among those that a row has not observed.

        Parameters
        ----------
        rows : id or list of ids
            An unseen id gets the columns with the highest offsets, under the `unseen` rule.
        n : int, default=10
            A row with fewer unobserved columns gets them all.

        Returns
        -------
        data frame
            The two id columns and "prediction": each row in turn, best first. It is pandas if the
            model was fitted on pandas, else polars.
        """
        grid = self._fitted_grid()
        check_count("n", n)
        check_choice("unseen", self.unseen, UNSEEN_RULES)
        ids = np.atleast_1d(np.asarray(rows))
        if ids.ndim != 1 or not len(ids):
            raise ValueError(f"rows has the shape {ids.shape}; give one id or a list of ids.")
        check_ids(ids, "The argument rows")
        codes = grid.levels[0].lookup(ids)
        report_unseen(self.unseen, [ids], codes < 0, "They get the columns that are best overall.")
        places, columns, values = self._seen.best_others(self._factors(), codes, n)
        names = grid.schema.names or ["row", "column"]
        table = [ids[places], grid.levels[1].labels[columns], values]
        return make_frame([*names, "prediction"], table, grid.schema.library)

    @property
    def mean_(self) -> float:
        """The prediction for two unseen ids."""
        return self._factors().offsets.mean

    @property
    def row_offsets_(self) -> Array:
        """b, in the order of ``ids_[0]``."""
        return self._factors().offsets.effects[0]

    @property
    def column_offsets_(self) -> Array:
        """c, in the order of ``ids_[1]``."""
        return self._factors().offsets.effects[1]

    @property
    def offset_shrinkage_(self) -> tuple[float, ...]:
        """k_b and k_c; infinite without offsets."""
        return tuple(self._factors().offsets.shrinkage)

    @property
    def row_factors_(self) -> Array:
        """(m, rank_), in the order of ``ids_[0]``."""
        return self._factors().rows

    @property
    def column_factors_(self) -> Array:
        """(n, rank_), in the order of ``ids_[1]``."""
        return self._factors().columns

    @property
    def rank_(self) -> int:
        """The number of factors."""
        return self._factors().rank

    def _factors(self) -> Factors:
        self._fitted_grid()
        return self._model.factors

    def _predict_cells(self, cells: Array) -> Array:
        return self._factors().predict(cells)

    def _settings(self) -> Settings:
        for name in ("alpha", "radius"):
            check_number(name, getattr(self, name), optional=True)
        if self.alpha is not None and self.radius is not None:
            raise ValueError(
                f"alpha={self.alpha!r} and radius={self.radius!r} are both given; give only one."
            )
        check_number("weight_power", self.weight_power, zero=True, optional=True)
        if (self.weight_power or 0) > 1:
            raise ValueError(f"weight_power={self.weight_power!r} is not valid; give 0 to 1.")
        check_flag("fit_offsets", self.fit_offsets)
        is_auto = isinstance(self.refit, str) and self.refit == "auto"
        if not (is_auto or isinstance(self.refit, bool | np.bool_)):
            raise ValueError(f"refit={self.refit!r} is not valid; give 'auto', True or False.")
        check_count("max_rank", self.max_rank, optional=True)
        check_choice("unseen", self.unseen, UNSEEN_RULES)
        check_number("tol", self.tol)
        check_count("max_iter", self.max_iter)
        check_count("cv", self.cv, least=2)
        return Settings(
            self.alpha, self.radius, self.weight_power, self.fit_offsets,
            _read_shrinkage(self.offset_shrinkage), None if is_auto else bool(self.refit),
            self.max_rank, self.tol, self.max_iter, self.cv, draw_seed(self.random_state),
        )  # fmt: skip

    def _warn_if_short(self, fit: Fit) -> None:
        if fit.gap <= self.tol:
            return
        remedy = "max_iter or tol" if fit.n_iter >= self.max_iter else "tol"
        if fit.is_capped:
            remedy = f"max_rank={self.max_rank}, which keeps the gap open"
        warnings.warn(
            f"MatrixCompletion stopped after {fit.n_iter} iterations at a duality gap of "
            f"{fit.gap:.1e}, short of tol={self.tol:g}. Raise {remedy}, or try a stronger penalty.",
            ConvergenceWarning,
            stacklevel=3,
        )


def _read_shrinkage(value: Any) -> list[float] | None:
    if value is None:
        return None
    pair = list(value) if isinstance(value, list | tuple | np.ndarray) else [value, value]
    if len(pair) != 2:
        raise ValueError(
            f"offset_shrinkage={value!r} is not valid; give one number, or one for the rows and "
            "one for the columns."
        )
    for number in pair:
        check_number("offset_shrinkage", number)
    return [float(number) for number in pair]
