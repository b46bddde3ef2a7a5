"""Random effects against statsmodels, the dense formulas and finite differences."""

import numpy as np
import pandas as pd
import pytest
from oracle import estimator_for, small_tasks
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from statsmodels.regression.mixed_linear_model import MixedLM, MixedLMParams

from manyfit import MultiTaskClassifier, MultiTaskRegressor, datasets
from manyfit._methods.random_effects.marginal import Covariance, Mixed, find_mode, gradient
from manyfit._methods.rows.build import Rows, Weighting, build
from manyfit._methods.rows.scaling import Scaling
from manyfit._model.likelihoods import make_loss
from manyfit.sharing import Pooled, RandomEffects, TraceNorm


def mixed_tasks(n_tasks=40, n_rows=12, deviations=(1.0, 0.7, 0.4), seed=0):
    """The deviations are of the intercept and two slopes."""
    rng = np.random.default_rng(seed)
    task = np.repeat(np.arange(n_tasks), n_rows)
    design = np.c_[np.ones(len(task)), rng.normal(size=(len(task), 2))]
    effects = rng.normal(size=(n_tasks, 3)) @ [[1, 0.5, 0], [0, 0.87, 0], [0, 0, 1]] * deviations
    signal = (design * (effects + np.array([0.3, 1, -1]))[task]).sum(axis=1)
    return np.c_[task, design[:, 1:]], signal, rng


@pytest.mark.filterwarnings("ignore::Warning:statsmodels")
@pytest.mark.parametrize("covariance", ["diagonal", "full"])
def test_agrees_with_statsmodels(covariance):
    X, signal, rng = mixed_tasks()
    y, design = signal + 0.5 * rng.normal(size=len(X)), np.c_[np.ones(len(X)), X[:, 1:]]
    free = (
        MixedLMParams.from_components(np.ones(3), np.eye(3)) if covariance == "diagonal" else None
    )
    reference = MixedLM(y, design, X[:, 0], design).fit(free=free, gtol=1e-8)
    kind = RandomEffects(covariance, shrinkage=0)
    model = MultiTaskRegressor(0, kind, shared_alpha=0, standardize=False, tol=1e-6).fit(X, y)
    expected = np.asarray(reference.cov_re)
    np.testing.assert_allclose(model.covariance_, expected[1:, 1:], atol=1e-3)
    np.testing.assert_allclose(model.variances_, expected.diagonal()[1:], rtol=1e-3)
    assert model.intercept_variance_ == pytest.approx(expected[0, 0], rel=1e-3)
    assert model.noise_variance_ == pytest.approx(reference.scale, rel=1e-3)
    effects = pd.DataFrame(reference.random_effects).T.to_numpy() + reference.fe_params
    np.testing.assert_allclose(np.c_[model.intercept_, model.coef_], effects, atol=1e-3)


@pytest.fixture(params=["squared", "logistic"])
def small(request):
    X, y = small_tasks(request.param)
    classes = request.param == "logistic"
    rows = Rows(
        X[:, 1:],
        X[:, 0].astype(int),
        6,
        1 * (y > 0) if classes else y,
        np.ones(53),
        None,
        2 * classes,
    )
    data, _ = build(rows, Scaling.identity(4), Weighting.of("size", rows.task_counts()))
    mixed = Mixed(data, make_loss(request.param), 53.0, np.ones(5, bool), np.zeros((1, 5)), 53.0)
    return X, y, mixed, np.random.default_rng(0).normal(size=(2, 5))


def test_the_likelihood_matches_the_dense_formula(small):
    X, y, mixed, loadings = small
    covariance, ridge = Covariance(np.full(5, 0.3), loadings), np.arange(1.0, 6)
    design = np.c_[X[:, 1:], np.ones(53)]
    gram = design @ covariance.dense @ design.T * (X[:, :1] == X[:, 0]) + design / ridge @ design.T
    if mixed.loss.name == "squared":
        total = gram + np.eye(53)
        expected = (
            53 * np.log(y @ np.linalg.solve(total, y) / 53) + np.linalg.slogdet(total)[1]
        ) / 2
    else:
        values, vectors = np.linalg.eigh(gram)
        root = vectors * np.sqrt(values.clip(min=0))
        mode = minimize(
            lambda z: np.logaddexp(0, -y * (root @ z)).sum() + z @ z / 2, np.zeros(53),
            jac=lambda z: z - root.T @ (y * expit(-y * (root @ z))), tol=1e-10,
        )  # fmt: skip
        curvature = expit(root @ mode.x) * expit(-root @ mode.x)
        expected = mode.fun + np.linalg.slogdet(np.eye(53) + gram * curvature)[1] / 2
    reached = find_mode(mixed, covariance, ridge).value - np.log(ridge).sum() / 2
    assert reached == pytest.approx(expected, abs=1e-4)


