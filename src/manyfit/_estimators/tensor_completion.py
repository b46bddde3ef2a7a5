"""Completion of a tensor of any order from some of its cells."""

import math
import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from manyfit._checks import (
    MORE_STEPS,
    Message,
    check_choice,
    check_count,
    check_flag,
    check_number,
    draw_seed,
)
from manyfit._estimators.cells import CellEstimator, Grid
from manyfit._estimators.fitted_rows import remember_rows
from manyfit._methods.matrix.offsets import fit_offsets
from manyfit._methods.rows.problem import Control
from manyfit._methods.tensor.consensus import DENSE_LIMIT
from manyfit._methods.tensor.fit import FORMS, Setting, TensorFit, TensorModel, fit_tensor
from manyfit._methods.tensor.options import check_unused, listed_ranks
from manyfit._methods.tensor.search import Search
from manyfit._methods.tensor.terms import Cells
from manyfit._methods.tuning.blend import least_squares_shares
from manyfit._model.records import storable
from manyfit._progress import Report, progress
from manyfit._table.task_index import UNSEEN_RULES
from manyfit._threads import threads
from manyfit._typing import Array, RandomState, UserTable

CONVEX = ("trace", "envelope")
AUTO_DENSE_LIMIT = 50_000  # cells; on larger tensors "auto" leaves the trace norm out


