"""Shared networks: what they learn, their exact heads, and life without JAX."""

import subprocess
import sys

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

import manyfit
from manyfit import SharedNetworkClassifier, SharedNetworkRegressor, UnseenWarning, datasets
from manyfit._methods.dictionary.code_sets import make_code_set
from manyfit._methods.network.heads import HeadRows, fit_heads
from manyfit._model.likelihoods import Logistic, Squared

pytest.importorskip("optax")

QUICK = {"hidden": (8,), "max_iter": 4, "early_stopping": False, "learning_rate": 0.03}
X, y, _ = datasets.make_nonlinear_tasks(20, 20)


def regressor(**params):
    return SharedNetworkRegressor(**{"task": 0, **QUICK, **params})


def relative_error(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2)) / y.std()


@parametrize_with_checks([SharedNetworkRegressor(**QUICK), SharedNetworkClassifier(**QUICK)])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def planted():
    X, y, _ = datasets.make_nonlinear_tasks(200, 40)
    few, old = np.arange(len(y)) % 40 < 10, X[:, 0] < 150
    return SharedNetworkRegressor(0).fit(X[few & old], y[few & old]), X, y, few, old


def test_the_generator_follows_its_formula():
    X, y, codes = datasets.make_nonlinear_tasks(3, 4, noise=0.0)
    task, u, v = X.T
    functions = np.column_stack([np.sin(2 * u), np.cos(u + 1.5 * v)])
    np.testing.assert_allclose(y, (codes[task.astype(int)] * functions).sum(axis=1))


def test_planted_tasks_old_and_new(planted):
    model, X, y, few, old = planted
    assert relative_error(model, X[~few & old], y[~few & old]) < 0.2
    adapted = model.adapt(X[few & ~old], y[few & ~old])
    assert relative_error(adapted, X[~few & ~old], y[~few & ~old]) < 0.2
    np.testing.assert_array_equal(adapted.predict(X[old]), model.predict(X[old]))
    assert (len(model.tasks_), len(adapted.tasks_)) == (150, 200)


def test_early_stopping(planted):
    model = planted[0]
    assert model.patience < model.n_iter_ == len(model.loss_curve_) < model.max_iter
    with pytest.warns(ConvergenceWarning, match="max_iter=4"):
        regressor(early_stopping=True).fit(X, y)


def test_predictions_are_linear_in_the_learned_features(planted):
    model, X, _, _, old = planted
    task, features = X[old, 0].astype(int), model.transform(X)[old]
    expected = (features * model.coef_[task]).sum(axis=1) + model.intercept_[task]
    np.testing.assert_allclose(model.predict(X[old]), expected, atol=1e-10)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_classes(n_classes, tmp_path):
    X, y, _ = datasets.make_nonlinear_tasks(30, 100)
    edges = np.quantile(y, np.arange(1, n_classes) / n_classes)
    labels = np.array(["low", "high", "top"])[np.digitize(y, edges)]
    train, old = np.arange(len(y)) % 100 < 50, X[:, 0] < 25
    model = SharedNetworkClassifier(0, **{**QUICK, "max_iter": 40})
    model.fit(X[train & old], labels[train & old]).save(tmp_path / "model")
    adapted = manyfit.load(tmp_path / "model").adapt(X[train & ~old], labels[train & ~old])
    for rows in (~train & old, ~train & ~old):
        assert adapted.score(X[rows], labels[rows]) > 1 / n_classes + 0.25
    np.testing.assert_array_equal(adapted.predict_proba(X[old]), model.predict_proba(X[old]))


@pytest.mark.parametrize("activation", ["relu", "sigmoid", "silu"])
def test_activations(activation):
    assert regressor(activation=activation, max_iter=30).fit(X, y).score(X, y) > 0.6


@pytest.mark.parametrize(
    ("codes", "size"),
    [
        ("sparse", lambda codes: np.abs(codes).sum(axis=1)),
        ("subspace", lambda codes: np.linalg.norm(codes, axis=1)),
        ("union", lambda codes: np.linalg.norm(codes.reshape(-1, 4, 2), axis=2).sum(axis=1)),
    ],
)
def test_codes_lie_in_their_set_and_adapt_finds_them_again(codes, size):
    model = regressor(codes=codes, radius=1.5, max_iter=20).fit(X, y)
    assert size(model.codes_).max() == pytest.approx(1.5, abs=1e-12)
    assert model.score(X, y) > 0.4
    np.testing.assert_allclose(model.adapt(X[:60], y[:60]).codes_, model.codes_, atol=1e-6)


def test_clusters_find_groups_of_tasks():
    group = np.arange(20) % 2
    target = np.where(group[X[:, 0].astype(int)], np.sin(X[:, 1]), -np.tanh(X[:, 2]))
    model = regressor(codes="clusters", radius=1.5, max_iter=20).fit(X, target)
    unit = model.codes_.argmax(axis=1)
    np.testing.assert_array_equal(model.codes_, 1.5 * np.eye(8)[unit])
    assert not set(unit[group == 0]) & set(unit[group == 1])
    assert model.score(X, target) > 0.9


