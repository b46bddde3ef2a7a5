"""Certificates, mostly on tasks whose risk is known exactly."""

import json

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.metrics import pairwise_kernels
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import manyfit
from manyfit import Kernel, MultiTaskClassifier, MultiTaskRegressor, sharing
from manyfit._app.reproduce.excess_risk import NOISE, exact_excess
from manyfit._predictors import predictor_of
from manyfit.bounds import certify, certify_excess, held_out_bound
from manyfit.bounds._spaces import fixed_kernel
from manyfit.datasets import make_half_space_tasks

PAPERS = {"fit_shared": False, "fit_intercept": False, "standardize": False}
FIXED = {"sharing": sharing.Mean(alpha=0.01), "shared_alpha": 0.01, "intercept_alpha": 0.1}


def true_error(model, truth, flip=0.0):
    cosines = (model.coef_ * truth).sum(axis=1) / np.linalg.norm(model.coef_, axis=1)
    return flip + (1 - 2 * flip) * np.arccos(cosines.clip(-1, 1)).mean() / np.pi


def regression(n_tasks, n_rows, seed=0):
    """Targets lie within 0.6 of 0."""
    X, _, truth = make_half_space_tasks(n_tasks, n_rows, 5, random_state=seed)
    noise = np.random.default_rng(seed + 99).uniform(-NOISE, NOISE, len(X))
    return X, (X[:, 1:] * truth.repeat(n_rows, axis=0)).sum(axis=1) / 2 + noise, truth / 2


@pytest.fixture(scope="module")
def fitted():
    X, y, _ = make_half_space_tasks(10, 100, 5)
    return MultiTaskClassifier(0, **FIXED).fit(X[::2], y[::2]), X[1::2], y[1::2]


@pytest.mark.parametrize("kind", [sharing.TraceNorm(alpha=0.02), sharing.Independent(alpha=1e-3)])
def test_ten_thousand_held_out_rows_come_within_two_points(kind):
    X, y, truth = make_half_space_tasks(100, 120, 30)
    train = np.arange(len(y)) % 120 < 20
    model = MultiTaskClassifier(0, kind, **PAPERS).fit(X[train], y[train])
    assert 0 <= certify(model, X[~train], y[~train]).bound - true_error(model, truth) <= 0.02


def test_sphere_from_training_rows_with_everything_fitted():
    X, y, _ = make_half_space_tasks(500, 1000, 20)
    certificate = certify(MultiTaskClassifier(0, tol=1e-2, **FIXED).fit(X, y), X, y, held_out=False)
    assert certificate.bound <= 0.47
    assert certificate.bound == pytest.approx(sum(certificate.terms.values()))


@pytest.mark.parametrize("kernel", [None, "rbf", "poly", "laplacian", "tanimoto"])
def test_memorised_random_labels_are_not_certified(kernel):
    X, y, _ = make_half_space_tasks(10, 10, 30, flip=0.5)
    model = MultiTaskClassifier(0, sharing.Independent(alpha=1e-5), kernel=kernel).fit(X, y)
    certificate = certify(model, X, y, held_out=False)
    assert certificate.empirical < 0.05
    assert certificate.bound >= 0.5


@pytest.mark.parametrize("flip", [0.1, 0.5])
def test_both_bounds_cover_the_exact_error(flip):
    for seed in range(10):
        X, y, truth = make_half_space_tasks(5, 4000, 3, flip=flip, random_state=seed)
        model = MultiTaskClassifier(0, sharing.Independent(alpha=1e-3), **PAPERS)
        error = true_error(model.fit(X[::2], y[::2]), truth, flip)
        assert error <= certify(model, X[1::2], y[1::2], delta=0.01).bound < error + 0.04
        assert error <= certify(model, X[::2], y[::2], held_out=False).bound < error + 0.4


def test_regression_covers_the_exact_error_in_any_units():
    X, y, truth = regression(5, 4000)
    model = MultiTaskRegressor(0, **FIXED).fit(X, y)
    risk = np.mean(((model.coef_ - truth) ** 2).sum(1) / 5 + model.intercept_**2) + NOISE**2 / 3
    plain = certify(model, X, y, held_out=False, y_range=(-1, 1))
    assert risk < plain.bound < 0.5
    model.fit(X, 10 * y + 1000)
    moved = certify(model, X, 10 * y + 1000, held_out=False, y_range=(990, 1010))
    assert moved.bound == pytest.approx(100 * plain.bound, rel=1e-3)


