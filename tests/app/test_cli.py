import io
import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import click
import numpy as np
import pandas as pd
import polars as pl
import pytest
from click.testing import CliRunner

import manyfit
from manyfit import MultiTaskRegressor, sharing
from manyfit._app.cli import commands, estimators, main, running, training
from manyfit._app.cli.flags import in_flags
from manyfit._checks import Message, Option

STORES = ["001", "1", "NA", "1e3"]
STRENGTHS = {"shared_alpha": 1e-3, "intercept_alpha": 1e-3}
FIXED = "--sharing mean --alpha 0.01 --set shared_alpha=1e-3 --set intercept_alpha=1e-3"
FIT = f"fit sales.csv --task store --target sales {FIXED}"


def make_sales(stores=STORES, n_rows=60, seed=0):
    rng = np.random.default_rng(seed)
    store, price = np.arange(n_rows) % len(stores), rng.normal(size=n_rows).round(2) + 0.0
    is_open, days = rng.random(n_rows) < 0.5, rng.integers(0, 300, n_rows)
    sales = 3 * store - 2 * price + is_open + days / 100 + 0.1 * rng.normal(size=n_rows)
    return pl.DataFrame(
        {
            "store": np.array(stores)[store],
            "price": price,
            "open": np.where(is_open, "yes", "no"),
            "day": np.datetime64("2024-01-01") + days,
            "region": rng.choice(["north", "south"], n_rows),
            "sales": sales.round(3),
        }
    )


