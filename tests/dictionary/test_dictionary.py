"""Dictionaries against CVXPY and planted truths."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from oracle import LOSSES, Oracle, estimator_for, least, small_tasks
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

import manyfit
from manyfit import MultiTaskClassifier, MultiTaskRegressor, datasets
from manyfit._app.reproduce import run
from manyfit._methods.dictionary import solve as solver
from manyfit._methods.dictionary.code_sets import CODE_SETS, make_code_set
from manyfit._methods.rows import build
from manyfit.datasets._pixels import pixel_tasks
from manyfit.sharing import Dictionary, TraceNorm

BALLS = {"sparse": 1, "subspace": 4, "union": 2}  # the width of a block, with four atoms
PAPER = {"fit_shared": False, "fit_intercept": False, "standardize": False, "task_weight": "equal"}
PARTS = {"shared_alpha": 0.1, "intercept_alpha": 0.3, "standardize": False}
SIZES = (1, 3, 6, 9, 14, 20) * 2


def sizes(codes, width):
    """For CVXPY: each row's sum of block norms."""
    return sum(cp.norm(codes[:, j : j + width], axis=1) for j in range(0, codes.shape[1], width))


def unit(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def tasks_of(coef, n_rows, rng):
    task = np.arange(len(coef)).repeat(n_rows)
    features = rng.normal(size=(len(task), coef.shape[1]))
    y = (features * coef[task]).sum(axis=1) + 0.1 * rng.normal(size=len(task))
    return np.column_stack([task, features]), y


def fitted(codes="sparse", loss="squared", X=None, y=None, **params):
    if X is None:
        X, y = small_tasks(loss, sizes=SIZES)
    params = {"sharing": Dictionary(4, codes, 1.5), **PARTS, **params}
    return estimator_for(loss, **params).fit(X, y)


def no_sharing(V, S):
    return 0, []


@pytest.mark.parametrize("name", BALLS)
def test_projection(name):
    points = np.random.default_rng(0).normal(size=(6, 4)) * np.geomspace(0.05, 5, 6)[:, None]
    nearest = cp.Variable(points.shape)
    distance = cp.Minimize(cp.sum_squares(nearest - points))
    cp.Problem(distance, [sizes(nearest, BALLS[name]) <= 1.5]).solve(cp.CLARABEL)
    np.testing.assert_allclose(make_code_set(name, 1.5).project(points), nearest.value, atol=1e-4)


@pytest.mark.parametrize("params", [PAPER, {}], ids=["paper", "all_parts"])
@pytest.mark.parametrize("codes", CODE_SETS)
@pytest.mark.parametrize("loss", LOSSES)
def test_constraints_and_history(loss, codes, params):
    X, y = small_tasks(loss, sizes=SIZES)
    model = fitted(codes, loss, X, y, **params)
    assert np.linalg.norm(model.components_, axis=1).max() <= 1 + 1e-14
    projected = make_code_set(codes, 1.5).project(model.codes_)
    np.testing.assert_allclose(model.codes_, projected, rtol=0, atol=1e-14)
    history = model.objective_history_
    assert (np.diff(history) <= 0).all()
    assert history[0] > history[-1] == model.objective_
    assert len(history) == model.n_iter_ + 1
    assert Oracle(model, X, y, no_sharing).reached() == pytest.approx(model.objective_, rel=1e-4)


@pytest.mark.parametrize("alpha", [0.0, 0.05])
@pytest.mark.parametrize("codes", BALLS)
@pytest.mark.parametrize("loss", LOSSES)
def test_codes_are_the_best_for_the_atoms(loss, codes, alpha):
    X, y = small_tasks(loss, sizes=SIZES)
    kind = Dictionary(4, codes, 1.5, alpha=alpha)
    model = fitted(codes, loss, X, y, sharing=kind, fit_shared=False, intercept_alpha=0.0)
    oracle, code = Oracle(model, X, y, no_sharing), cp.Variable((12, 4))
    value, _ = oracle.objective(code @ model.components_, np.zeros(4), cp.Variable(12), 0)
    size = sizes(code, BALLS[codes])
    best = cp.Problem(cp.Minimize(value + alpha * cp.mean(size)), [size <= 1.5]).solve(cp.CLARABEL)
    assert model.objective_ == pytest.approx(best, abs=5e-6)
    for oracle.model in (model, model.adapt(X, y)):
        code.value = oracle.model.codes_
        assert oracle.reached() + alpha * size.value.mean() == pytest.approx(best, abs=5e-6)


@pytest.mark.parametrize("loss", LOSSES)
def test_each_task_picks_its_best_cluster(loss):
    X, y = small_tasks(loss, sizes=SIZES)
    model = fitted("clusters", loss, X, y, **PAPER)
    losses = [model._loss().value(y, X[:, 1:] @ (1.5 * atom)) for atom in model.components_]
    by_task = np.array([np.bincount(X[:, 0].astype(int), rows) for rows in losses])
    np.testing.assert_allclose(by_task[model.labels_, range(12)], by_task.min(axis=0), atol=1e-5)


@pytest.mark.parametrize("codes", CODE_SETS)
@pytest.mark.parametrize("loss", LOSSES)
def test_what_is_shared_is_the_best_for_the_codes(loss, codes):
    X, y = small_tasks(loss, sizes=SIZES)
    model = fitted(codes, loss, X, y, tol=1e-6, task_weight="equal")
    atoms, oracle = cp.Variable((4, 4)), Oracle(model, X, y, no_sharing)
    value, _ = oracle.objective(
        model.codes_ @ atoms, cp.Variable(4), cp.Variable(12), cp.Variable()
    )
    best = least(value, [cp.norm(atoms, axis=1) <= 1])
    assert model.objective_ == pytest.approx(best, rel=3e-4)


def test_of_perfect_codes_the_least_is_chosen():
    model = fitted(sharing=Dictionary(4, radius=50.0), **PAPER)
    features, y = np.random.default_rng(0).normal(size=(2, 4)), np.array([1.0, -0.5])
    code = cp.Variable(4)
    cp.Problem(cp.Minimize(cp.norm1(code)), [features @ model.components_.T @ code == y]).solve()
    adapted = model.adapt(np.column_stack([[99, 99], features]), y)
    np.testing.assert_allclose(adapted.codes_[-1], code.value, atol=1e-4)


class TestSparseCodingLimit:
    """With isotropic inputs and no noise a task's loss is |w - v|^2 / 2, as if w were given."""

    vectors = datasets.make_sparse_coded_tasks(40, 1, 6, 4)[2]

    def fit(self, kind, inputs):
        n_rows = len(inputs)
        X = np.column_stack([np.arange(40).repeat(n_rows), np.tile(inputs, (40, 1))])
        y = (self.vectors @ inputs.T).ravel()
        return MultiTaskRegressor(0, kind, tol=1e-7, **PAPER).fit(X, y)

    def test_many_gaussian_rows_code_the_weight_vectors(self):
        kind, code = Dictionary(4, radius=0.8), cp.Variable((40, 4))
        exact = self.fit(kind, np.sqrt(6) * np.eye(6))
        error = cp.sum_squares(code @ exact.components_ - self.vectors) / (2 * 40)
        direct = cp.Problem(cp.Minimize(error), [sizes(code, 1) <= 0.8]).solve(cp.CLARABEL)
        assert exact.objective_ == pytest.approx(direct, rel=1e-5)
        np.testing.assert_allclose(exact.codes_, code.value, atol=1e-3)
        rng = np.random.default_rng(0)
        few, many = (self.fit(kind, rng.normal(size=(n, 6))).coef_ for n in (20, 5000))
        assert np.abs(many - exact.coef_).max() < 0.015 < np.abs(few - exact.coef_).max()

    def test_a_wide_subspace_is_the_truncated_svd(self):
        model = self.fit(Dictionary(2, "subspace", 100.0), np.sqrt(6) * np.eye(6))
        left, values, right = np.linalg.svd(self.vectors, full_matrices=False)
        np.testing.assert_allclose(model.coef_, left[:, :2] * values[:2] @ right[:2], atol=1e-3)

    def test_wide_clusters_are_k_means(self):
        model = self.fit(Dictionary(3, "clusters", 100.0, n_init=10), np.sqrt(6) * np.eye(6))
        inertia = KMeans(3, n_init=20, random_state=0).fit(self.vectors).inertia_
        assert model.objective_ == pytest.approx(inertia / (2 * 40), rel=1e-2)


def test_planted_atoms_with_everything_tuned():
    X, y, coef, atoms = datasets.make_sparse_coded_tasks(1000)
    old, errors = X[:, 0] < 800, []
    for kind, options in (TraceNorm(), PAPER), (Dictionary(), {}):
        model = MultiTaskRegressor(0, kind, cv=3, **options)
        model = model.fit(X[old], y[old]).adapt(X[~old], y[~old])
        squares = ((model.coef_ - coef) ** 2).sum(axis=1)
        errors.append(np.array([squares[:800].mean(), squares[800:].mean()]))
    assert (errors[1] <= 0.3 * errors[0]).all()
    assert np.abs(atoms @ unit(model.components_).T).max(axis=1).mean() >= 0.99
    assert model.sharing_.n_atoms == 10


def test_tasks_of_unequal_size_get_a_penalty():
    rng = np.random.default_rng(0)
    coef = datasets.make_sparse_coded_tasks(200, n_atoms=6)[2] * rng.lognormal(0, 0.6, (200, 1))
    X, y = tasks_of(coef, 8, rng)
    kinds = [Dictionary(6), Dictionary(6, alpha=0.0)]
    models = [MultiTaskRegressor(0, kind, cv=4, **PAPER).fit(X, y) for kind in kinds]
    tuned, constrained = (((model.coef_ - coef) ** 2).sum() for model in models)
    assert models[0].sharing_.alpha > 0
    assert tuned < 0.7 * constrained


def test_planted_clusters_are_counted_and_found():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=45)
    X, y = tasks_of(unit(rng.normal(size=(3, 6)))[labels], 8, rng)
    model = MultiTaskRegressor(0, Dictionary(codes="clusters"), cv=3, **PAPER).fit(X, y)
    assert adjusted_rand_score(labels, model.labels_) == 1
    assert (np.diff(np.bincount(model.labels_)) <= 0).all()


