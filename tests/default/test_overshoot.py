"""A far feature does not multiply a count's mean past all that was seen."""

import numpy as np

from manyfit import ManyfitRegressor


def test_a_count_that_levels_off_stays_level():
    rng = np.random.default_rng(0)
    x = rng.lognormal(size=(300, 1))
    y = rng.binomial(5, np.minimum(x[:, 0] / 3, 1))
    model = ManyfitRegressor(loss="poisson", typos="keep").fit(x, y)
    assert 4 < model.predict([[1.4 * x.max()]])[0] < 5.5
    assert model.cv_results_["mean_test_loss"][1:].min() < 0.6 * y.std()
    assert np.sort(model.cv_results_["mean_test_loss"])[-2] < 1.1 * y.std()
