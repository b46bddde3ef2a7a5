from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import rosen, rosen_der

from manyfit._methods.numerics.conjugate_gradients import conjugate_gradients
from manyfit._methods.numerics.lbfgs import Lbfgs, minimize_in_box
from manyfit._methods.numerics.newton import newton

COUNTS = np.array([[1e-3, 1.0], [5.0, 2.0], [1e4, 3.0]])  # a full first step overflows


def poisson_step(x):
    gradient = np.exp(x) - COUNTS
    return -gradient / np.exp(x), (gradient**2 / np.exp(x)).sum(axis=1)


def poisson(x):
    return (np.exp(x) - COUNTS * x).sum(axis=1)


def test_newton_damps_each_problem_of_a_batch():
    x, status = newton(poisson, poisson_step, np.zeros((3, 2)), tol=1e-12)
    assert status.converged
    assert_allclose(x, np.log(COUNTS), atol=1e-8)


def test_newton_moves_any_kind_of_point():
    x, status = newton(
        lambda x: np.hypot(1, x["at"]),
        lambda x: (-x["at"] * (1 + x["at"] ** 2), x["at"] ** 2 * np.hypot(1, x["at"])),
        {"at": 30.0},
        tol=1e-14,
        move=lambda x, direction, length: {"at": x["at"] + length * direction},
    )
    assert status.converged and abs(x["at"]) < 1e-9


def test_newton_says_when_it_stops_short():
    start = np.zeros((3, 2))
    assert not newton(poisson, poisson_step, start, tol=1e-12, max_iter=2)[1].converged
    x, status = newton(poisson, lambda x: (x * np.nan, np.ones(3)), start, tol=1e-12)
    assert not status.converged and x is start


@pytest.mark.parametrize("shape", [(30,), (30, 4)])
def test_conjugate_gradients_match_a_direct_solve(shape):
    rng = np.random.default_rng(0)
    root = rng.normal(size=(60, 30)) * np.logspace(0, 3, 30)
    matrix, side = root.T @ root, rng.normal(size=shape)
    side.reshape(30, -1)[:, 1:2] = 0
    x, status = conjugate_gradients(
        matrix.dot, side, np.ones(shape), precondition=lambda r: (r.T / matrix.diagonal()).T
    )
    assert status.converged and status.n_iter < 60
    assert_allclose(x, np.linalg.solve(matrix, side), atol=1e-8)
    assert not conjugate_gradients(matrix.dot, side, max_iter=3)[1].converged
    assert not conjugate_gradients(np.zeros_like, side)[1].converged


def test_lbfgs_reports_how_it_ended():
    def point(x, nearby=None):
        return SimpleNamespace(x=x, value=rosen(x), gradient=rosen_der(x))

    search = Lbfgs(point, point(np.zeros(3)), lambda gradient: gradient)
    assert not search.run(1e-16, 2).converged
    assert search.run(1e-16, 500).converged
    assert_allclose(search.point.x, 1, atol=1e-6)


@pytest.mark.parametrize(
    "sign, max_iter, converges", [(1, 200, True), (1, 2, False), (-1, 200, False)]
)
def test_lbfgs_in_a_box_reports_how_it_ended(sign, max_iter, converges):
    x, status = minimize_in_box(
        lambda x: (rosen(x), sign * rosen_der(x)), np.zeros(2), [(None, 0.5), (None, None)],
        gtol=1e-8, ftol=0.0, max_iter=max_iter,
    )  # fmt: skip
    assert status.converged == converges == np.allclose(x, [0.5, 0.25])
