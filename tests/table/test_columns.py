"""What the columns mean: ids under other names, nested ids, orders, and unusual types."""

import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.metrics import root_mean_squared_error as rmse

from manyfit import ManyfitClassifier, ManyfitRegressor, MultiTaskRegressor, load, sharing
from manyfit._default.ranges import find_own_ranges
from manyfit._table.nesting import restarts_in
from manyfit._table.table import as_table

rng = np.random.default_rng(0)
N = 1200  # past the length at which a frame's own library codes its text
X = pd.DataFrame({"id": np.arange(N) % 12, "x": rng.normal(size=N)})
Y = (X["id"] + X["x"]).to_numpy() + rng.normal(size=N)
PLAIN = {"shared": "linear", "slopes": (), "cv": 2}


def plain(task="id", **more):
    return ManyfitRegressor(task, **PLAIN, **more)


def test_a_column_that_renames_an_id_changes_nothing():
    model, few = ManyfitRegressor("id", shared="linear", cv=2), X[:120]
    expected, coded = (
        model.fit(few, Y[:120]).predict(few),
        few.assign(code="C" + few["id"].astype(str)),
    )
    np.testing.assert_allclose(model.fit(coded, Y[:120]).predict(coded), expected)
    assert model.summary().notes == [
        "The column 'code' only renames column 'id', and was not used."
    ]


@pytest.mark.parametrize(("n_sites", "n_ids"), [(8, 15), (2, 30), (60, 10)])
def test_ids_that_restart_are_told_from_crossed_ones(n_sites, n_ids):
    rng, unit = np.random.default_rng(0), np.repeat(np.arange(n_sites * n_ids), 4)
    ids, sites = unit % n_ids, unit // n_ids
    noise, of_units = rng.normal(size=len(unit)), rng.normal(0, 3, len(unit))
    assert restarts_in(ids, sites, of_units[unit] + noise)
    assert not restarts_in(ids, sites, of_units[ids] + noise)
    assert not restarts_in(ids, sites, noise)
    assert not restarts_in(ids[::4], sites[::4], of_units[: n_sites * n_ids])  # each pair once


