"""A y with a column for each target."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse, stats

import manyfit
from manyfit import ManyfitClassifier, ManyfitRegressor
from manyfit._default.study import Split, Study
from manyfit._default.targets import forest, regression
from manyfit._default.targets.products import Features
from manyfit._default.targets.related import find_correlation
from manyfit._default.targets.table import Targets
from manyfit._loading import open_predictor
from manyfit._model.likelihoods import Squared
from manyfit._model.related import Readings, label_scores
from manyfit._model.terms.base import Inputs

PLAIN = {"shared": "linear", "slopes": ()}
NOISE = np.array([[1, 0.8, 0], [0.8, 1, 0], [0, 0, 1]])


def table(n, seed=0):
    """Three targets in unlike units. The first two share most of their noise."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n, 3)), columns=list("uvw")).assign(site=np.arange(n) % 4)
    means = np.column_stack([X.u + X.site, 2 * np.abs(X.v) - X.u, X.w])
    Y = (means + 0.5 * rng.multivariate_normal(np.zeros(3), NOISE, n)) * [1, 1000, 0.01]
    return X, pd.DataFrame(Y, columns=list("abc"))


def with_holes(Y, share=0.3):
    return Y.mask(np.random.default_rng(1).random(Y.shape) < share)


def errors(predicted, Y):
    return np.sqrt(np.mean((predicted - np.asarray(Y)) ** 2, axis=0))


@pytest.fixture(scope="module")
def model():
    X, Y = table(300)
    X.loc[::17, "w"] = np.nan
    return ManyfitRegressor("site").fit(X, with_holes(Y))


def test_each_target_has_its_own_scale_and_interval(model):
    X, Y = table(1500, 1)
    assert (errors(model.predict(X), Y) < 0.6 * np.array([1, 1000, 0.01])).all()
    ends = model.predict_interval(X)
    assert ends.shape == (1500, 3, 2)
    np.testing.assert_allclose(((ends[..., 0] < Y) & (ends[..., 1] > Y)).mean(), 0.9, atol=0.055)
    np.testing.assert_allclose(model.predict_quantiles(X[:5], [0.05, 0.95]), ends[:5])


def test_known_targets_fill_in_the_rest_and_narrow_it(model):
    X, Y = table(1000, 1)
    guess, ends = model.predict(X, known=Y[["a"]]), model.predict_interval(X, known=Y[["a"]])
    np.testing.assert_array_equal(guess[:, 0], Y.a)
    assert errors(guess, Y)[1] < 0.8 * errors(model.predict(X), Y)[1]
    assert np.diff(ends[:, 1]).mean() < 0.8 * np.diff(model.predict_interval(X)[:, 1]).mean()
    assert ((ends[:, 1, 0] < Y.b) & (ends[:, 1, 1] > Y.b)).mean() == pytest.approx(0.9, abs=0.06)
    nothing = np.full((5, 3), np.nan)
    np.testing.assert_allclose(model.predict(X[:5], known=nothing), model.predict(X[:5]))
    assert model.summary().related[0][:2] == ("a", "b")


def test_the_file_explanations_and_single_targets_agree(model, tmp_path):
    X, Y = table(20, 1)
    X.loc[3, "w"] = np.nan
    model.save(tmp_path / "model")
    loaded, guess = manyfit.load(tmp_path / "model"), model.predict(X)
    assert loaded._predictor.parts[0].roles is loaded._predictor.parts[1].roles
    for other in loaded, open_predictor(tmp_path / "model"):
        np.testing.assert_array_equal(other.predict(X, Y[["b"]]), model.predict(X, Y[["b"]]))
    np.testing.assert_array_equal(loaded.for_target("b").predict(X), guess[:, 1])
    parts = model.explain(X)
    np.testing.assert_allclose(parts.drop(columns="target").sum(axis=1), guess.T.ravel())
    assert list(model.effects()["target"].unique()) == model.targets_ == list("abc")
    assert "gain from" in repr(loaded.summary())


