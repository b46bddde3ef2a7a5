"""MatrixCompletion against CVXPY, closed forms and planted matrices."""

import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.utils import estimator_checks

import manyfit
from manyfit import MatrixCompletion, UnseenWarning
from manyfit._methods.matrix.entries import Entries
from manyfit._methods.matrix.offsets import fit_offsets
from manyfit._methods.matrix.rows import product
from manyfit._methods.matrix.spectrum import operator_norm

few = settings(derandomize=True, deadline=None, max_examples=15)


def planted(shape=(60, 40), rank=2, share=0.5, noise=0.3, seed=0):
    """Observed cells and values, then the hidden cells and their values without noise."""
    rng = np.random.default_rng(seed)
    truth = rng.normal(size=(shape[0], rank)) @ rng.normal(size=(rank, shape[1]))
    truth += 3 + rng.normal(size=(shape[0], 1)) + rng.normal(size=shape[1])
    seen = rng.random(shape) < share
    y = truth[seen] + noise * rng.normal(size=seen.sum())
    return np.argwhere(seen), y, np.argwhere(~seen), truth[~seen]


def uneven(shape, seed=0):
    """Cells drawn unevenly and with repeats, in every row and column."""
    rng = np.random.default_rng(seed)
    drawn = [np.append(np.arange(20) % n, (n * rng.random(90) ** 2).astype(int)) for n in shape]
    truth = rng.normal(size=(shape[0], 2)) @ rng.normal(size=(2, shape[1]))
    return np.column_stack(drawn), 2 + truth[tuple(drawn)] + 0.3 * rng.normal(size=110)


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def objective(model, X, y, W, mean, b, c):
    """The documented objective and constraints, for constants or for CVXPY's variables."""
    raw = [(np.bincount(ids) + 1.0) ** model.weight_power_ for ids in X.T]
    weights = np.sqrt(np.outer(raw[0] / raw[0].mean(), raw[1] / raw[1].mean()))
    size = cp.normNuc(cp.multiply(weights, W)) / np.sqrt(weights.size)
    residual, ridge = y - W[X[:, 0], X[:, 1]], 0
    if model.fit_offsets:
        residual = residual - mean - b[X[:, 0]] - c[X[:, 1]]
        k_b, k_c = model.offset_shrinkage_
        ridge = k_b * cp.sum_squares(b) + k_c * cp.sum_squares(c)
    loss = (cp.sum_squares(residual) + ridge) / (2 * len(y))
    return (loss + model.alpha * size, []) if model.alpha else (loss, [size <= model.radius])


@pytest.mark.parametrize("strength", [{"alpha": 0.1}, {"radius": 0.8}])
@pytest.mark.parametrize(
    ("shape", "power", "offsets"),
    [((12, 8), 0, False), ((8, 12), 1, False), ((12, 8), 0.5, True), ((8, 12), 0, True)],
)
def test_optimum_and_gap_agree_with_cvxpy(strength, shape, power, offsets):
    X, y = uneven(shape)
    model = MatrixCompletion(**strength, weight_power=power, fit_offsets=offsets, tol=1e-7).fit(
        X, y
    )
    variables = cp.Variable(shape), cp.Variable(), cp.Variable(shape[0]), cp.Variable(shape[1])
    value, constraints = objective(model, X, y, *variables)
    best = cp.Problem(cp.Minimize(value), constraints).solve(cp.CLARABEL)
    assert model.objective_ == pytest.approx(best, rel=1e-6)
    for tol in (0.2, 1e-2, 1e-4):
        model.set_params(tol=tol).fit(X, y)
        W = model.row_factors_ @ model.column_factors_.T
        value, constraints = objective(
            model, X, y, W, model.mean_, model.row_offsets_, model.column_offsets_
        )
        assert all(constraint.value() for constraint in constraints)
        assert model.objective_ == pytest.approx(value.value, rel=1e-9)
        assert (value.value - best) / value.value - 1e-7 <= model.gap_ <= tol


def test_a_full_matrix_has_its_singular_values_thresholded():
    table = np.random.default_rng(0).normal(size=(50, 35))
    X = np.argwhere(np.isfinite(table))
    model = MatrixCompletion(0.15, fit_offsets=False, tol=1e-9).fit(X, table.ravel())
    left, values, right = np.linalg.svd(table, full_matrices=False)
    values = np.maximum(values - 0.15 * np.sqrt(table.size), 0)
    assert model.rank_ == np.count_nonzero(values)
    np.testing.assert_allclose(model.predict(X), (left * values @ right).ravel(), atol=1e-5)


