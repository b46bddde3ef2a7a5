"""What fit, update and predict do about typos, large amounts and real changes."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import root_mean_squared_error as rmse

from manyfit import ManyfitRegressor, MultiTaskRegressor, TypoWarning, load, sharing

rng = np.random.default_rng(0)
TASK, PERIOD = np.divmod(np.arange(12 * 48), 48)
X = pd.DataFrame({"id": TASK, "x": rng.normal(size=len(TASK))})
MEAN = 50 + rng.normal(size=12)[TASK] + X["x"].to_numpy()
Y = MEAN + rng.normal(0, 0.5, len(TASK))
IS_ODD = rng.permutation(len(TASK)) < 12
MODELS = {
    "default": lambda **more: ManyfitRegressor("id", shared="linear", cv=2, **more),
    "plain": lambda **more: ManyfitRegressor("id", shared="linear", slopes=(), cv=2, **more),
    "multitask": lambda **more: MultiTaskRegressor("id", sharing.Mean(), cv=2, **more),
}


@pytest.mark.parametrize("name", MODELS)
def test_slips_are_set_aside_unless_typos_are_kept(name):
    slipped = np.where(IS_ODD, 100 * Y, Y)
    with pytest.warns(TypoWarning, match="and 9 more.*leaves such a row out.*typos='keep'"):
        model = MODELS[name]().fit(X, slipped)
    assert rmse(MEAN, model.predict(X)) < 0.15
    assert name == "multitask" or model.summary().n_rows == len(Y) - 12
    assert MODELS[name](typos="keep").fit(X, slipped).predict(X).mean() > 80
    with pytest.raises(ValueError, match="typos='drop' is not valid"):
        MODELS[name](typos="drop").fit(X, Y)


def test_with_every_strength_given_the_objective_has_all_rows():
    slipped, given = np.where(IS_ODD, 100 * Y, Y), {"shared_alpha": 0.1, "intercept_alpha": 0.1}
    model = MultiTaskRegressor("id", sharing.Mean(1.0), **given)
    with pytest.warns(TypoWarning, match="can spoil the model"):
        warned = model.fit(X, slipped).coef_
    np.testing.assert_array_equal(warned, model.set_params(typos="keep").fit(X, slipped).coef_)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("is_in_fit", [True, False])
def test_fit_adapt_and_predict_read_a_code_alike(name, is_in_fit, tmp_path):
    coded = X.assign(x=X["x"].mask(IS_ODD, -999))
    with pytest.warns(TypoWarning, match="-999 in column 'x'.*as empty"):
        MODELS[name]().fit(coded if is_in_fit else X, Y).adapt(coded, Y).save(tmp_path / "model")
    with pytest.warns(TypoWarning, match="-999 in column 'x'.*as empty"):
        predicted = load(tmp_path / "model").predict(coded)
    assert rmse(MEAN[IS_ODD], predicted[IS_ODD]) < 1.5
    assert rmse(MEAN[~IS_ODD], predicted[~IS_ODD]) < 0.2


def test_a_sparse_matrix_has_its_codes_set_aside():
    coded = sparse.csr_array(X.assign(x=X["x"].mask(IS_ODD, -999)).to_numpy())
    with pytest.warns(TypoWarning, match="-999 in column 'x1'"):
        predicted = MultiTaskRegressor(0, sharing.Mean(), cv=2).fit(coded, Y).predict(coded)
    assert rmse(MEAN, predicted) < 0.3


@pytest.mark.parametrize("name", MODELS)
def test_a_linear_model_still_extrapolates(name):
    model = MODELS[name]().fit(X, Y)
    assert model.predict({"id": 0, "x": 500.0}) == pytest.approx(550, rel=0.1)


def test_large_claims_are_in_the_total_and_not_in_their_task():
    y = np.random.default_rng(1).gamma(2, 500, len(TASK))
    y[[3, 100, 250, 400]] = 1e5, 1.5e5, 2e5, 1.2e5
    model = MODELS["default"]().fit(X, y)
    predicted = model.predict(X)
    assert predicted.sum() == pytest.approx(y.sum(), rel=0.05)
    assert predicted.max() < 1.5 * np.median(predicted)
    assert model.sample(X, 300, random_state=0).mean() == pytest.approx(y.mean(), rel=0.1)
    held_out = model.held_out_
    error = model._predictor.model.likelihood.error(
        y[held_out.rows], held_out.predictions["model"][:, None], np.ones(len(held_out.rows))
    )
    assert model.summary().errors["manyfit"] == pytest.approx(error)


PANEL = pd.DataFrame({"id": TASK, "t": pd.date_range("2018", periods=48, freq="MS")[PERIOD]})
LEVEL = np.linspace(80, 140, 12)[TASK]
NOISE = rng.normal(0, 3, len(TASK))


def forecaster(y, until, **more):
    model = ManyfitRegressor("id", time="t", shared="linear", cv=2, loss="squared", **more)
    return model.fit(PANEL[until > PERIOD], y[until > PERIOD])


@pytest.mark.parametrize("sign", [1, -1], ids=["amounts", "signed"])
def test_a_step_a_peak_and_an_opening_are_followed(sign, tmp_path):
    mean = LEVEL * np.select(
        [(TASK == 0) & (PERIOD >= 32), (TASK == 1) & (PERIOD % 12 == 11)], [2, 4], 1
    )
    mean = np.where((TASK == 2) & (PERIOD < 31), 0, np.where(TASK == 11, sign, 1) * mean)
    forecaster(mean + NOISE * (mean != 0), 36).save(tmp_path / "model")
    model = load(tmp_path / "model")
    np.testing.assert_allclose(model.predict(PANEL), mean, rtol=0.12, atol=1e-9)
    low, high = model.predict_interval(PANEL[PERIOD >= 36]).T
    assert ((low < mean[PERIOD >= 36]) & (mean[PERIOD >= 36] < high)).all()
    assert "1 series opened late, and 1 series took a step, and 1 series had" in str(
        model.summary()
    )


@pytest.fixture(scope="module")
def steady():
    return forecaster(LEVEL + NOISE, 36)


def week(model, period, factor):
    rows = period == PERIOD
    return model.update(PANEL[rows], ((LEVEL + NOISE) * factor)[rows])


@pytest.mark.parametrize("factor", [100, 0.01, -1])
def test_a_slip_in_a_small_update_spoils_nothing(steady, factor):
    with pytest.warns(TypoWarning, match="row 3.*leaves such a row out"):
        model = week(steady, 36, np.where(TASK == 3, factor, 1))
    model = week(model, 37, 1)
    np.testing.assert_allclose(model.predict(PANEL[PERIOD == 38]), LEVEL[PERIOD == 38], rtol=0.05)
    week(steady.set_params(typos="keep"), 36, np.where(TASK == 3, factor, 1))
    steady.set_params(typos="auto")


@pytest.mark.parametrize("factor", [4, 0.25, 0])
@pytest.mark.parametrize("at_once", [False, True])
def test_update_follows_a_change_that_lasts(steady, factor, at_once):
    factors, later = np.where(TASK == 3, factor, 1), np.isin(PERIOD, (36, 37))
    if at_once:
        model = steady.update(PANEL[later], ((LEVEL + NOISE) * factors)[later])
    else:
        with pytest.warns(TypoWarning, match="row 3"):
            model = week(steady, 36, factors)
        model = week(model, 37, factors)
    expected = (LEVEL * factors)[PERIOD == 39]
    np.testing.assert_allclose(
        week(model, 38, factors).predict(PANEL[PERIOD == 39]), expected, 0.08, 3
    )


def test_what_befalls_all_tasks_in_an_update_is_no_typo(steady):
    model = week(week(steady, 36, 3), 37, 3)
    np.testing.assert_allclose(model.predict(PANEL[PERIOD == 38]), 3 * LEVEL[PERIOD == 38], 0.1)


def test_an_update_of_one_mistyped_row_changes_nothing():
    model = MODELS["plain"]().fit(X, Y)
    with pytest.warns(TypoWarning, match="row 0"):
        np.testing.assert_array_equal(model.update(X[:1], 100 * Y[:1]).predict(X), model.predict(X))