def test_the_order_of_rows_and_columns_does_not_matter():
    X, Y = table(60)
    Y, order = with_holes(Y), np.random.default_rng(0).permutation(60)
    first = ManyfitRegressor("site", shared="linear").fit(X, Y)
    second = ManyfitRegressor("site", shared="linear").fit(X.iloc[order], Y.iloc[order, ::-1])
    np.testing.assert_allclose(second.predict(X)[:, ::-1], first.predict(X), rtol=1e-3, atol=1e-4)
    held = [first.held_out_[name].rows for name in "ab"]
    assert set(held[0]) == set(np.flatnonzero(Y.a.notna())) and set(held[0]) != set(held[1])


def test_plain_models_are_those_of_each_column_alone():
    X, Y = table(80)
    Y = with_holes(Y)
    guess = ManyfitRegressor("site", **PLAIN).fit(X, Y).predict(X)
    for j, name in enumerate(Y):
        rows = Y[name].notna()
        alone = ManyfitRegressor("site", **PLAIN).fit(X[rows], Y[name][rows])
        np.testing.assert_allclose(guess[:, j], alone.predict(X), atol=1e-3 * Y[name].std())


def test_targets_with_few_rows_gain_from_the_others():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(900, 20))
    means = X @ rng.normal(size=(20, 2)) @ rng.normal(size=(2, 8))
    means /= means.std(axis=0)
    Y = np.where(rng.random(means.shape) < 0.06, means + 0.5 * rng.normal(size=means.shape), np.nan)
    fitted = ManyfitRegressor(shared="linear").fit(X[:600], Y[:600])
    alone = ManyfitRegressor(**PLAIN).fit(X[:600], Y[:600])
    ours, theirs = (errors(own.predict(X[600:]), means[600:]).mean() for own in (fitted, alone))
    assert ours < 0.7 * theirs
    assert np.mean(list(fitted.summary().gains.values())) > 0.08

    few = pd.Series(means[600:, 0] + 0.3 * rng.normal(size=300))
    more = np.column_stack([np.full((15, 8), np.nan), few[:15]])
    added = fitted.update(X[600:615], more).predict(X[615:])
    np.testing.assert_array_equal(added[:, :8], fitted.predict(X[615:]))
    by_itself = ManyfitRegressor(shared="linear").fit(X[600:615], few[:15]).predict(X[615:])
    assert errors(added[:, 8], few[15:]) < 0.85 * errors(by_itself, few[15:])


def test_an_update_adds_tasks_and_a_target():
    (X, Y), (later, more) = table(100), table(100, 1)
    first = ManyfitRegressor("site", shared="linear").fit(X, Y[["c", "a"]])
    later = later.assign(site=later.site - 4)
    second = first.update(later[later.columns[::-1]], more[["a", "b"]].assign(b=more.a + X.u / 9))
    assert second.targets_ == ["c", "a", "b"] and first.targets_ == ["c", "a"]
    np.testing.assert_array_equal(second.predict(X)[:, 0], first.predict(X)[:, 0])
    assert errors(second.predict(later)[:, 1], more.a) < 0.6
    np.testing.assert_array_equal(
        second.predict(later)[:, 1], second.for_target("a").predict(later)
    )
    assert second.summary().related[0][:2] == ("a", "b")


def test_an_update_adds_classes(tmp_path):
    rng, names = np.random.default_rng(0), np.array(list("bdac"))
    code = rng.integers(4, size=500)
    X = np.column_stack([np.arange(500) % 3, 4 * np.eye(4)[code] + rng.normal(size=(500, 4))])
    fitted, y = ManyfitClassifier(0, shared="linear"), names[code]
    for count, part in enumerate(np.array_split(np.arange(300), 3), 2):
        rows = part[code[part] < count]
        fitted = (fitted.update if count > 2 else fitted.fit)(X[rows], y[rows])
    fitted.save(tmp_path / "model")
    loaded = manyfit.load(tmp_path / "model")
    assert loaded.classes_.tolist() == list("abcd")
    np.testing.assert_allclose(loaded.predict_proba(X).sum(axis=1), 1)
    assert loaded.score(X[300:], y[300:]) > 0.95
    assert loaded.explain(X[code == 3], label="c")["x4"].mean() > 1
    with pytest.raises(ValueError, match="give some rows of those classes too"):
        loaded.update(X[:3], ["e"] * 3)


