"""`loss="auto"`, the column of trials, and the order of classes."""

from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from manyfit import ManyfitClassifier, ManyfitRegressor

PLAIN = {"shared": "linear", "slopes": ()}
QUICK = {"shared": "linear", "cv": 2}
TASK, PERIOD = np.divmod(np.arange(20 * 24), 24)
X = pd.DataFrame({"id": TASK, "x": np.random.default_rng(0).normal(size=len(TASK))})
LINK = np.random.default_rng(1).normal(size=20)[TASK] + 0.6 * X["x"].to_numpy()
MEAN = np.exp(LINK)
DRAWS = {
    "squared": lambda rng: rng.normal(20 + 3 * LINK),
    "negative_binomial": lambda rng: 1.0 * rng.poisson(2 * MEAN * rng.gamma(4, 1 / 4, len(X))),
    "lognormal": lambda rng: (1e6 * MEAN * rng.lognormal(0, 0.5, len(X))).round(),
    "gamma": lambda rng: MEAN * rng.gamma(0.4, 1, len(X)),
    "tweedie": lambda rng: rng.gamma(2 * rng.poisson(MEAN**0.7), 30 * MEAN**0.3),
    "beta": lambda rng: rng.beta(20 * expit(LINK - 2), 20 * expit(2 - LINK)).clip(1e-6, 1 - 1e-6),
}


def rmse(y, predicted):
    return np.sqrt(np.mean((y - predicted) ** 2))


@cache
def fitted(loss):
    y = DRAWS[loss](np.random.default_rng(2))
    return y, ManyfitRegressor("id", **QUICK).fit(X, y)


@pytest.mark.parametrize("loss", DRAWS)
def test_the_loss_that_drew_the_target_is_chosen(loss):
    assert fitted(loss)[1].loss_ == loss


@pytest.mark.parametrize(
    ("loss", "odd"),
    [("negative_binomial", 2.5), ("negative_binomial", -1), ("lognormal", 0), ("lognormal", -3),
     ("beta", 1)],
)  # fmt: skip
def test_one_odd_value_decides_nothing(loss, odd):
    (y, usual), is_odd = fitted(loss), np.abs(LINK) == np.abs(LINK).min()
    model = ManyfitRegressor("id", typos="keep", **QUICK).fit(X, np.where(is_odd, odd, y))
    assert model.loss_ == loss
    assert rmse(usual.predict(X), model.predict(X)) < 0.15 * usual.predict(X).std()


def test_later_rows_are_not_bound_to_a_loss_that_was_chosen():
    y, model = fitted("lognormal")
    assert_allclose(model.update(X[:2], [0.0, 2e6]).predict(X[30:]), model.predict(X[30:]))
    with pytest.warns(UserWarning, match="row 1 has -5, beyond the range of the lognormal"):
        assert np.isfinite(model.update(X[:2], [1e6, -5]).predict(X)).all()
    with pytest.raises(ValueError, match="row 0 has 0, but loss='lognormal' needs"):
        ManyfitRegressor("id", loss="lognormal", **PLAIN).fit(X, y).update(X[:2], [0.0, 2e6])


def test_a_series_that_has_stopped_is_not_taken_for_an_accident():
    timed, rng = X[["id"]].assign(t=PERIOD), np.random.default_rng(2)
    y = np.logspace(1, 4, 20)[TASK] * rng.lognormal(0, 0.05, len(X))
    model = ManyfitRegressor("id", time="t", **QUICK)
    ahead = pd.DataFrame({"id": range(20), "t": 24})
    closed = model.fit(timed, y * (PERIOD != 7)).predict(ahead)
    assert_allclose(closed, np.logspace(1, 4, 20), rtol=0.1)
    stopped = model.fit(timed, y * ((TASK != 12) | (PERIOD < 14))).predict(ahead)
    assert model.loss_ != "lognormal"
    assert stopped[12] < 0.5 * closed[12]


def test_the_plain_model_chooses_nothing():
    counts = DRAWS["negative_binomial"](np.random.default_rng(2))
    sized = X.assign(n=counts + 3)
    for options, loss in [
        ({}, "squared"), ({"exposure": "n"}, "negative_binomial"), ({"trials": "n"}, "binomial"),
    ]:  # fmt: skip
        assert ManyfitRegressor("id", **PLAIN, **options).fit(sized, counts).loss_ == loss


def successes(spread=0.0, most=40):
    rng = np.random.default_rng(3)
    trials = rng.integers(1, most, len(X))
    return trials, rng.binomial(trials, expit(LINK - 1 + rng.normal(0, spread, len(X))))


def test_counts_of_trials_give_the_model_of_the_single_trials():
    trials, counts = successes(most=6)
    model = ManyfitRegressor("id", trials="n", **PLAIN).fit(X.assign(n=trials), counts)
    single = np.concatenate([np.arange(n) < k for n, k in zip(trials, counts, strict=True)])
    each = ManyfitClassifier("id", weights="repeats", **PLAIN).fit(
        X.loc[X.index.repeat(trials)], single
    )
    columns = ["estimate", "se"]
    assert_allclose(model.shared_effects()[columns], each.shared_effects()[columns], 2e-3)
    assert_allclose(model.predict(X.assign(n=7)), 7 * each.predict_proba(X)[:, 1], 2e-3)
    assert not model.predict_interval(X[:3].assign(n=0)).any()
    assert model.residuals(X.assign(n=trials), counts).std() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("options", [QUICK, {"loss": "binomial", **PLAIN}])
