"""The estimators that take roles are at home in scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from manyfit import ManyfitClassifier, ManyfitRegressor, datasets, metrics
from manyfit.model_selection import TaskKFold

PLAIN = {"shared": "linear", "slopes": ()}


@pytest.mark.filterwarnings("ignore:.*not identified")  # some of its tables have too few rows
@parametrize_with_checks(
    [ManyfitRegressor(**PLAIN), ManyfitClassifier(loss="ordinal", **PLAIN)],
    expected_failed_checks=lambda _: {"check_classifiers_classes": "its words have no order"},
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def table():
    X, y, _ = datasets.make_low_rank_tasks(15, 20, 2, 1, noise=0.2)
    frame = pd.DataFrame(X[:, 1:], columns=["a", "b"])
    return frame.assign(school=[f"s{t:.0f}" for t in X[:, 0]]), y


def test_a_pipeline_that_scales_changes_nothing(table):
    X, y = table
    scaler = make_column_transformer(
        (StandardScaler(), ["a", "b"]), remainder="passthrough", verbose_feature_names_out=False
    )
    model = ManyfitRegressor("school", shared="linear", slopes=["a", "b"])
    pipeline = make_pipeline(scaler, model).set_output(transform="pandas")
    assert_allclose(pipeline.fit(X, y).predict(X), model.fit(X, y).predict(X), atol=1e-3)


def test_a_search_over_the_slopes(table):
    search = GridSearchCV(
        ManyfitRegressor("school", **PLAIN), {"slopes": [(), ["a", "b"]]},
        scoring=metrics.make_task_scorer("school"), cv=TaskKFold("school", 2),
    ).fit(*table)  # fmt: skip
    assert search.best_params_ == {"slopes": ["a", "b"]}
    assert -0.3 < search.best_score_ < 0


def test_held_out_probabilities(table):
    X, y = table
    model, cv = ManyfitClassifier("school", cv=2), TaskKFold("school", 2)
    chance = cross_val_predict(model, X, y > 0, cv=cv, method="predict_proba")[:, 1]
    assert np.mean((chance - (y > 0)) ** 2) < 0.18


def test_weights_are_routed_through_a_pipeline(table):
    X, y = table
    weight, model = np.arange(len(y)) % 3, ManyfitRegressor("school", **PLAIN)
    expected = model.fit(X, y, weight).predict(X)
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(model.set_fit_request(sample_weight=True))
        assert_allclose(pipeline.fit(X, y, sample_weight=weight).predict(X), expected)
