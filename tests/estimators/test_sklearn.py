"""The estimators are at home in scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.inspection import permutation_importance
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from manyfit import MultiTaskClassifier, MultiTaskRegressor, datasets, metrics, sharing
from manyfit.model_selection import TaskKFold


@parametrize_with_checks([MultiTaskRegressor(), MultiTaskClassifier()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def table():
    X, y, _ = datasets.make_low_rank_tasks(20, 30, 3, 1, noise=0.2)
    frame = pd.DataFrame(X[:, 1:], columns=["a", "b", "c"])
    frame["noise"] = np.random.default_rng(0).normal(size=len(y))
    return frame.assign(school=[f"s{t:.0f}" for t in X[:, 0]]), y


def regressor(**params):
    options = {"sharing": sharing.TraceNorm(0.02), "shared_alpha": 1.0, "intercept_alpha": 1.0}
    return MultiTaskRegressor("school", **{**options, **params})


def test_pipeline(table):
    X, y = table
    scaler = make_column_transformer((StandardScaler(), ["a", "b"]), remainder="passthrough")
    pipeline = make_pipeline(scaler, regressor()).set_output(transform="pandas")
    with pytest.raises(ValueError, match="did you mean 'remainder__school'"):
        pipeline.fit(X, y)
    pipeline.set_params(multitaskregressor__task="remainder__school").fit(X, y)
    np.testing.assert_allclose(pipeline.predict(X), regressor().fit(X, y).predict(X), atol=1e-3)


def test_grid_search_over_the_sharing(table):
    grid, scorer = {"sharing__alpha": [100.0, 0.02]}, metrics.make_task_scorer("school")
    search = GridSearchCV(regressor(), grid, scoring=scorer, cv=TaskKFold("school")).fit(*table)
    assert search.best_params_ == {"sharing__alpha": 0.02}
    assert -0.3 < search.best_score_ < 0
    assert search.predict(table[0]).shape == (600,)


def test_cross_val_predict(table):
    X, y = table
    assert np.std(cross_val_predict(regressor(), X, y, cv=TaskKFold("school")) - y) < 0.25


def test_permutation_importance(table):
    X, y = table
    result = permutation_importance(regressor().fit(X, y), X, y, random_state=0)
    assert X.columns[result.importances_mean.argmin()] == "noise"
    assert result.importances_mean[-1] > 1


def test_calibration_gives_the_hinge_probabilities(table):
    X, y = table
    model = MultiTaskClassifier(
        "school", sharing.TraceNorm(0.02), loss="hinge", shared_alpha=1.0, intercept_alpha=1.0
    )
    assert not hasattr(model, "predict_proba")
    calibrated = CalibratedClassifierCV(model, cv=TaskKFold("school", 3)).fit(X, y > 0)
    assert np.mean((calibrated.predict_proba(X)[:, 1] - (y > 0)) ** 2) < 0.12
