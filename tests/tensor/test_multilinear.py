"""Multilinear sharing: optimal against CVXPY, and able to predict tasks that had no rows."""

from functools import cache

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from oracle import LOSSES, estimator_for, loss_terms, small_tasks
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import manyfit
from manyfit import MultiTaskClassifier, MultiTaskRegressor, UnseenWarning, datasets
from manyfit._app import reproduce as _reproduce
from manyfit.sharing import Multilinear, TraceNorm

STRENGTHS = {"shared_alpha": 10.0, "intercept_alpha": 10.0}
PAPERS = {"fit_shared": False, "fit_intercept": False, "standardize": False, "task_weight": "equal"}
KINDS = [
    Multilinear("trace", 1e-3),
    Multilinear("envelope", 0.01, radius=12.0),
    Multilinear("tucker", 1e-4, 2),
]


def regressor(kind, **params):
    return MultiTaskRegressor([0, 1], kind, **{**STRENGTHS, **params})


@cache
def planted(noise=0.05):
    """10 x 9 tasks of 15 rows, and the rows of a fifth of the tasks."""
    X, y, coef = datasets.make_multilinear_tasks(noise=noise)
    withheld = np.isin(X[:, 0] * 9 + X[:, 1], np.random.default_rng(0).permutation(90)[:18])
    return X, y, withheld, coef


def relative_error(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2)) / y.std()


