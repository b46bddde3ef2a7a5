"""A certificate from the training rows of any estimator, by progressive validation."""

import warnings
from collections.abc import Sequence

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.pipeline import Pipeline

from manyfit._checks import check_share, draw_seed
from manyfit._estimators.base import SavedEstimator
from manyfit._estimators.fitted_rows import remember_rows, take_rows
from manyfit._estimators.linear.certified import (
    CertifiedClassifier,
    CertifiedRegressor,
    ForeignPredictor,
    predictor_with_rule,
)
from manyfit._predictors import Predictor
from manyfit._table.cells import is_empty
from manyfit._table.table import Table, as_table
from manyfit._table.targets import numeric_target, read_target
from manyfit._table.task_index import UnseenWarning
from manyfit._typing import Ints, UserTable
from manyfit.bounds._certificate import INDEPENDENT, SAME_SOURCE, Certificate, error_certificate
from manyfit.bounds._held_out import merged, weighted_bound
from manyfit.bounds._record import Seed
from manyfit.bounds._sample import (
    column_tasks,
    common_design,
    constant_loss,
    find_tasks,
    in_time,
    read_range,
    restriction,
    task_weights,
    unit_losses,
)

# The chunks to which a task's rows are dealt in turn. Every task has a row in the first, and a
# small one is scored by the fits that have the most rows.
TURNS = np.array([0, 4, 3, 2, 1])


def fit_certified(
    estimator: BaseEstimator, X: UserTable, y: UserTable, delta: float = 0.05,
    y_range: Sequence[float] | None = None, *, random_state: Seed = 0,
) -> tuple[CertifiedRegressor | CertifiedClassifier, Certificate]:  # fmt: skip
    """Fit a model and bound its error on new rows, with no rows set aside.

    Each task's rows are dealt at random into five chunks. The estimator is fitted, tuning and all,
    on the first one, two, three and four of them, and each fit is scored on the next chunk. The
    bound covers the mixture of those fits that is returned. It does not cover a fit on all rows.

    Parameters
    ----------
    estimator : regressor or classifier
        Any of this library or of scikit-learn's kind; it is cloned. A pipeline's error is averaged
        over tasks if its last step names task columns that X has, and else over rows.
    X, y : as in `fit`
    delta, y_range
        As in `certify`.
    random_state : int, RandomState or None, default=0
        Seeds the chunks. Keeping the best of several seeds voids the bound.

    Returns
    -------
    model : CertifiedRegressor or CertifiedClassifier
        It can be saved if the estimator, or the one inside a search, can.
    certificate : Certificate

    Examples
    --------
    >>> from manyfit import MultiTaskClassifier, datasets, sharing
    >>> X, y, _ = datasets.make_half_space_tasks(n_tasks=20, n_rows=200, n_features=5)
    >>> model, certificate = fit_certified(MultiTaskClassifier(0, sharing.Mean()), X, y)
    >>> certificate.bound < 0.1
    True
    """
    check_share("delta", delta)
    deal_seed, draw = np.random.SeedSequence(draw_seed(random_state)).generate_state(2).tolist()
    table, classify = as_table(X), is_classifier(estimator)
    inner, is_piped = _innermost(estimator)
    columns = _task_columns(inner, table, is_piped)
    has_tasks = hasattr(inner, "task") or not isinstance(inner, SavedEstimator)  # else cells
    may_be_wide = isinstance(inner, SavedEstimator) and has_tasks and not (columns or is_piped)
    target, names = read_target(y, table.n_rows, wide=may_be_wide)
    index, task = find_tasks(table, columns)
    chunk, source = _deal(task, deal_seed), np.arange(table.n_rows)
    notes = common_design(table, [j for j in range(table.n_columns) if j not in columns], task)
    truth = target
    if target.ndim == 2:
        source, task = np.nonzero(~is_empty(target))
        index = column_tasks(names or range(target.shape[1]))
        truth = target[source, task]
    truth = truth if classify else numeric_target(truth)
    limits = read_range(y_range, None if classify else truth)
    scored = chunk[source] > 0
    if not scored.any():
        raise ValueError("There is no bound: every task has one row, so none is left to score.")
    source, task, truth = source[scored], task[scored], truth[scored]

    members: list[SavedEstimator | Predictor] = []
    losses, (stages, stage) = np.empty(len(task)), np.unique(chunk[source], return_inverse=True)
    for number in stages:
        fitted = _fit(estimator, X, y, np.flatnonzero(chunk < number), number == stages[-1])
        if not isinstance(fitted, SavedEstimator):
            fitted = ForeignPredictor.of(fitted, table, columns, index)
        members.append(fitted)
        cells = chunk[source] == number
        rows, place = np.unique(source[cells], return_inverse=True)
        with warnings.catch_warnings(action="ignore", category=UnseenWarning):
            predicted = predictor_with_rule(fitted, "ignore").predict(take_rows(X, rows))
        predicted = predicted[place, task[cells]] if target.ndim == 2 else predicted
        losses[cells] = unit_losses(predicted, truth[cells], limits)

    counts = np.zeros((len(index), len(members)))
    np.add.at(counts, (task, stage), 1)
    covered = counts.any(axis=1)
    counts[~covered, -1] = 1
    model = (CertifiedClassifier if classify else CertifiedRegressor)(
        getattr(inner, "unseen", "warn")
    )
    model.hold(members, counts / counts.sum(axis=1, keepdims=True), index, columns, limits, draw)
    weight = task_weights(task)
    bound = weighted_bound(*merged(losses, weight, source), delta, ["log"])
    mixing = "one of them at random, and the claim is a mean over that draw too"
    notes = [
        f"Those rows were scored by {len(members)} fit(s) that had not seen them. The model takes "
        f"{mixing if classify else 'their mean'}. The claim does not cover a fit on all rows.",
        *restriction(int(covered.sum()), index.labels[~covered]),
        *in_time([] if getattr(inner, "time", None) is None else [inner.time]),
        *notes,
    ]
    if is_piped and not columns:
        notes.append("The claim is a mean over rows, since the task is not a named column of X.")
    chosen = "the estimator was chosen, and X and y were prepared, without learning from these rows"
    return remember_rows(model, X, y), error_certificate(
        bound.terms, constant_loss(truth, weight, limits), limits,
        assumptions=(INDEPENDENT, SAME_SOURCE, chosen), notes=notes, delta=delta, held_out=False,
        method="log", n_tasks=int(covered.sum()) if has_tasks else None,
        n_rows=len(np.unique(source)),
    )  # fmt: skip


