"""`time=` as a user meets it, on planted panels."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import manyfit
from manyfit import ManyfitClassifier, ManyfitRegressor
from manyfit.model_selection import ForwardSplit

NOISE = 0.15
ONE_FOLD = ForwardSplit("t", 1)


def rmse(a, b):
    return np.sqrt(np.mean((np.asarray(a) - np.asarray(b)) ** 2))


def panel(n_tasks=24, n_periods=72, season=1.0, step=0.08):
    """Random walks, a shared season of twelve periods and a feature."""
    rng = np.random.default_rng(0)
    task, t = np.divmod(np.arange(n_tasks * n_periods), n_periods)
    X = pd.DataFrame({"task": task, "t": t, "x": rng.normal(size=len(t))})
    walks = rng.normal(0, step, (n_tasks, n_periods)).cumsum(axis=1) + rng.normal(size=(n_tasks, 1))
    truth = walks.ravel() + season * np.sin(t * np.pi / 6) + 0.5 * X["x"].to_numpy()
    return X, truth + rng.normal(0, NOISE, len(t)), truth


def linear(task="task", **options):
    return ManyfitRegressor(task, time="t", shared="linear", unseen="ignore", **options)


X, y, TRUTH = panel()
IS_SHORT = X["task"] == 0  # it has three periods
IS_HOLE = X["t"].between(30, 32) & (X["task"] % 3 > 0)
OLD = (X["t"] < 60) & ~IS_HOLE & ~(IS_SHORT & (X["t"] < 57))
NEXT = X["t"] >= 60


@pytest.fixture(scope="module")
def model():
    return ManyfitRegressor("task", time="t", unseen="ignore").fit(X[OLD], y[OLD])


def test_forecasts_are_nearly_as_good_as_knowing_the_last_level(model):
    best = 0.08 * np.sqrt(6.5)  # the walk's own error over twelve steps
    assert rmse(model.predict(X[NEXT]), TRUTH[NEXT]) < 1.3 * best


def test_a_short_series_gets_the_season_of_the_long_ones(model):
    future = X[NEXT & IS_SHORT].assign(x=0.0)
    assert np.std(model.predict(future) - np.sin(future["t"] * np.pi / 6)) < 0.1


def test_a_hole_is_filled_from_both_sides(model):
    before = OLD & (X["t"] < 30)
    one_sided = linear().fit(X[before], y[before]).predict(X[IS_HOLE])
    error = rmse(model.predict(X[IS_HOLE]), TRUTH[IS_HOLE])
    assert error < min(0.13, 0.8 * rmse(one_sided, TRUTH[IS_HOLE]))


def test_intervals_cover_and_widen_with_the_horizon(model):
    lower, upper = model.predict_interval(X[NEXT]).T
    assert 0.84 < np.mean((lower < y[NEXT]) & (y[NEXT] < upper)) < 0.96
    widths = np.ptp(
        model.predict_interval({"task": [1] * 12, "t": range(60, 72), "x": [0] * 12}), 1
    )
    assert (np.diff(widths) > 0).all() and widths[-1] > 1.4 * widths[0]


def test_an_update_moves_the_forecast_as_a_refit_would(model):
    news, later = X["t"].between(60, 65), X["t"] == 66
    before = model.predict(X[later])
    updated = model.update(X[news], y[news]).predict(X[later])
    refit = linear().fit(X[OLD | news], y[OLD | news]).predict(X[later])
    assert rmse(updated, refit) < 0.3 * rmse(before, refit)
    np.testing.assert_array_equal(model.predict(X[later]), before)


def test_an_update_takes_a_new_task_and_adapt_forgets(model):
    news, later = (X["task"] == 1) & X["t"].between(60, 65), (X["task"] == 1) & (X["t"] == 66)
    updated = model.update(X[news].assign(task=99), y[news])
    assert rmse(updated.predict(X[later].assign(task=99)), TRUTH[later]) < 0.3
    with pytest.warns(UserWarning, match="call update"):
        adapted = model.adapt(X[news], y[news] + 1)
    assert rmse(adapted.predict(X[later]), TRUTH[later] + 1) < 0.3


def test_a_saved_model_predicts_and_updates_the_same(model, tmp_path):
    model.save(tmp_path / "model")
    loaded, news = manyfit.load(tmp_path / "model"), X["t"] == 60
    np.testing.assert_array_equal(loaded.predict_interval(X), model.predict_interval(X))
    updated = (own.update(X[news], y[news]) for own in (loaded, model))
    np.testing.assert_array_equal(*(own.predict(X[NEXT]) for own in updated))


def test_explanations_add_up(model):
    parts = model.explain(X[::5])
    np.testing.assert_allclose(parts.sum(axis=1), model.predict(X[::5]), atol=1e-8)
    assert np.polyfit(X["x"][::5], parts["x"], 1)[0] == pytest.approx(0.5, abs=0.02)


def test_a_task_is_credited_with_the_level_to_which_it_has_drifted():
    walks = np.random.default_rng(0).normal(size=(15, 40)).cumsum(axis=1)
    X = pd.DataFrame({"task": np.arange(15).repeat(40), "t": np.tile(np.arange(40), 15)})
    model = linear().fit(X, walks.ravel())
    parts = model.explain(pd.DataFrame({"task": np.arange(15), "t": 40}))
    assert np.std(parts["task"] - walks[:, -1]) < 0.15 * np.std(walks[:, -1])
    assert model.summary().variance_shares["task"] > 0.5


def test_the_summary_sets_the_forward_error_beside_naive_forecasts():
    X, y, _ = panel(n_tasks=8)
    last, table = X["t"] >= 66, y.reshape(8, -1)
    folds = [(np.flatnonzero(~last), np.flatnonzero(last))]
    errors = linear(cv=folds).fit(X, y).summary().errors
    assert errors["each task's last value"] == pytest.approx(rmse(table[:, 66:], table[:, [65]]))
    a_season_before = rmse(table[:, 66:], table[:, 54:60])
    assert errors["each task's value a season before"] == pytest.approx(a_season_before)
    forecast = linear().fit(X[~last], y[~last]).predict(X[last])
    assert errors["manyfit"] == pytest.approx(rmse(forecast, y[last]), rel=0.05)


def test_each_task_keeps_its_own_trend():
    X, y, truth = panel(n_periods=30, season=0.0, step=0.01)
    trend, old = np.linspace(-0.1, 0.1, 24)[X["task"]] * X["t"], X["t"] < 24
    forecast = linear().fit(X[old], (y + trend)[old]).predict(X[~old])
    assert rmse(forecast, (truth + trend)[~old]) < 0.08  # a flat forecast errs by 0.24


def test_a_new_task_gets_the_season_of_its_factor():
    X, y, truth = panel(season=0.0, step=0.01, n_periods=48)
    X["region"] = X["task"] % 3
    season = np.sin((X["t"] + 4 * X["region"]) * np.pi / 6)
    old = X["task"] > 0
    predicted = (
        linear(factors=["region"], cv=ONE_FOLD).fit(X[old], (y + season)[old]).predict(X[~old])
    )
    assert np.std(predicted - (truth + season)[~old]) < 0.15


def test_trees_find_a_curve_beside_the_drift():
    X, y, truth = panel(n_periods=40, season=0.0)
    curve, old = np.cos(2 * X["x"]), X["t"] < 36
    model = ManyfitRegressor("task", time="t").fit(X[old], (y + curve)[old])
    assert rmse(model.predict(X[~old]), (truth + curve)[~old]) < 0.25  # a line errs by 0.7


def test_dates_with_gaps_uneven_steps_and_repeats_in_any_order():
    rng = np.random.default_rng(0)
    day, task = rng.integers(200, size=1200), rng.integers(8, size=1200)
    truth = rng.normal(0, 0.03, (8, 200)).cumsum(axis=1)[task, day] + (day % 7 == 5) + task
    X = pd.DataFrame({"task": task, "t": pd.Timestamp("2024") + pd.to_timedelta(day, "D")})
    y, old = truth + rng.normal(0, NOISE, len(X)), (day < 186) & ((day < 60) | (day > 90))
    forecast = linear().fit(X[old], y[old]).predict(X[day >= 186])
    assert rmse(forecast, truth[day >= 186]) < 0.15
    text = X.assign(t=X["t"].dt.strftime("%Y-%m-%d"))
    again = linear().fit(text[old][::-1], y[old][::-1]).predict(text[day >= 186])
    np.testing.assert_allclose(again, forecast, atol=1e-6)


@pytest.mark.parametrize(
    "loss", ["student_t", "poisson", "negative_binomial", "gamma", "lognormal"]
)
def test_every_loss_follows_the_drift(loss):
    X, _, link = panel(n_tasks=16, n_periods=32, season=0.0, step=0.15)
    rng, old, X["size"] = np.random.default_rng(1), X["t"] < 30, 20.0 + X["task"]
    mean = link if loss == "student_t" else X["size"].to_numpy() * np.exp(link)
    y = {
        "student_t": lambda: mean + 0.1 * rng.standard_t(3, len(X)),
        "poisson": lambda: rng.poisson(mean),
        "negative_binomial": lambda: rng.poisson(rng.gamma(30, mean / 30)),
        "gamma": lambda: rng.gamma(30, mean / 30),
        "lognormal": lambda: mean * rng.lognormal(-0.02, 0.2, len(X)),
    }[loss]()
    exposure = None if loss == "student_t" else "size"
    model = linear(loss=loss, exposure=exposure, cv=ONE_FOLD).fit(X[old], y[old])
    level = (link - 0.5 * X["x"].to_numpy()).reshape(16, -1)
    with_no_drift = rmse(level[:, 30:], level[:, :30].mean(axis=1, keepdims=True))
    scale = np.asarray if loss == "student_t" else np.log
    assert rmse(scale(model.predict(X[~old])), scale(mean[~old])) < 0.75 * with_no_drift
    lower, upper = model.predict_interval(X[~old]).T
    assert np.mean((lower <= y[~old]) & (y[~old] <= upper)) > 0.78
    news, last = X["t"] == 30, X["t"] == 31
    rise = 0.2 if loss == "student_t" else 1
    low, high = (model.update(X[news], y[news] + more).predict(X[last]) for more in (0, rise))
    assert np.median(high - low) > 0.2 * rise


@pytest.mark.parametrize(("loss", "n_classes"), [("logistic", 2), ("logistic", 3), ("ordinal", 3)])
def test_the_classifier_follows_the_drift(loss, n_classes):
    X, _, link = panel(n_tasks=12, n_periods=24, season=0.0, step=0.5)
    X, link = X.loc[X.index.repeat(4)], link.repeat(4)
    chances = softmax(np.outer(link, np.arange(n_classes)), axis=1)
    if loss == "ordinal":
        chances = np.diff(expit([-np.inf, -1, 1, np.inf] - link[:, None]))
    y = (np.random.default_rng(1).random((len(X), 1)) > chances.cumsum(axis=1)).sum(axis=1)
    old, late = X["t"] < 23, X["t"] >= 20

    def error(columns, **role):
        model = ManyfitClassifier("task", loss=loss, shared="linear", slopes=(), **role)
        model.fit(X[old][columns], y[old])
        return rmse(model.predict_proba(X[late][columns]), chances[late])

    assert error(["task", "t", "x"], time="t", cv=ONE_FOLD) < 0.85 * error(["task", "x"])


@pytest.mark.parametrize(
    ("good", "bad"),
    [(1.0, np.nan), (1.0, np.inf), (1.0, "soon"), ("2024-01-31", "2024-02-31"),
     ("2024-01-31", ""), (pd.Timestamp("2024"), pd.NaT)],
)  # fmt: skip
def test_a_bad_time_is_an_error_that_names_the_row(model, good, bad):
    rows = X[:9].assign(t=[good] * 7 + [bad, good])
    with pytest.raises(ValueError, match=r"'t'.*row 7"):
        linear().fit(rows, y[:9])
    if good == 1.0:
        with pytest.raises(ValueError, match=r"'t'.*row 7"):
            model.predict(rows)


@pytest.mark.parametrize("n_periods", [1, 2, 3])
def test_few_periods_still_fit(n_periods):
    X, y, truth = panel(n_periods=4, season=0.0)
    X, y, truth = (
        X.loc[X.index.repeat(2)],
        np.column_stack([y, 2 * truth - y]).ravel(),
        truth.repeat(2),
    )
    old = X["t"] < n_periods
    model = ManyfitRegressor("task", time="t").fit(X[old], y[old])
    assert rmse(model.predict(X[~old]), truth[~old]) < 0.35
    assert np.isfinite(model.update(X[~old], y[~old]).predict_interval(X)).all()


def test_a_task_with_one_row_and_a_table_with_no_task_still_fit():
    old = (X["t"] < 36) & ((X["task"] > 0) | (X["t"] == 35))
    later = (X["task"] == 0) & (X["t"] == 36)
    assert rmse(linear().fit(X[old], y[old]).predict(X[later]), TRUTH[later]) < 0.4
    alone = linear(None).fit(X[["t", "x"]][:66], y[:66])
    assert np.std(alone.predict(X[["t", "x"]][66:72]) - TRUTH[66:72]) < 0.2


def test_forward_folds_train_on_all_the_past_and_test_on_what_follows(model):
    rows = X.sample(frac=0.5, random_state=0)
    time, tested = rows["t"].to_numpy(), []
    for train, test in ForwardSplit("t", 4).split(rows):
        np.testing.assert_array_equal(train, np.flatnonzero(time < time[test].min()))
        tested += test.tolist()
    np.testing.assert_array_equal(np.sort(tested), np.flatnonzero(time >= 36))
    with pytest.raises(ValueError, match="lower n_splits"):
        next(ForwardSplit("t", 3).split(X[X["t"] < 3]))


def test_a_date_that_is_only_a_feature_gives_its_calendar_parts():
    days = pd.date_range("2024", periods=200)
    X, truth = pd.DataFrame({"task": np.arange(200) % 3, "day": days}), days.day_of_week == 5
    y = truth + np.random.default_rng(0).normal(0, NOISE, 200)
    model = ManyfitRegressor("task", slopes=(), cv=3).fit(X[:180], y[:180])
    assert rmse(model.predict(X[180:]), truth[180:]) < 0.15  # a constant errs by 0.35
