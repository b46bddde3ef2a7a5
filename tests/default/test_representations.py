"""What tasks share beyond a line, found without naming a method."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from manyfit import ManyfitRegressor, datasets

QUICK = {"cv": 2, "unseen": "ignore"}


def unexplained(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2)) / y.std()


def test_a_combination_of_ids_that_has_no_rows_has_slopes():
    X, y, _ = datasets.make_multilinear_tasks((6, 5), n_features=4, random_state=84)
    seen = X[:, 0] != X[:, 1]
    model = ManyfitRegressor([0, 1], shared="linear", **QUICK).fit(X[seen], y[seen])
    assert unexplained(model, X[~seen], y[~seen]) < 0.2
    np.testing.assert_allclose(model.explain(X).to_numpy().sum(axis=1), model.predict(X))


def test_shared_directions_are_found_as_well_with_a_time_as_without():
    rng = np.random.default_rng(0)
    t, task = np.divmod(np.arange(40 * 24), 40)
    X = pd.DataFrame(rng.normal(size=(len(t), 12))).add_prefix("x")
    y = X.to_numpy() @ rng.normal(0, 0.3, 12) * rng.normal(size=40)[task]
    X, y, errors = X.assign(task=task, t=t), y + rng.normal(0, 0.3, len(t)), []
    for time in None, "t":
        model = ManyfitRegressor("task", time=time, shared="linear", **QUICK)
        errors.append(unexplained(model.fit(X[t < 16], y[t < 16]), X[t >= 16], y[t >= 16]))
    assert errors[0] * y[t >= 16].std() < 0.35 and errors[1] < 1.05 * errors[0]


def test_a_curve_on_few_rows_goes_on_learning_from_new_tasks():
    rng = np.random.default_rng(0)
    X = np.column_stack([np.arange(300) // 5, rng.uniform(-3, 3, 300)])
    X[:60, 1] = -np.abs(X[:60, 1])  # the first tasks show only half of it
    y = np.sin(2 * X[:, 1]) + rng.normal(0, 0.1, 300)
    model = ManyfitRegressor(0, **QUICK).fit(X[:60], y[:60])
    updated = model.update(X[60:200], y[60:200])
    assert unexplained(updated, X[200:], y[200:]) < unexplained(model, X[200:], y[200:]) / 2
    np.testing.assert_allclose(
        model.adapt(X[60:200], y[60:200]).predict(X[:60]), model.predict(X[:60])
    )


@pytest.fixture(scope="module")
def bits():
    rng = np.random.default_rng(0)
    X = np.column_stack([np.arange(600) % 3, rng.random((600, 150)) < 0.08])
    return X, X[:, 1:31] @ rng.normal(size=30) + X[:, 0] + rng.normal(0, 0.2, 600)


def test_columns_that_are_mostly_zero_give_one_model_in_any_container(bits):
    X, y = bits
    dense, thin = (
        ManyfitRegressor(0, **QUICK).fit(form(X[:400]), y[:400])
        for form in (np.asarray, sparse.csr_array)
    )
    assert unexplained(thin, X[400:], y[400:]) < 0.25
    np.testing.assert_allclose(dense.predict(sparse.csr_array(X)), thin.predict(X))
    parts = thin.explain(X).to_numpy()
    np.testing.assert_allclose(parts.sum(axis=1), thin.predict(X), atol=1e-5)
    assert parts[:, 2:32].std(axis=0).mean() > 5 * parts[:, 32:].std(axis=0).mean()


def test_a_sparse_table_too_large_to_be_dense_is_fitted(bits):
    X, y = bits
    X = sparse.hstack([X, sparse.csr_array((600, 400_000))], format="csr")
    model = ManyfitRegressor(0, shared="linear", **QUICK).fit(X[:400], y[:400])
    assert unexplained(model, X[400:], y[400:]) < 0.25
