"""Fits on a real cluster of worker processes, on loopback."""

import os
import signal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from distributed import Client
from oracle import estimator_for

import manyfit
from manyfit import MultiTaskClassifier, MultiTaskRegressor, datasets, sharing
from manyfit._app.cli import main
from manyfit._estimators.cluster.remote import RemoteData, _bytes

FIXED = {"shared_alpha": 0.1, "intercept_alpha": 0.3, "tol": 1e-7}
pytestmark = [
    # A cluster's sockets and pipes are closed by the garbage collector.
    pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning"),
    pytest.mark.filterwarnings("ignore::ResourceWarning"),
]


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        yield client


def table(loss="squared", n_tasks=30):
    X, y, _ = datasets.make_low_rank_tasks(n_tasks, 12, 3, 1)
    frame = pd.DataFrame(X[:, 1:], columns=list("abc")).assign(
        user=[f"u{t:.0f}" for t in X[:, 0]], y=y > 0 if loss == "logistic" else y
    )
    return frame.sample(frac=1, random_state=0, ignore_index=True)


def fit(model, frame, **params):
    return model.fit(
        frame.drop(columns=["y", *params]), frame["y"], **{k: frame[k] for k in params}
    )


@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize(
    "kind",
    [
        sharing.TraceNorm(0.05),
        sharing.RandomEffects(),
        sharing.Mean(0.5),
        sharing.JointSparse(0.05),
    ],
    ids=str,
)
def test_the_answer_is_the_local_one(client, kind, loss):
    frame = table(loss)
    spread = dd.from_pandas(frame, npartitions=3)
    local, remote = (
        fit(estimator_for(loss, task="user", sharing=kind, **FIXED), f) for f in (frame, spread)
    )
    np.testing.assert_array_equal(remote.tasks_, local.tasks_)
    np.testing.assert_allclose(remote.coef_, local.coef_, atol=1e-4)
    np.testing.assert_allclose(remote.predict(spread).compute(), local.predict(frame), atol=1e-4)


def test_counts_over_an_exposure_give_the_local_answer(client):
    frame = table().assign(years=lambda f: np.linspace(1, 9, len(f)))
    frame["y"] = np.round(frame.years * np.exp(frame.y / 2))
    spread, kind = dd.from_pandas(frame, npartitions=3), sharing.TraceNorm(0.2)
    local, remote = (
        fit(MultiTaskRegressor("user", kind, loss="poisson", exposure="years", **FIXED), f)
        for f in (frame, spread)
    )
    np.testing.assert_allclose(remote.predict(spread).compute(), local.predict(frame), rtol=1e-4)


def test_tuning_picks_the_local_strength(client):
    frame = table()
    options = {"cv": 2, "fit_shared": False, "fit_intercept": False}
    local, remote = (
        fit(MultiTaskRegressor("user", sharing.TraceNorm(), **options), f)
        for f in (frame, dd.from_pandas(frame, npartitions=3))
    )
    assert remote.sharing_.alpha == pytest.approx(local.sharing_.alpha)
    intervals = remote.predict_interval(dd.from_pandas(frame, npartitions=2)).compute()
    np.testing.assert_allclose(intervals, local.predict_interval(frame), atol=1e-2)


def test_categories_holes_weights_and_classes(client):
    frame = table().sort_values("a", ignore_index=True)
    frame = frame.assign(
        y=np.array(["x", "y", "z"])[np.digitize(frame["y"], [-0.5, 0.5])],
        colour=pd.Categorical(np.where(frame["a"] > 1, "red", "blue")),
        grade=pd.Categorical(frame.index % 4, categories=range(4)).remove_categories(2),
        b=frame["b"].where(frame.index % 7 > 0),
        sample_weight=frame.index % 3,
    )
    spread = dd.from_pandas(frame, npartitions=4)
    local, remote = (
        fit(
            MultiTaskClassifier("user", sharing.Mean(0.5), missing="impute", **FIXED),
            f,
            sample_weight=1,
        )
        for f in (frame, spread)
    )
    np.testing.assert_allclose(
        remote.predict_proba(spread).compute(), local.predict_proba(frame), atol=1e-4
    )
    assert remote.score(spread, spread["y"]) == local.score(frame, frame["y"])


