"""The default finds what is planted, and stays one model of manyfit's."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.base import clone

import manyfit
from manyfit import ManyfitClassifier, ManyfitRegressor, MultiTaskRegressor


def rmse(a, b):
    return np.sqrt(np.mean((np.asarray(a) - np.asarray(b)) ** 2))


def curved(n, seed, n_tasks=30):
    """Tasks have the same effects whatever the seed. "idle" does nothing."""
    effects, rng = np.random.default_rng(9).normal(0, 0.7, n_tasks), np.random.default_rng(seed)
    X = pd.DataFrame({"task": rng.integers(n_tasks, size=n), "x": rng.uniform(-2, 2, n)})
    X = X.assign(idle=rng.normal(size=n), kind=rng.choice(list("abc"), n))
    X["shop"] = rng.integers(4, size=n)
    return X, np.cos(2 * X["x"]) + 0.5 * (X["kind"] == "b") + effects[X["task"]], rng


@pytest.fixture(scope="module")
def fitted():
    X, truth, rng = curved(600, 0)
    y = truth + rng.normal(0, 0.3, len(X))
    return ManyfitRegressor("task", factors=["shop"], cv=3, unseen="ignore").fit(X, y), X, y


def test_a_curve_is_found_and_the_summary_says_what_it_gained(fitted):
    model, (X, truth, rng) = fitted[0], curved(2000, 1)
    assert rmse(model.predict(X), truth) < 0.15
    summary, error = model.summary(), rmse(model.predict(X), truth + rng.normal(0, 0.3, len(X)))
    assert summary.errors["manyfit"] == pytest.approx(error, rel=0.1)
    assert summary.gain_of_trees > 0.5
    assert model.blend_[0][0] == "kernel"
    assert sum(summary.blend.values()) == pytest.approx(1)


def test_threads_print_nothing_and_change_nothing(fitted, capfd):
    model, X, y = fitted
    threaded = clone(model).set_params(n_jobs=2).fit(X, y)
    assert capfd.readouterr() == ("", "")
    np.testing.assert_array_equal(threaded.predict(X), model.predict(X))


def test_a_new_task_gets_the_curve_and_an_interval_that_allows_for_its_effect(fitted):
    model, (X, truth, rng) = fitted[0], curved(2000, 1)
    new, y = X.assign(task=-1), truth + rng.normal(0, 0.3, len(X))
    assert np.corrcoef(model.predict(new), np.cos(2 * X["x"]))[0, 1] > 0.9
    assert model.summary().new_task_error == pytest.approx(rmse(model.predict(new), y), rel=0.12)
    assert 0.85 < y.between(*model.predict_interval(new).T).mean() < 0.95


def test_an_explanation_adds_up_and_credits_the_right_columns(fitted):
    model, X = fitted[0], curved(300, 1)[0]
    parts = model.explain(X)
    assert list(parts) == ["baseline", *X]
    np.testing.assert_allclose(parts.sum(axis=1), model.predict(X), atol=1e-9)
    assert np.std(parts["x"] - np.cos(2 * X["x"])) < 0.12
    assert np.std(parts["task"] - np.random.default_rng(9).normal(0, 0.7, 30)[X["task"]]) < 0.15
    assert parts["idle"].std() < 0.06


def test_a_saved_model_predicts_the_same_without_lightgbm(fitted, tmp_path):
    X = curved(50, 2, n_tasks=40)[0]
    X.loc[:9, "x"], X.loc[5:14, "kind"], X.loc[12:20, "kind"] = np.nan, "new", None
    fitted[0].save(tmp_path / "model")
    X.to_pickle(tmp_path / "rows")
    program = (
        "import sys; sys.modules['lightgbm'] = None; import manyfit, pandas, numpy;"
        "numpy.save('out', manyfit.load('model').predict(pandas.read_pickle('rows')))"
    )
    path = os.pathsep.join([os.path.dirname(manyfit.__path__[0]), *sys.path])  # noqa: PTH120
    environment = os.environ | {"PYTHONPATH": path}
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), fitted[0].predict(X))


def test_without_lightgbm_the_default_warns_and_is_linear(fitted, monkeypatch):
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    with pytest.warns(UserWarning, match="libgomp1.*linear members alone"):
        model = ManyfitRegressor("task").fit(*fitted[1:])
    assert not any("trees" in name for name, _ in model.blend_)
    with pytest.raises(ImportError, match="libgomp1"):
        ManyfitRegressor("task", shared="trees").fit(*fitted[1:])


def test_threads_and_progress_change_nothing(fitted, capsys):
    X, y = fitted[1][:160], fitted[2][:160]
    one, two = (
        ManyfitRegressor("task", shared="trees", cv=3, n_jobs=n, verbose=n == 2).fit(X, y)
        for n in (1, 2)
    )
    np.testing.assert_array_equal(one.predict(X), two.predict(X))
    assert "Done" in capsys.readouterr().err
    assert all("trees" in name for name in one.cv_results_["member"])


@pytest.mark.parametrize("seed", range(3))
def test_fifty_rows_of_noise_are_not_overfitted(seed):
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.arange(550) % 5, rng.normal(size=(550, 6))])
    model = ManyfitRegressor(0).fit(X[:50], rng.normal(size=50))
    assert model.predict(X[50:]).std() < 0.45


def test_tasks_that_share_few_directions_keep_the_gain_of_the_kinds():
    rng = np.random.default_rng(0)
    task, features = np.arange(2400) % 100, rng.normal(size=(2400, 14))
    truth = (features @ rng.normal(0, 0.3, 14)) * rng.normal(size=100)[task]
    X, y = np.column_stack([task, features]), truth + rng.normal(0, 0.5, 2400)
    model = ManyfitRegressor(0, shared="linear").fit(X[:1200], y[:1200])
    kinds = MultiTaskRegressor(0).fit(X[:1200], y[:1200])
    assert model.blend_[0][0] == "linear, with shared directions"
    assert model.noise_ == pytest.approx(0.5, rel=0.15)
    errors = [rmse(own.predict(X[1200:]), y[1200:]) for own in (model, kinds)]
    assert errors[0] < 1.01 * errors[1]


def test_trees_learn_from_pairs_of_ids_that_come_again():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(12, size=(1500, 2)), columns=["user", "item"])
    truth = rng.normal(size=(12, 12))[X["user"], X["item"]]
    model = ManyfitRegressor("user", factors=["item"], cv=3)
    model.fit(X[:700], truth[:700] + rng.normal(0, 0.3, 700))
    assert rmse(model.predict(X[700:]), truth[700:]) < 0.35


@pytest.mark.parametrize(
    "loss", ["student_t", "poisson", "negative_binomial", "gamma", "lognormal"]
)
def test_every_loss_predicts_the_mean_and_covers_within_its_range(loss):
    X, link, rng = curved(2000, 0, n_tasks=8)
    X, mean = X[["task", "x", "kind"]].assign(size=rng.uniform(1, 3, len(X))), np.exp(link / 2 + 1)
    mean = mean * (1 if loss == "student_t" else X["size"])
    y = {
        "student_t": mean + 0.5 * rng.standard_t(3, len(X)),
        "poisson": rng.poisson(mean),
        "negative_binomial": rng.poisson(mean * rng.gamma(8, 1 / 8, len(X))),
        "gamma": mean * rng.gamma(5, 1 / 5, len(X)),
        "lognormal": mean * rng.lognormal(-0.08, 0.4, len(X)),
    }[loss]
    exposure = None if loss == "student_t" else "size"
    model = ManyfitRegressor("task", loss=loss, exposure=exposure, cv=3).fit(X[:400], y[:400])
    predicted, (lower, upper) = model.predict(X[400:]), model.predict_interval(X[400:]).T
    assert predicted.mean() == pytest.approx(mean[400:].mean(), rel=0.07)
    assert rmse(np.log(predicted), np.log(mean[400:])) < 0.2  # a straight line has 0.35
    assert 0.85 < np.mean((lower <= y[400:]) & (y[400:] <= upper)) < 0.97
    assert loss == "student_t" or lower.min() >= 0


@pytest.mark.parametrize("kind", ["binary", "multinomial", "ordinal"])
def test_probabilities_are_close_to_the_true_ones(kind):
    X, link, rng = curved(2000, 0, n_tasks=8)
    X, link = X[["task", "x", "kind"]], 2 * link.to_numpy()[:, None]
    if kind == "multinomial":
        chances = softmax(link * [0.8, 0, -0.8], axis=1)
    else:
        below = expit(np.array([0.0] if kind == "binary" else [-1.0, 1.0]) - link)
        chances = np.diff(below, prepend=0, append=1)
    y = (rng.random((len(X), 1)) > chances.cumsum(axis=1)).sum(axis=1)
    model = ManyfitClassifier("task", loss="ordinal" if kind == "ordinal" else "logistic", cv=3)
    found = model.fit(X[:700], y[:700]).predict_proba(X[700:])
    assert rmse(found, chances[700:]) < 0.1
    slope = np.polyfit(found.ravel(), chances[700:].ravel(), 1)[0]
    assert slope == pytest.approx(1, abs=0.12)


def test_a_large_table_validates_rows_and_new_tasks_on_one_forest(monkeypatch):
    for module in ("folds", "members.trees"):
        monkeypatch.setattr(f"manyfit._default.{module}.LARGE_ROWS", 1000)
    monkeypatch.setattr("manyfit._default.folds.SPARED_ONE_IN", 5)  # enough tasks to measure on
    X, truth, rng = curved(8000, 0, n_tasks=1000)
    y = truth + rng.normal(0, 0.3, len(X))
    model = ManyfitRegressor("task", unseen="ignore").fit(X[:6000], y[:6000])
    assert model.summary().errors["manyfit"] == pytest.approx(
        rmse(model.predict(X[6000:]), y[6000:]), rel=0.1
    )
    assert model.summary().new_task_error == pytest.approx(np.hypot(0.7, 0.3), rel=0.12)
    assert rmse(model.predict(X[6000:]), truth[6000:]) < 0.2


def test_nearly_separable_classes_get_confident_probabilities():
    rng = np.random.default_rng(0)
    X = np.column_stack([np.arange(600) % 3, rng.normal(size=(600, 4))])
    y = rng.integers(3, size=600)
    X[:, 1:3] += np.array([[0, 0], [7, 0], [0, 7]])[y]
    model = ManyfitClassifier(0, shared="linear", cv=3).fit(X[:150], y[:150])
    assert -np.log(model.predict_proba(X[150:])[np.arange(450), y[150:]]).mean() < 0.06


def test_a_far_value_of_an_idle_feature_does_not_inflate_a_count():
    rng = np.random.default_rng(0)
    X = np.column_stack([np.arange(300) % 10, rng.normal(size=(300, 2))])
    model = ManyfitRegressor(0, loss="poisson", shared="linear", cv=3)
    model.fit(X, rng.poisson(np.exp(X[:, 1] / 2)))
    far = model.predict([[0, 0, 60], [0, 0, 0], [0, 0, -60]])
    assert np.sqrt(far[0] * far[2]) == pytest.approx(far[1], rel=0.05)
