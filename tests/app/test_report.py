"""The HTML report: an honest verdict, for any estimator, on a page that keeps text as text."""

import base64
import hashlib
import json
import os
import re
import shutil
import subprocess
from html import unescape
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from matplotlib.figure import Figure

import manyfit
from manyfit import MultiTaskClassifier, MultiTaskRegressor, datasets, model_selection, sharing
from manyfit._app.report import drivers, standouts, write_report
from manyfit._app.report import page as pages
from manyfit._app.report import words as report_words
from manyfit._app.report.content import Picture
from manyfit._app.report.subject import Subject
from manyfit._app.report.verdict import judge
from manyfit.model_selection._change import Change, paired_change

FIXED = {"shared_alpha": 0.1, "intercept_alpha": 0.1}
MARKUP = "</script><img src=x onerror=alert(1)>{{ 7 * 7 }}$\\a$ 学校\x1b"


def tasks(n_tasks=20, n_rows=15, spread=0.5, common=1.0):
    rng = np.random.default_rng(0)
    task, X = np.arange(n_tasks).repeat(n_rows), rng.normal(size=(n_tasks * n_rows, 4))
    coef = common + spread * rng.normal(size=(n_tasks, 4))
    y = (X * coef[task]).sum(axis=1) + 0.7 * rng.normal(size=len(task))
    return pl.DataFrame(X, schema=list("abcd")).with_columns(shop=task), y


def regressor(kind=None, **params):
    return MultiTaskRegressor("shop", kind or sharing.Mean(0.2), **FIXED, **params)


@pytest.fixture
def write(tmp_path):
    def write(model, X, y, weights=None, target="sales", **options):
        path = tmp_path / "report.html"
        model.fit(X, y, **({} if weights is None else {"sample_weight": weights}))
        write_report(str(path), Subject(model, X, np.asarray(y), weights, target), **options)
        return path.read_text("utf-8")

    return write


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr(Picture, "address", lambda self: None)


def texts(tag, page):
    return [unescape(text) for text in re.findall(f"<{tag}>(.*?)</{tag}>", page)]


def task_table(page):
    table = json.loads(re.search('"application/json">(.*?)</script>', page)[1])
    return pl.DataFrame(table["rows"], table["heads"], orient="row", infer_schema_length=None)


def answers(page):
    return [unescape(text) for text in re.findall('class="answer">(.*?)</p>', page)]


def test_the_page_agrees_with_compare(write):
    X, y = tasks()
    model = MultiTaskRegressor("shop", sharing.Mean(), intercept_alpha=0.1, cv=2)
    page = write(model, X, y, notes=["Dropped 3 rows."])
    assert texts("h1", page) == ["Sharing helped."]
    assert [title[:12] for title in texts("h2", page)] == [
        "1. How good ", "2. What driv", "3. Which tas", "4. Can the i", "5. What was ", "All tasks",
    ]  # fmt: skip
    assert {*"abcd", "Coverage", "Calibration", "All tasks, ranked"} <= set(texts("h3", page))
    assert "Dropped 3 rows." in texts("li", page)
    table = model_selection.compare(X, y, sharings=[model.sharing], estimator=model, per_task=True)
    ours = task_table(page)
    np.testing.assert_allclose(ours["Error"], table["Mean"], atol=1e-3)
    for name, baseline in [("one model for all", "Pooled"), ("a model for each", "Independent")]:
        gains = table[baseline] - table["Mean"]
        np.testing.assert_allclose(ours[f"Gain over {name}"], gains, atol=1e-3)
    assert f"{(table['Mean'] < table['Independent']).sum()} than with a model for each" in page


def test_the_verdict_counts_rows_by_their_weights(write, no_figures):
    X, y = tasks()
    weights = np.where(X["shop"] < 3, 1.0, 0.01)
    page = write(regressor(cv=2), X, np.where(weights < 1, 10 * y, y), weights)
    errors = task_table(page)["Error"].to_numpy()
    shown = float(re.search('class="error">(.*?)<', page)[1])
    assert shown == pytest.approx(np.average(errors**2, weights=weights[::15]) ** 0.5, rel=1e-3)
    assert shown < 0.5 * np.mean(errors**2) ** 0.5


def test_copies_of_rows_do_not_flatter_the_errors(write, no_figures):
    X, y = tasks(6, 10)
    once, twice = (write(regressor(cv=2), pl.concat([X] * n), np.tile(y, n)) for n in (1, 2))
    assert task_table(once)["Error"].equals(task_table(twice)["Error"])


