"""What makes a large trace-norm fit quick must leave its optimum and its proof alone."""

import numpy as np
import pytest
from oracle import estimator_for

from manyfit import datasets, sharing
from manyfit._methods.convex import elimination, levelling, plain_steps

BARE = {"fit_shared": False, "fit_intercept": False}
FULL = {"shared_alpha": 0.1, "intercept_alpha": 0.3, "task_weight": "equal"}


def fitted(loss, options, tol):
    X, y, _ = datasets.make_low_rank_tasks(60, 20, 8, 2)
    kept = np.arange(len(y)) % 20 < 14 + X[:, 0] % 7
    model = estimator_for(loss, task=0, sharing=sharing.TraceNorm(0.08), tol=tol, **options)
    return model.fit(X[kept], y[kept] > 0 if loss == "logistic" else y[kept])


@pytest.mark.parametrize("options", [BARE, FULL], ids=["bare", "full"])
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_levelled_slopes_prove_a_true_gap_sooner(loss, options, monkeypatch):
    optimum, plain = fitted(loss, options, 1e-11).objective_, fitted(loss, options, 1e-7)
    monkeypatch.setattr(levelling, "LEAST_CELLS", 0)
    model = fitted(loss, options, 1e-7)
    assert model.objective_ * (1 - model.gap_) <= optimum <= model.objective_ * (1 + 1e-11)
    assert model.gap_ <= 1e-7 and model.n_iter_ < plain.n_iter_


@pytest.mark.parametrize("options", [BARE, FULL], ids=["bare", "full"])
def test_plain_steps_start_near_the_optimum(options, monkeypatch):
    expected, evaluate, values = fitted("squared", options, 1e-8), elimination._evaluate, []

    def watched(*arguments):
        values.append(evaluate(*arguments))
        return values[-1]

    monkeypatch.setattr(plain_steps, "LEAST_CELLS", 0)
    monkeypatch.setattr(elimination, "_evaluate", watched)
    np.testing.assert_allclose(fitted("squared", options, 1e-8).coef_, expected.coef_, atol=1e-4)
    assert values[0].value == pytest.approx(expected.objective_, rel=1e-3)
