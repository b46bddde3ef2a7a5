"""A guarantee on how far a linear model is from the best one of its size. Our derivation."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import row_norms

from manyfit._checks import check_number, check_share, draw_seed
from manyfit._estimators.linear import LinearEstimator
from manyfit._kernels.feature_map import LandmarkMap
from manyfit._likelihoods import ConvexLoss
from manyfit._typing import Array
from manyfit.bounds._certificate import Certificate
from manyfit.bounds._certify import IN_RANGE, INDEPENDENT, SAME_SOURCE, unwrap
from manyfit.bounds._complexity import Sizes, feature_sign_norms, squared_norm
from manyfit.bounds._record import ROUNDING
from manyfit.bounds._sample import (
    Sample,
    check_coverable,
    read_range,
    read_sample,
    task_models,
    task_scores,
)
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
    fit = _Fit.of(model, sample, input_bound)
    in_advance = given is model and _has_own_radius(model, fit)
    radius, cost = (model.sharing.radius, 0.0) if in_advance else map(float, round_up(fit.norm))
    lipschitz, root_tasks = fit.lipschitz(radius, y_range), np.sqrt(len(fit.coef))
    signs = feature_sign_norms(fit.features, fit.sizes, rng).upper(SIMULATION_SHARE * delta)
    # With no loss below 0, the empirical risk itself is a gap.
    gap = min(fit.empirical, fit.gradient_gap(radius), _solver_gap(model, fit, radius))
    scale = lipschitz * radius * fit.length
    bound = excess_risk_bound(
        gap=max(gap, 0.0), complexity=lipschitz * radius * root_tasks * signs, log_choices=cost,
        n_effective=len(fit.target), loss_scale=scale, delta=(1 - SIMULATION_SHARE) * delta,
    )  # fmt: skip
    worst = float(2 * scale)  # no two models of the ball differ in risk by more
    assumptions = [INDEPENDENT, SAME_SOURCE, f"no input is longer than {input_bound:g}"]
    if in_advance:
        assumptions.append("the radius was fixed before seeing the rows")
    if fit.loss.largest_gradient == np.inf:
        assumptions.append(IN_RANGE)
    ball = (
        f"The excess is over the best linear model in the trace-norm ball of radius {radius:.3g}."
    )
    return Certificate(
        bound=min(bound.value, worst), empirical=fit.empirical, terms=bound.terms,
        quantity=f"excess {fit.loss.name} loss", vacuous=bound.value >= worst,
        assumptions=tuple(assumptions), notes=(ball, *notes), delta=float(delta), held_out=False,
        method="rademacher", n_tasks=len(fit.coef), n_rows=len(fit.target),
    )  # fmt: skip


@dataclass(frozen=True)
class _Fit:
    """A model on rows sorted by task, with any intercepts as the weights of a constant feature."""

    features: Any
    target: Array
    fitted: Array
    coef: Array
    sizes: Sizes
    loss: ConvexLoss
    length: float  # that no row of features can exceed

    @classmethod
    def of(cls, model: LinearEstimator, sample: Sample, input_bound: float) -> "_Fit":
        (features, target), (coef, intercept) = sample.by_task, task_models(model, sample)
        _check_lengths(features, input_bound)
        if model.fit_intercept:
            features, coef = _with_ones(features), np.column_stack([coef, intercept])
        return cls(
            features, 2.0 * target - 1 if sample.rows.n_classes else target,
            task_scores(model, sample), coef, Sizes(np.bincount(sample.rows.task)), model._loss(),
            float(np.hypot(input_bound, float(model.fit_intercept))),
        )  # fmt: skip

    @cached_property
    def norm(self) -> float:
        return self.sizes.radius(self.coef)

    @cached_property
    def empirical(self) -> float:
        return float(self.sizes.weight @ self.loss.value(self.target, self.fitted))

    def lipschitz(self, radius: float, y_range: Any) -> float:
        """The squared loss has no such constant, except on the predictions of the ball."""
        if self.loss.largest_gradient < np.inf:
            return self.loss.largest_gradient
        furthest = self.length * radius * np.sqrt(len(self.coef)) / self.sizes.task_scale.min()
        return float(furthest + np.abs(read_range(y_range, self.target)).max())

    def gradient_gap(self, radius: float) -> float:
        """How far the loss's tangent plane falls inside the ball."""
        sizes, slopes = self.sizes, self.loss.gradient(self.target, self.fitted)
        gradient = sizes.task_sums(sizes.sign_weight * slopes, self.features)
        steepest = np.sqrt(len(self.coef) * squared_norm(gradient))
        return float(sizes.weight @ (slopes * self.fitted) + radius * steepest)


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
    return bool(
        not (model.fit_shared or model.fit_intercept or model.standardize)
        and (model.task_weight == "equal" or np.ptp(sizes.counts) == 0)
        and len(model.blend_) == 1
        and isinstance(model.sharing_, TraceNorm)
        and not model.sharing_.refit
        and len(sizes.counts) == len(model.tasks_)
    )


def _has_own_radius(model: LinearEstimator, fit: _Fit) -> bool:
    radius = model.sharing.radius if isinstance(model.sharing, TraceNorm) else None
    inside = radius is not None and fit.norm <= radius * (1 + 1e-9)
    return inside and _solves_papers_problem(model, fit.sizes)


def _solver_gap(model: LinearEstimator, fit: _Fit, radius: float) -> float:
    """How far the solver's lower bound leaves the model above the least loss within `radius`."""
    kind = model.sharing_
    if not _solves_papers_problem(model, fit.sizes) or radius > (kind.radius or np.inf):
        return np.inf
    alpha = kind.alpha if kind.radius is None else 0.0
    same_rows = np.isclose(fit.empirical + alpha * fit.norm, model.objective_, rtol=1e-7, atol=0.0)
    if not (same_rows and np.isfinite(model.gap_)):
        return np.inf
    return float(fit.empirical - model.objective_ * (1 - model.gap_) + alpha * radius)
