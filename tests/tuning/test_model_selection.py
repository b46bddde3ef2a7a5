"""Splitters, per-task metrics, tuning and `compare`."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import small_tasks, task_data
from sklearn import metrics as sk
from sklearn.dummy import DummyRegressor
from sklearn.model_selection import GroupKFold, cross_val_predict

import manyfit
from manyfit import MultiTaskClassifier, MultiTaskRegressor, datasets, metrics, sharing
from manyfit._methods.rows.problem import Problem
from manyfit._methods.tuning.blend import blend
from manyfit._model.likelihoods import make_loss
from manyfit.model_selection import ForwardSplit, TaskKFold, compare, split_within_tasks

task_sizes = st.lists(st.integers(1, 12), min_size=5, max_size=9)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(task_sizes, st.integers(2, 5))
def test_folds_share_out_every_task(sizes, n_splits):
    X, _ = small_tasks(sizes=sizes)
    tests = [test for _, test in TaskKFold(0, n_splits).split(X)]
    assert sorted(np.concatenate(tests)) == list(range(len(X)))
    counts = [np.bincount(X[test, 0].astype(int), minlength=len(sizes)) for test in tests]
    assert np.ptp(counts, axis=0).max() <= 1


@settings(derandomize=True, deadline=None, max_examples=25)
@given(task_sizes, st.sampled_from([0.1, 0.5, 0.9, 3]))
def test_a_split_leaves_every_task_a_training_row(sizes, test_size):
    X, y = small_tasks(sizes=sizes)
    train, test, y_train, y_test = split_within_tasks(X, y, task=0, test_size=test_size)
    assert len(set(train[:, 0])) == len(sizes)
    assert sorted(zip([*train[:, 1], *test[:, 1]], [*y_train, *y_test], strict=True)) == sorted(
        zip(X[:, 1], y, strict=True)
    )


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("rmse", sk.root_mean_squared_error),
        ("mse", sk.mean_squared_error),
        ("mae", sk.mean_absolute_error),
        ("r2", sk.r2_score),
        ("accuracy", sk.accuracy_score),
        ("roc_auc", sk.roc_auc_score),
        (sk.max_error, sk.max_error),
    ],
)
def test_task_scores_agree_with_scikit_learn(name, function):
    truth, guess = np.random.default_rng(0).integers(0, 2, (2, 60))
    tasks = pd.Series(list("cab") * 20)
    expected = [function(truth[tasks == t], guess[tasks == t]) for t in "abc"]
    table = metrics.task_scores(truth, guess, tasks, name)
    assert table["task"].tolist() == list("abc")
    np.testing.assert_allclose(table["score"], expected)
    assert metrics.mean_task_score(truth, guess, tasks, name) == pytest.approx(np.mean(expected))


def test_an_undefined_score_is_left_out():
    assert metrics.mean_task_score([1, 1, 0, 1], [3, 2, 0, 1], [0, 0, 1, 1], "roc_auc") == 1


def test_the_tuned_strength_is_near_the_best_one():
    X, y, coef = datasets.make_low_rank_tasks(60, 15, 12, 2)
    tuned = MultiTaskRegressor(0, sharing.TraceNorm(), fit_shared=False, fit_intercept=False).fit(
        X, y
    )
    results = tuned.cv_results_
    assert results["params"][results["mean_test_loss"].argmin()]["alpha"] == tuned.sharing_.alpha
    assert tuned.sharing.alpha is None
    error = np.sum((tuned.coef_ - coef) ** 2)
    fits = (
        tuned.set_params(sharing__alpha=alpha).fit(X, y) for alpha in np.geomspace(0.003, 1, 15)
    )
    assert error < 1.1 * min(np.sum((fit.coef_ - coef) ** 2) for fit in fits)


def test_a_list_keeps_the_kind_that_validates_best():
    X, y, _ = datasets.make_low_rank_tasks(60, 10, 12, 1)
    kinds = [sharing.Pooled(), sharing.TraceNorm(), sharing.Independent()]
    model = MultiTaskRegressor(0, kinds).fit(X, y)
    assert isinstance(model.sharing_, sharing.TraceNorm)
    assert set(model.cv_results_["sharing"]) == {"Pooled", "TraceNorm", "Independent"}


def test_auto_finds_a_few_shared_directions():
    X, y, coef = datasets.make_low_rank_tasks(300, 15, 60, 3)
    old = X[:, 0] < 200
    model = MultiTaskRegressor(0).fit(X[old], y[old])
    assert model.cv_results_["weight"].sum() == pytest.approx(1)
    assert np.sum((model.coef_ - coef[:200]) ** 2, axis=1).mean() < 0.15
    adapted = model.adapt(X[~old], y[~old])
    assert np.sum((adapted.coef_ - coef)[200:] ** 2, axis=1).mean() < 0.15


def test_auto_chooses_on_a_sample_of_many_tasks(monkeypatch):
    X, y, coef = datasets.make_low_rank_tasks(1500, 6, 8, 2)
    for name, value in {"SAMPLE_ROWS": 600, "LEAST_SAMPLE_TASKS": 200, "FINAL_SAMPLE": 3}.items():
        monkeypatch.setattr(f"manyfit.sharing._auto.{name}", value)
    model = MultiTaskRegressor(0).fit(X, y)
    best = MultiTaskRegressor(0, sharing.RandomEffects("low_rank")).fit(X, y)
    assert np.sum((model.coef_ - coef) ** 2) < 1.15 * np.sum((best.coef_ - coef) ** 2)


def test_the_result_does_not_depend_on_n_jobs():
    X, y, _ = datasets.make_low_rank_tasks(30, 10, 4)
    first, second = (MultiTaskRegressor(0, n_jobs=n).fit(X, y) for n in (1, 3))
    np.testing.assert_array_equal(first.coef_, second.coef_)


def test_only_verbose_prints_and_only_to_stderr(capsys):
    X, y = small_tasks()
    MultiTaskRegressor(0, sharing.Mean()).fit(X, y)
    assert capsys.readouterr() == ("", "")
    MultiTaskRegressor(0, sharing.Mean(), verbose=True).fit(X, y)
    out, err = capsys.readouterr()
    assert not out
    assert "100%" in err


def test_compare_matches_cross_val_predict():
    X, y, _ = datasets.make_low_rank_tasks(30, 9, 8, 1)
    table = compare(X, y, task=0, sharings=[sharing.RandomEffects("low_rank")], cv=3)
    assert table["sharing"].to_list() == ["RandomEffects(low_rank)", "Independent", "Pooled"]
    model = MultiTaskRegressor(0, sharing.RandomEffects("low_rank"))
    predicted = cross_val_predict(model, X, y, cv=TaskKFold(0, 3))
    assert table["error"][0] == pytest.approx(sk.root_mean_squared_error(y, predicted))
    assert table["helped"][0] > 0.6
    assert 0 < table["standard_error"][0] < 0.1


def test_compare_classes_task_by_task():
    X, y = small_tasks("logistic", sizes=[20] * 4)
    kinds = {"mixed": sharing.RandomEffects()}
    table = compare(X, y, task=0, sharings=kinds, cv=2, per_task=True)
    model = MultiTaskClassifier(0, kinds["mixed"])
    shares = cross_val_predict(model, X, y, cv=TaskKFold(0, 2), method="predict_proba")
    own = X[:, 0] == 2
    assert table["mixed"][2] == pytest.approx(sk.log_loss(y[own], shares[own]))


def test_one_wild_row_does_not_decide_a_blend():
    rng = np.random.default_rng(0)
    y = np.append(rng.normal(size=499), 40.0)
    data = task_data(np.zeros((500, 1)), np.zeros(500, int), y)
    problem, prior = Problem(data, make_loss("squared")), np.array([0.8, 0.2])
    first, lucky = np.zeros(500), np.append(np.zeros(499), 20.0)
    assert blend(problem, [data.split_rows(first), data.split_rows(lucky)], prior)[0] > 0.7
    steady = np.append(y[:-1] / 2, 0.0)
    assert blend(problem, [data.split_rows(first), data.split_rows(steady)], prior)[0] < 0.5


@pytest.mark.parametrize("orient", ["list", "records"])
def test_compare_holds_out_whole_tasks_of_a_dict(orient):
    X, y, _ = datasets.make_low_rank_tasks(6, 10, 2, 1)
    frame, kinds = pd.DataFrame(X, columns=["task", "a", "b"]), [sharing.Pooled()]
    folds = list(GroupKFold(2).split(X, y, X[:, 0]))
    by_hand, by_task = (
        compare(rows, y, task="task", sharings=kinds, cv=cv)["error"].to_list()
        for rows, cv in [(frame, folds), (frame.to_dict(orient), GroupKFold(2))]
    )
    assert by_task == pytest.approx(by_hand)


@pytest.mark.parametrize("case", ["factor", "ordinal", "time"])
def test_compare_measures_an_estimator_with_roles(case):
    rng, row = np.random.default_rng(0), np.arange(120)
    X = pd.DataFrame({"shop": row % 10, "till": row % 3, "week": row // 10})
    y = rng.normal(size=10)[X.shop] + 3 * (X.till == 1) + rng.normal(size=120)
    settings = {"factors": ["till"], "shared": "linear", "slopes": (), "cv": 2}
    model, folds = manyfit.ManyfitRegressor("shop", **settings), TaskKFold("shop", 2)
    if case == "time":
        model, folds = model.set_params(time="week"), ForwardSplit("week", 2)
    if case == "ordinal":
        y = pd.qcut(y, 3, ["low", "middle", "high"])
        model = manyfit.ManyfitClassifier("shop", loss="ordinal", **settings)
    errors = compare(X, y, estimator=model, cv=2).set_index("sharing")["error"]

    def error(model, X):
        losses = []
        for train, test in folds.split(X):
            model.fit(X.iloc[train], y[train])
            if case == "ordinal":
                true = np.array(y[test])[:, None] == model.classes_
                losses += list(-np.log(model.predict_proba(X.iloc[test])[true]))
            else:
                losses += list((model.predict(X.iloc[test]) - y[test]) ** 2)
        return np.mean(losses) ** (1 if case == "ordinal" else 0.5)

    linear = MultiTaskClassifier if case == "ordinal" else MultiTaskRegressor
    pooled = error(linear("shop", sharing.Pooled()), X.astype({"till": "category"}))
    assert errors["manyfit"] == pytest.approx(error(model, X))
    assert errors["Pooled"] == pytest.approx(pooled, rel=1e-3)


def test_compare_pairs_several_estimators():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"shop": np.arange(150) % 10, "x": rng.normal(size=150)})
    y = 0.3 * rng.normal(size=10)[X.shop] + X.x + rng.normal(size=150)
    mixed = manyfit.ManyfitRegressor("shop", shared="linear", slopes=(), cv=2)
    table = compare(X, y, estimator={"mean": DummyRegressor(), "mixed": mixed}, cv=2)
    table = table.set_index("sharing")
    assert set(table.index) == {"mean", "mixed", "Independent", "Pooled"}
    folds = list(TaskKFold("shop", 2).split(X))
    squares = [
        (cross_val_predict(own, X, y, cv=folds) - y) ** 2 for own in (DummyRegressor(), mixed)
    ]
    samples = rng.integers(150, size=(2000, 150))
    errors = [np.sqrt(own.to_numpy()[samples].mean(axis=1)) for own in squares]
    assert table.index[0] == "mixed"
    assert table["difference"]["mean"] == pytest.approx(np.sqrt(np.mean(squares, 1)) @ [1, -1])
    ends = np.quantile(errors[0] - errors[1], [0.025, 0.975])
    np.testing.assert_allclose(table.loc["mean", ["lower", "upper"]].astype(float), ends, atol=0.04)

    wide = compare(X, np.column_stack([y, -y]), estimator=[mixed, mixed], cv=2, per_task=True)
    assert list(wide.columns[-2:]) == ["ManyfitRegressor 1", "ManyfitRegressor 2"]
    np.testing.assert_allclose(wide["ManyfitRegressor 1"], table["error"]["mixed"], rtol=1e-3)
    with pytest.raises(ValueError, match="both classifiers and regressors"):
        compare(X, y, estimator=[mixed, MultiTaskClassifier()])
