"""Latent subcategories: the convex step, the alternation and the estimator."""

import cvxpy as cp
import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import manyfit
from manyfit import LatentSubcategoryClassifier, UnseenWarning
from manyfit._app import reproduce as _reproduce
from manyfit._methods.rows.build import Rows
from manyfit._methods.subcategories.alternation import Fit, alternate
from manyfit._methods.subcategories.convex import Point, solve
from manyfit._methods.subcategories.examples import Examples, Units
from manyfit._methods.subcategories.training import Settings, Strengths, make_problem
from manyfit.datasets import make_biased_subcategories


def classifier(**params):
    return LatentSubcategoryClassifier(**{"task": 0, "alpha": 0.05, "task_alpha": 0.3, **params})


def small(seed=0):
    return make_biased_subcategories(3, 40, 3, distance=3.0, random_state=seed)


def problem_of(X, y, count, compound_weight=1.0, standardize=True, storage=np.asarray):
    rows = Rows(storage(X[:, 1:]), X[:, 0].astype(int), 3, y, count, None, 2)
    examples = Examples.of(rows, Units.learn(rows, standardize))
    options = Settings(3, True, compound_weight, 1, 1e-4, 1000, 0)
    return make_problem(examples, count, 1, options, Strengths(0.05, 0.3))


@parametrize_with_checks([LatentSubcategoryClassifier(n_init=1, n_folds=2)])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("compound_weight", "standardize", "storage"),
    [(1.0, True, np.asarray), (0.0, False, np.asarray), (0.4, True, sparse.csr_array)],
)
def test_convex_step_agrees_with_cvxpy(compound_weight, standardize, storage):
    X, y, _ = small()
    rng = np.random.default_rng(1)
    X[:, 2:] *= rng.random((len(y), 2)) < 0.6
    count, assigned = rng.integers(1, 4, len(y)).astype(float), rng.integers(3, size=(len(y), 2))
    problem = problem_of(X, y, count, compound_weight, standardize, storage)
    step = solve(problem, Point.zero(problem, 3), assigned, np.ones(3, bool), 1e-8, 1e5)

    Z = np.column_stack([X[:, 1:], np.ones(len(y))])
    if standardize:
        repeated = X[:, 1:].repeat(count.astype(int), axis=0)
        Z = (Z - [*repeated.mean(0), 0]) / [*repeated.std(0), 3**-0.5]
    shared, offsets = cp.Variable((4, 3)), [cp.Variable((4, 3)) for _ in range(3)]
    total = 0.05 / 2 * cp.sum_squares(shared)
    for task, offset in enumerate(offsets):
        total += 0.3 / (2 * 3) * cp.sum_squares(offset)
        positive, negative = (X[:, 0] == task) & (y == 1), (X[:, 0] == task) & (y == 0)
        for term, (weight, weights) in enumerate([(compound_weight, shared), (1, shared + offset)]):
            own = cp.sum(cp.multiply(Z[positive] @ weights, np.eye(3)[assigned[positive, term]]), 1)
            loss = count[positive] @ cp.pos(1 - own)
            loss += count[negative] @ cp.pos(1 + cp.max(Z[negative] @ weights, axis=1))
            total += weight * loss / count.sum()
    optimum = cp.Problem(cp.Minimize(total)).solve(solver="CLARABEL", canon_backend="SCIPY")
    assert step.objective == pytest.approx(optimum, rel=1e-6)
    assert step.lower <= optimum * (1 + 1e-7)
    np.testing.assert_allclose(step.scores[:, 0], Z @ shared.value, atol=2e-3)


def test_one_subcategory_is_a_linear_svm():
    X, _, _ = small()
    X, y = X[:, 1:], X[:, 1] + X[:, 2] + np.random.default_rng(0).normal(size=len(X)) > 1
    model = classifier(task=None, n_subcategories=1, standardize=False, tol=1e-9).fit(X, y)
    svm = LinearSVC(loss="hinge", C=1 / (0.05 * len(y)), tol=1e-9, max_iter=10**6).fit(X, y)
    np.testing.assert_allclose(model.decision_function(X), svm.decision_function(X), atol=1e-3)
    assert model.task_alpha_ is None


