"""The tables that the estimators with roles take, and those that could spoil a fit in silence."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.metrics import log_loss
from sklearn.metrics import root_mean_squared_error as rmse
from sklearn.model_selection import GroupKFold

from manyfit import ManyfitClassifier, ManyfitRegressor, TypoWarning, UnseenWarning, load


def draw(n_tasks, n_rows, seed=0):
    rng = np.random.default_rng(seed)
    task = np.repeat(np.arange(n_tasks), n_rows)
    a, b, noise = rng.normal(size=(3, len(task)))
    y = rng.normal(size=n_tasks)[task] + rng.normal(1, 0.5, n_tasks)[task] * a - b + noise / 2
    return pd.DataFrame({"task": task, "a": a, "b": b}), y


X, y = draw(12, 6)
DAYS = np.arange(len(y)) % 7
SURVEY = np.random.default_rng(1).uniform(200, 1800, len(y))


def plain(task="task", estimator=ManyfitRegressor, **params):
    return estimator(task, **{"shared": "linear", "slopes": (), "cv": 2, **params})


def same(model, table, reference, reference_table, target=y):
    np.testing.assert_allclose(
        model.fit(table, target).predict(table),
        reference.fit(reference_table, target).predict(reference_table),
        atol=1e-4,
    )


@pytest.mark.parametrize(
    ("model", "target", "method"),
    [
        (ManyfitRegressor("task", cv=2), y, "predict_interval"),
        (ManyfitClassifier("task", shared="linear", cv=2), y > 0, "predict_proba"),
        (plain(), y, "predict_interval"),
    ],
    ids=["default", "classifier", "plain"],
)
def test_scaled_weights_copies_and_orders_change_nothing(model, target, method):
    expected = getattr(model.fit(X, target, SURVEY), method)(X)
    rows = np.random.default_rng(0).permutation(np.tile(np.arange(len(y)), 2))
    model.fit(X[["b", "task", "a"]].iloc[rows], target[rows], SURVEY[rows] / SURVEY.sum())
    np.testing.assert_allclose(getattr(model, method)(X), expected, atol=2e-3)
    assert "72 row(s) repeat others" in model.summary().notes[0]


def test_repeats_means_more_observations():
    def error(meaning):
        return plain(weights=meaning).fit(X, y, np.full(len(y), 9.0)).shared_effects()["se"][1]

    assert error("repeats") == pytest.approx(error("auto") / 3, rel=0.15)


def test_real_counts_do_as_well_as_the_long_table():
    long, link = draw(10, 40)
    long = long.assign(a=long["a"] > 0, b=long["b"] > 0, label=link > 0)
    short, columns = long.value_counts().reset_index(), ["task", "a", "b"]
    model = plain(estimator=ManyfitClassifier)
    expected = model.fit(long[columns], long["label"]).predict_proba(long)
    model.fit(short[columns], short["label"], sample_weight=short["count"])
    np.testing.assert_allclose(model.predict_proba(long), expected, atol=1e-3)


def test_a_new_task_has_the_mean_probability_over_tasks():
    rng = np.random.default_rng(2)
    task = np.repeat(np.arange(150), 20)
    label = rng.normal(-2.5, 2, 150)[task] > rng.logistic(size=len(task))
    model = ManyfitClassifier("task", shared="linear", unseen="ignore", cv=2)
    model.fit({"task": task, "a": rng.normal(size=len(task))}, label)
    assert model.predict_proba({"task": -1, "a": 0})[0, 1] == pytest.approx(label.mean(), rel=0.08)


def errors_on_other_tasks(table, target, column, value, **params):
    """With the first row's cell mistyped and without, and the notes of that fit."""
    train = np.arange(len(target)) % 2 == 0
    others, errors = ~train & (table["task"] > 0), []
    rows = table.assign(y=target).astype({column: float})
    for cell in (rows.loc[0, column], value):
        rows.loc[0, column] = cell
        model = ManyfitRegressor("task", shared="linear", cv=2, **params)
        model.fit(rows[train].drop(columns="y"), rows["y"][train])
        errors.append(rmse(target[others], model.predict(table[others])))
    return errors[1] / errors[0], " ".join(model.summary().notes)


@pytest.mark.parametrize(
    ("column", "value", "spread", "outcome"),
    [
        ("y", 99_999, 0, "leaves such a row out"),
        ("b", -999, 0, "takes such a cell as empty"),
        ("y", 25, 0, "leaves such a row out"),
        ("b", 20, 0, "takes such a cell as empty"),
        ("y", 300, 100, "leaves such a row out"),  # an ordinary value for other tasks
    ],
)
def test_a_typo_is_named_and_spares_the_other_tasks(column, value, spread, outcome):
    table, target = draw(60, 10)
    target = target + np.random.default_rng(5).normal(0, spread, 60)[table["task"]]
    with pytest.warns(TypoWarning, match=f"{value} in .*'{column}', row 0.*{outcome}") as caught:
        ratio, notes = errors_on_other_tasks(table, target, column, value)
    assert ratio < 1.05
    assert outcome in notes
    assert caught[0].filename == __file__


