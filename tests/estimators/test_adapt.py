"""New tasks, and prediction intervals."""

import numpy as np
import pandas as pd
import pytest
from oracle import estimator_for, small_tasks
from scipy import sparse

from manyfit import MultiTaskClassifier, MultiTaskRegressor, datasets, sharing

FIXED = {"shared_alpha": 0.1, "intercept_alpha": 0.3, "tol": 1e-9}
CONVEX = [
    sharing.TraceNorm(0.1),
    sharing.TraceNorm(radius=0.5),
    sharing.JointSparse(0.1),
    sharing.Mean(0.5),
    sharing.Independent(0.5),
    sharing.Independent(radius=0.5),
    sharing.Pooled(),
    sharing.Graph([(0, 1), (1, 5), (4, 5, 2.0)], 1.0, 0.1),
]
LIKELIHOOD = [
    sharing.TraceNorm(0.1, refit=True),
    sharing.RandomEffects(),
    sharing.RandomEffects("full", shrinkage=1),
]
CASES = [(kind, loss) for kind in CONVEX for loss in ("squared", "logistic", "huber")]
CASES += [(kind, loss) for kind in LIKELIHOOD for loss in ("squared", "logistic")]


@pytest.mark.parametrize("task_weight", ["size", "equal"])
@pytest.mark.parametrize(("kind", "loss"), CASES, ids=lambda x: str(x)[:24])
def test_a_task_adapted_on_its_own_rows_gets_its_weights_back(kind, loss, task_weight):
    """At the joint optimum each task is optimal with all else fixed."""
    X, y = small_tasks(loss)
    model = estimator_for(loss, sharing=kind, task_weight=task_weight, **FIXED).fit(X, y)
    own = X[:, 0] == 5
    adapted = model.adapt(X[own], y[own])
    np.testing.assert_allclose(adapted.coef_[5], model.coef_[5], atol=2e-3)
    np.testing.assert_allclose(adapted.intercept_[5], model.intercept_[5], atol=2e-3)


@pytest.mark.parametrize("kind", ["auto", *CONVEX, *LIKELIHOOD], ids=lambda x: str(x)[:24])
@pytest.mark.parametrize("n_classes", [0, 3])
def test_other_tasks_keep_their_weights_bit_for_bit(kind, n_classes):
    X, y = small_tasks(sizes=[15] * 6)
    y = np.digitize(y, np.quantile(y, [1 / 3, 2 / 3])) if n_classes else y
    cls = MultiTaskClassifier if n_classes else MultiTaskRegressor
    model = cls(0, kind, **FIXED | {"tol": 1e-4}).fit(X, y)
    coef, intercept = model.coef_.copy(), model.intercept_.copy()
    new = np.c_[np.where(X[:, 0] < 3, -1, 9), X[:, 1:]]
    adapted = model.adapt(new, y)
    assert adapted.tasks_.tolist() == [-1, 0, 1, 2, 3, 4, 5, 9]
    np.testing.assert_array_equal(adapted.coef_[1:-1], coef)
    np.testing.assert_array_equal(adapted.intercept_[1:-1], intercept)
    np.testing.assert_array_equal(model.coef_, coef)
    assert adapted.score(new, y) >= model.set_params(unseen="ignore").score(new, y) - 0.05


def test_new_columns_of_a_wide_y():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 3))
    Y = pd.DataFrame(
        X @ rng.normal(size=(3, 5)) + 0.1 * rng.normal(size=(40, 5)), columns=list("zyxwv")
    )
    model = MultiTaskRegressor(sharing=sharing.RandomEffects()).fit(X, Y[list("zyxw")])
    adapted = model.adapt(X, Y[["v"]])
    assert adapted.tasks_.tolist() == list("zyxwv")
    assert adapted.score(X, Y) > 0.9
    assert adapted.predict_interval(X).shape == (40, 5, 2)


def covered(model, X, y, coverage=0.9):
    low, high = model.predict_interval(X, coverage).T
    return np.mean((low <= y) & (y <= high))


@pytest.fixture(scope="module")
def ragged():
    """Tasks 0-99 train on 3 rows, 100-199 on 30, and 200-299 on none."""
    X, y, _ = datasets.make_low_rank_tasks(300, 60, 5, 5)
    train = np.arange(len(y)) % 60 < np.array([3, 30, 0])[X[:, 0].astype(int) // 100]
    return X[train], y[train], X[~train], y[~train]


@pytest.mark.parametrize(
    "kind",
    [
        "auto",
        sharing.RandomEffects(),
        sharing.TraceNorm(),
        sharing.Mean(1.0),
        sharing.JointSparse(0.05),
    ],
    ids=str,
)
def test_intervals_cover_small_large_and_unseen_tasks(ragged, kind):
    X, y, X_test, y_test = ragged
    model = MultiTaskRegressor(
        0, kind, shared_alpha=1.0, intercept_alpha=10.0, unseen="ignore"
    ).fit(X, y)
    for group in range(3):
        rows = X_test[:, 0] // 100 == group
        assert 0.86 < covered(model, X_test[rows], y_test[rows]) < 0.94
    assert 0.46 < covered(model, X_test, y_test, 0.5) < 0.54
    widths = np.ptp(
        model.predict_interval([[task, 1, 1, 1, 1, 1] for task in (100, 0, 200)]), axis=1
    )
    assert widths[0] < widths[1] < widths[2]


@pytest.mark.parametrize("kind", [sharing.Mean(), sharing.RandomEffects()], ids=str)
def test_each_column_of_a_wide_y_has_its_own_width(kind):
    rng, units = np.random.default_rng(0), np.array([0.3, 1.0, 30.0, 5.0])
    X = rng.normal(size=(1300, 3))
    Y = (X @ rng.normal(size=(3, 4)) + rng.normal(size=(1300, 4))) * units
    known = np.where(rng.random((300, 4)) < 0.3, np.nan, Y[:300])
    model = MultiTaskRegressor(sharing=kind).fit(X[:300], known[:, :3])
    model = model.adapt(X[:300], np.where(np.arange(4) < 3, np.nan, known))
    low, high = np.moveaxis(model.predict_interval(X[300:]), -1, 0)
    np.testing.assert_allclose(((low < Y[300:]) & (Y[300:] < high)).mean(axis=0), 0.9, atol=0.05)


def test_adapting_narrows_the_interval(ragged):
    X, y, X_test, y_test = ragged
    model = MultiTaskRegressor(0, sharing.RandomEffects(), unseen="ignore").fit(
        sparse.csr_array(X), y
    )
    new = X_test[:, 0] == 200
    before, after = (
        model.predict_interval(X_test),
        model.adapt(X_test[new], y_test[new]).predict_interval(X_test),
    )
    assert (np.ptp(after[new], axis=1) < np.ptp(before[new], axis=1)).all()
    np.testing.assert_allclose(model.predict_interval(sparse.csr_array(X_test)), before)
    with pytest.raises(ValueError, match="coverage=90"):
        model.predict_interval(X, 90)