def test_the_gradient_matches_finite_differences(small):
    _, _, mixed, loadings = small

    def mode(step):
        covariance = Covariance(np.full(5, 0.3) + step * np.arange(5), loadings + step)
        return find_mode(mixed, covariance, np.ones(5) + step)

    in_covariance, in_ridge = gradient(mixed, mode(0), loadings)
    slope = in_covariance[0] @ np.arange(5) + 2 * in_covariance[1:].sum()
    difference = (mode(1e-3).value - mode(-1e-3).value) / 2e-3
    assert slope + in_ridge.sum() == pytest.approx(difference, rel=2e-3)
    np.testing.assert_allclose(gradient(mixed, mode(0), loadings[:0])[0], in_covariance[:1])


@pytest.mark.parametrize("covariance", ["spherical", "diagonal", "low_rank", "full"])
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_identical_tasks_are_pooled(covariance, loss):
    X, y = small_tasks(loss, sizes=[60])
    X, y = np.c_[np.arange(8).repeat(60), np.tile(X[:, 1:], (8, 1))], np.tile(y, 8)
    model = estimator_for(loss, sharing=RandomEffects(covariance), shared_alpha=0).fit(X, y)
    pooled = estimator_for(loss, sharing=Pooled(), shared_alpha=0, tol=1e-10).fit(X, y)
    assert model.variances_.max() < 1e-5
    np.testing.assert_allclose(model.coef_, pooled.coef_, atol=1e-4)


def test_logistic_variances_are_recovered():
    X, signal, rng = mixed_tasks(300, 40, (1.0, 0.7, 0.0))
    model = MultiTaskClassifier(0, RandomEffects()).fit(X, rng.random(len(X)) < expit(signal))
    np.testing.assert_allclose(
        [model.intercept_variance_, *model.variances_], [1, 0.49, 0], atol=0.2
    )
    assert not hasattr(model, "noise_variance_")


@pytest.mark.parametrize("rank", [None, 2])
def test_low_rank_finds_the_directions(rank):
    X, y, coef = datasets.make_low_rank_tasks(120, 12, 15, 2)
    model = MultiTaskRegressor(0, RandomEffects("low_rank", rank)).fit(X, y)
    assert np.linalg.norm(model.covariance_ - coef.T @ coef / 120) < 0.2


def test_refitting_undoes_the_trace_norms_shrinkage():
    X, y, coef = datasets.make_low_rank_tasks(100, 15, 30, 2)
    plain, refit = (
        MultiTaskRegressor(0, TraceNorm(refit=refit)).fit(X, y) for refit in (False, True)
    )
    assert np.sum((refit.coef_ - coef) ** 2) < 0.85 * np.sum((plain.coef_ - coef) ** 2)
    assert len(refit.components_) <= len(plain.components_)


def test_stopping_short_warns():
    with pytest.warns(ConvergenceWarning, match="RandomEffects.*max_iter"):
        MultiTaskRegressor(0, RandomEffects(), max_iter=1).fit(*small_tasks())


@pytest.mark.parametrize("covariance", ["spherical", "low_rank"])
def test_em_on_short_wide_tasks_reaches_the_same_fit(covariance, monkeypatch):
    rng, task = np.random.default_rng(0), np.arange(120).repeat(6)
    features = rng.normal(size=(len(task), 24))
    weights = rng.normal(size=24) + np.outer(rng.normal(size=120), rng.normal(size=24)) / 3
    X = np.column_stack([task, features])
    y = (features * weights[task]).sum(axis=1) + rng.normal(size=len(task))
    direct = MultiTaskRegressor(0, RandomEffects(covariance)).fit(X, y)
    monkeypatch.setattr("manyfit._methods.random_effects.solve.MANY_FEATURES", 24)
    by_em = MultiTaskRegressor(0, RandomEffects(covariance)).fit(X, y)
    assert by_em.n_iter_ != direct.n_iter_
    assert by_em.noise_variance_ == pytest.approx(direct.noise_variance_, rel=0.05)
    np.testing.assert_allclose(by_em.coef_, direct.coef_, atol=0.03)
