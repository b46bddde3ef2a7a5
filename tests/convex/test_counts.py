"""The Poisson loss with an exposure, under every kind of sharing."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from oracle import Oracle, loss_terms, small_tasks
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import mean_poisson_deviance

import manyfit
from manyfit import MultiTaskRegressor, sharing

T = 6
FIXED = {"shared_alpha": 0.1, "intercept_alpha": 0.3, "standardize": False}
KINDS = [
    "auto", sharing.TraceNorm(), sharing.TraceNorm(0.3, refit=True), sharing.JointSparse(0.3),
    sharing.Mean(), sharing.RandomEffects(), sharing.Ordered(alpha=1.0),
    sharing.Sum([sharing.TraceNorm(0.5), sharing.Sparse(1.0)]),
    sharing.Dictionary(2, radius=1.0), sharing.Dictionary(4, "clusters", radius=1.0),
    sharing.Multilinear(alpha=0.02), sharing.Multilinear("tucker", ranks=2, alpha=0.002),
]  # fmt: skip


def counted(kind, task=0, exposure=5, **params):
    return MultiTaskRegressor(task, kind, loss="poisson", exposure=exposure, **params)


def small_counts():
    X, y = small_tasks("poisson")
    return X, y, np.random.default_rng(0).uniform(0.2, 5, len(y))


def claims(n_rows, seed, n_regions=6):
    """A table, the counts, and their true means."""
    own, rng = np.random.default_rng(0).normal(size=(3, 100)), np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 2)), columns=["age", "power"])
    X["region"], X["line"] = rng.integers(n_regions, size=n_rows), rng.integers(4, size=n_rows)
    X["years"] = rng.uniform(20, 400, n_rows)
    slope = 0.3 * own[0, X.region] * own[1, X.line]
    mean = X.years * np.exp(-4 + 0.5 * own[2, X.region] + (0.3 + slope) * X.age - slope * X.power)
    return X, pd.Series(rng.poisson(mean), name="claims"), mean.to_numpy()


def on_claims(kind, **params):
    return counted(kind, ["region", "line"], "years", cv=3, **params)


@pytest.mark.parametrize(
    ("kind", "formula"),
    [
        (sharing.TraceNorm(0.3), lambda V, S: (0.3 / T**0.5 * cp.normNuc(V), [])),
        (sharing.TraceNorm(radius=0.4), lambda V, S: (0, [cp.normNuc(V) <= 0.4 * T**0.5])),
        (sharing.Sparse(0.5), lambda V, S: (0.5 / T * cp.sum(cp.abs(V)), [])),
    ],
)
def test_an_exposure_against_cvxpy(kind, formula):
    X, y, exposure = small_counts()
    model = counted(kind, tol=1e-6, **FIXED).fit(np.c_[X, exposure], y)
    oracle = Oracle(model, X, y, formula, offset=np.log(exposure))
    oracle.check()
    assert model.objective_ == pytest.approx(oracle.reached())


def test_pooled_counts_are_a_weighted_regression_of_rates():
    X, y, exposure = small_counts()
    model = counted(sharing.Pooled(), tol=1e-10, **FIXED).fit(np.c_[X, exposure], y)
    peer = PoissonRegressor(alpha=0.1 / exposure.mean(), tol=1e-10)
    peer.fit(X[:, 1:], y / exposure, exposure)
    expected = peer.predict(X[:, 1:]) * exposure
    np.testing.assert_allclose(model.predict(np.c_[X, exposure]), expected, rtol=1e-4)


def test_a_dictionarys_codes_are_optimal_for_its_atoms():
    X, y, exposure = small_counts()
    model = counted(sharing.Dictionary(3, radius=0.6), **FIXED).fit(np.c_[X, exposure], y)
    task, codes, b = X[:, 0].astype(int), cp.Variable((T, 3)), cp.Variable(T)
    fitted = cp.sum(cp.multiply(X[:, 1:] @ model.components_.T, codes[task]), axis=1) + b[task]
    fitted += X[:, 1:] @ model.shared_coef_ + model.shared_intercept_ + np.log(exposure)
    value = cp.mean(loss_terms("poisson", y, fitted)) + 0.3 / (2 * T) * cp.sum_squares(b)
    value += 0.05 * model.shared_coef_ @ model.shared_coef_
    best = cp.Problem(cp.Minimize(value), [cp.norm1(codes, axis=1) <= 0.6]).solve(cp.CLARABEL)
    assert model.objective_ == pytest.approx(best, rel=1e-5)


def test_a_tensor_of_counts_against_cvxpy():
    X, y, exposure = small_counts()
    task = X[:, 0].astype(int)
    options = FIXED | {"fit_intercept": False, "tol": 1e-6}
    model = counted(sharing.Multilinear(alpha=0.05), [0, 1], 6, **options)
    model.fit(np.c_[task // 3, task % 3, X[:, 1:], exposure], y)

    def overlapped(V, S):
        columns = cp.hstack([V[:3], V[3:]])
        rows = cp.vstack([cp.vec(V[:3], "C"), cp.vec(V[3:], "C")])
        return 0.05 * sum(map(cp.normNuc, (rows, columns, V))), []

    optimum = Oracle(model, X, y, overlapped, offset=np.log(exposure)).optimum()
    assert model.objective_ == pytest.approx(optimum, rel=1e-5)


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_every_kind_predicts_saves_and_adapts(kind, tmp_path):
    (X, y, _), (new, later, mean) = claims(600, 1), claims(1500, 2)
    ridges = {} if kind == "auto" else {"shared_alpha": 0.01, "intercept_alpha": 0.3}
    on_claims(kind, **ridges).fit(X, y).save(tmp_path / "m")
    model, pooled = manyfit.load(tmp_path / "m"), on_claims(sharing.Pooled(), **ridges).fit(X, y)
    limit = 0.5 * mean_poisson_deviance(mean, pooled.predict(new))
    assert mean_poisson_deviance(mean, model.predict(new)) < limit
    assert mean_poisson_deviance(mean, model.adapt(new, later).predict(new)) < limit
    doubled = model.predict(new.assign(years=2 * new.years))
    np.testing.assert_allclose(doubled, 2 * model.predict(new))
    lower, upper = model.predict_interval(new).T
    assert 0.88 < ((lower <= later) & (later <= upper)).mean() < 0.98


def test_the_exposures_unit_moves_only_the_intercepts():
    X, y, _ = claims(400, 1)
    years, days = (on_claims(sharing.Mean()).fit(X.assign(years=X.years * k), y) for k in (1, 365))
    np.testing.assert_allclose(days.coef_, years.coef_, atol=1e-6)
    np.testing.assert_allclose(days.intercept_, years.intercept_ - np.log(365), atol=1e-6)


def test_unseen_tasks_get_the_mean_count():
    X, y, _ = claims(3000, 1, n_regions=100)
    model = counted(sharing.Mean(), "region", "years", unseen="ignore", cv=3).fit(X, y)
    unseen = X.assign(region=-1)
    assert model.predict(unseen).sum() == pytest.approx(y.sum(), rel=0.01)
    lower, upper = model.predict_interval(unseen).T
    assert 0.88 < ((lower <= y) & (y <= upper)).mean() < 0.98


@pytest.mark.parametrize("kind", [sharing.Independent(1.0), sharing.Dictionary(2, radius=1.0)])
def test_a_task_without_events_has_a_small_finite_rate(kind):
    X, y, _ = claims(300, 1)
    model = on_claims(kind, shared_alpha=0.1, intercept_alpha=0.0).fit(X, y * (X.region > 0))
    assert np.isfinite(model.intercept_).all()
    assert model.predict(X[X.region == 0]).max() < 1e-3


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("claims", -1, "target 'claims', row 7 has -1, .* whole number"),
        ("claims", 0.5, "target 'claims', row 7 has 0.5, .* whole number"),
        ("years", 0, "exposure column 'years', row 7 has 0"),
        ("years", np.nan, "exposure column 'years', row 7 is empty"),
    ],
)
def test_a_bad_cell_is_named(column, value, message):
    X, y, _ = claims(50, 1)
    X["claims"] = y.astype(float)
    X.loc[7, column] = value
    with pytest.raises(ValueError, match=message):
        on_claims(sharing.Mean()).fit(X.drop(columns="claims"), X.claims)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"loss": "squared"}, "exposure needs a loss with a log link"),
        ({"exposure": "region"}, "both the task and the exposure"),
        ({"exposure": "year"}, "exposure='year' is not a column"),
    ],
)
def test_a_bad_exposure_is_refused(params, message):
    with pytest.raises(ValueError, match=message):
        on_claims(sharing.Mean()).set_params(**params).fit(*claims(50, 1)[:2])
