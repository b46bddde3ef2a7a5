"""Saving and loading."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from oracle import small_tasks
from released.model_files.make import answers
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GroupKFold, KFold, RepeatedKFold

import manyfit
from manyfit import ModelFileError, MultiTaskClassifier, MultiTaskRegressor, sharing
from manyfit._loading import open_predictor
from manyfit.model_selection import TaskKFold


@pytest.fixture(scope="module")
def table():
    X, y = small_tasks()
    frame = pd.DataFrame(X[:, 1:], columns=list("abcd"))
    return frame.assign(site=[f"é{t:.0f}" for t in X[:, 0]], kind=["u", "v"] * 26 + ["w"]), y


@pytest.fixture(scope="module")
def fitted(table):
    return MultiTaskRegressor("site", sharing.RandomEffects()).fit(*table)


@pytest.fixture
def saved(fitted, tmp_path):
    fitted.save(tmp_path / "model")
    return tmp_path / "model"


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(members)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


@pytest.mark.parametrize(
    "model",
    [
        MultiTaskRegressor("site"),
        MultiTaskRegressor(["site"], [sharing.Mean(), sharing.Pooled()], cv=TaskKFold("site", 3)),
        MultiTaskRegressor(
            "site", sharing.Graph(pd.DataFrame({"a": ["é1"], "b": ["é2"]}), 1.0, 1.0)
        ),
        MultiTaskClassifier("site", sharing.TraceNorm(), random_state=np.random.RandomState(0)),
    ],
    ids=["auto", "list", "graph", "classifier"],
)
def test_round_trip(table, tmp_path, model):
    X, y = table
    y = (
        np.array(list("xyz"))[np.digitize(y, [0, 1])]
        if isinstance(model, MultiTaskClassifier)
        else y
    )
    model.fit(X, y).save(tmp_path / "model")
    loaded = manyfit.load(tmp_path / "model")
    assert type(loaded) is type(model)
    np.testing.assert_array_equal(
        loaded.__manyfit_predictor__().scores(X), model.__manyfit_predictor__().scores(X)
    )
    np.testing.assert_equal(loaded.cv_results_, model.cv_results_)
    pd.testing.assert_frame_equal(loaded.coef_table(), model.coef_table())
    np.testing.assert_array_equal(loaded.adapt(X[:9], y[:9]).coef_, model.adapt(X[:9], y[:9]).coef_)


def test_a_file_does_not_grow_with_the_rows(tmp_path):
    for rows in (400, 4000):  # both past the 2,048 rows whose hashes are kept
        model = MultiTaskRegressor(0, sharing.RandomEffects()).fit(*small_tasks(sizes=[rows] * 6))
        model.save(tmp_path / str(rows))
    assert (tmp_path / "4000").stat().st_size < (tmp_path / "400").stat().st_size + 100


def test_a_failed_save_keeps_the_old_file(table, saved):
    before = saved.read_bytes()
    with pytest.raises(ValueError, match="cannot be saved: random_state holds a Generator"):
        model = MultiTaskRegressor("site", sharing.Pooled(), random_state=np.random.default_rng(0))
        model.fit(*table).save(saved)
    with pytest.raises(NotFittedError):
        MultiTaskRegressor().save(saved)
    assert saved.read_bytes() == before


def test_an_interrupted_save_leaves_nothing_behind(saved, monkeypatch):
    def interrupt(*args, **kwargs):
        raise KeyboardInterrupt

    model, before = manyfit.load(saved), saved.read_bytes()
    monkeypatch.setattr(np.lib.format, "write_array", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_any_damage_is_reported_or_harmless(table, saved):
    content, expected = saved.read_bytes(), manyfit.load(saved).predict(table[0])
    for place in range(0, len(content), 149):
        saved.write_bytes(content[:place])
        with pytest.raises(ModelFileError, match="damaged or is not a manyfit model"):
            manyfit.load(saved)
        saved.write_bytes(content[:place] + bytes([content[place] ^ 8]) + content[place + 1 :])
        try:
            loaded = manyfit.load(saved)
        except ModelFileError:
            continue
        np.testing.assert_array_equal(loaded.predict(table[0]), expected)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"format_version": 2', '"format_version": 3'),
        ('"linear_model"', '"os.system"'),
        ('"y_center":', '"y_scale": 2, "y_center":'),
        ('"huber_delta":', '"momentum": 2, "huber_delta":'),
        ('"gap_":', '"_calibration": 2, "gap_":'),
    ],
)
@pytest.mark.parametrize("read", [manyfit.load, open_predictor])
def test_a_newer_file_asks_for_an_upgrade(saved, old, new, read):
    rewrite(saved, lambda m: m.update({"model.json": m["model.json"].decode().replace(old, new)}))
    with pytest.raises(ModelFileError, match=r"newer manyfit.*upgrade"):
        read(saved)


@pytest.mark.parametrize("cv", [KFold(3, shuffle=True, random_state=1), GroupKFold(3)])
def test_a_splitter_is_saved_and_splits_alike_again(table, tmp_path, cv):
    model = MultiTaskRegressor("site", sharing.Pooled(), cv=cv).fit(*table)
    model.save(tmp_path / "model")
    loaded = manyfit.load(tmp_path / "model")
    assert repr(loaded.cv) == repr(cv)
    np.testing.assert_equal(loaded.fit(*table).cv_results_, model.cv_results_)


@pytest.mark.parametrize("as_folds", [False, True])
def test_any_other_cv_is_saved_as_a_note(table, tmp_path, as_folds):
    cv = RepeatedKFold(n_splits=2, n_repeats=1, random_state=0)
    model = MultiTaskRegressor("site", sharing.Pooled(), cv=cv.split(*table) if as_folds else cv)
    model.fit(*table).save(tmp_path / "model")
    loaded = manyfit.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(table[0]), model.predict(table[0]))
    with pytest.raises(ValueError, match=r"cv=(RepeatedKFold|a generator).*give cv again"):
        loaded.fit(*table)


def test_a_splitter_of_groups_holds_out_whole_tasks(table):
    X, y = table
    folds = list(GroupKFold(3).split(X, y, X["site"]))
    by_hand, by_task, from_dict = (
        MultiTaskRegressor("site", sharing.Mean(), cv=cv).fit(rows, y).cv_results_
        for cv, rows in [(folds, X), (GroupKFold(3), X), (GroupKFold(3), X.to_dict("list"))]
    )
    np.testing.assert_equal(by_task, by_hand)
    np.testing.assert_equal(from_dict, by_hand)
    with pytest.raises(ValueError, match="holds out whole tasks, but no column of X names a task"):
        MultiTaskRegressor(cv=GroupKFold(3)).fit(X[["a", "b"]], y)


def test_a_pickled_array_is_refused(saved):
    buffer = io.BytesIO()
    np.save(buffer, np.array([{}]), allow_pickle=True)
    rewrite(saved, lambda members: members.update({"arrays/0.npy": buffer.getvalue()}))
    with pytest.raises(ModelFileError, match="damaged"):
        manyfit.load(saved)


def test_a_file_that_unpacks_too_far_is_refused(saved, monkeypatch):
    monkeypatch.setattr("manyfit._model.archive.MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(ModelFileError, match="would unpack to"):
        manyfit.load(saved)


def test_a_file_is_json_and_arrays_with_no_class_path(saved):
    with zipfile.ZipFile(saved) as archive:
        text = archive.read("model.json").decode()
        assert {Path(name).suffix for name in archive.namelist()} == {".json", ".npy"}
    assert json.loads(text)["format_version"] == 2
    assert "manyfit." not in text


KEPT = Path(__file__).parents[1] / "released" / "model_files"


@pytest.mark.parametrize("path", sorted(KEPT.glob("*.manyfit")), ids=lambda path: path.stem)
def test_released_files_still_open_whole(path, tmp_path):
    model, rows = manyfit.load(path), pd.read_csv(KEPT / "rows.csv")
    X = rows[list(model.feature_names_in_)]
    scores = getattr(model, "decision_function", model.predict)(X)
    if not path.stem.startswith("v1"):  # tests/released/results.npz has those files' intervals
        scores = answers(model, X)
    np.testing.assert_allclose(scores, np.load(path.with_suffix(".npy")), rtol=1e-6, atol=1e-6)
    if hasattr(model, "predict_interval"):
        assert np.isfinite(model.predict_interval(X)).all()
    if hasattr(model, "adapt"):
        target = "label" if hasattr(model, "classes_") else "value"
        y = rows[["value", "other"] if path.stem == "v1_wide" else target]
        assert model.adapt(X, y).score(X, y) > 0
    model.save(tmp_path / "again")
    np.testing.assert_array_equal(manyfit.load(tmp_path / "again").predict(X), model.predict(X))
