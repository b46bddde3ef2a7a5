"""Panels as people and programs save them: each form gives the rows of the clean one."""

import io
import zipfile
from datetime import datetime, time

import click
import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
from click.testing import CliRunner

from manyfit._app.cli import auto, main
from manyfit._app.files.columns import read_column
from manyfit._app.files.reading import read_sheet
from manyfit._app.files.sheet import ReadOptions
from manyfit._table.table import as_table
from manyfit._table.times import TimeForm

MONTHS = pd.date_range("2019", periods=14, freq="MS")
CLEAN = pd.DataFrame(
    {"shop": np.repeat(["a", "b"], 14), "month": np.tile(MONTHS, 2), "sales": np.arange(28) + 0.5}
)
BY_MONTH = CLEAN.pivot(index="shop", columns="month", values="sales")
FLAGS = "--task shop --time month --target sales"


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(line, exit_code=0, input=None):
    result = CliRunner().invoke(main, line.split(), input=input)
    assert result.exit_code == exit_code and "unexpectedly" not in result.stderr, result.output
    return result


@pytest.fixture
def rows_of(monkeypatch):
    """What manyfit auto would fit, and what it said."""

    def rows_of(line):
        found = []

        def stop(estimator, rows):
            found.append(rows)
            raise click.exceptions.Exit

        monkeypatch.setattr(auto, "fit", stop)
        said = run(f"auto {line} -o m").stderr
        return found[0], said

    return rows_of


def assert_clean(rows, shops=("a", "b")):
    assert rows.X[rows.tasks[-1]].to_list() == np.repeat(shops, 14).tolist()
    assert rows.X[rows.time].to_list() == list(CLEAN["month"])
    assert rows.y.tolist() == list(CLEAN["sales"])


def save(table, name, index=False):
    if name.endswith("xlsx"):
        table.to_excel(name, index=index, engine="xlsxwriter")
    else:
        table.to_csv(name, index=index)
    return name


@pytest.mark.parametrize(
    "form", ["%b-%y", "%B %Y", "%y-%b", "%m/%Y", "%m.%Y", "%Y.%m", "%m/%y", "%YM%m", "%m/%d/%Y"]
)
@pytest.mark.parametrize("name", ["panel.csv", "panel.xlsx"])
def test_months_in_any_spelling(rows_of, form, name):
    save(CLEAN.assign(month=CLEAN["month"].dt.strftime(form)), name)
    assert_clean(rows_of(f"{name} {FLAGS}")[0])


def times_of(cells, **options):
    with open("x.csv", "w", encoding="utf-8") as file:  # noqa: PTH123
        file.write("id;x\n" + "".join(f"a;{cell}\n" for cell in cells))
    return read_column(read_sheet("x.csv", ReadOptions(**options)), "x", "date").to_list()


def test_weeks_quarters_halves_and_months_of_other_languages():
    spellings = {
        datetime.fromisocalendar(2020, 53, 1): ["2020-W53", "2020w53", "W53 2020", "KW 53/2020"],
        datetime.fromisocalendar(2021, 1, 3): ["2021-W01-3", "2021W013"],
        datetime(2021, 7, 1): ["2021Q3", "Q3 2021", "Q3-21", "3Q21", "2021-H2", "juil.-21"],
        datetime(2021, 3, 1): ["Mär 21", "Mrz-21", "marzo 2021", "2021m3", "1. März 2021"],
    }  # fmt: skip
    for day, cells in spellings.items():
        assert times_of(cells) == [day] * len(cells)
    with pytest.raises(ValueError, match="'2021-W53', which is not a date"):
        times_of(["2021-W52", "2021-W53"])


def test_days_with_no_year_are_not_taken_for_months():
    days = pd.date_range("2021-01-20", periods=20).strftime("%b-%d")
    with pytest.raises(ValueError, match="a day with no year"):
        times_of(days)
    assert times_of(days, last_year=2040)[0] == datetime(2020, 1, 1)


@pytest.mark.parametrize(
    "form", ["%Y-%m", "%b-%y", "%d.%m.%Y", "X%Y.%m.%d", "sales_%Ym%m", "%b %Y*", None]
)
@pytest.mark.parametrize("name", ["panel.csv", "panel.xlsx"])
def test_a_column_for_each_time(rows_of, form, name):
    table = BY_MONTH.set_axis(MONTHS.strftime(form) if form else MONTHS, axis=1)
    save(table.assign(Total=table.sum(axis=1), region=["north", "south"]), name, index=True)
    rows, said = rows_of(f"{name} --task shop --wide")
    assert_clean(rows)
    assert rows.features == ["region"] and "Left out 'Total'" in said
    assert "--task shop --wide" in run(f"auto {name} {FLAGS} -o m", 1).stderr


