"""What every loss of the regressor must do in a fitted model. A new one inherits these tests."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import manyfit
from manyfit._model.likelihoods import LOSSES, NUMBER_LOSSES

PAST = np.arange(10 * 16) % 16 < 12  # of the rows that are fitted
MODELS = {
    "plain": {"shared": "linear", "slopes": ()},
    "blend": {"time": "t", "cv": [(np.flatnonzero(PAST), np.flatnonzero(~PAST))]},
}
# The tests of the default and of forecasts blend these, on targets that they draw themselves.
BLENDED = ("squared", "student_t", "poisson", "negative_binomial", "gamma", "lognormal")
CASES = [
    (loss, kind)
    for loss in NUMBER_LOSSES
    for kind in MODELS
    if kind == "plain" or loss not in BLENDED
]


def table(name):
    """Drawn from the loss itself. Returns X, y, the true means, and further draws of y."""
    rng, loss = np.random.default_rng(1), LOSSES[name]
    task, period = np.divmod(np.arange(12 * 20), 20)
    X = pd.DataFrame({"shop": task, "t": period, "x": rng.normal(size=len(task))})
    link = (loss.link == "log") + 0.7 * rng.normal(size=12)[task] + 0.5 * X["x"].to_numpy()
    if name == "binomial":
        X["n"] = rng.integers(1, 30, len(X))
        loss = loss.of_trials(X["n"].to_numpy())
    loss = loss.scaled(0.5)
    draws = loss.quantile(rng.normal(size=(20, len(X))), np.tile(link, (20, 1)), 0 * link)
    return X, draws[0], loss.mean(link, 0 * link), draws[1:]


@pytest.mark.parametrize(("loss", "kind"), CASES)
def test_it_predicts_covers_learns_and_is_stored(loss, kind, tmp_path):
    X, y, mean, draws = table(loss)
    old, early = X["shop"] < 10, X["t"] < 16
    options = MODELS[kind] | ({"trials": "n"} if "n" in X else {})
    model = manyfit.ManyfitRegressor("shop", loss=loss, unseen="ignore", **options)
    model.fit(X[old & early], y[old & early])
    assert model.loss_ == loss
    later = model.update(X[~old & early], y[~old & early])
    assert np.mean((later.predict(X[~early]) - mean[~early]) ** 2) < 0.3 * mean.var()
    assert later.predict(X[~early]).sum() == pytest.approx(
        mean[~early].sum(), abs=0.2 * abs(y[~early]).sum()
    )

    low, high = later.predict_interval(X[~early]).T
    assert np.mean((low <= draws[:, ~early]) & (draws[:, ~early] <= high)) > 0.75
    assert np.median(high - low) < 4 * y.std()
    assert (low >= LOSSES[loss].support[0]).all()
    assert (high <= LOSSES[loss].support[1] * X[~early].get("n", 1)).all()

    later.save(tmp_path / "model.manyfit")
    loaded, few = manyfit.load(tmp_path / "model.manyfit"), X[::120]
    assert_allclose(loaded.predict(few), later.predict(few))
    assert_allclose(loaded.predict_interval(few), later.predict_interval(few))
    assert np.isfinite(loaded.explain(few).to_numpy()).all()
    assert np.isfinite(loaded.sample(few, 5, 0)).all()
