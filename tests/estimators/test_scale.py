"""What large problems rely on: samples of tasks, storages, memory, threads and start-up."""

import os
import pickle
import shutil
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from oracle import Oracle, estimator_for, task_data
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, MultiTaskLasso, Ridge

import manyfit
from manyfit import MultiTaskRegressor, sharing
from manyfit._methods.convex import per_task, tall_tasks
from manyfit._methods.numerics.linalg import thin_svd
from manyfit._methods.rows import build as building
from manyfit._methods.rows.problem import Control, Problem
from manyfit._methods.rows.scaling import moments
from manyfit._methods.rows.tasks import TaskData
from manyfit._model.likelihoods import Squared

PLAIN = {"fit_shared": False, "fit_intercept": False, "standardize": False}
FIXED = {"shared_alpha": 0.01, "intercept_alpha": 0.3}


def planted(n_tasks, n_features, n_rows=6):
    """Ragged tasks along two directions; the task is column 0."""
    rng = np.random.default_rng(0)
    task = np.repeat(np.arange(n_tasks), rng.integers(1, 2 * n_rows, n_tasks))
    X = rng.normal(size=(len(task), n_features))
    y = (X[:, :2] * rng.normal(size=(n_tasks, 2))[task]).sum(axis=1) + rng.normal(size=len(task))
    return np.c_[task, X], y


def sparse_tasks(n_tasks, n_rows, n_features):
    """Five common features whose effects vary along one direction, and five rare ones a row."""
    rng = np.random.default_rng(0)
    task = np.repeat(np.arange(n_tasks), n_rows)
    common = rng.normal(size=(len(task), 5))
    shape, density = (len(task), n_features - 5), 5 / n_features
    X = sparse.hstack([np.c_[task, common], sparse.random_array(shape, density=density, rng=rng)])
    y = common.sum(axis=1) * rng.normal(size=n_tasks)[task] + rng.normal(size=len(task))
    return sparse.csr_array(X), y


def wide_targets(n_rows, n_features, n_tasks=5, holes=0.0):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_features)) + rng.normal(size=(n_rows, 1)) + 1
    y = X[:, :3] @ rng.normal(size=(3, n_tasks)) + rng.normal(size=(n_rows, n_tasks)) + 2
    return X, np.where(rng.random(y.shape) < holes, np.nan, y)


def long_form(X, y):
    rows, task = np.nonzero(~np.isnan(y))
    return np.c_[task, X[rows]], y[rows, task], rows


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("n_classes", [0, 3])
def test_a_sample_holds_the_same_whole_tasks_in_any_row_order(storage, n_classes):
    rng = np.random.default_rng(0)
    task = np.repeat(np.arange(3000), rng.integers(1, 20, 3000))
    X, y = np.c_[task, rng.normal(size=(len(task), 30))], rng.integers(0, 3, len(task))
    groups, chosen = max(n_classes, 1), []
    for order in (np.arange(len(task)), rng.permutation(len(task))):
        sample = task_data(storage(X[order]), task[order], y[order], n_classes).sample(700, seed=1)
        ids = np.concatenate([block.design.dense()[:, 0] for block in sample.blocks])
        chosen.append(np.unique(ids).astype(int))
        np.testing.assert_array_equal(ids, np.tile(task[np.isin(task, chosen[-1])], groups))
        assert (sample.n_tasks, sample.n_rows) == (700 * groups, len(ids))
        assert sum(block.design.n_tasks for block in sample.blocks) == sample.n_tasks
        assert sample.joined("weight").sum() == pytest.approx(1)
    np.testing.assert_array_equal(*chosen)