@pytest.mark.parametrize("name", ["panel.csv", "panel.xlsx"])
def test_a_column_for_each_task(rows_of, name):
    save(BY_MONTH.T.assign(Total=1.0), name, index=True)
    rows, _ = rows_of(f"{name} --time month --wide --target sales")
    assert_clean(rows)
    assert rows.targets == ["sales"]
    for flags in (FLAGS, ""):
        assert "--time month --wide" in run(f"auto {name} {flags} -o m", 1).stderr


def test_times_in_digits_and_in_several_columns_spell_the_same_days(rows_of):
    month = CLEAN["month"].dt
    split = CLEAN.assign(year=month.year, month=month.strftime("%b"))
    by_season = split.pivot(index=["shop", "year"], columns="month", values="sales")
    for table, flags in [
        (CLEAN.assign(month=month.strftime("%Y%m")), FLAGS),
        (split, f"--time year {FLAGS}"),
        (split.assign(month=month.month), f"{FLAGS} --time year"),
        (
            CLEAN.rename(columns={"month": "day"}).assign(at=time(0)),
            f"{FLAGS.replace('month', 'day')} --time at",
        ),
        (by_season.reset_index(), "--task shop --time year --wide"),
    ]:
        for name in ("panel.csv", "panel.xlsx"):
            rows, _ = rows_of(f"{save(table, name)} {flags}")
            X = as_table(rows.X[rows.y.argsort()])
            days = TimeForm.learn(X, X.locate_all(rows.times)).read(X, range(X.n_columns))
            assert days.tolist() == (CLEAN["month"] - datetime(1970, 1, 1)).dt.days.tolist()


def test_a_model_reads_later_files_of_its_wide_layout_and_long_ones():
    save(BY_MONTH.T.assign(budget=np.arange(14.0)), "panel.csv", index=True)
    run("auto panel.csv --time month --wide --drop budget --shared linear --folds 2 -o m")
    later = "month,b,a,budget\n2020-03,,14.5,7\n"
    wide = pl.read_csv(run("predict m - --unseen error", input=later).stdout_bytes)
    assert wide["task", "value"].rows() == [("b", None), ("a", 14.5)]
    long = run("predict m -", input="month,task\nMar-20,b\nMar-20,a\n").stdout_bytes
    assert pl.read_csv(long)["prediction"].equals(wide["prediction"])
    assert "from 1 row" in run("update m - -o n", input=later).stderr


def test_two_columns_for_each_time_are_refused():
    years = BY_MONTH.iloc[:, :3].set_axis([2019, 2020, 2021], axis=1)
    save(years.add_prefix("sales").join(years.add_prefix("price")), "panel.csv", index=True)
    assert (
        "several columns for each time" in run("auto panel.csv --task shop --wide -o m", 1).stderr
    )


def test_a_stray_cell_of_a_wide_panel_is_named_as_the_file_has_it():
    save(BY_MONTH.T.astype(str).replace("16.5", "oops"), "panel.csv", index=True)
    assert "row 4 of the column 'b'" in run("auto panel.csv --time month --wide -o m", 1).stderr
    save(BY_MONTH.astype(str).replace("16.5", "oops"), "panel.csv", index=True)
    said = run("auto panel.csv --task shop --wide -o m", 1).stderr
    assert "row 3 of the column '2019-03-01" in said


def test_a_part_of_an_id_may_be_empty_but_not_all_of_it(rows_of):
    save(CLEAN.assign(region="north", shop=CLEAN["shop"].replace("a", "")), "panel.csv")
    assert_clean(rows_of(f"panel.csv --task region {FLAGS}")[0], ["", "b"])
    save(CLEAN.assign(region="", shop=CLEAN["shop"].replace("a", "")), "panel.csv")
    assert "needs an id" in run(f"auto panel.csv --task region {FLAGS} -o m", 1).stderr


def test_day_numbers_get_a_note_and_are_dates_on_request(rows_of):
    save(CLEAN.assign(month=(CLEAN["month"] - datetime(1899, 12, 30)).dt.days), "panel.csv")
    rows, said = rows_of(f"panel.csv {FLAGS}")
    assert rows.X["month"][0] == 43466 and "from 2019-01-01 to 2020-02-01; --dates serial" in said
    assert_clean(rows_of(f"panel.csv {FLAGS} --dates serial")[0])


