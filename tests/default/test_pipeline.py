"""Held-out rows decide the shares, the baselines are a floor, and folds hold out what is new."""

import numpy as np
import pandas as pd
import pytest

from manyfit import ManyfitRegressor
from manyfit._default.member import Member
from manyfit._default.shares import find_shares
from manyfit._default.study import Split, Study
from manyfit._model.likelihoods import Gamma, Squared
from manyfit._model.terms.base import Inputs

N = 600


def rmse(a, b):
    return np.sqrt(np.mean((np.asarray(a) - np.asarray(b)) ** 2))


def shares_of(y, means, likelihood, is_forward=False, baseline=None):
    """The last of the members with these held-out means may be a baseline."""
    empty, task = np.empty((N, 0)), np.arange(N) % 20
    inputs = Inputs(empty, np.ones((N, 1)), task[:, None], np.zeros(N))
    study = Study(inputs, y, np.ones(N), likelihood, [20], np.empty(0, int), np.empty(0, int))
    members = [
        Member(str(j), mean[:, None], np.zeros((N, 1)), Squared(), None, baseline=key)
        for j, (mean, key) in enumerate(
            zip(means, [None] * (len(means) - 1) + [baseline], strict=True)
        )
    ]
    fold = np.arange(N) * 3 // N
    splits = [Split(fold != k, np.flatnonzero(fold == k), is_forward) for k in range(3)]
    return find_shares(study, members, splits)


@pytest.mark.parametrize("is_forward", [False, True])
@pytest.mark.parametrize("likelihood", [Squared(), Gamma()], ids=lambda own: own.name)
def test_a_clear_winner_takes_nearly_all_and_a_wild_member_nothing(likelihood, is_forward):
    rng = np.random.default_rng(0)
    truth = rng.uniform(5, 10, N)
    blurred = [(truth + 7.5) / 2 + rng.normal(0, 0.1, N) for _ in range(5)]
    wild = np.where(np.arange(N) == 7, 1e30, truth)
    y = truth + rng.normal(0, 0.4, N)
    shares = shares_of(y, [truth, wild, *blurred], likelihood, is_forward).shares
    assert shares[0] > 0.9 and shares[1] == 0


def test_members_that_err_apart_get_even_shares():
    rng = np.random.default_rng(0)
    truth = rng.normal(0, 5, N)
    means = truth + rng.normal(size=(2, N))
    shares = shares_of(truth + rng.normal(size=N), means, Squared()).shares
    np.testing.assert_allclose(shares, 0.5, atol=0.08)


def test_a_blend_is_not_clearly_behind_a_baseline_on_the_scale_of_y():
    """The gamma loss favours the member that is right in the many small rows."""
    rng = np.random.default_rng(0)
    truth = np.where(np.arange(N) % 20, 1.0, 1000.0)
    y, baseline = truth * rng.gamma(100, 0.01, N), truth + 3
    blend = shares_of(y, [truth.clip(max=500), baseline], Gamma(), baseline="mean").blend
    assert rmse(blend[:, 0], y) <= 1.02 * rmse(baseline, y)


@pytest.mark.parametrize("seed", range(2))
def test_growth_that_stops_is_not_carried_on(seed):
    rng = np.random.default_rng(seed)
    task, day = np.divmod(np.arange(12 * 40), 40)
    size = np.exp(rng.normal(0, 1, 12))[task] * rng.gamma(10, 0.1, 40)[day]
    y, past = rng.poisson(size * 80 / (1 + np.exp((18 - day) / 3))), day < 26
    X = pd.DataFrame({"task": task, "day": day})
    model = ManyfitRegressor("task", time="day", shared="linear").fit(X[past], y[past])
    assert rmse(model.predict(X[~past]), y[~past]) < 1.5 * rmse(y[day == 25][task[~past]], y[~past])
    errors = model.summary().errors
    assert errors["manyfit"] <= 1.02 * errors["each task's last value"]


def test_time_switches_no_member_off():
    rng = np.random.default_rng(0)
    user, item = np.nonzero(rng.random((80, 40)) < 0.6)
    truth = (rng.normal(size=(80, 2)) @ rng.normal(size=(2, 40)))[user, item]
    X = pd.DataFrame({"user": user, "item": item, "t": rng.integers(20, size=len(user))})
    y, old = truth + rng.normal(0, 0.3, len(X)), (X["t"] < 16) & (rng.random(len(X)) < 0.9)
    model = ManyfitRegressor("user", factors=["item"], time="t", shared="linear").fit(
        X[old], y[old]
    )
    for rows in X["t"] >= 16, ~old & (X["t"] < 16):  # main effects alone err by 1.4
        assert rmse(model.predict(X[rows]), truth[rows]) < 0.3


def test_the_summary_gives_the_error_for_a_new_level_of_a_factor():
    rng = np.random.default_rng(0)
    item = np.arange(2000) // 10
    X = pd.DataFrame({"task": np.arange(2000) % 10, "item": item, "x": rng.normal(size=200)[item]})
    effects = np.tile(rng.normal(size=100), 2)
    y, old = X["x"] + effects[item] + rng.normal(0, 0.3, 2000), item < 100
    model = ManyfitRegressor("task", factors=["item"], cv=3).fit(X[old], y[old])
    summary, error = model.summary(), rmse(model.predict(X[~old]), y[~old])
    assert summary.errors["manyfit"] == pytest.approx(0.32, rel=0.1)
    assert summary.new_level_errors["item"] == pytest.approx(np.std((y - X["x"])[old]), rel=0.1)
    assert error < 1.05 * np.std((y - X["x"])[~old])
    assert "for a new level of item" in repr(summary)
    assert 0.84 < y[~old].between(*model.predict_interval(X[~old]).T).mean() < 0.96
