"""`forecast`, which makes the rows of the future itself."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from manyfit import ManyfitClassifier, ManyfitRegressor
from manyfit._loading import open_predictor

DAYS = pd.bdate_range("2024-01-01", periods=25)
ALL = pd.DataFrame({"shop": np.repeat(["a", "b", "c"], 25), "day": np.tile(DAYS, 3)})
ALL["area"] = ALL["shop"].map({"a": 10.5, "b": 20.0, "c": np.nan})
ALL["price"] = np.random.default_rng(0).uniform(1, 2, 75)
Y = 20 - 5 * ALL["price"] + np.repeat([0, 3, 6], 25) + np.random.default_rng(1).normal(0, 0.2, 75)
PAST = ALL["day"] < DAYS[20]
NEXT = ALL[~PAST].reset_index(drop=True)


def fit(X, y, task="shop", time="day", make=ManyfitRegressor, **options):
    return make(task, time=time, shared="linear", cv=2, **options).fit(X, y)


@pytest.fixture(scope="module")
def model():
    return fit(ALL[PAST], Y[PAST])


def test_a_forecast_is_the_prediction_of_the_rows_that_came(model):
    future = ALL[["price", "day", "shop"]].sample(frac=1, random_state=0)
    found = model.forecast(5, future, coverage=0.8)
    assert list(found) == ["shop", "day", "prediction", "lower", "upper"]
    np.testing.assert_array_equal(found[["shop", "day"]], NEXT[["shop", "day"]])
    np.testing.assert_allclose(found["prediction"], model.predict(NEXT))
    np.testing.assert_allclose(found[["lower", "upper"]], model.predict_interval(NEXT, 0.8))
    pd.testing.assert_frame_equal(model.future_rows(5, future), NEXT, check_dtype=False)


def test_one_row_of_the_future_may_serve_all_tasks_or_all_periods(model):
    by_day = model.future_rows(2, {"day": ["2024-01-30", "2024-01-29"], "price": [2.0, 1.0]})
    assert by_day["price"].tolist() == [1, 2] * 3
    by_shop = model.future_rows(2, {"shop": ["c", "b", "a"], "price": [3, 2, 1]})
    assert by_shop["price"].tolist() == [1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize(
    ("horizon", "future", "message"),
    [(5, None, "'price' change with time"), (5, NEXT[["day"]], "'price' change with time"),
     (6, NEXT, "no rows for shop a, day 2024-02-05"), (5, NEXT[["day", "price"]], "has 3 rows"),
     (0, NEXT, "horizon=0"), (2.5, NEXT, "horizon=2.5"), (10**9, NEXT, "over the limit")],
)  # fmt: skip
def test_what_a_forecast_lacks_is_named(model, horizon, future, message):
    with pytest.raises(ValueError, match=message):
        model.forecast(horizon, future)


def test_a_model_with_no_time_says_so():
    with pytest.raises(ValueError, match="fitted with time"):
        fit(ALL[["shop"]], Y, time=None, slopes=()).forecast(3)


def test_an_update_moves_the_start_and_adds_its_tasks(model):
    news = NEXT[NEXT["day"] == DAYS[20]].replace({"shop": {"c": "aa"}})
    found = model.update(news, [15, 18, 21]).forecast(1, {"price": 1.5})
    assert found["shop"].tolist() == ["a", "aa", "b", "c"]
    assert (found["day"] == DAYS[21]).all()


def test_a_stored_predictor_forecasts_the_same(model, tmp_path):
    model.save(tmp_path / "model")
    stored = open_predictor(tmp_path / "model").forecast(5, NEXT)
    pd.testing.assert_frame_equal(stored, model.forecast(5, NEXT))


def test_a_factor_that_tells_rows_apart_has_series_of_its_own():
    shop, item, year = np.indices((2, 3, 8)).reshape(3, -1)
    X = pl.DataFrame({"shop": shop, "item": item, "day": 2000 + year})
    y = shop + 10 * item + np.random.default_rng(0).normal(0, 0.1, len(X))
    found = fit(X, y, factors=["item"]).forecast(1)
    assert found["day"].to_list() == [2008] * 6
    np.testing.assert_allclose(found["prediction"], found["shop"] + 10 * found["item"], atol=0.3)


def test_a_classifier_forecasts_from_an_array_with_no_task():
    X = np.arange(40.0)[:, None]
    found = fit(X, X[:, 0] > 20, None, 0, ManyfitClassifier).forecast(2)
    assert found["x0"].to_list() == [40, 41]
    assert found["prediction"].all() and found["probability_True"].min() > 0.5
