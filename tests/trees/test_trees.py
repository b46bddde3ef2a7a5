"""Trees as arrays give LightGBM's numbers, and boosting beside effects sees the marginal loss."""

import lightgbm
import numpy as np
import pytest

from manyfit import ManyfitRegressor
from manyfit._methods.mixed.backfit import Backfit, Block
from manyfit._methods.trees.export import read_forest
from manyfit._model.likelihoods import Squared
from manyfit._model.terms.base import Inputs
from manyfit._model.terms.pairs import Pairs, pair_keys


def rows(n, seed, n_categories):
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.normal(size=(n, 3)), rng.integers(n_categories, size=n)])
    y = np.sin(2 * X[:, 0]) + X[:, 1] * (X[:, 3] % 3) + rng.normal(0, 0.1, n)
    X[rng.random(X.shape) < [0.1, 0.1, 0.0 if seed == 0 else 0.1, 0.1]] = np.nan
    return X, y


def booster(leaves, n_classes=1):
    X, y = rows(1500, 0, 70)
    options = {"num_leaves": leaves, "min_data_in_leaf": 3, "min_data_per_group": 5}
    if n_classes > 1:
        y, options = np.digitize(y, [-0.5, 0.5]), options | {"objective": "multiclass"}
    options |= {"num_class": n_classes, "verbosity": -1, "num_threads": 1}
    return lightgbm.train(options, lightgbm.Dataset(X, y, categorical_feature=[3]), 20)


@pytest.mark.parametrize(("leaves", "n_classes"), [(2, 1), (16, 3), (31, 1), (62, 1)])
@pytest.mark.parametrize("n", [1, 700])
def test_arrays_predict_as_lightgbm_with_empty_cells_and_unseen_categories(leaves, n_classes, n):
    model, X = booster(leaves, n_classes), rows(n, 1, 100)[0]
    forest = read_forest([model.model_to_string()], n_classes)
    expected = model.predict(X, raw_score=True).reshape(n, n_classes)
    np.testing.assert_allclose(forest.predict(X, n_classes), expected, atol=1e-12)
    alone = [forest.predict(row[None], n_classes)[0] for row in X[:100]]
    np.testing.assert_allclose(alone, expected[:100], atol=1e-12)
    parts = forest.contributions(X, n_classes)
    np.testing.assert_allclose(parts.sum(axis=2), expected, atol=1e-9)


def test_the_gradient_beside_effects_is_that_of_the_marginal_likelihood():
    rng = np.random.default_rng(0)
    task, other, x = rng.integers(5, size=40), rng.integers(4, size=40), rng.normal(size=40)
    y, Z, prior = rng.normal(size=40), np.column_stack([np.ones(40), x]), np.diag([0.8, 0.3])
    blocks = [
        Block(task, 5, Z, prior[None, None]),
        Block(other, 4, np.ones((40, 1)), np.full((1, 1, 1, 1), 0.5)),
    ]
    backfit, rest = Backfit(Squared(), y, np.ones(40), blocks), np.zeros((40, 1))
    assert backfit.converge(rest, tol=1e-12, max_iter=10_000).converged
    covariance = np.eye(40) + Z @ prior @ Z.T * np.equal.outer(task, task)
    covariance += 0.5 * np.equal.outer(other, other)
    np.testing.assert_allclose(backfit.gradient(rest)[:, 0], -np.linalg.solve(covariance, y), 1e-6)


def test_pairs_follow_their_levels_to_new_numbers():
    def at(term, levels):
        empty = np.zeros((len(levels), 0))
        return term.predict(Inputs(empty, empty, np.array(levels), np.zeros(len(levels))))[:, 0]

    keys = pair_keys(np.array([0, 1, 2]), np.array([1, 0, 1]))
    term = Pairs(0, 1, keys, np.array([[1.0], [2.0], [3.0]]))
    assert at(term, [[1, 0], [2, 1], [1, 1], [-1, 1], [2, -1], [9, 9]]).tolist() == [
        2,
        3,
        0,
        0,
        0,
        0,
    ]
    moved = term.renumbered([np.array([2, -1, 0, -1]), np.array([-1, 0, 1])])
    assert at(moved, [[0, 2], [2, 2], [1, 1], [3, 1]]).tolist() == [3, 1, 0, 0]


def test_a_fit_leaves_lightgbm_speaking_to_the_user(capfd):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 2)), rng.normal(size=60)
    ManyfitRegressor(n_jobs=1, cv=2).fit(X, y)
    assert capfd.readouterr() == ("", "")
    lightgbm.train({"num_threads": 1}, lightgbm.Dataset(X, y), 1)
    assert "[LightGBM] [Info]" in capfd.readouterr().out
