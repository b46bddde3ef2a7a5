"""Tables as users bring them, good and bad."""

import datetime
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import LOSSES, estimator_for, small_tasks
from scipy import sparse

from manyfit import MultiTaskClassifier, MultiTaskRegressor, UnseenWarning, sharing
from manyfit._table.levels import Levels

FIXED = {"shared_alpha": 0.1, "intercept_alpha": 0.3, "tol": 1e-9}
quick = settings(derandomize=True, deadline=None, max_examples=4)


def model(task="school", **params):
    return MultiTaskRegressor(task, **{"sharing": sharing.TraceNorm(0.1), **FIXED, **params})


@pytest.fixture
def table():
    X, y = small_tasks()
    frame = pd.DataFrame(X[:, 1:], columns=["age", "b", "c", "d"])
    return frame.assign(school=X[:, 0].astype(int)), y


@pytest.fixture
def expected(table):
    return model().fit(*table).predict(table[0])


@pytest.mark.parametrize(
    "label",
    [
        float,
        lambda t: f"school {5 - t}",
        lambda t: 20240001 + t,
        lambda t: 2**60 + t,
        lambda t: 10**30 + t,
        lambda t: datetime.date(2024, 1, 1 + t),
        lambda t: pd.Timestamp(2024, 1, 1, t, tz="Europe/Paris"),
        lambda t: uuid.UUID(int=t),
        lambda t: (t, "x"),
        lambda t: [0, "one", 2.0, "3", "NA", 5][t],
    ],
)
def test_ids_of_any_type(table, expected, label):
    X, y = table
    X = X.assign(school=[label(t) for t in X["school"].tolist()])
    fitted = model().fit(X, y)
    assert len(fitted.tasks_) == 6
    np.testing.assert_allclose(fitted.predict(X), expected, atol=1e-6)


@pytest.mark.parametrize("dtype", [float, np.float32, "Int64", "category", object, str])
def test_7_and_7_point_0_are_one_task(table, expected, dtype):
    X, y = table
    np.testing.assert_array_equal(model().fit(X, y).predict(X.astype({"school": dtype})), expected)


def test_float32_features_do_not_round_the_ids(table):
    X = table[0].astype(np.float32).assign(school=table[0]["school"] + 20240001)
    assert model().fit(X, table[1]).tasks_.tolist() == list(range(20240001, 20240007))
    with pytest.raises(ValueError, match="merges neighbouring ids"):
        model(4).fit(X.to_numpy(np.float32), table[1])


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        pd.DataFrame.to_numpy,
        lambda X: X.to_numpy().tolist(),
        lambda X: X.to_numpy(object),
        lambda X: X.to_numpy(object).astype(str),
        lambda X: sparse.csr_matrix(X.to_numpy()),
        lambda X: sparse.coo_array(X.to_numpy()),
        lambda X: X.set_axis(range(5), axis=1),
    ],
)
def test_every_container_gives_the_same_model(table, expected, convert):
    X = convert(table[0])
    np.testing.assert_allclose(model(-1).fit(X, table[1]).predict(X), expected, atol=1e-6)


def test_columns_match_by_name(table, expected):
    X, y = table
    fitted = model().fit(X, y)
    np.testing.assert_array_equal(fitted.predict(X[X.columns[::-1]].assign(more=1)), expected)
    with pytest.raises(ValueError, match=r"lacks the column.*'age'.*did you mean 'Age'"):
        fitted.predict(X.rename(columns={"age": "Age"}))
    with pytest.raises(ValueError, match=r"lacks the column.*'school'"):
        fitted.predict(X.drop(columns="school"))


