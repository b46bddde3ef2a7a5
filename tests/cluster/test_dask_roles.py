"""`ManyfitRegressor` and `ManyfitClassifier` on a Dask frame."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from numpy.testing import assert_allclose
from sklearn.base import clone

import manyfit
from manyfit import ManyfitClassifier, ManyfitRegressor
from manyfit._estimators.default import on_cluster

PLAIN = {"shared": "linear", "slopes": ["a"]}
pytestmark = [
    # A cluster's sockets and pipes are closed by the garbage collector.
    pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning"),
    pytest.mark.filterwarnings("ignore::ResourceWarning"),
]


@pytest.fixture(autouse=True)
def small_machine(cluster, monkeypatch):
    monkeypatch.setattr(on_cluster, "HELD_CELLS", 3000)
    with Client(cluster):
        yield


def table(loss="squared"):
    """In any order, with empty cells, and a category and a flag that only one row has."""
    rng, shop = np.random.default_rng(0), np.arange(100).repeat(12)
    a, b = rng.normal(size=(2, 1200))
    item, days = rng.integers(20, size=1200), rng.uniform(1, 2, 1200)
    link = 0.3 * b + rng.normal(0, 0.7, 100)[shop] + a * rng.normal(0.4, 0.4, 100)[shop]
    y = {
        "squared": rng.normal(link + np.sin(item), 0.5),
        "poisson": rng.poisson(days * np.exp(link)),
        "ordinal": pd.cut(rng.logistic(link), [-99, -1, 1, 99], labels=["low", "mid", "high"]),
    }[loss]
    frame = pd.DataFrame({"shop": [f"s{t}" for t in shop], "a": a, "b": np.where(b > 2, np.nan, b)})
    frame = frame.assign(kind=rng.choice(["p", "q"], 1200), item=item, days=days, y=y)
    if loss == "squared":
        frame.loc[700, "kind"] = "rare"
    return frame.sample(frac=1, random_state=0, ignore_index=True)


def both(model, frame, weight=None):
    """Fitted on the cluster, and fitted here."""
    return [
        clone(model).fit(own.drop(columns="y"), own.y, weight and own[weight])
        for own in (dd.from_pandas(frame, npartitions=3), frame)
    ]


def assert_alike(found, expected):
    """Degrees of freedom may be large, so they are compared in proportion."""
    found, expected = (
        own.assign(**np.log(own.filter(like="df")) / 10) for own in (found, expected)
    )
    pd.testing.assert_frame_equal(found, expected, atol=3e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("model", "weight"),
    [
        (ManyfitRegressor("shop", loss="squared", **PLAIN), "days"),
        (ManyfitRegressor("shop", loss="poisson", exposure="days", **PLAIN), None),
        (ManyfitClassifier("shop", loss="ordinal", **PLAIN), None),
    ],
    ids=["weighted", "counts", "ratings"],
)
def test_the_plain_model_is_the_local_one(model, weight, tmp_path):
    frame = table(model.loss)
    remote, local = both(model, frame, weight)
    assert "on its workers" in str(remote.summary())
    remote.save(tmp_path / "model")
    for method in ("shared_effects", "effects"):
        found, expected = (
            getattr(own, method)() for own in (manyfit.load(tmp_path / "model"), local)
        )
        assert_alike(found, expected)
    assert remote.aic_ == pytest.approx(local.aic_, abs=0.01)
    assert_allclose(remote.variances_["shop"], local.variances_["shop"], atol=1e-3)
    assert_allclose(remote.explain(frame), local.explain(frame), atol=5e-3)


def test_a_formula_gives_the_local_contrasts():
    model = ManyfitRegressor(
        "shop", weights="precision", slopes=["a"], correlated=False, interactions=[("kind", "a")]
    )
    remote, local = both(model, table().query("kind != 'rare'"), "days")
    assert "on its workers" in str(remote.summary())
    assert_alike(remote.contrast("a", by="kind"), local.contrast("a", by="kind"))
    assert_alike(remote.test(), local.test())
    assert remote.log_likelihood_ == pytest.approx(local.log_likelihood_, abs=0.01)


def test_a_typo_on_a_worker_is_reported_by_its_row():
    frame = table()
    frame.loc[1001, "b"] = 1e6
    with pytest.warns(match=r"'b', row 1001") as caught:
        remote, local = both(ManyfitRegressor("shop", **PLAIN), frame)
    assert len(caught) == 2
    assert_allclose(remote.predict(frame[:999]), local.predict(frame[:999]), atol=3e-3)


@pytest.mark.parametrize("options", [PLAIN, {"cv": 2}], ids=["plain", "default"])
def test_other_models_have_effects_from_all_rows(options):
    frame = table()
    train, test = frame[:1000], frame[1000:]
    remote, local = both(ManyfitRegressor("shop", factors=["item"], **options), train)
    assert "effects were fitted on all rows" in str(remote.summary())
    assert (remote.summary().n_rows, remote.summary().n_levels) == (1000, {"shop": 100, "item": 20})
    for of in ("shop", "item"):
        found, expected = (own.effects(of).query("term == 'intercept'") for own in (remote, local))
        assert found.n_rows.tolist() == expected.n_rows.tolist()
    errors = [np.std(own.predict(test) - test.y) for own in (remote, local)]
    assert errors[0] < 1.07 * errors[1]
    lazy = remote.predict(dd.from_pandas(test, npartitions=2))
    assert_allclose(lazy.compute(), remote.predict(test))


def test_a_task_larger_than_the_machine_gives_some_of_its_rows():
    frame = table().drop(columns="shop")
    remote, local = both(
        ManyfitRegressor("item", shared="linear", cv=2), frame.assign(item=frame.item % 2)
    )
    assert remote.effects().n_rows.max() == local.effects().n_rows.max()
    assert_allclose(remote.effects().estimate[:1], local.effects().estimate[:1], atol=0.3)


def test_a_small_frame_is_fitted_here():
    frame = table()[:400]
    remote, local = both(ManyfitRegressor("shop", shared="linear", cv=2), frame)
    assert_allclose(remote.predict(frame), local.predict(frame))


def test_bad_input_is_refused_by_partition_and_row():
    frame = table("poisson")
    frame.loc[405, "y"] = -1
    with pytest.raises(ValueError, match=r"partition 1: In the target 'y', row 5 has -1"):
        both(ManyfitRegressor("shop", loss="poisson", **PLAIN), frame)
