"""Neither the order of the columns nor where a task's range lies should change the default."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import estimator_for, small_tasks
from scipy import sparse
from sklearn.metrics import log_loss, root_mean_squared_error

import manyfit
from manyfit import MultiTaskClassifier, MultiTaskRegressor
from manyfit._methods.tuning.path import follow
from manyfit.sharing import Mean


def ranged(spacing, n_tasks=30, n_rows=20):
    """X, y and a mask of the training half. `spacing` moves each task's `a` to its own range."""
    rng = np.random.default_rng(0)
    task = np.repeat(np.arange(n_tasks), 2 * n_rows)
    a, b, noise = rng.normal(size=(3, len(task)))
    y = rng.normal(size=n_tasks)[task] + rng.normal(1, 0.5, n_tasks)[task] * a - b + noise / 2
    X = pd.DataFrame({"task": task, "a": a + spacing * task, "b": b})
    return X, y, np.arange(len(task)) % 2 == 0


@settings(max_examples=6, deadline=None, derandomize=True)
@given(st.permutations([1, 2, 3, 4]), st.sampled_from(["squared", "logistic"]), st.booleans())
def test_the_order_of_the_columns_does_not_change_the_folds(order, loss, is_discrete):
    X, y = small_tasks(loss, sizes=(12, 15, 20, 30))
    X = np.column_stack([X[:, 0], X[:, 1:] > 0]) if is_discrete else X
    model = estimator_for(loss, sharing=[Mean(0.1), Mean(1.0)], shared_alpha=0.1, intercept_alpha=1)
    losses = [model.fit(own, y).cv_results_["mean_test_loss"] for own in (X, X[:, [0, *order]])]
    np.testing.assert_allclose(*losses, rtol=1e-4)


def test_sparse_columns_in_another_order_have_the_same_folds():
    X, y = small_tasks(sizes=(12, 15, 20, 30))
    X = np.column_stack([X[:, 0], X[:, 1:] > 1])
    model = MultiTaskRegressor(0, [Mean(0.1), Mean(1.0)], shared_alpha=0.1, intercept_alpha=1)
    tables = (sparse.csr_array(own) for own in (X, X[:, [0, 4, 2, 1, 3]]))
    np.testing.assert_allclose(*(model.fit(own, y).cv_results_["mean_test_loss"] for own in tables))


def test_the_order_of_the_columns_does_not_change_the_default():
    X, y, _ = ranged(0.0, n_rows=3)
    X["colour"] = np.random.default_rng(1).choice(["red", "green", "blue"], len(y))
    turned = X[["colour", "b", "task", "a"]]
    predictions = (MultiTaskRegressor("task").fit(own, y).predict(own) for own in (X, turned))
    np.testing.assert_allclose(*predictions, atol=1e-6)


@pytest.fixture(scope="module")
def apart():
    X, y, train = ranged(10.0)
    return MultiTaskRegressor("task").fit(X[train], y[train])


def test_a_range_for_each_task_costs_little(apart):
    (X, y, train), far = ranged(0.0), ranged(10.0)[0]
    aligned = MultiTaskRegressor("task").fit(X[train], y[train]).predict(X[~train])
    error = root_mean_squared_error(y[~train], apart.predict(far[~train]))
    assert error < 1.08 * root_mean_squared_error(y[~train], aligned)


def test_a_range_for_each_task_costs_a_classifier_little():
    def error(X, y, train):
        model = MultiTaskClassifier("task").fit(X[train], y[train] > 0)
        return log_loss(y[~train] > 0, model.predict_proba(X[~train]))

    assert error(*ranged(10.0)) < 1.08 * error(*ranged(0.0))


def test_a_model_with_ranges_is_saved_and_adapts(apart, tmp_path):
    X, y, train = ranged(10.0)
    apart.save(tmp_path / "model")
    model = manyfit.load(tmp_path / "model")
    np.testing.assert_array_equal(model.predict(X), apart.predict(X))
    weights = np.einsum("ij,ij->i", model.coef_[X.task], X[["a", "b"]])
    np.testing.assert_allclose(weights + model.intercept_[X.task], model.predict(X), atol=1e-8)
    new = X.assign(task=X.task + 100, a=X.a + 1000)
    adapted = model.adapt(new[train], y[train]).predict(new[~train])
    np.testing.assert_allclose(adapted, model.predict(X[~train]), atol=0.05)


@pytest.mark.parametrize(("patience", "best"), [(1, 2), (2, 1)])
def test_a_path_is_followed_until_patience_runs_out(patience, best):
    def gives_up(misses, best):
        return len(misses) >= patience

    assert follow(5, [2, 3, 1, 4, 4, 0], lambda _, step: step, int.__lt__, gives_up) == best
