"""Several targets, and the losses with parameters of their own, on a Dask frame."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.model_selection import KFold

from manyfit import ManyfitClassifier, ManyfitRegressor, MultiTaskRegressor, bounds
from manyfit._estimators.default import on_cluster

PLAIN = {"shared": "linear", "slopes": []}
pytestmark = [
    # A cluster's sockets are closed by the garbage collector.
    pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning"),
    pytest.mark.filterwarnings("ignore::ResourceWarning"),
]


@pytest.fixture(scope="module", autouse=True)
def client():
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(processes=False, n_workers=1, threads_per_worker=1, protocol="tcp", **loopback):
        yield


def table():
    rng, shop = np.random.default_rng(0), np.arange(30).repeat(12)
    a = rng.normal(size=360)
    link = a / 2 + rng.normal(0, 0.6, 30)[shop]
    frame = pd.DataFrame({"shop": shop, "a": a, "u": rng.normal(link, 0.3), "v": link + a})
    frame["v"] = (9 * rng.normal(frame.v, 0.3)).round(6)
    frame.loc[rng.random(360) < 0.3, "v"] = np.nan
    return frame.sample(frac=1, random_state=0, ignore_index=True)


def both(model, frame, X, y):
    return [clone(model).fit(own[X], own[y]) for own in (dd.from_pandas(frame, 3), frame)]


@pytest.mark.parametrize("roles", [{"task": "shop"}, {"factors": ["shop"]}], ids=str)
def test_every_target_has_effects_from_all_its_rows(roles, monkeypatch):
    monkeypatch.setattr(on_cluster, "HELD_CELLS", 800)
    frame = table()
    remote, local = both(ManyfitRegressor(**roles, **PLAIN), frame, ["shop", "a"], ["u", "v"])
    assert "effects were fitted on all rows" in str(remote.summary())
    assert remote.effects("shop").n_rows.tolist() == local.effects("shop").n_rows.tolist()
    assert [own.summary().n_rows for own in map(remote.for_target, "uv")] == [360, frame.v.count()]
    assert (np.std(remote.predict(frame) - local.predict(frame), axis=0) < [0.05, 0.5]).all()
    lazy = remote.predict_interval(dd.from_pandas(frame, 2)).compute()
    assert list(lazy) == ["u_lower", "u_upper", "v_lower", "v_upper"]
    assert_allclose(lazy, remote.predict_interval(frame).reshape(360, 4))


def test_labels_with_no_task_are_fitted_here_if_they_fit():
    frame = table().assign(u=lambda f: f.u > 0, v=lambda f: f.v > 0)
    remote, local = both(ManyfitClassifier(**PLAIN), frame, ["a"], ["u", "v"])
    lazy = remote.predict_proba(dd.from_pandas(frame, 2)).compute()
    assert_allclose(lazy[["u", "v"]], local.predict_proba(frame))


def test_a_time_may_be_spelled_by_two_columns():
    frame = table().query("shop < 4")
    turn = frame.groupby("shop").cumcount()
    frame = frame.assign(year=2020 + turn // 3, month=np.array(["Jan", "May", "Sep"])[turn % 3])
    model = ManyfitRegressor("shop", time=["month", "year"], shared="linear", cv=2)
    remote, local = both(model, frame, ["shop", "year", "month"], "u")
    assert_allclose(remote.predict(frame), local.predict(frame))


def test_a_sample_has_every_class_that_is_a_number(monkeypatch):
    monkeypatch.setattr(on_cluster, "HELD_CELLS", 100)
    frame = table().assign(y=lambda f: np.where(f.index == 77, 1, 2 * (f.u > 0)))
    spread = dd.from_pandas(frame, 3)
    model = ManyfitClassifier(**PLAIN).fit(spread[["a"]], spread.y)
    assert model.classes_.tolist() == [0, 1, 2]
    assert "of the Dask frame's 360 rows" in str(model.summary())


def test_certify_knows_the_rows_of_a_cluster():
    frame = table()
    remote, _ = both(ManyfitRegressor("shop", **PLAIN), frame[:300], ["shop", "a"], "u")
    assert bounds.certify(remote, frame[300:], frame.u[300:], y_range=(-9, 9)).held_out
    with pytest.raises(ValueError, match="include training rows"):
        bounds.certify(remote, frame[:99], frame.u[:99], y_range=(-9, 9))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (ManyfitRegressor("shop", cv=KFold()), "a splitter as cv"),
        (ManyfitRegressor(time="a"), "time needs task"),
        (MultiTaskRegressor("shop"), "several targets need ManyfitRegressor"),
    ],
)
def test_the_rest_is_refused_before_a_row_is_read(model, message):
    frame = dd.from_pandas(table(), 2).map_partitions(lambda part: 1 / 0, meta=table())
    with pytest.raises(ValueError, match=message):
        model.fit(frame[["shop", "a"]], frame[["u", "v"]])


@pytest.mark.parametrize("loss", ["beta", "tweedie", "zero_inflated", "binomial"])
def test_the_plain_model_under_a_newer_loss_is_the_local_one(loss, monkeypatch):
    monkeypatch.setattr(on_cluster, "PILOT_ROWS", 200)
    frame, rng = table().assign(n=6), np.random.default_rng(1)
    mean, chance = np.exp(frame.u + 1), 1 / (1 + np.exp(-frame.u))
    frame["y"] = {
        "beta": rng.beta(9 * chance, 9 - 9 * chance),
        "tweedie": rng.gamma(rng.poisson(mean)),
        "zero_inflated": rng.poisson(3 * mean) * (rng.random(360) < 0.7),
        "binomial": rng.binomial(6, chance),
    }[loss]
    trials = "n" if loss == "binomial" else None
    model = ManyfitRegressor("shop", loss=loss, trials=trials, **PLAIN)
    remote, local = both(model, frame, ["shop", "a", *filter(None, [trials])], "y")
    assert ("on its workers" in str(remote.summary())) == (trials is None)
    assert_allclose(remote.predict(frame), local.predict(frame), rtol=5e-3)
    assert_allclose(remote.predict_interval(frame), local.predict_interval(frame), 0.02, 0.02)
