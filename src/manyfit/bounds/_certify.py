"""A guarantee on a fitted model's error."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from manyfit._checks import Message, Option, check_flag, check_share, draw_seed
from manyfit._estimators.fitted_rows import fitted_rows
from manyfit._estimators.linear.certified import predictor_with_rule
from manyfit._table.targets import class_positions
from manyfit._typing import Ints, UserTable
from manyfit.bounds._certificate import INDEPENDENT, SAME_SOURCE, Certificate, error_certificate
from manyfit.bounds._held_out import merged, numbered, weighted_bound
from manyfit.bounds._linear import LinearFit
from manyfit.bounds._overlap import overlaps
from manyfit.bounds._record import Seed
from manyfit.bounds._sample import Sample, constant_loss, read_range, read_sample, unit_losses
from manyfit.bounds._training import training_terms
from manyfit.bounds._wrappers import unwrap

GROUPED = (
    "rows of different groups are independent",
    "a group's size is fixed in advance, or says nothing of its loss; otherwise rare large groups "
    "that these rows lack can break the bound",
)
FRESH = "these rows played no part in fitting or choosing the model"
UNPREPARED = "nothing was learned from these rows in preparing X and y"
MISTAKEN = "These rows include training rows, so they are not taken as held out."


def certify(
    model: BaseEstimator, X: UserTable, y: UserTable, held_out: bool = True, delta: float = 0.05,
    y_range: Sequence[float] | None = None, *, groups: ArrayLike | None = None,
    random_state: Seed = 0,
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
        two-class `MultiTaskClassifier`, however it was tuned; `fit_certified` says more from them.
        Rows among which the model recognises training rows are never taken as held out.
    delta : float, default=0.05
        The probability that the bound fails. To pick among k models by their held-out bounds,
        divide it by k.
    y_range : (float, float), optional
        For a regression: the lowest and highest possible target, known in advance.
    groups : array-like of shape (n_rows,), optional
        For held-out rows that depend on each other: rows with the same label count as one. A
        group's size must say nothing of its loss. A wide `y` whose tasks share rows needs groups;
        ``range(len(X))`` says that its rows are independent.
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
    found = unwrap(model, X)
    predictor = predictor_with_rule(found.estimator, "ignore")  # the certificate says so itself
    predicted = predictor.predict(found.X)
    sample = read_sample(predictor, found.X, y, found.estimator.unseen)
    limits = read_range(y_range, sample.y if predictor.classes is None else None)
    if predictor.is_wide:
        assert sample.known is not None
        predicted = predicted[sample.source, sample.known[sample.task]]
    if predictor.classes is not None:
        predicted = class_positions(predictor.classes, predicted)
    losses = unit_losses(predicted, sample.y, limits)
    known = fitted_rows(found.estimator) if held_out else []
    mistaken = (MISTAKEN,) * any(overlaps(rows, sample.hashes) for rows in known)
    if held_out and not mistaken:
        bound = weighted_bound(*merged(losses, sample.weight, _groups(groups, sample)), delta)
        terms, method, notes = bound.terms, bound.details["method"], sample.notes
        assumptions = (*((INDEPENDENT,) if groups is None else GROUPED), SAME_SOURCE, FRESH)
    else:
        try:
            found.check_untransformed()
            fit = LinearFit.of(predictor, sample, groups is not None)
            empirical = float(sample.weight @ losses)
            terms = training_terms(fit, empirical, limits, delta / found.n_kernels, rng)
        except ValueError as refusal:
            raise ValueError(" ".join([*mistaken, str(refusal)])) from None
        method, notes = "rademacher", mistaken + fit.notes
        assumptions = (INDEPENDENT, SAME_SOURCE, found.kernel_assumption, UNPREPARED)
    return error_certificate(
        terms, constant_loss(sample.y, sample.weight, limits), limits, assumptions=assumptions,
        notes=notes, delta=delta, held_out=method != "rademacher", method=method,
        n_tasks=None if sample.known is None else len(sample.known), n_rows=sample.table.n_rows,
    )  # fmt: skip


def _groups(groups: ArrayLike | None, sample: Sample) -> Ints:
    if groups is not None:
        return numbered("groups", groups, sample.table.n_rows)[sample.source]
    if sample.shares_rows:
        raise ValueError(
            Message(
                "There is no bound as it stands: the tasks of a wide y share rows, so their losses "
                "are not independent. If the rows are independent of each other, give ",
                Option("groups", range(sample.table.n_rows)),
                " to count each once.",
            )
        )
    return sample.source