def test_labels_may_be_sparse_and_inform_each_other():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(700, 3))
    labels = X + rng.multivariate_normal(np.zeros(3), NOISE, 700) > [0, 0.5, 1]
    fitted = ManyfitClassifier(**PLAIN).fit(X[:400], sparse.csr_array(labels[:400]))
    words = pl.DataFrame(np.where(labels[:400], "yes", "no"))
    chance = fitted.predict_proba(X[400:])
    np.testing.assert_allclose(
        ManyfitClassifier(**PLAIN).fit(X[:400], words).predict_proba(X[400:]), chance
    )
    np.testing.assert_array_equal(fitted.predict(X[400:]), chance > 0.5)
    informed = fitted.predict_proba(X[400:], known=labels[400:] * [1, np.nan, np.nan])
    assert errors(informed, labels[400:])[1] < 0.95 * errors(chance, labels[400:])[1]


def test_targets_beside_time_with_a_typo_in_one():
    rng, (shop, week) = np.random.default_rng(0), np.indices((4, 24)).reshape(2, -1)
    X = pl.DataFrame({"shop": shop, "week": week})
    Y = {"visits": rng.poisson(2 + 3 * shop), "sales": 5 * shop + week + rng.normal(size=96)}
    Y["sales"][7] = 99999
    with pytest.warns(UserWarning, match="'sales'"):
        fitted = ManyfitRegressor("shop", time="week", shared="linear").fit(X, Y)
    assert [own.n_rows for own in fitted.summary().targets.values()] == [96, 95]
    ahead = fitted.forecast(2).filter(target="sales")
    np.testing.assert_allclose(ahead["prediction"], 5 * ahead["shop"] + ahead["week"], atol=2)
    assert fitted.predict_interval(fitted.future_rows(2))[:, 0].min() >= 0