def test_what_was_planted_is_what_the_page_says(write, no_figures):
    X, y = tasks(spread=0.1, common=np.array([0.5, 3, 0, 1.5]))
    page = write(regressor(cv=2), X, y + 4 * (X["shop"] == 7).to_numpy(), warnings=["A typo."])
    assert "depends most on b, d and a." in answers(page)[1]
    assert "Furthest above, even allowing for luck: shop 7." in page
    assert "Warning: A typo." in texts("li", page)


@pytest.mark.parametrize(
    ("kind", "data", "headline"),
    [
        (sharing.Mean(100.0), {"spread": 2.0, "common": 0.0}, "Sharing did not help."),
        (sharing.Mean(0.01), {"spread": 0.0}, "Sharing did not help."),
        (sharing.RandomEffects(), {"spread": 0.0}, "Sharing did not clearly help."),
        (sharing.Pooled(), {}, "Sharing was not tried: this is one model for all."),
        (sharing.Mean(0.2), {"n_tasks": 1}, "With one task there is nothing to share."),
        (sharing.Mean(0.2), {"n_tasks": 2, "n_rows": 3}, "No verdict."),
    ],
)
def test_the_verdict_admits_failure(write, no_figures, kind, data, headline):
    model = MultiTaskRegressor("shop", kind)
    assert texts("h1", write(model, *tasks(**data))) == [headline]


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_a_curve_has_the_models_slope_though_another_feature_follows_it(loss):
    X, y = tasks(6, 50, spread=0.0, common=0.3)
    X = X.with_columns(b=X["a"] + 0.5 * X["b"])
    y = np.exp(y).round()
    model = MultiTaskRegressor("shop", sharing.Pooled(), loss=loss, shared_alpha=0.1).fit(X, y)
    grid, means = drivers.curve(Subject(model, X, y, None, "y"), "a")
    slopes = np.diff(np.log(means[:, 0]) if loss == "poisson" else means[:, 0]) / np.diff(grid)
    np.testing.assert_allclose(slopes, model.coef_[0, 0])
    assert means.min() < model.predict(X).mean() < means.max()


def test_a_task_is_judged_at_its_own_rows():
    rng, shop = np.random.default_rng(0), np.arange(12).repeat(20)
    X = pl.DataFrame({"shop": shop, "a": 3 * shop + rng.normal(size=240)})
    y = rng.normal(size=12)[shop] * X["a"].to_numpy() + rng.normal(size=240)
    model = manyfit.ManyfitRegressor("shop", shared="linear", slopes=["a"]).fit(X, y)
    found = standouts.task_effects(Subject(model, X, y, None, "y"), None)
    intercept, slope = model.effects(centered=False)["estimate"].to_numpy().reshape(12, 2).T
    own_means = X["a"].to_numpy().reshape(12, 20).mean(axis=1)
    np.testing.assert_allclose(found.estimate, intercept + slope * own_means)


def test_wording_of_small_gains():
    changes = {"separate": Change(-0.2, -0.3, -0.1), "pooled": Change(-0.004, -0.006, -0.002)}
    assert judge(changes, True, None).headline == "Sharing helped, but only a little."
    assert judge(changes, False, None).headline.startswith("This model helped")
    slight = {"the last value": Change(0.009, 0.003, 0.016)}
    assert judge(slight, False, None).headline == "This model is about as good as the last value."


def test_intervals_cover_the_true_change_when_tasks_differ():
    rng, task, hits = np.random.default_rng(0), np.arange(60).repeat(10), 0
    for _ in range(300):
        ours, theirs = rng.gamma(4, size=(2, 60))[:, task] * rng.chisquare(1, (2, 600))
        change = paired_change(0.81 * ours, theirs, [np.arange(600), task], 0.5)
        hits += change.low < -0.1 < change.high
    assert 0.92 < hits / 300 < 0.99


def test_no_errors_at_all():
    rows = np.arange(50)
    assert not paired_change(0.0 * rows, 0.0 * rows, [rows], 1).is_gain
    assert not paired_change(0.0 * rows, 1.0 * (rows < 2), [rows], 1).is_gain
    assert paired_change(0.0 * rows, 1.0 * (rows < 9), [rows], 1).is_gain
    assert paired_change(1.0 * (rows < 9), 0.0 * rows, [rows], 1).is_loss


