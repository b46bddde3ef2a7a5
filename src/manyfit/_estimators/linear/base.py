"""Fitting and adapting, for `MultiTaskRegressor` and `MultiTaskClassifier` alike."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self, cast

import numpy as np
from sklearn.base import is_classifier
from sklearn.exceptions import ConvergenceWarning

from manyfit._checks import (
    MORE_STEPS,
    Message,
    Option,
    check_choice,
    check_count,
    check_flag,
    check_number,
    draw_seed,
)
from manyfit._estimators.base import TaskEstimator
from manyfit._estimators.fitted_rows import remember, remember_rows
from manyfit._estimators.linear.exact import adapted_exactly, exact_fit
from manyfit._estimators.linear.intervals import (
    adapted_intervals,
    learn_count_intervals,
    learn_intervals,
    learn_unseen_spread,
    with_errors,
)
from manyfit._estimators.linear.prepare import Mapped, Prepared, prepare
from manyfit._estimators.splitters import check_cv
from manyfit._methods.kernels.feature_map import check_saveable
from manyfit._methods.kernels.kernel import Kernel
from manyfit._methods.numerics.status import warning_if_short
from manyfit._methods.rows.build import build
from manyfit._methods.rows.problem import Control, Problem, Solution
from manyfit._methods.rows.tasks import TaskData
from manyfit._methods.rows.weights import main_directions
from manyfit._model.kernel_map import KernelMap
from manyfit._model.likelihoods import ConvexLoss, make_loss
from manyfit._model.likelihoods.numeric import Counts
from manyfit._model.per_task.intervals import CountIntervals, Intervals
from manyfit._model.per_task.task_linear import BY_TASK, LinearModel, Member
from manyfit._model.per_task.weights import average
from manyfit._predictors.linear import LinearPredictor
from manyfit._progress import progress
from manyfit._table.copies import WEIGHT_MEANINGS
from manyfit._table.frames import make_frame
from manyfit._table.rows import Rows
from manyfit._table.task_index import UNSEEN_RULES, TaskIndex
from manyfit._table.typos import TYPO_RULES
from manyfit._threads import threads
from manyfit._typing import Array, UserTable
from manyfit.sharing._base import Sharing
from manyfit.sharing._choice import choose, listed_kinds


class LinearEstimator(TaskEstimator):
    _loss_names: ClassVar[tuple[str, ...]]
    _kernel_map: KernelMap | None
    _intervals: Intervals | CountIntervals | None
    _saved = (
        "_model",
        "_layout",
        "_kernel_map",
        "_intervals",
        "gap_",
        "objective_",
        "n_iter_",
        "cv_results_",
    )

    def fit(self, X: UserTable, y: UserTable, sample_weight: UserTable = None) -> Self:
        """Fit all tasks together, choosing whatever was left at None or "auto".

        Parameters
        ----------
        X : data frame, array or sparse matrix of shape (n_rows, n_columns)
            The task column and the features. Text and categorical columns are encoded. A Dask
            DataFrame is fitted on the current client; `y` is then a column of the same frame.
        y : array-like of shape (n_rows,) or, with ``task=None``, (n_rows, n_tasks)
            The target. In a 2-D `y`, NaN marks a cell that was not measured.
        sample_weight : array-like of shape (n_rows,), optional
            In the objective a row of weight k counts as k rows. For the rest, see `weights`.
        """
        kinds = self._check_parameters()
        control = Control(self.tol, self.max_iter, draw_seed(self.random_state))
        with threads(self.n_jobs), progress(self.verbose) as report:
            given = prepare(self, kinds, self._loss(), X, y, sample_weight, control)
            problem, exact = given.problem, None
            choice = choose(kinds, problem, replace(given.search, report=report))
            if given.mapped is not None and not kinds and self.task_weight == "size":
                report("Fitting each task's exact part", 0.97)
                with warning_if_short("Raise tol, or give the kernel's n_components."):
                    exact = exact_fit(given.mapped, problem, choice, control)
            model = _assemble(choice.members, choice.solutions, given)
            if exact is not None:
                weights = exact.weights
                fallback = weights.shared if self.fit_shared else weights.mean_task()
                model = replace(model, weights=weights, fallback=fallback, exact=exact.parts)
            intervals: Intervals | CountIntervals | None = None
            if isinstance(problem.loss, Counts):
                intervals, shift = learn_count_intervals(choice, model.fallback, control.seed)
                model = replace(model, unseen_shift=shift)
            elif not is_classifier(self):
                intervals = learn_intervals(
                    choice, model.fallback, given.task_counts, control.seed, given.layout.wide
                )
            elif hasattr(self, "predict_proba") and self.task is not None:
                spread = learn_unseen_spread(choice, model.fallback, control.seed)
                model = replace(model, unseen_spread=spread)
            if exact is not None and intervals is not None:
                intervals = with_errors(intervals, exact)
        self._warn_if_short(choice.members, choice.solutions)
        self._model, self._layout = model, given.layout
        self._kernel_map, self._intervals = given.kernel_map, intervals
        gaps = [solution.gap for solution in choice.solutions if not np.isnan(solution.gap)]
        self.gap_ = max(gaps, default=np.nan)
        self.objective_ = choice.solutions[0].objective if len(choice.solutions) == 1 else np.nan
        self.n_iter_ = max(solution.n_iter for solution in choice.solutions)
        self.cv_results_, self._origin = choice.results, {}
        if given.hashed is not None:
            return remember(self, given.hashed)
        return remember_rows(self, X, y, sample_weight)

    def adapt(self, X: UserTable, y: UserTable, sample_weight: UserTable = None) -> Self:
        """Return a new estimator in which the tasks of X are fitted on these rows alone.

        Everything shared is held fixed, so none of the training rows is needed and all other tasks
        keep exactly their weights. A task that the model has already is replaced: to update one,
        pass its old rows with the new. If it gets fewer rows than it had, there is a warning.
        """
        layout, model = self._fitted_layout(), self._model
        control = Control(self.tol, self.max_iter, draw_seed(self.random_state))
        with threads(self.n_jobs):
            observed = layout.observe(X, y, sample_weight, type(self).__name__)
            rows = self._counted(observed.rows.under(self._loss(), getattr(y, "name", None)))
            encoded, rows = rows.X, replace(rows, X=self.__manyfit_predictor__().features(rows.X))
            data, order = build(rows, model.scaling, model.weighting)
            merged, source = layout.merged(observed)
            if model.exact is not None:
                mapped = Mapped(encoded, self._kernel_map, rows, model.scaling, data, order)
                with warning_if_short("Raise tol."):
                    model = adapted_exactly(model, mapped, self._loss(), source, control)
            else:
                solutions = [self._adapt(m, data, observed.index, control) for m in model.members]
                self._warn_if_short(model.members, solutions)
                by_task = [solution.details.get(BY_TASK) for solution in solutions]
                model = model.merged([solution.weights for solution in solutions], by_task, source)
        adapted = self._with(_model=model, _layout=merged)

        def fitted() -> Array:
            """Of a wide y's cells, as `data` holds them."""
            links = adapted.__manyfit_predictor__().links(encoded, None)[1]
            column = merged.index.lookup(observed.index.columns())[rows.task]
            return links[rows.source, column, 0][order] - model.scaling.y_center

        if self._intervals is not None:
            counts = rows.task_counts()
            intervals = adapted_intervals(self._intervals, data, counts, source, fitted)
            adapted = adapted._with(_intervals=intervals)  # noqa: SLF001
        return remember_rows(adapted, X, y, sample_weight, earlier=self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to a file that `manyfit.load` reads.

        The file holds no pickle, and it appears whole or not at all. With a kernel it holds the
        features of some training rows; a callable kernel cannot be saved.
        """
        self._fitted_layout()
        check_saveable(self._kernel_map)
        super().save(path)

    def coef_table(self) -> Any:
        """Each task's labels, intercept and weights, in the units of X.

        Returns
        -------
        data frame
            pandas if the model was fitted on pandas (and that is installed), else polars. With more
            than two classes there is a row for each task and class.
        """
        layout, groups = self._fitted_layout(), self._model.n_groups
        schema = layout.schema
        names = [schema.name(j) for j in schema.task_columns] or ["task"]
        columns = [np.repeat(labels, groups) for labels in layout.index.columns()]
        if groups > 1:
            names.append("class")
            columns.append(np.tile(self.classes_, len(layout.index)))
        names += ["intercept", *self.__manyfit_predictor__().feature_names]
        columns += [self.intercept_.ravel(), *self.coef_.reshape(self.intercept_.size, -1).T]
        return make_frame(names, columns, schema.library)

    @property
    def coef_(self) -> Array:
        """w0 + v_t: (n_tasks, n_features), or (n_tasks, n_classes, n_features) past two classes."""
        return self._fitted_model().coef

    @property
    def intercept_(self) -> Array:
        """b0 + b_t: (n_tasks,), or (n_tasks, n_classes) past two classes."""
        return self._fitted_model().intercept

    @property
    def shared_coef_(self) -> Array:
        """w0: (n_features,), or (n_classes, n_features) past two classes."""
        shared = self._fitted_model().user_weights.shared[:, :-1]
        if self.shared_alpha_ == 0 and (self.shared_alpha or not self.fit_shared):
            # The solver's free w0 stood in for the tasks' mean, which the objective has in V.
            shared = np.zeros(shared.shape)
        return shared if len(shared) > 1 else shared[0]

    @property
    def shared_intercept_(self) -> float | Array:
        """`unseen_intercept_`, so it goes with `unseen_coef_`; for counts, the median task's."""
        return self.unseen_intercept_ - self._fitted_model().unseen_shift

    @property
    def unseen_coef_(self) -> Array:
        """The weights of a task that was not seen in `fit`; shaped as `shared_coef_`.

        They are w0 or, where the kind of sharing fits none, the mean of the tasks' weights.
        """
        coef = self._fitted_model().unseen[:, :-1]
        return coef if len(coef) > 1 else coef[0]

    @property
    def unseen_intercept_(self) -> float | Array:
        """The intercept that goes with `unseen_coef_`; one a class past two classes.

        Under the Poisson loss it gives the mean count over tasks.
        """
        intercepts = self._fitted_model().unseen[:, -1]
        return intercepts if len(intercepts) > 1 else float(intercepts[0])

    @property
    def components_(self) -> Array:
        """The directions in which tasks differ, strongest first, or a dictionary's atoms."""
        own = self._kind_attributes().get("components_")
        return main_directions(self._model.user_weights) if own is None else own

    @property
    def sharing_(self) -> Any:
        """The kind that was fitted, with its values chosen; of a blend, the largest part."""
        return self._fitted_model().members[0].sharing

    @property
    def kernel_(self) -> Kernel | None:
        """The kernel that was fitted, with its gamma chosen; None without one."""
        self._fitted_layout()
        return None if self._kernel_map is None else cast(Kernel, self._kernel_map.kernel)

    @property
    def blend_(self) -> list[tuple[Any, float]]:
        """Each kind in the model and its share, largest first. Only "auto" uses more than one."""
        return [(member.sharing, member.share) for member in self._fitted_model().members]

    @property
    def shared_alpha_(self) -> float | None:
        """The ridge on w0 that goes with `sharing_`; None if there is no w0."""
        return self._fitted_model().members[0].shared_alpha

    @property
    def intercept_alpha_(self) -> float | None:
        """The ridge on the b_t that goes with `sharing_`; None if there are no intercepts."""
        return self._fitted_model().members[0].intercept_alpha

    def __getattr__(self, name: str) -> Any:
        """Fitted attributes that only some kinds have, such as `codes_`."""
        if name.endswith("_") and not name.startswith("_") and self.__sklearn_is_fitted__():
            attributes = self._kind_attributes()
            if name in attributes:
                return attributes[name]
        return object.__getattribute__(self, name)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *(self._kind_attributes() if "_model" in vars(self) else ())]

    def __manyfit_predictor__(self) -> LinearPredictor:
        self._fitted_layout()
        return LinearPredictor.of(type(self).__name__, vars(self))

    def _kind_attributes(self) -> dict[str, Any]:
        model, attributes = self._fitted_model(), {}
        for member in reversed(model.members):
            attributes.update(member.sharing.attributes(member, model.weights, model.scaling))
        if (scores := attributes.get("outlier_scores_")) is not None:
            ranked = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores)]
            attributes["outlier_tasks_"] = self.tasks_[ranked]
        return attributes

    def _fitted_model(self) -> LinearModel:
        self._fitted_layout()
        return self._model

    def _adapt(
        self, member: Member, data: TaskData, index: TaskIndex, control: Control
    ) -> Solution:
        # The intercepts' ridge is alpha / T, with the T of fit.
        alpha = (member.intercept_alpha or 0.0) / member.n_tasks * data.n_tasks
        problem = Problem(
            data, self._loss(), fit_intercept=member.intercept_alpha is not None,
            intercept_alpha=alpha, index=index,
        )  # fmt: skip
        return member.sharing.adapt(
            problem, member, control, self._layout.index, self._model.weights
        )

    def _counted(self, rows: Rows) -> Rows:
        """Later rows, with their weights in observations."""
        weighting = self._model.weighting
        is_estimated = len(self.cv_results_["weight"]) or hasattr(self, "variances_")
        if weighting.meaning == "repeats" or not is_estimated:
            return replace(rows, count=rows.count / weighting.unit)
        found = rows.observations(weighting.meaning, weighting.is_discrete or None)
        return replace(rows, count=found.count)

    def _loss(self) -> ConvexLoss:
        return make_loss(self.loss, getattr(self, "huber_delta", 1.0))

    def _check_parameters(self) -> list[Sharing]:
        check_choice("loss", self.loss, self._loss_names)
        check_choice("task_weight", self.task_weight, ("size", "equal"))
        check_choice("weights", self.weights, WEIGHT_MEANINGS)
        check_choice("typos", self.typos, TYPO_RULES)
        check_choice("unseen", self.unseen, UNSEEN_RULES)
        check_choice("missing", self.missing, ("error", "impute"))
        for name in ("fit_shared", "fit_intercept", "standardize"):
            check_flag(name, getattr(self, name))
        for name in ("shared_alpha", "intercept_alpha"):
            value = getattr(self, name)
            if not (name == "intercept_alpha" and isinstance(value, float) and value == np.inf):
                check_number(name, value, zero=True, optional=True)
        check_number("huber_delta", getattr(self, "huber_delta", 1.0))
        if getattr(self, "exposure", None) is not None and not isinstance(self._loss(), Counts):
            raise ValueError(
                f"exposure needs a loss with a log link, and loss={self.loss!r} has none; use "
                "loss='poisson', or leave exposure out."
            )
        check_number("tol", self.tol)
        check_count("max_iter", self.max_iter)
        check_cv(self.cv)
        return listed_kinds(self.sharing, self.loss)

    def _warn_if_short(self, members: Sequence[Member], solutions: Sequence[Solution]) -> None:
        for member, solution in zip(members, solutions, strict=True):
            if not solution.converged:
                reached = (
                    "" if np.isnan(solution.gap) else f" at a duality gap of {solution.gap:.1e}"
                )
                remedy = (
                    MORE_STEPS
                    if solution.n_iter >= self.max_iter
                    else Message("Raise ", Option("tol"))
                )
                warnings.warn(
                    Message(
                        f"{member.sharing.label()} stopped after {solution.n_iter} iterations"
                        f"{reached}, short of tol={self.tol:g}. ",
                        remedy,
                        ", or try standardize=True or a stronger penalty.",
                    ),
                    ConvergenceWarning,
                    stacklevel=3,
                )


def _assemble(members: list[Member], solutions: Sequence[Solution], given: Prepared) -> LinearModel:
    shares = [member.share for member in members]
    fallback = np.tensordot(shares, [_fallback(solution) for solution in solutions], 1)
    weights = average([solution.weights for solution in solutions], shares)
    return LinearModel(members, weights, fallback, given.scaling, given.weighting)


def _fallback(solution: Solution) -> Array:
    """The shared model, with the mean task standing in for any part of it that was not fitted."""
    weights, mask = solution.weights, solution.problem.shared_mask
    return weights.shared if mask.all() else np.where(mask, weights.shared, weights.mean_task())
