"""The figures show the right numbers, on the axes that they are given."""

import io

import numpy as np
import polars as pl
import pytest
from matplotlib import pyplot, rc_context
from matplotlib.figure import Figure
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError

from manyfit import (
    LatentSubcategoryClassifier,
    ManyfitClassifier,
    ManyfitRegressor,
    MultiTaskClassifier,
    MultiTaskRegressor,
    bounds,
    datasets,
    model_selection,
    plot,
    sharing,
)

FIXED = {"shared_alpha": 0.1, "intercept_alpha": 0.1}
OF_WEIGHTS = [plot.spectrum, plot.coefficient_map, plot.directions, plot.task_map]


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(scope="module")
def table():
    X, y, _ = datasets.make_low_rank_tasks(12, 20, 4, 2, noise=0.3)
    features = pl.DataFrame(X[:, 1:] * [1, 10, 100, 1], schema=["a", "$\\b$", "c", "_d"])
    return features.with_columns(shop=pl.Series([f"$\\oops {t:02.0f}$" for t in X[:, 0]])), y


@pytest.fixture(scope="module", params=[sharing.TraceNorm(), sharing.Mean()], ids=str)
def model(request, table):
    return MultiTaskRegressor("shop", request.param, **FIXED).fit(*table)


def standardized(model, X):
    return model.coef_ * X.drop("shop").to_numpy().std(axis=0)


def svg(ax):
    text = io.StringIO()
    with rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(text, format="svg")
    return text.getvalue()


def test_spectrum_directions_and_task_map_are_principal_components(model, table):
    weights = standardized(model, table[0])
    pca = PCA(2).fit(weights)
    bars, heat, points = Figure().subplots(3)
    heights = [bar.get_height() for bar in plot.spectrum(model, ax=bars).patches]
    np.testing.assert_allclose(heights[:2], pca.explained_variance_ratio_)
    plot.directions(model, n_directions=2, ax=heat)
    order = np.argsort(-(pca.explained_variance_ @ pca.components_**2))
    np.testing.assert_allclose(heat.images[0].get_array(), pca.components_.T[order], atol=1e-8)
    offsets = plot.task_map(model, ax=points).collections[0].get_offsets()
    np.testing.assert_allclose(offsets, pca.transform(weights), atol=1e-8)


def test_coefficient_map_labels_each_weight(model, table, ax):
    weights = standardized(model, table[0])
    plot.coefficient_map(model, max_features=3, ax=ax)
    features, tasks = (
        [label.get_text().replace("\\$", "$") for label in labels]
        for labels in (ax.get_yticklabels(), ax.get_xticklabels())
    )
    columns = [table[0].columns.index(name) for name in features]
    assert columns == list(np.argsort(-np.mean(weights**2, axis=0))[:3])
    rows = [list(model.tasks_).index(name) for name in tasks]
    np.testing.assert_allclose(ax.images[0].get_array(), weights[rows][:, columns].T)


@pytest.mark.parametrize(
    ("draw", "text"),
    [(plot.coefficient_map, ">$\\b$<"), (plot.directions, ">$\\b$<"), (plot.task_map, ">$\\oops")],
)
def test_names_are_not_mathtext(model, ax, draw, text):
    assert draw(model, ax=ax) is ax
    assert text in svg(ax)


def test_without_axes_a_new_figure_is_made(model):
    pyplot.switch_backend("agg")
    first, second = plot.spectrum(model), plot.spectrum(model)
    assert first.figure is not second.figure
    pyplot.close(first.figure)
    pyplot.close(second.figure)


def test_validation_path_rings_the_chosen_strength(model, ax):
    plot.validation_path(model, ax=ax)
    results = model.cv_results_
    tried = zip([p["alpha"] for p in results["params"]], results["mean_test_loss"], strict=True)
    np.testing.assert_allclose(ax.lines[0].get_xydata(), sorted(tried))
    assert ax.collections[-1].get_offsets()[0, 0] == model.sharing_.alpha
    with pytest.raises(ValueError, match="'radius' was not varied in fit; choose from 'alpha'"):
        plot.validation_path(model, "radius", ax=ax)