def test_several_task_columns(table, expected):
    X, y = table
    X = X.assign(region=np.array(["n", "s"])[X["school"] // 3], school=X["school"] % 3)
    fitted = model(["region", "school"]).fit(X, y)
    assert fitted.tasks_[4] == ("s", 1)
    assert list(fitted.coef_table().columns[:4]) == ["region", "school", "intercept", "age"]
    np.testing.assert_allclose(fitted.predict(X), expected, atol=1e-6)


@pytest.mark.parametrize("dtype", [str, object, "category"])
def test_categories_are_indicators(table, dtype):
    X, y = table
    X = X.assign(
        colour=pd.Series(np.array(["red", "blue", "green"])[np.arange(len(y)) % 3], dtype=dtype)
    )
    fitted, dummies = model().fit(X, y), pd.get_dummies(X, columns=["colour"], dtype=float)
    np.testing.assert_allclose(fitted.coef_, model().fit(dummies, y).coef_, atol=1e-6)
    assert fitted.coef_table().columns[-1] == "colour=red"
    np.testing.assert_allclose(fitted.predict(X[:1]), fitted.predict(X)[:1])
    with pytest.warns(UnseenWarning, match="'colour' has categories .* 'pink'"):
        fitted.predict(X.assign(colour="pink"))


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_a_wide_y_with_holes_is_the_long_table(loss):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 3))
    Y = X @ rng.normal(size=(3, 4)) + rng.normal(size=(30, 4))
    Y = np.where(rng.random(Y.shape) < 0.3, np.nan, np.sign(Y) if loss == "logistic" else Y)
    row, task = np.nonzero(~np.isnan(Y))
    options = {"sharing": sharing.TraceNorm(0.05), **FIXED}
    long = estimator_for(loss, **options).fit(np.c_[task, X[row]], Y[row, task])
    wide = estimator_for(loss, task=None, **options).fit(X, pd.DataFrame(Y, columns=list("dcba")))
    assert wide.tasks_.tolist() == list("dcba")
    np.testing.assert_allclose(wide.coef_, long.coef_, atol=1e-6)
    np.testing.assert_allclose(
        wide.predict(X)[row, task], long.predict(np.c_[task, X[row]]), atol=1e-6
    )
    assert wide.score(X, Y) > 0.5


def test_unseen_tasks(table):
    X, y = table
    new = X[:3].assign(school=99)
    fitted = model().fit(X, y)
    with pytest.warns(UnseenWarning, match="not seen in fit: 99"):
        predicted = fitted.predict(new)
    features = new.drop(columns="school").to_numpy()
    np.testing.assert_allclose(predicted, features @ fitted.shared_coef_ + fitted.shared_intercept_)
    with pytest.raises(ValueError, match="99"):
        fitted.set_params(unseen="error").predict(new)
    apart = model(sharing=sharing.Independent(1.0), unseen="ignore").fit(X, y)
    mean = features @ apart.coef_.mean(axis=0) + apart.intercept_.mean()
    np.testing.assert_allclose(apart.predict(new), mean)


def test_imputing_uses_the_training_mean(table):
    X, y = table
    holes = X.assign(age=X["age"].where(np.arange(len(y)) % 4 > 0))
    filled = holes.fillna(holes["age"].mean())
    predicted = model(missing="impute").fit(holes, y).predict(holes[:5])
    np.testing.assert_allclose(predicted, model().fit(filled, y).predict(filled[:5]), atol=1e-6)


