"""manyfit auto, the commands that take its models, and its report."""

import io
import json
import re
import subprocess
import sys
from contextlib import chdir
from html import unescape
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

import manyfit
from manyfit._app.cli import main
from manyfit._app.report.content import Picture
from manyfit._loading import KNOWN_NAMES, QUICK_TO_OPEN

AUTO = "auto claims.csv --task site --target claims --factor agent --exposure years --folds 2"
PLAIN = "--shared linear --slopes none --folds 2"


def make_claims(seed=0, n_rows=240):
    rng = np.random.default_rng(seed)
    site, agent = np.arange(n_rows) % 12, rng.integers(0, 6, n_rows)
    age, years = rng.normal(size=n_rows).round(2), rng.uniform(1, 4, n_rows).round(2)
    rate = np.exp(0.5 * age + 1.5 * (site == 3) + 0.1 * agent)
    return pl.DataFrame(
        {
            "site": [f"s{k:02}" for k in site],
            "agent": pl.Series(agent).set(pl.Series(np.arange(n_rows) == 5), None),
            "age": age,
            "month": np.arange(n_rows) // 2 % 12 + 1,
            "years": years,
            "claims": rng.poisson(years * rate),
        }
    )


def run(line, exit_code=0):
    result = CliRunner().invoke(main, line.split())
    assert result.exit_code == exit_code and "unexpectedly" not in result.stderr, result.output
    return result


def table(line):
    return pl.read_csv(io.BytesIO(run(line).stdout_bytes))


def answers(path):
    page = Path(path).read_text("utf-8")
    return [unescape(text) for text in re.findall('class="answer">(.*?)</p>', page)]


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("auto")
    with chdir(folder):
        make_claims().write_csv("claims.csv")
        return folder, run(f"{AUTO} -o m --report page.html")


@pytest.fixture(autouse=True)
def in_folder(fitted, monkeypatch):
    monkeypatch.chdir(fitted[0])


def test_auto_gives_the_librarys_model_and_says_what_it_did(fitted):
    claims = make_claims()
    direct = manyfit.ManyfitRegressor("site", factors=["agent"], exposure="years", cv=2)
    direct.fit(claims.drop("claims"), claims["claims"])
    predicted = table("predict m claims.csv --interval --explain")
    np.testing.assert_allclose(predicted["prediction"], direct.predict(claims), rtol=1e-9)
    np.testing.assert_allclose(predicted["lower", "upper"], direct.predict_interval(claims))
    parts = predicted.select("^part_.*$")
    assert parts.columns == [f"part_{name}" for name in ["baseline", *claims.columns[:-1]]]
    np.testing.assert_allclose(parts.sum_horizontal().exp(), predicted["prediction"])
    said = fitted[1]
    assert direct.loss_ in said.stdout and "exposure    years" in said.stdout
    assert all(f"{error:.4g}" in said.stdout for error in direct.summary().errors.values())
    assert "--categorical month" in said.stderr
    for flag, of in [("", None), ("agent", "agent")]:
        effects = table(f"inspect m --effects {flag}")
        np.testing.assert_allclose(effects["estimate", "se"], direct.effects(of)["estimate", "se"])
    assert json.loads(run("inspect m --json").stdout)["loss"] == direct.loss_


def test_the_report_shows_the_summarys_errors_and_the_planted_task():
    page, summary = Path("page.html").read_text("utf-8"), manyfit.load("m").summary()
    assert re.search('class="error">(.*?)<', page)[1] == f"{summary.errors['manyfit']:#.4g}"
    assert "depends most on age" in answers("page.html")[1]
    assert "Furthest above, even allowing for luck: s03" in page
    assert "Effects of agent" in page and "90% intervals held" in page