class TestManyTasks:
    @pytest.mark.parametrize("kind", [sharing.TraceNorm(0.2), sharing.JointSparse(0.2)])
    def test_samples_change_the_path_but_not_the_answer(self, kind, monkeypatch):
        X, y = planted(16_000, 4)
        X[:, 4] = np.arange(len(y)) % 30_000 == 77  # a feature that any sample misses
        model = MultiTaskRegressor(0, kind, shared_alpha=0.0, intercept_alpha=0.3, tol=1e-8)
        quick = clone(model).fit(X, y + 50 * X[:, 4])
        monkeypatch.setattr(TaskData, "pilot", lambda data, seed: None)
        monkeypatch.setattr("manyfit._methods.convex.elimination.sampling_stride", lambda *_: 1)
        model.fit(X, y + 50 * X[:, 4])
        assert quick.objective_ == pytest.approx(model.objective_, rel=2e-8)
        assert quick.n_iter_ < 50

    @pytest.mark.parametrize("order", ["C", "F"])
    def test_a_borrowed_float32_array_gives_the_float64_answer(self, order, monkeypatch):
        X, y = planted(300, 8)
        rows = np.random.default_rng(0).permutation(len(y))
        X, y = np.array(X[rows] + 1000, np.float32, order=order), y[rows]
        model = MultiTaskRegressor(0, sharing.TraceNorm(0.2), **FIXED)
        expected = clone(model).fit(X.astype(float), y)
        monkeypatch.setitem(building.COPIED_CELLS, "float32", 0)
        X.setflags(write=False)
        np.testing.assert_allclose(model.fit(X, y).coef_, expected.coef_, atol=1e-9)

    def test_a_borrowed_block_travels_without_the_other_rows(self, monkeypatch):
        monkeypatch.setitem(building.COPIED_CELLS, "float64", 0)
        X, y = planted(5000, 40)
        design = task_data(X[:, 1:], X[:, 0].astype(int), y).blocks[1].design
        assert len(pickle.dumps(design)) < X.nbytes / 3
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(design)).dense(), design.dense())

    @pytest.mark.parametrize("form", ["sorted", "shuffled float32", "shuffled frame"])
    def test_memory_beyond_the_input(self, form, monkeypatch):
        X, y = planted(18_000, 50, n_rows=10)
        if form != "sorted":
            rows = np.random.default_rng(0).permutation(len(y))
            X, y = X[rows].astype(np.float32 if "32" in form else float), y[rows]
        size, X = X.nbytes + y.nbytes, pd.DataFrame(X) if "frame" in form else X
        model = MultiTaskRegressor(0, sharing.TraceNorm(0.3), n_jobs=1, **FIXED)
        with monkeypatch.context() as patch:  # compiling takes memory too
            patch.setattr(building, "COPIED_CELLS", dict.fromkeys(building.COPIED_CELLS, 0))
            model.fit(X[:6000], y[:6000])
        assert peak_bytes(lambda: model.fit(X, y)) < (1.5 if "frame" in form else 1.0) * size

    @pytest.mark.parametrize("many_borrowed_blocks", [False, True])
    def test_threads_change_nothing(self, many_borrowed_blocks, monkeypatch):
        if many_borrowed_blocks:
            monkeypatch.setitem(building.COPIED_CELLS, "float64", 0)
            monkeypatch.setattr(building, "BLOCK_CELLS", 1)
        X, y = planted(2000, 40)
        models = [MultiTaskRegressor(0, sharing.TraceNorm(0.3), n_jobs=n, **FIXED) for n in (1, 2)]
        expected = clone(models[0]).fit(X, y).coef_
        with ThreadPoolExecutor(4) as pool:
            for model in pool.map(lambda model: clone(model).fit(X, y), 2 * models):
                np.testing.assert_array_equal(model.coef_, expected)

    @pytest.mark.parametrize(
        "ids", [np.arange(-40, 60), 7.0 * np.arange(100), 10**9 * np.arange(100)]
    )
    def test_many_numeric_ids(self, ids):
        rng = np.random.default_rng(0)
        task = rng.integers(0, 100, 12_000)
        X = pd.DataFrame({"id": ids[task], "x": rng.normal(size=len(task))})
        model = MultiTaskRegressor("id", sharing.Independent(1.0)).fit(X, task)
        np.testing.assert_array_equal(model.tasks_, ids)
        np.testing.assert_allclose(model.intercept_, np.arange(100), atol=1e-8)

    def test_moments_over_several_chunks(self):
        rng = np.random.default_rng(0)
        X, count = 1e9 + rng.normal(size=(9000, 60)), rng.integers(0, 3, 9000).astype(float)
        count[:3000] = 0
        mean, variance = moments(X, count)
        repeated = np.repeat(X - 1e9, count.astype(int), axis=0)
        np.testing.assert_allclose(mean - 1e9, repeated.mean(axis=0), atol=1e-6)
        np.testing.assert_allclose(variance, repeated.var(axis=0), rtol=1e-10)