def test_awkward_units_cost_little():
    X, y, _ = make_half_space_tasks(5, 4000, 3)
    awkward = X * [1, 1e-4, 1, 1e6] + [0, 0, 2000, 0]
    plain, moved, thin = (
        certify(MultiTaskClassifier(0, **FIXED).fit(Z, y), Z, y, held_out=False).bound
        for Z in (X, awkward, sparse.csr_array(X))
    )
    assert plain < moved < plain + 0.08 < 0.5
    assert thin == pytest.approx(plain, abs=1e-3)


@pytest.mark.parametrize("name", ["rbf", "laplacian", "poly", "linear"])
@pytest.mark.parametrize("intercept", [True, False])
def test_the_fixed_kernels_space_holds_the_fitted_one(name, intercept):
    X, y, _ = make_half_space_tasks(2, 40, 3)
    X = X * [1, 0.1, 3, 20] + [0, 1, -7, 0]
    kernel = Kernel(name, n_components=2 if name == "linear" else None)
    model = MultiTaskClassifier(0, kernel=kernel, fit_intercept=intercept, **FIXED).fit(X, y)
    fixed, inputs, growth, _ = fixed_kernel(predictor_of(model).kernel_map, X[:, 1:])
    own = predictor_of(model).features(X[:, 1:])
    gram = pairwise_kernels(inputs, metric=fixed.name, filter_params=True, **fixed.get_params())
    # Aronszajn's criterion for one kernel's unit ball to lie in a ball of another.
    assert np.linalg.eigvalsh(growth**2 * gram - own @ own.T)[0] > -1e-9 * gram.max()
    assert 1 <= growth < 1.1


def test_a_kernel_model_gets_a_useful_bound_from_training_rows():
    rng = np.random.default_rng(0)
    y, angle = rng.integers(2, size=3000), rng.uniform(0, 7, 3000)
    X = np.column_stack([np.arange(3000) % 2, y * np.cos(angle), y * np.sin(angle)])
    model = MultiTaskClassifier(0, kernel=Kernel(n_components=30), **FIXED).fit(X, y)
    assert 0.05 < certify(model, X, y, held_out=False).bound < 0.5


def test_every_task_counts_alike_and_predictions_are_clipped():
    X, y, _ = regression(3, 40)
    model = MultiTaskRegressor(0, **FIXED).fit(X, 5 * y)
    X, y = X[35:], y[35:]
    errors = pd.Series((model.predict(X).clip(-0.6, 0.6) - y) ** 2).groupby(X[:, 0]).mean()
    assert certify(model, X, y, y_range=(-0.6, 0.6)).empirical == pytest.approx(errors.mean())


def test_sentences_and_dict(fitted):
    certificate = certify(*fitted)
    text = str(certificate)
    assert float(text.split("is at most ")[1].split(".\n")[0]) >= certificate.bound
    assert all(words in text for words in ("95%", "10 tasks", "500 held-out", "independent"))
    assert json.loads(json.dumps(certificate.to_dict())) == certificate.to_dict()
    model, X, y = fitted
    assert "vacuous" in str(certify(model, X[:1], -model.predict(X[:1])))
    assert certify(model, X[::-1], y[::-1]).bound == pytest.approx(certificate.bound)


@pytest.mark.parametrize("held_out", [True, False])
def test_absent_and_unseen_tasks_change_the_claim(fitted, held_out):
    model, X, y = fitted
    X = X[:400] + np.eye(6)[0] * 100 * (X[:400, :1] == 0)
    certificate = certify(model, X, y[:400], held_out)
    assert certificate.n_tasks == 8
    assert "no rows: 0, 8, 9" in str(certificate).replace(".0", "")
    assert "did not see" in str(certificate)
    with pytest.warns(manyfit.UnseenWarning):
        assert certificate.empirical == pytest.approx(1 - model.score(X, y[:400]))


def test_many_classes_need_held_out_rows_and_a_new_one_is_an_error(fitted):
    _, X, _ = fitted
    y = np.array(["a", "b", "c"])[X[:, 1:4].argmax(axis=1)]
    model = MultiTaskClassifier(0, **FIXED).fit(X[::2], y[::2])
    fresh = y[1::2].copy()
    fresh[0] = "d"
    assert certify(model, X[1::2], fresh).empirical == pytest.approx(
        np.mean(model.predict(X[1::2]) != fresh)
    )
    with pytest.raises(ValueError, match="two classes, and there are 3"):
        certify(model, X[::2], y[::2], held_out=False)


def test_a_wide_y_gets_a_bound_only_with_each_row_counted_once(fitted):
    X = fitted[1][:, 1:]
    y = pd.DataFrame(X[:, :3] > 0, columns=list("cab"))
    model = MultiTaskClassifier(**FIXED).fit(X[::2], y[::2])
    for held_out in (True, False):
        with pytest.raises(ValueError, match="share rows"):
            certify(model, X[1::2], y[1::2], held_out)
    expected = held_out_bound((model.predict(X[1::2]) != y[1::2]).mean(axis=1))
    certificate = certify(model, X[1::2], y[1::2][list("abc")], groups=range(250))
    assert certificate.bound == pytest.approx(expected.value)