def small_grid(loss):
    """A 3 x 2 grid whose fourth task has no rows."""
    X, y = small_tasks(loss, sizes=(4, 6, 9, 0, 12, 7), n_features=2)
    return np.column_stack([X[:, 0] // 2, X[:, 0] % 2, X[:, 1:]]), y


def optimum(model, X, y):
    """The documented objective, for `small_grid`."""
    task, features = (X[:, 0] * 2 + X[:, 1]).astype(int), X[:, 2:]
    weight = 1 / (5 * np.bincount(task)[task]) if model.task_weight == "equal" else 1 / len(y)
    extended = np.column_stack([features, np.ones(len(y))]) if model.fit_intercept else features
    W = cp.Variable((6, extended.shape[1]))
    unfoldings = [cp.hstack([W[::2], W[1::2]]), cp.hstack([W[:2], W[2:4], W[4:]]), W]
    value = model.sharing.alpha * sum(map(cp.normNuc, unfoldings))
    fitted = cp.sum(cp.multiply(extended, W[task]), axis=1)
    if model.fit_intercept:
        w0, b = cp.Variable(2), cp.Variable(6)
        fitted += features @ w0 + b[task] + cp.Variable()
        value += model.shared_alpha / 2 * cp.sum_squares(w0)
        value += model.intercept_alpha / 12 * cp.sum_squares(b)
    value += cp.sum(cp.multiply(weight, loss_terms(model.loss, y, fitted)))
    least = cp.Problem(cp.Minimize(value)).solve(cp.CLARABEL)
    return least, W.value, fitted.value


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(
    "params", [PAPERS, {"standardize": False, "shared_alpha": 0.1, "intercept_alpha": 0.5}]
)
def test_the_trace_method_is_optimal(loss, params):
    X, y = small_grid(loss)
    model = estimator_for(loss, task=[0, 1], sharing=Multilinear(alpha=0.02), tol=1e-6, **params)
    least, W, fitted = optimum(model.fit(X, y), X, y)
    assert model.gap_ <= 1e-6
    assert -2e-7 <= model.objective_ - least <= model.gap_ * model.objective_ + 2e-7
    if loss == "squared":
        np.testing.assert_allclose(model.coef_ - model.shared_coef_, W[:, :2], atol=3e-3)
        np.testing.assert_allclose(model.predict(X), fitted, atol=3e-3)


def test_with_a_large_radius_the_envelope_is_the_trace_norm():
    X, y = small_grid("squared")
    trace = regressor(Multilinear("trace", 0.02), tol=1e-7).fit(X, y)
    envelope = regressor(Multilinear("envelope", 2.0, radius=100.0), tol=1e-7).fit(X, y)
    np.testing.assert_allclose(envelope.coef_, trace.coef_, atol=1e-3)


@pytest.mark.parametrize("loss", ["squared", "logistic", "absolute"])
def test_the_envelope_closes_its_gap_when_the_ball_binds(loss):
    kind = Multilinear("envelope", 0.01, radius=1.0)
    model = estimator_for(loss, task=[0, 1], sharing=kind, **PAPERS).fit(*small_grid(loss))
    assert model.gap_ <= model.tol
    assert 0.95 < np.linalg.norm(model.coef_) <= 1 + 1e-9


@pytest.mark.parametrize(("method", "most"), [("trace", 0.25), ("envelope", 0.25), ("tucker", 0.1)])
def test_withheld_tasks_with_nothing_tuned_by_hand(method, most):
    X, y, withheld, _ = planted()
    model = MultiTaskRegressor([0, 1], Multilinear(method)).fit(X[~withheld], y[~withheld])
    assert relative_error(model, X[withheld], y[withheld]) <= most
    assert len(model.tasks_) == 90
    assert model.sharing_.alpha > 0


def test_tucker_keeps_to_its_ranks():
    X, y, _, _ = planted()
    model = regressor(Multilinear("tucker", 1e-5, (2, 1, 2))).fit(X, y)
    tensor = (model.coef_ - model.shared_coef_).reshape(10, 9, 8)
    unfoldings = [np.moveaxis(tensor, mode, 0).reshape(tensor.shape[mode], -1) for mode in range(3)]
    assert [np.linalg.matrix_rank(unfolding, 1e-9) for unfolding in unfoldings] == [2, 1, 2]
    assert np.isnan(model.gap_)


@pytest.mark.parametrize("kind", KINDS[::2])
@pytest.mark.parametrize("intercept_alpha", [0.0, 0.01])
def test_withheld_tasks_get_the_intercepts_of_their_values(kind, intercept_alpha):
    X, y, withheld, _ = planted()
    y = y + 3 * np.sin(X[:, 0]) + X[:, 1]
    model = regressor(kind, intercept_alpha=intercept_alpha).fit(X[~withheld], y[~withheld])
    assert relative_error(model, X[withheld], y[withheld]) < 0.15


@pytest.mark.parametrize("loss", ["huber", "absolute", "logistic", "hinge"])
def test_tucker_takes_every_loss(loss):
    X, y, withheld, _ = planted()
    target = np.sign(y) if loss in ("logistic", "hinge") else y
    model = estimator_for(loss, task=[0, 1], sharing=Multilinear("tucker", 3e-4, 2), **STRENGTHS)
    assert model.fit(X[~withheld], target[~withheld]).score(X[withheld], target[withheld]) > 0.85


@pytest.mark.parametrize("kind", [Multilinear("trace", 3e-4), Multilinear("tucker", 1e-4, 3)])
def test_three_classes(kind):
    X, y, withheld, _ = planted()
    labels = np.array(["low", "middle", "high"])[np.digitize(y, [-0.1, 0.1])]
    model = MultiTaskClassifier([0, 1], kind, **STRENGTHS).fit(X[~withheld], labels[~withheld])
    assert model.coef_.shape == (90, 3, 8)
    assert model.score(X[withheld], labels[withheld]) > 0.65
    known = X[:, 0] < 9
    adapted = model.fit(X[known], labels[known]).adapt(X[~known][::2], labels[~known][::2])
    assert adapted.score(X[~known][1::2], labels[~known][1::2]) > 0.65


def test_three_task_columns_of_a_frame():
    X, y, _ = datasets.make_multilinear_tasks((4, 3, 5), n_features=3, noise=0.02)
    frame = pd.DataFrame(X, columns=["store", "season", "product", "a", "b", "c"])
    frame["store"] = [f"s{store:.0f}" for store in frame["store"]]
    seen = X[:, :3].sum(axis=1) != 1
    kind = Multilinear("tucker", 1e-5, 2)
    model = MultiTaskRegressor(["store", "season", "product"], kind, **STRENGTHS)
    assert relative_error(model.fit(frame[seen], y[seen]), frame[~seen], y[~seen]) < 0.15
    with pytest.warns(UnseenWarning, match="'s9'"):
        model.predict(frame[:1].assign(store="s9"))


@pytest.mark.parametrize("kind", KINDS)
def test_row_order_and_storage_do_not_matter(kind):
    X, y, _ = datasets.make_multilinear_tasks((4, 3), n_features=3)
    X, y = X[15:], y[15:]
    order = np.random.default_rng(0).permutation(len(y))
    shuffled = regressor(kind, tol=1e-6).fit(sparse.csr_array(X[order]), y[order])
    np.testing.assert_allclose(shuffled.coef_, regressor(kind, tol=1e-6).fit(X, y).coef_, atol=2e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_adapt_to_a_new_value_and_to_a_known_combination(kind, tmp_path):
    X, y, _, _ = planted()
    new, few = X[:, 1] == 8, np.arange(len(y)) % 15 < 2
    model = regressor(kind).fit(X[~new], y[~new])
    model.save(tmp_path / "model")
    loaded = manyfit.load(tmp_path / "model")
    adapted = loaded.adapt(X[new & few], y[new & few])
    assert relative_error(adapted, X[new & ~few], y[new & ~few]) < 0.25
    np.testing.assert_array_equal(adapted.predict(X[~new]), model.predict(X[~new]))
    task = (X[:, 0] == 0) & (X[:, 1] == 0)
    assert relative_error(model.adapt(X[task], -y[task]), X[task], -y[task]) < 0.5


def test_adapt_when_the_tensor_is_zero():
    X, y = small_grid("squared")
    model = regressor(Multilinear(alpha=100.0)).fit(X, y)
    np.testing.assert_allclose(model.adapt(X + 5, y).coef_ - model.shared_coef_, 0, atol=1e-12)


def test_it_beats_a_flat_trace_norm_in_a_list():
    X, y, withheld, _ = planted()
    model = regressor([TraceNorm(0.01), KINDS[2]]).fit(X[~withheld], y[~withheld])
    assert isinstance(model.sharing_, Multilinear)


@pytest.mark.parametrize("kind", KINDS)
def test_stopping_short_warns(kind):
    with pytest.warns(ConvergenceWarning, match="Multilinear.* stopped after"):
        regressor(kind, max_iter=2).fit(*planted()[:2])


@pytest.mark.parametrize(
    ("task", "kind", "message"),
    [
        (0, Multilinear(), "two or more task columns"),
        (None, Multilinear(), "two or more task columns"),
        ([0, 1], Multilinear("cp"), "choose one of 'trace'"),
        ([0, 1], Multilinear(alpha=-1), "alpha=-1"),
        ([0, 1], Multilinear(ranks=2), "no meaning for method='trace'"),
        ([0, 1], Multilinear("tucker", ranks=(2, 2)), "3 of them"),
        ([0, 1], Multilinear("tucker", ranks=0), "ranks=0"),
    ],
)
def test_bad_parameters(task, kind, message):
    with pytest.raises(ValueError, match=message):
        MultiTaskRegressor(task, kind).fit(*small_grid("squared"))


def test_too_large_a_grid_is_refused():
    ids = np.arange(2000.0).repeat(2)
    with pytest.raises(ValueError, match=r"4,000,000 combinations .* size limit"):
        regressor(Multilinear()).fit(np.column_stack([ids, ids, ids]), ids)
    X = np.column_stack([ids % 300, ids % 300, np.eye(50)[ids.astype(int) % 50]])
    with pytest.raises(ValueError, match=r"300 x 300 x 51 .* method='tucker'"):
        regressor(Multilinear()).fit(X, ids)


def test_the_experiment_runs():
    errors = _reproduce.run("zero-shot", quick=True).numbers["relative_rmse"]
    assert errors["Tucker"][0] < errors["flat trace norm"][0]