class TestWideY:
    @pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
    @pytest.mark.parametrize("shape", [(40, 300), (200, 60)])
    @pytest.mark.parametrize("fit_intercept", [False, True])
    def test_joint_sparse_is_the_multitask_lasso(self, storage, shape, fit_intercept):
        X, y = wide_targets(*shape)
        options = {**PLAIN, "fit_intercept": fit_intercept, "intercept_alpha": 0.0, "tol": 1e-10}
        model = MultiTaskRegressor(None, sharing.JointSparse(0.2 / 5**0.5), **options)
        peer = MultiTaskLasso(0.2, fit_intercept=fit_intercept, tol=1e-13, max_iter=10**5).fit(X, y)
        np.testing.assert_allclose(model.fit(storage(X), y).coef_, peer.coef_, atol=1e-5)
        np.testing.assert_array_equal(model.coef_ == 0, peer.coef_ == 0)
        np.testing.assert_allclose(model.predict(X), peer.predict(X), atol=1e-5)

    @pytest.mark.parametrize("holes", [0.0, 0.3, 0.7])
    @pytest.mark.parametrize("intercept_alpha", [0.0, 0.3, np.inf])
    @pytest.mark.parametrize("task_weight", ["size", "equal"])
    def test_joint_sparse_with_holes_weights_and_intercepts(
        self, holes, intercept_alpha, task_weight
    ):
        X, y = wide_targets(40, 20, holes=holes)
        count = np.arange(40) % 3
        model = MultiTaskRegressor(
            None, sharing.JointSparse(0.1), fit_shared=False, standardize=False, tol=1e-9,
            intercept_alpha=intercept_alpha, task_weight=task_weight,
        ).fit(X, y, count)  # fmt: skip
        long_X, long_y, rows = long_form(X, y)
        long = clone(model).set_params(task=0).fit(long_X, long_y, count[rows])
        assert model.objective_ == pytest.approx(long.objective_, rel=3e-9)
        np.testing.assert_allclose(model.predict(X)[~np.isnan(y)], long.predict(long_X), atol=1e-3)

    def test_an_early_stop_warns_and_its_gap_is_true(self):
        X, y = wide_targets(30, 80)
        model = MultiTaskRegressor(None, sharing.JointSparse(0.01), max_iter=1, **PLAIN)
        with pytest.warns(ConvergenceWarning, match="duality gap"):
            model.fit(X, y)
        oracle = Oracle(
            model,
            *long_form(X, y)[:2],
            lambda V, S: (0.01 / 5**0.5 * cp.sum(cp.norm(V, axis=0)), []),
        )
        assert model.objective_ == pytest.approx(oracle.reached())
        assert model.objective_ * (1 - model.gap_) <= oracle.optimum()

    @pytest.mark.parametrize("kind", [sharing.TraceNorm(0.1), sharing.Independent(1.0)])
    @pytest.mark.parametrize("loss", ["squared", "logistic", "huber"])
    @pytest.mark.parametrize(("n_features", "holes"), [(6, 0.3), (250, 0.0), (250, 0.3)])
    def test_other_kinds_agree_with_the_long_table(self, kind, loss, n_features, holes):
        X, y = wide_targets(30, n_features, holes=holes)
        y = np.sign(y - 2) if loss == "logistic" else y
        model = estimator_for(loss, sharing=kind, standardize=False, tol=1e-7, **FIXED)
        long = clone(model).fit(*long_form(X, y)[:2])
        model.set_params(task=None).fit(X, y)
        assert model.objective_ == pytest.approx(long.objective_, rel=3e-7)

    @pytest.mark.parametrize("kind", [sharing.TraceNorm(0.5), sharing.JointSparse(0.1)])
    @pytest.mark.parametrize("holes", [0.0, 0.3])
    def test_x_is_not_repeated(self, kind, holes):
        X, y = wide_targets(400, 400, n_tasks=100, holes=holes)
        model = MultiTaskRegressor(None, kind, n_jobs=1, tol=1e-2, **PLAIN).fit(X, y)
        assert peak_bytes(lambda: model.fit(X, y)) < 25 * X.nbytes