def test_a_common_design_restricts_the_claim(fitted):
    model, X, y = fitted
    common = np.column_stack([X[:, 0], np.tile(X[:50, 1:], (10, 1))])
    assert "same inputs" in str(certify(model, common, y))
    assert not certify(model, X, y).notes


def test_weights_in_fit_do_not_enter_the_claim(fitted):
    _, X, y = fitted
    model = MultiTaskClassifier(0, **FIXED).fit(X, y, sample_weight=np.full(len(y), 1000.0))
    unweighted = MultiTaskClassifier(0, **FIXED).fit(X, y)
    assert certify(model, X, y, False).bound == pytest.approx(
        certify(unweighted, X, y, False).bound, abs=1e-3
    )


def test_searches_and_pipelines(fitted):
    model, X, y = fitted
    search = GridSearchCV(model, {"shared_alpha": [0.01]}, cv=[(range(500), range(500))])
    assert certify(search.fit(X, y), X, y, False) == certify(search.best_estimator_, X, y, False)
    pipeline = make_pipeline(FunctionTransformer(np.fliplr), model)
    assert certify(pipeline, np.fliplr(X), y) == certify(model, X, y)
    with pytest.raises(ValueError, match="earlier steps"):
        certify(pipeline, np.fliplr(X), y, held_out=False)


def test_refusals_give_the_reason(fitted):
    X, y, _ = regression(3, 20)
    model = MultiTaskRegressor(0, missing="impute", **FIXED).fit(X, y)
    holed = np.where(X[0, 1] == X, np.nan, X)
    custom = MultiTaskRegressor(0, kernel=lambda a, b: a @ b.T, **FIXED).fit(X, y)
    for reason, call in {
        "without y_range": lambda: certify(model, X, y),
        "outside y_range": lambda: certify(model, X, y, y_range=(0, 1)),
        "two finite numbers": lambda: certify(model, X, y, y_range=(1, -1)),
        "for regression": lambda: certify(*fitted, y_range=(0, 1)),
        "delta=95": lambda: certify(*fitted, delta=95),
        "labels that fit did not see": lambda: certify(*fitted[:2], fitted[2].astype(str)),
        "filled with means": lambda: certify(model, holed, y, False, y_range=(-1, 1)),
        "callable kernel": lambda: certify(custom, X, y, False, y_range=(-1, 1)),
        "independent rows": lambda: certify(*fitted, False, groups=range(500)),
        "held_out_bound": lambda: certify(Ridge().fit(X, y), X, y),
        "above input_bound": lambda: certify_excess(*fitted, input_bound=0.9),
    }.items():
        with pytest.raises(ValueError, match=reason):
            call()
    with pytest.raises(NotFittedError):
        certify(MultiTaskRegressor(0), X, y)


def test_excess_bound_covers_the_exact_excess():
    for seed in range(3):
        X, y, truth = regression(10, 500, seed)
        model = MultiTaskRegressor(0, sharing.TraceNorm(radius=0.75), loss="absolute", **PAPERS)
        certificate = certify_excess(model.set_params(tol=1e-2).fit(X, y), X, y, input_bound=1)
        assert exact_excess(model.coef_ - truth) < certificate.bound < 0.4
        assert certificate.terms["optimisation"] <= model.gap_ * model.objective_ * (1 + 1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"sharing": sharing.TraceNorm(radius=1.0), "task_weight": "equal", **PAPERS},
        {"sharing": sharing.TraceNorm(alpha=0.05), "task_weight": "equal", **PAPERS},
        {"sharing": sharing.TraceNorm(radius=1.0), **PAPERS},
        FIXED,
    ],
)
def test_optimisation_term_is_at_least_the_true_gap(options):
    X, y, _ = make_half_space_tasks(3, 30, 4, flip=0.1)
    X, y, task = X[20:], y[20:], X[20:, 0].astype(int)
    model = MultiTaskClassifier(0, loss="hinge", tol=1e-2, **options).fit(X, y)
    certificate = certify_excess(model, X, y, input_bound=1)
    radius = float(certificate.notes[0].split("radius ")[1][:-1])
    features = np.column_stack([X[:, 1:], np.full(len(y), model.fit_intercept)])
    W, counts = cp.Variable((3, 5)), np.bincount(task)
    losses = cp.pos(1 - cp.multiply(y, cp.sum(cp.multiply(features, W[task]), axis=1)))
    ball = cp.normNuc(np.diag(np.sqrt(counts.mean() / counts)) @ W) <= radius * 3**0.5
    least = cp.Problem(cp.Minimize(losses @ (1 / (3 * counts[task]))), [ball]).solve(cp.CLARABEL)
    gap = certificate.empirical - least
    assert gap - 1e-3 <= certificate.terms["optimisation"]
    if "task_weight" in options:
        assert certificate.terms["optimisation"] < gap + 0.02


