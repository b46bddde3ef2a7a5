"""Quantiles, joint draws and totals; the target's range; and tasks of unlike sizes."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import manyfit
from manyfit import ManyfitRegressor


def linear(**options):
    return ManyfitRegressor("task", shared="linear", unseen="ignore", cv=3, **options)


def table(n_tasks, n_rows, seed=0):
    """The rows, each one's task's effect, and the generator."""
    rng = np.random.default_rng(seed)
    task, t = np.divmod(np.arange(n_tasks * n_rows), n_rows)
    X = pd.DataFrame({"task": task, "x": rng.normal(size=len(task))}, index=t)
    return X, rng.normal(size=n_tasks)[task], rng


def inside(ends, y):
    return np.mean((ends[:, 0] <= y) & (y <= ends[:, -1]))


@pytest.fixture(scope="module", params=["squared", "negative_binomial", "gamma"])
def fitted(request):
    X, effect, rng = table(300, 20)
    mean = np.exp(1.5 + 0.5 * effect + 0.3 * X["x"].to_numpy())
    y = {
        "squared": np.log(mean) + rng.normal(0, 0.5, len(X)) - 1.5,
        "negative_binomial": rng.poisson(mean * rng.gamma(6, 1 / 6, len(X))),
        "gamma": mean * rng.gamma(4, 1 / 4, len(X)),
    }[request.param]
    old = (X.index < 4) & (X["task"] < 150).to_numpy()
    return linear(loss=request.param).fit(X[old], y[old]), X[X.index >= 16], y[X.index >= 16]


def test_quantiles_agree_with_intervals_and_with_draws(fitted):
    model, X = fitted[0], fitted[1][::100]
    quantiles = model.predict_quantiles(X, [0.05, 0.5, 0.95])
    np.testing.assert_allclose(quantiles[:, [0, 2]], model.predict_interval(X), atol=1e-9)
    draws = model.sample(X, 4000, random_state=0)
    assert draws.shape == (4000, len(X))
    assert np.mean(draws < quantiles[:, 2]) < 0.957 and np.mean(draws <= quantiles[:, 2]) > 0.943
    assert draws.mean() == pytest.approx(model.predict(X).mean(), rel=0.1, abs=0.05)
    np.testing.assert_array_equal(model.sample(X, 4000, random_state=0), draws)


def test_totals_of_known_and_of_new_tasks_are_covered(fitted):
    model, X, y = fitted
    totals = model.predict_total(X, by="task")
    assert list(totals) == ["task", "prediction", "lower", "upper"]
    np.testing.assert_allclose(totals["prediction"], np.bincount(X["task"], model.predict(X)))
    ends, sums = totals[["lower", "upper"]].to_numpy(), np.bincount(X["task"], y)
    assert 0.84 < inside(ends[:150], sums[:150]) < 0.97
    assert 0.84 < inside(ends[150:], sums[150:]) < 0.97


def test_two_new_tasks_do_not_move_together(fitted):
    rows = pd.DataFrame({"task": [-1, -1, -2], "x": 0.0})
    together, apart = np.corrcoef(fitted[0].sample(rows, 2000, 0).T)[0, 1:]
    assert together > 0.25 and abs(apart) < 0.08


@pytest.mark.parametrize("quantiles", [[], [0.5, 1.0], [np.nan], "half"])
def test_a_bad_quantile_is_refused(fitted, quantiles):
    with pytest.raises(ValueError, match="between 0 and 1"):
        fitted[0].predict_quantiles(fitted[1][:2], quantiles)


def test_totals_of_forecasts_allow_for_what_series_share():
    """Walks of each task's own, and a shock at each time that all of them meet."""
    X, _, rng = table(60, 80)
    X = X.assign(t=X.index)[["task", "t"]]
    y = rng.normal(0, 0.3, (60, 80)).cumsum(axis=1).ravel() + rng.normal(size=80)[X["t"]]
    past = X.index < 70
    model = linear(time="t").fit(X[past], y[past])
    by_time, by_task = (model.predict_total(X[~past], by) for by in ("t", "task"))
    half = (by_time["upper"] - by_time["lower"]) / 2
    assert half.mean() == pytest.approx(1.645 * 60, rel=0.4)  # independent errors would give 16
    spread = np.sqrt(0.3**2 * np.sum(np.arange(1, 11) ** 2) + 10)
    half = (by_task["upper"] - by_task["lower"]) / 2
    assert half.mean() == pytest.approx(1.645 * spread, rel=0.3)