def test_planted_union_of_subspaces():
    rng = np.random.default_rng(1)
    labels, bases = rng.integers(3, size=150), np.linalg.qr(rng.normal(size=(3, 12, 2)))[0]
    X, y = tasks_of(
        np.einsum("tdq,tq->td", bases[labels], unit(rng.normal(size=(150, 2)))), 10, rng
    )
    model = MultiTaskRegressor(0, Dictionary(6, "union", 1.0), **PAPER).fit(X, y)
    assert adjusted_rand_score(labels, model.labels_) > 0.95


@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_planted_atoms_from_labels(loss):
    X, y, _, atoms = datasets.make_sparse_coded_tasks(100, 40, 10, 3)
    model = MultiTaskClassifier(0, Dictionary(3, radius=4.0), loss=loss, **PAPER).fit(X, y > 0)
    assert np.abs(atoms @ model.components_.T).max(axis=1).mean() > 0.97


@pytest.mark.parametrize("codes", ["sparse", "clusters", "union"])
def test_dead_atoms_are_revived(codes, monkeypatch):
    def start(coef, n_atoms, *rest):
        """Most atoms lie along the last feature, which is always 0."""
        return np.eye(7)[[0, 1] + [6] * (n_atoms - 2)]

    monkeypatch.setattr(solver, "first_atoms", start)
    monkeypatch.setattr(solver._Run, "_explore", lambda self, point: point)
    X, y, _, _ = datasets.make_sparse_coded_tasks(60, 10, 6, 6)
    model = MultiTaskRegressor(0, Dictionary(6, codes, 1.0), **PAPER)
    model.fit(np.column_stack([X, 0 * y]), y)
    assert np.abs(model.codes_).sum(axis=0).min() > 0


