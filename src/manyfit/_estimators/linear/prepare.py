"""From the arguments of `fit` to task data, here or on a Dask cluster."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib.util import find_spec
from numbers import Integral

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier

from manyfit._estimators.linear.bandwidth import LANDMARKS, validate_bandwidth
from manyfit._estimators.splitters import split_rows
from manyfit._methods.kernels.feature_map import learn_map
from manyfit._methods.kernels.kernel import Kernel, as_kernel
from manyfit._methods.rows.build import Weighting, build
from manyfit._methods.rows.problem import Control, Problem
from manyfit._methods.rows.rarity import Rarity, nonzero_shares
from manyfit._methods.rows.scaling import Scaling, moments
from manyfit._methods.rows.tasks import TaskData
from manyfit._methods.tuning.folds import Folds
from manyfit._methods.tuning.search import Search
from manyfit._model.kernel_formulas import formula_of
from manyfit._model.kernel_map import KernelMap, LandmarkMap
from manyfit._model.likelihoods import ConvexLoss
from manyfit._model.likelihoods.numeric import LogLink
from manyfit._model.matrices import Matrix
from manyfit._predictors.row_sample import RowSample
from manyfit._table.layout import Layout
from manyfit._table.rows import Rows
from manyfit._table.schema import Schema
from manyfit._table.table import is_dask
from manyfit._table.task_index import TaskIndex, warn_if_all_distinct
from manyfit._typing import Array, Ints, UserTable
from manyfit.sharing import Independent, Pooled
from manyfit.sharing._base import Sharing

SLOW_LEVELS = 200


@dataclass(frozen=True)
class Mapped:
    """Rows on this machine, with the features that the weights multiply."""

    encoded: Matrix
    kernel_map: KernelMap | None
    rows: Rows
    scaling: Scaling
    data: TaskData
    order: Ints  # as from `build`


@dataclass(frozen=True)
class Prepared:
    layout: Layout
    kernel_map: KernelMap | None
    scaling: Scaling
    weighting: Weighting
    task_counts: Array
    problem: Problem
    search: Search
    mapped: Mapped | None = None  # with a kernel
    hashed: RowSample | None = None  # on a cluster


def prepare(
    model: BaseEstimator, kinds: Sequence[Sharing], loss: ConvexLoss, X: UserTable, y: UserTable,
    sample_weight: UserTable, control: Control,
) -> Prepared:  # fmt: skip
    """`model` is the estimator, which is only read."""
    if is_dask(X):
        _check_distributable(model, kinds, loss)
        return _on_cluster(model, kinds, loss, X, y, sample_weight, control)
    layout, observed = Layout.learn(
        X, y, sample_weight, task=model.task, impute=model.missing == "impute",
        classify=is_classifier(model), exposure=getattr(model, "exposure", None),
        typos=_typo_rule(model, kinds),
    )  # fmt: skip
    observed = replace(observed, rows=observed.rows.under(loss, getattr(y, "name", None)))
    for kind in kinds:
        observed = observed.reindexed(kind.extend(observed.index))
    _warn_if_slow(layout.schema, kinds)
    found = observed.rows.observations(model.weights)
    if isinstance(model.cv, Integral):
        rows = observed.rows.independent(found)
    else:  # the user's folds name the user's rows
        rows = replace(observed.rows, count=found.count)
    mean = rows.y[0] + np.average(rows.y - rows.y[0], weights=rows.count)
    exposure = 1.0 if rows.offset is None else np.average(np.exp(rows.offset), weights=rows.count)
    y_center = _y_center(model, loss, mean, exposure)
    counts = rows.task_counts()
    weighting = replace(
        Weighting.of(model.task_weight, counts), meaning=model.weights,
        unit=float(observed.rows.count[0] / found.count[0]), is_discrete=found.is_discrete,
    )  # fmt: skip
    cv = list(model.cv) if isinstance(model.cv, Iterator) else model.cv  # it may be read twice

    rarity = Rarity()
    if not kinds and model.kernel is None:
        rarity = Rarity.of(rows.X.shape[1], lambda: nonzero_shares(rows.X, rows.row_counts()))

    def mapped(kernel: Kernel | None) -> Mapped:
        return _map(model, rows, kernel, y_center, weighting, control.seed, rarity)

    @cache
    def folds_by_columns() -> Folds:
        return pose(mapped(None))[1].folds

    def pose(own: Mapped) -> tuple[Problem, Search]:
        problem = _problem(model, loss, own.data, observed.index, own.kernel_map)
        problem = replace(problem, is_sparse=rarity.is_sparse)
        if isinstance(cv, Integral):
            search = Search.dealt(own.data, int(cv), rows.n_classes == 2, control)
        else:
            search = Search(cache(partial(_given_folds, cv, X, y, own)), control)
        if problem.has_kernel and isinstance(cv, Integral):
            # A kernel's faint features are mostly rounding, which must not decide the folds.
            search = replace(search, make_folds=cache(lambda: folds_by_columns().on(own.data)))
        return problem, search

    kernel = None if model.kernel is None else as_kernel(model.kernel)
    if kernel is not None and kernel.gamma is None and formula_of(kernel).of_distances:
        few = clone(kernel).set_params(
            n_components=min(kernel.n_components or LANDMARKS, LANDMARKS)
        )
        if isinstance((first := mapped(few)).kernel_map, LandmarkMap):
            kernel.gamma = validate_bandwidth(
                first.kernel_map.kernel.gamma, *pose(first), kinds,
                lambda gamma: pose(mapped(clone(few).set_params(gamma=gamma)))[0],
            )  # fmt: skip
    own = mapped(kernel)
    layout = replace(layout, index=observed.index, task_rows=observed.task_rows)
    kept = None if kernel is None else own
    return Prepared(layout, own.kernel_map, own.scaling, weighting, counts, *pose(own), kept)


def _typo_rule(model: BaseEstimator, kinds: Sequence[Sharing]) -> str:
    """With every strength given, the stated objective is solved on all rows, with a warning."""
    if model.typos == "keep":
        return "keep"
    if len(kinds) != 1:
        return "auto"
    given = kinds[0].get_params(deep=False)
    strengths = [given[name] for name in ("alpha", "radius") if name in given]
    tunes = [
        model.fit_shared and model.shared_alpha is None,
        model.fit_intercept and model.intercept_alpha is None,
        strengths and all(strength is None for strength in strengths),
    ]
    return "auto" if any(tunes) else "warn"


def _map(
    model: BaseEstimator, rows: Rows, kernel: Kernel | None, y_center: float, weighting: Weighting,
    seed: int, rarity: Rarity,
) -> Mapped:  # fmt: skip
    encoded, kernel_map = rows.X, None
    if kernel is not None:
        kernel_map = learn_map(
            kernel, rows.X, rows.row_counts(), standardize=model.standardize,
            center=model.fit_intercept, seed=seed,
        )  # fmt: skip
        rows = replace(rows, X=kernel_map.transform(rows.X))
    scaling = Scaling.identity(rows.X.shape[1])
    if model.standardize:
        scaling = Scaling.standard(*moments(rows.X, rows.row_counts()), center=model.fit_intercept)
        scaling = rarity.muted(scaling) if kernel_map is None else kernel_map.scaling(scaling)
    rows = replace(rows, X=rarity.stored(rows.X, scaling))
    scaling = replace(scaling, y_center=y_center)
    return Mapped(encoded, kernel_map, rows, scaling, *build(rows, scaling, weighting))


def _given_folds(cv: object, X: UserTable, y: UserTable, own: Mapped) -> Folds:
    rows, n_rows = own.rows, own.rows.X.shape[0]
    source = np.arange(n_rows) if rows.source is None else rows.source
    task = np.zeros(n_rows, int)  # a row of no weight is in no fold, whatever its group
    task[source] = rows.task
    has_tasks = rows.n_tasks > 1 and np.array_equal(task[source], rows.task)
    pairs = split_rows(cv, X, y, task if has_tasks else None)
    return Folds.given(own.data, [[np.isin(source[own.order], x) for x in pair] for pair in pairs])


def _problem(
    model: BaseEstimator, loss: ConvexLoss, data: TaskData, index: TaskIndex,
    kernel_map: KernelMap | None,
) -> Problem:  # fmt: skip
    return Problem(
        data, loss, model.fit_shared, model.shared_alpha, model.fit_intercept,
        model.intercept_alpha, index, has_kernel=isinstance(kernel_map, LandmarkMap),
    )  # fmt: skip


def _warn_if_slow(schema: Schema, kinds: Sequence[Sharing]) -> None:
    """All kinds but the two baselines take time with the square of the features, or more."""
    sizes = {schema.name(j): len(levels) for j, levels in schema.categories.items()}
    is_ridge = kinds and all(isinstance(kind, Pooled | Independent) for kind in kinds)
    if sum(sizes.values()) > SLOW_LEVELS and not is_ridge:
        name = max(sizes, key=sizes.__getitem__)
        warnings.warn(
            f"This fit will be slow: the column {name!r} has {sizes[name]:,} levels, and every "
            f"task gets a weight for each. Use ManyfitRegressor or ManyfitClassifier, which take "
            "such a column as a factor, merge its rare levels, or give sharing=Pooled().",
            stacklevel=4,
        )


def _y_center(model: BaseEstimator, loss: ConvexLoss, mean: float, exposure: float) -> float:
    """From the means of y and the exposure. b0 is free, so this only gives solvers a good start."""
    if not model.fit_intercept or is_classifier(model):
        return 0.0
    return float(np.log((mean or 1e-6) / exposure) if isinstance(loss, LogLink) else mean)


def _check_distributable(model: BaseEstimator, kinds: Sequence[Sharing], loss: ConvexLoss) -> None:
    if not find_spec("distributed"):
        raise ImportError("Fitting a Dask frame needs the extra: pip install 'manyfit[dask]'.")
    refused = {
        f"loss={model.loss!r}": not loss.has_newton_solve,
        "task=None": model.task is None,
        "a kernel": model.kernel is not None,
        "a splitter as cv": not isinstance(model.cv, Integral),
    } | {f"{kind.label()} with these settings": not kind.runs_on_cluster for kind in kinds}
    for what, applies in refused.items():
        if applies:
            raise ValueError(
                f"A Dask frame cannot be fitted with {what}. On a cluster manyfit fits 'auto', "
                "TraceNorm(alpha), RandomEffects, Mean, JointSparse and the baselines, with the "
                "squared, logistic or Poisson loss, a task column and a number of folds. Use "
                "those, or pass X.compute()."
            )


def _on_cluster(
    model: BaseEstimator, kinds: Sequence[Sharing], loss: ConvexLoss, X: UserTable, y: UserTable,
    sample_weight: UserTable, control: Control,
) -> Prepared:  # fmt: skip
    from manyfit._estimators.cluster.frames import RemoteTable

    table = RemoteTable(
        X, y, sample_weight, model.task, model.missing == "impute", is_classifier(model),
        loss, getattr(model, "exposure", None),
    )  # fmt: skip
    survey = table.survey
    _warn_if_slow(survey.schema, kinds)
    warn_if_all_distinct(len(survey.index), int(survey.task_rows.sum()), model.task)
    counts, unit, is_discrete = table.count_observations(model.weights)
    mean, variance = table.moments()
    scaling = Scaling.identity(len(mean) - 2)
    rarity = Rarity() if kinds else Rarity.of(len(mean) - 2, table.nonzero_shares)
    if model.standardize:
        scaling = Scaling.standard(mean[:-2], variance[:-2], center=model.fit_intercept)
        scaling = rarity.muted(scaling)
    scaling = replace(scaling, y_center=_y_center(model, loss, *mean[-2:]))
    weighting = Weighting.of(model.task_weight, counts)
    weighting = replace(weighting, unit=unit, meaning=model.weights, is_discrete=is_discrete)
    data = table.build(scaling, weighting)
    n_classes = 0 if survey.classes is None else len(survey.classes)
    search = Search.dealt(data, int(model.cv), n_classes == 2, control)
    layout = Layout(survey.schema, survey.index, False, survey.classes, survey.task_rows)
    problem = replace(_problem(model, loss, data, survey.index, None), is_sparse=rarity.is_sparse)
    hashed = table.frame.hashed
    return Prepared(layout, None, scaling, weighting, counts, problem, search, hashed=hashed)
