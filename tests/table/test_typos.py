"""Telling a typo from a heavy tail, and rounding from variation."""

import numpy as np
import pytest
from scipy import sparse

from manyfit._table.cells import varies_by_rounding
from manyfit._table.misfits import find_misfits
from manyfit._table.typos import find_typos

TAILS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "cauchy": lambda rng, shape: rng.standard_cauchy(shape),
    "student": lambda rng, shape: rng.standard_t(2, shape),
    "lognormal": lambda rng, shape: rng.lognormal(0, 2.5, shape),
    "pareto": lambda rng, shape: rng.pareto(0.7, shape),
    "counts": lambda rng, shape: rng.negative_binomial(0.05, 0.1, shape),
    "claims": lambda rng, shape: rng.lognormal(8, 1.5, shape) * (rng.random(shape) < 0.05),
    "indicator": lambda rng, shape: 1000.0 * (rng.random(shape) < 0.005),
}


@pytest.mark.parametrize("tail", TAILS)
@pytest.mark.parametrize("n", [25, 300, 5000])
def test_a_real_tail_is_no_typo(tail, n):
    values = TAILS[tail](np.random.default_rng(0), (n, 100))
    assert not len(find_typos(values)[0])


@pytest.mark.parametrize("convert", [np.asarray, np.float32, sparse.csr_array])
@pytest.mark.parametrize("n", [60, 5000])
def test_typos_are_found(convert, n):
    rng = np.random.default_rng(0)
    values = np.column_stack([
        rng.normal(size=n), rng.normal(50, 10, n), rng.integers(1, 6, n), rng.exponential(size=n),
        rng.normal(size=n),
    ])  # fmt: skip
    rows, columns = [3, 9, 0, 7, 5], [0, 0, 1, 2, 3]
    values[rows, columns] = -9999, -9999, 100 * values[0, 1], 999, 99_999
    np.testing.assert_array_equal(find_typos(convert(values)), [rows, columns])


def test_empty_cells_are_skipped():
    values = np.random.default_rng(0).normal(size=(200, 2))
    values[::2], values[:, 1], values[7, 0] = np.nan, np.nan, 1e4
    np.testing.assert_array_equal(find_typos(values), [[7], [0]])


def test_a_task_on_a_scale_of_its_own_is_no_typo():
    task = np.arange(1000) // 5
    values = np.random.default_rng(0).normal(size=(1000, 1)) + 1e4 * (task == 3)[:, None]
    assert len(find_typos(values)[0]) == 5
    assert not len(find_typos(values, task)[0])


def test_rounding_is_told_from_small_variation():
    shares = np.random.default_rng(0).dirichlet(np.ones(7), 200).astype(np.float32).sum(axis=1)
    assert np.ptp(shares) > 0
    assert all(
        map(varies_by_rounding, [shares, np.float64(shares), shares.astype(str).astype(float)])
    )
    steps = np.arange(20.0)
    assert not any(map(varies_by_rounding, [1.7e9 + steps / 2, 1.6e7 + steps, 1 + steps * 1e-9]))


def test_many_different_far_values_are_data_but_a_recurring_code_is_not():
    values = np.random.default_rng(0).normal(size=(2000, 2))
    values[:20, 0] *= 1e-3
    values[:20] = values[:20] * [1, 0] + [1e4, -999]
    np.testing.assert_array_equal(find_typos(values), [range(20), [1] * 20])


@pytest.mark.parametrize("tail", TAILS)
def test_a_real_tail_in_a_feature_or_in_the_noise_is_no_misfit(tail):
    rng, task = np.random.default_rng(0), np.arange(300) // 5
    alarms = 0
    for _ in range(20):
        x, noise = TAILS[tail](rng, (2, 300))
        for z in (x + rng.normal(size=300), noise):
            alarms += (find_misfits(x[:, None].astype(float), z, task[:, None]).trust == 0).any()
    assert alarms == 0
