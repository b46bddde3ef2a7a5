"""Every convex kind, loss, form and weighting against CVXPY."""

import cvxpy as cp
import numpy as np
import pytest
from oracle import LOSSES, Oracle, estimator_for, small_tasks
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from manyfit import sharing

T = 6
PARTS = {
    "neither": {"fit_shared": False, "fit_intercept": False},
    "shared": {"shared_alpha": 0.1, "fit_intercept": False},
    "intercepts": {"fit_shared": False, "intercept_alpha": 0.3},
    "both": {"shared_alpha": 0.1, "intercept_alpha": 0.3},
    "free_shared": {"shared_alpha": 0.0, "intercept_alpha": 0.3},
    "all_free": {"shared_alpha": 0.0, "intercept_alpha": 0.0},
}
TRACE_FORMS = {
    "penalty": (sharing.TraceNorm(0.15), lambda V, S: (0.15 / np.sqrt(T) * cp.normNuc(S @ V), [])),
    "ball": (sharing.TraceNorm(radius=0.5), lambda V, S: (0, [cp.normNuc(S @ V) <= 0.5 * T**0.5])),
}


def fitted(loss, kind, X, y, **params):
    params = {"standardize": False, "tol": 1e-6, **params}
    return estimator_for(loss, sharing=kind, **params).fit(X, y)


@pytest.mark.parametrize("parts", PARTS)
@pytest.mark.parametrize("task_weight", ["size", "equal"])
@pytest.mark.parametrize("form", TRACE_FORMS)
@pytest.mark.parametrize("loss", LOSSES)
def test_trace_norm(loss, form, task_weight, parts):
    X, y = small_tasks(loss)
    kind, formula = TRACE_FORMS[form]
    Oracle(fitted(loss, kind, X, y, task_weight=task_weight, **PARTS[parts]), X, y, formula).check()


@pytest.mark.parametrize("parts", ["neither", "both"])
@pytest.mark.parametrize("task_weight", ["size", "equal"])
@pytest.mark.parametrize("loss", LOSSES)
class TestOtherKinds:
    def test_joint_sparse(self, loss, task_weight, parts):
        X, y = small_tasks(loss, seed=1)
        model = fitted(
            loss, sharing.JointSparse(0.2), X, y, task_weight=task_weight, **PARTS[parts]
        )
        Oracle(model, X, y, lambda V, S: (0.2 / T**0.5 * cp.sum(cp.norm(V, axis=0)), [])).check()

    def test_mean(self, loss, task_weight, parts):
        X, y = small_tasks(loss, seed=2)
        model = fitted(loss, sharing.Mean(0.4), X, y, task_weight=task_weight, **PARTS[parts])
        centring = np.eye(T) - 1 / T
        oracle = Oracle(
            model, X, y, lambda V, S: (0.4 / (2 * T) * cp.sum_squares(centring @ V), [])
        )
        oracle.check(shared=np.zeros(4))

    @pytest.mark.parametrize("radius", [None, 0.4])
    def test_independent(self, loss, task_weight, parts, radius):
        X, y = small_tasks(loss, seed=3)
        kind = sharing.Independent(None if radius else 0.4, radius)
        model = fitted(loss, kind, X, y, task_weight=task_weight, **PARTS[parts])
        model.set_params(fit_shared=False, intercept_alpha=0.0)  # what Independent stands for

        def formula(V, S):
            if radius:
                return 0, [cp.norm(V, axis=1) <= radius]
            return 0.4 / (2 * T) * cp.sum_squares(V), []

        Oracle(model, X, y, formula).check()

    def test_pooled(self, loss, task_weight, parts):
        X, y = small_tasks(loss, seed=4)
        options = {"shared_alpha": 0.1, "fit_intercept": parts == "both"}
        model = fitted(loss, sharing.Pooled(), X, y, task_weight=task_weight, **options)
        oracle = Oracle(model, X, y, lambda V, S: (0, []))
        w0, b0 = cp.Variable(4), cp.Variable() if parts == "both" else 0
        value, _ = oracle.objective(np.zeros((T, 4)), w0, np.zeros(T), b0)
        assert np.ptp(model.intercept_) == 0
        assert oracle.reached() == pytest.approx(
            cp.Problem(cp.Minimize(value)).solve(cp.CLARABEL), 2e-6
        )


@pytest.mark.parametrize("form", TRACE_FORMS)
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("max_iter", [1, 3])
def test_an_early_stop_warns_and_its_gap_is_still_true(loss, form, max_iter):
    X, y = small_tasks(loss, seed=5)
    kind, formula = TRACE_FORMS[form]
    with pytest.warns(ConvergenceWarning, match="duality gap of .* Raise max_iter"):
        model = fitted(loss, kind, X, y, max_iter=max_iter, tol=1e-10, **PARTS["free_shared"])
    oracle = Oracle(model, X, y, formula)
    assert model.objective_ >= oracle.reached() - 1e-12
    assert model.objective_ * (1 - model.gap_) <= oracle.optimum() + 1e-7


@pytest.mark.parametrize("loss", ["squared", "logistic", "absolute"])
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_more_features_than_rows(loss, storage):
    X, y = small_tasks(loss, seed=6, n_features=300)
    X[:, 1:] *= np.random.default_rng(0).random((len(X), 300)) < 0.1
    model = fitted(loss, sharing.JointSparse(0.1), storage(X), y, **PARTS["both"])
    Oracle(model, X, y, lambda V, S: (0.1 / T**0.5 * cp.sum(cp.norm(V, axis=0)), [])).check()
    model = fitted(loss, sharing.Independent(2.0), storage(X), y, **PARTS["neither"])
    Oracle(model, X, y, lambda V, S: (cp.sum_squares(V) / T, [])).check()


@pytest.mark.parametrize("loss", ["squared", "hinge"])
def test_a_radius_that_does_not_bind(loss):
    X, y = small_tasks(loss, seed=7, sizes=[40] * T, n_features=2)
    model = fitted(loss, sharing.TraceNorm(radius=50.0), X, y, **PARTS["neither"])
    Oracle(model, X, y, lambda V, S: (0, [])).check()


@pytest.mark.parametrize("loss", LOSSES)
def test_joint_sparsity_gives_exact_zeros(loss):
    rng = np.random.default_rng(0)
    task, features = np.arange(400) % 10, rng.normal(size=(400, 8))
    y = (features[:, :2] * rng.normal(0, 2, (10, 2))[task]).sum(axis=1) + 0.1 * rng.normal(size=400)
    y = np.sign(y) if loss in ("logistic", "hinge") else y
    y = np.round(np.exp(y / 6)) if loss == "poisson" else y
    model = estimator_for(loss, sharing=sharing.JointSparse(0.2), **PARTS["neither"])
    used = model.fit(np.c_[task, features], y).coef_.any(axis=0)
    assert used.tolist() == [True] * 2 + [False] * 6


def test_classes_are_tasks_under_one_trace_norm():
    X, y = small_tasks(seed=8)
    labels = np.digitize(y, np.quantile(y, [1 / 3, 2 / 3]))
    model = fitted("logistic", sharing.TraceNorm(0.05), X, labels, **PARTS["neither"])
    stacked = np.vstack([np.c_[3 * X[:, 0] + k, X[:, 1:]] for k in range(3)])
    signs = np.concatenate([np.where(labels == k, 1, -1) for k in range(3)])
    binary = fitted("logistic", sharing.TraceNorm(0.05), stacked, signs, **PARTS["neither"])
    np.testing.assert_allclose(model.coef_.reshape(3 * T, 4), binary.coef_, atol=1e-4)
