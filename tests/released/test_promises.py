"""Programs written against a release keep working, and get the same results."""

import json

import numpy as np
import pytest
from released import interface, results
from released.model_files.make import FOLDER, MODELS
from sklearn.base import clone

import manyfit

PROMISED = json.loads(interface.RECORD.read_text())
RESULTS = np.load(results.RECORD)
# The rows that still hold. A new fit gives the last three, of an unseen task, the mean probability
# over tasks; the release gave that of the median task.
CORRECTED = {"fitted.classifier.predict_proba": slice(-3)}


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
        assert today[spelling] | {"choices": []} == flag | {"choices": []}, spelling
    assert not any(flag["required"] for spelling, flag in today.items() if spelling not in promised)


def assert_as_recorded(stage, name, model, tolerance):
    today = results.readings(name, model)
    keys = [key for key in RESULTS if key.startswith(f"{stage}.{name}.")]
    assert keys
    for key in keys:
        value = today[key.removeprefix(f"{stage}.")]
        rows = CORRECTED.get(key, ...)
        np.testing.assert_allclose(
            value[rows], RESULTS[key][rows], tolerance, tolerance, err_msg=key
        )


@pytest.mark.parametrize("name", MODELS)
def test_a_released_file_gives_the_same_predictions_and_intervals(name):
    assert_as_recorded("opened", name, manyfit.load(FOLDER / f"v1_{name}.manyfit"), 1e-10)


@pytest.mark.parametrize("name", MODELS)
def test_a_fit_gives_the_released_result(name, monkeypatch):
    if name == "auto":  # on the release's folds, which depended on the columns' positions
        monkeypatch.setattr("manyfit._tuning.folds._ranks", lambda own: np.arange(own.shape[1]))
    model = clone(MODELS[name][0])
    if name == "kernel":  # at the release's bandwidth, which came from a rule and is now validated
        model.set_params(kernel=manyfit.load(FOLDER / "v1_kernel.manyfit").kernel_)
    assert_as_recorded("fitted", name, model.fit(*results.table(name)), 2e-3)