@pytest.fixture(autouse=True)
def sales(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MANYFIT_DEBUG", raising=False)
    monkeypatch.setattr(running, "GRACE_SECONDS", 60)  # or a slow machine would end pytest itself
    monkeypatch.setattr(running, "LOG_SECONDS", 600)
    make_sales().write_csv("sales.csv")
    return make_sales()


def run(line, input=None):
    result = CliRunner().invoke(main, line.split(), input=input)
    assert result.exit_code == 0, result.output
    return result


def table(line, input=None):
    data = run(line, input).stdout_bytes
    return pl.read_csv(io.BytesIO(data), schema_overrides={"store": pl.String})


def refusal(line, input=None):
    result = CliRunner().invoke(main, line.split(), input=input)
    assert result.exit_code != 0 and isinstance(result.exception, SystemExit)
    assert not result.stdout and "unexpectedly" not in result.stderr
    return result.stderr


def test_help_imports_nothing_heavy_and_shows_examples():
    code = "import sys, manyfit._app.cli; print({'numpy', 'polars', 'rich'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
    for name in ["", *main.commands]:
        assert f"manyfit {name}" in run(f"{name} --help").stdout.partition("Example:")[2]


def test_the_demo_shows_that_sharing_helps_and_writes_its_report():
    errors = json.loads(run("demo --json --report page.html").stdout)["rmse"]
    assert errors["shared"] < min(errors["separate"], errors["pooled"], errors["last"])
    page = Path("page.html").read_text("utf-8")
    assert all(f">{errors[name]:#.4g}<" in page for name in ("shared", "pooled", "last"))
    section = page.partition("What do the forecasts look like?</h2>")[2].partition("<h2")[0]
    assert section.count("<img") >= 6


@pytest.mark.parametrize(
    ("text", "warns"),
    [
        ("Our network\n\nfrom,to,weight\n001,NA,0.5\n", False),
        ("from,to,why,weight\n001,NA,near,0.5\n", False),
        ("weight,from,to\n0.5,001,NA\n", False),
        ("1e3,NA,2\n001,NA,0.5\n", True),
    ],
)
def test_edges_are_found_in_their_file(text, warns):
    Path("e.csv").write_text(text)
    said = run(f"{FIT.replace('mean', 'graph')} --edges e.csv -o m").stderr
    assert [tuple(edge) for edge in manyfit.load("m").sharing.edges] == [("001", "NA", 0.5)]
    assert ("if that is an edge" in said) == warns


def test_fit_and_predict_agree_with_python(sales):
    result = run(f"{FIT} -o m --json")
    assert "Regression" in result.stderr
    assert json.loads(result.stdout)["features"] == {
        "price": "number", "open": "yes/no", "day": "date", "region": "category",
    }  # fmt: skip
    X = sales.drop("sales").with_columns(pl.col("open") == "yes")
    direct = MultiTaskRegressor("store", sharing.Mean(0.01), **STRENGTHS).fit(X, sales["sales"])
    predicted = table("predict m sales.csv")
    assert predicted.columns == [*sales.columns, "prediction"]
    assert predicted["store"].equals(sales["store"])
    np.testing.assert_allclose(predicted["prediction"], direct.predict(X), rtol=1e-9)
    assert manyfit.load("m").tasks_.tolist() == sorted(STORES)


def test_a_model_from_csv_works_on_the_same_table_in_any_form():
    sales = make_sales(["001", "002", "010"])
    sales.write_csv("sales.csv")
    run(f"{FIT} -o m")
    expected = table("predict m sales.csv")["prediction"]
    sales.with_columns(pl.col("store").cast(int)).write_excel("sales.xlsx")
    sales.select(reversed(sales.columns)).rename(str.upper).write_parquet("sales.parquet")
    german = sales.write_csv(separator=";", decimal_comma=True, date_format="%d.%m.%Y")
    for file, content in [("sales.xlsx", None), ("sales.parquet", None), ("-", german)]:
        np.testing.assert_allclose(table(f"predict m {file}", content)["prediction"], expected)
    assert run("predict m -", german).stdout == run("predict m sales.csv").stdout
    for frame in (pd.read_csv("sales.csv"), pl.read_csv("sales.csv"), sales):
        np.testing.assert_allclose(manyfit.load("m").predict(frame), expected)


def test_the_command_uses_models_saved_from_python():
    make_sales(["001", "002"]).with_columns(region=pl.lit("-")).write_csv("sales.csv")
    frame = pd.read_csv("sales.csv", parse_dates=["day"])
    X, y = frame.drop(columns="sales"), frame["sales"]
    model = MultiTaskRegressor("store", sharing.Mean(0.01), **STRENGTHS).fit(X, y)
    model.save("m")
    np.testing.assert_allclose(table("predict m sales.csv")["prediction"], model.predict(X))
    assert "--target" in refusal("adapt m sales.csv -o n")
    assert table("inspect m --coefficients")["price"].to_list() == model.coef_[:, 0].tolist()
    holed = "store,price,open,day,region\n1,,no,2024-01-01,-\n"
    assert "row 2 of the column 'price' is empty" in refusal("predict m -", holed)
    array = X[["store", "price"]].to_numpy()
    model.set_params(task=0).fit(array, y).save("m")
    predicted = table("predict m -", X[["store", "price"]].to_csv(index=False))
    np.testing.assert_allclose(predicted["prediction"], model.predict(array))


def test_what_was_done_to_the_data_is_said_and_kept(sales):
    row = pl.int_range(pl.len())
    sales.with_columns(
        sales=pl.when(row >= 3).then("sales"),
        price=pl.when(row < 58).then("price"),
        region=pl.when(row == 9).then(pl.lit("North")).otherwise("region"),
        receipt=pl.format("r{}", row),
        till_id=row % 3,
    ).write_csv("sales.csv")
    said = run(f"{FIT} -o m").stderr
    for words in ("Dropped 3 rows", "Imputed 2 empty", "'receipt', which looks like an id"):
        assert words in said and words in run("inspect m").stdout
    assert "'till_id' as a number" in said and "'North', 'north'" in said
    assert table("predict m sales.csv")["prediction"].count() == 60
    assert not run(f"{FIT} -o m --quiet").stderr


@pytest.mark.parametrize("labels", [("no", "yes"), (0, 1), ("high", "low", "none")])
def test_classes_are_inferred_and_keep_their_spelling(sales, labels):
    classes = np.array(labels)[sales["price"].to_numpy().argsort().argsort() * len(labels) // 60]
    sales.with_columns(sales=classes).write_csv("sales.csv")
    assert "Classification" in run(f"{FIT} -o m").stderr
    predicted = table("predict m sales.csv")
    assert (predicted["prediction"] == predicted["sales"]).mean() > 0.8
    shares = predicted.select(f"probability_{label}" for label in labels).to_numpy()
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    assert np.array(labels)[shares.argmax(axis=1)].tolist() == predicted["prediction"].to_list()
    assert "--interval" in refusal("predict m sales.csv --interval")
    run("adapt m sales.csv -o n")


def test_several_targets_are_tasks(sales):
    holed = pl.when(pl.col("price") > -1).then(-pl.col("price"))
    sales.with_columns(returns=holed).write_csv("sales.csv")
    run(f"fit sales.csv --target sales,returns --categorical store {FIXED} -o m")
    predicted = table("predict m sales.csv")
    np.testing.assert_allclose(predicted["prediction_returns"], -sales["price"], atol=0.2)
    np.testing.assert_allclose(predicted["prediction_sales"], sales["sales"], atol=0.6)
    sales.with_columns(costs=pl.col("price")).write_csv("more.csv")
    adapted = json.loads(run("adapt m more.csv --target costs -o n --json").stdout)
    assert adapted["target"] == ["sales", "returns", "costs"]


def test_a_folder_of_parquet_files_is_one_table(sales):
    Path("parts").mkdir()
    for number, part in enumerate(sales.iter_slices(5)):
        part.write_parquet(f"parts/{number}.parquet")
    run(f"{FIT} -o m")
    run(f"fit parts --task store --target sales {FIXED} -o n")
    np.testing.assert_array_equal(manyfit.load("m").coef_, manyfit.load("n").coef_)
    assert "also an input" in refusal("predict m parts -o parts/3.parquet")


def test_weights_count_as_repeated_rows(sales):
    sales.with_columns(times=pl.int_range(60) // 50 + 1).write_csv("weighted.csv")
    pl.concat([sales, sales[50:]]).write_csv("sales.csv")
    run(f"{FIT} -o m")
    run(f"fit weighted.csv --task store --target sales --weight times {FIXED} -o n")
    np.testing.assert_allclose(manyfit.load("m").coef_, manyfit.load("n").coef_, atol=1e-6)


def test_adapt_adds_a_task_and_leaves_the_others():
    run(f"{FIT} -o m")
    make_sales(["new"], 20, seed=1).write_csv("new.csv")
    assert "manyfit adapt" in run("predict m new.csv").stderr
    assert "'new'" in refusal("predict m new.csv --unseen error")
    assert "Added 1 task from 20 rows" in run("adapt m new.csv -o n").stderr
    predicted = table("predict n new.csv")
    np.testing.assert_allclose(predicted["prediction"], predicted["sales"], atol=0.5)
    np.testing.assert_array_equal(manyfit.load("n").coef_[:4], manyfit.load("m").coef_)


def test_intervals_are_those_of_the_library(sales):
    run(f"{FIT} -o m")
    for flag, coverage in [("--interval", 0.9), ("--interval 0.5", 0.5)]:
        ends = table(f"predict m sales.csv {flag}").select("lower", "upper")
        np.testing.assert_allclose(ends, manyfit.load("m").predict_interval(sales, coverage))


def test_compare_lists_the_baselines():
    line = "compare sales.csv --task store --target sales --sharing mean --alpha 0.01 --folds 2"
    errors = {row["sharing"]: row["error"] for row in json.loads(run(f"{line} --json").stdout)}
    assert len(errors) == 3 and errors["Mean"] < errors["Pooled"]
    assert "tasks helped" in run(line).stdout
    assert sorted(table(f"{line} --per-task")[:, 0].cast(str).unique()) == sorted(STORES)


def test_the_report_tells_what_was_done_to_the_data():
    run(f"{FIT} --report page.html")
    assert "as yes or no" in Path("page.html").read_text(encoding="utf-8")


def test_certify_gives_the_librarys_bound():
    run(f"{FIT} -o m")
    fresh = make_sales(n_rows=400, seed=2)
    fresh.write_csv("fresh.csv")
    bound = manyfit.bounds.certify(manyfit.load("m"), fresh, fresh["sales"], y_range=(-20, 30))
    assert json.loads(run("certify m fresh.csv --range -20 30 --json").stdout) == bound.to_dict()
    assert "without --range" in refusal("certify m fresh.csv")


def test_a_sum_takes_a_strength_for_each_part_and_names_its_outliers():
    rng = np.random.default_rng(0)
    dose, x = np.repeat(["0.5", "2.5", "10.5", "20.5", "100.5"], 20), rng.normal(size=100)
    y = np.where(dose == "10.5", -3, 1) * x + 0.1 * rng.normal(size=100)
    pl.DataFrame({"dose": dose, "x": x, "y": y}).write_csv("doses.csv")
    fit = "fit doses.csv --task dose --target y --set intercept_alpha=1 -o m --sharing"
    said = run(f"{fit} ordered+outlier-tasks --alpha 50 --set outlier-tasks.alpha=0.3").stdout
    assert "ordered.alpha=50" in said and "outlier_tasks.alpha=0.3" in said
    assert "1 task, largest first: '10.5'" in said
    assert json.loads(run("inspect m --json").stdout)["outlier_tasks"] == ["10.5"]
    run(f"{fit} ordered --alpha 1")
    by_value = manyfit.load("m").coef_
    run(f"{fit} ordered --alpha 1 --set order=0.5,2.5,10.5,20.5,100.5")
    np.testing.assert_allclose(manyfit.load("m").coef_, by_value)
    assert "convex kinds" in refusal(f"{fit} dictionary+sparse")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--sharing TraceNorm --set radius=2", {"sharing__radius": 2}),
        ("--sharing random-effects --set covariance=full", {"sharing__covariance": "full"}),
        ("--sharing dictionary --set codes=clusters", {"sharing__codes": "clusters"}),
        ("--sharing multilinear --set ranks=2,2,1", {"sharing__ranks": (2, 2, 1)}),
        ("--edges e.csv", {"sharing__edges": [("001", "NA", 0.5)]}),
        ("--kernel rbf --set gamma=0.5 --seed 3", {"kernel__gamma": 0.5, "random_state": 3}),
        ("--loss hinge --set fit-shared=false", {"loss": "hinge", "fit_shared": False}),
        ("--model network --set hidden=8", {"hidden": (8,), "missing": "impute"}),
        ("--model subcategories --alpha 2", {"alpha": 2, "task": "store"}),
        ("--model matrix --task region --alpha 2", {"alpha": 2}),
        ("--model tensor --task region --set method=cp", {"method": "cp"}),
    ],
)
def test_flags_reach_every_method(monkeypatch, flags, expected):
    Path("e.csv").write_text("from,to,weight\n001,NA,0.5\n")
    build, built = estimators.build, []

    def stop_after_building(*arguments):
        built.append(build(*arguments))
        raise KeyboardInterrupt

    monkeypatch.setattr(estimators, "build", stop_after_building)
    assert "Interrupted" in refusal(f"fit sales.csv --task store --target open {flags} -o m")
    assert expected.items() <= built[0].get_params().items()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("fit sales.csv --task stor --target sales -o m", "did you mean 'store'?"),
        ("fit sales.csv --task store --target store -o m", "both --task and --target"),
        ("fit sales.csv --task store --target day -o m", "date"),
        ("fit sales.csv --task store --target region --regress -o m", "row 2"),
        ("fit sales.csv --task store --target sales --alpha 1 -o m", "--sharing"),
        ("fit sales.csv --task store --target sales --sharing graph -o m", "--edges"),
        ("fit nowhere.csv --target sales -o m", "does not exist"),
        (f"{FIT} --set alpah=1 -o m", "did you mean 'alpha'?"),
        (f"{FIT} --set tol=fast -o m", "--set tol=fast is not valid"),
        (f"{FIT} --alpha 2 -o m", "--alpha is given twice"),
        (f"{FIT} --classify --regress -o m", "--classify/--regress is given twice"),
        (f"{FIT} --set alpha=2 -o m", "'alpha' is given twice"),
        ("auto sales.csv --task store -o m", "--target COLUMN"),
        ("compare sales.csv --task store --target sales --folds 99", "--folds 99 is more than"),
        (f"{FIT} --workers 2 -o m", "folder of Parquet"),
        (f"{FIT} -o nowhere/m", "does not exist"),
        (f"{FIT} -o ./sales.csv", "also an input"),
        (f"{FIT} -o m --report m", "Two outputs"),
        (FIT, "-o MODEL"),
        ("predict sales.csv sales.csv", "not a manyfit model"),
        ("complete sales.csv -o sales.csv", "also an input"),
    ],
)
def test_errors_are_a_sentence_and_write_nothing(sales, line, words):
    assert words in refusal(line)
    assert [path.name for path in Path().iterdir()] == ["sales.csv"]
    assert Path("sales.csv").read_text() == sales.write_csv()


