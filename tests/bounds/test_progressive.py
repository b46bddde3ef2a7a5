"""The log bound and fit_certified, against risks that are known exactly."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import manyfit
from manyfit import MultiTaskClassifier, MultiTaskRegressor, sharing
from manyfit._loading import open_predictor
from manyfit.bounds import certify, fit_certified, held_out_bound

FIXED = {"sharing": sharing.Mean(alpha=0.01), "shared_alpha": 0.01, "intercept_alpha": 0.1}
PLAIN = {"shared": "linear", "slopes": [1], "cv": 2}
SIZES = np.array([23, 60, 151, 400])
# Each task has eight equally likely inputs, so a risk is a sum over these cells.
CELLS = np.argwhere(np.ones((4, 8))).astype(float)
CHANCE = np.where((CELLS[:, 1] > 3.5) == (CELLS[:, 0] > 0), 0.9, 0.15)


def draw(seed, sizes=SIZES):
    rng = np.random.default_rng(seed)
    cell = 8 * np.arange(4).repeat(sizes) + rng.integers(8, size=sum(sizes))
    return CELLS[cell], (rng.random(len(cell)) < CHANCE[cell]).astype(int)


def squared_risk(model):
    return np.mean((model.predict(CELLS) - CHANCE) ** 2 + CHANCE * (1 - CHANCE))


def error_risk(model):
    """The draws of a cell's copies are spread evenly."""
    ones = model.predict(CELLS.repeat(200, axis=0)).reshape(32, -1).mean(axis=1)
    return np.mean(ones * (1 - CHANCE) + (1 - ones) * CHANCE)


def test_the_log_bound_by_hand():
    """With no loss, the best stake is the largest. The largest weight is 1 / (2 * 10)."""
    bound = held_out_bound(np.zeros(50), np.arange(50) < 10, method="log")
    assert bound.value == pytest.approx(np.log(8 / 0.05) / 0.99 / 20)
    stakes = np.array([0.99, 0.9, 0.7, 0.5, 0.35, 0.2, 0.1, 0.05])
    expected = np.min((np.log(160) - 30 * np.log(1 - stakes)) / (100 * stakes))
    assert held_out_bound(np.arange(100) < 30, method="log").value == pytest.approx(expected)


def test_the_log_bound_wins_where_tasks_are_uneven_and_losses_small():
    rng = np.random.default_rng(0)
    task = np.arange(139).repeat(rng.integers(5, 60, 139))
    losses = (0.14 * rng.normal(size=len(task))) ** 2
    best = held_out_bound(losses, task)
    assert best.details["method"] == "log"
    assert best.value < 0.85 * held_out_bound(losses, task, method="kl").value


@pytest.mark.parametrize("delta", [0.05, 0.5])
def test_the_log_bound_covers(delta):
    rng, task = np.random.default_rng(0), np.arange(4).repeat(SIZES)
    means = np.array([0.02, 0.3, 0.1, 0.01])
    samples = rng.random((400, len(task))) < means[task]
    bounds = [held_out_bound(x, task, delta=delta, method="log").value for x in samples]
    assert np.mean(np.less(bounds, means.mean())) <= delta


@pytest.mark.parametrize(
    ("estimator", "risk", "y_range", "trials"),
    [
        (MultiTaskRegressor(0, **FIXED), squared_risk, (0, 1), 10),
        (MultiTaskClassifier(0, **FIXED), error_risk, None, 8),
        (manyfit.ManyfitRegressor(0, loss="squared", **PLAIN), squared_risk, (0, 1), 6),
        (DecisionTreeRegressor(), squared_risk, (0, 1), 25),
        (DecisionTreeClassifier(), error_risk, None, 25),
    ],
    ids=["regressor", "classifier", "mixed model", "regression tree", "classification tree"],
)
def test_the_returned_model_is_covered_and_closely(estimator, risk, y_range, trials):
    sizes = SIZES if hasattr(estimator, "task") else [100] * 4
    slack, bias = [], []
    for seed in range(trials):
        model, certificate = fit_certified(estimator, *draw(seed, sizes), 0.2, y_range)
        slack.append(certificate.bound - risk(model))
        bias.append(certificate.empirical - risk(model))
    assert np.mean(np.less(slack, 0)) <= 0.2
    assert np.mean(slack) < 0.18
    # The scores estimate a drawn fit's risk without bias, and a mean of fits has less.
    assert -0.025 < np.mean(bias) < 0.035


def test_memorised_coin_flips_are_not_certified():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(500, 3)), rng.random(500) < 0.5
    model, certificate = fit_certified(DecisionTreeClassifier(), X, y)
    assert model.score(X, y) > 0.65
    assert certificate.bound > 0.5
    assert certificate.vacuous


def test_a_task_mixes_the_clipped_fits_as_its_rows_were_scored():
    X, y = draw(0, [1, 2, 7, 400])
    model, certificate = fit_certified(MultiTaskRegressor(0, **FIXED), X, y, y_range=(0, 1))
    expected = [[0, 0, 0, 1], [0, 0, 0, 1], [0.2, 0.2, 0.2, 0.4], [0.25] * 4]
    np.testing.assert_allclose(model.shares_, expected)
    far = np.array([[2, 3.0], [2, 50]])
    each = np.array([fit.predict(far).clip(0, 1) for fit in model.estimators_])
    np.testing.assert_allclose(model.predict(far), expected[2] @ each)
    assert (certificate.n_tasks, certificate.n_rows, certificate.held_out) == (3, 326, False)
    assert "says nothing of the model's 1 task(s)" in str(certificate)
    with pytest.warns(manyfit.UnseenWarning):
        assert model.predict([[9, 4]]) == model.estimators_[-1].predict([[9, 4]])