def test_alpha_and_radius_name_the_same_solution():
    X, y, hidden, _ = planted()
    penalised = MatrixCompletion(0.05, tol=1e-8).fit(X, y)
    constrained = MatrixCompletion(radius=penalised.radius_, tol=1e-8).fit(X, y)
    assert constrained.alpha_ == pytest.approx(0.05, rel=1e-2)
    np.testing.assert_allclose(constrained.predict(hidden), penalised.predict(hidden), atol=1e-2)


def test_a_radius_that_does_not_bind_interpolates():
    X, y, *_ = planted((15, 10))
    model = MatrixCompletion(radius=100.0).fit(X, y)
    assert model.radius_ <= 100
    assert rmse(model, X, y) < 1e-3


@few
@given(st.integers(0, 1000), st.floats(0, 0.3))
def test_operator_norm_is_a_tight_upper_bound(seed, spike):
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(300, 200)) * (rng.random((300, 200)) < 0.1)
    matrix += spike * (rng.random((300, 200)) < 0.1)
    found = operator_norm(sparse.csr_array(matrix), rng.normal(size=(200, 4)), 1e-5)
    assert 1 - 1e-12 <= found / np.linalg.norm(matrix, 2) <= 1 + 1e-5


@few
@given(st.integers(0, 1000), st.floats(0, 1))
def test_the_sparse_product_is_scipys(seed, share):
    rng = np.random.default_rng(seed)
    matrix = sparse.csr_array(rng.normal(size=(400, 90)) * (rng.random((400, 90)) < share**4))
    table = rng.normal(size=(90, 5))
    np.testing.assert_allclose(product(matrix, table), matrix @ table, atol=1e-12)


def test_offsets_solve_their_ridge_and_estimate_its_strength():
    rng = np.random.default_rng(0)
    cells = rng.integers(0, [300, 150], (3000, 2))
    y = 0.5 * rng.normal(size=300)[cells[:, 0]] + rng.normal(size=150)[cells[:, 1]]
    y += 5 + rng.normal(size=3000)
    entries = Entries(cells, y, np.ones(3000), (300, 150))
    np.testing.assert_allclose(fit_offsets(entries).shrinkage, [4, 1], rtol=0.3)
    design = np.hstack([np.ones((3000, 1)), np.eye(300)[cells[:, 0]], np.eye(150)[cells[:, 1]]])
    ridge = np.diag(np.repeat([0, 4, 1], [1, 300, 150]))
    expected = design @ np.linalg.solve(design.T @ design + ridge, design.T @ y)
    np.testing.assert_allclose(fit_offsets(entries, [4, 1], 1e-10).predict(cells), expected)


@pytest.mark.parametrize("shape", [(120, 60), (60, 120)])
def test_the_default_finds_the_rank_and_beats_the_plain_fit(shape):
    X, y, hidden, truth = planted(shape, rank=3, share=0.3)
    model, plain = MatrixCompletion().fit(X, y), MatrixCompletion(refit=False).fit(X, y)
    assert model.refit_
    assert model.gap_ <= 1e-4
    assert 3 <= model.rank_ <= 5
    assert rmse(model, hidden, truth) < min(0.25, 0.8 * rmse(plain, hidden, truth))
    again = MatrixCompletion(model.alpha_, weight_power=model.weight_power_, refit=True).fit(X, y)
    np.testing.assert_allclose(again.predict(hidden), model.predict(hidden), atol=0.05)


def test_a_matrix_without_noise_is_recovered():
    X, y, hidden, truth = planted(noise=0)
    assert rmse(MatrixCompletion().fit(X, y), hidden, truth) < 1e-3


def test_noise_is_not_fitted():
    X, y, hidden, truth = planted(rank=0, noise=1)
    assert rmse(MatrixCompletion().fit(X, y), hidden, truth) < 0.33  # the offsets' own error


@few
@given(st.integers(0, 1000), st.sampled_from([1e-9, 1.0, 1e9]))
def test_order_labels_and_units_do_not_matter(seed, unit):
    X, y, hidden, _ = planted((20, 15))
    rng = np.random.default_rng(seed)
    order, names = rng.permutation(len(y)), rng.permutation(20).astype(str)
    expected = MatrixCompletion(0.1, tol=1e-9).fit(X, y).predict(hidden)
    model = MatrixCompletion(0.1 * unit, tol=1e-9).fit(names[X[order]], unit * (y[order] + 1000))
    np.testing.assert_allclose(model.predict(names[hidden]) / unit - 1000, expected, atol=1e-4)


def test_weights_count_as_repeated_observations():
    X, y, hidden, _ = planted((25, 20))
    count = np.random.default_rng(0).integers(0, 4, len(y))
    weighted = MatrixCompletion().fit(X, y, count)
    repeated = MatrixCompletion().fit(X.repeat(count, 0)[::-1], y.repeat(count)[::-1])
    np.testing.assert_allclose(weighted.predict(hidden), repeated.predict(hidden), atol=1e-4)