def test_the_model_remembers_what_means_no_value(sales):
    for name, hole in [("sales.csv", None), ("coded.csv", -99.0)]:
        price = pl.when(pl.int_range(60) > 3).then("price").otherwise(hole)
        sales.with_columns(price).write_csv(name)
    run(f"{FIT} -o m")
    run(f"{FIT.replace('sales.csv', 'coded.csv')} --missing -99 -o n")
    assert table("predict n coded.csv")["prediction"].equals(
        table("predict m sales.csv")["prediction"]
    )


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_failed_write_names_the_file_and_the_cause():
    run(f"{FIT} -o m")
    lines = {f"out.{end}": "predict m sales.csv -o" for end in ("csv", "xlsx", "parquet", "json")}
    for name, line in (lines | {"model": f"{FIT} -o"}).items():
        Path(name).symlink_to("/dev/full")
        assert f"Cannot write {name}: No space left on device." in refusal(f"{line} {name}")


def test_too_many_categories_are_refused(monkeypatch):
    monkeypatch.setattr(training, "MAX_LEVELS", 1)
    assert "--drop 'region'" in refusal(f"{FIT} -o m")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_the_old_file_and_no_other(monkeypatch, number):
    run(f"{FIT} -o m")
    Path("out.csv").write_text("old")
    monkeypatch.setattr(os, "fsync", lambda descriptor: signal.raise_signal(number))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert "Interrupted" in refusal("predict m sales.csv -o out.csv")
    finally:
        signal.signal(signal.SIGINT, before)
    assert sorted(path.name for path in Path().iterdir()) == ["m", "out.csv", "sales.csv"]
    assert Path("out.csv").read_text() == "old"