@pytest.mark.parametrize("classify", [False, True])
def test_the_model_saves_and_can_be_certified_again(classify, tmp_path):
    (X, y), (X_new, y_new) = draw(0), draw(1)
    X, X_new = (pd.DataFrame(x, columns=["site", "dose"]) for x in (X, X_new))
    estimator = (MultiTaskClassifier if classify else MultiTaskRegressor)("site", **FIXED)
    search = GridSearchCV(estimator, {"shared_alpha": [0.01]}, cv=KFold(2, shuffle=True))
    y_range = None if classify else (0, 1)
    model, certificate = fit_certified(search, X, y, y_range=y_range)
    assert certificate.n_tasks == 4
    model.save(tmp_path / "model")
    loaded = manyfit.load(tmp_path / "model")
    for same in (loaded, open_predictor(tmp_path / "model")):
        np.testing.assert_array_equal(same.predict(X_new[["dose", "site"]]), model.predict(X_new))
    assert certify(loaded, X_new, y_new, y_range=y_range).empirical < certificate.bound
    with pytest.raises(ValueError, match="include training rows"):
        certify(loaded, X, y, y_range=y_range)
    with pytest.raises(ValueError, match="fit_certified"):
        model.fit(X, y)


def test_probabilities_go_with_the_drawn_class_even_if_a_fit_lacks_one():
    X, y = draw(0)
    y = np.array(["b", "c"])[y]
    y[[100, 301]] = "a"
    model, _ = fit_certified(MultiTaskClassifier(0, **FIXED), X, y)
    assert [len(fit.classes_) for fit in model.estimators_][::3] == [2, 3]
    np.testing.assert_array_equal(
        model.classes_[model.predict_proba(X).argmax(1)], model.predict(X)
    )


def test_every_form_of_table_gives_the_same_certificate():
    X, y = draw(0)
    columns = {"site": X[:, 0], "dose": X[:, 1]}
    forms = [X, sparse.coo_array(X), columns, pd.DataFrame(columns).to_dict("records")]
    estimator = MultiTaskRegressor(0, **FIXED)
    bounds = [fit_certified(estimator, x, list(y), y_range=(0, 1))[1].bound for x in forms]
    np.testing.assert_allclose(bounds, bounds[0], 1e-5)


def test_a_pipeline_is_fitted_inside_the_chunks():
    X, y = draw(0)
    X = pd.DataFrame(X, columns=["site", "dose"])
    scale = make_column_transformer((StandardScaler(), ["dose"]), remainder="passthrough")
    last = MultiTaskRegressor("remainder__site", **FIXED)
    pipeline = make_pipeline(scale.set_output(transform="pandas"), last)
    piped = fit_certified(pipeline, X, y, y_range=(0, 1))
    plain = fit_certified(MultiTaskRegressor("site", **FIXED), X, y, y_range=(0, 1))
    assert piped[1].bound == pytest.approx(plain[1].bound)
    np.testing.assert_allclose(piped[0].predict(X), plain[0].predict(X), atol=1e-6)


def test_a_wide_y_counts_each_row_once():
    X, y = draw(0)
    one, three = (
        fit_certified(MultiTaskClassifier(**FIXED), X, np.tile(y, (k, 1)).T) for k in (1, 3)
    )
    assert three[1].bound == pytest.approx(one[1].bound)
    np.testing.assert_array_equal(three[0].predict(X), one[0].predict(X).repeat(3, axis=1))


def test_completion_is_a_mean_over_cells():
    cells = np.argwhere(np.ones((30, 20)))
    values = cells.prod(axis=1) / 600
    estimator = manyfit.MatrixCompletion(alpha=0.001)
    model, certificate = fit_certified(estimator, cells, values, y_range=(0, 1))
    assert np.mean((model.predict(cells) - values) ** 2) < certificate.bound < values.var()
    assert "over cells" in str(certificate)


def test_refusals_give_the_reason():
    (X, y), regressor = draw(0), MultiTaskRegressor(0, **FIXED)
    holed = np.where(X == 7, np.nan, X)
    for reason, call in {
        "without y_range": lambda: fit_certified(regressor, X, y),
        "outside y_range": lambda: fit_certified(regressor, X, y, y_range=(0, 0.5)),
        "delta=2": lambda: fit_certified(regressor, X, y, 2),
        "has one row": lambda: fit_certified(regressor, CELLS[::8], y[:4], y_range=(0, 1)),
        "A fit on 128 of the rows": lambda: fit_certified(regressor, holed, y, y_range=(0, 1)),
    }.items():
        with pytest.raises(ValueError, match=reason):
            call()


def test_a_model_of_time_is_told_that_forecasts_are_not_covered(tmp_path):
    X, y = draw(0, [40] * 4)
    X = pd.DataFrame(X, columns=["site", "dose"]).assign(week=np.arange(160) % 40)
    estimator = manyfit.ManyfitClassifier("site", time="week", shared="linear", slopes=(), cv=2)
    model, certificate = fit_certified(estimator, X, y)
    model.save(tmp_path / "model")
    later = certify(manyfit.load(tmp_path / "model"), X.assign(week=X.week + 40), y)
    for text in map(str, (certificate, later)):
        assert "ordered by 'week', so they are not exchangeable" in text
