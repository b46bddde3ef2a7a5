"""A guarantee on how far a linear model is from the best one of its size. Our derivation."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import row_norms

from manyfit._checks import check_number, check_share, draw_seed
from manyfit._estimators.linear import LinearEstimator
from manyfit._kernels.feature_map import LandmarkMap
from manyfit._typing import Array
from manyfit.bounds._certificate import Certificate
from manyfit.bounds._certify import INDEPENDENT, SAME_SOURCE, unwrap
from manyfit.bounds._complexity import Sizes, feature_sign_norms, squared_norm
from manyfit.bounds._record import ROUNDING
from manyfit.bounds._sample import check_coverable, read_range, read_sample, task_models
from manyfit.bounds._training import SIMULATION_SHARE
from manyfit.bounds._uniform import excess_risk_bound, round_up
from manyfit.sharing._trace_norm import TraceNorm


def certify_excess(
    model: Any, X: Any, y: Any, input_bound: float, delta: float = 0.05, y_range: Any = None,
    *, random_state: Any = 0,
) -> Certificate:  # fmt: skip
    """Bound, from its training rows, how far a linear model's risk is above the best in its ball.

    The risk is the mean over tasks of the model's own loss. The ball is ``|SW|_tr <= B sqrt(T)``
    in the units of X, with any intercepts as one more column of W. B is the model's `radius` in
    the problem of the papers, and otherwise its own norm, rounded up. The term "optimisation"
    comes from the solver's duality gap where that concerns this ball, and else from the gradient.

    Parameters
    ----------
    model : fitted `MultiTaskRegressor` or two-class `MultiTaskClassifier`, with no kernel
    X, y : as in `fit`
    input_bound : float
        No row of encoded features can be longer than this. It must be known in advance: the
        longest row so far will not do.
    delta, random_state
        As in `certify`.
    y_range : (float, float), optional
        The lowest and highest possible target; only the squared loss needs it.

    Examples
    --------
    >>> from manyfit import MultiTaskClassifier, datasets, sharing
    >>> X, y, _ = datasets.make_half_space_tasks(n_tasks=20, n_rows=500, n_features=5)
    >>> papers = dict(fit_shared=False, fit_intercept=False, standardize=False)
    >>> model = MultiTaskClassifier(0, sharing.TraceNorm(radius=1.0), **papers).fit(X, y)
    >>> certify_excess(model, X, y, input_bound=1.0).bound < 0.35
    True
    """
    check_number("input_bound", input_bound)
    check_share("delta", delta)
    rng = np.random.default_rng(draw_seed(random_state))
    given, (model, X) = model, unwrap(model, X, held_out=False)
    sample = read_sample(model, X, y)
    notes = sample.notes + check_coverable(model, X, sample)
    if isinstance(model._kernel_map, LandmarkMap):
        raise ValueError("There is no excess-risk bound for a kernel model; use certify instead.")
    sizes = Sizes(np.bincount(sample.rows.task))
    (features, target), (coef, intercept) = sample.by_task(), task_models(model, sample)
    _check_lengths(features, input_bound)
    assert sample.known is not None
    fitted = model._model.scores(features, np.repeat(sample.known, sizes.counts))[:, 0]
    length = input_bound
    if model.fit_intercept:
        features, coef = _with_ones(features), np.column_stack([coef, intercept])
        length = np.hypot(input_bound, 1.0)
    if sample.rows.n_classes:
        target = 2.0 * target - 1
    loss, norm = model._loss(), sizes.radius(coef)
    empirical = float(sizes.weight @ loss.value(target, fitted))

    plain = _solves_papers_problem(model, sizes)
    radius, cost = map(float, round_up(norm))
    fixed = plain and given is model and isinstance(model.sharing, TraceNorm)
    fixed = fixed and model.sharing.radius is not None and norm <= model.sharing.radius * (1 + 1e-9)
    if fixed:
        radius, cost = model.sharing.radius, 0.0
    # With no loss below 0, the empirical risk itself is a gap.
    slopes = sizes.sign_weight * loss.slope(target, fitted)
    steepest = np.sqrt(len(coef) * squared_norm(sizes.task_sums(slopes, features)))
    gaps = [empirical, sizes.weight @ (loss.slope(target, fitted) * fitted) + radius * steepest]
    if plain:
        gaps.append(_solver_gap(model, empirical, norm, radius))

    lipschitz = loss.largest_slope
    if lipschitz == np.inf:  # but inside the ball no prediction is far from its target
        furthest = length * radius * np.sqrt(len(coef)) / sizes.task_scale.min()
        lipschitz = furthest + np.abs(read_range(y_range, target)).max()
    signs = feature_sign_norms(features, sizes, rng).upper(SIMULATION_SHARE * delta)
    bound = excess_risk_bound(
        gap=max(min(gaps), 0.0), complexity=lipschitz * radius * np.sqrt(len(coef)) * signs,
        n_effective=len(target), log_choices=cost, loss_scale=lipschitz * radius * length,
        delta=(1 - SIMULATION_SHARE) * delta,
    )  # fmt: skip
    # No two models of the ball differ in risk by more than this.
    worst = float(2 * lipschitz * radius * length * np.sqrt(np.mean(sizes.task_scale**-2)))
    assumptions = [INDEPENDENT, SAME_SOURCE, f"no input is longer than {input_bound:g}"]
    assumptions += ["the radius was fixed before seeing the rows"] * fixed
    assumptions += ["every target lies in y_range"] * (loss.largest_slope == np.inf)
    ball = (
        f"The excess is over the best linear model in the trace-norm ball of radius {radius:.3g}."
    )
    return Certificate(
        bound=min(bound.value, worst), empirical=empirical, quantity=f"excess {loss.name} loss",
        terms=bound.terms, vacuous=bound.value >= worst, assumptions=tuple(assumptions),
        notes=(ball, *notes), delta=float(delta), held_out=False, method="rademacher",
        n_tasks=len(coef), n_rows=len(target),
    )  # fmt: skip


def _check_lengths(features: Any, input_bound: float) -> None:
    longest = row_norms(features).max() if features.shape[1] else 0.0
    if longest > input_bound * (1 + ROUNDING):
        raise ValueError(
            f"X has a row of length {longest:.6g}, above input_bound={input_bound:g}, so there is "
            "no bound. Give a length that no row can exceed, or divide each row by its own."
        )


def _with_ones(features: Any) -> Any:
    ones: Array = np.ones((features.shape[0], 1))
    if sparse.issparse(features):
        return sparse.hstack([features, ones], format="csr")
    return np.hstack([features, ones])


def _solves_papers_problem(model: LinearEstimator, sizes: Sizes) -> bool:
    """Whether the solver's weights, norm and units are those of the bound."""
    return (
        not (model.fit_shared or model.fit_intercept or model.standardize)
        and (model.task_weight == "equal" or np.ptp(sizes.counts) == 0)
        and len(model.blend_) == 1
        and isinstance(model.sharing_, TraceNorm)
        and not model.sharing_.refit
        and len(sizes.counts) == len(model.tasks_)
    )


def _solver_gap(model: LinearEstimator, empirical: float, norm: float, radius: float) -> float:
    """How far the solver's lower bound leaves the model above the least loss within `radius`."""
    kind = model.sharing_
    alpha = kind.alpha if kind.radius is None else 0.0
    same_rows = np.isclose(empirical + alpha * norm, model.objective_, rtol=1e-7, atol=0.0)
    if not (same_rows and np.isfinite(model.gap_)) or radius > (kind.radius or np.inf):
        return np.inf
    return float(empirical - model.objective_ * (1 - model.gap_) + alpha * radius)
