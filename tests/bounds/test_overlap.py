"""Training rows are not taken as held out, and fresh rows that look like them are."""

import itertools

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.feature_selection import SelectKBest
from sklearn.pipeline import make_pipeline

import manyfit
from manyfit import MultiTaskClassifier, sharing
from manyfit._estimators.fitted_rows import remember_rows
from manyfit.bounds import certify
from manyfit.datasets import make_half_space_tasks

X, y, _ = make_half_space_tasks(10, 40, 30, flip=0.5)
TRAIN = np.arange(400) % 4 == 0


def classifier(task=0):
    return MultiTaskClassifier(task, sharing.Independent(alpha=1e-5), intercept_alpha=1.0)


def discrete(rng, n_rows, n_levels, flip=0.5):
    X = rng.integers([4, n_levels], size=(n_rows, 2))
    return X, (X[:, 1] % 2 == 0) ^ (rng.random(n_rows) < flip)


@pytest.fixture(scope="module")
def model():
    return classifier().fit(X[TRAIN], y[TRAIN])


@pytest.mark.parametrize(
    "rows",
    [np.arange(0, 400, 4), np.arange(396, 0, -4), np.arange(0, 60, 4), np.arange(400), range(99)],
    ids=["all", "all but one", "a few", "with fresh ones", "another split"],
)
def test_coin_flips_are_not_certified(model, rows):
    certificate = certify(model, X[rows], y[rows])
    assert not certificate.held_out
    assert certificate.bound >= 0.5
    assert "include training rows" in str(certificate)
    assert certify(model, X[~TRAIN], y[~TRAIN]).held_out


def test_rows_are_recognised_in_any_form_and_after_saving(model, tmp_path):
    rows, labels = X[TRAIN][1:], y[TRAIN][1:]
    for form in (sparse.csr_array(rows), rows.astype(np.float32), pd.DataFrame(rows)):
        assert not certify(model, form, labels.astype(float)).held_out
    frame = pd.DataFrame(X[TRAIN]).add_prefix("x").assign(x0=lambda f: "t" + f.x0.astype(str))
    classifier("x0").fit(frame, y[TRAIN]).save(tmp_path / "model")
    other = pl.from_pandas(frame[frame.columns[::-1]][1:]).with_columns(spare=1)
    assert not certify(manyfit.load(tmp_path / "model"), other, labels).held_out


def test_adapt_adds_its_rows_and_fit_forgets(model):
    adapted = model.adapt(X[1::4], y[1::4])
    assert [certify(adapted, X[k::4], y[k::4]).held_out for k in range(3)] == [False, False, True]
    assert certify(model, X[1::4], y[1::4]).held_out
    assert certify(adapted.fit(X[2::4], y[2::4]), X[::4], y[::4]).held_out


def test_rows_of_no_weight_are_fresh():
    model = classifier().fit(X, y, TRAIN * 3.0)
    assert certify(model, X[~TRAIN], y[~TRAIN]).held_out
    assert not certify(model, X[TRAIN], y[TRAIN]).held_out


def test_a_pipelines_training_rows_are_refused():
    pipeline = make_pipeline(SelectKBest(k=10), classifier(None)).fit(X[TRAIN], y[TRAIN])
    for rows in (TRAIN, np.arange(4, 400, 4)):
        with pytest.raises(ValueError, match=r"include training rows.*earlier steps"):
            certify(pipeline, X[rows], y[rows])
    assert certify(pipeline, X[~TRAIN], y[~TRAIN]).bound > 0.5


def test_a_model_with_no_bound_from_training_rows_refuses_them():
    cells = np.random.default_rng(0).permutation(np.argwhere(np.ones((12, 10))))
    values = cells.prod(axis=1) / 99
    model = manyfit.MatrixCompletion(alpha=0.01).fit(cells[:80], values[:80])
    with pytest.raises(ValueError, match=r"include training rows.*fit_certified"):
        certify(model, cells[1:], values[1:], y_range=(0, 1))