@pytest.mark.parametrize("kind", ["spending", "share", "percent", "rating", "top_coded"])
def test_answers_stay_in_the_range_that_the_target_plainly_has(kind):
    X, effect, rng = table(20, 25)
    link = effect + X["x"].to_numpy() + rng.normal(0, 0.5, len(X))
    y, low, high = {
        "spending": (np.maximum(link, 0) * 50, 0, np.inf),
        "share": (expit(link), 0, 1),
        "percent": (100 * expit(1 + 1.5 * link), 0, 100),
        "rating": (np.clip(np.round(4.5 + link / 1.2), 1, 5), 1, 5),
        "top_coded": (np.minimum(link, 1.5), -np.inf, 1.5),
    }[kind]
    model, far = linear(loss="squared").fit(X, y), X.assign(x=3 * X["x"])
    answers = np.column_stack(
        [model.predict(far), model.predict_interval(far), model.sample(far, 9).T]
    )
    assert low <= answers.min() and answers.max() <= high


def test_a_target_that_has_merely_not_been_lower_is_not_clipped():
    X, effect, rng = table(20, 25)
    y = 10 + effect + X["x"].to_numpy() + rng.normal(0, 0.3, len(X))
    far = X.assign(x=-20.0)
    assert linear(loss="squared").fit(X, y).predict(far).mean() == pytest.approx(-10, abs=1)


def test_an_end_that_new_rows_pass_is_dropped():
    X, effect, _ = table(20, 25)
    model = linear(loss="squared").fit(X, np.maximum(effect + X["x"], 0))
    new = X[:25].assign(task=99)
    assert model.update(new, new["x"] - 9).predict(new).mean() < -5


@pytest.mark.parametrize("level", [0, 10])
def test_tasks_in_unlike_units_do_as_well_as_if_rescaled(level, tmp_path):
    X, _, rng = table(30, 80)
    unit = np.where(X["task"] % 5, 1, 1000)
    y, old = level + 2 * X["x"].to_numpy() + rng.normal(0, 0.5, len(X)), X.index < 30
    known = old & (X["task"] > 0).to_numpy()
    linear(loss="squared").fit(X[known], (unit * y)[known]).save(tmp_path / "model")
    model = manyfit.load(tmp_path / "model").update(X[old & ~known], (unit * y)[old & ~known])
    errors, ends = model.predict(X) / unit - y, model.predict_interval(X) / unit[:, None]
    for rows in ~old & (unit > 1), ~old & (unit == 1):
        assert errors[rows].std() < 0.56
        assert 0.85 < inside(ends[rows], y[rows]) < 0.95
    np.testing.assert_allclose(model.explain(X).sum(axis=1), model.predict(X), atol=1e-6)
    assert inside(model.predict_interval(X.assign(task=-1)), unit * y) > 0.85


def test_intervals_for_a_new_task_allow_for_how_few_were_seen():
    covered = []
    for seed in range(30):
        X, effect, rng = table(103, 10, seed)
        y, old = 3 * effect + rng.normal(size=len(X)), (X["task"] < 3).to_numpy()
        covered.append(inside(linear().fit(X[old], y[old]).predict_interval(X[~old]), y[~old]))
    assert 0.83 < np.mean(covered) < 0.97  # the normal law gives 0.72
