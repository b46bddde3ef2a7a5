"""The interface through which everything else reads a fitted model."""

import subprocess
import sys
import warnings

import numpy as np
import pytest
from released import results
from released.model_files.make import FOLDER, MODELS
from sklearn.base import clone

import manyfit
from manyfit._estimators.base import set_origin
from manyfit._loading import open_predictor
from manyfit._predictors import LinearPredictor, predictor_of

METHODS = ("predict_interval", "predict_proba", "decision_function", "predict_subcategory")


def path(name):
    return FOLDER / f"v1_{name}.manyfit"


@pytest.mark.parametrize("name", MODELS)
def test_a_files_predictor_answers_as_its_estimator_does(name):
    estimator, predictor = manyfit.load(path(name)), open_predictor(path(name))
    X, _ = results.table(name)
    assert predictor.estimator == type(estimator).__name__
    assert predictor.methods == {method for method in METHODS if hasattr(estimator, method)}
    assert [column.name for column in predictor.columns] == X.columns
    for method in ("predict", *predictor.methods):
        np.testing.assert_array_equal(getattr(predictor, method)(X), getattr(estimator, method)(X))
    for method in {"predict_interval", "predict_proba"} - predictor.methods:
        with pytest.raises(ValueError, match="gives no"):
            getattr(predictor, method)(X)


def test_columns_have_their_roles():
    predictor = open_predictor(path("mean"))
    roles = [column.role for column in predictor.columns]
    assert roles == ["task", "number", "category", "number", "number"]
    X, _ = results.table("mean")
    assert predictor.columns[2].levels.labels.tolist() == sorted(set(X["colour"]))
    assert predictor.tasks.labels.tolist() == sorted(set(X["site"]))


def test_predicting_from_a_file_imports_numpy_alone(tmp_path):
    linear = [name for name in MODELS if isinstance(open_predictor(path(name)), LinearPredictor)]
    for name in ("auto", "classifier", "kernel"):
        manyfit.load(path(name)).save(tmp_path / name)
    row = results.table("auto")[0].row(0, named=True)
    program = f"""
import sys
before = set(sys.modules)
from manyfit._loading import open_predictor
for path in sys.argv[1:]:
    model = open_predictor(path)
    for method in ("predict", *model.methods):
        getattr(model, method)([{row!r}])
loaded = {{name.partition(".")[0] for name in set(sys.modules) - before}}
print(*sorted(loaded - sys.stdlib_module_names))
"""
    command = [sys.executable, "-c", program, *map(path, linear), *tmp_path.iterdir()]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert len(linear) > 10
    assert printed.split() == ["manyfit", "numpy"]


@pytest.mark.parametrize("name", ["mean", "matrix"])
def test_the_rule_for_unseen_tasks_can_be_replaced(name):
    row = results.table(name)[0].row(0, named=True) | {"site": "new"}
    with pytest.raises(ValueError, match="not seen in fit: 'new'"):
        open_predictor(path(name), unseen="error").predict(row)


@pytest.mark.parametrize("name", ["pooled", "matrix", "tensor", "subcategories", "network"])
def test_the_origin_is_saved_but_does_not_survive_a_refit(name, tmp_path):
    estimator = manyfit.load(path(name))
    set_origin(estimator, {"file": "old.csv"})
    estimator.save(tmp_path / "model")
    assert open_predictor(tmp_path / "model").origin == {"file": "old.csv"}
    if name == "network":
        pytest.importorskip("jax")
    with warnings.catch_warnings(action="ignore"):
        estimator.set_params(max_iter=1).fit(*results.table(name))
    assert predictor_of(estimator).origin == {}


@pytest.mark.parametrize("name", ["independent", "auto", "classifier"])
def test_an_unseen_task_gets_the_weights_of_that_name(name):
    model = manyfit.load(path(name)).set_params(unseen="ignore")
    X = results.table(name)[0].to_dict(as_series=False)
    X["site"] = ["new"] * len(X["site"])
    features = predictor_of(model).queries(X)[0]
    np.testing.assert_allclose(
        getattr(model, "decision_function", model.predict)(X),
        features @ model.unseen_coef_.T + model.unseen_intercept_,
    )


def test_dir_lists_what_the_kind_of_sharing_adds():
    model = manyfit.load(path("dictionary"))
    assert "codes_" in dir(model)
    assert "codes_" not in dir(clone(model))
