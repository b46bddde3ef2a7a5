"""A guarantee on how far a linear model is from the best one of its size. Our derivation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from manyfit._checks import check_number, check_share, draw_seed
from manyfit._model.likelihoods import ConvexLoss
from manyfit._model.matrices import Matrix, is_sparse, squared_norms
from manyfit._predictors import predictor_of
from manyfit._typing import Array, UserTable
from manyfit.bounds._certificate import IN_RANGE, INDEPENDENT, SAME_SOURCE, Certificate
from manyfit.bounds._complexity import Sizes, feature_sign_norms, squared_norm
from manyfit.bounds._linear import LinearFit
from manyfit.bounds._record import ROUNDING, Seed
from manyfit.bounds._sample import read_range, read_sample
from manyfit.bounds._training import SIMULATION_SHARE
from manyfit.bounds._uniform import excess_risk_bound, round_up
from manyfit.bounds._wrappers import unwrap


def certify_excess(
    model: BaseEstimator, X: UserTable, y: UserTable, input_bound: float, delta: float = 0.05,
    y_range: Sequence[float] | None = None, *, random_state: Seed = 0,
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
    given, found = model, unwrap(model, X)
    found.check_untransformed()
    model, predictor = found.estimator, predictor_of(found.estimator)
    linear = LinearFit.of(predictor, read_sample(predictor, found.X, y, model.unseen))
    if linear.predictor.landmarks is not None:
        raise ValueError("There is no excess-risk bound for a kernel model; use certify instead.")
    fit = _Fit.of(linear, model.fit_intercept, input_bound)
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
    baseline = float(fit.sizes.weight @ fit.loss.value(fit.target, np.zeros(len(fit.target))))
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
        quantity=f"excess {fit.loss.name} loss", vacuous=bound.value >= min(worst, baseline),
        assumptions=tuple(assumptions), notes=(ball, *linear.notes), delta=float(delta),
        held_out=False, method="rademacher", n_tasks=len(fit.coef), n_rows=len(fit.target),
        baseline=baseline,
    )  # fmt: skip


@dataclass(frozen=True)
class _Fit:
    """A model on rows sorted by task, with any intercepts as the weights of a constant feature."""

    features: Matrix
    target: Array
    fitted: Array
    coef: Array
    sizes: Sizes
    loss: ConvexLoss
    length: float  # that no row of features can exceed

    @classmethod
    def of(cls, fit: LinearFit, has_intercept: bool, input_bound: float) -> "_Fit":
        features, coef = fit.X, fit.coef
        longest = np.sqrt(squared_norms(features).max())
        if longest > input_bound * (1 + ROUNDING):
            raise ValueError(
                f"X has a row of length {longest:.6g}, above input_bound={input_bound:g}, so there "
                "is no bound. Give a length that no row can exceed, or divide each row by its own."
            )
        if has_intercept:
            parts = [features, np.ones((len(fit.y), 1))]
            features = sparse.hstack(parts, "csr") if is_sparse(features) else np.hstack(parts)
            coef = np.column_stack([coef, fit.intercept])
        length = float(np.hypot(input_bound, float(has_intercept)))
        return cls(features, fit.y, fit.scores, coef, fit.sizes, fit.predictor.loss, length)

    @cached_property
    def norm(self) -> float:
        return self.sizes.radius(self.coef)

    @cached_property
    def empirical(self) -> float:
        return float(self.sizes.weight @ self.loss.value(self.target, self.fitted))

    def lipschitz(self, radius: float, y_range: Sequence[float] | None) -> float:
        """The squared loss has no such constant, except on the predictions of the ball."""
        if self.loss.largest_gradient < np.inf:
            return self.loss.largest_gradient
        furthest = self.length * radius * np.sqrt(len(self.coef)) / self.sizes.task_scale.min()
        return float(furthest + np.abs(read_range(y_range, self.target) or 0).max())

    def gradient_gap(self, radius: float) -> float:
        """How far the loss's tangent plane falls inside the ball."""
        sizes, slopes = self.sizes, self.loss.gradient(self.target, self.fitted)
        gradient = sizes.task_sums(sizes.sign_weight * slopes, self.features)
        steepest = np.sqrt(len(self.coef) * squared_norm(gradient))
        return float(sizes.weight @ (slopes * self.fitted) + radius * steepest)


def _solves_papers_problem(model: BaseEstimator, sizes: Sizes) -> bool:
    """Whether the solver's weights, norm and units are those of the bound."""
    return bool(
        not (model.fit_shared or model.fit_intercept or model.standardize)
        and (model.task_weight == "equal" or np.ptp(sizes.counts) == 0)
        and len(model.blend_) == 1
        and model.sharing_.is_trace_norm
        and len(sizes.counts) == len(model.tasks_)
    )


def _has_own_radius(model: BaseEstimator, fit: _Fit) -> bool:
    radius = getattr(model.sharing, "radius", None)
    inside = radius is not None and fit.norm <= radius * (1 + 1e-9)
    return inside and _solves_papers_problem(model, fit.sizes)


def _solver_gap(model: BaseEstimator, fit: _Fit, radius: float) -> float:
    """How far the solver's lower bound leaves the model above the least loss within `radius`."""
    kind = model.sharing_
    if not _solves_papers_problem(model, fit.sizes) or radius > (kind.radius or np.inf):
        return np.inf
    alpha = kind.alpha if kind.radius is None else 0.0
    same_rows = np.isclose(fit.empirical + alpha * fit.norm, model.objective_, rtol=1e-7, atol=0.0)
    if not (same_rows and np.isfinite(model.gap_)):
        return np.inf
    return float(fit.empirical - model.objective_ * (1 - model.gap_) + alpha * radius)