def test_an_interrupt_does_not_wait_for_compiled_code():
    code = (
        "import hashlib, os, signal, threading; from manyfit._app.cli import commands, main\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "def fit(*given):\n"
        "    threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()\n"
        "    hashlib.pbkdf2_hmac('sha512', b'', b'', 2**31 - 1)  # half an hour in C\n"
        "commands._run = fit; main(['demo'])"
    )
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=60)
    assert (ended.returncode, ended.stderr) == (130, b"Interrupted.\n")


def test_an_error_that_an_interrupt_causes_is_an_interrupt(monkeypatch):
    def compile_(*given):
        with suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGTERM)
        raise RuntimeError("no compiled object yet")

    monkeypatch.setattr(commands, "_run", compile_)
    assert refusal("demo") == "Interrupted.\n"


def test_a_long_fit_logs_its_progress_unless_it_is_quiet(monkeypatch):
    line = "fit sales.csv --task store --target sales --sharing mean -o m"
    assert "%" not in run(line).stderr
    monkeypatch.setattr(running, "LOG_SECONDS", 0)
    assert re.search(r"^ *\d+% \w", run(line).stderr, re.MULTILINE)
    assert not run(f"{line} --quiet").stderr


def test_windows_does_not_expand_a_star(monkeypatch):
    given = {}
    monkeypatch.setattr(click.Group, "main", lambda self, **settings: given.update(settings))
    main()
    assert given == {"windows_expand_args": False}


