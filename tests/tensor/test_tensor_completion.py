"""Tensor completion, against CVXPY, finite differences and planted tensors."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV, KFold

import manyfit
from manyfit import TensorCompletion, UnseenWarning
from manyfit._app import reproduce as _reproduce
from manyfit._methods.tensor.cp import Cp
from manyfit._methods.tensor.envelope import envelope_value
from manyfit._methods.tensor.tucker import Tucker
from manyfit.datasets import make_low_rank_tensor

METHODS = ["auto", "trace", "envelope", "tucker", "cp"]
FIXED = [
    {"method": "trace", "alpha": 1e-3},
    {"method": "envelope", "alpha": 0.01, "radius": 20.0},
    {"method": "tucker", "alpha": 1e-4, "ranks": 2},
    {"method": "cp", "alpha": 1e-4, "ranks": 3},
]


def whole(model, shape):
    return model.predict(np.argwhere(np.ones(shape))).reshape(shape)


def error(model, truth):
    return np.sqrt(np.mean((whole(model, truth.shape) - truth) ** 2))


def small():
    return make_low_rank_tensor((7, 6, 5), 2, observed=0.7)


def unfoldings(flat, shape):
    places = np.arange(np.prod(shape)).reshape(shape)
    return [flat[np.moveaxis(places, m, 0).reshape(size, -1)] for m, size in enumerate(shape)]


@pytest.mark.parametrize("shape", [(4, 5), (3, 4, 3), (2, 3, 2, 2)])
@pytest.mark.parametrize("fit_offsets", [False, True])
def test_the_trace_method_is_optimal(shape, fit_offsets):
    X, y, _ = make_low_rank_tensor(shape, 2, observed=0.8)
    X, y = np.vstack([X, X[:3]]), np.append(y, y[:3] + 0.5)
    y, weight = y + X.sum(axis=1), 1 + np.arange(len(y)) % 3
    model = TensorCompletion("trace", alpha=0.01, fit_offsets=fit_offsets, tol=1e-8)
    model.fit(X, y, weight)
    values = W = cp.Variable(np.prod(shape))
    objective = 0.01 * sum(map(cp.normNuc, unfoldings(W, shape)))
    if fit_offsets:
        values = values + cp.Variable()
        for positions, ridge in zip(np.indices(shape), model._fallback.shrinkage, strict=True):
            offsets = cp.Variable(positions.max() + 1)
            values = values + offsets[positions.ravel()]
            objective += ridge * cp.sum_squares(offsets) / (2 * weight.sum())
    residual = values[np.ravel_multi_index(X.T, shape)] - y
    objective += weight @ cp.square(residual) / (2 * weight.sum())
    cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL)
    assert model.gap_ <= 1e-8
    np.testing.assert_allclose(whole(model, shape).ravel(), values.value, atol=3e-3)


def test_the_envelope_method_is_optimal():
    shape, alpha, radius = (2, 2, 3), 0.02, 3.3
    X, y, _ = make_low_rank_tensor(shape, 2, observed=0.85)
    model = TensorCompletion("envelope", alpha=alpha, radius=radius, fit_offsets=False, tol=1e-7)
    W = whole(model.fit(X, y), shape).ravel()
    spectra = [np.linalg.svd(part, compute_uv=False) for part in unfoldings(W, shape)]
    assert min(map(np.sum, spectra)) > radius  # so it is not just the trace norm
    reached = np.mean((model.predict(X) - y) ** 2) / 2
    reached += alpha * sum(envelope_value(spectrum, radius) for spectrum in spectra)
    # The dual problem. With Z >= M M' / t, M's r largest values have a norm of at most t if Z's r
    # largest sum to at most t.
    slopes, parts = cp.Variable(len(y)), [cp.Variable(12) for _ in shape]
    selector = np.eye(12)[np.ravel_multi_index(X.T, shape)]
    constraints = [sum(parts) == -selector.T @ slopes / len(y)]
    conjugates = cp.Variable(3, nonneg=True)
    for mode, part in enumerate(parts):
        matrix = unfoldings(part, shape)[mode] * radius / alpha
        for rank in range(1, shape[mode] + 1):
            Z, most = cp.Variable((shape[mode],) * 2, symmetric=True), conjugates[mode] + rank
            block = cp.bmat([[Z, matrix], [matrix.T, most * np.eye(matrix.shape[1])]])
            largest = cp.trace(Z) if rank == shape[mode] else cp.lambda_sum_largest(Z, rank)
            constraints += [block >> 0, largest <= most]
    dual = -(slopes @ y + cp.sum_squares(slopes) / 2) / len(y) - alpha * cp.sum(conjugates)
    assert reached == pytest.approx(
        cp.Problem(cp.Maximize(dual), constraints).solve(cp.CLARABEL), 1e-5
    )


@pytest.mark.parametrize("form", [Tucker, Cp])
@pytest.mark.parametrize("shape", [(4, 3, 5), (40, 30, 50), (50, 60), (9, 8, 7, 6)])
def test_values_and_gradients_of_the_forms(form, shape):
    rng, letters = np.random.default_rng(0), "abcd"[: len(shape)]
    ranks = (2, 3, 2, 1)[: len(shape)] if form is Tucker else (3,) * len(shape)
    parts = [rng.normal(size=size) for size in zip(shape, ranks, strict=True)]
    formula = ",".join(f"{letter.upper()}z" for letter in letters)
    if form is Tucker:
        parts.append(rng.normal(size=ranks))
        formula = ",".join([*(letter.upper() + letter for letter in letters), letters])
    cells, (target, weight) = rng.integers(shape, size=(40, len(shape))), rng.random((2, 40))

    def values(parts):
        return np.einsum(f"{formula}->{letters.upper()}", *parts)[tuple(cells.T)]

    residual, gradients = form(parts).misfit(cells, target, weight)
    np.testing.assert_allclose(residual, values(parts) - target)
    np.testing.assert_allclose(form(parts).balanced().at(cells), values(parts))
    for number, gradient in enumerate(gradients):
        move = rng.normal(size=gradient.shape)
        ends = [[p + s * move if n == number else p for n, p in enumerate(parts)] for s in (1, -1)]
        above, below = (weight @ (values(end) - target) ** 2 / 2 for end in ends)
        assert np.vdot(gradient, move) == pytest.approx((above - below) / 2)


def test_on_a_matrix_cp_is_the_trace_norm():
    X, y, truth = make_low_rank_tensor((12, 10), 2, observed=0.7)
    trace = TensorCompletion("trace", alpha=2e-3, tol=1e-9).fit(X, y)
    factors = TensorCompletion("cp", alpha=2e-3, ranks=8, tol=1e-10).fit(X, y)
    np.testing.assert_allclose(whole(factors, truth.shape), whole(trace, truth.shape), atol=2e-3)


@pytest.mark.parametrize(
    ("method", "most"),
    [("auto", 0.06), ("trace", 0.2), ("envelope", 0.2), ("tucker", 0.06), ("cp", 0.08)],
)
def test_a_planted_tensor_with_nothing_tuned_by_hand(method, most, tmp_path):
    X, y, truth = make_low_rank_tensor((14, 12, 10), (2, 3, 2), observed=0.5)
    model = TensorCompletion(method).fit(X, y)
    assert error(model, truth) < most
    assert sum(share for _, share in model.blend_) == pytest.approx(1)
    if method == "tucker":
        assert model.ranks_ == (2, 3, 2)
    model.save(tmp_path / "model")
    loaded = manyfit.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    assert (loaded.method_, loaded.ranks_) == (model.method_, model.ranks_)


def test_without_noise_the_recovery_is_all_but_exact():
    X, y, truth = make_low_rank_tensor((8, 7, 6, 5), 2, observed=0.3, noise=0)
    assert error(TensorCompletion("tucker", ranks=2).fit(X, y + 1000), truth + 1000) < 1e-3


@pytest.mark.parametrize("method", ["tucker", "cp"])
def test_factored_methods_never_form_the_tensor(method):
    """Five modes of 150 are 600 GB, of which 6,000 cells are seen."""
    rng = np.random.default_rng(0)
    X = rng.integers(150, size=(7000, 5))
    y = rng.uniform(0.5, 1.5, (5, 150))[np.arange(5), X].prod(axis=1)
    model = TensorCompletion(method, ranks=1, alpha=1e-8, fit_offsets=False)
    assert model.fit(X[:6000], y[:6000]).score(X[6000:], y[6000:]) > 0.999


@pytest.mark.parametrize("method", ["trace", "envelope"])
def test_convex_methods_refuse_a_large_tensor(method):
    X = np.arange(1000).repeat(3).reshape(-1, 3)
    with pytest.raises(ValueError, match=r"1,000,000,000 cells .* limit is 4,000,000.*'tucker'"):
        TensorCompletion(method).fit(X, np.arange(1000.0))


@settings(derandomize=True, deadline=None, max_examples=4)
@given(st.sampled_from(METHODS[1:]), st.integers(0, 1000))
def test_the_order_of_the_rows_and_threads_do_not_matter(method, seed):
    X, y, _ = small()
    order = np.random.default_rng(seed).permutation(len(y))
    first = TensorCompletion(method, cv=2, n_jobs=1).fit(X, y)
    second = TensorCompletion(method, cv=2, n_jobs=2).fit(X[order], y[order])
    np.testing.assert_allclose(first.predict(X), second.predict(X), atol=5e-3)


@pytest.mark.parametrize("method", ["trace", "tucker", "cp"])
@pytest.mark.parametrize("scale", [1e-8, 1e8])
def test_the_units_do_not_matter(method, scale):
    X, y, truth = small()
    model = TensorCompletion(method, cv=3).fit(X, scale * y)
    reference = TensorCompletion(method, cv=3).fit(X, y)
    assert error(model, scale * truth) / scale == pytest.approx(error(reference, truth), rel=0.1)


@pytest.mark.parametrize("params", FIXED)
def test_weights_count_as_repeats(params):
    X, y, _ = small()
    weight = np.arange(len(y)) % 3 + 1
    repeated = TensorCompletion(**params).fit(X.repeat(weight, axis=0), y.repeat(weight))
    weighted = TensorCompletion(**params).fit(X, y, weight)
    np.testing.assert_allclose(weighted.predict(X), repeated.predict(X), atol=5e-3)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("n_cells", [1, 2, 8])
def test_tiny_and_constant_input(method, n_cells):
    X = np.argwhere(np.ones((2, 2, 2)))[:n_cells]
    np.testing.assert_allclose(TensorCompletion(method).fit(X, np.full(n_cells, 3.0)).predict(X), 3)
    assert np.isfinite(TensorCompletion(method).fit(X, np.arange(n_cells) ** 2).predict(X)).all()


def test_unseen_ids_get_the_offsets():
    X = pd.DataFrame(np.argwhere(np.ones((6, 5, 4))), columns=["shop", "item", "week"])
    y = X["item"] + 10.0 * X["week"]
    X["shop"] = [f"s{shop}" for shop in X["shop"]]
    model = TensorCompletion(**FIXED[2]).fit(X, y)
    with pytest.warns(UnseenWarning, match="'new'"):
        np.testing.assert_allclose(model.predict(X.assign(shop="new")), y, atol=1e-3)
    with pytest.raises(ValueError, match="not seen in fit"):
        model.set_params(unseen="error").predict(X.assign(shop="new"))


def test_grid_search():
    X, y, _ = small()
    folds = KFold(3, shuffle=True, random_state=0)
    search = GridSearchCV(TensorCompletion("tucker", alpha=1e-3), {"ranks": [1, 2]}, cv=folds)
    assert search.fit(X, y).best_params_ == {"ranks": 2}
    with pytest.raises(NotFittedError):
        TensorCompletion().predict(X)
    assert not hasattr(TensorCompletion(), "ranks_")


@pytest.mark.parametrize("params", FIXED)
def test_stopping_short_warns(params):
    with pytest.warns(ConvergenceWarning, match="stopped after 2 iterations"):
        TensorCompletion(**params, max_iter=2).fit(*small()[:2])


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"method": "svd"}, "choose one of 'auto'"),
        ({"alpha": 1.0}, "no meaning for method='auto'"),
        ({"method": "trace", "radius": 1.0}, "choose the method 'envelope'"),
        ({"method": "tucker", "ranks": (2, 2)}, "3 of them"),
        ({"method": "tucker", "ranks": 1.5}, "ranks=1.5"),
        ({"method": "cp", "ranks": (1, 2, 3)}, "share one rank"),
        ({"cv": 1}, "cv=1"),
    ],
)
def test_bad_parameters(params, message):
    with pytest.raises(ValueError, match=message):
        TensorCompletion(**params).fit(*small()[:2])


def test_the_experiment_runs():
    errors = _reproduce.run("tensor-completion", quick=True).numbers["rmse"]
    assert errors["tucker"][-1] < errors["trace"][-1] < errors["trace"][0]