def test_predict_needs_neither_scikit_learn_nor_numba():
    run("fit claims.csv --task site --target claims --sharing pooled -o linear")
    code = (
        "import sys; from manyfit._app.cli import main\n"
        "for model in ('m', 'linear'):\n"
        "    main(['predict', model, 'claims.csv', '-o', 'out.csv'], standalone_mode=False)\n"
        "print({'sklearn', 'numba', 'lightgbm', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
    for estimator in QUICK_TO_OPEN.values():
        assert set(getattr(manyfit, estimator)().get_params()) <= KNOWN_NAMES
    for line in ["predict linear claims.csv --explain", "inspect linear --effects"]:
        assert "manyfit auto" in run(line, 1).stderr
    assert "manyfit adapt" in run("update linear claims.csv -o n", 1).stderr


@pytest.mark.parametrize("verb", ["update", "adapt"])
def test_new_rows_give_the_librarys_model(verb):
    more = make_claims(1).with_columns(pl.col("site").replace("s00", "new"))
    more.write_csv("more.csv")
    assert "Added 1 task from 240 rows" in run(f"{verb} m more.csv -o n").stderr
    direct = getattr(manyfit.load("m"), verb)(more, more["claims"])
    np.testing.assert_allclose(table("predict n more.csv")["prediction"], direct.predict(more))


def test_ordered_classes(monkeypatch):
    monkeypatch.setattr(Picture, "address", lambda self: None)
    grade = np.array(["low", "middle", "high"])[np.digitize(make_claims()["claims"], [2, 5])]
    make_claims().with_columns(claims=grade).write_csv("grades.csv")
    line = f"auto grades.csv --task site --target claims {PLAIN} -o n"
    assert "--order" in run(f"{line} --loss ordinal", 1).stderr
    assert "lacks 'middle'" in run(f"{line} --order low,high", 1).stderr
    run(f"{line} --order low,middle,high --report grades.html")
    assert table("inspect n --coefficients")["term"][:2].to_list() == ["low|middle", "middle|high"]
    assert "sure of its likeliest class" in " ".join(answers("grades.html"))


def test_auto_points_out_roles_that_were_not_named():
    row = pl.int_range(240)
    make_claims().with_columns(
        day=pl.date(2024, 1, 1) + pl.duration(days=row),
        till_id=row % 5,
        receipt_id=row,
        customer=row % 7 * 3,
        serial=row + 9,
    ).write_csv("more.csv")
    said = run(f"auto more.csv --task site --target claims {PLAIN} -o n").stderr
    for flag in ("--time day", "--factor till_id", "--drop receipt_id", "--exposure years"):
        assert flag in said
    assert "--factor customer" in said and "--drop serial" in said and "'age'" not in said


@pytest.mark.parametrize(
    ("target", "reason"),
    [
        (pl.col("claims"), "the target is a count"),
        (pl.col("age") ** 2 + pl.col("years"), "the residuals curve with 'age'"),
        (pl.col("age") + pl.int_range(240).hash(0) % 100 / 100, None),
    ],
)
def test_fit_says_when_auto_would_do_better(target, reason):
    make_claims().with_columns(claims=target).write_csv("more.csv")
    said = run("fit more.csv --task site --target claims --sharing pooled -o n").stderr
    assert reason in said if reason else "manyfit auto" not in said


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--exposure age", "row 7 of the column 'age'"),
        ("--time agent", "row 7 of the column 'agent' is empty"),
        ("--factor agnet", "did you mean 'agent'?"),
        ("--time month --drop month", "both"),
        ("--target age --order a,b", "one --target"),
        ("--slopes age|agnet", "did you mean 'agent'?"),
        ("--trials age", "row 7 of the column 'age'"),
        ("--exposure years --loss squared", "log link"),
    ],
)
def test_bad_roles_are_named(flags, words):
    assert words in run(f"auto claims.csv --task site --target claims {flags} -o n", 1).stderr


def test_compare_measures_autos_model_and_a_saved_one():
    run(f"{AUTO} {PLAIN} -o plain")
    errors = table("compare claims.csv --target claims --model plain --folds 2 --sharing mean -o -")
    assert sorted(errors["sharing"]) == ["Independent", "Mean", "Pooled", "manyfit"]
    assert errors["sharing"][-1] == "Pooled"
    said = run("compare claims.csv --task site --target claims --time month --folds 2").stdout
    assert re.search(r"^manyfit +\d", said, re.MULTILINE)
