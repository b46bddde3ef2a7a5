"""A guarantee on a fitted model's error."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from manyfit._checks import check_flag, check_share, draw_seed
from manyfit._estimators.base import SavedEstimator
from manyfit._inputs.table import as_table
from manyfit._typing import Array
from manyfit.bounds._certificate import ERROR, SQUARED_ERROR, Certificate
from manyfit.bounds._held_out import held_out_bound, numbered
from manyfit.bounds._sample import (
    Sample,
    are_training_rows,
    check_coverable,
    predictions,
    read_range,
    read_sample,
)
from manyfit.bounds._training import training_terms

INDEPENDENT = "the rows are independent: no time series, repeated subjects or copies"
IN_RANGE = "every target lies in y_range, which was fixed before seeing the rows"
SAME_SOURCE = "new rows come from the same tasks, and from the same distribution as these"


def certify(
    model: Any, X: Any, y: Any, held_out: bool = True, delta: float = 0.05, y_range: Any = None,
    *, groups: Any = None, random_state: Any = 0,
) -> Certificate:  # fmt: skip
    """Bound a fitted model's error on new rows, averaged over tasks.

    The error is the share of wrong classes, or the squared error of predictions that are clipped
    to `y_range`. Every task with rows in X counts alike, and every row of a task counts once,
    whatever weights `fit` used. For the completion estimators the average is over cells.

    Parameters
    ----------
    model : fitted estimator of this library
        Also inside a scikit-learn search or, with held-out rows, at the end of a pipeline.
    X, y : as in `fit`
    held_out : bool, default=True
        Whether these rows played no part in fitting or choosing the model. That gives much the
        tighter bound. If false, they may be the training rows of a `MultiTaskRegressor` or a
        two-class `MultiTaskClassifier`, however it was tuned.
    delta : float, default=0.05
        The probability that the bound fails. To pick among k models by their held-out bounds,
        divide it by k.
    y_range : (float, float), optional
        For a regression: the lowest and highest possible target, known in advance.
    groups : array-like of shape (n_rows,), optional
        For held-out rows that depend on each other: rows with the same label count as one. A wide
        `y` whose tasks share rows needs it; ``range(len(X))`` says that its rows are independent.
    random_state : int, RandomState or None, default=0
        Seeds the signs drawn for a bound from training rows. Keeping the best of several seeds
        voids the bound.

    Returns
    -------
    Certificate

    Raises
    ------
    ValueError
        With the reason, where no bound can be given.

    Examples
    --------
    >>> from manyfit import MultiTaskClassifier, datasets, sharing
    >>> X, y, _ = datasets.make_half_space_tasks(n_tasks=20, n_rows=200, n_features=5)
    >>> model = MultiTaskClassifier(0, sharing.Mean()).fit(X[::2], y[::2])
    >>> certify(model, X[1::2], y[1::2]).bound < 0.1
    True
    """
    check_flag("held_out", held_out)
    check_share("delta", delta)
    rng = np.random.default_rng(draw_seed(random_state))
    model, X = unwrap(model, X, held_out)
    sample = read_sample(model, X, y)
    losses, limits = _losses(model, X, sample, y_range)
    mistaken = held_out and are_training_rows(model, sample)
    if mistaken:
        note = "These rows have the size and means of the training rows, so they are taken as such."
        sample, held_out = replace(sample, notes=(note, *sample.notes)), False
    empirical = float(np.mean(np.bincount(sample.rows.task, losses) / sample.rows.task_counts()))
    if held_out:
        bound = held_out_bound(
            losses, sample.rows.task, groups=_groups(groups, X, sample), delta=delta
        )
        terms, method, notes = bound.terms, bound.details["method"], sample.notes
    else:
        try:
            notes = sample.notes + check_coverable(model, X, sample, groups)
            terms = training_terms(model, sample, empirical, limits, delta, rng)
        except ValueError as refusal:
            if mistaken:
                raise ValueError(f"{sample.notes[0]} {refusal}") from None
            raise
        method = "rademacher"
    unit = 1.0 if limits is None else (limits[1] - limits[0]) ** 2
    value = float(sum(terms.values()))
    return Certificate(
        bound=unit * min(value, 1.0),
        empirical=unit * empirical,
        quantity=ERROR if limits is None else SQUARED_ERROR,
        terms={name: unit * float(term) for name, term in terms.items()},
        vacuous=value >= 1,
        assumptions=_assumptions(model, held_out, limits is not None, groups is not None),
        notes=notes,
        delta=float(delta),
        held_out=bool(held_out),
        method=method,
        n_tasks=None if sample.known is None else len(sample.known),
        n_rows=as_table(X).n_rows,
        y_range=limits,
    )


def unwrap(model: Any, X: Any, held_out: bool) -> tuple[Any, Any]:
    """The estimator inside searches and pipelines, and the X that reaches it."""
    if hasattr(model, "best_estimator_"):
        return unwrap(model.best_estimator_, X, held_out)
    if isinstance(model, Pipeline):
        if len(model) > 1 and not held_out:
            raise ValueError(
                "There is no bound from the training rows: a pipeline's earlier steps may have "
                "learned from them. Use held-out rows or, if those steps learn nothing, give the "
                "last step and the transformed X."
            )
        return unwrap(model[-1], model[:-1].transform(X) if len(model) > 1 else X, held_out)
    if not isinstance(model, SavedEstimator):
        raise ValueError(
            f"model is a {type(model).__name__}; give a fitted manyfit estimator. For any other "
            "model, give its losses to bounds.held_out_bound."
        )
    check_is_fitted(model)
    return model, X


def _losses(
    model: Any, X: Any, sample: Sample, y_range: Any
) -> tuple[Array, tuple[float, float] | None]:
    """Each row's loss from 0 to 1, and a regression's range."""
    if sample.rows.n_classes:
        if y_range is not None:
            raise ValueError(f"y_range={y_range!r} is for regression; leave it out for classes.")
        return (predictions(model, X, sample) != sample.rows.y).astype(float), None
    low, high = read_range(y_range, sample.rows.y)
    errors = predictions(model, X, sample).clip(low, high) - sample.rows.y
    return np.minimum((errors / (high - low)) ** 2, 1.0), (low, high)


def _groups(groups: Any, X: Any, sample: Sample) -> Array | None:
    if groups is None:
        if sample.shares_rows:
            raise ValueError(
                "There is no bound as it stands: the tasks of a wide y share rows, so their losses "
                "are not independent. If the rows are independent of each other, give "
                "groups=range(len(X)) to count each once."
            )
        return None
    codes = numbered("groups", groups, as_table(X).n_rows)
    return codes if sample.rows.source is None else codes[sample.rows.source]


def _assumptions(model: Any, held_out: bool, regression: bool, grouped: bool) -> tuple[str, ...]:
    lines = ["rows of different groups are independent" if grouped else INDEPENDENT, SAME_SOURCE]
    if held_out:
        lines.append("these rows played no part in fitting or choosing the model")
    elif model.kernel is not None:
        lines.append(
            "the kind of kernel, its degree and coef0, and the levels of any categorical column "
            "were settled before seeing the rows"
        )
    if not held_out:
        lines.append("nothing was learned from these rows in preparing X and y")
    if regression:
        lines.append(IN_RANGE)
    return tuple(lines)
