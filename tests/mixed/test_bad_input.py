"""Wrong input is refused by column and row. Degenerate input fits, with finite results."""

import warnings
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

from manyfit import ManyfitClassifier, ManyfitRegressor

PLAIN = {"shared": "linear", "slopes": ()}
both_models = pytest.mark.parametrize("options", [PLAIN, {"cv": 2}], ids=["plain", "default"])


def table(loss="squared"):
    rng, shop = np.random.default_rng(0), np.arange(8).repeat(8)
    X = pd.DataFrame({"shop": shop, "a": rng.normal(size=64), "b": rng.normal(size=64)})
    link = 1 + 0.4 * X.a + rng.normal(0, 0.6, 8)[shop]
    y = {
        "squared": rng.normal(link),
        "poisson": rng.poisson(np.exp(link)).astype(float),
        "logistic": rng.logistic(link) > 1,
    }
    return X, pd.Series(y[loss], name="sales")


def estimator(loss, **options):
    kind = ManyfitClassifier if loss in ("logistic", "ordinal") else ManyfitRegressor
    return kind("shop", loss=loss, **options)


@both_models
@pytest.mark.parametrize(
    ("loss", "value"),
    [
        ("poisson", -1), ("poisson", 2.5), ("negative_binomial", -3), ("negative_binomial", 0.5),
        ("gamma", 0), ("gamma", -1), ("lognormal", 0), ("squared", np.nan), ("student_t", np.inf),
    ],
)  # fmt: skip
def test_a_target_outside_the_range_of_the_loss(options, loss, value):
    X, y = table("poisson")
    y += 1
    y[[17, 40]] = value
    with pytest.raises(ValueError, match=r"(?=.*'sales').* row 17\b"):
        estimator(loss, **options).fit(X, y)


@both_models
@pytest.mark.parametrize("value", [0, -2, np.nan, np.inf])
def test_an_exposure_that_is_not_positive(options, value):
    X, y = table("poisson")
    X["days"] = np.where(np.isin(X.index, [17, 40]), value, 1.0)
    with pytest.raises(ValueError, match=r"'days'.* row 17\b"):
        estimator("poisson", exposure="days", **options).fit(X, y)


@both_models
def test_an_exposure_needs_a_log_link(options):
    X, y = table()
    with pytest.raises(ValueError, match="log link"):
        estimator("squared", exposure="b", **options).fit(X.abs(), y)


@both_models
@pytest.mark.parametrize(
    ("roles", "column"),
    [
        ({"factors": ["shop"]}, "shop"), ({"exposure": "shop"}, "shop"), ({"time": "shop"}, "shop"),
        ({"slopes": ["shop"]}, "shop"), ({"factors": ["b", "b"]}, "b"),
        ({"factors": ["b"], "slopes": ["b"]}, "b"), ({"exposure": "b", "slopes": ["b"]}, "b"),
        ({"exposure": "b", "time": "b"}, "b"), ({"exposure": "b", "categorical": ["b"]}, "b"),
    ],
)  # fmt: skip
def test_a_column_with_two_roles(options, roles, column):
    with pytest.raises(ValueError, match=f"'{column}' is named .* one role"):
        estimator("poisson", **options | roles).fit(*table("poisson"))


def centred(X, y):
    return X, y - y.groupby(X.shop).transform("mean")


# The loss, the change to the table, and what the plain model says is not identified.
DEGENERATE = {
    "a variance of zero": ("squared", centred, None),
    "one level": ("poisson", lambda X, y: (X.assign(town="x"), y), "variance of 'town'"),
    "the task twice": ("squared", lambda X, y: (X.assign(town=-X.shop), y), "'shop', 'town'"),
    "a task of zeros": ("poisson", lambda X, y: (X, y * (X.shop > 0)), None),
    "only zeros": ("poisson", lambda X, y: (X, 0 * y), "'intercept'"),
    "one label a task": ("logistic", lambda X, y: (X, X.shop % 2), "levels of 'shop'"),
    "separation": ("logistic", lambda X, y: (X, X.a > 0), "separated along .*'a'"),
    "collinear": ("squared", lambda X, y: (X.assign(c=X.a - X.b), y), "'a', 'b', 'c'"),
    "no features": ("logistic", lambda X, y: (X[["shop"]], y), None),
}


@both_models
@pytest.mark.parametrize("case", DEGENERATE)
def test_degenerate_tables_fit(options, case):
    loss, change, doubt = DEGENERATE[case]
    X, y = change(*table(loss))
    model = estimator(loss, factors=["town"] * ("town" in X), **options)
    is_open = doubt and options is PLAIN
    with pytest.warns(match="not identified") if is_open else nullcontext() as caught:
        warnings.simplefilter("error", ConvergenceWarning)
        model.fit(X, y)
    if is_open:
        assert pytest.RaisesExc(match=doubt).matches(caught[0].message)
        assert "not identified" in str(model.summary())
    results = [model.effects()[["estimate", "se"]], model.explain(X), *model.variances_.values()]
    results += [model.shared_effects()[["estimate", "se"]]] if options is PLAIN else []
    model.set_params(unseen="ignore")
    for rows in (X, X.assign(shop=99)):
        answer = model.predict_proba if loss == "logistic" else model.predict_interval
        results += [model.predict(rows), answer(rows)]
    assert all(np.isfinite(np.asarray(result, float)).all() for result in results)
    if case in ("separation", "one label a task"):
        assert model.score(X, y) > 0.9
    if case == "a task of zeros":
        assert 0 < model.predict(X)[:8].mean() < 0.7
    if case == "only zeros":
        assert_allclose(model.predict(X), 0, atol=0.05)
