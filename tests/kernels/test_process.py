"""The default's Gaussian process, against closed forms and scikit-learn."""

import numpy as np
import pytest
from scipy import sparse, stats
from scipy.optimize import approx_fprime
from sklearn.gaussian_process import kernels
from sklearn.linear_model import LogisticRegression

from manyfit._methods.kernels import covariance, evidence
from manyfit._methods.kernels.covariance import Basis, ByTask, Covariance, Shared, find_mode
from manyfit._model.likelihoods import Logistic, Squared
from manyfit._model.similarity import Dot, Matern, Tanimoto
from manyfit._model.terms.base import Inputs
from manyfit._model.terms.learning import News

MATERN = Matern(np.arange(2), np.ones(2), np.zeros((2, 1)), np.zeros((2, 1)))


def inputs_of(X, task):
    block = X if sparse.issparse(X) else None
    dense = X if block is None else np.empty((len(task), 0))
    return Inputs(dense, dense, task[:, None], np.zeros(len(task)), sparse=block)


def test_the_evidence_is_a_normal_density_and_has_its_gradients():
    rng = np.random.default_rng(0)
    X, ranks, z = rng.normal(size=(3, 12, 2))
    same = np.equal.outer(*[np.arange(12) % 3] * 2)
    masks = np.array([np.ones((12, 12)), same])
    piece = evidence.Piece(z, np.ones(12), (X @ X.T)[None], masks, X, ranks)

    def loss(x):
        return evidence._loss(piece, np.exp(x[:4]), np.exp(x[4:6]), x[6:])

    x = np.array([-1, 0, -0.5, -2, 0.2, -0.3, 0.25, 0.5])
    alike = kernels.Matern(5**0.5 / np.exp(x[4:6]), nu=2.5)(X + x[6:] * (ranks - X))
    whole = np.tensordot(np.exp(x[:4]), [X @ X.T, alike, alike * same, np.eye(12)], 1)
    density = stats.multivariate_normal(cov=whole).logpdf(z.T).sum()
    value, in_variances, in_shape = loss(x)
    assert value == pytest.approx(-density - 12 * np.log(2 * np.pi))
    expected = approx_fprime(x, lambda x: loss(x)[0], 1e-6)
    np.testing.assert_allclose(np.append(in_variances, in_shape), expected, atol=1e-3)


@pytest.mark.parametrize("similarity", [MATERN, Dot(0, 4), Tanimoto(0, 4)])
def test_terms_predict_the_posterior_mean_for_small_and_large_tasks(similarity, monkeypatch):
    monkeypatch.setattr(covariance, "CLOSE", 1e-8)
    monkeypatch.setattr(covariance, "TASK_LANDMARKS", 120)
    rng = np.random.default_rng(0)
    task, y = rng.choice(8, 300, p=[0.65] + [0.05] * 7), rng.normal(size=300)
    X = sparse.csr_array(1.0 * (rng.random((300, 4)) < 0.5))
    X = 1.0 * rng.integers(3, size=(300, 2)) if similarity is MATERN else X
    rows, train = inputs_of(X, task), np.arange(300) % 4 > 0
    parts = [
        Shared(Basis.of(similarity, X, 300, 1e-10), X, 2.0),
        ByTask(similarity, X, task, 0.5, 1e-10),
    ]
    zeros = np.zeros((300, 1))
    mode = find_mode(
        Covariance(parts, 300), 1.0, Squared(0.5), y, 1.0 * train[:, None], zeros, zeros[:, None]
    )
    prior = similarity.between(X, X) * (2.0 + 0.5 * (task[:, None] == task))
    expected = prior[:, train] @ np.linalg.solve(prior[train][:, train] + np.eye(225) / 4, y[train])
    terms = [part.term(mode.duals[:, 0], mode.precision[:, 0, 0], 1.0) for part in parts]
    np.testing.assert_allclose(mode.links[:, 0, 0], expected, atol=1e-5)
    np.testing.assert_allclose(sum(term.predict(rows) for term in terms)[:, 0], expected, atol=1e-5)


def test_an_inner_product_gives_logistic_regression(monkeypatch):
    monkeypatch.setattr(covariance, "CLOSE", 1e-6)
    monkeypatch.setattr(covariance, "SETTLED", 1e-5)
    rng = np.random.default_rng(0)
    X = sparse.random_array((80, 200), density=0.1, rng=rng, format="csr")
    y, zeros = rng.choice([-1.0, 1.0], 80), np.zeros((80, 1))
    parts = [Shared(Basis.of(Dot(0, 200), X, 0, 0.0), X, 3.0)]
    mode = find_mode(Covariance(parts, 80), 1.0, Logistic(), y, zeros + 1, zeros, zeros[:, None])
    peer = LogisticRegression(C=3.0, fit_intercept=False, tol=1e-8).fit(X, y)
    np.testing.assert_allclose(mode.links[:, 0, 0], peer.decision_function(X), atol=1e-3)


def test_curves_that_learn_in_two_steps_reach_the_posterior_of_all_rows():
    rng = np.random.default_rng(0)
    X, y, task = rng.normal(size=(60, 2)), rng.normal(size=(60, 1)), np.arange(60) % 3
    rows, precision = inputs_of(X, task), np.full((30, 1), 4.0)
    term = ByTask(MATERN, X[:1], task[:1], 2.0, 0.0).term(np.zeros((1, 1)), np.zeros(1), 1.0)
    np.testing.assert_allclose(term.variance(rows), 2.0)
    for some in slice(30), slice(30, None):
        learner = term.learner(News(rows.take(some), y[some], np.ones(30), {0: np.ones(3, bool)}))
        learner.read(y[some], precision)
        term = learner.result()
    prior = 2.0 * kernels.Matern(5**0.5, nu=2.5)(X) * (task[:, None] == task)
    np.testing.assert_allclose(
        term.predict(rows), prior @ np.linalg.solve(prior + np.eye(60) / 4, y)
    )
    assert (term.variance(rows) < 0.25).all()
