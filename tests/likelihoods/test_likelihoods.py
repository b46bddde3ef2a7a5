"""Properties of every loss in LOSSES, against finite differences, quadrature and SciPy."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from manyfit._model.likelihoods import LOSSES, ConvexLoss, Likelihood
from manyfit._model.likelihoods.numeric import NumericLikelihood


class WithZeros:
    """A distribution of SciPy's, or else 0."""

    def __init__(self, zeros, rest):
        self.zeros, self.rest = zeros, rest

    def mean(self):
        return (1 - self.zeros) * self.rest.mean()

    def cdf(self, y):
        return self.zeros * (y >= 0) + (1 - self.zeros) * self.rest.cdf(y)

    def pmf(self, y):
        return self.zeros * (y == 0) + (1 - self.zeros) * self.rest.pmf(y)

    def pdf(self, y):
        return np.where(y == 0, self.zeros, (1 - self.zeros) * self.rest.pdf(y))


class GammaSums:
    """Tweedie's distribution by its definition, term by term."""

    def __init__(self, loss, link):
        self.center, p = np.exp(link), loss.power
        self.rate = (self.center / loss.unit) ** (2 - p) / (loss.dispersion * (2 - p))
        self.counts = np.arange(1, 60 + 2 * np.median(self.rate)).reshape(-1, *[1] * link.ndim)
        shape = (2 - p) / (p - 1)
        self.sums = stats.gamma(self.counts * shape, scale=self.center / self.rate / shape)

    def mean(self):
        return self.center

    def cdf(self, y):
        some = (stats.poisson.pmf(self.counts, self.rate) * self.sums.cdf(y)).sum(axis=0)
        return np.exp(-self.rate) * (y >= 0) + some

    def pdf(self, y):
        some = (stats.poisson.pmf(self.counts, self.rate) * self.sums.pdf(y + (y == 0))).sum(axis=0)
        return np.where(y == 0, np.exp(-self.rate), some)


def negative_binomial(loss, f):
    return stats.nbinom(loss.size, 1 / (1 + np.exp(f) / loss.size))


# The distribution of y at a link, from elsewhere. A likelihood with no line here inherits the
# other tests, among them that its density, its quantiles and its mean agree with one another.
SCIPY = {
    "squared": lambda loss, f: stats.norm(f, loss.deviation),
    "student_t": lambda loss, f: stats.t(loss.degrees, f, loss.scale),
    "poisson": lambda loss, f: stats.poisson(np.exp(f)),
    "negative_binomial": negative_binomial,
    "zero_inflated": lambda loss, f: WithZeros(1 - 1 / (1 + loss.odds), negative_binomial(loss, f)),
    "gamma": lambda loss, f: WithZeros(
        loss.zeros, stats.gamma(loss.shape, scale=np.exp(f) / loss.shape)
    ),
    "lognormal": lambda loss, f: WithZeros(
        loss.zeros, stats.lognorm(loss.deviation, scale=np.exp(f))
    ),
    "tweedie": GammaSums,
    "beta": lambda loss, f: stats.beta(*(loss.precision * special.expit(k * f) for k in (1, -1))),
    "binomial": lambda loss, f: stats.binom(loss.trials, special.expit(f)),
}
VARIANTS = [
    replace(LOSSES["gamma"], zeros=0.1),
    replace(LOSSES["lognormal"], zeros=0.1),
    replace(LOSSES["tweedie"], power=1.8, unit=30.0, dispersion=0.3),
    LOSSES["binomial"].of_trials(12.0),
]
GRID = np.linspace(-9, 9, 1501)
MASS = stats.norm.pdf(GRID) / stats.norm.pdf(GRID).sum()
STEP = 1e-5


def moved(loss):
    """Away from parameters of 1, which hide a wrong power."""
    return loss.with_parameters(loss.parameters - 0.4) if isinstance(loss, Likelihood) else loss


def each(kind=object, without=(), among=LOSSES, variants=VARIANTS):
    found = [x for x in [*LOSSES.values(), *variants] if isinstance(x, kind) and x.name in among]
    found = [moved(x) for x in found if not isinstance(x, without)]
    return pytest.mark.parametrize("loss", found, ids=lambda loss: loss.name)


def labels(loss):
    count = loss.mean(np.zeros((1, loss.n_outputs)), np.zeros((1, 1))).shape[-1]
    return np.array([-1.0, 1.0]) if loss.is_margin else np.arange(float(count))