def test_threads_change_nothing():
    X, y, hidden, _ = planted((500, 200))
    one, two = (MatrixCompletion(0.05, refit=True, n_jobs=n).fit(X, y) for n in (1, 2))
    np.testing.assert_array_equal(one.predict(hidden), two.predict(hidden))


def test_a_huge_sparse_matrix_is_never_made_dense():
    ids = np.arange(150_000)
    X, y = np.column_stack([ids, ids[::-1]]), np.random.default_rng(0).normal(size=len(ids))
    y[0] = 50
    with pytest.warns(manyfit.TypoWarning):
        model = MatrixCompletion(10.0, fit_offsets=False).fit(X, y)
    assert model.predict(X[:2]) == pytest.approx([40, 0], abs=0.1)


@pytest.mark.parametrize(
    ("X", "y"),
    [
        ([[0, 0]], [2.0]),
        ([[0, 0], [0, 0]], [1.0, 3.0]),
        ([[0, 0], [1, 1]], [1.0, 3.0]),
        ([[0, 0], [0, 1], [0, 2]], [1.0, 2.0, 4.0]),
        ([[0, 0], [0, 1], [1, 0], [1, 1]], [0.1] * 4),
        ([[0, 0], [0, 1], [1, 0], [1, 1]], [0.0] * 4),
        ([[0, 0], [0, 1], [1, 0], [1, 1]], [1.0, 2.0, 3.0, 4.0]),
    ],
)
@pytest.mark.parametrize("params", [{}, {"radius": 1.0}, {"alpha": 0.1, "refit": True}])
def test_degenerate_tables(X, y, params):
    predicted = MatrixCompletion(**params).fit(X, y).predict(X)
    assert min(y) - 1e-6 <= predicted.min() <= predicted.max() <= max(y) + 1e-6


@pytest.fixture(scope="module", params=[(False, 60), (True, 60), (True, 30)])
def fitted(request):
    refit, n_rows = request.param
    X, y, *_ = planted((n_rows, 40))
    X = pd.DataFrame({"user": [f"u{i:02}" for i in X[:, 0]], "item": X[:, 1] * 10})
    return MatrixCompletion(0.05, weight_power=0.5, refit=refit, tol=1e-8).fit(X, y), X, y


def test_unseen_ids_get_the_offsets(fitted):
    model = fitted[0]
    X = pd.DataFrame({"item": [10, 7, 7], "user": ["new", "u03", "new"]})
    with pytest.warns(UnseenWarning, match="not seen in fit"):
        predicted = model.predict(X)
    offsets = [model.column_offsets_[1], model.row_offsets_[3], 0]
    np.testing.assert_allclose(predicted, model.mean_ + np.array(offsets))
    with pytest.raises(ValueError, match="'new'"):
        clone(model).set_params(unseen="error").fit(*fitted[1:]).predict(X)


def test_adapt_gives_a_copy_of_a_row_the_same_fit_and_leaves_the_rest(fitted):
    model, X, y = fitted
    before, own = model.predict(X), (X.user == "u05").to_numpy()
    twin = X[own].assign(user="a twin")
    adapted = model.adapt(twin, y[own])
    np.testing.assert_allclose(adapted.predict(twin), before[own], atol=1e-4)
    np.testing.assert_array_equal(adapted.predict(X), before)
    assert "a twin" not in model.ids_[0]
    replaced = model.adapt(X[own], y[own] + 5)
    assert (replaced.predict(X[own]) - before[own]).mean() > 4
    np.testing.assert_array_equal(model.predict(X), before)


def test_adapt_folds_in_a_new_column(fitted):
    model, X, y = fitted
    own = (X.item == 30).to_numpy()
    twin = X[own].assign(item=35)
    adapted = model.adapt(twin, y[own])
    np.testing.assert_allclose(adapted.predict(twin), model.predict(X[own]), atol=0.03)
    np.testing.assert_array_equal(adapted.predict(X), model.predict(X))


def test_recommend_ranks_the_unobserved_items(fitted):
    model, X, y = fitted
    others = sorted(set(X.item) - set(X.item[X.user == "u07"]))
    expected = pd.DataFrame({"user": "u07", "item": others})
    expected = expected.assign(prediction=model.predict(expected))
    expected = expected.sort_values("prediction", ascending=False, ignore_index=True)
    pd.testing.assert_frame_equal(model.recommend("u07", 1000), expected)
    assert list(model.recommend(["u09", "u07"], 3).item[3:]) == list(expected.item[:3])
    with pytest.warns(UnseenWarning):
        assert model.recommend("new", 1).item[0] == model.ids_[1][model.column_offsets_.argmax()]
    adapted = model.adapt(expected[:2].assign(user="a new one"), y[:2])
    assert set(X.item) - set(adapted.recommend("a new one", 1000).item) == set(expected.item[:2])
    pd.testing.assert_frame_equal(adapted.recommend("u07", 1000), expected)


