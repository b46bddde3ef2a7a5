"""`LatentSubcategoryClassifier`: its parameters, fitting and documentation."""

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
from manyfit._estimators.base import TaskClassifier
from manyfit._estimators.fitted_rows import remember_rows
from manyfit._methods.subcategories.alternation import MAX_ROUNDS, Fit
from manyfit._methods.subcategories.examples import Examples, Units, distinct_rows
from manyfit._methods.subcategories.model import SubcategoryModel, SubcategoryPredictor
from manyfit._methods.subcategories.training import (
    Settings,
    adapt_class,
    fit_class,
    positive_labels,
)
from manyfit._methods.subcategories.tuning import choose
from manyfit._model.records import storable
from manyfit._progress import part, progress
from manyfit._table.layout import Layout
from manyfit._table.task_index import UNSEEN_RULES
from manyfit._threads import parallel_map, threads
from manyfit._typing import Array, RandomState, UserTable


@storable("subcategory_classifier")
class LatentSubcategoryClassifier(TaskClassifier):
    """A class as a union of half-spaces, with the bias of each data set taken out.

    Data set (task) t scores a row by ``f_t(x) = max_k <w_k + v_tk, z>``, and one that `fit` did
    not see by the shared model ``f(x) = max_k <w_k, z>``. With y = +1 for ``classes_[1]`` and -1
    for the other class, and ``hinge(m) = max(0, 1 - m)``, `fit` seeks a minimum of ::

        1/N sum_ti [hinge(y_ti f_t(x_ti)) + compound_weight * hinge(y_ti f(x_ti))]
            + alpha / 2 * sum_k |w_k|^2 + task_alpha / (2 T) * sum_tk |v_tk|^2

    over T data sets with N rows in all. With no task column only ``1/N sum_i hinge(y_i f(x_i))``
    and the ridge on the w_k remain. z is x with a constant appended, as `standardize` describes.
    With more than two classes each is fitted against the rest.

    The positives start in k-means clusters. Fitting then alternates between the convex problem in
    which each positive keeps to its subcategory, and moving each to the one that scores it
    highest. The objective never rises, but the minimum may be a local one. With no task, one
    subcategory and ``standardize=False`` this is ``LinearSVC(loss="hinge", C=1 / (N * alpha))``.

    Parameters
    ----------
    task : str, int or list of them, optional
        The column of X that holds the data set, by name or position.
    n_subcategories : int, default=3
        The most half-spaces for a class. One that no positive picks is dropped. With 1 this is a
        linear SVM or, with a task column, the undoing-bias SVM.
    alpha, task_alpha : float, optional
        The ridges on the shared weights and on the offsets. If None they are chosen by how the
        shared model does on data sets that are left out or, with only one, on rows.
    compound_weight : float, default=1.0
        The weight of the shared model's own loss; 0 removes it.
    unseen : {"warn", "ignore", "error"}, default="warn"
        What to do about a data set that `fit` did not see. It gets the shared model.
    standardize : bool, default=True
        z holds the d features, centred and divided by their standard deviations, and the constant
        ``sqrt(d)``. If false, ``z = (x, 1)``. Results are in the units of X either way.
    missing : {"error", "impute"}, default="error"
        "impute" gives an empty numeric cell its column's mean, and an empty category no level.
    n_init : int, default=4
        The k-means starts; the one that reaches the least objective is kept.
    tol : float, default=1e-4
        The duality gap at which a convex step stops, and the least gain for which the alternation
        goes on, both relative to the objective.
    max_iter : int, default=100000
        The most passes over the rows in one convex step.
    n_folds : int, default=5
        The most folds. More data sets than this are left out in groups.
    n_jobs : int, optional
        Threads, over classes and folds. The result does not depend on it.
    random_state : int, RandomState or None, default=0
        Seeds the starts and the folds.
    verbose : bool, default=False
        Show a progress bar on standard error.

    Attributes
    ----------
    alpha_, task_alpha_ : float
        The ridges used; `task_alpha_` is None with no task column.
    objective_ : float
        The objective reached, summed over the classes that have a model.
    objective_path_ : array
        The objective after each round of the start that was kept.
    gap_ : float
        The relative duality gap of the last convex step.
    n_iter_ : int
        The rounds of alternation.
    cv_results_ : dict of columns
        A row for each setting tried: ``alpha``, ``task_alpha``, ``mean_test_loss``,
        ``sem_test_loss``, and a ``weight`` of 1 for the one chosen. The loss is the error rate,
        plus one minus the average precision, plus a twentieth of the hinge loss.

    References
    ----------
    Stamos et al., "Learning with Dataset Bias in Latent Subcategory Models", CVPR 2015.

    Examples
    --------
    >>> from manyfit import LatentSubcategoryClassifier, datasets
    >>> X, y, _ = datasets.make_biased_subcategories()
    >>> new = X[:, 0] == 3
    >>> model = LatentSubcategoryClassifier(task=0, unseen="ignore").fit(X[~new], y[~new])
    >>> model.score(X[new], y[new]) > 0.9
    True
    """

    _saved = (
        "_model", "_layout", "alpha_", "task_alpha_", "objective_", "objective_path_", "gap_",
        "n_iter_", "cv_results_",
    )  # fmt: skip

    def __init__(
        self,
        task: Any = None,
        n_subcategories: int = 3,
        alpha: float | None = None,
        task_alpha: float | None = None,
        compound_weight: float = 1.0,
        unseen: str = "warn",
        *,
        standardize: bool = True,
        missing: str = "error",
        n_init: int = 4,
        tol: float = 1e-4,
        max_iter: int = 100_000,
        n_folds: int = 5,
        n_jobs: int | None = None,
        random_state: RandomState = 0,
        verbose: bool = False,
    ) -> None:
        self._keep(locals())

    def fit(self, X: UserTable, y: UserTable, sample_weight: UserTable = None) -> Self:
        """Find the subcategories and each data set's offsets.

        Parameters
        ----------
        X : data frame, array or sparse matrix of shape (n_rows, n_columns)
            The task column, if any, and the features. Text and categorical columns are encoded.
        y : array-like of shape (n_rows,)
            The classes. Of two, the greater label is the one that has subcategories.
        sample_weight : array-like of shape (n_rows,), optional
            A row of weight k counts as k rows.
        """
        self._check_parameters()
        with threads(self.n_jobs), progress(self.verbose) as report:
            layout, observed = Layout.learn(
                X, y, sample_weight, task=self.task, impute=self.missing == "impute",
                classify=True, allow_wide=False,
            )  # fmt: skip
            rows, settings = distinct_rows(observed.rows), self._settings(layout)
            examples = Examples.of(rows, Units.learn(rows, self.standardize))
            strengths, results = choose(
                examples, rows.n_classes, settings, self.alpha, self.task_alpha, self.n_folds,
                part(report, 0, 2),
            )  # fmt: skip
            report("Fitting the subcategories", 0.5)
            fits = parallel_map(
                lambda label: fit_class(examples, label, settings, strengths),
                positive_labels(rows.n_classes),
            )
            model = SubcategoryModel.assemble(examples, fits, strengths.task_alpha)
        self._warn_if_short(fits)
        self._model, self._layout, self.cv_results_ = model, layout, results
        self._origin = {}
        self.alpha_, self.task_alpha_ = strengths.alpha, strengths.task_alpha
        self.n_iter_ = max(len(fit.history) for fit in fits)
        paths = [np.pad(fit.history, (0, self.n_iter_ - len(fit.history)), "edge") for fit in fits]
        self.objective_path_ = np.sum(paths, axis=0)
        self.objective_ = float(self.objective_path_[-1])
        self.gap_ = float(max(fit.gap for fit in fits))
        return remember_rows(self, X, y, sample_weight)

    def adapt(self, X: UserTable, y: UserTable, sample_weight: UserTable = None) -> Self:
        """Return a new estimator in which the data sets of X have offsets fitted on these rows.

        The shared model and all other data sets stay as they are. One that the model has already
        is replaced.
        """
        layout, model = self._fitted_layout(), self._model
        if not layout.schema.task_columns:
            raise ValueError(
                "adapt fits the offsets of data sets, but this model has no task column; "
                "fit one with task= set."
            )
        settings = self._settings(layout)
        with threads(self.n_jobs):
            observed = layout.observe(X, y, sample_weight, type(self).__name__)
            examples = Examples.of(distinct_rows(observed.rows), model.units)
            groups = zip(
                positive_labels(len(self.classes_)), model.shared, model.n_used, strict=True
            )
            fits = [
                adapt_class(examples, label, shared[:n_used], model.offset_rate, settings)
                for label, shared, n_used in groups
            ]
        self._warn_if_short(fits)
        merged, source = layout.merged(observed)
        adapted = self._with(_model=model.merged(examples, fits, source), _layout=merged)
        return remember_rows(adapted, X, y, sample_weight, earlier=self)

    def predict_subcategory(self, X: UserTable) -> Array:
        """The number, from 0, of the subcategory that scores each row highest: (n_rows,).

        With two classes these are the subcategories of ``classes_[1]``, whatever the prediction.
        With more they are those of the predicted class.
        """
        return self.__manyfit_predictor__().predict_subcategory(X)

    @property
    def coef_(self) -> Array:
        """w_k + v_tk: (n_tasks, n_subcategories, n_features).

        Past two classes, here and in the other weights, an axis of classes comes before that of
        the subcategories. A subcategory that was dropped repeats the first.
        """
        return self._per_class(self._fitted_model().by_task(), 1)[..., :-1]

    @property
    def intercept_(self) -> Array:
        """Each data set's intercepts: (n_tasks, n_subcategories)."""
        return self._per_class(self._fitted_model().by_task(), 1)[..., -1]

    @property
    def shared_coef_(self) -> Array:
        """The w_k, which score a data set never seen: (n_subcategories, n_features)."""
        return self._per_class(self._fitted_model().shared, 0)[..., :-1]

    @property
    def shared_intercept_(self) -> Array:
        """The shared model's intercepts: (n_subcategories,)."""
        return self._per_class(self._fitted_model().shared, 0)[..., -1]

    @property
    def n_subcategories_(self) -> Any:
        """How many subcategories are in use; one number a class past two classes."""
        n_used = self._fitted_model().n_used
        return n_used if len(n_used) > 1 else int(n_used[0])

    def _fitted_model(self) -> SubcategoryModel:
        self._fitted_layout()
        return self._model

    def _per_class(self, models: Array, axis: int) -> Array:
        return models.squeeze(axis) if models.shape[axis] == 1 else models

    def __manyfit_predictor__(self) -> SubcategoryPredictor:
        predictor = SubcategoryPredictor(self._fitted_layout(), self._model)
        return predictor.serving(type(self).__name__, vars(self))

    def _settings(self, layout: Layout) -> Settings:
        return Settings(
            self.n_subcategories, bool(layout.schema.task_columns), self.compound_weight,
            self.n_init, self.tol, self.max_iter, draw_seed(self.random_state),
        )  # fmt: skip

    def _check_parameters(self) -> None:
        for name in ("n_subcategories", "n_init", "max_iter"):
            check_count(name, getattr(self, name))
        check_count("n_folds", self.n_folds, least=2)
        check_number("alpha", self.alpha, optional=True)
        check_number("task_alpha", self.task_alpha, optional=True)
        check_number("compound_weight", self.compound_weight, zero=True)
        check_number("tol", self.tol)
        check_flag("standardize", self.standardize)
        check_choice("unseen", self.unseen, UNSEEN_RULES)
        check_choice("missing", self.missing, ("error", "impute"))

    def _warn_if_short(self, fits: Sequence[Fit]) -> None:
        gap = max(fit.gap for fit in fits)
        if gap > self.tol:
            message: str = Message(
                f"The convex step stopped after max_iter={self.max_iter} passes at a duality gap "
                f"of {gap:.1e}, short of tol={self.tol:g}. ",
                MORE_STEPS,
                ", or try standardize=True or a larger alpha.",
            )
        elif not all(fit.settled for fit in fits):
            message = (
                f"Positives were still changing subcategory after {MAX_ROUNDS} rounds. Raise "
                f"tol={self.tol:g}, or lower n_subcategories={self.n_subcategories}."
            )
        else:
            return
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