@pytest.mark.parametrize(
    ("command", "option", "spelled"),
    [
        ("predict", Option("unseen", "warn"), "--unseen warn"),
        ("predict", Option("adapt"), "manyfit adapt"),
        ("inspect", Option("shared", "linear"), "manyfit auto --shared linear"),
        ("auto", Option("factors", ["a b", ("c", "d")]), "--factor 'a b' --factor c:d"),
        ("fit", Option("missing", "impute"), "--set missing=impute"),
        ("certify", Option("y_range", (0, 1)), "--range 0 1"),
        ("certify", Option("groups", range(9)), "--independent-rows"),
        (
            "inspect",
            Message(Option("shared", "linear"), " ", Option("slopes", ())),
            "manyfit auto --shared linear --slopes none",
        ),
        ("predict", Option("label", 3), "label=3"),
    ],
)
def test_a_messages_options_are_spelled_as_flags(command, option, spelled):
    with click.Context(main) as context:
        context.invoked_subcommand = command
        assert in_flags(Message("set x=1 ", Message(option))) == f"set x=1 {spelled}"


def test_users_text_never_comes_alive():
    sales = make_sales(["=1+1", "\x1b]0;title\x07", "-5"]).rename({"region": "\x1b[2J"})
    sales.with_columns(prediction=pl.lit(-1.5)).write_csv("sales.csv")
    lines = [f"{FIT} -o m", "inspect m", "inspect m --json", "inspect m --coefficients"]
    for line in [*lines, "predict m sales.csv", "predict m sales.csv --json"]:
        result = CliRunner().invoke(main, line.split(), color=True)
        assert result.exit_code == 0 and "\x1b" not in result.output
    predicted = table("predict m sales.csv")
    assert predicted["store"][:3].to_list() == ["'=1+1", "\\x1b]0;title\\x07", "-5"]
    assert predicted["input_prediction"][0] == -1.5