@pytest.mark.parametrize(
    ("name", "options"), [("MatrixCompletion", {}), ("TensorCompletion", {"method": "trace"})]
)
def test_completion_is_certified_as_a_mean_over_cells(name, options):
    cells = np.random.default_rng(0).permutation(np.argwhere(np.ones((12, 10))))
    values = cells.prod(axis=1) / 99
    model = getattr(manyfit, name)(alpha=0.01, **options).fit(cells[:80], values[:80])
    certificate = certify(model, cells[80:], values[80:], y_range=(0, 1))
    errors = (model.predict(cells[80:]).clip(0, 1) - values[80:]) ** 2
    assert certificate.bound == pytest.approx(held_out_bound(errors).value)
    assert "over cells" in str(certificate)
    with pytest.raises(ValueError, match=f"not {name}"):
        certify(model, cells[:80], values[:80], held_out=False, y_range=(0, 1))


def test_other_estimators_are_certified_on_held_out_rows(fitted):
    _, X, y = fitted
    model = manyfit.LatentSubcategoryClassifier(0, 2, alpha=0.1, task_alpha=0.1)
    certificate = certify(model.fit(X[::2], y[::2]), X[1::2], y[1::2])
    assert certificate.empirical == pytest.approx(1 - model.score(X[1::2], y[1::2]))
    assert certificate.empirical < certificate.bound < certificate.empirical + 0.1


def test_a_loaded_model_gets_the_same_certificate(fitted, tmp_path):
    model, X, y = fitted
    model.save(tmp_path / "model")
    assert certify(manyfit.load(tmp_path / "model"), X, y, False) == certify(model, X, y, False)


def test_a_search_over_kernels_is_paid_for_even_if_it_ends_on_none():
    X, y, _ = make_half_space_tasks(3, 2000, 3)
    kernels = [None, Kernel("rbf", 1.0, 2), Kernel("laplacian", 1.0, 2)]
    grid = {"kernel": kernels, "shared_alpha": [0.01, 0.02]}
    split = [(range(0, 6000, 20), range(1, 6000, 20))]
    search = GridSearchCV(MultiTaskClassifier(0, **FIXED), grid, cv=split).fit(X, y)
    best = search.best_estimator_
    assert best.kernel is None
    paid, unpaid = certify(search, X, y, False), certify(best, X, y, False)
    assert unpaid.bound < paid.bound == certify(best, X, y, False, 0.05 / 3).bound
    assert "3 choices of kernel" in str(paid)
    assert "whether there is a kernel" in str(unpaid)


def test_a_bound_that_a_constant_meets_is_vacuous(fitted):
    model, X, y = fitted
    assert not certify(model, X, y).vacuous
    rare = np.where(X[:, 1] > 0.85, 1, -1)
    certificate = certify(
        MultiTaskClassifier(0, **FIXED).fit(X[::2], rare[::2]), X[1::2], rare[1::2]
    )
    assert certificate.baseline == pytest.approx(np.mean(rare[1::2] == 1))
    assert certificate.vacuous
    assert certificate.bound < 0.1
    assert "says nothing, since a constant" in str(certificate)
    X, y, _ = regression(3, 2000)
    model = MultiTaskRegressor(0, **FIXED).fit(X[::2], y[::2])
    narrow, wide = (certify(model, X[1::2], y[1::2], y_range=(-r, r)) for r in (1, 10))
    assert wide.baseline == pytest.approx(y[1::2].var())
    assert (narrow.vacuous, wide.vacuous, wide.bound < 10) == (False, True, True)


def test_groups_need_sizes_that_say_nothing_of_the_loss(fitted):
    assert "a group's size" in str(certify(*fitted, groups=np.arange(500) // 2))
    rng, by_rows, by_groups, unrelated = np.random.default_rng(0), [], [], []
    for _ in range(100):
        is_large = rng.random(100) < 0.01
        group = np.arange(100).repeat(np.where(is_large, 100, 1))
        by_rows.append(held_out_bound(is_large[group], groups=group).value)
        by_groups.append(held_out_bound(is_large).value)
        unrelated.append(held_out_bound((rng.random(100) < 0.3)[group], groups=group).value)
    assert np.mean(np.less(by_rows, 0.5)) > 0.2  # the stated assumption is needed
    assert np.mean(np.less(by_groups, 0.01)) <= 0.05
    assert np.mean(np.less(unrelated, 0.3)) <= 0.05
