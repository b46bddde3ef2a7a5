"""Forecasts, several targets and a trial's contrasts: the command gives the library's answers."""

import io
import json
from contextlib import chdir
from datetime import date

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import manyfit
from manyfit._app.cli import main

QUICK = "--shared linear --slopes none --folds 2"
RNG = np.random.default_rng(0)
SALES = pl.DataFrame(
    {
        "shop": np.repeat(["01", "02", "03"], 10),
        "month": [date(2023, month, 1) for month in range(1, 11)] * 3,
        "price": RNG.uniform(1, 2, 30).round(2),
    }
).with_columns(
    sales=50 + 9 * pl.col("shop").cast(int) - 5 * pl.col("price") + RNG.normal(size=30).round(2)
)
TRIAL = pl.DataFrame(
    {
        "site": np.repeat(list("abcdef"), 12),
        "rater": np.resize(list("vwxyz"), 72),
        "arm": np.resize(["drug", "placebo"], 72),
        "sex": np.resize(["m", "m", "w", "w"], 72),
        "dose": RNG.uniform(0, 2, 72).round(2),
        "pain": (RNG.normal(size=6).repeat(12) + RNG.normal(size=72)).round(2),
    }
).with_columns(sleep=(-pl.col("pain") + RNG.normal(size=72) / 4).round(2))


def run(line, exit_code=0, input=None):
    result = CliRunner().invoke(main, line.split(), input=input)
    assert result.exit_code == exit_code and "unexpectedly" not in result.stderr, result.output
    return result


def table(line, input=None):
    data = run(line, input=input).stdout_bytes
    return pl.read_csv(io.BytesIO(data), schema_overrides={"shop": pl.String})


@pytest.fixture(scope="module", autouse=True)
def in_folder(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("answers")):
        SALES.write_csv("sales.csv", date_format="%b-%y")
        TRIAL.write_csv("trial.csv")
        yield


def test_forecasts_their_quantiles_and_their_totals():
    run(f"auto sales.csv --task shop --time month --target sales {QUICK} -o m")
    assert "give them in --future" in run("forecast m --horizon 2", 1).stderr
    prices = "Month;Price\nNov-23;1,5\nDec-23;1,25\n"
    line = "forecast m --horizon 2 --future - --interval 0.8 --quantile 0.9"
    model, forecast = manyfit.load("m"), table(line, prices)
    assert forecast.columns == ["shop", "month", "prediction", "lower", "upper", "quantile_0.9"]
    assert forecast[:2, :2].rows() == [("01", "2023-11-01"), ("01", "2023-12-01")]
    X = forecast.select("shop", pl.col("month").str.to_date(), price=pl.Series([1.5, 1.25] * 3))
    assert_allclose(forecast["prediction"], model.predict(X))
    assert_allclose(forecast["lower", "upper"], model.predict_interval(X, 0.8))
    assert_allclose(forecast["quantile_0.9"], forecast["upper"])
    totals = table(f"{line} --quantile 0.1 --total-by SHOP", prices)
    assert_allclose(totals[:, 1:4], model.predict_total(X, "shop", 0.8)[:, 1:])
    assert_allclose(totals["quantile_0.1", "quantile_0.9"], totals["lower", "upper"])
    grand = table("predict m - --total-by none", X.write_csv())
    assert_allclose(grand["prediction"], forecast["prediction"].sum())
    assert "did you mean 'shop'?" in run(f"{line} --total-by shops", 1, prices).stderr


def test_several_targets_are_filled_in_from_those_that_the_file_has():
    run(f"auto trial.csv --task site --target pain --target sleep --drop rater {QUICK} -o m")
    holed = TRIAL.drop("sleep").with_columns(pain=pl.when(pl.col("dose") > 1).then("pain"))
    model, filled = manyfit.load("m"), table("predict m - --interval", holed.write_csv())
    names = ["prediction_pain", "prediction_sleep"]
    assert_allclose(filled[names], model.predict(holed, known=holed.select("pain")))
    ends = model.predict_interval(holed, known=holed.select("pain"))
    assert_allclose(filled["lower_sleep", "upper_sleep"], ends[:, 1])
    alone = table("predict m trial.csv --no-known --explain")
    assert_allclose(alone[names], model.predict(TRIAL))
    assert_allclose(alone.select("^part_.*_sleep$").sum_horizontal(), alone["prediction_sleep"])
    assert json.loads(run("inspect m --json").stdout)["target"] == ["pain", "sleep"]
    tests = table("inspect m --test").filter(target="sleep")
    assert_allclose(tests["p"], model.for_target("sleep").test()["p"])
    assert "manyfit auto --time" in run("forecast m --horizon 1", 1).stderr
    more = TRIAL.with_columns(mood=pl.col("dose") - pl.col("pain")).write_csv()
    updated = run("update m - --target mood -o n --json", input=more)
    assert json.loads(updated.stdout)["target"] == ["pain", "sleep", "mood"]


