"""Kernels: against closed forms and scikit-learn, and with everything that the estimators do."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import cdist, pdist
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import get_scorer
from sklearn.metrics.pairwise import laplacian_kernel, polynomial_kernel, rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import scale
from sklearn.utils.estimator_checks import parametrize_with_checks

import manyfit
from manyfit import Kernel, MultiTaskClassifier, MultiTaskRegressor, datasets, sharing
from manyfit._methods.kernels.feature_map import learn_map
from manyfit.model_selection import TaskKFold

FIXED = {"shared_alpha": 0.01, "intercept_alpha": 0.1}
NAMES = ["rbf", "laplacian", "poly", "tanimoto", "linear"]
KINDS = [
    sharing.Independent(0.01),
    sharing.Pooled(),
    sharing.Mean(0.01),
    sharing.Graph([(0, 1), (1, 2)], 0.01, 0.01),
    sharing.JointSparse(0.01),
    sharing.TraceNorm(0.01),
    sharing.RandomEffects(),
    sharing.Dictionary(2, "subspace", 5.0),
]
X, y, _ = datasets.make_nonlinear_tasks(6, 15)
X_NEW, Y_NEW, _ = datasets.make_nonlinear_tasks(8, 5, random_state=1)
QUERIES = X_NEW[:30]


def regressor(kernel, kind=KINDS[5], **params):
    return MultiTaskRegressor(0, kind, kernel=kernel, **{**FIXED, **params})


def feature_map(kernel, rows, standardize=False):
    count = np.ones(rows.shape[0])
    return learn_map(kernel, rows, count, standardize=standardize, center=True, seed=0)


def gram(kernel, rows, standardize=False):
    features = feature_map(kernel, rows, standardize).transform(rows)
    return features @ features.T


@parametrize_with_checks(
    [MultiTaskRegressor(kernel=Kernel(n_components=60), cv=2, sharing=sharing.Pooled(), **FIXED)]
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        (Kernel("rbf", 0.7), lambda A: rbf_kernel(A, gamma=0.7)),
        (Kernel("laplacian", 0.7), lambda A: laplacian_kernel(A, gamma=0.7)),
        (Kernel("poly", 0.7, degree=2, coef0=3), lambda A: polynomial_kernel(A, None, 2, 0.7, 3)),
        (rbf_kernel, rbf_kernel),
    ],
)
def test_features_reproduce_the_gram_matrix(kernel, expected):
    rows = X[:, 1:] * [1, 3] + 1
    np.testing.assert_allclose(gram(kernel, rows), expected(rows), atol=1e-8)
    np.testing.assert_allclose(gram(kernel, rows, True), expected(scale(rows)), atol=1e-8)


def test_tanimoto_is_jaccard_on_bits_that_are_never_standardised():
    bits = np.random.default_rng(0).random((40, 12)) < 0.3
    bits[:2] = False
    expected = 1 - cdist(bits, bits, "jaccard")
    np.testing.assert_allclose(gram("tanimoto", bits * 1.0, True), expected, atol=1e-10)


def test_null_directions_are_dropped():
    assert feature_map(Kernel("poly", degree=2), X[:, 1:]).transform(X[:, 1:]).shape == (90, 6)


def test_the_bandwidth_starts_from_a_quantile_of_the_distances_in_any_units():
    expected = 1 / np.quantile(pdist(scale(X[:, 1:]), "sqeuclidean"), 0.2)
    kernel = Kernel()
    steps = np.log2(regressor(kernel).fit(X * [1, 1e3, 1e-3], y).kernel_.gamma / expected)
    assert steps == pytest.approx(round(steps))
    assert kernel.gamma is None


@pytest.mark.parametrize("kind", ["auto", sharing.Mean()], ids=repr)
def test_the_bandwidth_follows_the_target(kind):
    rng = np.random.default_rng(0)
    X = np.c_[np.arange(400) % 2, rng.uniform(-2, 2, 400)]
    gammas, noise = [], 0.1 * rng.normal(size=200)
    for frequency in (0.5, 25):
        truth = np.sin(frequency * X[:, 1])
        model = MultiTaskRegressor(0, kind, kernel=Kernel(n_components=70), cv=2)
        assert model.fit(X[:200], truth[:200] + noise).score(X[200:], truth[200:]) > 0.85
        gammas.append(model.kernel_.gamma)
    assert gammas[1] > 8 * gammas[0]


def test_distances_survive_a_large_offset():
    np.testing.assert_allclose(gram("rbf", X[:, 1:] + 1e8), gram("rbf", X[:, 1:]), atol=1e-6)


def test_independent_tasks_are_kernel_ridge_regressions():
    model = regressor(
        Kernel("rbf", 0.5), sharing.Independent(0.02), fit_intercept=False, standardize=False
    )
    predicted = model.fit(X, y).predict(QUERIES)
    for task in range(6):
        rows, asked = X[:, 0] == task, QUERIES[:, 0] == task
        ridge = KernelRidge(0.02 * 15, kernel="rbf", gamma=0.5).fit(X[rows, 1:], y[rows])
        np.testing.assert_allclose(predicted[asked], ridge.predict(QUERIES[asked, 1:]), atol=1e-6)


@pytest.mark.parametrize("kind", KINDS, ids=repr)
def test_the_linear_kernel_is_the_linear_model(kind):
    np.testing.assert_array_equal(
        regressor("linear", kind).fit(X, y).coef_, regressor(None, kind).fit(X, y).coef_
    )


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_a_factored_inner_product_is_the_linear_model_too(standardize, fit_intercept):
    params = {"standardize": standardize, "fit_intercept": fit_intercept, "tol": 1e-10}
    moved = X * [1, 3, 0.5] + [0, 2, -1]
    linear, factored = (
        regressor(kernel, **params).fit(moved, y).predict(QUERIES)
        for kernel in (None, lambda A, B: A @ B.T)
    )
    np.testing.assert_allclose(factored, linear, atol=1e-4)


@pytest.mark.parametrize("kind", KINDS, ids=repr)
@pytest.mark.parametrize("classify", [False, True])
def test_every_kind_fits_saves_and_adapts(kind, classify, tmp_path):
    estimator = MultiTaskClassifier if classify else MultiTaskRegressor
    target, new = (y > 0, Y_NEW > 0) if classify else (y, Y_NEW)
    model = estimator(0, kind, kernel=Kernel("rbf", 0.8, 20), **FIXED).fit(X, target)
    linear = estimator(0, kind, **FIXED).fit(X, target)
    scorer = get_scorer("neg_log_loss" if classify else "r2")
    assert scorer(model, X, target) > scorer(linear, X, target)
    model.save(tmp_path / "model")
    loaded = manyfit.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(QUERIES), model.predict(QUERIES))
    adapted = loaded.adapt(X_NEW[30:], new[30:])
    assert len(adapted.tasks_) == 8
    np.testing.assert_allclose(adapted.predict(QUERIES), model.predict(QUERIES), atol=1e-12)


@pytest.mark.parametrize("name", [*NAMES, rbf_kernel])
@pytest.mark.parametrize("width", [5, 3000])
def test_sparse_rows_give_the_same_model(name, width):
    features = sparse.random_array((90, width), density=max(0.01, 3 / width), rng=0).toarray()
    dense = np.column_stack([X[:, 0], features])
    kernel = Kernel(name, n_components=30)
    expected = regressor(kernel, KINDS[0]).fit(dense, y).predict(dense)
    model = regressor(kernel, KINDS[0]).fit(sparse.csr_array(dense), y)
    for rows in (dense, sparse.csr_array(dense)):
        np.testing.assert_allclose(model.predict(rows), expected, atol=1e-6)


def test_a_wide_y_is_the_long_table():
    wide = np.column_stack([y, y**2])
    wide[::3, 1] = np.nan
    task, row = np.nonzero(~np.isnan(wide.T))
    long = regressor("rbf").fit(np.column_stack([task, X[row, 1:]]), wide[row, task])
    model = regressor("rbf").set_params(task=None).fit(X[:, 1:], wide)
    asked = np.column_stack([np.ones(30), QUERIES[:, 1:]])
    np.testing.assert_allclose(model.predict(QUERIES[:, 1:])[:, 1], long.predict(asked), atol=1e-6)


@settings(derandomize=True, deadline=None, max_examples=10)
@given(st.integers(0, 1000), st.sampled_from(NAMES))
def test_landmarks_ignore_order_and_take_weights_as_repeats(seed, name):
    rng = np.random.default_rng(seed)
    count = rng.integers(3, size=len(y))
    rows = rng.permutation(np.repeat(np.arange(len(y)), count))
    model = regressor(Kernel(name, n_components=15), KINDS[2], tol=1e-10)
    expected = model.fit(X[rows], y[rows]).predict(QUERIES)
    np.testing.assert_allclose(model.fit(X, y, count).predict(QUERIES), expected, atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_the_order_of_the_rows_does_not_change_a_tuned_kernel(seed):
    order = np.random.default_rng(seed).permutation(len(y))
    model = regressor("rbf", sharing.Mean())
    expected = model.fit(X, y).predict(QUERIES)
    np.testing.assert_allclose(model.fit(X[order], y[order]).predict(QUERIES), expected, atol=1e-6)


def test_exact_up_to_a_thousand_distinct_rows():
    rows = np.random.default_rng(0).normal(size=(1001, 10))
    assert feature_map("rbf", np.vstack([rows[:1000]] * 2)).is_exact
    approximate = feature_map("rbf", rows)
    assert not approximate.is_exact
    assert approximate.transform(rows).shape == (1001, 500)


def test_nystroem_is_close_and_its_memory_is_linear():
    rows = np.random.default_rng(0).uniform(-2, 2, size=(30_000, 2))
    tracemalloc.start()
    features = feature_map(Kernel("rbf", 0.5, 100), rows).transform(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < features.nbytes + 50e6  # the Gram matrix would take 7.2e9
    some = slice(None, None, 150)
    expected = rbf_kernel(rows[some], gamma=0.5)
    assert np.abs(features[some] @ features[some].T - expected).mean() < 1e-4


def test_planted_nonlinear_tasks():
    X, y, _ = datasets.make_nonlinear_tasks(150, 40)
    train = np.arange(len(y)) % 40 < 10
    model = MultiTaskRegressor(0, sharing.TraceNorm(), kernel=Kernel(n_components=70), cv=3)
    model.fit(X[train], y[train])
    assert np.sqrt(np.mean((model.predict(X[~train]) - y[~train]) ** 2)) < 0.25 * y.std()


def test_a_grid_search_tunes_the_bandwidth():
    X, y, _ = datasets.make_nonlinear_tasks(2, 60)
    grid = {"kernel__gamma": [1e-3, 1.0, 1e3]}
    search = GridSearchCV(regressor(Kernel(), KINDS[0]), grid, cv=TaskKFold(0, 3)).fit(X, y)
    assert search.best_estimator_.kernel_.gamma == 1.0


def test_frames_with_categories():
    frame = pd.DataFrame({"site": X[:, 0], "u": X[:, 1], "side": np.where(X[:, 2] > 0, "l", "r")})
    model = regressor(Kernel(n_components=2)).set_params(task="site").fit(frame, y)
    assert list(model.coef_table()) == ["site", "intercept", "kernel_0", "kernel_1"]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("width", [0, 2])
def test_features_that_say_nothing_leave_the_intercepts(name, width):
    blank = np.column_stack([X[:, 0], np.full((90, width), 7.0)])
    expected = regressor(None).fit(blank, y).predict(blank)
    np.testing.assert_allclose(regressor(name).fit(blank, y).predict(blank), expected, atol=1e-8)


@pytest.mark.parametrize("kernel", [rbf_kernel, Kernel(rbf_kernel)])
def test_a_callable_is_not_saved_and_nothing_is_lost(kernel, tmp_path):
    path, model = tmp_path / "model", regressor(kernel).fit(X, y)
    path.write_text("earlier")
    with pytest.raises(ValueError, match="cannot be saved: its kernel is a callable"):
        model.save(path)
    assert path.read_text() == "earlier"
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        ("gauss", "kernel='gauss' is not valid; choose one of 'rbf'"),
        (Kernel(gamma=-1), "gamma=-1"),
        (Kernel(n_components=0), "n_components=0"),
        (Kernel("poly", degree=1.5), "degree=1.5"),
        (Kernel("poly", coef0=-1), "coef0=-1"),
        (Kernel("tanimoto", 1.0), "has no gamma"),
        (Kernel("poly", 1e200), "not finite"),
        (lambda A, B: np.sum(A * B), "every pair of rows"),
        (cdist, "not positive semidefinite"),
        (lambda A, B: A @ np.exp(B).T, "not symmetric"),
    ],
)
def test_bad_kernels(kernel, message):
    with pytest.raises(ValueError, match=message):
        regressor(kernel).fit(X, y)


def test_the_mean_task_does_not_interpolate_the_noise():
    rng = np.random.default_rng(0)
    X = np.c_[np.arange(400) % 8, rng.uniform(-2, 2, (400, 2))]
    y = np.sin(X[:, 1]) + 0.2 * rng.normal(size=400)
    model = MultiTaskRegressor(0, sharing.Mean(), kernel="rbf").fit(X[:160], y[:160])
    assert model.score(X[160:], y[160:]) > 0.8