def test_a_share_with_its_trials_as_the_weight_does_as_the_counts(options):
    trials, counts = successes()
    old, sized = PERIOD < 16, X.assign(n=trials)
    counted = ManyfitRegressor("id", trials="n", **options).fit(sized[old], counts[old])
    shares = ManyfitRegressor("id", **options).fit(X[old], (counts / trials)[old], trials[old])
    assert shares.loss_ == "binomial"
    assert_allclose(shares.predict(X) * trials, counted.predict(sized))
    counted = counted.update(sized[~old], counts[~old])
    shares = shares.update(X[~old], (counts / trials)[~old], trials[~old])
    assert_allclose(shares.predict(X) * trials, counted.predict(sized))


def test_intervals_hold_where_a_rows_trials_err_together():
    trials, counts = successes(spread=0.5, most=3000)
    trials[::2], counts[::2] = (own[::2] for own in successes(spread=0.5, most=20))
    old, sized = PERIOD < 12, X.assign(n=trials)
    model = ManyfitRegressor("id", trials="n", **QUICK).fit(sized[old], counts[old])
    low, high = model.predict_interval(sized).T
    is_inside = (low <= counts) & (counts <= high)
    assert 0.82 < is_inside[~old & (trials > 20)].mean() < 0.97
    assert is_inside[~old & (trials < 20)].mean() > 0.87
    held_out = model.held_out_
    assert held_out.predictions["model"].sum() == pytest.approx(counts[old].sum(), rel=0.1)
    assert model.summary().roles["trials"] == ["n"]


@pytest.mark.parametrize(
    ("options", "n", "y", "match"),
    [
        ({"trials": "n"}, 3, 4, "row 0 has 4, but with trials it must be a whole number"),
        ({"trials": "n"}, 3, 0.5, "row 0 has 0.5"),
        ({"trials": "n"}, 2.5, 1, "trials column 'n', row 0 has 2.5"),
        ({"trials": "n", "loss": "poisson"}, 3, 1, "cannot go with loss='poisson'"),
        ({"trials": "n", "exposure": "x"}, 3, 1, "cannot go with exposure"),
        ({"loss": "binomial"}, 3, 2, "needs either a column of trials"),
        ({"loss": "beta"}, 3, 1, "above 0 and below 1"),
    ],
)
def test_what_cannot_be_successes_is_refused(options, n, y, match):
    with pytest.raises(ValueError, match=match):
        ManyfitRegressor("id", **options).fit(X.assign(n=n), np.full(len(X), y))


def test_ordinal_words_need_an_order_and_numerals_have_one():
    level = np.digitize(LINK + np.random.default_rng(2).logistic(size=len(X)), [-1, 1])
    model, words = ManyfitClassifier("id", loss="ordinal", **PLAIN), ["low", "mid", "high"]
    with pytest.raises(ValueError, match=r"needs the order of the labels.*ordered categorical"):
        model.fit(X, np.array(words)[level])
    expected = model.fit(X, level).predict_proba(X)
    for labels, y in [
        (words, pl.Series(np.array(words)[level]).cast(pl.Enum(words))),
        (["-1", "9", "10"], np.array(["-1", "9", "10"])[level]),
    ]:
        assert model.fit(X, y).classes_.tolist() == labels
        assert_allclose(model.predict_proba(X), expected)


def test_a_log_link_takes_a_power_of_a_skewed_feature_and_an_exponential_as_it_is():
    rng = np.random.default_rng(4)
    sized = X[["id"]].assign(size=rng.lognormal(5, 1.5, len(X)), age=rng.exponential(1, len(X)))
    y = sized["size"] * np.exp(-sized["age"]) * rng.lognormal(0, 0.2, len(X))
    model = ManyfitRegressor("id", cv=2).fit(sized, y)
    far = pd.DataFrame({"id": 0, "size": [3 * sized["size"].max(), 100.0], "age": [1.0, 4.0]})
    assert_allclose(model.predict(far), far["size"] * np.exp(-far["age"]), rtol=0.25)
    assert "The linear part takes the logarithms of 'size'." in model.summary().notes


def test_a_loss_that_comes_close_stays_as_a_member_and_learns_from_any_target():
    rng = np.random.default_rng(5)
    mean = 14 + 2 * LINK + 1.3 * np.exp(0.6 * LINK)  # between a sum and a product
    model = ManyfitRegressor("id", typos="keep", **QUICK).fit(X, rng.normal(mean, 0.7))
    assert model.loss_ == "squared"
    assert dict(model.blend_)["linear, with the lognormal loss"] > 0.1
    new = X[:12].assign(id=99)
    later = model.update(new, rng.normal(-1.0, 1.5, 12)).predict(new)
    assert later.mean() < 0.6 * model.predict(X).mean()