def test_objective_is_the_documented_one():
    X, y, _ = small()
    model = classifier(standardize=False, compound_weight=0.7).fit(X, y)
    Z, sign = np.column_stack([X[:, 1:], np.ones(len(y))]), 2 * y - 1
    shared = np.column_stack([model.shared_coef_, model.shared_intercept_])
    own = np.concatenate([model.coef_, model.intercept_[..., None]], axis=2)
    scores = np.einsum("ij,ikj->ik", Z, own[X[:, 0].astype(int)]).max(axis=1)
    np.testing.assert_allclose(model.decision_function(X), scores)
    loss = np.maximum(1 - sign * scores, 0) + 0.7 * np.maximum(1 - sign * (Z @ shared.T).max(1), 0)
    ridge = 0.05 / 2 * np.sum(shared**2) + 0.3 / 6 * np.sum((own - shared) ** 2)
    assert model.objective_ == pytest.approx(loss.mean() + ridge)
    assert model.gap_ <= 1e-4


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.integers(0, 1000), st.sampled_from([0.3, 1e-2, 1e-4]))
def test_objective_never_rises(seed, tol):
    X, y, _ = small(seed)
    problem = problem_of(X, y, np.ones(len(y)))
    clusters = np.random.default_rng(seed).integers(3, size=len(y))
    fit = alternate(problem, Fit.start(problem, clusters, Point.zero(problem, 3)), tol, 1e5)
    assert np.all(np.diff(fit.history) <= 0)
    assert fit.settled and fit.gap <= tol


@settings(derandomize=True, deadline=None, max_examples=5)
@given(st.integers(0, 1000))
def test_row_order_storage_units_and_threads_do_not_matter(seed):
    X, y, _ = small(seed)
    X[:, 3] *= X[:, 3] > 0
    expected = classifier(tol=1e-7).fit(X, y).decision_function(X)
    order = np.random.default_rng(seed).permutation(len(y))
    shuffled = classifier(tol=1e-7, n_jobs=2).fit(X[order], y[order])
    np.testing.assert_array_equal(shuffled.decision_function(X), expected)
    stored = sparse.csr_array(X)
    scores = classifier(tol=1e-7).fit(stored, y).decision_function(stored)
    np.testing.assert_allclose(scores, expected, atol=1e-2)
    moved = X * [1, 1e3, 1, 1] + [0, 0, 1e6, 0]
    scores = classifier(tol=1e-7).fit(moved, y).decision_function(moved)
    np.testing.assert_allclose(scores, expected, atol=1e-2)


@pytest.mark.parametrize("seed", range(3))
def test_planted_groups_are_found_on_a_new_data_set(seed):
    X, y, group = make_biased_subcategories(random_state=seed)
    new = X[:, 0] == 3
    model = LatentSubcategoryClassifier(task=0).fit(X[~new], y[~new])
    with pytest.warns(UnseenWarning):
        scores = model.decision_function(X[new])
    shared = X[new, 1:] @ model.shared_coef_.T + model.shared_intercept_
    np.testing.assert_allclose(scores, shared.max(axis=1))
    assert np.mean((scores > 0) == y[new]) >= 0.9
    assert LinearSVC().fit(X[~new, 1:], y[~new]).score(X[new, 1:], y[new]) < 0.65
    found = model.set_params(unseen="ignore").predict_subcategory(X[new & (y == 1)])
    assert adjusted_rand_score(group[new & (y == 1)], found) > 0.95
    assert model.cv_results_["alpha"][model.cv_results_["weight"] == 1] == model.alpha_
    with pytest.raises(ValueError, match="not seen in fit"):
        model.set_params(unseen="error").predict(X[new])


def test_groups_are_found_where_pooled_k_means_finds_the_data_sets():
    X, y, group = make_biased_subcategories(3, 120, 3, bias=0.0)
    X[:, 3] += 12 * X[:, 0]
    X = np.column_stack([X, np.eye(3)[X[:, 0].astype(int)].repeat(3, axis=1)])
    found = classifier().fit(X, y).predict_subcategory(X[y == 1])
    assert adjusted_rand_score(group[y == 1], found) > 0.95


