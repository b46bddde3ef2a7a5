"""Fitting, updating and reading, for `ManyfitRegressor` and `ManyfitClassifier` alike."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import DTypeLike
from sklearn.base import is_classifier
from sklearn.utils import Tags

from manyfit._checks import Message, Option, check_choice, draw_seed, warn
from manyfit._default.calibrate import Outcome
from manyfit._default.contest import Proposer
from manyfit._default.folds import common_splits
from manyfit._default.members import PROPOSERS
from manyfit._default.pipeline import fit_default
from manyfit._default.plain import VALIDATED_ROWS, fit_plain
from manyfit._default.study import Split
from manyfit._default.trials import as_counted, weighed_by_trials
from manyfit._estimators.base import SavedEstimator
from manyfit._estimators.default import reporting
from manyfit._estimators.default.fit import Fit
from manyfit._estimators.default.formula import check_precisions, with_formula
from manyfit._estimators.default.inference import Inference, concluded
from manyfit._estimators.default.learning import learn
from manyfit._estimators.default.prepare import Prepared, prepare
from manyfit._estimators.default.settle import with_loss
from manyfit._estimators.default.target import Target
from manyfit._estimators.default.unidentified import report_unidentified
from manyfit._estimators.fitted_rows import remember, remember_rows
from manyfit._estimators.splitters import check_cv, holds_out_tasks, split_rows
from manyfit._methods.numerics.status import warning_if_short
from manyfit._methods.trees.grow import load_lightgbm
from manyfit._model.model import KNOWN
from manyfit._predictors.roles import RolePredictor
from manyfit._predictors.summary import Summary
from manyfit._predictors.wide import WidePredictor
from manyfit._progress import Report, progress
from manyfit._table.assignment import Assignment
from manyfit._table.copies import WEIGHT_MEANINGS
from manyfit._table.roles import Key
from manyfit._table.table import Table, as_table, is_dask
from manyfit._table.targets import read_sample_weight
from manyfit._table.task_index import UNSEEN_RULES
from manyfit._table.typos import TYPO_RULES
from manyfit._threads import threads
from manyfit._typing import Array, Floats, UserTable

REMEDY = "Look for a feature or a target with extreme values, or fit fewer slopes or factors."


class OneTargetError(ValueError, AttributeError):
    """A model of several targets was asked for what belongs to one of them."""


def per_target(answer: Callable[[Any], Any]) -> Any:
    """A property of one target. After a 2-D y it is a dict, with an entry for each."""

    def each(self: Any) -> Any:
        targets = self._answering().targets
        return {name: answer(self.for_target(name)) for name in targets} or answer(self)

    return property(each, doc=answer.__doc__)


class ManyfitEstimator(Inference, SavedEstimator):
    _loss_names: ClassVar[tuple[str, ...]]
    _predictor: RolePredictor | WidePredictor
    _saved = ("_predictor", "cv_results_")

    def fit(self, X: UserTable, y: UserTable, sample_weight: UserTable = None) -> Self:
        """Fit the shared part and every level's effects, choosing whatever is "auto".

        Parameters
        ----------
        X : data frame, array, dict of columns or list of dicts
            The columns that have roles, and the features. Features may be numbers, categories or
            dates, and may have empty cells. A Dask frame is fitted on the current client.
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
            The target, or a column for each, with empty cells where nothing was measured. A
            classifier's columns are yes-or-no labels, and may be a sparse matrix.
        sample_weight : array-like of shape (n_rows,), optional
            Each row's weight, whose meaning `weights` gives.
        """
        self._check_parameters()
        check_precisions(vars(self), sample_weight)
        if is_dask(X):
            return self._fit_dask(X, y, sample_weight)
        table = as_table(X)
        weight = read_sample_weight(sample_weight, table.n_rows)
        with threads(self.n_jobs), progress(self.verbose) as report, warning_if_short(REMEDY):
            fit = self._fit_table(table, X, y, weight, report)
        self._predictor, self.cv_results_, self.held_out_ = fit
        self._origin = {}
        return remember_rows(self, X, y, sample_weight)

    def _fit_table(
        self, table: Table, X: UserTable, y: UserTable, weight: Floats, report: Report
    ) -> Fit:
        assignment = Assignment.of(table, self.get_params(deep=False))
        target = self._read_target(table, assignment, y, weight)
        weight = target.weights(weight)
        may_center = self.time is None and not holds_out_tasks(self.cv)
        prepared = self._prepare(table, assignment, target, weight, report, may_center)
        splits = partial(self._splits, prepared, X, y)
        # Weights that the user has asked for stay in the features' own units.
        is_free = not (self._is_linear or assignment.interactions or assignment.varying)
        n_rows = int(np.count_nonzero(weight))
        return self._fit_prepared(prepared, target.classes, n_rows, splits, may_take_logs=is_free)

    @property
    def _is_plain(self) -> bool:
        finds_slopes = isinstance(self.slopes, str) and self.slopes == "auto"
        is_named = self.shared == "linear" and not finds_slopes and self.time is None
        return is_named or self.weights == "precision"

    @property
    def _is_linear(self) -> bool:
        return self._is_plain or self.shared == "linear"

    def _read_target(
        self, table: Table, assignment: Assignment, y: UserTable, weight: Floats,
        classes: Array | None = None,
    ) -> Target:  # fmt: skip
        return Target.of(
            table, assignment, y, weight, self.loss, classify=is_classifier(self), classes=classes
        )

    def _prepare(
        self, table: Table, assignment: Assignment, target: Target, weight: Floats, report: Report,
        may_center: bool,
    ) -> Prepared:  # fmt: skip
        prepared = prepare(
            table, assignment, target, weight, weights=self.weights, is_plain=self._is_plain,
            is_linear=self._is_linear, typos=self.typos,
            may_center=may_center and not (self._is_plain or assignment.interactions),
        )  # fmt: skip
        prepared = with_formula(prepared, assignment)
        study = replace(prepared.study, seed=draw_seed(self.random_state), report=report)
        return replace(prepared, study=study)

    def _fit_prepared(
        self, prepared: Prepared, classes: Array | None, n_rows: int,
        splits: Callable[[], list[Split]], proposers: Sequence[Proposer] = PROPOSERS,
        may_take_logs: bool = False,
    ) -> Fit:  # fmt: skip
        """One target, of which there may be several."""
        is_counted = prepared.roles.trials is not None
        has_trials = prepared.study.inputs.trials is not None
        is_chosen = self.loss == "auto" and not (self._is_plain or has_trials)
        prepared = with_loss(prepared, is_chosen, may_take_logs)
        study = weighed_by_trials(prepared.study, self._is_plain, is_counted)
        outcome = self._fit_study(replace(prepared, study=study), splits, proposers)
        outcome = replace(outcome, model=replace(outcome.model, is_loss_chosen=is_chosen))
        outcome, study = as_counted(outcome, prepared.study, is_counted)
        prepared = replace(prepared, study=study)
        levels = zip(study.inputs.levels.T, study.n_levels, strict=True)
        predictor = RolePredictor(
            prepared.roles, outcome.model, classes,
            [np.bincount(codes + 1, minlength=count + 1)[1:] for codes, count in levels],
            prepared.weight_unit, outcome.covariance if self._is_linear else None,
            self._is_plain, reporting.summarize(prepared, outcome, n_rows),
            outlook=prepared.outlook, sampling=outcome.sampling,
        )  # fmt: skip
        held_out = reporting.HeldOutRows.of(outcome.held_out, prepared.origin)
        return Fit(concluded(predictor, study), reporting.results(prepared, outcome), held_out)

    def _fit_dask(self, X: UserTable, y: UserTable, sample_weight: UserTable) -> Self:
        from manyfit._estimators.default.on_cluster import fit_dask

        with threads(self.n_jobs), warning_if_short(REMEDY):
            fit = fit_dask(self, X, y, sample_weight)
        self._predictor, self.cv_results_, self.held_out_ = fit.predictor, fit.results, fit.held_out
        self._origin = {}
        return remember(self, fit.hashed)

    def _fit_study(
        self, prepared: Prepared, splits: Callable[[], list[Split]], proposers: Sequence[Proposer]
    ) -> Outcome:
        study, noise = prepared.study, getattr(self, "noise", "shared")
        if noise == "task" and getattr(study.likelihood, "noise", None) is None:
            raise ValueError(
                f"noise='task' needs a loss with a noise of its own, and {study.likelihood.name!r} "
                "has none; leave noise out, or use a loss such as 'negative_binomial'."
            )
        if not self._is_plain:
            return fit_default(study, splits(), self._available_shared(), noise, proposers)
        validates = noise == "task" or len(study) <= VALIDATED_ROWS
        outcome, fit = fit_plain(study, splits() if validates else [], noise)
        notes = report_unidentified(prepared.roles, fit)
        return replace(outcome, notes=notes)

    def _splits(self, prepared: Prepared, X: UserTable, y: UserTable) -> list[Split]:
        study = prepared.study
        if isinstance(self.cv, Integral):
            return common_splits(study, int(self.cv))
        table, roles, origin = as_table(X), prepared.roles, prepared.origin
        task = roles.groupings[0].codes(table, range(table.n_columns)) if roles.has_task else None
        splits = [
            Split(
                np.isin(origin, train) & ~np.isin(origin, test),
                np.flatnonzero(np.isin(origin, test)),
                study.has_time,
            )
            for train, test in split_rows(self.cv, X, y, task)
        ]
        return [split for split in splits if len(split.test) and split.train.any()]

    def _available_shared(self) -> str:
        try:
            if self.shared != "linear":
                load_lightgbm()
        except ImportError as error:
            if self.shared == "trees":
                raise
            warn(f"{error} This fit goes on with linear members alone.")
            return "linear"
        return str(self.shared)

    def _check_parameters(self) -> None:
        check_choice("loss", self.loss, self._loss_names)
        check_choice("shared", self.shared, ("auto", "linear", "trees"))
        check_choice("noise", getattr(self, "noise", "auto"), ("auto", "shared", "task"))
        check_choice("weights", self.weights, (*WEIGHT_MEANINGS, "precision"))
        check_choice("typos", self.typos, TYPO_RULES)
        check_choice("unseen", self.unseen, UNSEEN_RULES)
        check_cv(self.cv)

    def update(self, X: UserTable, y: UserTable, sample_weight: UserTable = None) -> Self:
        """Return a new estimator that has learned from these rows as well as the old ones.

        The old rows are not needed: each level's posterior is the prior for its new rows. New
        tasks and levels are added. The variances stay as they are, and so does the shared part, but
        for a kernel's curve after a fit on at most 500 rows. So fit anew once the table has grown
        a lot. After a 2-D y, a column with a new name adds a target. A
        classifier adds a new class, if some of these rows have the old ones.
        """
        return self._learned(X, y, sample_weight, forget=False)

    def adapt(self, X: UserTable, y: UserTable, sample_weight: UserTable = None) -> Self:
        """Return a new estimator in which the tasks of X are fitted on these rows alone.

        Everything shared is held fixed, and so are the effects of all other tasks. A task that the
        model has already forgets its old rows; to keep them, use `update`.
        """
        return self._learned(X, y, sample_weight, forget=True)

    def _learned(self, X: UserTable, y: UserTable, sample_weight: UserTable, forget: bool) -> Self:
        with threads(self.n_jobs), warning_if_short(REMEDY):
            predictor = learn(self._fitted(), X, y, sample_weight, forget)
        return remember_rows(self._with(_predictor=predictor), X, y, sample_weight, earlier=self)

    def effects(
        self, of: Key | None = None, coverage: float = 0.9, *, centered: bool = True
    ) -> UserTable:
        """How far each task, or each level of a factor, departs from the shared part.

        Parameters
        ----------
        of : str, int or tuple, optional
            A factor, as `factors` named it. The default is the task.
        coverage : float, default=0.9
            Of the interval from ``lower`` to ``upper``.
        centered : bool, default=True
            Give the intercept at the features' means, where levels can be compared. False gives it
            at 0, as R's `ranef` does.

        Returns
        -------
        data frame
            ``level``, ``term``, ``estimate``, ``se``, ``lower``, ``upper`` and ``n_rows``, on the
            link's scale and in the units of X. A multinomial model also has ``class``. If `summary`
            says that a feature is measured from each task's mean, the intercept is taken there.
        """
        return self._answering().effects(of, coverage, centered)

    def shared_effects(self, coverage: float = 0.9) -> UserTable:
        """With ``shared="linear"``: ``term``, ``estimate``, ``se``, ``lower`` and ``upper``.

        A category's effect is its difference from the first one. The plain mixed model also has
        Satterthwaite's ``df``, which its intervals use, and ``p``.
        Ordinal thresholds are the terms "1|2" and so on, with P(y <= k) = sigmoid(threshold_k - f).
        """
        return self._answering().shared_effects(coverage)

    def explain(self, X: UserTable, *, label: object = None, words: bool = False) -> UserTable:
        """Split each row's prediction, on the link's scale, into ``baseline`` and a part a column.

        A linear term credits a feature with its weight, the task's own slope included, times its
        distance from the mean. A tree credits the column of each split on the row's path with the
        change that it makes to the mean of the leaves (Saabas's method). An id column gets its
        level's effect, and the task's column also the small shift that comes from averaging over
        what is unknown. A kernel splits the change from the mean row among the features, by what
        each adds to the distances. A blend averages its members' parts by their shares.

        For a multinomial model the parts add up to the log probability of `label`, or else of each
        row's predicted class. For an ordinal one they add up to f.

        With `words` the frame splits the parts of the columns of free text further. It has ``row``,
        ``column``, ``word`` and ``part``, with each row's strongest word first.
        """
        return self._answering().explain(X, label, words)

    def summary(self) -> Summary:
        """What the fit found: roles, loss, blend, shares of the variance, and held-out errors."""
        return self._answering().summary

    def predict(self, X: UserTable, known: UserTable = None) -> Array:
        """Each row's mean of y, or its likeliest class. After a 2-D y there is a column a target.

        `known` then has the shape of y, and holds what has been measured of these rows. Those cells
        come back as they are, and inform the rest of their row.
        """
        classes = self._answering().classes
        dtype = float if classes is None else classes.dtype
        return self._answer("predict", X, None, dtype, known=known)

    def forecast(self, horizon: int, future: UserTable = None, coverage: float = 0.9) -> UserTable:
        """The next periods of every task, on the calendar that the times of X follow.

        Parameters
        ----------
        horizon : int
            How many periods follow the last time that `fit` or `update` saw. Periods in which X
            never has rows, such as weekends, are passed over.
        future : data frame or dict of columns, optional
            The coming values of the columns that change with time. Its rows are matched by the time
            and by whichever id columns it has, so one row may serve all tasks or all periods.
        coverage : float, default=0.9
            Of the interval from ``lower`` to ``upper``.

        Returns
        -------
        data frame
            The id columns, the time, ``prediction``, ``lower`` and ``upper``. A classifier gives
            each class's probability in place of the interval.
        """
        return self._answering().forecast(horizon, future, coverage)

    def future_rows(self, horizon: int, future: UserTable = None) -> UserTable:
        """The rows that `forecast` predicts, as an X for `predict_total` or `explain`."""
        return self._answering().future_rows(horizon, future)

    def _answer(
        self, method: str, X: UserTable, columns: UserTable, dtype: DTypeLike = float,
        *arguments: UserTable, known: UserTable = None,
    ) -> UserTable:  # fmt: skip
        predictor = self._answering()
        if known is not None and not predictor.is_wide:
            raise ValueError(
                Message(Option("known"), " holds a row's other targets, but this model has one.")
            )
        if known is not None and is_dask(X):
            raise ValueError(Message(Option("known"), " cannot go with a Dask frame; compute X."))
        if not is_dask(X):
            return getattr(predictor, method)(X, *arguments, *([] if known is None else [known]))
        from manyfit._estimators.cluster.predict import predict_lazily

        return predict_lazily(self, method, X, columns, dtype, *arguments)

    def _answering(self) -> RolePredictor | WidePredictor:
        predictor = self.__manyfit_predictor__()
        assert isinstance(predictor, RolePredictor | WidePredictor)
        return predictor

    def _fitted(self) -> RolePredictor:
        """For what only a model of one target answers."""
        if isinstance(predictor := self._answering(), WidePredictor):
            raise OneTargetError(
                "This model has several targets, and each has its own answer; ask one of them, as "
                f"in model.for_target({predictor.targets[0]!r})."
            )
        return predictor

    @property
    def tasks_(self) -> Array:
        """The tasks' labels, sorted; tuples for several task columns."""
        return self._answering().tasks.labels

    @per_target
    def variances_(self) -> dict[Key, Floats]:
        """For each id column, the covariance of its effects, the intercept first, in X's units.

        The order is that of the terms in `effects`. A multinomial model has a matrix a class.
        """
        return self._fitted().variances()

    @per_target
    def loss_(self) -> str:
        """The loss that was fitted."""
        loss = self._fitted().model.loss
        return "logistic" if loss == "multinomial" else loss

    @per_target
    def blend_(self) -> list[tuple[str, float]]:
        """Each member's name and its share in the prediction for a known task, largest first."""
        return reporting.blend(self._fitted().model, KNOWN)

    @property
    def n_features_in_(self) -> int:
        """The number of columns of X, those with roles included."""
        return self._answering().roles.schema.n_columns

    @property
    def feature_names_in_(self) -> Array:
        """The names of the columns of X, if it had any."""
        names = self._answering().roles.schema.names
        if names is None:
            raise AttributeError("X had no column names, so there is no feature_names_in_.")
        return np.array(names, object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags
