"""Quantile residuals are standard normal where the model holds, and not where it fails."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats
from scipy.special import expit

from manyfit import ManyfitClassifier, ManyfitRegressor, plot

PLAIN = {"shared": "linear", "slopes": (), "cv": 2}
DRAWS = {
    "squared": lambda rng, f: rng.normal(f),
    "lognormal": lambda rng, f: rng.lognormal(f, 0.5),
    "student_t": lambda rng, f: f + rng.standard_t(3, len(f)),
    "poisson": lambda rng, f: rng.poisson(np.exp(f)),
    "negative_binomial": lambda rng, f: rng.poisson(rng.gamma(2, np.exp(1 + f) / 2)),
    "zero_inflated": lambda rng, f: rng.poisson(np.exp(2 + f)) * (rng.random(len(f)) < 0.7),
    "gamma": lambda rng, f: rng.gamma(3, np.exp(f)),
    "tweedie": lambda rng, f: rng.gamma(rng.poisson(np.exp(f / 2)), np.exp(f / 2)),
    "beta": lambda rng, f: rng.beta(10 * expit(f), 10 * expit(-f)),
    "binomial": lambda rng, f: rng.binomial(1 + np.arange(len(f)) % 9, expit(f)),
    "logistic": lambda rng, f: f > rng.logistic(size=len(f)),
    "ordinal": lambda rng, f: np.digitize(f + rng.logistic(size=len(f)), [-1, 0, 2]),
    "multinomial": lambda rng, f: (np.outer(f, [1, 0, -1]) + rng.gumbel(size=(len(f), 3))).argmax(
        1
    ),
}


def table(rng, n_tasks=200, size=5):
    task = np.arange(n_tasks).repeat(size)
    X = pd.DataFrame({"task": task, "x": rng.normal(size=len(task))})
    return X, rng.normal(0, 0.6, n_tasks)[task] + X.x.to_numpy() / 2


def assert_normal(scores):
    assert abs(scores.mean()) < 0.1
    assert scores.std() == pytest.approx(1, abs=0.07)
    assert stats.kstest(scores, "norm").statistic < 0.06


@pytest.mark.parametrize("loss", DRAWS)
def test_they_are_normal_on_fitted_rows_and_on_new_ones(loss):
    rng = np.random.default_rng(0)
    X, link = table(rng)
    y, later = DRAWS[loss](rng, link), DRAWS[loss](rng, link)
    if loss in ("logistic", "ordinal", "multinomial"):
        model = ManyfitClassifier("task", loss=loss.replace("multinomial", "logistic"), **PLAIN)
    else:
        model = ManyfitRegressor("task", loss=loss, **PLAIN)
    if loss == "binomial":
        X, model = X.assign(n=1 + np.arange(len(X)) % 9), model.set_params(trials="n")
    assert_normal(model.fit(X, y).residuals(X, y))
    assert_normal(model.residuals(X, later))


def test_they_allow_for_nested_effects_whose_errors_cancel():
    rng = np.random.default_rng(0)
    X, link = table(rng, 400, 3)
    X["site"] = X.task // 2
    link = 3 * link + rng.normal(0, 2, 200)[X.site]
    y, later = rng.normal(link), rng.normal(link)
    model = ManyfitRegressor("task", factors=["site"], **PLAIN).fit(X, y)
    assert_normal(model.residuals(X, y))
    assert_normal(model.residuals(X, later))


def test_they_allow_for_known_variances():
    rng = np.random.default_rng(0)
    X, link = table(rng, 1000, 1)
    variance = rng.lognormal(-1, 1, 1000)
    y = rng.normal(link, variance**0.5)
    model = ManyfitRegressor("task", weights="precision").fit(X, y, 1 / variance)
    assert_normal(model.residuals(X, y, 1 / variance))


def test_the_figure_shows_a_wrong_loss_and_a_missing_curve():
    rng = np.random.default_rng(0)
    X, link = table(rng)
    y = DRAWS["negative_binomial"](rng, link + np.cos(2 * X.x.to_numpy()))
    model = ManyfitRegressor("task", loss="poisson", **PLAIN).fit(X, y)
    points = plot.residuals(model, X, y, ax=Figure().subplots()).collections[-1].get_offsets()
    assert np.array_equal(points[:, 1], np.sort(model.residuals(X, y)))
    assert np.polyfit(*points.T, 1)[0] > 1.5
    median = plot.residuals(model, X, y, against="x", ax=Figure().subplots()).lines[-2]
    assert np.corrcoef(np.cos(2 * median.get_xdata()), median.get_ydata())[0, 1] > 0.8
