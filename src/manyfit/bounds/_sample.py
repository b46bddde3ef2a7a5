"""The rows that a certificate rests on, and what they show about its assumptions."""

import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from manyfit._checks import preview
from manyfit._estimators.layout import Layout
from manyfit._estimators.linear import LinearEstimator
from manyfit._inputs.table import as_table, is_empty
from manyfit._inputs.targets import numeric_target, read_target
from manyfit._rows.build import Rows
from manyfit._typing import Array


@dataclass(frozen=True)
class Sample:
    """Labelled rows, in the user's order, with tasks numbered among themselves."""

    rows: Rows  # a class is its position among the model's, or beyond them if it is new
    known: Array | None  # each task's number in the model, or -1; None for completion
    notes: tuple[str, ...] = ()

    @property
    def shares_rows(self) -> bool:
        """Whether some row of X serves several tasks."""
        return self.rows.source is not None and bool(np.bincount(self.rows.source).max() > 1)

    @cached_property
    def by_task(self) -> tuple[Any, Array]:
        """The encoded features and the targets, sorted by task."""
        order = np.argsort(self.rows.task, kind="stable")
        source = order if self.rows.source is None else self.rows.source[order]
        return self.rows.X[source].astype(float, copy=False), self.rows.y[order]


def read_sample(model: Any, X: Any, y: Any) -> Sample:
    if not hasattr(model, "_layout"):
        target = numeric_target(read_target(y, as_table(X).n_rows, wide=False)[0])
        return Sample(Rows(None, np.zeros(len(target), int), 1, target, np.ones(len(target))), None)
    layout, notes = _with_new_classes(model._layout, X, y)
    observed = layout.observe(X, y, None, type(model).__name__)
    known = layout.index.lookup(observed.index.columns())
    if (known < 0).any():
        new = preview(observed.index.labels[known < 0])
        if layout.wide or model.unseen == "error":
            raise ValueError(f"The model has not seen the task(s) {new}; drop them or call adapt.")
        notes.append(f"Tasks that fit did not see are included, with the shared model: {new}.")
    absent = np.delete(layout.index.labels, known[known >= 0])
    if len(absent):
        notes.append(
            f"The claim is restricted to the {len(known):,} task(s) with rows here. It says "
            f"nothing of the model's {len(absent):,} task(s) with no rows: {preview(absent)}."
        )
    if _same_inputs_for_all(observed.rows):
        notes.append(
            "Every task has the same inputs, so the claim is restricted to new outcomes at those "
            "inputs. It fails if the tasks' outcomes at one input depend on each other."
        )
    return Sample(observed.rows, known, tuple(notes))


def _with_new_classes(layout: Layout, X: Any, y: Any) -> tuple[Layout, list[str]]:
    """A rare class may turn up only in held-out rows. No known label at all is a mistake."""
    if layout.classes is None:
        return layout, []
    target = read_target(y, as_table(X).n_rows, layout.wide)[0]
    labels, classes = dict.fromkeys(target[~is_empty(target)].tolist()), layout.classes.tolist()
    new = [label for label in labels if label not in classes]
    if len(new) in (0, len(labels)) or layout.classes.dtype.kind in "Mm":
        return layout, []
    note = f"Rows of classes that fit did not see count as errors: {preview(new)}."
    return replace(layout, classes=np.array(classes + new, object)), [note]


def _same_inputs_for_all(rows: Rows) -> bool:
    counts = np.bincount(rows.task)
    if rows.source is not None or len(counts) < 2 or np.ptp(counts) or not rows.X.shape[1]:
        return False
    keys = rows.X @ np.random.default_rng(0).normal(size=rows.X.shape[1])
    table = keys[np.lexsort((keys, rows.task))].reshape(len(counts), -1)
    return bool(np.ptp(table, axis=0).max() < 1e-12 * np.ptp(table))