def test_restarts_are_seeded_and_never_worse():
    X, y = small_tasks(sizes=SIZES * 3, n_features=8)

    def objective(n_init, seed=0):
        kind = Dictionary(6, "clusters", 1.5, n_init=n_init)
        return fitted(X=X, y=y, sharing=kind, random_state=seed).objective_

    assert objective(1) == objective(1) != objective(1, seed=1)
    assert objective(8) <= objective(2) <= objective(1)
    assert objective(8) < objective(1)


@pytest.mark.parametrize("codes", CODE_SETS)
@settings(derandomize=True, deadline=None, max_examples=4)
@given(seed=st.integers(0, 1000))
@example(seed=570)  # two clusters tie as the smallest
def test_row_order_task_names_and_storage_do_not_matter(codes, seed):
    rng = np.random.default_rng(seed)
    X, y, _, _ = datasets.make_sparse_coded_tasks(30, 12, 6, 4, random_state=seed)
    order, renamed = rng.permutation(len(y)), X.copy()
    renamed[:, 0] = rng.permutation(30)[X[:, 0].astype(int)]
    params = {"sharing": Dictionary(4, codes, 0.7), "standardize": True, "tol": 1e-7}
    first = fitted(X=X, y=y, **params)
    second = fitted(X=sparse.csr_array(renamed[order]), y=y[order], **params)
    np.testing.assert_allclose(second.predict(renamed), first.predict(X), atol=1e-2)


