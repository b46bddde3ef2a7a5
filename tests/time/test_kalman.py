"""Both Kalman passes against a dense Gaussian process whose kernel is written out here."""

import numpy as np
import pytest

from manyfit._methods.time.bank import LONG, Bank, Clock
from manyfit._methods.time.kalman import Series, smooth
from manyfit._model.terms.states import Sweep

GAP, SPAN, FREQUENCY = 1.0, 30.0, 1 / 7
BANK = Bank.build(Clock(0.0, 1.0, GAP, SPAN), np.array([FREQUENCY]), np.array([1]))
COUNTS = np.array([25, 1, 12])
STARTS = np.append(0, COUNTS.cumsum())


def kernels(time, feature):
    """One for each component of the bank."""
    lag, slow = np.abs(time[:, None] - time), 1 / (LONG * SPAN)
    rates = [BANK.states.rates[BANK.component == k] for k in range(len(BANK.names))]

    def trend(fast):
        return (fast * np.exp(-slow * lag) - slow * np.exp(-fast * lag)) / (fast - slow)

    def kernel(name, rate):
        if name in ("turn", "trend"):
            return trend(rate[1])
        shapes = {
            "line": np.outer(time, time) / SPAN**2,
            "season": np.cos(2 * np.pi * FREQUENCY * lag),
            "slope": np.outer(feature, feature),
        }
        return shapes.get(name, 1.0) * np.exp(-rate[0] * lag)

    return np.array(list(map(kernel, BANK.names, rates)))


@pytest.fixture(scope="module")
def rows():
    """Uneven steps, gaps and repeated moments."""
    rng, n = np.random.default_rng(0), COUNTS.sum()
    time = np.concatenate([rng.choice([0, 0.3, 1, 1, 4], count).cumsum() - 30 for count in COUNTS])
    variances = rng.lognormal(size=(len(COUNTS), len(BANK.names)))
    return time, rng.normal(size=n), variances, rng.uniform(0.1, 1, n), rng.normal(size=n)


def test_the_compiled_pass_gives_the_posterior_the_likelihood_and_its_gradient(rows):
    time, feature, variances, noise, y = rows
    series = Series(STARTS, time, BANK.states.loadings(time, feature[:, None]))
    found, deviance = (
        smooth(BANK.states, series, variances[:, BANK.component], noise, y[:, None]),
        0,
    )
    for level, own in enumerate(map(slice, STARTS, STARTS[1:])):
        parts = variances[level, :, None, None] * kernels(time[own], feature[own])
        inverse = np.linalg.inv(parts.sum(axis=0) + np.diag(noise[own]))
        solved = inverse @ y[own]
        deviance += y[own] @ solved - np.linalg.slogdet(inverse)[1]
        np.testing.assert_allclose(found.signal[own, 0], parts.sum(axis=0) @ solved, atol=1e-9)
        np.testing.assert_allclose(found.diagonal[own], inverse.diagonal())
        gradient = np.bincount(BANK.component, (found.seen - found.expected)[level])
        wanted = parts @ solved @ solved - (parts * inverse).sum(axis=(1, 2))
        np.testing.assert_allclose(gradient, wanted, atol=1e-8)
    assert found.deviance == pytest.approx(deviance)


def test_the_numpy_pass_predicts_unread_rows_from_both_sides(rows):
    time, feature, variances, noise, y = rows
    is_read = np.arange(len(y)) % 3 > 0
    loadings = BANK.states.loadings(time, feature[:, None])
    mean, variance = Sweep.forward(
        BANK.states, variances[:, BANK.component], COUNTS, time, loadings, y, is_read / noise
    ).backward()
    for level, own in enumerate(map(slice, STARTS, STARTS[1:])):
        K, read = np.tensordot(variances[level], kernels(time[own], feature[own]), 1), is_read[own]
        gain = K[:, read] @ np.linalg.inv(K[np.ix_(read, read)] + np.diag(noise[own][read]))
        np.testing.assert_allclose(mean[own], gain @ y[own][read], atol=1e-9)
        np.testing.assert_allclose(variance[own], (K - gain @ K[read]).diagonal())
