"""Small problems, and the documented objective written out for CVXPY."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np
from scipy.special import xlogy

from manyfit import MultiTaskClassifier, MultiTaskRegressor
from manyfit._methods.rows.build import Rows, Weighting, build
from manyfit._methods.rows.scaling import Scaling

LOSSES = ["squared", "huber", "absolute", "logistic", "hinge", "poisson"]


def least(value, constraints):
    """With its usual steps, Clarabel stops short of full accuracy on some CPUs."""
    return cp.Problem(cp.Minimize(value), constraints).solve(cp.CLARABEL, max_step_fraction=0.9)


def estimator_for(loss, **params):
    cls = MultiTaskClassifier if loss in ("logistic", "hinge") else MultiTaskRegressor
    return cls(**{"task": 0, "loss": loss, **params})


def small_tasks(loss="squared", seed=0, sizes=(1, 3, 6, 9, 14, 20), n_features=4):
    """Ragged tasks in shuffled rows. X has the task first; classes are -1 and +1."""
    rng = np.random.default_rng(seed)
    task = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    features = rng.normal(size=(len(task), n_features)) * rng.uniform(0.5, 2, n_features) + 0.3
    coef = rng.normal(size=(len(sizes), 2)) @ rng.normal(size=(2, n_features)) / 2 + 0.3
    y = (features * coef[task]).sum(axis=1) + rng.normal(size=len(sizes))[task]
    y += rng.normal(size=len(task))
    if loss == "poisson":
        y = np.round(np.maximum(y + 2, 0.0))
    return np.column_stack([task, features]), np.sign(y) if loss in ("logistic", "hinge") else y


def loss_terms(loss, y, fitted):
    return {
        "squared": lambda: cp.square(fitted - y) / 2,
        "huber": lambda: cp.huber(fitted - y, 1) / 2,
        "absolute": lambda: cp.abs(fitted - y),
        "logistic": lambda: cp.logistic(-cp.multiply(y, fitted)),
        "hinge": lambda: cp.pos(1 - cp.multiply(y, fitted)),
        "poisson": lambda: cp.exp(fitted) - y - cp.multiply(y, fitted) + xlogy(y, y),
    }[loss]()


@dataclass
class Oracle:
    """`sharing(V, S)` returns a penalty and a list of constraints."""

    model: object
    X: np.ndarray
    y: np.ndarray
    sharing: object
    n_tasks: int | None = None
    offset: np.ndarray | float = 0.0

    def __post_init__(self):
        self.task, self.features = self.X[:, 0].astype(int), self.X[:, 1:]
        sizes = np.bincount(self.task, minlength=self.n_tasks or 0)
        self.n_tasks, filled = len(sizes), np.count_nonzero(sizes)
        self.weight, self.S = np.full(len(self.y), 1 / len(self.y)), np.eye(len(sizes))
        if self.model.task_weight == "equal":
            self.weight = 1 / (filled * sizes[self.task])
            self.S = np.diag(np.sqrt(len(self.y) / filled / np.maximum(sizes, 1)))

    def objective(self, V, w0, b, b0):
        model = self.model
        fitted = cp.sum(cp.multiply(self.features, V[self.task]), axis=1)
        fitted = fitted + self.features @ w0 + b[self.task] + b0 + self.offset
        penalty, constraints = self.sharing(V, self.S)
        value = self.weight @ loss_terms(model.loss, self.y, fitted) + penalty
        value += (model.shared_alpha or 0) / 2 * cp.sum_squares(w0)
        value += (model.intercept_alpha or 0) / (2 * self.n_tasks) * cp.sum_squares(b)
        return value, constraints

    def optimum(self):
        T, d = self.n_tasks, self.features.shape[1]
        w0 = cp.Variable(d) if self.model.fit_shared else np.zeros(d)
        b, b0 = (cp.Variable(T), cp.Variable()) if self.model.fit_intercept else (np.zeros(T), 0)
        value, constraints = self.objective(cp.Variable((T, d)), w0, b, b0)
        return least(value, constraints)

    def reached(self, shared=None):
        """The objective at the model's public attributes, which must meet the constraints."""
        model = self.model
        shared = model.shared_coef_ if shared is None else shared
        b0 = model.intercept_.mean()
        V = cp.Constant(model.coef_ - shared)
        value, constraints = self.objective(V, shared, model.intercept_ - b0, b0)
        assert all(np.max(constraint.violation()) < 1e-9 for constraint in constraints)
        return value.value

    def check(self, shared=None):
        """The model is optimal, and the gap that it reports covers its true distance."""
        reached, optimum = self.reached(shared), self.optimum()
        assert self.model.gap_ <= self.model.tol
        assert reached - optimum <= self.model.gap_ * reached + 2e-7
        assert reached >= optimum - 2e-7


def task_data(X, task, y, n_classes=0):
    rows = Rows(X, task, task.max() + 1, y, np.ones(len(y)), None, n_classes)
    return build(rows, Scaling.identity(X.shape[1]), Weighting.of("size", rows.task_counts()))[0]
