"""The low-rank interaction between the task and a crossed factor."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import manyfit
from manyfit import ManyfitClassifier, ManyfitRegressor, MatrixCompletion

OPTIONS = {"factors": ["item"], "slopes": (), "cv": 3, "unseen": "ignore"}


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


def ratings(interaction=1.0):
    """Every cell, with its main effects and the whole truth. `seen` leaves out ten of each id."""
    rng = np.random.default_rng(0)
    user, item = np.divmod(np.arange(110 * 60), 60)
    X = pd.DataFrame({"user": user, "item": item, "year": rng.normal(size=60)[item]})
    main = X["year"].to_numpy() + 0.5 * rng.normal(size=110)[user]
    truth = main + interaction * (rng.normal(size=(110, 2)) @ rng.normal(size=(2, 60))).ravel()
    seen = (rng.random(len(X)) < 0.45) & (user < 100) & (item < 50)
    return X, truth + rng.normal(0, 0.3, len(X)), main, truth, seen


@pytest.fixture(scope="module")
def model():
    X, y, _, _, seen = ratings()
    return ManyfitRegressor("user", **OPTIONS).fit(X[seen], y[seen])


def test_it_completes_as_well_as_matrix_completion_with_honest_intervals(model):
    X, y, _, truth, seen = ratings()
    rest, ids = ~seen & (X["user"] < 100) & (X["item"] < 50), X[["user", "item"]]
    peer = MatrixCompletion().fit(ids[seen], y[seen]).predict(ids[rest])
    assert rmse(model.predict(X[rest]), truth[rest]) < 1.1 * rmse(peer, truth[rest]) < 0.25
    lower, upper = model.predict_interval(X[rest]).T
    assert 0.85 < np.mean((lower < y[rest]) & (y[rest] < upper)) < 0.97


def test_a_new_item_is_predicted_from_its_columns_and_then_from_its_rows(model):
    X, y, main, truth, _ = ratings()
    new = (X["user"] < 100) & (X["item"] >= 50)
    assert rmse(model.predict(X[new]), main[new]) < 0.25 * main[new].std()
    first, rest = new & (X["user"] < 40), new & (X["user"] >= 40)
    assert rmse(model.update(X[first], y[first]).predict(X[rest]), truth[rest]) < 0.3


def test_it_is_explained_and_saved(model, tmp_path):
    X = ratings()[0][::7]
    np.testing.assert_allclose(model.explain(X).sum(axis=1), model.predict(X), atol=1e-6)
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(manyfit.load(tmp_path / "model").predict(X), model.predict(X))


def test_none_is_found_where_there_is_none():
    X, y, _, _, seen = ratings(interaction=0.0)
    model = ManyfitRegressor("user", shared="linear", factors=["item"]).fit(X[seen], y[seen])
    assert "low-rank" not in str(model.cv_results_)


def test_the_classifier_has_it_too():
    X, _, main, truth, seen = ratings(interaction=2.0)
    y = np.random.default_rng(1).random(len(X)) < expit(truth)
    model = ManyfitClassifier("user", shared="linear", factors=["item"]).fit(X[seen], y[seen])
    rest = ~seen & (X["user"] < 100) & (X["item"] < 50)
    error = rmse(model.predict_proba(X[rest])[:, 1], expit(truth[rest]))
    assert error < 0.7 * rmse(expit(main[rest]), expit(truth[rest]))
