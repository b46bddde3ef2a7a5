"""Tables with many features: the solver in the rows' space, and what "auto" makes of them."""

import numpy as np
import pytest
from oracle import estimator_for
from scipy import sparse
from sklearn.linear_model import RidgeCV

from manyfit import MultiTaskRegressor, sharing
from manyfit._methods.convex import solve


def table(form, loss, n_rows=60, n_features=110):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_features))
    X = X * (rng.random(X.shape) < 0.1) if form == "sparse" else X
    y = X[:, :9].sum(axis=1) / 3 + rng.normal(size=n_rows)
    y = {"squared": y, "logistic": np.digitize(y, [-0.5, 0.5]), "poisson": np.exp(y / 2).round()}
    X = np.c_[rng.integers(4, size=n_rows), X]
    return sparse.csr_array(X) if form == "sparse" else X, y[loss], rng.uniform(0.5, 2, n_rows)


@pytest.mark.parametrize(
    ("form", "loss", "kind", "options"),
    [
        ("sparse", "squared", sharing.Mean(0.5), {"intercept_alpha": 0.3}),
        ("sparse", "logistic", sharing.Mean(0.5), {"intercept_alpha": 0.3}),
        ("dense", "poisson", sharing.Mean(0.5), {"intercept_alpha": 0.0, "task_weight": "equal"}),
        ("dense", "squared", sharing.Mean(0.5), {"intercept_alpha": 2.0}),
        ("sparse", "squared", sharing.Mean(0.5), {"fit_intercept": False}),
        ("dense", "logistic", sharing.Pooled(), {"shared_alpha": 0.1}),
    ],
    ids=str,
)
def test_the_rows_space_gives_what_elimination_does(form, loss, kind, options, monkeypatch):
    X, y, weight = table(form, loss)
    model = estimator_for(loss, task=0, sharing=kind, tol=1e-10, cv=2, **options)
    if isinstance(kind, sharing.Mean):  # w0 keeps a ridge only where that is tuned
        monkeypatch.setattr(sharing.Mean, "ignores_mean", False)
        model.set_params(shared_alpha=0.1)
    with monkeypatch.context() as patch:
        patch.delattr(solve, "eliminate")
        found = model.fit(X, y, weight).objective_, model.coef_, model.intercept_
    monkeypatch.setattr(solve, "suits_row_space", lambda problem: False)
    expected = model.fit(X, y, weight).objective_, model.coef_, model.intercept_
    for own, other, atol in zip(found, expected, [1e-9, 1e-4, 1e-4], strict=True):
        np.testing.assert_allclose(own, other, atol=atol)


def bits(n_tasks, n_rows, n_features, weights):
    """Twenty common bits, which `weights` gives each task, among many rare ones."""
    rng, task = np.random.default_rng(0), np.arange(2 * n_tasks * n_rows) // (2 * n_rows)
    chance = np.where(np.arange(n_features) < 20, 0.3, 8 / n_features)
    X = 1.0 * (rng.random((len(task), n_features)) < chance)
    y = (X[:, :20] * weights(rng)[task]).sum(axis=1) + 0.5 * rng.normal(size=len(task))
    return np.c_[task, X], y


def test_rare_features_do_not_drown_the_common_ones():
    X, y = bits(3, 50, 200, lambda rng: rng.normal(size=20) + rng.normal(size=(3, 20)) / 3)
    X[:, 1:] *= np.geomspace(1e-3, 1e3, 200)  # nor do units matter
    models = [
        MultiTaskRegressor(0, cv=2).fit(form(X[::2]), y[::2])
        for form in (np.array, sparse.csr_array)
    ]
    np.testing.assert_allclose(*(model.predict(X) for model in models), atol=2e-3)
    pooled = RidgeCV().fit(X[::2, 1:] > 0, y[::2]).predict(X[1::2, 1:] > 0)
    assert np.std(models[0].predict(X[1::2]) - y[1::2]) < np.std(pooled - y[1::2])


@pytest.mark.parametrize("rank", [0, 1])
def test_the_trace_norm_stays_in_the_race_only_if_tasks_share_a_direction(rank):
    X, y = bits(
        20, 20, 120,
        lambda rng: rng.normal(size=20) + rng.normal(size=(20, rank)) @ rng.normal(size=(rank, 20)),
    )  # fmt: skip
    model = MultiTaskRegressor(0, cv=2).fit(X[::2], y[::2])
    assert (model.sharing_.label() == "TraceNorm") == bool(rank)
    assert ("TraceNorm" in model.cv_results_["sharing"]) == bool(rank)
