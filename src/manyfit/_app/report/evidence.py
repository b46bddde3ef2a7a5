"""Held-out errors of the model and its two baselines, and how sure their differences are."""

import warnings
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from scipy import sparse, stats
from sklearn.base import is_classifier
from sklearn.exceptions import ConvergenceWarning

from manyfit._app.report.rivals import MODEL, rivals
from manyfit._estimators.layout import Layout
from manyfit._progress import Report
from manyfit._rows.build import Rows
from manyfit._typing import Array
from manyfit.model_selection import TaskKFold
from manyfit.model_selection._compare import Validation, validate

N_FOLDS = 5
LEAST_HELD_OUT, LEAST_ROWS = 1000, 10
BUDGET = 7e7  # rows times squared width, over all folds: a few seconds
MANY_TASKS = 20  # with fewer, errors summed by task say too little about their own spread


@dataclass(frozen=True)
class Change:
    """The model's error relative to a baseline's, less 1, with a 95% interval."""

    value: float
    low: float
    high: float

    @property
    def is_gain(self) -> bool:
        return self.high < 0

    @property
    def is_loss(self) -> bool:
        return self.low > 0


@dataclass(frozen=True)
class Evidence:
    validation: Validation
    source: Array  # each held-out loss's row of X
    n_folds: int  # those that were run, of N_FOLDS
    n_short: int  # the fits that stopped before converging

    def change(self, baseline: str) -> Change:
        validation = self.validation
        groupings = [self.source]
        if np.count_nonzero(validation.task_sizes()) >= MANY_TASKS:
            groupings.append(validation.task)
        power = 0.5 if validation.metric == "rmse" else 1.0
        return paired_change(
            validation.losses[MODEL], validation.losses[baseline], groupings, power
        )


def paired_change(ours: Array, theirs: Array, groupings: list[Array], power: float) -> Change:
    """Compare the means of two losses on the same rows, each mean raised to `power`.

    The interval is Student's on the log of the ratio, by the delta method. Losses in one group
    may depend on each other; of the `groupings`, the one that gives the widest interval counts.
    """
    means = ours.mean(), theirs.mean()
    if min(means) == 0:  # no ratio to take the log of: a sign test says whether they differ
        value = 0.0 if max(means) == 0 else -1.0 if means[0] == 0 else np.inf
        is_sure = 0.5 ** len(np.unique(groupings[0][ours != theirs])) < 0.025
        return Change(value, value, value) if is_sure else Change(value, -1.0, np.inf)
    influence, width = (ours / means[0] - theirs / means[1]) / len(ours), 0.0
    for grouping in groupings:
        sums = np.bincount(np.unique(grouping, return_inverse=True)[1], influence)
        n = len(sums)
        spread = stats.t.ppf(0.975, n - 1) * np.sqrt(sums @ sums * n / (n - 1)) if n > 1 else np.inf
        width = max(width, spread)
    ends = np.log(means[0] / means[1]) + np.array([0.0, -width, width])
    return Change(*np.expm1(power * ends).tolist())


def read_rows(model: Any, X: Any, y: Any) -> tuple[Layout, Rows]:
    """The table as the comparison sees it."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the fit has given them already
        layout, observed = Layout.learn(
            X, y, None, task=getattr(model, "task", 0),
            impute=getattr(model, "missing", None) == "impute", classify=is_classifier(model),
        )  # fmt: skip
    return layout, observed.rows


def gather(model: Any, X: Any, y: Any, layout: Layout, rows: Rows, report: Report) -> Evidence:
    """Refit all three from scratch, tuning included, without each fold's rows."""
    n_rows = rows.X.shape[0]
    if n_rows < LEAST_ROWS:
        raise ValueError(f"It takes {LEAST_ROWS} rows or more, and there are {n_rows}.")
    models = rivals(model, layout.schema.n_columns)
    if len(layout.index) == 1:
        models = {MODEL: models[MODEL]}
    folds = TaskKFold(models[MODEL].task, N_FOLDS).split(X)
    splits = list(islice(folds, _folds_to_run(rows)))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        validation = validate(models, X, y, splits, report=report)
    if not all(np.isfinite(losses).all() for losses in validation.losses.values()):
        raise ValueError("Some held-out predictions were not finite.")
    source = np.arange(n_rows) if rows.source is None else rows.source
    source = source[np.isin(source, np.concatenate([test for _, test in splits]))]
    n_short = sum(issubclass(warning.category, ConvergenceWarning) for warning in caught)
    return Evidence(validation, source, len(splits), n_short)


def _folds_to_run(rows: Rows) -> int:
    """All while that is cheap; else as few as hold out enough rows. It never reads the clock."""
    n_rows, width = rows.X.shape
    width = rows.X.nnz / n_rows if sparse.issparse(rows.X) else width
    cost = len(rows.y) * (width + 20) ** 2 * (3 * rows.n_groups if rows.n_classes else 1)
    needed = np.ceil(LEAST_HELD_OUT * N_FOLDS / len(rows.y))
    return int(min(max(BUDGET // cost, needed), N_FOLDS))