def test_a_trials_contrasts_tests_and_residuals():
    line = "auto trial.csv --task site --factor rater --target pain --drop sleep --shared linear"
    said = run(f"{line} --slopes dose||rater --interaction arm:sex --folds 2 -o m").stdout
    X, y = TRIAL.drop("pain", "sleep"), TRIAL["pain"]
    direct = manyfit.ManyfitRegressor(
        "site", factors=["rater"], shared="linear", slopes={"rater": ["dose"]}, correlated=False,
        interactions=[("arm", "sex")], cv=2,
    ).fit(X, y)  # fmt: skip
    assert f"{direct.aic_:.2f}" in said
    for flags, expected in {
        "--contrast ARM --by sex --interval 0.95": direct.contrast("arm", "sex", 0.95),
        "--test": direct.test(),
        "--coefficients": direct.shared_effects(),
    }.items():
        found = table(f"inspect m {flags}")
        assert found.columns == expected.columns
        assert_allclose(*(part.select(pl.col(float)) for part in (found, expected)), 1e-6)
    assert_allclose(table("inspect m --residuals trial.csv")["residual"], direct.residuals(X, y))
    assert "--categorical" in run("inspect m --contrast arm --by dose", 1).stderr
    assert "--contrast" in run("inspect m --by sex", 2).stderr


def test_known_variances_give_the_librarys_meta_analysis():
    rows = TRIAL.select("site", "pain", precision=1 + pl.col("dose"))
    line = "auto - --task site --target pain --weight precision --weights precision --folds 2 -o m"
    run(line, input=rows.write_csv())
    direct = manyfit.ManyfitRegressor("site", weights="precision", cv=2)
    direct.fit(rows.select("site"), rows["pain"], rows["precision"])
    assert_allclose(table("inspect m --coefficients")["se"], direct.shared_effects()["se"])


def test_trials_and_typos_reach_the_estimator():
    rows = TRIAL.select("site", "dose", n=pl.lit(9), hits=(4 * pl.col("dose")).round())
    line = f"auto - --task site --target hits --trials n --typos keep {QUICK} -o m"
    run(line, input=rows.write_csv())
    model = manyfit.load("m")
    assert (model.loss_, model.typos) == ("binomial", "keep")
    doubled = table("predict m -", rows.with_columns(n=18).write_csv())
    assert_allclose(doubled["prediction"], 2 * model.predict(rows))


def test_free_text_is_read_and_is_no_id():
    words = np.random.default_rng(0).choice(["we", "the", "room", "was", "so", "it"], (72, 6))
    moods = np.where(TRIAL["pain"] > 0, "awful", "lovely")
    notes = [" ".join([*start, mood]) for start, mood in zip(words, moods, strict=True)]
    rows = TRIAL.select(note=pl.Series(notes), site="site", y=pl.col("pain").sign())
    line = "auto - --task site --target y --regress --folds 2 -o m"
    assert "looks like an id" not in run(line, input=rows.write_csv()).stderr
    new = table("predict m -", "note,site\nwhat an awful day it is,a\nwhat a lovely day it is,a\n")
    assert new["prediction"][0] > 0 > new["prediction"][1]
    said = run(f"{line} --text none --shared linear --slopes none", input=rows.write_csv()).stderr
    assert "Left out 'note'" in said


def test_days_with_no_row_may_have_sold_nothing():
    sold = np.random.default_rng(0).poisson(0.7, 120)
    rows = pl.DataFrame(
        {"shop": np.repeat(["a", "b", "c"], 40), "day": [*range(40)] * 3, "n": sold}
    )
    rows.filter(sold > 0).write_csv("sold.csv")
    line = f"auto sold.csv --task shop --time day --target n --loss poisson {QUICK} -o m"
    assert "--gaps zero" in run(line).stderr
    run(f"{line} --gaps zero")
    assert_allclose(table("forecast m --horizon 3")["prediction"].mean(), sold.mean(), 0.3)