@pytest.mark.parametrize("pandas_is_loaded", [True, False])
def test_periods_of_pandas(pandas_is_loaded):
    import pyarrow as pa

    units = ["M", "2M", "Q", "Q-MAR", "Y", "Y-JUN", "W", "W-MON", "W-SAT", "D", "h", "min", "s"]
    days = pd.to_datetime(["1969-11-05 10:00", "2021-02-17 13:30", None])
    table = pd.DataFrame({unit: days.to_period(unit) for unit in units})
    table.to_parquet("periods")
    kind = pa.table(table).schema[0].type
    if not pandas_is_loaded:
        pa.unregister_extension_type("pandas.period")
    try:
        sheet = read_sheet("periods", ReadOptions())
    finally:
        if not pandas_is_loaded:
            pa.register_extension_type(kind)
    for unit in units:
        assert read_column(sheet, unit).to_list() == [*table[unit].dt.start_time[:2], None], unit


@pytest.mark.parametrize(
    ("form", "shown_as", "number", "day"),
    [
        ("dta", "%tm", 732, "2021-01-01"),
        ("dta", "%tmMon_CCYY", -1, "1959-12-01"),
        ("dta", "%tq", 245, "2021-04-01"),
        ("dta", "%th", 123, "2021-07-01"),
        ("dta", "%tw", 61 * 52 + 2, "2021-01-15"),
        ("dta", "%tdDD/NN/CCYY", 22281, "2021-01-01"),
        ("sav", "MOYR8", 13828838400, "2021-01-01"),
        ("sav", "QYR8", 13828838400, "2021-01-01"),
        ("sav", "WKYR10", 13828838400, "2021-01-01"),
        ("xport", "MONYY7", 22281, "2021-01-01"),
        ("xport", "YYQ6", 22281, "2021-01-01"),
        ("xport", "DTDATE9", 22281 * 86400, "2021-01-01"),
    ],
)
def test_periods_of_stata_spss_and_sas(form, shown_as, number, day):
    table = pd.DataFrame({"t": [number, np.nan], "n": float(number)})
    getattr(pyreadstat, f"write_{form}")(table, "periods", variable_format={"t": shown_as})
    sheet = read_sheet("periods", ReadOptions())
    assert read_column(sheet, "t").to_list() == [datetime.fromisoformat(day), None]
    assert read_column(sheet, "n")[0] == number


def test_a_model_remembers_how_its_file_was_spelled():
    town = "Ижевск"
    days = pd.date_range("2024-01-05", periods=28, freq="W").strftime("%d/%m/%Y")
    table = CLEAN.assign(shop=CLEAN["shop"].replace("a", town), month=days, price=np.arange(28) / 8)
    table.to_csv("old.csv", index=False, sep=";", decimal=",", encoding="cp1251")
    run("fit old.csv --task shop --target sales --sharing pooled --encoding cp1251 -o m")
    doubtful = f"shop;month;price\n{town};01/08/2024;1,125\n".encode("cp1251")
    plain = f"shop,month,price\n{town},2024-08-01,1.1250\n".encode()
    american = f"shop,month,price\n{town},08/01/2024,1.1250\nb,08/25/2024,1\n".encode()
    answers = [
        pl.read_csv(run("predict m - --unseen error", input=data).stdout_bytes)["prediction"][0]
        for data in (doubtful, plain, american)
    ]
    assert len(set(answers)) == 1
    run("adapt m - -o n", input="shop,month,price,sales\nc,08/25/2024,1,1\n")
    for model, day in [("m", "2024-08-01"), ("n", "2024-01-08")]:
        assert day in run(f"predict {model} -", input=doubtful).stdout


def spreadsheet(rows):
    """An ODS file, from the XML of its rows."""
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    body = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with zipfile.ZipFile(out := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body><office:spreadsheet><table:table "
            f'table:name="S">{body}</table:table></office:spreadsheet></office:body>'
            "</office:document-content>",
        )
    return out.getvalue()


def test_merged_cells_and_durations_of_an_ods_file(tmp_path):
    word = '<table:table-cell office:value-type="string" {}><text:p>{}</text:p></table:table-cell>'
    clock = '<table:table-cell office:value-type="time" office:time-value="{}"/>'
    gap = '<table:table-cell table:number-columns-repeated="2"/>'
    rows = [
        "<table:table-cell/>",
        gap + word.format("", "shop") + word.format("", "spent"),
        gap + word.format('table:number-rows-spanned="2"', "a") + clock.format("PT06H00M00S"),
        gap + "<table:covered-table-cell/>" + clock.format("PT30H00M00S"),
        gap + word.format("", "b") + clock.format("-PT06H00M00S"),
    ]
    (tmp_path / "t.ods").write_bytes(spreadsheet(rows))
    sheet = read_sheet("t.ods", ReadOptions())
    assert sheet.cells["shop"].to_list() == ["a", "a", "b"]
    assert read_column(sheet, "spent").to_list() == [0.25, 1.25, -0.25]
