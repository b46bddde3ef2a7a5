"""Data that leave a model open must give finite numbers, and the plain model must say so."""

from dataclasses import replace

import numpy as np
import pytest
from mixed_problems import planted, take
from numpy.testing import assert_allclose

from manyfit._methods.mixed.fit import fit_at, fit_mixed
from manyfit._methods.mixed.problem import Grouping, Unidentified


def with_factor(problem, codes):
    return replace(problem, groupings=[*problem.groupings, Grouping(codes, codes.max() + 1)])


def tasks(problem):
    return problem.groupings[0].codes


CHANGES = {
    "no features": lambda p: replace(p, X=p.X[:, :1]),
    "no groupings": lambda p: replace(p, groupings=[]),
    "one level": lambda p: with_factor(p, 0 * tasks(p)),
    "the task twice": lambda p: with_factor(p, tasks(p)),
    "a level a row": lambda p: with_factor(p, np.arange(len(p.y))),
    "collinear": lambda p: replace(p, X=p.X[:, [0, 1, 2, 2]]),
    "collinear slopes": lambda p: replace(p, groupings=[Grouping(tasks(p), 20, p.X[:, [0, 1, 1]])]),
    "constant": lambda p: replace(p, y=np.full(len(p.y), p.y.min())),
    "constant in tasks": lambda p: replace(p, y=p.y[tasks(p)]),
    "least in some tasks": lambda p: replace(p, y=np.where(tasks(p) < 5, p.y.min(), p.y)),
    "separable": lambda p: replace(p, y=np.where(p.X[:, 1] > 0, p.y.max(), p.y.min())),
    "three rows": lambda p: take(p, slice(3)),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("loss", ["squared", "poisson", "logistic"])
def test_results_are_finite(loss, change):
    problem = CHANGES[change](planted(loss))
    shrunk = replace(problem, shrink=True)
    rough = fit_mixed(shrunk, rough=True)
    for fit in (fit_mixed(problem), rough, fit_at(shrunk, rough)):
        assert fit.status.converged
        parts = [fit.coef, fit.covariance, fit.fitted, fit.objective]
        assert all(np.isfinite(part).all() for part in parts)
        assert all(np.linalg.eigvalsh(part.covariance).min() > -1e-12 for part in fit.posteriors)


@pytest.mark.parametrize(
    ("loss", "change", "expected"),
    [
        ("logistic", "no features", Unidentified()),
        ("logistic", "separable", Unidentified(separated=(1,))),
        ("poisson", "least in some tasks", Unidentified()),
        ("poisson", "a level a row", Unidentified()),
        ("poisson", "one level", Unidentified(variances=(1,))),
        ("squared", "a level a row", Unidentified(variances=(1,))),
        ("squared", "the task twice", Unidentified(variances=(0, 1))),
        ("squared", "collinear", Unidentified(collinear=(2, 3))),
    ],
)
def test_what_is_not_identified_is_named(loss, change, expected):
    found = fit_mixed(CHANGES[change](planted(loss))).unidentified
    assert replace(found, separated=found.separated[:2][-1:]) == expected


def test_a_variance_goes_to_zero():
    problem = planted(shapes=())
    codes = np.arange(240) // 12
    y = problem.y - (np.bincount(codes, problem.y) / 12)[codes]
    fit = fit_mixed(with_factor(replace(problem, y=y, X=problem.X[:, :1]), codes))
    assert fit.posteriors[0].prior.item() < 1e-6
    assert_allclose(fit.likelihood.deviation, y.std(ddof=1), rtol=1e-6)


@pytest.mark.parametrize("change", ["one level", "the task twice", "collinear"])
def test_a_redundant_term_changes_no_prediction(change):
    problem = planted("poisson")
    problem = replace(problem, X=problem.X[:, :3])
    assert_allclose(
        fit_mixed(CHANGES[change](problem)).fitted, fit_mixed(problem).fitted, atol=2e-3
    )
