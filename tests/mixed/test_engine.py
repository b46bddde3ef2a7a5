"""The engine against dense closed forms and finite differences, and its invariances."""

from dataclasses import replace

import numpy as np
import pytest
from mixed_problems import DRAWS, ONE_LINK, dense_design, planted, take
from numpy.testing import assert_allclose
from scipy.linalg import block_diag

from manyfit._methods.mixed import fit as fitting
from manyfit._methods.mixed import kernels, sparse_kernels
from manyfit._methods.mixed.blocks import fit_blocks
from manyfit._methods.mixed.convert import first_point
from manyfit._methods.mixed.fit import EXACT, fit_at, fit_mixed
from manyfit._methods.mixed.laplace import Laplace, Method
from manyfit._methods.mixed.problem import Grouping
from manyfit._methods.mixed.reml import Products, Reml
from manyfit._methods.mixed.units import Units
from manyfit._methods.rows.tasks import TaskData

THREE = ((15, 2), (6, 2), (9, 1))


def prior_of(problem, fit):
    parts = zip(problem.groupings, fit.posteriors, strict=True)
    return block_diag(*(np.kron(np.eye(a.n_levels), b.prior[0]) for a, b in parts))


def modes_of(fit, output=0):
    return np.concatenate([part.mean[:, output].ravel() for part in fit.posteriors])


def errors_of(fit):
    return fit.covariance[0].diagonal()[: fit.coef.shape[1]] ** 0.5


@pytest.mark.parametrize("structure", ["full", "diagonal"])
def test_reml_is_the_dense_formula(structure):
    problem = planted(shapes=THREE, structure=structure)
    problem.groupings[1].codes[:30] = -1
    fit, X, y, Z = fit_mixed(problem), problem.X, problem.y, dense_design(problem)
    prior = prior_of(problem, fit)
    V = Z @ prior @ Z.T + fit.likelihood.deviation**2 * np.eye(len(y))
    inverse = np.linalg.inv(V)
    covariance = np.linalg.inv(X.T @ inverse @ X)
    residual = y - X @ (coef := covariance @ X.T @ inverse @ y)
    determinants = (
        np.linalg.slogdet(2 * np.pi * V)[1] - np.linalg.slogdet(2 * np.pi * covariance)[1]
    )
    assert_allclose(fit.objective, (determinants + residual @ inverse @ residual) / 2)
    assert_allclose(fit.coef[0], coef, atol=1e-9)
    assert_allclose(fit.covariance[0, :4, :4], covariance, atol=1e-9)
    assert_allclose(modes_of(fit), prior @ Z.T @ inverse @ residual, atol=1e-9)
    blocks = [block for part in fit.posteriors for block in part.covariance[:, 0]]
    posterior = prior - prior @ Z.T @ inverse @ Z @ prior
    within = block_diag(*map(np.ones_like, blocks))
    assert_allclose(block_diag(*blocks), posterior * within, atol=1e-9)


@pytest.mark.parametrize("loss", ["poisson", "student_t", "ordinal"])
def test_laplace_is_the_dense_formula(loss):
    problem = planted(loss, shapes=THREE)
    fit, y = fit_mixed(problem), problem.y
    likelihood, links, Z = fit.likelihood, fit.fitted[:, 0], dense_design(problem)
    prior, score = prior_of(problem, fit), -Z.T @ likelihood.gradient(y, links)
    assert_allclose(modes_of(fit), prior @ score, atol=1e-5)
    precision = np.eye(len(prior)) + prior @ (Z.T * likelihood.curvature(y, links)) @ Z
    value = (likelihood.value(y, links) + likelihood.normalizer(y)).sum()
    value += (modes_of(fit) @ score + np.linalg.slogdet(precision)[1]) / 2
    assert_allclose(fit.objective, value, atol=1e-4)


@pytest.mark.parametrize("shrink", [False, True])
@pytest.mark.parametrize("loss", ONE_LINK)
def test_gradients_match_differences(loss, shrink):
    problem = replace(planted(loss, shapes=THREE[:2]), shrink=shrink)
    units = Units.of(problem)
    rows, (entries, own) = units.rows(problem), first_point(units, shrink, None)
    if units.likelihood.is_quadratic:
        objective, x = Reml(rows.design, Products.of(rows, units), units, shrink, EXACT), entries
    else:
        objective = Laplace(rows, units, shrink, EXACT, Method(1e-14, shrink, convex=False))
        x = np.concatenate([entries, np.zeros(0 if shrink else 4), own])
    rng = np.random.default_rng(0)
    x = x + 0.1 * rng.normal(size=len(x))
    move = 1e-4 * rng.normal(size=len(x))
    change = (objective.at(x + move).value - objective.at(x - move).value) / 2
    assert_allclose(objective.at(x).gradient @ move, change, rtol=1e-4)


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_probes_come_close_to_the_dense_factor(loss, monkeypatch):
    problem = planted(loss, 1500, ((200, 2), (120, 2), (5, 1)))
    dense = fit_mixed(problem)
    for name in ("CLOSE", "EXACT"):
        monkeypatch.setattr(fitting, name, replace(EXACT, dense=0))
    probed = fit_mixed(problem)
    assert probed.status.converged
    assert_allclose((probed.coef - dense.coef) / errors_of(dense), 0, atol=0.02)
    assert_allclose(errors_of(probed), errors_of(dense), rtol=0.01)
    assert_allclose(probed.objective, dense.objective, atol=1.0)
    for found, exact in zip(probed.posteriors, dense.posteriors, strict=True):
        assert_allclose(found.prior, exact.prior, atol=0.01 * exact.prior.max())
        assert_allclose(found.covariance[:, 0, 0, 0], exact.covariance[:, 0, 0, 0], rtol=0.15)


