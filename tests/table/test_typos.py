"""Telling a typo from a heavy tail and from a real change, and rounding from variation."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from manyfit import ManyfitRegressor, datasets
from manyfit._table.cells import varies_by_rounding
from manyfit._table.explanations import Circumstances
from manyfit._table.far_values import find_far_values
from manyfit._table.tails import medians

TAILS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "cauchy": lambda rng, shape: rng.standard_cauchy(shape),
    "student": lambda rng, shape: rng.standard_t(2, shape),
    "lognormal": lambda rng, shape: rng.lognormal(0, 2.5, shape),
    "pareto": lambda rng, shape: rng.pareto(0.7, shape),
    "counts": lambda rng, shape: rng.negative_binomial(0.05, 0.1, shape) * 1.0,
    "claims": lambda rng, shape: rng.lognormal(8, 1.5, shape) * (rng.random(shape) < 0.05),
    "indicator": lambda rng, shape: 1000.0 * (rng.random(shape) < 0.005),
}


def search(X, y=None, task=None, time=None, size=None):
    levels = np.zeros((X.shape[0], 1), int) if task is None else task[:, None]
    return find_far_values(Circumstances(levels, X, time), y, size)


def found(*arguments, **named):
    """The rows of mistyped features, of mistyped targets, and of true large amounts."""
    far = search(*arguments, **named)
    return [sorted(rows) for rows in (far.rows, far.targets.typos, far.targets.large)]


def draw(n_rows, task_rows, seed=0):
    rng, task = np.random.default_rng(seed), np.arange(n_rows) // task_rows
    X = rng.normal(size=(n_rows, 1))
    y = 50 + rng.normal(size=n_rows)[task] + X[:, 0] + rng.normal(0, 0.5, n_rows)
    return X, y, task, rng.permutation(n_rows)


@pytest.mark.parametrize("tail", TAILS)
@pytest.mark.parametrize("n", [25, 300, 3000])
def test_a_real_tail_is_no_typo(tail, n):
    assert not len(search(TAILS[tail](np.random.default_rng(0), (n, 60))).rows)


@pytest.mark.parametrize("tail", TAILS)
def test_a_real_tail_in_a_feature_or_in_the_noise_is_no_misfit(tail):
    rng, task = np.random.default_rng(0), np.arange(300) // 5
    for _ in range(8):
        x, noise = TAILS[tail](rng, (2, 300))
        for y in (x + rng.normal(size=300), np.arcsinh(x) + rng.normal(size=300), noise):
            assert found(x[:, None], y, task)[:2] == [[], []]


@pytest.mark.parametrize("convert", [np.asarray, np.float32, sparse.csr_array])
@pytest.mark.parametrize("n", [60, 5000])
def test_typos_are_found_and_fenced_off(convert, n):
    rng = np.random.default_rng(0)
    values = np.column_stack([
        rng.normal(size=n), rng.normal(50, 10, n), rng.integers(1, 6, n), rng.exponential(size=n),
        rng.normal(size=n),
    ])  # fmt: skip
    rows, columns = [0, 3, 5, 7, 9], [1, 0, 3, 2, 0]
    values[rows, columns] = 100 * values[0, 1], -9999, 99_999, 999, -9999
    far = search(convert(values))
    assert sorted(zip(far.rows, far.columns, strict=True)) == list(zip(rows, columns, strict=True))
    np.testing.assert_array_equal(far.fences.beyond(convert(values)), [rows, columns])


def test_empty_cells_are_skipped():
    values = np.random.default_rng(0).normal(size=(200, 2))
    values[::2], values[:, 1], values[7, 0] = np.nan, np.nan, 1e4
    assert found(values) == [[7], [], []]


@pytest.mark.parametrize(("n_rows", "task_rows"), [(3000, 60), (200, 5), (60, 6), (600, 2)])
@pytest.mark.parametrize("share", [0.001, 0.03])
def test_slips_of_the_decimal_point_are_found(n_rows, task_rows, share):
    X, y, task, order = draw(n_rows, task_rows)
    slips = sorted(order[: 1 + int(share * n_rows)])
    for factor in (100, 0.1):
        wrong = np.where(np.isin(np.arange(n_rows), slips), factor, 1)
        assert found(X, y * wrong, task) == [[], slips, []]
    assert found((X + 10) / wrong[:, None] ** 2, y, task) == [slips, [], []]


@pytest.mark.parametrize("code", [-999, 9999, 32767])
@pytest.mark.parametrize("share", [0.04, 0.3])
def test_a_code_is_found_however_often_it_occurs(code, share):
    X, y, task, order = draw(600, 10)
    coded = np.flatnonzero(order < 600 * share).tolist()
    assert found(X, np.where(order < 600 * share, code, y), task) == [[], coded, []]
    assert found(np.where(order[:, None] < 600 * share, code, X), y, task)[:2] == [coded, []]


def test_a_negative_code_needs_no_distance_and_has_no_excuse():
    X, y, task, _ = draw(600, 10)
    income = np.where(task == 3, -99, np.exp(10 + X[:, 0]))
    assert found(income[:, None], y, task) == [list(range(30, 40)), [], []]


def test_a_slip_to_the_left_is_found_on_the_log_scale():
    X, _, task, _ = draw(600, 20)
    y = np.random.default_rng(0).lognormal(5, 0.2, 600)
    y[[4, 300]] /= 100
    assert found(X, y, task) == [[], [4, 300], []]


def test_codes_in_several_columns_of_a_row_do_not_explain_each_other():
    X, y, task, _ = draw(600, 20)
    X = np.hstack([X, X[::-1]])
    X[5] = y[5] = 9999
    assert found(X, y, task) == [[5, 5], [5], []]


def test_a_slip_is_found_in_a_task_of_any_size():
    X, y, task, _ = draw(1200, 30)
    y = y * np.logspace(0, 5, 40)[task]
    assert found(X, y, task) == [[], [], []]
    y[7] *= 100
    assert found(X, y, task) == [[], [7], []]


TASK, PERIOD = np.divmod(np.arange(20 * 48), 48)
CHANGES = {
    "a step": (TASK == 0) & (PERIOD >= 42),
    "a step two periods ago": (TASK == 0) & (PERIOD >= 46),
    "each December": (TASK == 0) & (PERIOD % 12 == 11),
    "two Decembers": (TASK == 0) & (PERIOD % 24 == 11),
    "one day in some shops": (TASK < 4) & (PERIOD == 20),
    "a task of its own size": TASK == 3,
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("factor", [0, 4, 100])
def test_a_real_change_is_kept_and_a_slip_beside_it_is_not(change, factor):
    rng, time = np.random.default_rng(0), PERIOD * 1.0
    y = rng.uniform(80, 120, 20)[TASK] * np.where(CHANGES[change], factor, 1)
    y = (y + rng.normal(0, 5, len(y))) * (y > 0)
    assert found(time[:, None], y, TASK, time) == [[], [], []]
    y[500] *= 10_000
    assert found(time[:, None], y, TASK, time) == [[], [500], []]


@pytest.mark.parametrize("count", [1, 2, 8, 40])
def test_a_feature_explains_its_promotions(count):
    rng, discount = np.random.default_rng(0), np.zeros(len(TASK))
    discount[rng.choice(len(TASK), count, replace=False)] = rng.uniform(0.3, 0.5, count)
    y = rng.uniform(80, 120, 20)[TASK] * (1 + 10 * discount) + rng.normal(0, 5, len(TASK))
    assert found(discount[:, None], y, TASK) == [[], [], []]


@pytest.mark.parametrize("zeros", [0.0, 0.6])
def test_true_large_claims_are_capped_and_not_left_out(zeros):
    (X, _, task, order), rng = draw(2100, 70), np.random.default_rng(1)
    y = rng.gamma(2, 500, 2100).round() * (rng.random(2100) > zeros)
    usual, y[order[:8]] = y.max(), rng.uniform(1e5, 3e5, 8).round()
    assert found(X, y, task) == [[], [], sorted(order[:8])]
    caps = search(X, y, task).targets.caps
    assert (caps == caps.round()).all()
    assert usual / 2 < caps.min() <= caps.max() < 2 * usual


@pytest.mark.parametrize("spread", [0.2, 0.3])
def test_several_far_values_are_slips_if_a_power_of_ten_mends_them(spread):
    (X, _, task, order), rng = draw(2100, 70), np.random.default_rng(1)
    y, far = rng.lognormal(7, spread, 2100), sorted(order[:8])
    y[far] *= 100
    assert found(X, y, task) == [[], far, []]
    y[far] = np.linspace(1e5, 4e5, 8)
    assert found(X, y, task) == [[], [], far]


def test_an_exposure_explains_a_count():
    X, _, task, _ = draw(600, 10)
    size = np.where(np.arange(600) == 9, 1e4, 1.0)
    y = np.random.default_rng(0).poisson(20 * size) * 1.0
    assert found(X, y, task, size=size) == [[], [], []]
    assert found(X, y, task) == [[], [9], []]


@given(st.integers(0, 1000), st.floats(1e-3, 1e6))
@settings(max_examples=15, derandomize=True, deadline=None)
def test_units_and_the_order_of_rows_change_nothing(seed, unit):
    X, y, task, order = draw(300, 10, seed)
    y[[5, 100]] *= 100
    assert found(X[order] * unit, y[order] * unit, task[order])[1] == sorted(
        order.argsort()[[5, 100]]
    )


def test_the_tasks_medians_are_numpys():
    rng = np.random.default_rng(0)
    task, values = rng.integers(300, size=3000), rng.standard_cauchy(3000).round(1)
    expected = [np.median(values[task == number]) for number in range(300)]
    np.testing.assert_allclose(medians(values, task, np.bincount(task)), expected, 1e-9, 1e-9)


def test_rounding_is_told_from_small_variation():
    shares = np.random.default_rng(0).dirichlet(np.ones(7), 200).astype(np.float32).sum(axis=1)
    assert np.ptp(shares) > 0
    assert all(
        map(varies_by_rounding, [shares, np.float64(shares), shares.astype(str).astype(float)])
    )
    steps = np.arange(20.0)
    assert not any(map(varies_by_rounding, [1.7e9 + steps / 2, 1.6e7 + steps, 1 + steps * 1e-9]))


def test_real_values_of_short_calm_tasks_are_no_typos():
    """Bulgaria's life expectancy rose by eleven years, and then stood still for decades."""
    X, y = datasets.load_gapminder(return_X_y=True)
    for seed in range(8):
        rows = np.random.default_rng(seed).random(len(y)) < 0.7
        model = ManyfitRegressor("country", shared="linear", slopes=()).fit(X.filter(rows), y[rows])
        assert model.summary().n_rows == rows.sum()