@pytest.mark.parametrize("loss", [Squared(), Logistic()], ids=repr)
@pytest.mark.parametrize("name", [None, "sparse", "subspace", "union", "clusters"])
def test_heads_agree_with_cvxpy(name, loss):
    rng = np.random.default_rng(0)
    units, offset = np.tanh(rng.normal(size=(23, 4))), rng.normal(size=23)
    y, weight = rng.choice([-1.0, 1.0], 23), rng.uniform(1, 5, 23)
    spread = np.array([3.0, 1.0, 0.01, 0.5, 0.7])
    rows = HeadRows(units, offset, y, weight, np.array([0, 3, 23]), loss)
    heads = fit_heads(rows, spread, name and make_code_set(name, 0.3))
    for found, own in zip(heads, (slice(3), slice(3, None)), strict=True):
        head = cp.Variable(5)
        code, fitted = head[:4], offset[own] + units[own] @ head[:4] + head[4]
        margins = cp.multiply(y[own], fitted)
        losses = cp.logistic(-margins) if loss.is_margin else cp.square(fitted - y[own]) / 2
        ridge = cp.sum_squares((head / spread)[4 if name == "clusters" else 0 :]) / 2
        sets = {
            None: [[]],
            "sparse": [[cp.norm1(code) <= 0.3]],
            "subspace": [[cp.norm2(code) <= 0.3]],
            "union": [[cp.norm2(code[:2]) + cp.norm2(code[2:]) <= 0.3]],
            "clusters": [[code == vertex] for vertex in 0.3 * np.eye(4)],
        }
        objective = cp.Minimize(weight[own] @ losses + ridge)
        least = min(cp.Problem(objective, limits).solve(cp.CLARABEL) for limits in sets[name])
        head.value = found
        assert objective.value == pytest.approx(least, rel=1e-6)


def test_the_seed_alone_decides_the_fit():
    rng = np.random.default_rng(0)
    count = rng.integers(3, size=len(y))
    rows = rng.permutation(np.repeat(np.arange(len(y)), count))
    expected = regressor().fit(X, y, count).predict(X)
    np.testing.assert_array_equal(regressor().fit(X[rows], y[rows]).predict(X), expected)
    from_sparse = regressor().fit(sparse.csr_array(X), y, count).predict(sparse.csr_array(X))
    np.testing.assert_allclose(from_sparse, expected, atol=1e-4)
    assert not np.allclose(regressor(random_state=1).fit(X, y, count).predict(X), expected)


def test_the_units_of_y_do_not_matter():
    scaled = regressor().fit(X, 1e9 + 1e6 * y).predict(X)
    np.testing.assert_allclose((scaled - 1e9) / 1e6, regressor().fit(X, y).predict(X), atol=1e-4)
    np.testing.assert_allclose(regressor().fit(X, np.full(len(y), 3.0)).predict(X), 3.0)


def test_a_wide_y_with_holes():
    wide = np.column_stack([np.sin(X[:, 1]), X[:, 2] ** 2])
    holed = np.where(np.random.default_rng(0).random(wide.shape) < 0.3, np.nan, wide)
    model = regressor(task=None, max_iter=20).fit(X[:, 1:], holed)
    assert model.score(X[:, 1:], wide) > 0.95


def test_an_unseen_task_gets_the_mean_head():
    frame = pd.DataFrame(X[:, 1:], columns=["u", "v"]).assign(site=[f"s{t}" for t in X[:, 0]])
    model, row = regressor(task="site").fit(frame, y), frame[:1]
    with pytest.warns(UnseenWarning, match="'elsewhere'"):
        predicted = model.predict(row.assign(site="elsewhere"))
    each = [model.predict(row.assign(site=task)) for task in model.tasks_]
    np.testing.assert_allclose(predicted, np.mean(each))
    assert list(model.set_output(transform="pandas").transform(row))[:2] == ["unit_0", "unit_1"]


def test_progress_only_when_asked(capsys):
    regressor().fit(X, y)
    assert capsys.readouterr() == ("", "")
    regressor(verbose=True).fit(X, y)
    out, err = capsys.readouterr()
    assert not out
    assert "100%" in err


WITHOUT_JAX = """
import importlib.abc, sys

class Absent(importlib.abc.MetaPathFinder):
    def find_spec(self, name, path, target=None):
        if name in ("jax", "optax"):
            raise ModuleNotFoundError(f"No module named {name!r}")

sys.meta_path.insert(0, Absent())
import manyfit, numpy
X, y, _ = manyfit.datasets.make_nonlinear_tasks(20, 20)
model = manyfit.load("model")
numpy.save("predicted", [model.predict(X), model.adapt(X, -y).predict(X)])
model.fit(X, y)
"""


def test_without_jax_only_fit_fails(tmp_path):
    model = regressor().fit(X, y)
    model.save(tmp_path / "model")
    command = [sys.executable, "-c", WITHOUT_JAX]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "pip install 'manyfit[network]'" in run.stderr.splitlines()[-1]
    predicted, adapted = np.load(tmp_path / "predicted.npy")
    np.testing.assert_array_equal(predicted, model.predict(X))
    np.testing.assert_allclose(adapted, model.adapt(X, -y).predict(X), atol=1e-12)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"hidden": ()}, "has no layer"),
        ({"hidden": (8, 0)}, "hidden=0"),
        ({"activation": "step"}, "activation='step'"),
        ({"codes": "dense"}, "codes='dense'"),
        ({"radius": 0}, "radius=0"),
        ({"codes": "union", "block_size": 3}, "multiple of block_size"),
        ({"block_size": 2}, "is for codes='union'"),
        ({"validation_fraction": 1}, "validation_fraction=1"),
        ({"batch_size": 0}, "batch_size=0"),
        ({"learning_rate": 1e6}, "lower learning_rate"),
    ],
)
def test_bad_parameters(params, message):
    with pytest.raises(ValueError, match=message):
        regressor(**params).fit(X, y)