@pytest.mark.parametrize("dense", [0, 1000])
def test_what_is_done_for_large_tables_changes_nothing(dense, monkeypatch):
    """The compiled loops, and a start from some of the levels."""
    problem = planted("squared", 1500, ((200, 2), (60, 2)))
    for name in ("CLOSE", "EXACT"):
        monkeypatch.setattr(fitting, name, replace(EXACT, dense=dense))
    small = fit_mixed(problem)
    monkeypatch.setattr(sparse_kernels, "FUSED_ENTRIES", 0)
    monkeypatch.setattr(kernels, "MANY_LEVELS", 0)
    monkeypatch.setattr(kernels, "SMALL", 0)
    monkeypatch.setattr(fitting, "PILOT_LEVELS", 10)
    large = fit_mixed(problem)
    assert large.objective == pytest.approx(small.objective, abs=0.01)
    assert_allclose((large.coef - small.coef) / errors_of(small), 0, atol=0.01)
    for found, expected in zip(large.posteriors, small.posteriors, strict=True):
        assert_allclose(found.covariance, expected.covariance, atol=0.01 * expected.prior.max())


@pytest.mark.parametrize("loss", DRAWS)
def test_weights_are_repeats(loss):
    problem = planted(loss, shapes=((20, 1), (7, 1)))
    weight = np.random.default_rng(0).integers(3, size=len(problem.y))
    weighted = fit_mixed(replace(problem, weight=weight.astype(float)))
    rows = np.arange(len(weight)).repeat(weight)
    assert_allclose(weighted.fitted[rows], fit_mixed(take(problem, rows)).fitted, atol=1e-6)


@pytest.mark.parametrize("shrink", [False, True])
@pytest.mark.parametrize("loss", ["squared", "student_t"])
@pytest.mark.parametrize(("scale", "shift"), [(1e-8, 0.0), (1e8, 0.0), (1.0, 1e6)])
def test_the_units_of_y_do_not_matter(loss, shrink, scale, shift):
    problem = replace(planted(loss, shapes=((20, 2),)), shrink=shrink)
    moved = fit_mixed(replace(problem, y=scale * problem.y + shift), rough=shrink)
    expected = fit_mixed(problem, rough=shrink).fitted
    assert_allclose((moved.fitted - shift) / scale, expected, atol=1e-5)


@pytest.mark.parametrize("loss", DRAWS)
def test_a_fold_has_the_joint_mode_and_ignores_held_out_rows(loss):
    problem = replace(planted(loss, shapes=THREE[::2]), shrink=True)
    fit, weight = fit_mixed(problem, rough=True), (np.arange(240) % 4 > 0).astype(float)
    fold = fit_at(replace(problem, weight=weight), fit)
    force = -weight[:, None] * fit.likelihood.gradient(problem.y[:, None], fold.fitted)
    assert_allclose(problem.X.T @ force, (fit.ridge * fold.coef).T, atol=0.15)
    expected = prior_of(problem, fit) @ dense_design(problem).T @ force[:, 0]
    assert_allclose(modes_of(fold), expected, atol=0.02)


def test_a_rough_fit_is_close_from_any_start():
    problem = replace(planted("poisson", 2000, ((150, 2), (60, 1))), shrink=True)
    close = fit_mixed(problem)
    other = fit_mixed(replace(problem, X=problem.X[:, :2], y=problem.y[::-1]), rough=True)
    for start in (None, other):
        rough = fit_mixed(problem, start, rough=True)
        for found, exact in zip(rough.posteriors, close.posteriors, strict=True):
            assert_allclose(found.prior, exact.prior, atol=0.07 * exact.prior.max())


@pytest.mark.parametrize("loss", ["squared", "negative_binomial", "student_t", "ordinal"])
def test_blocks_of_whole_tasks_give_the_same_fit(loss):
    problem = planted(loss, 900, ((60, 2),))
    codes, blocks = problem.groupings[0].codes, []
    for first in (0, 20, 40):
        block = take(problem, (first <= codes) & (codes < first + 20))
        (own,) = block.groupings
        blocks.append(replace(block, groupings=[Grouping(own.codes - first, 20, own.Z)]))
    whole = fit_mixed(problem)
    summed = fit_blocks(TaskData(blocks, 60, 4, 900), blocks[0], fit_mixed(blocks[0]))
    assert summed.status.converged
    assert_allclose((summed.coef - whole.coef) / errors_of(whole), 0, atol=0.01)
    assert_allclose(errors_of(summed), errors_of(whole), rtol=0.005)
    assert_allclose(modes_of(summed), modes_of(whole), atol=2e-3)
    assert_allclose(summed.posteriors[0].covariance, whole.posteriors[0].covariance, atol=1e-3)
    assert_allclose(summed.objective, whole.objective, atol=1e-3)