@storable("tensor_completion")
class TensorCompletion(CellEstimator):
    """Predict the cells of a tensor of any order from those that were observed.

    X has one column of ids for each mode, and y the observed values. A cell's value is a mean, plus
    an offset for each of its ids, plus its entry in a tensor W of low rank. For N observations::

        minimise  1/(2N) sum (y - value)^2  +  1/(2N) sum_m k_m |offsets_m|^2  +  penalty(W)

    Each mode's shrinkage k_m is estimated by marginal likelihood. Repeated cells count as repeated
    observations. To fill the holes of an array, call `manyfit.complete`.

    Parameters
    ----------
    method : {"auto", "trace", "envelope", "tucker", "cp"}, default="auto"
        ``W_(m)`` is the matrix with one row for each position along mode m.

        - "trace": the penalty is ``alpha * sum_m |W_(m)|_tr``. Convex.
        - "envelope": ``alpha * sum_m omega(W_(m))``, where omega is the convex envelope of rank on
          the Frobenius ball of `radius`. Convex.
        - "tucker": W is a core G times a factor A_m along each mode, with the penalty
          ``alpha * (|G|^2 + sum_m |A_m|^2)``.
        - "cp": W is a sum of outer products of the factors' columns, with
          ``alpha * sum_m |A_m|^2``.
        - "auto": the blend of "cp", "tucker" and, up to 50,000 cells, "trace" that validates best.

        The convex methods hold W whole, and refuse more than 4 million cells, observed or not. The
        others need memory in proportion to the observed cells, and find a local minimum.
    alpha : float, optional
        Chosen by validation if not given. Not for "auto".
    ranks : int or sequence of int, optional
        The largest rank of each mode, or one for all, for "tucker"; the largest number of terms for
        "cp". Chosen by validation if not given.
    radius : float, optional
        For "envelope"; it should be at least the norm of the true W. Chosen by validation if not
        given, from 1.35 times an estimate of that norm downwards.
    fit_offsets : bool, default=True
        Whether there are a mean and offsets.
    unseen : {"warn", "ignore", "error"}, default="warn"
        A cell with an id not seen in `fit` gets the mean and its other ids' offsets, as fitted
        without W.
    tol : float, default=1e-4
        The convex methods stop when the duality gap is this share of the objective; the others when
        a round of steps gains less than this share of it.
    max_iter : int, default=10000
    cv : int, default=5
        The cells are dealt into this many folds, of which as many are used as hold 3,000 cells.
    n_jobs : int, optional
        Threads over the folds. The result does not depend on it.
    random_state : int, generator or None, default=0
    verbose : bool, default=False
        Draw a progress bar on standard error.

    Attributes
    ----------
    method_, alpha_, radius_
        What was fitted; of a blend, the largest part.
    ranks_ : tuple of int
        That part's rank in each mode, which the penalty may have brought under `ranks`. For "cp",
        each is the number of terms.
    blend_ : list of (str, float)
        Each method in the model and its share, largest first.
    ids_ : list of arrays
        The sorted ids along each mode.
    gap_ : float
        The relative duality gap of the convex part; NaN if there is none.
    n_iter_ : int
    cv_results_ : dict
        Every setting that was tried, with half its held-out mean squared error.

    References
    ----------
    Romera-Paredes and Pontil, "A new convex relaxation for tensor completion" (2013).

    Examples
    --------
    >>> import numpy as np
    >>> from manyfit import TensorCompletion, datasets
    >>> X, y, truth = datasets.make_low_rank_tensor((12, 10, 8), ranks=2, observed=0.4)
    >>> model = TensorCompletion("tucker").fit(X, y)
    >>> filled = model.predict(np.argwhere(np.ones(truth.shape))).reshape(truth.shape)
    >>> bool(np.std(filled - truth) < 0.1)
    True
    """

    _saved = ("_models", "_shares", "_fallback", "_grid", "gap_", "n_iter_", "cv_results_")

    def __init__(
        self,
        method: str = "auto",
        *,
        alpha: float | None = None,
        ranks: Any = None,
        radius: float | None = None,
        fit_offsets: bool = True,
        unseen: str = "warn",
        tol: float = 1e-4,
        max_iter: int = 10_000,
        cv: int = 5,
        n_jobs: int | None = None,
        random_state: RandomState = 0,
        verbose: bool = False,
    ) -> None:
        self._keep(locals())

    def fit(self, X: UserTable, y: UserTable, sample_weight: UserTable = None) -> Self:
        """Fit the observed cells, choosing whatever was left at None or "auto".

        Parameters
        ----------
        X : data frame or array of shape (n_observations, n_modes)
            Each observation's id along every mode: whole numbers, text or dates.
        y : array-like of shape (n_observations,)
        sample_weight : array-like of shape (n_observations,), optional
            An observation of weight k counts as k of them.
        """
        self._check_parameters()
        control = Control(self.tol, self.max_iter, draw_seed(self.random_state))
        grid, entries = Grid.learn(X, y, sample_weight)
        methods, ranks = self._methods(grid.shape), self._ranks(grid.shape)
        with threads(self.n_jobs), progress(self.verbose) as report:
            cells = Cells.merge(entries, fit_offsets(entries) if self.fit_offsets else None)
            fits, shares, losses = self._fit_cells(cells, methods, ranks, control, report)
        self._warn_if_short(fits)
        self._models, self._shares = [fit.model for fit in fits], shares
        self._grid, self._fallback = grid, cells.base
        self._origin = {}
        self.gap_ = max((fit.gap for fit in fits if not np.isnan(fit.gap)), default=np.nan)
        self.n_iter_ = max(fit.n_iter for fit in fits)
        names = ("method", "alpha", "ranks", "radius")
        self.cv_results_ = {
            **{name: [getattr(setting, name) for setting, _ in losses] for name in names},
            "mean_test_loss": np.array([loss for _, loss in losses]),
        }
        return remember_rows(self, X, y, sample_weight)

    def _fit_cells(
        self, cells: Cells, methods: Sequence[str], ranks: Any, control: Control, report: Report
    ) -> tuple[list[TensorFit], list[float], list[tuple[Setting, float]]]:
        """The fits and their shares, largest first, and each setting's held-out loss."""
        if self.alpha is not None and (self.method == "trace" or ranks or self.radius):
            setting = Setting(self.method, self.alpha, ranks, self.radius)
            return [fit_tensor(cells, setting, control)], [1.0], []
        search, trials = Search(cells, self.cv, control), []
        for number, method in enumerate(methods):
            report(f"Tuning {method}", 0.9 * number / len(methods))
            trials.append(search.tune(method, self.alpha, ranks, self.radius))
        report("Fitting all cells", 0.9)
        shares = least_squares_shares(np.column_stack([trial.errors for trial in trials]))
        order = [number for number in np.argsort(-shares, kind="stable") if shares[number] > 0]
        fits = [fit_tensor(cells, trials[n].setting, control, trials[n].fits[0]) for n in order]
        return fits, shares[order].tolist(), search.losses

    @property
    def method_(self) -> str:
        return self._largest_part().setting.method

    @property
    def alpha_(self) -> float:
        return self._largest_part().setting.alpha

    @property
    def radius_(self) -> float | None:
        return self._largest_part().setting.radius

    @property
    def ranks_(self) -> tuple[int, ...]:
        return self._largest_part().ranks

    @property
    def blend_(self) -> list[tuple[str, float]]:
        self._fitted_grid()
        methods = (model.setting.method for model in self._models)
        return list(zip(methods, self._shares, strict=True))

    def _largest_part(self) -> TensorModel:
        self._fitted_grid()
        return self._models[0]

    def _predict_cells(self, cells: Array) -> Array:
        values, known = self._fallback.predict(cells), (cells >= 0).all(axis=1)
        parts = zip(self._shares, self._models, strict=True)
        values[known] = sum(share * model.predict(cells[known]) for share, model in parts)
        return values

    def _check_parameters(self) -> None:
        check_choice("method", self.method, ("auto", *CONVEX, *FORMS))
        check_choice("unseen", self.unseen, UNSEEN_RULES)
        check_number("alpha", self.alpha, optional=True)
        check_number("radius", self.radius, optional=True)
        check_unused("alpha", self.alpha, self.method, (*CONVEX, *FORMS))
        check_unused("ranks", self.ranks, self.method, FORMS)
        check_unused("radius", self.radius, self.method, ("envelope",))
        check_flag("fit_offsets", self.fit_offsets)
        check_number("tol", self.tol)
        check_count("max_iter", self.max_iter)
        check_count("cv", self.cv, least=2)

    def _methods(self, shape: tuple[int, ...]) -> list[str]:
        size = math.prod(shape)
        if self.method == "auto":
            return ["cp", "tucker", *["trace"] * (size <= AUTO_DENSE_LIMIT)]
        if self.method in CONVEX and size > DENSE_LIMIT:
            raise ValueError(
                f"method={self.method!r} holds the dense tensor, and {' x '.join(map(str, shape))} "
                f"= {size:,} cells is too large: its size limit is {DENSE_LIMIT:,}. Use "
                "method='auto', 'tucker' or 'cp', which work on the observed cells alone."
            )
        return [self.method]

    def _ranks(self, shape: tuple[int, ...]) -> tuple[int, ...] | None:
        if self.ranks is None:
            return None
        ranks = listed_ranks(self.ranks, len(shape), "one for each column of X")
        if self.method == "cp" and len(set(ranks)) > 1:
            raise ValueError(
                f"ranks={self.ranks!r} is not valid for method='cp', whose modes share one rank; "
                "give one whole number, or use method='tucker'."
            )
        return FORMS[self.method].ranks_for(ranks, shape)

    def _warn_if_short(self, fits: Sequence[TensorFit]) -> None:
        for fit in fits:
            if not fit.converged:
                reached = "" if np.isnan(fit.gap) else f" at a duality gap of {fit.gap:.1e}"
                warnings.warn(
                    Message(
                        f"The method {fit.model.setting.method!r} stopped after {fit.n_iter} "
                        f"iterations{reached}, short of tol={self.tol:g}. ",
                        MORE_STEPS,
                        ", or give a larger alpha.",
                    ),
                    ConvergenceWarning,
                    stacklevel=3,
                )