def test_text_stays_text_and_nothing_is_loaded(write):
    X, y = tasks(6)
    X = X.with_columns(shop=pl.format("{}{}", pl.lit(MARKUP), "shop")).rename({"a": MARKUP})
    page = write(regressor(), X, y, target=MARKUP, notes=[MARKUP])
    assert "<img src=x" not in page and "\x1b" not in page
    assert page.count("</script>") == 2
    assert task_table(page)["Task"][0] == MARKUP.replace("\x1b", "\\x1b") + "0"
    addresses = re.findall('(?:src|href)="([^"#]*)"', page)
    assert len(addresses) > 7 and not re.search("https?:|url\\(", page)
    for address in addresses:
        start, data = address.split(",")
        assert start == "data:image/svg+xml;base64"
        assert ElementTree.fromstring(base64.b64decode(data)).tag.endswith("svg")


def test_classes_with_one_that_is_rare(write):
    X, y = tasks(5, 20)
    labels = np.where(np.arange(100) == 7, "rare", np.where(y > 0, "up", "down"))
    page = write(MultiTaskClassifier("shop", sharing.Mean(0.2), cv=2, **FIXED), X, labels)
    assert "held-out log loss" in page
    assert "Each task's weights" in texts("h3", page) and "How often right" in page


def test_wide_y_with_holes(write, no_figures):
    X, y = tasks(1, 60)
    Y = pl.DataFrame({"u": y, "v": np.where(np.arange(60) % 3, y + X["a"], np.nan)})
    page = write(MultiTaskRegressor(None, sharing.Mean(0.2), **FIXED), X.drop("shop"), Y)
    assert task_table(page)["Target", "Rows", "Held out"].rows() == [("u", 60, 60), ("v", 40, 40)]


def test_a_kernel_has_curves_but_no_weights(write):
    model = regressor(kernel=manyfit.Kernel("rbf", gamma=0.1, n_components=10), cv=2)
    titles = texts("h3", write(model, *tasks(6)))
    assert "a" in titles and "Each task's weights" not in titles


def test_subcategories_are_judged_against_linear_models(write, no_figures):
    X, y, _ = datasets.make_biased_subcategories(3, 60, 2)
    X = pl.DataFrame(X).cast({"column_0": int})
    page = write(manyfit.LatentSubcategoryClassifier(0, 3, 0.05, 0.5, n_init=1), X, y)
    assert texts("h1", page) == ["This model helped."]
    assert "held-out error rate" in page


def test_a_network_shows_its_heads(write):
    pytest.importorskip("optax")
    model = manyfit.SharedNetworkRegressor("shop", (4,), max_iter=20, early_stopping=False)
    page = write(model, *tasks(5, 20))
    assert "Map of tasks" in texts("h3", page)
    assert "a linear model, task by task" in page


def test_completion_is_judged_against_means(write):
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(30, 1)) @ rng.normal(size=(1, 20))
    X = pl.DataFrame(np.argwhere(np.ones_like(matrix)), schema=["user", "item"])
    page = write(manyfit.MatrixCompletion(), X, matrix.ravel() + 0.1 * rng.normal(size=600))
    assert texts("h1", page) == ["Sharing helped."]
    assert len(task_table(page)) == 30