def test_a_mistyped_exposure_spares_the_other_tasks():
    table, link = draw(40, 10)
    table = table.assign(hours=1 + table.index % 7)
    counts = np.random.default_rng(0).poisson(table["hours"] * np.exp(link / 4))
    with pytest.warns(TypoWarning, match="99999 in column 'hours', row 0.*leaves such a row out"):
        ratio, _ = errors_on_other_tasks(table, counts, "hours", 99_999, exposure="hours")
    assert ratio < 1.05


def test_a_row_with_a_mistyped_time_is_left_out():
    year = np.where(X.index == 5, 20019, 2000 + X.index % 6)
    with pytest.warns(TypoWarning, match="20019 in column 'year', row 5.*leaves such a row out"):
        model = plain(time="year").fit(X.assign(year=year), y)
    assert model.effects()["n_rows"][0] == 5


def test_update_leaves_a_typo_out():
    model, rest = plain().fit(X, y), X.index != 5
    with pytest.warns(TypoWarning, match="row 5"):
        updated = model.update(X, np.where(rest, y, 99_999))
    np.testing.assert_allclose(updated.predict(X), model.update(X[rest], y[rest]).predict(X))


@pytest.mark.parametrize("kind", ["tails", "claims", "promotion", "blockbuster"])
def test_real_extremes_are_no_typos(kind):
    (table, target), rng = draw(30, 10), np.random.default_rng(0)
    rare, item = table.index % 100 == 7, table.index % 100
    table, target = {
        "tails": (table.assign(c=rng.lognormal(0, 2, 300)), target + rng.standard_t(1.5, 300)),
        "claims": (table, rare * rng.lognormal(8, 1, 300)),
        "promotion": (table.assign(offer=rare), target * (1 + 100 * rare) + 1000 * rare),
        "blockbuster": (table.assign(item=item.astype("category")), target + 1000 * rare),
    }[kind]
    assert "mistyped" not in " ".join(plain().fit(table, target).summary().notes)


COLUMNS = X.to_dict("list")


@pytest.mark.parametrize(
    ("table", "task", "answer"),
    [
        (X.convert_dtypes(dtype_backend="pyarrow"), ["task"], pd.DataFrame),
        (X, X.columns[:1], pd.DataFrame),
        (pl.DataFrame(COLUMNS), -3, pl.DataFrame),
        (pa.table(COLUMNS), "task", pa.Table),
        (pa.RecordBatch.from_pydict(COLUMNS), "task", pl.DataFrame),
        (X.to_numpy(), 0, pl.DataFrame),
        (X.to_records(index=False), "task", pl.DataFrame),
        (sparse.csr_matrix(X.to_numpy()), 0, pl.DataFrame),
        (COLUMNS, "task", pl.DataFrame),
        (X.to_dict("records"), "task", pl.DataFrame),
    ],
    ids=lambda value: type(value).__name__,
)
def test_every_kind_of_table_gives_one_model_and_gets_its_own_frames(table, task, answer):
    model = plain(task)
    same(model, table, plain(), X)
    for frame in (model.effects(), model.shared_effects(), model.explain(table)):
        assert isinstance(frame, answer)


def test_an_explanation_keeps_the_index():
    assert plain().fit(X, y).explain(X[5:8]).index.tolist() == [5, 6, 7]


def test_without_a_task_the_plain_model_is_least_squares():
    design = np.column_stack([np.ones(len(y)), X])
    estimates = plain(None).fit(X, y).shared_effects()["estimate"]
    np.testing.assert_allclose(estimates, np.linalg.lstsq(design, y)[0], atol=1e-6)


@pytest.mark.parametrize(
    ("library", "column"),
    [
        (pd.DataFrame, pd.PeriodIndex([pd.Period("2024-03-01") + day for day in DAYS.tolist()])),
        (pd.DataFrame, [f"2024-03-0{1 + day}" for day in DAYS]),
        (pa.table, [datetime.time(day) for day in DAYS]),
        (pl.DataFrame, pl.Series(DAYS).cast(pl.Int128)),
    ],
)
def test_times_and_wide_numbers_are_numbers(library, column):
    same(plain(), library(COLUMNS | {"day": column}), plain(), X.assign(day=DAYS))


def test_categorical_overrides_a_columns_type():
    words = X.assign(day=np.array(list("abcdefg"))[DAYS])
    same(plain(categorical="day"), X.assign(day=DAYS + 0.5), plain(), words)


@pytest.mark.parametrize("dtype", [np.float32, float])
def test_a_column_that_varies_by_rounding_is_constant(dtype):
    total = np.random.default_rng(0).dirichlet(np.ones(7), len(y)).astype(dtype).sum(axis=1)
    assert np.ptp(total) > 0
    for column in (total, np.where(DAYS, total, np.nan).astype(dtype)):
        model = plain().fit(X.assign(total=column), y)
        moved, expected = (model.predict(X.assign(total=value)) for value in (1.01, 1.0))
        np.testing.assert_array_equal(moved, expected)


def test_an_empty_cell_is_a_value_of_its_own():
    holes = X.assign(b=X["b"].where(DAYS > 0), kind=["u", None, "v"] * 24)
    filled = X.assign(b=holes["b"].fillna(0), empty=DAYS == 0, kind=["u", "w", "v"] * 24)
    same(plain(), holes, plain(), filled)