@pytest.mark.parametrize("as_factor", [True, False])
def test_ids_that_restart_get_an_effect_at_each_site(as_factor):
    unit = np.arange(240) // 4
    table = pd.DataFrame({"id": unit % 15, "site": np.array(list("abcd"))[unit // 15]})
    mean = np.random.default_rng(1).normal(0, 3, 60)[unit]
    model = ManyfitRegressor("id", factors=["site"] * as_factor, shared="linear", cv=2)
    assert rmse(mean, model.fit(table, mean + (Y - X["id"] - X["x"])[:240]).predict(table)) < 0.6


@pytest.mark.parametrize("slope", [0, 1])
def test_own_ranges_are_found_in_any_pattern_and_only_where_slopes_do_not_carry(slope):
    rng, task = np.random.default_rng(0), np.repeat(np.arange(40), 8)
    within, slopes = rng.normal(size=(320, 2)), rng.normal(slope, 1 - slope, (40, 2))[task]
    values, rest = (
        within + (6 * task % 17)[:, None],
        rng.normal(size=40)[task] + within[::-1, 0] / 2,
    )
    for acting, expected in ((within, [0, 1]), (values, None)):
        z = ((slopes * acting).sum(axis=1) + rest)[:, None]
        found = find_own_ranges(values, np.arange(2), task, 40, z)
        assert (found and found.places.tolist()) == expected


ARMS = np.array(["placebo", "low", "high"])[np.arange(N) // 12 % 3]
DECLARED = {
    "pandas": X.assign(arm=pd.Categorical(ARMS, ["unused", "placebo", "low", "high"])),
    "polars": pl.from_pandas(X).with_columns(arm=pl.Series(ARMS, dtype=pl.Enum(ARMS[:36:12]))),
    "pyarrow": pa.table(X.assign(arm=pd.Categorical(ARMS, ARMS[:36:12], ordered=True))),
}


@pytest.mark.parametrize("library", DECLARED)
def test_a_declared_order_sets_the_reference(library):
    model = plain().fit(DECLARED[library], Y + 5 * (ARMS == "high"))
    effects = as_table(model.shared_effects())
    assert effects.column(0).tolist() == ["intercept", "x", "arm=low", "arm=high"]
    np.testing.assert_allclose(effects.column(1)[2:], [0, 5], atol=0.2)
    np.testing.assert_allclose(model.predict(X.assign(arm=ARMS)), model.predict(DECLARED[library]))


def test_the_plain_model_keeps_a_category_of_many_levels_fixed():
    model = plain(categorical=["level"]).fit(X.assign(level=np.arange(N) // 20), Y)
    assert len(model.shared_effects()) == 61
    with pytest.raises(ValueError, match=r"2,400 categories, over the limit.*name it in factors"):
        model.fit(pd.concat([X, X]).assign(level=np.arange(2 * N)), np.tile(Y, 2))


@pytest.mark.parametrize("n_rows", [6, N])
@pytest.mark.parametrize("kind", ["bands", "large numbers", "arrow"])
def test_an_empty_cell_changes_no_other_row(kind, n_rows):
    codes = np.arange(N) % 3
    labels = pd.interval_range(0, 3) if kind == "bands" else 2**60 + np.arange(3)

    def read(codes):
        frame = pd.DataFrame({"c": pd.Categorical.from_codes(codes[:n_rows], labels)})
        return list(
            map(str, np.asarray(as_table(pa.table(frame) if kind == "arrow" else frame).labels(0)))
        )

    assert read(np.append(-1, codes[1:])) == ["None", *read(codes)[1:]]


@pytest.mark.parametrize("empty", [pa.array([None] * N, pa.string()), pa.nulls(N)])
def test_an_empty_arrow_column_is_not_used(empty):
    table = pa.table(X).append_column("empty", empty)
    np.testing.assert_allclose(plain().fit(table, Y).predict(table), plain().fit(X, Y).predict(X))


IDS = [uuid.UUID(int=number << 100) for number in X["id"].tolist()]
IN_ARROW = pa.array([one.bytes for one in IDS], pa.uuid())


@pytest.mark.parametrize(
    "table",
    [
        X.assign(id=IDS),
        pa.table({"id": IN_ARROW, "x": X["x"]}),
        X.assign(id=pd.array(IN_ARROW, pd.ArrowDtype(pa.uuid()))),
    ],
    ids=["objects", "pyarrow", "pandas on arrow"],
)
def test_uuids_are_ids_and_match_their_text(table):
    predicted = plain(unseen="error").fit(table, Y).predict(X.assign(id=list(map(str, IDS))))
    np.testing.assert_allclose(predicted, plain().fit(X, Y).predict(X), atol=1e-6)


def test_a_part_of_a_combined_id_may_be_empty_but_not_all():
    table = X.assign(region="north", id=X["id"].where(X["id"] > 0))
    for model in (
        plain(["region", "id"]),
        MultiTaskRegressor(["region", "id"], sharing.Mean(1.0), cv=2),
    ):
        assert rmse(Y, model.fit(table, Y).predict(table)) < 1.05
        with pytest.raises(ValueError, match=r"is empty.*first row 0"):
            model.fit(table.assign(region=[None] + ["north"] * (N - 1)), Y)


def test_bands_as_classes_are_saved(tmp_path):
    model = ManyfitClassifier("id", loss="ordinal", **PLAIN).fit(X[:200], pd.qcut(Y[:200], 3))
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").predict(X), model.predict(X))


@pytest.mark.parametrize("fewest", [0, 1])
def test_stacked_successes_and_failures_are_counts(fewest):
    rng, herd = np.random.default_rng(0), np.arange(60) // 4
    sizes = rng.integers(10, 30, 60)
    successes = rng.binomial(sizes, 0.1).clip(min=fewest)
    stacked = {"id": np.tile(herd, 2)}, np.arange(120) < 60, np.append(successes, sizes - successes)
    model = ManyfitClassifier("id", **PLAIN).fit(*stacked)
    assert any(
        f"as counts of {sizes.sum():,} observations" in note for note in model.summary().notes
    )
    counted = ManyfitClassifier("id", weights="repeats", **PLAIN).fit(*stacked)
    np.testing.assert_allclose(model.shared_effects()["se"], counted.shared_effects()["se"])


def test_the_summary_says_when_weights_are_relative():
    notes = plain().fit(X, Y, rng.uniform(1, 9, N)).summary().notes
    assert notes == ["The weights were read as relative; if they are not, set weights='repeats'."]