def test_an_interrupt_leaves_the_old_page(write, tmp_path, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    (tmp_path / "report.html").write_text("old")
    monkeypatch.setattr(pages, "refit", interrupt)
    with pytest.raises(KeyboardInterrupt):
        write(regressor(), *tasks())
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


PROBE = """
const first = () => document.querySelector("#all td").textContent;
const count = () => document.querySelectorAll("#all tbody tr").length;
const seen = [count()];
for (const column of [8, 8, 0, 0]) {
  document.querySelectorAll("th button")[column].click();
  seen.push(first());
}
document.getElementById("more").click();
seen.push(count());
document.getElementById("find").value = "999";
document.getElementById("find").dispatchEvent(new Event("input"));
document.title = JSON.stringify([...seen, count()]);
"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_ten_thousand_tasks_sort_in_a_browser(write, no_figures, tmp_path):
    X, y = tasks(10_000, 5)
    kept = np.arange(len(y)) % 500 < 496  # one task in a hundred has a single row
    page = write(regressor(cv=2), X.filter(kept), y[kept])
    assert len(page) < 1_000_000
    digest = base64.b64encode(hashlib.sha256(PROBE.encode()).digest()).decode()
    probed = page.replace("script-src", f"script-src 'sha256-{digest}'")
    (tmp_path / "probed.html").write_text(f"{probed}<script>{PROBE}</script>", "utf-8")
    flags = ["--headless", "--dump-dom", "--no-first-run"]
    unwanted = ["gpu", "quic", "background-networking", "component-update", "sync"]
    flags += [f"--disable-{name}" for name in unwanted]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    flags += [f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "probed.html").as_uri()]
    result = subprocess.run(["chromium", *flags], capture_output=True, check=True, timeout=300)
    ranked = task_table(page).drop_nulls().sort("Gain over a model for each").rows()
    assert len(ranked) < 10_000  # so there are blanks to sort last
    expected = [200, ranked[0][0], ranked[-1][0], "0", "9999", 1200, 19]
    assert json.loads(texts("title", result.stdout.decode())[0]) == expected


def test_several_targets(write, monkeypatch):
    draw = Picture.address  # one of each kind is drawn
    monkeypatch.setattr(Picture, "address", lambda p: "errors" not in p.title or draw(p))
    X, y = tasks(4, 30, spread=0.0)
    noise = np.random.default_rng(1).normal(size=120)
    Y = pl.DataFrame({MARKUP: y, "v": np.where(np.arange(120) % 3, 1e3 * (y + noise / 3), np.nan)})
    model = manyfit.ManyfitRegressor("shop", shared="linear")
    page = write(model, X.drop("c", "d"), Y)
    assert "2. Which targets are related?" in texts("h2", page) and "<img src=x" not in page
    assert any(point.startswith("A measurement of one helps") for point in texts("li", page))
    assert {"Correlation of the errors", "Effects of shop on v"} <= set(texts("h3", page))
    errors = [own.errors["manyfit"] for own in model.summary().targets.values()]
    np.testing.assert_allclose(task_table(page)["Error"], errors, rtol=1e-3)
    assert 0.5 < float(re.search('class="error">(.*?)<', page)[1]) < 1


def test_a_forecast_is_judged_on_what_was_not_known(write, no_figures):
    rng, (shop, week) = np.random.default_rng(0), np.indices((6, 30)).reshape(2, -1)
    y = 1000 * shop + rng.normal(size=180)
    model = manyfit.ManyfitRegressor("shop", time="week", shared="linear", loss="squared")
    page = write(model, pl.DataFrame({"shop": shop, "week": week}), y)
    cards = texts("b", page)
    assert "Each task's mean" in cards and "One mean for all" not in cards
    assert {"One mean for all", "This model, for a new task"} <= set(texts("td", page))
    assert texts("dt", page)[-1] == "Unexplained in a forecast"
    assert float(texts("dd", page)[-1].strip("%")) > 80


def test_a_text_shows_its_words_and_a_plain_model_its_tests(write, no_figures):
    rng = np.random.default_rng(0)
    words = rng.choice(["good", "bad", *(f"word{k}" for k in range(20))], (200, 5))
    X = pl.DataFrame({"review": [" ".join(row) for row in words]})
    y = (words == "good").sum(axis=1) - (words == "bad").sum(axis=1) + rng.normal(size=200) / 4
    model = manyfit.ManyfitRegressor(shared="linear", text=["review"])
    page = write(model, X, y)
    assert "depends most on review" in answers(page)[1] and "A linear model" not in page
    ax = Figure().subplots()
    report_words.words(Subject(model, X, y, None, "y"), "review").draw(ax)
    assert [ax.get_yticklabels()[end].get_text() for end in (0, -1)] == ["bad", "good"]

    plain = manyfit.ManyfitRegressor("shop", shared="linear", slopes=())
    assert "2. What are the estimates?" in texts("h2", write(plain, *tasks(6)))


def test_periods_with_no_row_are_judged_as_zeros(write, no_figures):
    rng, (shop, day) = np.random.default_rng(0), np.indices((4, 30)).reshape(2, -1)
    y = rng.poisson(1.0, 120) + np.isin(day, [0, 29])
    X = pl.DataFrame({"shop": np.array(list("abcd"))[shop], "day": day}).filter(y > 0)
    settings = {"time": "day", "gaps": "zero", "shared": "linear", "loss": "squared"}
    page = write(manyfit.ManyfitRegressor("shop", **settings), X, y[y > 0])
    assert task_table(page)["Rows"].to_list() == [30] * 4