@pytest.mark.parametrize("n_positives", [1, 2])
def test_fewer_positives_than_subcategories(n_positives):
    X, y, _ = make_biased_subcategories(3, 20, 3, distance=12.0)
    kept = (y == 0) | (np.cumsum(y) <= n_positives)
    model = LatentSubcategoryClassifier(task=0).fit(X[kept], y[kept])
    assert 1 <= model.n_subcategories_ <= n_positives
    assert model.predict_subcategory(X).max() < model.n_subcategories_
    assert model.coef_.shape == (3, 3, 3)
    assert model.score(X[kept], y[kept]) == 1


def test_a_subcategory_that_empties_is_dropped():
    X, _, _ = small()
    y = X[:, 1] > 0
    X[:, 1] += 5 * y
    model = classifier(n_subcategories=8, alpha=1.0).fit(X, y)
    assert model.n_subcategories_ < 8
    np.testing.assert_array_equal(model.shared_coef_[-1], model.shared_coef_[0])
    assert model.score(X, y) == 1


def test_data_sets_with_one_class():
    X, y, _ = make_biased_subcategories(3, 90, 3)
    for kept in [(X[:, 0] > 0) | (y == 0), (X[:, 0] == 0) == (y == 1)]:
        model = LatentSubcategoryClassifier(task=0).fit(X[kept], y[kept])
        assert model.score(X[kept], y[kept]) > 0.9


def test_many_classes_from_a_frame_survive_saving(tmp_path):
    X, _, group = make_biased_subcategories(3, 120, 2, 4, distance=7.0, bias=0.2)
    y = np.array(["even", "odd", "even", "odd", "none"])[group]
    frame = pl.DataFrame({"a": X[:, 1], "site": X[:, 0].astype(str), "b": X[:, 2]})
    model = LatentSubcategoryClassifier("site", 2).fit(frame, y)
    assert model.score(frame, y) > 0.95
    assert (model.coef_.shape, model.shared_coef_.shape) == ((3, 3, 2, 2), (3, 2, 2))
    found = model.predict_subcategory(frame)
    assert adjusted_rand_score(group[y == "odd"], found[y == "odd"]) > 0.9
    model.save(tmp_path / "model")
    loaded = manyfit.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.decision_function(frame), model.decision_function(frame))
    assert loaded.alpha_ == model.alpha_


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_adapt_fits_offsets_and_changes_nothing_else(storage):
    X, y, _ = make_biased_subcategories(4, 120, 3, bias=0.2)
    X[:, 3] *= X[:, 3] > 0
    new = X[:, 0] == 1
    old, rows = storage(X[~new]), storage(X[new])
    model = classifier(unseen="ignore", tol=1e-8).fit(old, y[~new])
    again = model.adapt(storage(X[X[:, 0] == 2]), y[X[:, 0] == 2])
    np.testing.assert_allclose(again.coef_, model.coef_, atol=1e-3)
    rows = storage(X[new] + [0, 2.5, 0, 0])
    adapted = model.adapt(rows, y[new])
    assert adapted.score(rows, y[new]) > model.score(rows, y[new]) + 0.1
    np.testing.assert_array_equal(adapted.decision_function(old), model.decision_function(old))
    with pytest.raises(ValueError, match="no task column"):
        classifier(task=None).fit(X, y).adapt(X, y)


def test_stopping_short_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter=1 passes at a duality gap"):
        classifier(max_iter=1, alpha=1e-4).fit(*small()[:2])


@pytest.mark.parametrize(
    "params",
    [
        {"n_subcategories": 0},
        {"alpha": 0},
        {"task_alpha": -1},
        {"compound_weight": -1},
        {"n_folds": 1},
    ],
)
def test_bad_parameters_are_named(params):
    with pytest.raises(ValueError, match=f"{next(iter(params))}="):
        classifier(**params).fit(*small()[:2])


def test_experiment():
    accuracy = _reproduce.run("subcategories", quick=True).numbers["accuracy_new"]
    assert accuracy["subcategories with offsets"][0] > 0.9 > 0.7 > accuracy["pooled SVM"][0]
