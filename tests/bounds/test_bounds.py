"""The closed forms, and the quantities that they take from data."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference_bounds import REFERENCE
from scipy import sparse, stats
from sklearn.metrics.pairwise import rbf_kernel

from manyfit import Kernel, bounds, datasets
from manyfit.bounds._complexity import SignNorms, Sizes, kernel_sign_norms
from manyfit.bounds._uniform import integer_cost, round_up

BALL = {"radius": 1, "cov_norm": 0.5}


@pytest.mark.parametrize(("function", "options", "names", "cases"), REFERENCE)
def test_reference_values_singly_and_as_arrays(function, options, names, cases):
    for *values, expected in cases:
        bound = function(**dict(zip(names.split(), values, strict=True)), **options)
        assert float(bound) == pytest.approx(expected, rel=1e-10)
        assert sum(bound.terms.values()) == pytest.approx(expected, rel=1e-10)
    if "task_sizes" not in names:
        *columns, expected = zip(*cases, strict=True)
        bound = function(**dict(zip(names.split(), columns, strict=True)), **options)
        np.testing.assert_allclose(bound, expected, rtol=1e-10)
        assert all(term.shape == (3,) for term in bound.terms.values())


def test_reference_values_of_the_uniform_bounds():
    common = {"complexity": 3 * 139**0.5 * 0.0036, "log_choices": np.log(257), "delta": 0.045}
    bounded, unbounded = {"n_effective": 1 / 6.5e-5}, {"n_effective": 15290, "loss_scale": 3}
    values = [
        bounds.risk_bound(empirical_risk=0.086, **common, **bounded),
        bounds.risk_bound(empirical_risk=0.1, **common, **unbounded),
        bounds.excess_risk_bound(gap=0.001, **common, **bounded),
        bounds.excess_risk_bound(gap=0.001, **common, **unbounded),
        SignNorms(np.full(64, 0.003), 0.0004).upper(0.005),
    ]
    expected = [0.374194136858, 0.983926263446, 0.305961083163, 1.09468160318, 0.00332552472614]
    np.testing.assert_allclose(list(map(float, values)), expected, rtol=1e-10)


def test_reference_values_of_the_held_out_bounds():
    tenth = np.arange(1000) < 100
    spread = 0.1 + (tenth - 0.1) * np.sqrt(0.999)  # a sample variance of 0.09
    values = [
        bounds.held_out_bound(tenth, method="kl"),
        bounds.held_out_bound(np.zeros(200), method="kl", delta=0.01),
        bounds.held_out_bound(tenth, method="hoeffding"),
        bounds.held_out_bound(spread, method="bernstein"),
    ]
    expected = [0.124808194173, 0.0227627790442, 0.138702275602, 0.134384165895]
    np.testing.assert_allclose(list(map(float, values)), expected, rtol=1e-10)


@pytest.mark.parametrize("sizes", [[60], [1] * 20 + [200] * 3, [5, 50, 500]])
def test_held_out_bound_covers_a_known_risk(sizes):
    rng = np.random.default_rng(0)
    tasks, risks = np.repeat(range(len(sizes)), sizes), np.linspace(0.5, 0.05, len(sizes))
    draws = rng.random((300, len(tasks))) < risks[tasks]
    values = np.array([bounds.held_out_bound(row, tasks, delta=0.3).value for row in draws])
    assert np.mean(values < risks.mean()) <= 0.3
    assert values.mean() < risks.mean() + 0.25


def test_copies_of_a_row_in_one_group_add_no_confidence():
    losses = np.random.default_rng(0).random(50)
    copies = bounds.held_out_bound(np.tile(losses, 4), groups=np.tile(np.arange(50), 4))
    assert copies.value == pytest.approx(bounds.held_out_bound(losses).value)


def test_vacuous_values_and_rates_are_marked():
    bound = bounds.trace_norm_bound(n_tasks=[[1], [10**10]], n_rows=[10, 10**10], **BALL)
    assert bound.vacuous.tolist() == [[True, False], [False, False]]
    assert "1 of 4 values are vacuous" in str(bound)
    assert bounds.half_space_lower_bound(n_rows=9, n_features=10).vacuous
    assert not bounds.bounded_sum_norm(dimension=10, mean_norm=50).vacuous
    rate = bounds.kakade_rate(n_tasks=9, n_rows=9, n_features=9, **BALL)
    assert rate.rate_only
    assert "rate only" in str(rate)
    assert bounds.independent_rate(n_rows=100, radius=2, cov_trace=0.25).value == pytest.approx(0.2)


@pytest.mark.parametrize(
    ("function", "arguments", "reason"),
    [
        (bounds.pooled_sampling_bound, {"n_tasks": 1000, "n_total": 5000, "n_features": 9, **BALL},
         "n_total=5000, n_tasks=1000.*8 n_tasks / 3"),
        (bounds.completion_bound, {"n_tasks": 99, "n_total": [1e6, 99], "n_features": 9,
                                   "radius": 1}, "n_total=99"),
        (bounds.half_space_lower_bound, {"n_rows": 10, "n_features": 10}, "too few to span"),
        (bounds.half_space_upper_bound, {"n_tasks": 1, "n_rows": 1, "n_features": 2, "rank": 1},
         "3 features"),
        (bounds.trace_norm_bound, {"n_tasks": 9, "n_rows": 9, "radius": 1, "cov_norm": 4},
         "length at most 1"),
        (bounds.trace_norm_bound, {"n_tasks": 0, "n_rows": 9, **BALL}, "n_tasks=0"),
        (bounds.trace_norm_bound, {"n_tasks": 9, "n_rows": 9, "delta": 95, **BALL}, "delta=95"),
        (bounds.unequal_sizes_bound, {"task_sizes": [4, 0], **BALL}, "task_sizes=0"),
        (bounds.bounded_sum_tail, {"dimension": 2, "excess": 1, "multiple": 1}, "above 1"),
        (bounds.held_out_bound, {"losses": [0.5, 2]}, "from 0 to 1"),
    ],
)  # fmt: skip
def test_refusals_give_the_reason(function, arguments, reason):
    with pytest.raises(ValueError, match=reason):
        function(**arguments)


def test_phase_diagram_starts_where_the_bounds_cross():
    sizes = {"n_rows": [2e4, 2e6], "n_features": 1e6, "rank": 2}
    sharp = bounds.phase_diagram(n_tasks=[[1.6e8], [1.8e8]], **sizes)
    printed = bounds.phase_diagram(n_tasks=[[1.6e10], [1.8e10]], printed=True, **sizes)
    for diagram in (sharp, printed):
        assert diagram.multitask_better.tolist() == [[False, False], [True, False]]


def test_exact_lower_bound_is_the_quantile_of_the_angle_to_the_span():
    points = np.random.default_rng(0).normal(size=(20_000, 30)) ** 2
    errors = np.arcsin(np.sqrt(points[:, 10:].sum(axis=1) / points.sum(axis=1))) / np.pi
    sizes = {"n_rows": 10, "n_features": 30, "delta": 0.1}
    exact = bounds.half_space_lower_bound(exact=True, **sizes).value
    assert exact == pytest.approx(np.quantile(errors, 0.1), abs=2e-3)
    assert bounds.half_space_lower_bound(**sizes).value < exact


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.floats(0.14, 2.0))
def test_sizes_needed_are_the_least(target):
    for needed, name, other in (
        (bounds.tasks_needed, "n_tasks", {"n_rows": 110}),
        (bounds.rows_needed, "n_rows", {"n_tasks": 3}),
    ):
        count = needed(bounds.trace_norm_bound, target, **other, **BALL)
        at = bounds.trace_norm_bound(**{name: [count, max(count - 1, 1)]}, **other, **BALL).value
        assert at[0] <= target
        assert count == 1 or at[1] > target


def test_sizes_needed_respect_floors_and_conditions():
    with pytest.raises(ValueError, match=r"does not fall below 0\.135"):
        bounds.tasks_needed(bounds.trace_norm_bound, 0.1, n_rows=110, **BALL)
    with pytest.raises(ValueError, match="rate only"):
        bounds.rows_needed(bounds.kakade_rate, 0.1, n_tasks=9, n_features=9, **BALL)
    count = bounds.rows_needed(bounds.completion_bound, 50, n_tasks=100, n_features=5, radius=1)
    assert (count - 1) / np.log(count - 1) < 800 / 3 <= count / np.log(count)


def test_grid_rounds_up_and_spends_no_more_than_delta():
    assert np.exp(-integer_cost(np.arange(-(10**5), 10**5))).sum() == pytest.approx(1, abs=1e-4)
    radii = np.geomspace(1e-30, 1e30, 999)
    ratio = round_up(radii)[0] / radii
    assert 1 - 1e-12 <= ratio.min() < ratio.max() <= 2 ** (1 / 8)
    assert round_up(0.0) == (0.0, np.log(2))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, pd.DataFrame])
def test_covariance_norms_match_their_definitions(form):
    X = datasets.make_half_space_tasks(4, 6, 3)[0]
    parts = X[:, 1:].reshape(4, 6, 3)
    norms = bounds.covariance_norms(form(X), task=0)
    assert norms.task_cov_norm == pytest.approx(np.mean(np.linalg.norm(parts, 2, (1, 2)) ** 2) / 6)
    assert norms.slice_norm == pytest.approx(np.max(np.linalg.norm(parts, 2, (0, 2)) ** 2) / 4)
    assert (norms.cov_trace, norms.longest_row) == pytest.approx((1, 1))
    ragged = bounds.covariance_norms(form(X[:3:-1]), task=0)
    mean = np.mean([part.T @ part / len(part) for part in (parts[0, 4:], *parts[1:])], axis=0)
    assert ragged.cov_norm == pytest.approx(np.linalg.norm(mean, 2))
    assert np.isnan(ragged.slice_norm)


def test_covariance_norm_of_a_kernel_is_that_of_its_gram_matrix():
    X = datasets.make_half_space_tasks(4, 6, 3)[0]
    norms = bounds.covariance_norms(X, task=0, kernel=Kernel("rbf", gamma=2.0))
    assert norms.cov_norm == pytest.approx(np.linalg.norm(rbf_kernel(X[:, 1:], gamma=2.0), 2) / 24)
    assert norms.cov_trace == pytest.approx(1)


def test_simulated_complexity_against_every_choice_of_signs():
    counts = np.array([2, 3, 5])
    task, X = np.repeat(range(3), counts), np.random.default_rng(0).normal(size=(10, 4))
    scaled = X / (3 * counts * np.sqrt(counts.mean() / counts))[task, None]
    signs = np.array(list(itertools.product([-1, 1], repeat=10)))
    matrices = np.einsum("ki,it,ij->ktj", signs, np.eye(3)[task], scaled)
    exact = np.linalg.norm(matrices, 2, (1, 2)).mean()
    table = np.column_stack([task, X])
    many = bounds.rademacher_complexity(table, 0, radius=2, n_draws=2000)
    assert many.terms["estimate"] == pytest.approx(2 * 3**0.5 * exact, rel=0.02)
    largest = max(np.linalg.norm(scaled[task == t], 2) for t in range(3))
    margin = 2 * 3**0.5 * largest * np.sqrt(8 * np.log(200) / 2000)
    assert many.terms["sampling"] == pytest.approx(margin)
    rng = np.random.default_rng(0)
    by_gram = [kernel_sign_norms(lambda r: X @ X[r].T, Sizes(counts), rng)[0] for _ in range(30)]
    assert np.mean([norms.draws for norms in by_gram]) == pytest.approx(exact, rel=0.02)
    assert largest <= by_gram[0].sensitivity < 1.3 * largest
    assert min(norms.upper(0.1) for norms in by_gram) > exact


def test_half_space_tasks_are_as_described():
    X, y, coef = datasets.make_half_space_tasks(50, 200, 3, 2, flip=0.2)
    assert np.linalg.matrix_rank(coef) == 2
    np.testing.assert_allclose(np.linalg.norm(np.vstack([coef, X[:, 1:]]), axis=1), 1)
    assert stats.kstest(X[:, 1], "uniform", (-1, 2)).pvalue > 0.01  # Archimedes
    wrong = y * (X[:, 1:] * coef[X[:, 0].astype(int)]).sum(axis=1) < 0
    assert wrong.mean() == pytest.approx(0.2, abs=0.015)