class TestSparse:
    @pytest.mark.parametrize(
        "kind", [sharing.TraceNorm(1.0), sharing.Independent(1.0), sharing.JointSparse(0.3)]
    )
    def test_weights_are_never_formed(self, kind, tmp_path):
        X, y = sparse_tasks(400, 8, 30_000)
        model, path = MultiTaskRegressor(0, kind, n_jobs=1, **PLAIN).fit(X, y), tmp_path / "model"
        whole = 400 * 30_000 * 8
        assert peak_bytes(lambda: model.fit(X, y).predict(X)) < 0.7 * whole
        model.save(path)
        assert path.stat().st_size < 0.05 * whole
        np.testing.assert_array_equal(manyfit.load(path).predict(X), model.predict(X))
        expected = (X[:50, 1:].toarray() * model.coef_[np.arange(50) // 8]).sum(axis=1)
        np.testing.assert_allclose(model.predict(X[:50]), expected, atol=1e-10)

    @pytest.mark.parametrize("kind", [sharing.Independent(), sharing.JointSparse(0.3)])
    @pytest.mark.parametrize("loss", ["squared", "logistic"])
    def test_sparse_weights_equal_dense_ones(self, kind, loss, monkeypatch):
        X, y = sparse_tasks(12, 10, 300)
        y = np.digitize(y, [-1, 1]) if loss == "logistic" else y
        model = estimator_for(loss, sharing=kind, unseen="ignore", **FIXED)
        dense = clone(model).fit(X[:100], y[:100])
        monkeypatch.setattr(per_task, "SPARSE_WEIGHTS_FROM", 0)
        model.fit(X[:100], y[:100])
        np.testing.assert_allclose(model.coef_, dense.coef_, atol=1e-9)
        np.testing.assert_allclose(
            model.__manyfit_predictor__().scores(X),
            dense.__manyfit_predictor__().scores(X),
            atol=1e-9,
        )
        codes = model._model.weights.codes
        np.testing.assert_allclose(2 * codes, 2 * dense._model.weights.codes, atol=1e-9)
        for new in (X[90:], X[90:].toarray()):
            scores = (
                m.adapt(new, y[90:]).__manyfit_predictor__().scores(X.toarray())
                for m in (model, dense)
            )
            np.testing.assert_allclose(*scores, atol=1e-9)

    @pytest.mark.parametrize("loss", ["squared", "logistic"])
    def test_tall_tasks_against_scikit_learn(self, loss):
        X, y = sparse_tasks(2, 1500, 20_000)
        y = np.sign(y) if loss == "logistic" else y
        model = estimator_for(loss, sharing=sharing.Independent(0.002), standardize=False).fit(X, y)
        peer = (
            Ridge(3.0, tol=1e-12) if loss == "squared" else LogisticRegression(C=1 / 3, tol=1e-10)
        )
        peer.fit(sparse.csr_matrix(X[:1500, 1:]), y[:1500])
        np.testing.assert_allclose(model.coef_[0], peer.coef_.ravel(), atol=1e-4)

    @pytest.mark.parametrize("loss", ["squared", "logistic"])
    def test_tall_tasks_with_shared_parts_and_centring(self, loss, monkeypatch):
        X, y = sparse_tasks(4, 30, 2100)
        y = np.sign(y) if loss == "logistic" else y
        model = estimator_for(loss, sharing=sharing.JointSparse(0.05), tol=1e-6, **FIXED)
        direct = clone(model).fit(X, y)
        monkeypatch.setattr(tall_tasks, "DIRECT_LIMIT", 0)
        assert model.fit(X, y).objective_ == pytest.approx(direct.objective_, rel=2e-6)
        np.testing.assert_allclose(
            model.__manyfit_predictor__().scores(X),
            direct.__manyfit_predictor__().scores(X),
            atol=1e-2,
        )

    def test_a_basis_that_outgrows_its_room_is_given_up(self):
        X, y = planted(100, 20)
        problem = Problem(task_data(X[:, 1:], X[:, 0].astype(int), y), Squared())
        solution = sharing.TraceNorm(0.01).solve(problem, Control(max_cells=100), None)
        assert (solution.too_large, solution.converged) == (True, False)
        assert solution.prior.basis.shape == (5, 20)

    @pytest.mark.parametrize("smallest", [1.0, 1e-7, 0.0])
    def test_the_svd_of_a_very_wide_matrix(self, smallest):
        rng = np.random.default_rng(0)
        matrix = rng.normal(size=(4, 4)) * [3, 2, 1, smallest] @ rng.normal(size=(4, 5000))
        left, values, right = thin_svd(matrix)
        np.testing.assert_allclose(left * values @ right, matrix, atol=1e-11)
        np.testing.assert_allclose(right @ right.T, np.eye(4), atol=1e-12)


def run_python(code, *arguments, **environment):
    command = [sys.executable, "-W", "error", "-c", code, *map(str, arguments)]
    done = subprocess.run(
        command, env={**os.environ, **environment}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_new_process_predicts_without_compiling(tmp_path):
    X, y = planted(30, 4)
    model = MultiTaskRegressor(0, sharing.TraceNorm(0.2), **FIXED).fit(X, y)
    model.save(tmp_path / "model")
    code = """
import sys, manyfit
from numba.core import event
with event.install_recorder("numba:compile") as compilations:
    model = manyfit.load(sys.argv[1])
    print(model.predict([[3, 1, 1, 1, 1]])[0])
    model.predict_interval([[3, 1, 1, 1, 1]])
assert not compilations.buffer
"""
    printed = run_python(code, tmp_path / "model", NUMBA_CACHE_DIR=str(tmp_path / "empty"))
    assert float(printed) == model.predict([[3, 1, 1, 1, 1]])[0]


def test_blas_has_one_thread_until_the_last_of_several_fits_ends():
    code = """
import scipy.linalg
from concurrent.futures import ThreadPoolExecutor
from threadpoolctl import threadpool_info, threadpool_limits
from manyfit._threads import parallel_map, threads

def counts(_=None):
    return {lib["num_threads"] for lib in threadpool_info() if lib["user_api"] == "blas"}

before = counts()
with threads(2):
    assert parallel_map(counts, range(2)) == [{1}, {1}]
fits = [(ThreadPoolExecutor(1), threads(None)) for _ in range(2)]
for thread, fit in fits:
    thread.submit(fit.__enter__).result()
for thread, fit in fits:
    assert thread.submit(counts).result() == {1}
    thread.submit(fit.__exit__, None, None, None).result()
assert counts() == before
with threadpool_limits(2, "blas"):
    with threads(None):
        assert counts() == {1}
    assert counts() == {2}
"""
    run_python(code, OPENBLAS_NUM_THREADS="2")


def test_compiling_needs_no_writable_folder(tmp_path):
    """A file where each cache folder would go stops even a superuser from writing."""
    package, blocked = tmp_path / "manyfit", tmp_path / "file"
    shutil.copytree(Path(manyfit.__file__).parent, package, ignore=lambda *_: ["__pycache__"])
    for path in [blocked, *(init.parent / "__pycache__" for init in package.rglob("__init__.py"))]:
        path.touch()
    code = """
import numpy as np
from manyfit._methods.rows import kernels
print(kernels.__file__, kernels.task_sums(np.ones(3), np.array([0, 1, 3])))
"""
    places = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked / "cache"))
    printed = run_python(code, PYTHONPATH=str(tmp_path), **places)
    assert printed.strip() == f"{package / '_methods/rows/kernels.py'} [1. 2.]"
