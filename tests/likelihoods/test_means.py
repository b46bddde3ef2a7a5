"""Means under a log link add up, for known tasks and for new ones."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import manyfit
from manyfit._model.means import posterior_excess
from manyfit._model.terms.smearing import Smearing

pytestmark = pytest.mark.filterwarnings("ignore:.*not identified")  # the variance is that large

PLAIN = {"shared": "linear", "slopes": ()}


@pytest.mark.parametrize(
    ("count", "expected", "prior"), [(0, 0.1, 7.0), (0, 3.0, 20.0), (2, 0.5, 1.0), (90, 40, 0.5)]
)
def test_the_true_posterior_mean_needs_no_rows(count, expected, prior):
    effect = np.linspace(-40, 10, 50_001)
    mass = np.exp(count * effect - expected * np.exp(effect) - effect**2 / (2 * prior))
    mode = optimize.brentq(lambda b: count - expected * np.exp(b) - b / prior, -40, 10)
    variance = 1 / (expected * np.exp(mode) + 1 / prior)
    excess = posterior_excess(np.array([variance]), np.array([prior]))[0]
    found = np.exp(mode + variance / 2 - excess)
    assert found == pytest.approx(mass @ np.exp(effect) / mass.sum(), rel=0.01)


def rare_events(loss):
    """Most tasks never have any, which no normal law of the effects describes."""
    rng, task = np.random.default_rng(0), np.arange(1200) // 6
    X = pd.DataFrame({"id": task, "x": rng.normal(size=1200)})
    mean = ((rng.random(200) < 0.12) * rng.gamma(2, 3, 200))[task] * np.exp(0.3 * X["x"].to_numpy())
    if loss == "lognormal":  # whose logarithm leans to the left
        return X, (mean + 0.01) * rng.gamma(0.5, 2, 1200)
    counts = rng.poisson(mean)
    return X, rng.gamma(counts, 20.0) if loss == "tweedie" else counts


@pytest.mark.parametrize(
    ("loss", "options"),
    [(loss, PLAIN) for loss in ("poisson", "negative_binomial", "tweedie", "lognormal")]
    + [("negative_binomial", {"cv": 3, "shared": "linear"}), ("lognormal", {"cv": 3})],
)
def test_predictions_and_baselines_add_up(loss, options):
    X, y = rare_events(loss)
    model = manyfit.ManyfitRegressor("id", loss=loss, unseen="ignore", **options).fit(X, y)
    assert model.predict(X).sum() == pytest.approx(y.sum(), rel=0.15)
    assert model.predict(X.assign(id=-1)).sum() == pytest.approx(y.sum(), rel=0.3)
    for name, means in model.held_out_.predictions.items():
        assert means.mean() == pytest.approx(y.mean(), rel=0.35), name


def as_stored_before(model):
    """Older files have the posteriors, and nothing that was learned from the total."""
    fitted = model._predictor.model
    (member,) = fitted.members
    member = replace(member, terms=[t for t in member.terms if not isinstance(t, Smearing)])
    predictor = replace(model._predictor, model=replace(fitted, members=[member]))
    return model._with(_predictor=predictor)


def test_a_stored_model_is_mended_only_if_it_explodes():
    X, y = rare_events("poisson")
    model = manyfit.ManyfitRegressor("id", loss="poisson", unseen="ignore", **PLAIN)
    stored = as_stored_before(model.fit(X, y))
    assert stored.predict(X).sum() == pytest.approx(y.sum(), rel=0.1)
    assert stored.predict(X.assign(id=-1)).sum() == pytest.approx(y.sum(), rel=0.2)

    rng = np.random.default_rng(1)
    model.fit(X, rng.poisson(np.exp(1 + rng.normal(0, 0.5, 200)[X["id"]])))
    stored, (intercept, slope) = as_stored_before(model), model.shared_effects()["estimate"]
    effects, row = (
        model.effects(centered=False),
        pd.DataFrame({"id": range(200), "x": X["x"].mean()}),
    )
    link = intercept + slope * row["x"] + effects["estimate"]
    assert_allclose(stored.predict(row), np.exp(link + effects["se"] ** 2 / 2))