def test_a_saved_model_predicts_adapts_and_recommends_alike(fitted, tmp_path):
    model, X, y = fitted
    model.save(tmp_path / "model.manyfit")
    loaded = manyfit.load(tmp_path / "model.manyfit")
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    one, two = (each.adapt(X[:9], y[:9]).predict(X) for each in (model, loaded))
    np.testing.assert_array_equal(one, two)
    pd.testing.assert_frame_equal(loaded.recommend("u01"), model.recommend("u01"))
    assert loaded.gap_ == model.gap_


def test_grid_search_on_a_polars_frame():
    X, y, *_ = planted()
    frame = pl.DataFrame({"user": X[:, 0], "item": X[:, 1]})
    search = GridSearchCV(
        MatrixCompletion(), {"alpha": [5.0, 0.05]}, cv=KFold(3, shuffle=True, random_state=0)
    )
    assert search.fit(frame, y).best_params_ == {"alpha": 0.05}
    assert isinstance(search.best_estimator_.recommend(0), pl.DataFrame)


# The other checks fit on fractional features, which are not ids.
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_no_attributes_set_in_init,
        estimator_checks.check_parameters_default_constructible,
        estimator_checks.check_get_params_invariance,
        estimator_checks.check_set_params,
        estimator_checks.check_estimators_unfitted,
        estimator_checks.check_do_not_raise_errors_in_init_or_set_params,
        estimator_checks.check_mixin_order,
        estimator_checks.check_valid_tag_types,
    ],
)
def test_estimator_checks(check):
    check("MatrixCompletion", MatrixCompletion())


@pytest.mark.parametrize(
    ("params", "remedy"),
    [
        ({"alpha": 0.01, "max_iter": 2}, "max_iter"),
        ({"radius": 2.0, "max_iter": 2}, "max_iter"),
        ({"alpha": 0.01, "max_rank": 1}, "max_rank=1"),
        ({"radius": 1.0, "max_rank": 1}, "max_rank=1"),
    ],
)
def test_stopping_short_warns(params, remedy):
    with pytest.warns(ConvergenceWarning, match=f"duality gap of .* Raise {remedy}"):
        model = MatrixCompletion(**params).fit(*planted()[:2])
    assert model.gap_ > 1e-4
    assert model.n_iter_ < 200


@pytest.mark.parametrize(
    "params",
    [
        {"alpha": 0}, {"radius": -1}, {"alpha": 1, "radius": 1}, {"weight_power": 2},
        {"fit_offsets": "yes"}, {"offset_shrinkage": (1, 2, 3)}, {"offset_shrinkage": 0},
        {"refit": "always"}, {"max_rank": 0}, {"unseen": "skip"}, {"cv": 1}, {"tol": 0},
    ],
)  # fmt: skip
def test_bad_parameters_are_named(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        MatrixCompletion(**params).fit([[0, 0], [1, 1]], [1, 2])


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ([[0, 0, 0]], [1], "TensorCompletion"),
        ([[0], [1]], [1, 2], "exactly 2 columns"),
        ([[0, 0.5]], [1], "fractional"),
        ([[0, np.nan]], [1], "empty"),
        ([[0, 0]], [np.nan], "NaN"),
        ([[0, 0]], [np.inf], "infinity"),
    ],
)
def test_bad_input_is_explained(X, y, message):
    model = MatrixCompletion()
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)
    with pytest.raises(NotFittedError):
        model.recommend(0)


@pytest.mark.parametrize("refit", ["auto", True])
def test_a_weak_direction_is_found_far_below_a_strong_one(refit):
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(50, 2)) * [100, 1] @ rng.normal(size=(2, 40))
    seen = rng.random(truth.shape) < 0.6
    y = truth[seen] + 0.1 * rng.normal(size=seen.sum())
    model = MatrixCompletion(refit=refit, cv=2).fit(np.argwhere(seen), y)
    assert rmse(model, np.argwhere(~seen), truth[~seen]) < 0.1


def test_directions_of_equal_size_are_found_from_the_first_step():
    rng = np.random.default_rng(0)
    left, right = (np.linalg.qr(rng.normal(size=(n, 3)))[0] for n in (100, 80))
    table = 50 * left @ right.T + 0.1 * rng.normal(size=(100, 80))
    X = np.argwhere(np.isfinite(table))
    trials = MatrixCompletion(cv=2).fit(X, table.ravel()).cv_results_
    assert trials["rank"][1] == 3
    assert trials["rmse"][2] < 0.12
