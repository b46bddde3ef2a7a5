"""The graph penalty."""

import cvxpy as cp
import numpy as np
import pytest
from oracle import LOSSES, Oracle, estimator_for, small_tasks

from manyfit import MultiTaskRegressor
from manyfit.sharing import Graph, Mean

EDGES = [(0, 1), (1, 2, 2.5), (3, 4, 0.5), (2, 6), (6, 0)]  # 5 has no edge, and 6 no rows


@pytest.mark.parametrize("parts", [False, True])
@pytest.mark.parametrize("ridge", [0.0, 0.2])
@pytest.mark.parametrize("task_weight", ["size", "equal"])
@pytest.mark.parametrize("loss", LOSSES)
def test_against_cvxpy(loss, task_weight, ridge, parts):
    X, y = small_tasks(loss, sizes=(1, 8, 30, 20, 20, 40), n_features=2)
    model = estimator_for(
        loss, sharing=Graph(EDGES, 0.7, ridge), task_weight=task_weight, standardize=False,
        tol=1e-6, fit_shared=parts, shared_alpha=0.1, fit_intercept=parts, intercept_alpha=0.3,
    ).fit(X, y)  # fmt: skip

    def formula(V, S):
        links = sum(
            (edge[2:] or [1])[0] * cp.sum_squares(V[edge[0]] - V[edge[1]]) for edge in EDGES
        )
        return (0.7 * links + ridge * cp.sum_squares(V)) / 14, []

    Oracle(model, X, y, formula, n_tasks=7).check()


def test_a_task_without_rows_lies_between_its_neighbours():
    X, y = small_tasks()
    model = MultiTaskRegressor(
        0, Graph([(4, 9, 3.0), (9, 5), (3, 4)], 1.0, 0.0), intercept_alpha=1.0
    )
    coef = model.fit(X[X[:, 0] > 2], y[X[:, 0] > 2]).coef_
    assert model.tasks_.tolist() == [3, 4, 5, 9]
    np.testing.assert_allclose(coef[3], (3 * coef[1] + coef[2]) / 4)
    assert np.isfinite(model.predict([[9, 1, 1, 1, 1]]))


def test_the_complete_graph_is_the_mean():
    X, y = small_tasks()
    edges = [(s, t) for s in range(6) for t in range(s)]
    kinds = Graph(edges, 0.1, 0.0), Mean(0.6)
    graph, mean = (
        MultiTaskRegressor(0, kind, intercept_alpha=1.0, tol=1e-10).fit(X, y) for kind in kinds
    )
    np.testing.assert_allclose(graph.coef_, mean.coef_, atol=1e-4)


def test_a_long_chain_is_tuned_and_beats_the_mean():
    rng = np.random.default_rng(0)
    task, features = np.arange(400).repeat(2), rng.normal(size=(800, 2))
    coef = np.c_[np.sin(np.arange(400) / 30), np.cos(np.arange(400) / 30)]
    y = (features * coef[task]).sum(axis=1) + 0.3 * rng.normal(size=800)
    chain = Graph(np.c_[np.arange(399), np.arange(1, 400)])
    model = MultiTaskRegressor(0, [Mean(), chain], fit_intercept=False).fit(
        np.c_[task, features], y
    )
    assert np.mean((model.coef_ - coef) ** 2) < 0.02


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ([(0, 1), (1, 0)], r"pair \(0, 1\) more than once"),
        ([(0, 1, -2)], "negative"),
        ([(0,)], r"the edge \(0,\)"),
        ([("a", "b")], "No task in Graph's edges"),
        ([((0, 1), (0, 2))], "a task here has 1 id"),
        ([(0, None)], "empty"),
        (None, "NoneType"),
    ],
)
def test_bad_edges(edges, message):
    with pytest.raises(ValueError, match=message):
        MultiTaskRegressor(0, Graph(edges)).fit(*small_tasks())