def spoil(X, column, value):
    return X.assign(
        **{
            column: X[column]
            .astype(object if isinstance(value, str) else float)
            .mask(X.index == 7, value)
        }
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, y: (spoil(X, "age", np.nan), y), r"NaN.*'age', row 7.*missing='impute'"),
        (lambda X, y: (spoil(X, "age", np.inf), y), r"infinite.*'age', row 7"),
        (lambda X, y: (spoil(X, "age", "n/a"), y), r"'age' should hold numbers.*row 7 has 'n/a'"),
        (lambda X, y: (spoil(X, "school", np.nan), y), r"'school' is empty.*row 7"),
        (lambda X, y: (spoil(X, "school", " "), y), r"'school' is empty.*row 7"),
        (lambda X, y: (spoil(X, "school", 0.25), y), r"'school' holds the fractional.*0\.25"),
        (lambda X, y: (X, np.where(X.index == 7, np.nan, y)), r"y contains NaN.*row 7"),
        (lambda X, y: (X, np.where(X.index == 7, np.inf, y)), r"y contains infinity.*row 7"),
        (lambda X, y: (X, y[1:]), "X has 53 rows but y has 52"),
        (lambda X, y: (X, np.c_[y, y]), r"shape \(53, 2\)"),
        (lambda X, y: (X.rename(columns={"school": "School"}), y), "did you mean 'School'"),
        (lambda X, y: (X.to_numpy(), y), "X has no column names"),
        (lambda X, y: (X[:0], y[:0]), "at least one row"),
    ],
)
def test_bad_data(table, change, message):
    with pytest.raises(ValueError, match=message):
        model().fit(*change(*table))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"loss": "hinge"}, "loss='hinge'.*'squared'"),
        ({"task_weight": "rows"}, "task_weight='rows'"),
        ({"unseen": "drop"}, "unseen='drop'"),
        ({"missing": None}, "missing=None"),
        ({"shared_alpha": -1}, "shared_alpha=-1"),
        ({"tol": np.nan}, "tol=nan"),
        ({"max_iter": 0}, "max_iter=0"),
        ({"cv": 1}, "cv=1"),
        ({"n_jobs": 0}, "n_jobs=0"),
        ({"standardize": "yes"}, "standardize='yes'"),
        ({"task": 9}, "task=9 is out of range"),
        ({"task": list(range(53))}, "put the ids into X"),
        ({"sharing": "trace"}, "sharing='trace'"),
        ({"sharing": []}, r"sharing=\[\]"),
        ({"sharing": sharing.TraceNorm(-1)}, "alpha=-1"),
        ({"sharing": sharing.TraceNorm(1, 2)}, "both alpha=1 and radius=2"),
        ({"sharing": sharing.RandomEffects("block")}, "covariance='block'"),
        ({"sharing": sharing.RandomEffects(), "loss": "huber"}, "cannot take loss='huber'"),
        ({"sharing": sharing.TraceNorm(refit=True), "loss": "absolute"}, "cannot take loss"),
    ],
)
def test_bad_parameters(table, params, message):
    with pytest.raises(ValueError, match=message):
        model(**params).fit(*table)


def test_a_single_class_is_refused(table):
    with pytest.raises(ValueError, match="only one class, 'yes'"):
        MultiTaskClassifier("school").fit(table[0], ["yes"] * 53)


def test_a_failed_fit_leaves_the_model_as_it_was(table, expected):
    fitted = model().fit(*table)
    with pytest.raises(ValueError, match="NaN"):
        fitted.fit(spoil(table[0], "age", np.nan), table[1])
    np.testing.assert_array_equal(fitted.predict(table[0]), expected)


def test_a_column_of_row_numbers_is_questioned(table):
    with pytest.warns(UserWarning, match="Nearly every row is its own task"):
        model().fit(table[0].assign(school=range(53)), table[1])


@pytest.mark.parametrize("loss", LOSSES)
def test_awkward_tables_just_work(loss):
    """Constant and collinear columns, extreme units, one-row and one-class tasks; all defaults."""
    X, y = small_tasks(loss, sizes=(1, 1, 2, 4, 30, 40), n_features=2)
    if loss == "poisson":  # counts that are large enough to carry the signal
        y = np.round(3 * (small_tasks(sizes=(1, 1, 2, 4, 30, 40), n_features=2)[1] + 8))
    y[X[:, 0] == 3] = 1
    X = np.c_[X, np.full(len(y), 0.1), X[:, 1] + X[:, 2]]
    units = np.array([1, 1e-6, 1e6, 1e3, 1])
    plain, scaled = estimator_for(loss).fit(X, y), estimator_for(loss).fit(X * units, y)
    assert plain.score(X, y) > 0.5
    assert not plain.coef_[:, 2].any()
    np.testing.assert_allclose(
        scaled.__manyfit_predictor__().scores(X * units),
        plain.__manyfit_predictor__().scores(X),
        atol=0.1,
    )


@pytest.mark.parametrize("kind", ["auto", sharing.TraceNorm(), sharing.Mean()], ids=str)
@pytest.mark.parametrize("case", ["constant y", "no noise", "no features", "three rows"])
def test_degenerate_tables(kind, case):
    X, _ = small_tasks(sizes=[12] * 5)
    y = {"constant y": np.full(60, 0.1), "no features": X[:, 0]}.get(case, X[:, 1] * X[:, 0])
    if case == "no features":
        X = X[:, :1]
    elif case == "three rows":
        X, y = X[:3], y[:3]
    fitted = MultiTaskRegressor(0, kind).fit(X, y)
    assert np.isfinite(fitted.predict_interval(X)).all()
    assert np.abs(fitted.predict(X) - y).max() <= (np.ptp(y) if case == "three rows" else 0.05)