def test_many_tasks_start_from_a_sample_and_send_no_more(client, monkeypatch):
    collect, largest = RemoteData._collect, {}

    def watched(self, futures):
        total = collect(self, futures)
        largest[n_tasks] = max(largest.get(n_tasks, 0), _bytes(total))
        return total

    monkeypatch.setattr(RemoteData, "_collect", watched)
    monkeypatch.setattr("manyfit._methods.rows.tasks.LEAST_PILOT_TASKS", 50)
    monkeypatch.setattr("manyfit._estimators.linear.intervals.SAMPLE_ROWS", 3)
    for n_tasks in (30, 1000):
        frame = table("logistic", n_tasks)
        local, remote = (
            fit(MultiTaskClassifier("user", sharing.TraceNorm(0.03), **FIXED), f)
            for f in (frame, dd.from_pandas(frame, npartitions=3))
        )
        np.testing.assert_allclose(remote.coef_, local.coef_, atol=1e-3)
    assert largest[1000] < 1.5 * largest[30] < 2000


def test_a_killed_worker_costs_only_time(client, monkeypatch):
    frame = table("logistic")
    model = MultiTaskClassifier("user", sharing.TraceNorm(0.03), **FIXED)
    expected, collect, calls = fit(model, frame).coef_, RemoteData._collect, []

    def kill_once(self, futures):
        calls.append(None)
        if len(calls) == 12:
            holder = next(iter(client.who_has(self.blocks[:1]).values()))[0]
            os.kill(client.run(os.getpid, workers=[holder])[holder], signal.SIGKILL)
        return collect(self, futures)

    monkeypatch.setattr(RemoteData, "_collect", kill_once)
    np.testing.assert_allclose(
        fit(model, dd.from_pandas(frame, npartitions=3)).coef_, expected, atol=1e-4
    )
    assert len(calls) > 12
    client.wait_for_workers(2, timeout=120)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"loss": "huber"}, "loss='huber'"),
        ({"kernel": "rbf"}, "a kernel"),
        ({"sharing": sharing.TraceNorm(radius=1)}, "TraceNorm with these settings"),
        ({"sharing": sharing.Dictionary()}, "Dictionary"),
        ({}, "no Dask client"),
    ],
)
def test_the_rest_is_refused(params, message):
    with pytest.raises(ValueError, match=message):
        fit(MultiTaskRegressor("user", **params), dd.from_pandas(table(), npartitions=2))


def test_bad_rows_are_named(client):
    frame = table()
    frame.loc[200, "b"] = np.nan
    with pytest.raises(ValueError, match=r"partition 1: .*'b', row 20"):
        fit(MultiTaskRegressor("user"), dd.from_pandas(frame, npartitions=2))


@pytest.mark.parametrize("flag", ["--scheduler", "--workers"])
def test_the_command_fits_a_folder(cluster, tmp_path, flag):
    rows = table().assign(user=lambda frame: frame["user"].str[1:].astype(int) // 10)
    rows = rows.assign(
        year=np.where(rows.index % 2, 2020, None), a=rows["a"].mask(rows["a"] > 1, -9)
    )
    rows.to_parquet(tmp_path / "rows", partition_cols=["user", "year"], index=False)
    (tmp_path / "rows/_temporary").mkdir()
    rows.assign(y=0.0).to_parquet(tmp_path / "rows/_temporary/part.parquet")
    line = f"fit {tmp_path}/rows --task user --target y --missing -9 --sharing random-effects -o"
    where = cluster.scheduler_address if flag == "--scheduler" else "1"
    for name, flags in [("local", []), ("remote", [flag, where])]:
        result = CliRunner().invoke(main, [*line.split(), str(tmp_path / name), *flags])
        assert result.exit_code == 0, result.output
    local, remote = (manyfit.load(tmp_path / name) for name in ("local", "remote"))
    assert remote.tasks_.tolist() == local.tasks_.tolist() == [0, 1, 2]
    np.testing.assert_allclose(remote.coef_, local.coef_, atol=1e-3)