def _innermost(estimator: BaseEstimator) -> tuple[BaseEstimator, bool]:
    """What unfitted searches and pipelines end in, and whether there is a pipeline."""
    if isinstance(estimator, Pipeline):
        return _innermost(estimator[-1])[0], True
    inner = getattr(estimator, "estimator", None)
    return (estimator, False) if inner is None else _innermost(inner)


def _task_columns(inner: BaseEstimator, table: Table, is_piped: bool) -> list[int]:
    task = getattr(inner, "task", None) if isinstance(inner, SavedEstimator) else None
    if task is None or not is_piped:
        return table.locate_all(task)
    # A ColumnTransformer puts the name of its step before that of a column.
    names = [key.rpartition("__")[2] if isinstance(key, str) else None for key in np.ravel(task)]
    return table.locate_all(names) if set(names) <= set(table.names or ()) else []


def _deal(task: Ints, seed: int) -> Ints:
    """Each row's chunk, which must not depend on what the row holds."""
    order = np.lexsort((np.random.default_rng(seed).random(len(task)), task))
    chunk = np.empty(len(task), int)
    chunk[order] = TURNS[(np.arange(len(task)) - np.searchsorted(task[order], task[order])) % 5]
    return chunk


def _fit(
    estimator: BaseEstimator, X: UserTable, y: UserTable, rows: Ints, is_last: bool
) -> BaseEstimator:
    """The last fit gives the warnings; the others would repeat them, or mislead with few rows."""
    model = clone(estimator)
    rules = [name for name in model.get_params() if name.rpartition("__")[2] == "unseen"]
    model.set_params(**dict.fromkeys(rules, "ignore"))
    with warnings.catch_warnings(action=None if is_last else "ignore"):
        try:
            model.fit(take_rows(X, rows), take_rows(y, rows))
        except ValueError as error:
            raise ValueError(
                f"A fit on {len(rows):,} of the rows failed; any row number counts those alone. "
                f"{error}"
            ) from error
    return getattr(model, "best_estimator_", model)