def test_a_request_may_spell_its_values_as_text():
    table = X.assign(open=DAYS > 2, day=pd.to_datetime(DAYS, unit="D"))
    model = plain().fit(table, y)
    row = {name: str(cell) for name, cell in table.iloc[3].items()}
    np.testing.assert_allclose(model.predict(row), model.predict(table[3:4]))


def test_numbers_as_text_are_questioned_unless_they_are_declared_categories():
    text = X.assign(b=(DAYS / 2).astype(str))
    with pytest.warns(UserWarning, match="column 'b' holds numbers as text"):
        plain().fit(text, y)
    plain(categorical=["b"]).fit(text, y)


@pytest.mark.parametrize(
    ("table", "params", "message"),
    [
        (X.assign(odd=[[1, 2]] * 72), {}, "olumn 'odd'.*spread"),
        (X.assign(odd=[[1, 2]] * 72), {"categorical": "odd"}, "column 'odd'.*spread"),
        (X.assign(odd=[[1, 2]] * 72), {"factors": "odd"}, "column 'odd'.*make it text"),
        (pl.LazyFrame(COLUMNS), {}, r"lazy frame.*X.collect\(\)"),
        (X.to_dict(), {}, r"'task' is a dict.*to_dict\('list'\)"),
        (X.assign(b=np.inf), {}, "infinite value.*column 'b', row 0"),
        (X, {"task": X["task"]}, "put the ids into X"),
        (X, {"factors": ["task"]}, "in both task and factors"),
        (X, {"slopes": ["A"]}, "did you mean 'a'"),
        (X.assign(c=1), {"slopes": ["c"]}, "'c', which is constant"),
        (X, {"exposure": "a", "loss": "gamma"}, "row .* needs it to be"),
        (X, {"cv": [([0, 1], [100])]}, "cv names a row that X lacks"),
        (X, {"task": None, "cv": GroupKFold(2)}, "no column of X names a task"),
    ],
)
def test_bad_input_is_named(table, params, message):
    with pytest.raises(ValueError, match=message):
        plain(**params).fit(table, y)


def test_unseen_ids_follow_the_rule():
    model = plain().fit(X.assign(kind=["u", "v"] * 36), y)
    new = {"task": 99, "a": 0, "b": 0, "kind": "u"}
    with pytest.warns(UnseenWarning, match="not seen in fit: 99"):
        assert model.predict(new) == pytest.approx(model.shared_effects()["estimate"][0])
    with pytest.warns(UnseenWarning, match="'kind' has categories that were not seen"):
        model.predict(new | {"task": 1, "kind": "w"})
    with pytest.raises(ValueError, match="not seen in fit: 99"):
        model.set_params(unseen="error").predict(new)


@pytest.mark.parametrize("kind", ["number", "classes"])
def test_tasks_with_their_own_ranges_lose_little(kind):
    (table, target), rng = draw(30, 24), np.random.default_rng(1)
    train, model = table.index % 2 == 0, ManyfitRegressor("task", shared="linear", cv=2)
    if kind == "classes":
        target, model = (
            np.digitize(target, [-1, 1]),
            plain(estimator=ManyfitClassifier, slopes="auto"),
        )
    moved = table.assign(
        a=table["a"] + 10 * table["task"], b=table["b"] + rng.normal(0, 8, 30)[table["task"]]
    )
    errors = []
    for rows in (table, moved):
        model.fit(rows[train], target[train])
        errors.append(
            log_loss(target[~train], model.predict_proba(rows[~train]))
            if kind == "classes"
            else rmse(target[~train], model.predict(rows[~train]))
        )
    assert errors[1] < 1.04 * errors[0]
    assert "range of their own in each task, and are measured from its mean: 'a', 'b'" in str(
        model.summary()
    )


def test_a_new_task_with_its_own_range_is_covered_and_learned(tmp_path):
    table, target = draw(80, 12)
    table["a"] += np.random.default_rng(1).normal(0, 50, 80)[table["task"]]
    old, half = table["task"] < 40, table.index % 2 == 0
    model = plain(slopes="auto", unseen="ignore").fit(table[old], target[old])
    low, high = model.predict_interval(table[~old]).T
    assert 0.84 < np.mean((low < target[~old]) & (target[~old] < high)) < 0.96
    assert np.mean(high - low) < 4 * target.std()
    model.update(table[~old & half], target[~old & half]).save(tmp_path / "model")
    model, test = load(tmp_path / "model"), ~old & ~half
    assert rmse(target[test], model.predict(table[test])) < 0.7
    np.testing.assert_allclose(model.explain(table).sum(axis=1), model.predict(table))


def test_a_slope_that_holds_across_tasks_is_left_whole():
    table, target = draw(30, 10)
    shift = np.random.default_rng(1).normal(0, 8, 30)[table["task"]]
    model = plain(slopes="auto").fit(table.assign(b=table["b"] + shift), target - shift)
    assert model.shared_effects()["term"].tolist() == ["intercept", "a", "b"]