def test_kinds_without_a_path_are_points(table, ax):
    kinds = [sharing.Mean(0.1), sharing.Pooled()]
    plot.validation_path(MultiTaskRegressor("shop", kinds, **FIXED).fit(*table), ax=ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["Mean", "Pooled"]


@pytest.mark.parametrize("is_ragged", [False, True])
def test_task_gains(table, ax, is_ragged):
    X, y = table
    kept = np.arange(240) % 20 < (8 + np.arange(240) // 20 if is_ragged else 20)
    errors = model_selection.compare(
        X.filter(kept), y[kept], task="shop", sharings=[sharing.Mean(0.1)], cv=2, per_task=True
    )
    x, gains = plot.task_gains(errors.to_pandas(), ax=ax).collections[0].get_offsets().T
    np.testing.assert_allclose(gains, errors["Independent"] - errors["Mean"])
    np.testing.assert_array_equal(
        x, errors["n_rows"] if is_ragged else 1 + (-gains).argsort().argsort()
    )
    assert ">$\\oops" in svg(ax)
    with pytest.raises(ValueError, match="did you mean 'Mean'"):
        plot.task_gains(errors, "mean")
    with pytest.raises(ValueError, match="per_task=True"):
        plot.task_gains(errors.drop("n_rows"))


def test_bound_curves(ax):
    arguments = {"n_tasks": [2, 100, 10_000], "n_rows": 20, "radius": 1, "cov_norm": 0.1}
    plot.bound_curves(bounds.trace_norm_bound, ax=ax, **arguments)
    value = bounds.trace_norm_bound(**arguments).value
    whole, said, *terms = (line.get_ydata() for line in ax.lines[:5])
    np.testing.assert_allclose(whole, value)
    np.testing.assert_allclose(said, [np.nan, *value[1:]])
    np.testing.assert_allclose(sum(terms), value)
    plot.bound_curves(bounds.kakade_rate, n_features=50, terms=False, ax=ax, **arguments)
    assert ax.get_legend().texts[-1].get_text() == "kakade rate (a rate only)"
    with pytest.raises(ValueError, match="exactly one argument"):
        plot.bound_curves(bounds.trace_norm_bound, **arguments | {"n_tasks": 5})


@pytest.mark.parametrize("draw", OF_WEIGHTS)
def test_classes_subcategories_and_atoms(table, draw):
    X, y = table
    models = [
        MultiTaskClassifier("shop", sharing.TraceNorm(0.01), **FIXED).fit(
            X, np.digitize(y, [-1, 1])
        ),
        LatentSubcategoryClassifier("shop", 2, 0.1, 0.1, n_init=1, tol=0.01).fit(X, y > 0),
        MultiTaskRegressor("shop", sharing.Dictionary(2, "clusters"), **FIXED).fit(X, y),
    ]
    for model in models:
        assert draw(model, ax=Figure().subplots()).has_data()


def test_figures_that_do_not_apply_say_why(table, ax):
    pooled = MultiTaskRegressor("shop", sharing.Pooled(), **FIXED).fit(*table)
    kernel = MultiTaskRegressor("shop", sharing.Mean(0.1), kernel="poly", **FIXED).fit(*table)
    assert np.ptp(plot.coefficient_map(pooled, ax=ax).images[0].get_array(), axis=1).max() == 0
    assert plot.task_map(kernel, ax=ax).collections
    for draw, model, reason in [
        (plot.spectrum, pooled, "same weights"),
        (plot.validation_path, pooled, "compared no settings"),
        (plot.coefficient_map, kernel, "features of its own"),
    ]:
        with pytest.raises(ValueError, match=reason):
            draw(model)
    with pytest.raises(NotFittedError):
        plot.task_map(MultiTaskRegressor())


def segments(ax):
    return np.array(ax.collections[0].get_segments())


def test_ranked_effects_are_the_models_own_in_order(table, ax):
    model = ManyfitRegressor("shop", shared="linear", slopes=["a"], cv=2).fit(*table)
    rows = model.effects(coverage=0.8, centered=True).filter(term="a").sort("estimate")
    plot.ranked_effects(model, term="a", coverage=0.8, ax=ax)
    np.testing.assert_allclose(segments(ax)[:, :, 0], rows["lower", "upper"])
    assert all(name in svg(ax) for name in rows["level"])
    few = plot.ranked_effects(model, term="a", extremes=2, ax=Figure().subplots())
    np.testing.assert_allclose(segments(few)[:, :, 0].mean(1), rows["estimate"][[0, 1, -2, -1]])
    with pytest.raises(ValueError, match="term='c' does not vary by level"):
        plot.ranked_effects(model, term="c")


def test_ranked_effects_of_many_levels_of_a_factor_under_a_log_link(table, ax):
    X = table[0].with_columns(till=np.arange(240) % 30).to_pandas()
    counts = np.random.default_rng(0).poisson(1 + X["till"])
    model = ManyfitRegressor("shop", factors="till", loss="poisson", shared="linear", slopes=())
    rows = model.set_params(cv=2).fit(X, counts).effects("till").sort_values("estimate")
    plot.ranked_effects(model, "till", ax=ax)
    np.testing.assert_allclose(segments(ax)[:, :, 1], 100 * np.expm1(rows[["lower", "upper"]]))


def test_ranked_effects_of_one_class(table, ax):
    X = table[0]["shop", "a"]
    labels = np.array(list("xyz"))[(np.arange(240) // 20 + (table[1] > 0)) % 3]
    model = ManyfitClassifier("shop", shared="linear", slopes=(), cv=2).fit(X, labels)
    rows = model.effects().filter(pl.col("class") == "y").sort("estimate")
    plot.ranked_effects(model, label="y", ax=ax)
    np.testing.assert_allclose(segments(ax)[:, :, 0], rows["lower", "upper"])
    with pytest.raises(ValueError, match="label='w' is not a class"):
        plot.ranked_effects(model, label="w")


def test_ranked_effects_need_a_posterior(model):
    with pytest.raises(ValueError, match="MultiTaskRegressor keeps no intervals"):
        plot.ranked_effects(model)