def low_rank(*shape):
    rng = np.random.default_rng(0)
    truth = np.ones(())
    for size in shape:
        truth = np.multiply.outer(truth, rng.uniform(1, 3, size))
    return truth.round(3), rng.random(shape) < 0.15


def test_complete_fills_a_wide_table_and_keeps_the_rest():
    truth, hidden = low_rank(30, 8)
    wide = pl.DataFrame(np.where(hidden, np.nan, truth)).fill_nan(None)
    wide = wide.select(
        pl.format("0{}", pl.int_range(30)).alias("store"), pl.all(), kind=pl.lit("a")
    )
    filled = table("complete -", wide.write_csv())
    assert filled.columns == wide.columns and filled["store"].equals(wide["store"])
    values = filled.drop("store", "kind").to_numpy()
    np.testing.assert_array_equal(values[~hidden], truth[~hidden])
    assert np.abs(values - truth)[hidden].mean() < 0.2 * truth.std()
    german = wide.write_csv(separator=";", decimal_comma=True, null_value="n/a")
    assert table("complete - --decimal comma", german).equals(filled)
    assert "1 row (32)" in run("complete -", wide.write_csv() + "x,,,,,,,,,a\n").stderr
    assert table("complete -", wide.select(reversed(wide.columns)).write_csv())["store"][0] == "00"
    assert "row 32" in refusal("complete -", wide.write_csv() + "x,oops,1,1,1,1,1,1,1,a\n")


@pytest.mark.parametrize("shape", [(20, 8), (6, 5, 4)])
def test_complete_fills_a_long_table(shape):
    truth, hidden = low_rank(*shape)
    ids = ["a", "b", "c"][: len(shape)]
    long = pl.DataFrame(np.indices(shape).reshape(len(shape), -1).T, ids).with_columns(
        value=pl.Series(np.where(hidden, np.nan, truth).ravel()).fill_nan(None)
    )
    line = "complete - --target value" + (" --set method=cp" if len(shape) > 2 else "")
    filled = table(line, long.write_csv())
    assert filled["filled"].to_list() == hidden.ravel().tolist()
    assert (
        np.abs(filled["value"].to_numpy() - truth.ravel())[hidden.ravel()].mean()
        < 0.3 * truth.std()
    )
    added = table(line, long.drop_nulls().write_csv())
    np.testing.assert_allclose(added.sort(ids)["value"], filled["value"])
    if len(shape) == 2:
        best = table(f"{line} --top 1", long.write_csv())
        expected = filled.filter("filled").sort("value").group_by("a").last().sort("a")
        assert best.select(ids).equals(expected.select(ids))


def test_choices_and_declared_codes_bring_no_advice_to_make_them_numbers(sales):
    choices = pl.Series(np.resize(["1,2", "3", "1,3,4"], len(sales)))
    sales.with_columns(why=choices, code=pl.int_range(pl.len()) % 3 / 2).write_csv("sales.csv")
    said = run(f"{FIT} --categorical code -o m").stderr
    assert "several choices" in said and "Warning" not in said
