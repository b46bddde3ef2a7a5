"""Ordinary inputs that could give a bad model in silence."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.metrics import log_loss

import manyfit
from manyfit import MultiTaskClassifier, MultiTaskRegressor, TypoWarning, sharing

FIXED = {"shared_alpha": 0.1, "intercept_alpha": 0.3}


def draw(n_tasks=30, n_rows=5, seed=0):
    rng = np.random.default_rng(seed)
    task = np.repeat(np.arange(n_tasks), n_rows)
    a, b, noise = rng.normal(size=(3, len(task)))
    y = rng.normal(size=n_tasks)[task] + rng.normal(1, 0.5, n_tasks)[task] * a - b + noise / 2
    return pd.DataFrame({"task": task, "a": a, "b": b}), y


X, y = draw()
SURVEY = np.random.default_rng(1).uniform(200, 1800, len(y))


def quick(**params):
    return MultiTaskRegressor("task", **{"sharing": sharing.Mean(0.1), **FIXED, **params})


@pytest.mark.parametrize(
    ("model", "target", "method"),
    [
        (MultiTaskRegressor("task"), y, "predict_interval"),
        (MultiTaskClassifier("task", sharing.RandomEffects()), y > 0, "predict_proba"),
        (quick(), y, "predict_interval"),
    ],
    ids=["auto", "classifier", "given"],
)
def test_the_scale_of_weights_and_copies_of_the_table_change_nothing(model, target, method):
    def answers(rows, weight):
        model.fit(X.iloc[rows], target[rows], sample_weight=weight[rows])
        return getattr(model, method)(X)

    rows = np.arange(len(y))
    plain = answers(rows, SURVEY)
    np.testing.assert_allclose(answers(np.tile(rows, 2), SURVEY / SURVEY.sum()), plain, atol=1e-3)


def test_repeats_means_more_observations():
    model, tenfold = MultiTaskRegressor("task", sharing.RandomEffects()), np.full(len(y), 10.0)
    once = model.fit(X, y, sample_weight=tenfold).noise_variance_
    assert model.set_params(weights="repeats").fit(X, y, tenfold).noise_variance_ < 0.7 * once


def test_real_counts_do_as_well_as_the_long_table():
    long, link = draw(20, 60)
    long = long.assign(a=long["a"] > 0, b=long["b"] > 0, label=link > 0)
    short = long.value_counts().reset_index()
    columns, model = ["task", "a", "b"], MultiTaskClassifier("task", sharing.Mean())
    expected = model.fit(long[columns], long["label"]).predict_proba(long)
    model.fit(short[columns], short["label"], sample_weight=short["count"])
    np.testing.assert_allclose(model.predict_proba(long), expected, atol=1e-3)


def test_adapt_reads_weights_as_fit_does():
    new, rows = X.assign(task=X["task"] + 100), slice(10)
    model = MultiTaskRegressor("task", sharing.RandomEffects()).fit(X, y, SURVEY)
    plain, heavy = (model.adapt(new[rows], y[rows], weight).coef_ for weight in (None, 500))
    np.testing.assert_allclose(heavy, plain)
    given = quick(tol=1e-10).fit(X, y, SURVEY)  # here the objective decides, on the scale of fit
    again = given.adapt(X[rows], y[rows], SURVEY[rows])
    np.testing.assert_allclose(again.coef_, given.coef_, atol=1e-4)


def test_adapt_warns_if_a_known_task_gets_fewer_rows(recwarn):
    model = quick().fit(X, y)
    model = model.adapt(X[:15].assign(task=[0] * 5 + [1] * 9 + [99]), y[:15])
    assert not recwarn
    with pytest.warns(UserWarning, match="to 1: the first had 9 and now has 5"):
        model.adapt(X[:10], y[:10])


def with_typo(values):
    return np.where(np.arange(len(values)) == 17, 99_999, values)


def test_a_typo_is_named_by_its_row_and_column():
    with pytest.warns(TypoWarning, match="99999 in the target y, row 17"):
        quick().fit(X, with_typo(y))
    with pytest.warns(TypoWarning, match="99999 in column 'b', row 17"):
        quick().fit(X.assign(b=with_typo(X["b"])), y, sample_weight=X["task"] > 0)
    with pytest.warns(TypoWarning, match="99999 in y's column 'v', row 17"):
        quick().set_params(task=None).fit(X, pd.DataFrame({"u": 1e6 * y, "v": with_typo(y)}))
    with pytest.warns(TypoWarning, match="99999 in the target y, row 17"):
        manyfit.MatrixCompletion(alpha=1e6).fit(np.c_[X["task"], X.index % 5], with_typo(y))
    quick().fit(X, with_typo(y), sample_weight=X.index != 17)


@pytest.mark.filterwarnings("error::manyfit.TypoWarning")
@pytest.mark.parametrize(
    ("model", "table", "target"),
    [
        (manyfit.TensorCompletion(), np.c_[X["task"], X.index % 5, X.index % 2], with_typo(y)),
        (manyfit.SharedNetworkRegressor("task"), X, with_typo(y)),
        (manyfit.SharedNetworkClassifier("task"), X.assign(b=with_typo(X["b"])), y > 0),
        (manyfit.LatentSubcategoryClassifier("task"), X.assign(b=with_typo(X["b"])), y > 0),
        (MultiTaskClassifier("task"), X.assign(b=with_typo(X["b"])), y > 0),
        (quick(), X, with_typo(y + 10_000 * X["task"])),  # far for its own task alone
    ],
    ids=lambda value: type(value).__name__,
)
def test_every_estimator_warns_of_a_typo_before_it_fits(model, table, target):
    with pytest.raises(TypoWarning, match=r"99999 in (the target y|column 'b'), row 17"):
        model.fit(table, target)


def test_a_target_that_only_its_features_give_away_is_named():
    with pytest.warns(TypoWarning, match="0 in the target y, row 17"):
        quick().fit(X, np.where(X.index == 17, 0, y + 20 * X["b"] + 100))


def test_the_order_of_the_columns_changes_nothing():
    model = MultiTaskRegressor("task", sharing.Mean())
    turned = model.fit(X[["b", "task", "a"]], y).predict(X)
    np.testing.assert_allclose(turned, model.fit(X, y).predict(X), atol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, float])
def test_a_column_that_varies_by_rounding_is_constant(dtype):
    total = np.random.default_rng(0).dirichlet(np.ones(7), len(y)).astype(np.float32).sum(axis=1)
    model = quick().fit(X.assign(total=total.astype(dtype)), y)
    np.testing.assert_allclose(model.predict(X.assign(total=1.01)), quick().fit(X, y).predict(X))


@pytest.mark.parametrize("kind", [sharing.RandomEffects(), sharing.Mean(1.0)], ids=str)
def test_a_new_task_has_the_mean_probability_over_tasks(kind):
    rng = np.random.default_rng(2)
    task = np.repeat(np.arange(200), 25)
    label = rng.normal(-2.5, 2, 200)[task] > rng.logistic(size=len(task))
    rows = {"task": task, "a": rng.normal(size=len(task))}
    model = MultiTaskClassifier("task", kind, unseen="ignore", **FIXED).fit(rows, label)
    new = rows | {"task": task + 200}
    shares, median = model.predict_proba(new)[:, 1], 1 / (1 + np.exp(-model.decision_function(new)))
    assert shares.mean() == pytest.approx(label.mean(), rel=0.05)
    assert log_loss(label, shares) < log_loss(label, median)


DAYS = np.arange(len(y)) % 7


@pytest.mark.parametrize(
    ("library", "column"),
    [
        (pd.DataFrame, pd.PeriodIndex([pd.Period("2024-03-01") + day for day in DAYS.tolist()])),
        (pd.DataFrame, [datetime.time(day) for day in DAYS]),
        (pd.DataFrame, [datetime.timedelta(day) for day in DAYS.tolist()]),
        (pd.DataFrame, pd.to_datetime(DAYS, unit="D", utc=True).tz_convert("Asia/Tokyo")),
        (pd.DataFrame, pd.array(DAYS, "Int64")),
        (pl.DataFrame, pl.Series([datetime.time(day) for day in DAYS])),
        (pl.DataFrame, pl.Series(DAYS).cast(pl.Int128)),
        (pl.DataFrame, pl.Series(DAYS).cast(pl.Decimal(10, 2))),
        (dict, list(np.datetime64("2024-03-01", "ns") + DAYS.astype("timedelta64[D]"))),
        (dict, [datetime.date(2024, 3, 1 + day) for day in DAYS]),
    ],
)
def test_times_and_wide_numbers_are_numbers_or_ids(library, column):
    plain, odd = X.assign(day=DAYS), library(X.to_dict("list") | {"day": column})
    for model in (quick(), quick().set_params(task="day")):
        expected = model.fit(plain, y).predict(plain)
        np.testing.assert_allclose(model.fit(odd, y).predict(odd), expected, atol=1e-6)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, dict])
@pytest.mark.parametrize("cell", [[1.0, 2.0], [1.0], {"x": 1}])
@pytest.mark.parametrize("task", ["task", "odd"])
def test_a_column_of_lists_is_named(library, cell, task):
    odd = library(X.to_dict("list") | {"odd": [cell] * len(y)})
    with pytest.raises(ValueError, match=r"olumn 'odd'.*(spread|make it text)"):
        quick().set_params(task=task).fit(odd, y)


def test_a_lazy_frame_is_to_be_collected():
    with pytest.raises(ValueError, match=r"lazy frame.*X.collect\(\)"):
        quick().fit(pl.from_pandas(X).lazy(), y)


@pytest.mark.parametrize("spell", ["{:.1f}".format, "{:.0%}".format, lambda v: f"${v * 1e4:,.0f}"])
def test_numbers_as_text_are_questioned(spell):
    text = X.assign(b=X["b"].map(spell))
    with pytest.warns(UserWarning, match="column 'b' holds numbers as text"):
        quick().fit(text, y)
    quick().fit(text.astype({"b": "category"}), y)


def test_codes_as_text_are_not_questioned():
    quick().fit(X.assign(size=DAYS.astype(str), zip=[f"{n % 40:05}" for n in X.index]), y)


@pytest.mark.parametrize("kind", ["auto", sharing.Mean()], ids=repr)
def test_a_slow_fit_says_so_before_it_starts(kind):
    many, target = draw(100)
    with pytest.raises(UserWarning, match="will be slow: the column 'code' has 250 levels"):
        MultiTaskRegressor("task", kind).fit(
            many.assign(code=[f"c{n % 250}" for n in range(500)]), target
        )
