"""Each task's exact part, against dense Gaussian processes and through all that a model can do."""

import numpy as np
import pytest
from scipy import linalg, optimize, special
from scipy.spatial.distance import cdist
from sklearn.svm import SVC

import manyfit
from manyfit import Kernel, MultiTaskClassifier, MultiTaskRegressor, bounds
from manyfit._methods.kernels import exact, landmarks
from manyfit._methods.kernels.process import Process, Targets
from manyfit._model.likelihoods import make_loss
from manyfit._predictors import predictor_of
from manyfit.bounds._linear import LinearFit
from manyfit.bounds._sample import read_sample
from manyfit.bounds._spaces import kernel_space

N_LANDMARKS = 12


@pytest.fixture(scope="module", autouse=True)
def few_landmarks():
    """So that a small table is approximated, as one of thousands of rows is by default."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(landmarks, "EXACT_ROWS", N_LANDMARKS)
        patch.setattr(landmarks, "DEFAULT_COMPONENTS", N_LANDMARKS)
        yield


def assays(n_tasks=5, n_rows=240):
    """Each task has fingerprints near its own scaffold, and its own weights on the bits."""
    rng, task = np.random.default_rng(0), np.tile(np.arange(n_tasks), n_rows)
    bits = (rng.random((n_tasks, 40)) < 0.3)[task] ^ (rng.random((len(task), 40)) < 0.1)
    signal = (bits * rng.normal(size=(n_tasks, 40))[task]).sum(axis=1) / 2
    signal -= np.bincount(task, signal)[task] / n_rows
    return np.column_stack([task, bits]), signal + 0.3 * rng.normal(size=len(task))


X, y = assays()
TRAIN, NEW = (np.arange(len(y)) < 500) & (X[:, 0] < 4), (np.arange(len(y)) < 500) & (X[:, 0] == 4)
TEST, NEW_TEST = ~TRAIN & (X[:, 0] < 4), ~NEW & (X[:, 0] == 4)


@pytest.fixture(scope="module")
def model(few_landmarks):
    return MultiTaskRegressor(0, kernel="tanimoto", cv=2).fit(X[TRAIN], y[TRAIN])


def tanimoto(left, right):
    return 1 - cdist(left[:, 1:] > 0, right[:, 1:] > 0, "jaccard")


def rmse(model, rows):
    return np.sqrt(np.mean((model.predict(X[rows]) - y[rows]) ** 2))


def small_process():
    rng = np.random.default_rng(0)
    features, roots = rng.normal(size=(12, 2)), rng.normal(size=(3, 4, 4))
    own = roots @ roots.mT
    process = Process(features, [slice(k, k + 4) for k in (0, 4, 8)], lambda n: own[n].copy())
    return process, features @ features.T + linalg.block_diag(*own), rng


def test_the_process_is_the_dense_one_and_leaves_each_row_out():
    process, prior, rng = small_process()
    z, weight = rng.normal(size=12), rng.uniform(0.5, 2, 12)
    found, total = process.regress(z, weight), prior + np.diag(1 / weight)
    np.testing.assert_allclose(found.fitted, prior @ np.linalg.solve(total, z))
    for row, rest in enumerate(~np.eye(12, dtype=bool)):
        expected = prior[row, rest] @ np.linalg.solve(total[rest][:, rest], z[rest])
        assert found.left_out[row] == pytest.approx(expected)


def test_the_logistic_mode_is_the_minimum():
    process, prior, rng = small_process()
    signs, offset, root = rng.choice([-1.0, 1.0], 12), rng.normal(size=12), linalg.cholesky(prior).T
    best = optimize.minimize(
        lambda u: u @ u / 2 - special.log_expit(signs * (root @ u + offset)).sum(), np.zeros(12)
    )
    found = process.mode(Targets(signs, np.ones(12), offset, make_loss("logistic")), 1e-12)
    np.testing.assert_allclose(found.fitted, root @ best.x, atol=1e-4)


def test_sharing_does_not_lose_to_an_exact_model_a_task(model):
    def apart(ridge):
        predicted = np.zeros(len(y))
        for own in (X[:, 0] == task for task in range(4)):
            seen, mean = X[own & TRAIN], y[own & TRAIN].mean()
            gram = tanimoto(seen, seen) + ridge * np.eye(len(seen))
            predicted[own] = tanimoto(X[own], seen) @ np.linalg.solve(gram, y[own & TRAIN] - mean)
            predicted[own] += mean
        return np.sqrt(np.mean((predicted - y)[TEST] ** 2))

    assert rmse(model, TEST) < 1.02 * min(map(apart, np.geomspace(1e-3, 1, 7)))
    asked = MultiTaskRegressor(0, kernel=Kernel("tanimoto", n_components=N_LANDMARKS), cv=2)
    assert rmse(model, TEST) < 0.7 * rmse(asked.fit(X[TRAIN], y[TRAIN]), TEST)


def test_adapt_is_the_posterior_mean_around_the_shared_model(model):
    adapted, own = model.adapt(X[NEW], y[NEW]), X[:, 0] == 4
    predictor = predictor_of(model)
    prior, scaling = predictor.model.exact, predictor.model.scaling
    features = predictor.features(X[own, 1:].astype(float))
    shared = features @ model.unseen_coef_ + model.unseen_intercept_
    scaled, spread = (features - scaling.center) * scaling.factor, prior.spread
    weights = np.diag(spread.scale**2) + spread.directions.T @ spread.directions
    gram = prior.variance * tanimoto(X[own], X[own]) + scaled @ weights @ scaled.T + spread.floor
    seen = NEW[own]
    duals = np.linalg.solve(gram[seen][:, seen] + np.eye(seen.sum()), (y[own] - shared)[seen])
    np.testing.assert_allclose(adapted.predict(X[own]), shared + gram[:, seen] @ duals, atol=1e-6)
    np.testing.assert_allclose(adapted.predict(X[TEST]), model.predict(X[TEST]), atol=1e-12)


def test_a_saved_model_predicts_and_adapts_alike(model, tmp_path):
    model.save(tmp_path / "model")
    loaded = manyfit.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_interval(X[TEST]), model.predict_interval(X[TEST]))
    first, second = (own.adapt(X[NEW], y[NEW]).predict(X) for own in (model, loaded))
    np.testing.assert_array_equal(first, second)


def test_intervals_cover(model):
    for own in (model, model.adapt(X[TRAIN], y[TRAIN])):
        low, high = own.predict_interval(X[TEST]).T
        assert 0.86 < np.mean((low < y[TEST]) & (y[TEST] < high)) < 0.94


def test_certificates_count_the_exact_parts(model):
    limits = (-8, 8)
    held_out = bounds.certify(model, X[TEST], y[TEST], y_range=limits)
    assert held_out.empirical == pytest.approx(rmse(model, TEST) ** 2)
    seen = bounds.certify(model, X[TRAIN], y[TRAIN], held_out=False, y_range=limits)
    assert seen.empirical == pytest.approx(rmse(model, TRAIN) ** 2)
    # Each function lies in the span of the training rows, so interpolating it gives its norm.
    predictor, rows = predictor_of(model), X[TRAIN]
    fit = LinearFit.of(predictor, read_sample(predictor, rows, y[TRAIN], "warn"))
    space = kernel_space(fit, predictor.kernel_map, np.random.default_rng(0))
    tables = (np.column_stack([np.full(len(rows), task), rows[:, 1:]]) for task in range(4))
    values = np.array([model.predict(table) for table in tables]) - space.intercept[:, None]
    products = values @ np.linalg.pinv(tanimoto(rows, rows), 1e-12) @ values.T
    np.testing.assert_allclose(space.coef @ space.coef.T, products, atol=1e-6 * products.max())


def test_a_tall_task_is_fitted_in_pieces(model, monkeypatch):
    whole = model.adapt(X[NEW], y[NEW])
    monkeypatch.setattr(exact, "PIECE_ROWS", 60)
    assert rmse(whole, NEW_TEST) < rmse(model.adapt(X[NEW], y[NEW]), NEW_TEST) < 0.8 * y.std()


def test_a_wide_y_is_the_long_table():
    wide = np.column_stack([y[::5], y[::5] + X[::5, 1]])[:80]
    rows, task = np.tile(X[::5, 1:][:80], (2, 1)), np.arange(2).repeat(80)
    long = MultiTaskRegressor(0, kernel="tanimoto").fit(np.c_[task, rows], wide.T.ravel())
    model = MultiTaskRegressor(kernel="tanimoto").fit(rows[:80], wide)
    assert predictor_of(model).model.exact is not None
    expected = long.predict(np.c_[task, rows]).reshape(2, 80).T
    np.testing.assert_allclose(model.predict(rows[:80]), expected, atol=0.05)


@pytest.mark.parametrize("cuts", [[0.0], [-0.4, 0.4]])
def test_classifiers_keep_up_with_a_support_vector_machine_a_task(cuts):
    labels = np.digitize(y, cuts)
    model = MultiTaskClassifier(0, kernel="tanimoto", cv=2).fit(X[TRAIN], labels[TRAIN])
    hits = []
    for own in (X[:, 0] == task for task in range(4)):
        seen, asked = X[own & TRAIN], X[own & TEST]
        peer = SVC(kernel="precomputed").fit(tanimoto(seen, seen), labels[own & TRAIN])
        hits.append(peer.score(tanimoto(asked, seen), labels[own & TEST]))
    assert predictor_of(model).model.exact is not None
    assert model.score(X[TEST], labels[TEST]) > np.mean(hits) - 0.02
    adapted = model.adapt(X[NEW], labels[NEW])
    assert adapted.score(X[NEW_TEST], labels[NEW_TEST]) > 1 / (len(cuts) + 1) + 0.2


def test_counts_gain_too():
    counts = np.random.default_rng(0).poisson(5 * np.exp(y))
    model = MultiTaskRegressor(0, loss="poisson", kernel="tanimoto", cv=2)
    predicted = model.fit(X[TRAIN], counts[TRAIN]).predict(X[TEST])
    assert np.std(np.log(predicted) - y[TEST]) < 0.75 * y.std()
    low, high = model.predict_interval(X[TEST]).T
    assert 0.84 < np.mean((low <= counts[TEST]) & (counts[TEST] <= high)) < 0.97