def test_refusals(model):
    X, Y = table(30)
    for call, message in [
        (lambda: ManyfitRegressor().fit(X, Y.assign(b=np.nan)), "empty in every row: 'b'"),
        (lambda: ManyfitRegressor().fit(X, Y.assign(b=np.inf)), "the target 'b'"),
        (lambda: ManyfitRegressor().fit(X, Y[:9]), "X has 30 rows but y has 9"),
        (lambda: ManyfitRegressor().fit(X, sparse.csr_array(Y)), "cannot tell a 0"),
        (lambda: ManyfitClassifier().fit(X, X[["site", "site"]].to_numpy()), "yes-or-no labels"),
        (lambda: model.predict(X, known=Y.rename(columns={"a": "z"})), "not targets .* 'z'"),
        (lambda: model.predict(X, known=Y.to_numpy()[:, :2]), "the model has 3 targets"),
        (lambda: model.for_target("a").predict(X, known=Y), "this model has one"),
        (lambda: model.for_target("z"), "'z' is not a target"),
        (lambda: model.sample(X), r"for_target\('a'\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_readings_give_the_normal_conditional():
    readings, value = Readings.empty(1, 3), np.array([1.5, -0.5])
    correlation = np.array([[1, 0.6, 0.3], [0.6, 1, -0.2], [0.3, -0.2, 1]])
    for j in (0, 1):
        readings.add(np.array([0]), j, value[[j]], value[[j]])
    mean, variance = readings.given_others(correlation)
    weights = np.linalg.solve(correlation[:2, :2], correlation[:2, 2])
    np.testing.assert_allclose(mean[0], [0.6 * -0.5, 0.6 * 1.5, weights @ value])
    np.testing.assert_allclose(variance[0], [0.64, 0.64, 1 - weights @ correlation[:2, 2]])

    readings = Readings.empty(1, 3)
    readings.add(np.array([0]), 0, *label_scores(np.array([True]), np.array([0.1])))
    tail = stats.truncnorm(stats.norm.ppf(0.9), np.inf)
    found = [own[0, 1] for own in readings.given_others(correlation)]
    np.testing.assert_allclose(found, [0.6 * tail.mean(), 0.64 + 0.36 * tail.var()], rtol=1e-5)


@pytest.mark.parametrize("truth", [NOISE, np.eye(3)])
def test_the_correlation_is_found_from_numbers_and_labels(truth):
    z = np.random.default_rng(0).multivariate_normal(np.zeros(3), truth, 2000)
    readings, rows = Readings.empty(2000, 3), np.arange(2000)
    readings.add(rows, 0, *label_scores(z[:, 0] > stats.norm.ppf(0.7), np.full(2000, 0.3)))
    for j in (1, 2):
        readings.add(rows[j::2], j, z[j::2, j], z[j::2, j])
    np.testing.assert_allclose(find_correlation(readings), truth, atol=0.08)


@pytest.fixture
def targets():
    rng, n = np.random.default_rng(0), 90
    X, weight = rng.normal(size=(n, 4)), rng.uniform(0.5, 2, n)
    values = np.where(rng.random(X.shape) < 0.1, np.nan, X)
    inputs = Inputs(values, X, np.empty((n, 0), int), np.zeros(n))
    study = Study(inputs, np.zeros(n), weight, Squared(), [], np.zeros(4, int), np.arange(3))
    rows = [np.flatnonzero(rng.random(n) < 0.7) for _ in range(3)]
    splits = [Split(np.arange(n) >= 30, np.arange(30))]
    return Targets(study, splits, rows, [rng.normal(size=len(own)) for own in rows], [])


def test_the_joint_regression_is_the_posterior_mean(targets, monkeypatch):
    monkeypatch.setattr(regression, "TOLERANCE", 1e-10)
    (row, target, z), X = targets.cells, targets.study.inputs.design
    prior, deviation = np.array([[2, 1, 0.5], [1, 1, 0], [0.5, 0, 1]]), np.array([1, 2, 0.5])
    features = Features(targets, [X[:, :2], sparse.csr_array(X[:, 2:])])
    solver, noise = regression.Regression(targets, features), NOISE * np.outer(*[deviation] * 2)
    solved, pairs = solver.at(prior, solver.precision(noise)), np.ix_(target, target)
    centred = (X - X.mean(axis=0)) * np.repeat(features.scales, 2)
    signal = (1 + centred[row] @ centred[row].T) * prior[pairs]
    noise = (row[:, None] == row) / targets.study.weight[row] * noise[pairs]
    intercept, weights = features.by_block(solved.weights[-1, 0])
    np.testing.assert_allclose(intercept + X[row[0]] @ np.hstack(weights), solved.fitted[0, -1])
    for fit, kept in enumerate([row >= 30, row >= 0]):
        expected = signal[:, kept] @ np.linalg.solve((signal + noise)[np.ix_(kept, kept)], z[kept])
        np.testing.assert_allclose(solved.fitted[:, fit], expected, atol=1e-7)


def test_the_stored_forest_has_scikit_learns_leaves(targets):
    values, rng = targets.study.inputs.values.astype(np.float32), np.random.default_rng(0)
    trees = [
        forest.ExtraTreeRegressor(max_leaf_nodes=size, random_state=0)
        .fit(values, rng.normal(size=(90, 2)))
        .tree_
        for size in (64, 5)
    ]
    nodes, kept, numbers = forest.Nodes.of(trees), np.arange(2), rng.normal(size=(2, 127))
    stored = forest.replace(nodes.forest(kept), value=nodes.by_leaf(numbers, kept))
    expected = sum(own[tree.apply(values)] for own, tree in zip(numbers, trees, strict=True))
    np.testing.assert_allclose(stored.predict(values.astype(float), 1)[:, 0], expected)