def sample(loss, n_rows=40):
    """Targets of the shape (n_rows, 1), and links."""
    rng = np.random.default_rng(0)
    fitted = rng.normal(0.5, 1.2, (n_rows, getattr(loss, "n_outputs", 1)))
    if isinstance(loss, NumericLikelihood):
        return loss.quantile(rng.normal(size=fitted.shape), fitted, 0 * fitted), fitted
    if isinstance(loss, Likelihood):
        return rng.choice(labels(loss), (n_rows, 1)), fitted
    y = rng.normal(size=(n_rows, 1))
    return np.sign(y) if loss.is_margin else y, fitted


def derivative(function, y, fitted):
    """Of each output in its own link."""
    steps = STEP * np.eye(fitted.shape[1])
    slopes = [(function(y, fitted + s) - function(y, fitted - s)) / (2 * STEP) for s in steps]
    return np.column_stack([slope[:, j % slope.shape[1]] for j, slope in enumerate(slopes)])


def density(loss, y, fitted):
    return np.exp(-loss.value(y, fitted) - loss.normalizer(y))


@each()
def test_the_gradient_is_the_derivative(loss):
    y, fitted = sample(loss)
    assert loss.admits(y).all()
    assert_allclose(loss.gradient(y, fitted), derivative(loss.value, y, fitted), 1e-6, 1e-8)


@each()
@pytest.mark.parametrize("link", [-1e4, -50.0, 50.0, 1e4])
def test_wild_links_stay_finite(loss, link):
    y, fitted = sample(loss)
    assert np.isfinite(loss.value(y, fitted * link) + loss.gradient(y, fitted * link)).all()


@each()
def test_no_empty_or_infinite_target_is_admitted(loss):
    assert not loss.admits(np.array([np.nan, np.inf, -np.inf])).any()


@each(Likelihood)
def test_higher_derivatives(loss):
    y, fitted = sample(loss)
    third = loss.curvature_gradient(y, fitted)
    assert_allclose(loss.curvature(y, fitted), derivative(loss.gradient, y, fitted), 1e-6, 1e-8)
    assert_allclose(third, derivative(loss.curvature, y, fitted), 1e-5, 1e-6)
    information, curvature = loss.information(y, fitted), loss.curvature(y, fitted)
    assert ((information > 0) | ((information == 0) & (loss.gradient(y, fitted) == 0))).all()
    assert loss.is_quadratic == (np.ptp(curvature) == 0)
    assert not loss.is_convex or (curvature >= 0).all()


@each(Likelihood)
def test_parameters_come_back(loss):
    other = loss.parameters + 0.3
    assert_allclose(loss.with_parameters(other).parameters, other)


@each(Likelihood, variants=VARIANTS[:-1])
def test_the_start_is_near_the_best_intercept(loss):
    y, weight = sample(loss, 500)[0], np.linspace(0.5, 2, 500)
    started, intercept = loss.start(y[:, 0], weight, np.zeros(500))
    fitted = np.tile(intercept, (500, 1))
    step = weight @ started.gradient(y, fitted) / (weight @ started.information(y, fitted))
    assert np.abs(step).max() < 0.05 * started.link_scale


@each(ConvexLoss)
def test_the_conjugate_meets_fenchels_equality(loss):
    y, fitted = sample(loss)
    gradient = loss.gradient(y, fitted)
    assert_allclose(loss.value(y, fitted) + loss.conjugate(y, gradient), gradient * fitted, 0, 1e-9)
    assert np.abs(gradient).max() <= loss.largest_gradient


@each(ConvexLoss)
@pytest.mark.parametrize("step", [0.01, 1.0, 300.0])
def test_the_prox_is_a_minimiser(loss, step):
    y, point = sample(loss)
    near = loss.prox(y, point, step) + np.array([0.0, -1e-4, 1e-4])
    assert not np.argmin(step * loss.value(y, near) + (near - point) ** 2 / 2, axis=1).any()


@each(NumericLikelihood)
def test_the_density_the_quantiles_and_the_mean_agree(loss):
    levels, link = (np.arange(1000) + 0.5) / 1000, np.full(1000, 0.7)
    y = loss.quantile(special.ndtri(levels), link, 0 * link)
    assert y.mean() == pytest.approx(loss.mean(link, 0 * link)[0], rel=0.01)
    is_atom, height = loss.below(y) < y, density(loss, y, link)
    assert_allclose((y[:, None] == y).mean(axis=1)[is_atom], height[is_atom], atol=2e-3)
    smooth = y[~is_atom][20:-20]
    mass = np.trapezoid(density(loss, smooth, link[: len(smooth)]), smooth)
    assert mass == pytest.approx(len(smooth) / 1000, abs=0.015)
    means = np.linspace(0.9, 1.1, 21) * y.mean() / getattr(loss, "whole", 1)
    scores = loss.judge.value(y[:, None], np.tile(loss.judge.link_for(means), (1000, 1)))
    assert scores.mean(axis=0).argmin() == 10