@pytest.mark.parametrize(
    "kind", [sharing.TraceNorm(0.1), sharing.Mean(0.1), sharing.RandomEffects()], ids=str
)
def test_extreme_units_without_standardising(kind):
    X, y = small_tasks(sizes=[20] * 6)
    X *= [1, 1e-6, 1e6, 1, 1e3]
    assert MultiTaskRegressor(0, kind, standardize=False).fit(X, y).score(X, y) > 0.4


@quick
@given(st.randoms(use_true_random=True))
def test_row_order_and_task_names_do_not_change_a_tuned_model(random):
    X, y = small_tasks(seed=random.randrange(100))
    order, names = random.sample(range(len(y)), len(y)), np.array(random.sample(range(99), 6))
    other = np.c_[names[X[:, 0].astype(int)], X[:, 1:]]
    first, second = (
        MultiTaskRegressor(0).fit(X, y),
        MultiTaskRegressor(0).fit(other[order], y[order]),
    )
    np.testing.assert_allclose(second.predict(other), first.predict(X), atol=1e-3)


@quick
@given(st.floats(-6, 6), st.floats(-1e3, 1e3))
def test_the_default_follows_the_units_of_y(power, shift):
    X, y = small_tasks()
    moved = MultiTaskRegressor(0).fit(X, 10**power * (y + shift)).predict(X) / 10**power - shift
    np.testing.assert_allclose(moved, MultiTaskRegressor(0).fit(X, y).predict(X), atol=1e-2)


@quick
@given(
    st.integers(0, 99),
    st.sampled_from(["size", "equal"]),
    st.sampled_from([sharing.TraceNorm(0.1), sharing.RandomEffects(), sharing.JointSparse(0.1)]),
)
def test_sample_weights_count_as_repeated_rows(seed, task_weight, kind):
    X, y = small_tasks(seed=seed)
    count = np.random.default_rng(seed).integers(0, 4, len(y))
    options = {"task": 0, "sharing": kind, "task_weight": task_weight, "tol": 1e-8}
    repeated = model(**options).fit(X.repeat(count, axis=0), y.repeat(count))
    weighted = model(**options).fit(X, y, sample_weight=count)
    np.testing.assert_allclose(weighted.coef_, repeated.coef_, atol=1e-4)


def test_standardising_is_scaling_by_hand(table, expected):
    X, y = table
    features = X.drop(columns="school")
    scaled = ((features - features.mean()) / features.std(ddof=0)).assign(school=X["school"])
    by_hand = model(standardize=False).fit(scaled, y).predict(scaled)
    np.testing.assert_allclose(by_hand, expected, atol=1e-6)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_labels_scores_and_probabilities_agree(n_classes):
    X, y = small_tasks(sizes=[40] * 4)
    cuts = np.quantile(y, np.linspace(0, 1, n_classes + 1)[1:-1])
    labels = np.array(["low", "mid", "top"])[np.digitize(y, cuts)]
    fitted = MultiTaskClassifier(0).fit(X, labels)
    shares, task = fitted.predict_proba(X), X[:, 0].astype(int)
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    np.testing.assert_array_equal(fitted.classes_[shares.argmax(axis=1)], fitted.predict(X))
    by_hand = np.einsum("i...j,ij->i...", fitted.coef_[task], X[:, 1:]) + fitted.intercept_[task]
    np.testing.assert_allclose(fitted.decision_function(X), by_hand, atol=1e-10)
    assert fitted.score(X, labels) > 0.7


@pytest.mark.parametrize(
    "labels",
    [
        np.array([-128, 3, 127], np.int8),
        np.array([2**63 - 3, 2**63 - 1], np.uint64),
        np.array([2**60, 2**60 + 1]),
        np.array([-2, 7, 900], np.float32),
        np.array([0.5, 1.0, 2.0]),
        np.array([1.0, 2.0, np.nan]),
    ],
)
def test_many_numeric_ids_in_no_order(labels):
    drawn = np.random.default_rng(0).integers(len(labels), size=3000)
    levels, codes = Levels.find(labels[drawn])
    assert levels.labels.tolist() == labels[~np.isnan(labels)].tolist()
    np.testing.assert_array_equal(codes, np.where(np.isnan(labels[drawn]), -1, drawn))
