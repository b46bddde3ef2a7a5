"""Sparse, OutlierTasks, Ordered, and sums of kinds."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from oracle import LOSSES, Oracle, estimator_for, small_tasks
from sklearn.base import clone

import manyfit
from manyfit import MultiTaskClassifier, MultiTaskRegressor, datasets
from manyfit.sharing import (
    Graph,
    JointSparse,
    Mean,
    Ordered,
    OutlierTasks,
    RandomEffects,
    Sparse,
    Sum,
    TraceNorm,
)

T, ORDER = 6, [3, 0, 5, 1, 4, 2]
STEPS = np.diff(np.eye(T)[ORDER], axis=0)
FORMULAS = {
    "sparse": (Sparse(0.2), lambda V, S: 0.2 / T * cp.sum(cp.abs(V))),
    "outliers": (OutlierTasks(0.3), lambda V, S: 0.3 / T * cp.sum(cp.norm(V, axis=1))),
    "smooth": (Ordered(ORDER, 0.5), lambda V, S: 0.5 / (2 * T) * cp.sum_squares(STEPS @ V)),
    "jumps": (Ordered(ORDER, 0.15, jumps=True), lambda V, S: 0.15 / T * cp.sum(cp.abs(STEPS @ V))),
    "trace": (TraceNorm(0.2), lambda V, S: 0.2 / T**0.5 * cp.normNuc(S @ V)),
    "joint": (JointSparse(0.15), lambda V, S: 0.15 / T**0.5 * cp.sum(cp.norm(V, axis=0))),
    "mean": (Mean(1.0), lambda V, S: 1 / (2 * T) * cp.sum_squares((np.eye(T) - 1 / T) @ V)),
}
KINDS = [
    "sparse", "outliers", "smooth", "jumps", "joint+sparse", "trace+outliers", "trace+sparse",
    "joint+outliers", "mean+outliers", "jumps+trace+sparse",
]  # fmt: skip
BARE = {"fit_shared": False, "fit_intercept": False}
FULL = {"shared_alpha": 0.1, "intercept_alpha": 0.3, "task_weight": "equal"}


def kind_of(name):
    parts = [FORMULAS[part][0] for part in name.split("+")]
    return Sum(parts) if len(parts) > 1 else parts[0]


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("loss", LOSSES)
def test_against_cvxpy(loss, name):
    X, y = small_tasks(loss, seed=1)
    options = BARE if (KINDS.index(name) + LOSSES.index(loss)) % 2 else FULL
    model = estimator_for(loss, sharing=kind_of(name), standardize=False, tol=1e-6, **options)
    formulas = [FORMULAS[part][1] for part in name.split("+")]

    def cheapest(V, S):
        parts = [cp.Variable(V.shape) for _ in formulas[1:]]
        if V.is_constant() and parts:
            np.testing.assert_allclose(sum(model.parts_), V.value, atol=1e-10)
            parts = list(map(cp.Constant, model.parts_[1:]))
        parts = [V - sum(parts), *parts]
        return sum(formula(part, S) for formula, part in zip(formulas, parts, strict=True)), []

    Oracle(model.fit(X, y), X, y, cheapest).check()


@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize("name", KINDS)
def test_a_task_adapted_on_its_own_rows_gets_its_weights_back(name, loss, tmp_path):
    X, y = small_tasks(loss)
    estimator_for(loss, sharing=kind_of(name), tol=1e-8, **FULL).fit(X, y).save(tmp_path / "m")
    model, own = manyfit.load(tmp_path / "m"), X[:, 0] == 5
    adapted = model.adapt(X[own], y[own])
    np.testing.assert_allclose(adapted.coef_, model.coef_, atol=3e-3)
    np.testing.assert_allclose(adapted.intercept_, model.intercept_, atol=3e-3)


@pytest.mark.parametrize("name", ["outliers", "jumps", "trace+outliers", "smooth+sparse"])
def test_new_tasks_among_three_classes(name):
    X, y = small_tasks(sizes=[15] * 6)
    y = np.digitize(y, np.quantile(y, [1 / 3, 2 / 3]))
    model = MultiTaskClassifier(0, kind_of(name), unseen="ignore", **FULL).fit(X, y)
    new = np.c_[np.where(X[:, 0] < 3, -1, 9), X[:, 1:]]
    adapted = model.adapt(new, y)
    np.testing.assert_array_equal(adapted.coef_[1:-1], model.coef_)
    assert adapted.score(new, y) >= model.score(new, y)
    if "+" in name:
        np.testing.assert_allclose(
            sum(adapted.parts_), adapted.coef_ - adapted.shared_coef_, atol=1e-10
        )


def planted(seed=0):
    X, _, coef = datasets.make_low_rank_tasks(60, 30, 12, 2, random_state=seed)
    return X, coef / coef.std() * 0.3, np.random.default_rng(seed)


def weight_errors(X, coef, rng, kinds):
    y = (X[:, 1:] * coef[X[:, 0].astype(int)]).sum(axis=1) + 0.5 * rng.normal(size=len(X))
    models = [MultiTaskRegressor(0, kind, cv=3, **BARE).fit(X, y) for kind in kinds]
    return [((model.coef_ - coef) ** 2).mean() for model in models], models[0]


def test_a_tuned_robust_sum_names_the_unrelated_tasks():
    X, coef, rng = planted()
    coef[[7, 20, 41]] = 0.6 * rng.normal(size=(3, 12))
    kinds = Sum([TraceNorm(), OutlierTasks()]), TraceNorm()
    (robust, plain), model = weight_errors(X, coef, rng, kinds)
    assert robust < 0.85 * plain
    assert set(model.outlier_tasks_[:3]) == {7, 20, 41}
    assert all(part.alpha > 0 for part in model.sharing_.parts)
    assert all(part.alpha is None for part in model.sharing.parts)


def test_a_tuned_sum_takes_up_a_few_moved_weights():
    X, coef, rng = planted()
    moved = rng.random(coef.shape) < 0.02
    kinds = Sum([TraceNorm(), Sparse()]), TraceNorm()
    (dirty, plain), model = weight_errors(X, coef + 2 * moved, rng, kinds)
    assert dirty < 0.6 * plain
    np.testing.assert_array_equal(model.parts_[1] > 1, moved)


def test_tuned_jumps_find_the_year_of_a_change():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"year": np.arange(2000, 2020).repeat(20), "x": rng.normal(size=400)})
    y = np.where(X.year < 2012, 1.0, -1.0) * X.x + 0.3 * rng.normal(size=400)
    model = MultiTaskRegressor("year", Ordered(jumps=True), fit_intercept=False).fit(X, y)
    changes = np.abs(np.diff(model.coef_[:, 0]))
    assert model.tasks_[changes.argmax() + 1] == 2012
    assert (changes < 1e-9).sum() > 10


@pytest.mark.parametrize("jumps", [False, True])
def test_a_listed_task_without_rows_lies_between_its_neighbours(jumps):
    X, y = small_tasks(sizes=[20] * 3)
    X = pd.DataFrame(X).rename(columns=str)
    X["0"] = np.array(["low", "mid", "top"])[X["0"].astype(int)]
    kind = Ordered(["low", "mid", "high", "top"], 0.05, jumps)
    model = MultiTaskRegressor("0", kind, intercept_alpha=1.0).fit(X, y)
    coef = dict(zip(model.tasks_, model.coef_, strict=True))
    np.testing.assert_allclose(coef["high"], (coef["mid"] + coef["top"]) / 2)


def test_a_smooth_order_is_a_chain_graph():
    X, y = small_tasks()
    kinds = Ordered(alpha=0.4), Graph([(t, t + 1) for t in range(5)], 0.4, 0.0)
    first, second = (MultiTaskRegressor(0, k, tol=1e-10, **FULL).fit(X, y) for k in kinds)
    np.testing.assert_allclose(first.coef_, second.coef_, atol=1e-6)


def test_a_search_can_set_the_parts_of_a_sum():
    model = MultiTaskRegressor(0, Sum([TraceNorm(), Sparse()]))
    changed = clone(model).set_params(sharing__parts=[TraceNorm(0.1), Sparse(0.2)])
    assert changed.fit(*small_tasks()).sharing_.parts[1].alpha == 0.2


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (Sum([]), "list of convex kinds"),
        (Sum(TraceNorm()), "list of convex kinds"),
        (Sum([RandomEffects(), Sparse()]), "list of convex kinds"),
        (Sum([TraceNorm(refit=True)]), "refit=True"),
        (Sum([Sparse(-1.0)]), "Sparse's alpha"),
        (OutlierTasks(0.0), "OutlierTasks'?s? alpha"),
        (Ordered([0, 1, 2]), "leaves out the task"),
        (Ordered([0, 1, 2, 3, 4, 5, 1]), "more than once"),
        (Ordered("abc"), "give a list of tasks"),
        (Ordered(jumps="yes"), "jumps"),
    ],
    ids=str,
)
def test_bad_parameters(kind, message):
    with pytest.raises(ValueError, match=message):
        MultiTaskRegressor(0, kind).fit(*small_tasks())