def test_blocks_and_threads_do_not_matter(monkeypatch):
    X, y, _, _ = datasets.make_sparse_coded_tasks(40, 10, 6, 3)
    params = {"sharing": Dictionary(3), "cv": 2}
    whole = fitted(X=X, y=y, **params)
    monkeypatch.setattr(build, "BLOCK_CELLS", 1)
    monkeypatch.setattr(build, "LEAST_BLOCK_ROWS", 150)
    one, two = (fitted(X=X, y=y, n_jobs=n_jobs, **params) for n_jobs in (1, 2))
    np.testing.assert_array_equal(one.coef_, two.coef_)
    np.testing.assert_allclose(one.coef_, whole.coef_, atol=1e-2)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_attributes_follow_adapt_and_survive_saving(n_classes, tmp_path):
    X, y = small_tasks(sizes=SIZES)
    y = np.digitize(y, [0] if n_classes == 2 else [-1, 1])
    old = X[:, 0] < 10
    model = fitted("clusters", "logistic", X[old], y[old], standardize=True)
    model.save(tmp_path / "model")
    adapted = manyfit.load(tmp_path / "model").adapt(X[~old], y[~old])
    assert adapted.labels_.shape == ((12,) if n_classes == 2 else (12, 3))
    np.testing.assert_array_equal(adapted.codes_[:10], model.codes_)
    np.testing.assert_array_equal(adapted.components_, model.components_)
    np.testing.assert_array_equal(adapted.coef_, model.adapt(X[~old], y[~old]).coef_)
    np.testing.assert_array_equal(adapted.labels_, adapted.codes_.argmax(axis=-1))
    combined = adapted.shared_coef_ + adapted.codes_ @ adapted.components_
    np.testing.assert_allclose(adapted.coef_, combined, atol=1e-12)


@pytest.mark.parametrize("codes", CODE_SETS)
def test_degenerate_data(codes):
    X, y = small_tasks()
    constant = fitted(X=X, y=np.full(len(y), 3.0), sharing=Dictionary(2, codes))
    np.testing.assert_allclose(constant.predict(X), 3.0)
    crowded = fitted(X=X[:, :2], y=y, sharing=Dictionary(12, codes, 1.0))
    assert crowded.components_.shape == (12, 1)
    assert crowded.objective_ < y.var() / 2


def test_stopping_short_warns():
    with pytest.warns(ConvergenceWarning, match="Dictionary stopped after 2 iterations"):
        fitted(max_iter=2)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"n_atoms": 0}, "n_atoms=0"),
        ({"codes": "lasso"}, "choose one of 'sparse'"),
        ({"radius": -1.0}, "radius=-1.0"),
        ({"alpha": -1.0}, "alpha=-1.0"),
        ({"n_init": 0}, "n_init=0"),
        ({"n_atoms": 5, "codes": "union", "block_size": 2}, "multiple of block_size"),
    ],
)
def test_bad_parameters(params, message):
    with pytest.raises(ValueError, match=message):
        fitted(sharing=Dictionary(**params))


def test_pixel_tasks_hold_the_visible_pixels():
    images = load_digits().images[:5]
    X, y, visible = pixel_tasks(images, 0.25)
    assert (visible.sum(axis=(1, 2)) == 16).all()
    rows = X.toarray()
    own = images.reshape(5, 64)[rows[:, 0].astype(int)]
    np.testing.assert_array_equal((rows[:, 1:] * own).sum(axis=1), y)
    np.testing.assert_array_equal(images[visible], y)


def test_experiments():
    pixels = run("missing-pixels", quick=True).numbers["hidden_rmse"]
    assert pixels["manyfit, new images"] < pixels["mean image, new images"]
    errors = run("sparse-coding", quick=True).numbers["new_tasks"]
    assert errors["Sparse coding"][-1] < 0.3 * errors["Separate"][-1]
