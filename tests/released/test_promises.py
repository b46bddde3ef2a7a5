"""Programs written against a release keep working, and its files give the same results."""

import json

import numpy as np
import polars as pl
import pytest
from released import interface, results
from released.model_files import make_wider
from released.model_files.make import FOLDER, MODELS
from sklearn.base import clone

import manyfit

PROMISED = json.loads(interface.RECORD.read_text())
RESULTS = np.load(results.RECORD)
# Defaults that have changed since, each with its upgrade step in the changelog.
for name in ("ManyfitClassifier", "ManyfitRegressor"):
    PROMISED["names"][f"manyfit.{name}.effects"][-1] = ["centered", "KEYWORD_ONLY", "True"]


def test_every_public_name_takes_the_arguments_that_it_took():
    today = interface.names()
    for name, promised in PROMISED["names"].items():
        assert all(argument in today[name] for argument in promised), name
        by_position = [argument for argument in promised if argument[1].startswith("POSITIONAL")]
        assert today[name][: len(by_position)] == by_position, name
        added = [argument for argument in today[name] if argument not in promised]
        assert all(default is not None for _, _, default in added), name


@pytest.mark.parametrize("command", [name.split()[1] for name in PROMISED if name != "names"])
def test_every_flag_means_what_it_meant(command):
    today, promised = interface.flags()[command], PROMISED[f"manyfit {command}"]
    for spelling, flag in promised.items():
        assert set(flag["choices"]) <= set(today[spelling]["choices"]), spelling
        assert today[spelling]["required"] <= flag["required"], spelling
        assert all(today[spelling][key] == flag[key] for key in ("is_flag", "default")), spelling
    assert not any(flag["required"] for spelling, flag in today.items() if spelling not in promised)


@pytest.mark.parametrize("name", MODELS)
def test_a_released_file_gives_the_same_predictions_and_intervals(name):
    today = results.readings(name, manyfit.load(FOLDER / f"v1_{name}.manyfit"))
    keys = [key for key in RESULTS if key.startswith(f"{name}.")]
    assert keys
    for key in keys:
        np.testing.assert_allclose(today[key], RESULTS[key], 1e-10, 1e-10, err_msg=key)


@pytest.mark.parametrize("name", make_wider.MODELS)
def test_a_released_blend_answers_as_it_did_and_still_learns(name):
    _, columns, target = make_wider.MODELS[name]
    path, rows = make_wider.FOLDER / f"{name}.manyfit", pl.read_csv(make_wider.FOLDER / "rows.csv")
    model, X, y = manyfit.load(path), rows[columns], rows[target]
    recorded = np.load(path.with_suffix(".npy"))
    np.testing.assert_allclose(make_wider.answers(model, X), recorded, 1e-6, 1e-6)
    renamed = X.with_columns(pl.col("shop") + 100)
    assert model.update(renamed, y).score(renamed, y) > model.score(X, y) - 0.1
    assert np.isfinite(model.explain(X[:5]).to_numpy()).all()


GIVEN_STRENGTHS = ["wide", "independent", "pooled", "mean", "graph", "trace_norm", "multilinear"]


@pytest.mark.parametrize("name", GIVEN_STRENGTHS)
def test_a_fit_in_which_nothing_is_tuned_gives_the_released_result(name):
    today = results.readings(name, clone(MODELS[name][0]).fit(*results.table(name)))
    today.pop("wide.predict_interval", None)  # each column now has a width of its own
    for key, value in today.items():
        np.testing.assert_allclose(value, RESULTS[key], 2e-3, 2e-3, err_msg=key)