@each(NumericLikelihood, variants=VARIANTS[:-1])
def test_a_link_is_found_for_a_mean(loss):
    link, variance = np.array([-4.0, 0.3, 2.0]), np.array([4.0, 0.0, 1.0])
    assert_allclose(loss.link_around(loss.mean(link, variance), variance), link, atol=0.01)


@each(NumericLikelihood)
def test_the_nearest_target_has_a_finite_loss(loss):
    y, link = loss.nearest(np.array([-3.0, 0.0, 1.0, 2.5, 1e6])), np.zeros(5)
    assert np.isfinite(loss.value(y, link) + loss.normalizer(y) + loss.gradient(y, link)).all()


@each(NumericLikelihood, among=SCIPY)
def test_the_density_is_scipys(loss):
    y, fitted = sample(loss)
    known = SCIPY[loss.name](loss, fitted)
    assert_allclose(
        density(loss, y, fitted), (known.pmf if loss.is_discrete else known.pdf)(y), 1e-4
    )


@each(NumericLikelihood, among=SCIPY)
@pytest.mark.parametrize("variance", [0.0, 0.1, 2.0])
def test_the_mean_averages_over_the_link(loss, variance):
    expected = MASS @ SCIPY[loss.name](loss, 0.7 + GRID * variance**0.5).mean()
    assert_allclose(loss.mean(np.array([0.7]), np.array([variance])), expected, 1e-6)


@each(NumericLikelihood, among=set(SCIPY) - {"tweedie"})
@pytest.mark.parametrize("variance", [0.0, 0.1, 2.0])
@pytest.mark.parametrize("link", [-2.0, 1.0, 7.0])
def test_quantiles_and_scores_follow_the_predictive_distribution(loss, variance, link):
    link = min(link, 0.0) if loss.link == "logit" else link  # further out, shares round to 1
    levels = np.array([0.005, 0.05, 0.5, 0.95, 0.995])
    at = np.full(5, link), np.full(5, variance)
    y = loss.quantile(special.ndtri(levels), *at)
    known = SCIPY[loss.name](loss, link + GRID[:, None] * variance**0.5)
    above, below = MASS @ known.cdf(y), MASS @ known.cdf(loss.below(y))
    slack = 0.1 * np.minimum(levels, 1 - levels) ** 1.5 + 2e-4
    assert loss.admits(y).all()
    assert np.all((below - slack <= levels) & (levels <= above + slack))
    scored = special.ndtr(loss.score(y, *at, np.full(5, 0.25)))
    assert np.all(np.abs(scored - (0.75 * above + 0.25 * below)) <= slack)


@pytest.mark.parametrize("power", [1.2, 1.6, 1.65, 1.9])
@pytest.mark.parametrize("link", [-3.0, 0.0, 1.0, 5.0])
def test_tweedies_quantiles_follow_its_series(power, link):
    loss, links = replace(LOSSES["tweedie"], power=power), np.full(7, link)
    levels = np.array([0.005, 0.05, 0.25, 0.5, 0.75, 0.95, 0.995])
    y, known = loss.quantile(special.ndtri(levels), links, 0 * links), GammaSums(loss, links)
    assert_allclose(known.cdf(y), np.maximum(levels, known.cdf(0 * y)), atol=0.015)
    assert_allclose(density(loss, y, links), known.pdf(y), 2e-4)


@each(NumericLikelihood)
def test_scaling_multiplies_the_noises_variance(loss):
    scaled = loss.scaled(np.array([4.0]))
    assert scaled == loss or scaled.noise == pytest.approx(2 * loss.noise)


@each(Likelihood, without=NumericLikelihood)
@pytest.mark.parametrize("variance", [0.0, 0.5, 4.0, 25.0])
def test_probabilities_average_the_density_over_the_link(loss, variance):
    fitted = sample(loss, 4)[1]
    draws = special.ndtri(stats.qmc.Sobol(loss.n_outputs, rng=0).random(2**12))
    links = fitted[:, None] + draws * variance**0.5
    y = np.ones((*links.shape[:2], 1))
    expected = np.hstack([density(loss, label * y, links).mean(axis=1) for label in labels(loss)])
    assert_allclose(expected.sum(axis=1), 1.0)
    assert_allclose(loss.mean(fitted, np.full((4, 1), variance)), expected, atol=0.01)