def predictions(model: Any, X: Any, sample: Sample) -> Array:
    """One for each of the sample's rows; a class is its position among the model's."""
    if model.unseen == "warn":  # the certificate says so itself
        model = copy.copy(model)
        model.unseen = "ignore"
    predicted, rows = np.asarray(model.predict(X)), sample.rows
    if predicted.ndim == 2:
        assert sample.known is not None
        predicted = predicted[rows.source, sample.known[rows.task]]
    if not np.all(predicted == predicted):
        raise ValueError("The model predicts NaN for some of these rows; look for extreme values.")
    return np.searchsorted(model.classes_, predicted) if rows.n_classes else predicted


def are_training_rows(model: Any, sample: Sample) -> bool:
    """Whether the count and the means that the model kept give these rows away. It can miss."""
    rows = sample.rows
    if not isinstance(model, LinearEstimator) or model._model.weighting.total_weight != len(rows.y):
        return False
    scaling, X = model._model.scaling, sample.by_task[0]
    if rows.n_classes:
        # The halves of a designed experiment have equal means too, but few distinct values.
        largest = X.max(axis=1).toarray() if sparse.issparse(X) else X.sum(axis=1)
        if not scaling.center.any() or 2 * len(np.unique(largest)) <= len(rows.y):
            return False
    elif not scaling.y_center or not _is_mean(scaling.y_center, rows.y):
        return False
    return not scaling.center.any() or _is_mean(scaling.center, model._features(X))


def _is_mean(center: Any, values: Any) -> bool:
    return bool(np.all(abs(values.mean(axis=0) - center) <= 1e-10 * abs(values).mean(axis=0)))


def read_range(y_range: Any, y: Array) -> tuple[float, float]:
    if y_range is None:
        raise ValueError(
            "There is no bound for a regression without y_range, since one extreme target can make "
            "the error as large as it likes. Give y_range=(lowest, highest) possible target, as "
            "known in advance and not read off the data."
        )
    try:
        low, high = map(float, y_range)
    except (TypeError, ValueError):
        low = high = np.nan
    if not -np.inf < low < high < np.inf:
        raise ValueError(f"y_range={y_range!r} is not valid; give two finite numbers, low < high.")
    if y.min() < low or y.max() > high:
        raise ValueError(
            f"y runs from {y.min():g} to {y.max():g}, outside y_range=({low:g}, {high:g}), so "
            "there is no bound. Give a range that holds every possible target."
        )
    return low, high


def check_coverable(model: Any, X: Any, sample: Sample, groups: Any = None) -> tuple[str, ...]:
    """Refuse what no bound from training rows covers, and return any further restriction."""
    reason = None
    schema = model._layout.schema if isinstance(model, LinearEstimator) else None
    if schema is None:
        reason = f"it covers linear and kernel models, not {type(model).__name__}"
    elif sample.rows.n_classes > 2:
        reason = f"its margin is defined for two classes, and there are {sample.rows.n_classes}"
    elif sample.shares_rows:
        reason = "the tasks of a wide y share rows, so their losses are not independent"
    elif groups is not None:
        reason = "it needs independent rows, and groups says that they are not"
    elif schema.fill is not None:
        table = as_table(X)
        places = schema.align(table, type(model).__name__)
        numbers = table.numbers([places[j] for j in schema.numeric_columns])
        if not np.isnan(numbers.sum()):
            return ("The claim is restricted to rows with no empty numeric cell, like these.",)
        reason = "empty cells were filled with means of those same rows, which ties them together"
    if reason is not None:
        raise ValueError(
            f"There is no bound from the training rows: {reason}. Use held-out rows instead."
        )
    return ()


def task_models(model: LinearEstimator, sample: Sample) -> tuple[Array, Array]:
    """The weights and intercept of each of the sample's tasks, in the user's units."""
    assert sample.known is not None
    fitted = model._model
    fallback = fitted.scaling.restore_models(fitted.fallback)
    coef = np.vstack([fitted.coef, fallback[:, :-1]])  # -1 picks the fallback
    return coef[sample.known], np.append(fitted.intercept, fallback[:, -1])[sample.known]


def task_scores(model: LinearEstimator, sample: Sample) -> Array:
    """The raw predictions, sorted by task."""
    assert sample.known is not None
    features = model._features(sample.by_task[0])
    return model._model.scores(features, sample.known[np.sort(sample.rows.task)])[:, 0]