@pytest.mark.parametrize("n_levels", [2, 20, 200, 2000, 200_000])
@pytest.mark.parametrize("flip", [0.0, 0.5])
def test_fresh_discrete_rows_pass(n_levels, flip):
    rng = np.random.default_rng(0)
    model = classifier().set_params(typos="keep").fit(*discrete(rng, 100, 10))
    for n_old, n_new in itertools.product([30, 1000, 40_000], [30, 1000, 10_000]):
        remember_rows(model, *discrete(rng, n_old, n_levels, flip))
        assert certify(model, *discrete(rng, n_new, n_levels, flip)).held_out


@pytest.mark.parametrize("n_levels", [25, 250, 2500])
def test_discrete_training_rows_are_recognised(n_levels):
    X, y = discrete(np.random.default_rng(0), 2000, n_levels)
    assert not certify(classifier().fit(X, y), X[1:], y[1:]).held_out


@pytest.mark.parametrize(("copies", "flip"), [(1, 0.05), (1, 0.5), (2, 0.2), (20, 0.0), (20, 0.2)])
def test_a_design_that_is_measured_again_passes(copies, flip):
    X = np.tile(np.argwhere(np.ones((4, 20, 5))), (copies, 1))
    first, second = (X[:, 1] > 9) ^ (np.random.default_rng(0).random((2, len(X))) < flip)
    assert certify(classifier().fit(X, first), X, second).held_out


def test_a_table_of_counts_stands_for_its_rows():
    rng = np.random.default_rng(0)
    rows, counts = np.unique(np.column_stack(discrete(rng, 2000, 100)), axis=0, return_counts=True)
    model = classifier().fit(rows[:, :2], rows[:, 2] > 0, counts)
    assert certify(model, *discrete(rng, 500, 100)).held_out


def plain(estimator, **params):
    return estimator(0, shared="linear", slopes=(), **params)


@pytest.mark.parametrize(
    "estimator",
    [
        plain(manyfit.ManyfitRegressor, loss="squared", noise="shared"),
        plain(manyfit.ManyfitClassifier),
        manyfit.LatentSubcategoryClassifier(0, 2, alpha=0.1, task_alpha=0.1, n_init=1),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_other_estimators_know_their_rows_after_saving(estimator, tmp_path):
    y_range = None if is_classifier(estimator) else (-1, 1)
    estimator.fit(X[TRAIN, :3], y[TRAIN]).save(tmp_path / "model")
    model = manyfit.load(tmp_path / "model")
    with pytest.raises(ValueError, match=r"include training rows.*fit_certified"):
        certify(model, X[4::4, :3], y[4::4], y_range=y_range)
    assert certify(model, X[~TRAIN, :3], y[~TRAIN], y_range=y_range).vacuous


@pytest.mark.parametrize("method", ["update", "adapt"])
def test_rows_that_were_learned_later_are_known_too(method):
    frame = pd.DataFrame({
        "site": X[:, 0], "dose": np.where(X[:, 1] > 0, np.nan, X[:, 2]),
        "day": pd.date_range("2020", periods=400), "kind": np.where(X[:, 3] > 0, "a", None),
    })  # fmt: skip
    model = plain(manyfit.ManyfitClassifier).fit(frame[::4], y[::4])
    learned = getattr(model, method)(frame[1::4], y[1::4])
    for start in (4, 5):
        with pytest.raises(ValueError, match="include training rows"):
            certify(learned, pl.from_pandas(frame[start::4]), y[start::4])
    assert certify(learned, frame[2::4], y[2::4]).held_out
    assert certify(model, frame[1::4], y[1::4]).held_out


def test_a_default_of_several_targets_is_certified_over_them():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"site": rng.integers(4, size=200), "x": rng.normal(size=200)})
    Y = pd.DataFrame({"b": frame.x, "a": -frame.x}) + rng.normal(size=(200, 2)) / 3
    options = {"y_range": (-5, 5), "groups": range(100)}
    model = manyfit.ManyfitRegressor(shared="linear", slopes=[]).fit(frame[:100], Y[:100])
    certificate = certify(model, frame[100:], Y[100:][["a", "b"]], **options)
    assert certificate.n_tasks == 2
    assert certificate.empirical == pytest.approx(np.mean((model.predict(frame) - Y)[100:] ** 2))
    with pytest.raises(ValueError, match="for_target"):
        certify(model.set_params(task="site").fit(frame, Y), frame[100:], Y[100:], **options)
