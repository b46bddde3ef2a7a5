"""A table of sales with no rows for the days that sold nothing."""

import numpy as np
import pandas as pd
import pytest

from manyfit import ManyfitRegressor

ITEM, DAY = np.divmod(np.arange(6 * 30), 30)
X = pd.DataFrame({"item": ITEM, "day": pd.bdate_range("2024", periods=30, tz="Asia/Tokyo")[DAY]})
Y = np.random.default_rng(0).poisson(0.6 + 0.2 * ITEM) + (DAY == 0) * 1.0
PAST, SOLD = DAY < 25, Y > 0


def fit(rows, **options):
    options = {"time": "day", "loss": "squared", "shared": "linear", "cv": 2} | options
    return ManyfitRegressor("item", **options).fit(X[rows], Y[rows])


def test_gaps_that_look_like_zeros_are_noticed():
    with pytest.warns(UserWarning, match="have no row.*gaps='zero'"):
        assert "have no row" in str(fit(PAST & SOLD).summary())


def test_gaps_as_zeros_give_the_forecasts_of_the_full_table_also_after_an_update():
    full, sparse = fit(PAST), fit(PAST & SOLD, gaps="zero")
    pd.testing.assert_frame_equal(sparse.forecast(3), full.forecast(3))
    news = ~PAST & SOLD & (ITEM > 0)  # the first item sells no more
    full, sparse = full.update(X[~PAST], (Y * news)[~PAST]), sparse.update(X[news], Y[news])
    pd.testing.assert_frame_equal(sparse.forecast(3), full.forecast(3))


@pytest.mark.parametrize("options", [{"gaps": "none"}, {"gaps": "zero", "time": None}])
def test_a_bad_choice_of_gaps_is_refused(options):
    with pytest.raises(ValueError, match="gaps="):
        fit(PAST, **options)
