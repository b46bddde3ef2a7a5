"""The convex envelope of rank, against stored values and a conic solve over all supports."""

from itertools import combinations

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from manyfit._methods.tensor.envelope import envelope_conjugate, envelope_prox, envelope_value

SPECTRUM = [3, 2, 1, 0.5]


@pytest.mark.parametrize(
    ("function", "arguments", "expected"),
    [
        (envelope_value, ([0.6, 0.5, 0.3], 1), 1.96568542495),
        (envelope_value, (SPECTRUM, 4), 2.76219328277),
        (envelope_value, ([0.3, 0.2], 2), 0.25),
        (envelope_value, ([3, 0, 4], 5), 2),
        (envelope_value, ([3, 4], 4.99), np.inf),
        (envelope_value, ([0, 0], 1), 0),
        (envelope_conjugate, ([0.6, 0.5, 0.3], 1), 0),
        (envelope_conjugate, (SPECTRUM, 4), 12.4222051019),
        (envelope_conjugate, ([2, 2, 2], 3), 7.39230484541),
        (envelope_prox, (SPECTRUM, 1, 3), [2.19526214588, 1.19526214588, 0.195262145876, 0]),
        (
            envelope_prox,
            (SPECTRUM, 0.3, 3.5),
            [2.62356277897, 1.70027315734, 0.700273157339, 0.200273157339],
        ),
        (envelope_prox, (SPECTRUM, 2, 5), [2.6, 1.6, 0.6, 0.1]),
        (envelope_prox, ([0, 10], 1, 2), [0, 2]),
        (envelope_prox, ([3, 4], 0, 2.5), [1.5, 2]),
        (envelope_prox, ([3, 4], 0, 6), [3, 4]),
    ],
)
def test_known_values(function, arguments, expected):
    np.testing.assert_allclose(function(*arguments), expected, rtol=1e-10)


def mixture(size, radius):
    """A point as a convex combination of sparse points of the ball, and their mean sparsity."""
    supports = [list(s) for r in range(1, size + 1) for s in combinations(range(size), r)]
    parts, shares = [cp.Variable(len(support)) for support in supports], cp.Variable(len(supports))
    point = sum(np.eye(size)[:, s] @ part for s, part in zip(supports, parts, strict=True))
    constraints = [cp.SOC(radius * shares[n], part) for n, part in enumerate(parts)]
    return point, np.array(list(map(len, supports))) @ shares, [*constraints, cp.sum(shares) <= 1]


@pytest.mark.parametrize("seed", range(8))
def test_against_brute_force(seed):
    rng = np.random.default_rng(seed)
    values = rng.exponential(size=2 + seed % 3).round(1) + 0.1  # with ties
    length, strength = np.linalg.norm(values), 10 ** rng.uniform(-2, 0)
    radius = length * rng.uniform(0.5, 1.2)
    point, rank, constraints = mixture(len(values), radius)
    objective = strength * rank + cp.sum_squares(point - values) / 2
    cp.Problem(cp.Minimize(objective), constraints).solve(cp.CLARABEL)
    np.testing.assert_allclose(envelope_prox(values, strength, radius), point.value, atol=2e-4)
    inside = values * radius / length * rng.uniform(0.7, 0.99)
    least = cp.Problem(cp.Minimize(rank), [*constraints, point == inside]).solve(cp.CLARABEL)
    assert envelope_value(inside, radius) == pytest.approx(least, abs=1e-6)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(0, 10**6), st.integers(1, 200), st.floats(0.3, 1.5), st.floats(-5, 0))
def test_the_prox_closes_the_fenchel_gap(seed, size, share, exponent):
    values = np.random.default_rng(seed).standard_t(3, size)
    radius, strength = share * np.linalg.norm(values), 10**exponent * (values @ values)
    point = envelope_prox(values, strength, radius)
    slope = (values - point) / strength
    total = envelope_value(point, radius) + envelope_conjugate(slope, radius)
    assert total == pytest.approx(point @ slope, rel=1e-6, abs=1e-9)


def test_the_envelope_is_tighter_than_the_trace_norm_on_a_witness():
    tensor = np.zeros((2, 2, 3))
    tensor[0, 0, 0] = tensor[1, 1, 1] = np.sqrt(2 / 3)
    tensor[0, 1, 2] = tensor[1, 0, 2] = np.sqrt(1 / 3)
    unfoldings = [np.moveaxis(tensor, mode, 0).reshape(tensor.shape[mode], -1) for mode in range(3)]
    spectra = [np.linalg.svd(unfolding, compute_uv=False) for unfolding in unfoldings]
    assert max(spectrum[0] for spectrum in spectra) == pytest.approx(1)
    assert sum(map(np.sum, spectra)) == pytest.approx(4 + np.sqrt(6))
    assert sum(envelope_value(spectrum, np.sqrt(2)) for spectrum in spectra) == 7
