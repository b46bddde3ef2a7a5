"""Files as survey tools, R, SAS, Stata, SPSS, Spark and spreadsheets write them."""

import csv
import io
import json
import logging
import sys
import zipfile
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
import xlsxwriter

from manyfit._app.files.columns import read_column, read_ids
from manyfit._app.files.reading import read_sheet
from manyfit._app.files.sheet import ReadOptions
from manyfit._app.files.writing import write_table

VALUES = {
    "site": ["north", "north", "south", "south", "south"],
    "age": [62, 51, 45, 45, 30],
    "dose": [4.35, 4.87, None, 15.5, 6.0],
    "day": [datetime(2020, month, 20, 10) for month in range(1, 6)],
    "y": [11.37, 10.451, 11.992, -3.0, 0.5],
}
TABLE = pd.DataFrame(VALUES)
NAMED = TABLE.set_axis(list("abcde"))
HEADER, BODY = TABLE.to_csv(index=False).split("\n", 1)
IMPORT_IDS = pd.DataFrame([[json.dumps({"ImportId": f"QID{k}"}) for k in range(5)]])
TEXTS = {
    "questions": f"{HEADER}\nYour site,1. How old are you?,Dose,Date of visit,Score\n{BODY}",
    "import ids": f"{HEADER}\nSite,Age,Dose,Day,Score\n"
    + IMPORT_IDS.to_csv(index=False, header=False)
    + BODY,
    "units": f"{HEADER}\n,years,10^9/L,,points\n{BODY}",
    "one unit": f"{HEADER}\n-,-,[mg],-,-\n{BODY}",
    "rdb": f"# A gauge\n{HEADER}\n5s,14n,14n,20d,14n\n{BODY}".replace(",", "\t"),
    "psql": f"{HEADER}\n---+---+---+---+---\n{BODY}(5 rows)\n".replace(",", " | "),
    "no unit": f"{HEADER}\n,-,-,,-\n{BODY}",
    "row names": NAMED.to_csv(sep="\t", index_label=False),
    "write.table": NAMED.to_csv(sep=" ", index_label=False, quoting=csv.QUOTE_NONNUMERIC),
    "single spaces": TABLE.to_csv(sep=" ", index=False),
    "aligned": TABLE.to_string(index=False),
    "aligned with gaps": NAMED.to_string(na_rep=""),
    "left aligned": "".join(
        "".join(f"{cell:21}" for cell in line.split(",")) + "\n"
        for line in [HEADER, "----,---,----,---,-", *BODY.splitlines()]
    ),
    "sas dates": TABLE.assign(day=TABLE["day"].dt.strftime("%d%b%Y:%X").str.upper()).to_csv(),
    "short sas dates": TABLE.assign(day=TABLE["day"].dt.strftime("%d%b%y:%X")).to_csv(),
    "oracle dates": TABLE.assign(day=TABLE["day"].dt.strftime("%d-%b-%y %I.%M.%S.%f %p")).to_csv(),
    "row names with spaces": TABLE.set_axis([f"Case no {k}" for k in range(5)]).to_string(),
    "aligned with a remark": TABLE.to_string(show_dimensions=True),
    "savetxt": "# " + TABLE.to_csv(sep=" ", index=False, na_rep="nan"),
    "close notes": f"{HEADER}\n{BODY}Notes,,,,\n1. Provisional,,,,\nPage 1 of 1,,,,\n",
    "dated notes": f"{HEADER}\n{BODY},,,,\nExported on,2024-05-03,,,\n12:30,,,,\n",
    "notes": f"{HEADER}\n{BODY},,,,\nSource,our survey,,,\n* provisional,,,,\n",
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "table"


def read(path, content=None, **options):
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_sheet(str(path), ReadOptions(**options))


def values_of(sheet):
    return {name: read_column(sheet, name).to_list() for name in VALUES}


def column(path, cells, kind=None, **options):
    text = "id;x\n" + "".join(f'a;"{cell}"\n' for cell in cells)
    return read_column(read(path, text, **options), "x", kind).to_list()


@pytest.mark.parametrize("expected", [(), ("site", "y")])
@pytest.mark.parametrize("form", TEXTS)
def test_text_exports_give_the_clean_values(path, form, expected):
    notes = []
    assert values_of(read(path, TEXTS[form], expected=expected, note=notes.append)) == VALUES
    is_labelled = "unit" in form or form in ("questions", "import ids", "rdb", "psql")
    assert any("below the header" in note for note in notes) == is_labelled


@pytest.mark.parametrize(
    ("text", "n_rows"),
    [
        ("id,a,b\nx,NA,n/a\ny,1,2\nz,3,4\n", 3),
        ("id,a\nx,lost\ny,1\nz,3\n", 3),
        ("id,a,b\nx,<LOD,<LOD\ny,<LOD,2\nz,3,4\nw,5,6\n", 4),
        ("id,a,b\nx,1,2\ny,3,4\nNew York,,\n", 3),
        ("id,a,b\nx,1,2\n\ny,3,4\n\nx,,\n", 3),
        ("review,stars\nnot at all bad,4\nwe would not go again,1\nit was (just) fine by us,\n", 3),
        ("home town\nNew York\nSan Jose\n", 2),
    ],
)
def test_rows_of_data_are_not_taken_for_labels_or_notes(path, text, n_rows):
    sheet = read(path, text)
    assert sheet.cells.shape == (n_rows, text.split("\n")[0].count(",") + 1)


def test_extra_cells_are_row_names_only_if_they_differ(path):
    with pytest.raises(ValueError, match="has 3 cells, but the header has 2"):
        read(path, "id,x\na,1,5\na,2,5\n", expected=["id"])


def test_a_workbook_with_merged_ids_notes_and_a_hidden_draft(path):
    with pd.ExcelWriter(path.with_suffix(".xlsx"), engine="xlsxwriter") as book:
        TABLE.assign(y=0).to_excel(book, sheet_name="Draft", index=False)
        TABLE.set_index(["site", "age"]).to_excel(book, sheet_name="Final", merge_cells=True)
        book.sheets["Final"].write_column(8, 0, ["Notes", "Source: the annual survey"])
        book.sheets["Final"].write_row(10, 0, ["Updated:", 2024])
        book.sheets["Final"].activate()
        book.sheets["Draft"].hide()
    assert values_of(read(path.with_suffix(".xlsx"), expected=["site", "y"])) == VALUES
    assert read_column(read(path.with_suffix(".xlsx"), sheet="Draft"), "y").sum() == 0


@pytest.mark.parametrize("error", ["#SPILL!", "#CALC!", "#BLOCKED!"])
def test_a_workbooks_times_are_numbers_and_its_errors_are_missing(path, error):
    out = io.BytesIO()
    with xlsxwriter.Workbook(out) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["start", "spent", "x"])
        sheet.write_column(1, 0, [time(6), 1.5], book.add_format({"num_format": "hh:mm"}))
        hours = [timedelta(hours=12), timedelta(hours=54)]
        sheet.write_column(1, 1, hours, book.add_format({"num_format": "[h]:mm"}))
        sheet.write_formula(1, 2, "=1/0", None, "#DIV/0!")
        sheet.write(2, 2, 3)
    with zipfile.ZipFile(out) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"#DIV/0!", error.encode()))
    sheet = read(path)
    columns = [read_column(sheet, name).to_list() for name in sheet.names]
    assert columns == [[0.25, 1.5], [0.5, 2.25], [None, 3]]
    assert column(path, sheet.cells["spent"], "number") == [0.5, 2.25]
    assert column(path, [error, 3]) == [None, 3]


@pytest.mark.parametrize("ending", [".parquet", ""])
def test_a_jobs_leftovers_are_not_data(tmp_path, ending):
    for name in ["k=1/a", "k=__HIVE_DEFAULT_PARTITION__/a", "_temporary/0/a", "k=1/.tmp/a", "_a"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        pl.DataFrame({"x": [1]}).write_parquet(tmp_path / f"{name}{ending}")
    assert read_column(read(tmp_path), "k").to_list() == [1, None]


def test_parquet_with_an_offset_zone_and_wide_decimals(path):
    days = TABLE["day"].dt.tz_localize("+05:30")
    wide = pa.array([Decimal(str(y)) for y in VALUES["y"]], pa.decimal256(76, 38))
    table = pa.table(TABLE.assign(day=days).drop(columns="y")).append_column("y", wide)
    pq.write_table(table.append_column("id", pa.array([10**45 + 1] * 5, pa.decimal256(50))), path)
    assert values_of(read(path)) == VALUES
    assert read_ids(read(path), "id")[0] == str(10**45 + 1)
    assert read_column(read(path, in_utc=True), "day")[0] == datetime(2020, 1, 20, 4, 30)


@pytest.mark.parametrize("form", ["sav", "dta", "xport", "por"])
def test_statistical_files_give_the_clean_values(path, form):
    getattr(pyreadstat, f"write_{form}")(TABLE, str(path))
    sheet = read(path)
    assert {name: read_column(sheet, sheet.find(name)).to_list() for name in VALUES} == VALUES


@pytest.mark.parametrize("form", ["sav", "dta"])
def test_value_labels_and_declared_missing_values(path, form):
    refused = {"sav": -9, "dta": "a"}[form]
    declared = {"missing_ranges" if form == "sav" else "missing_user_values": {"age": [refused]}}
    labels = {"site": {1: "north", 2: "south"}, "kids": {0: "None"}, "ill": {1: "Yes", 2: "No"}}
    table = pd.DataFrame({"site": [1, 2], "kids": [0, 3], "ill": [2, 1], "age": [30, refused]})
    getattr(pyreadstat, f"write_{form}")(table, str(path), variable_value_labels=labels, **declared)
    sheet = read(path)
    assert read_ids(sheet, "site").to_list() == ["north", "south"]
    columns = [read_column(sheet, name).to_list() for name in sheet.names]
    assert columns == [["north", "south"], [0, 3], [False, True], [30, None]]
    assert read_column(sheet, "site", "number").to_list() == [1, 2]
    assert read_column(read(path, missing=["2"]), "site").to_list() == ["north", None]


def test_statistical_files_name_the_extra_or_the_damage(path, monkeypatch):
    with pytest.raises(ValueError, match="is damaged"):
        read(path, b"$FL2 and no more")
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(ValueError, match=r"manyfit\[stats\]"):
        read(path)


def test_a_missing_code_matches_by_its_value(path):
    assert column(path, ["-99.0", "-99.000", "1.5"], missing=["-99"]) == [None, None, 1.5]
    assert column(path, ["-99", "-99,00", "-99.000"], missing=["-99.0"], decimal=",") == [
        None, None, -99_000,
    ]  # fmt: skip
    assert column(path, ["-99.0", "red"], missing=["-99"]) == [None, "red"]
    pl.DataFrame({"x": [-99.0, 1.234]}).write_parquet(path)
    assert read_column(read(path, missing=["-99"]), "x").to_list() == [None, 1.234]


def test_the_t_of_october_does_not_begin_a_time(path):
    assert column(path, ["10OCT21:09:30:00"]) == [datetime(2021, 10, 10, 9, 30)]


def test_other_programs_marks_for_no_value(path):
    assert column(path, ["#ÜBERLAUF!", "#N/D", "Err:502", ".A", 3]) == [None] * 4 + [3]


def test_two_digit_years_are_not_put_in_the_future_in_silence(path):
    births, notes = ["25/03/67", "14-Jan-85"], []
    with pytest.raises(ValueError, match=r"row 2 .* 1967 or in 2067.*--last-year"):
        column(path, births)
    assert column(path, births, last_year=2020) == [datetime(1967, 3, 25), datetime(1985, 1, 14)]
    soon = date.today().year + 2
    assert column(path, [f"25/03/{soon % 100}"], note=notes.append)[0].year == soon
    assert "--last-year" in notes[0]


@pytest.mark.parametrize(
    "cells", [["1,2", "3", "1,3,4"], ["1", "2", "3", "2;4"], ["1, 2", "01,03"]]
)
def test_multiple_choices_are_categories(path, cells):
    assert column(path, cells) == cells


@pytest.mark.parametrize("cells", [["0", "1", "2", "3+"], ["<1", "1", "2", "3-5"]])
def test_a_short_scale_with_ranges_is_categories(path, cells):
    assert column(path, cells) == cells


def test_a_limit_of_detection_among_measurements_is_an_error(path):
    with pytest.raises(ValueError, match="'<5'"):
        column(path, ["<5", *range(5, 30)])


def test_pairs_of_choices_are_decimals_unless_the_file_has_points(path):
    notes = []
    assert column(path, ["1,2", "3"], note=notes.append) == [1.2, 3]
    assert "--categorical" in notes[0]
    assert read_column(read(path, 'x,y\n"1,2",0.5\n3,1.5\n'), "x").to_list() == ["1,2", "3"]


def test_a_workbook_loses_no_digit_and_no_text(tmp_path):
    path = tmp_path / "out.xlsx"
    write_table(pl.DataFrame({"id": [12345678901234567, 7], "x": [0.5, 1e20]}), str(path), [])
    assert read(path).cells["id"].to_list() == ["12345678901234567", "7"]
    assert read(path).stored.rows() == [(None, 0.5), (7, 1e20)]
    with pytest.raises(ValueError, match=r"out.xlsx: row 2 of the column 'x' has 40,000 char"):
        write_table(pl.DataFrame({"x": ["a" * 40_000]}), str(path), [])
    assert read(path).names == ["id", "x"]


def test_codes_with_one_label_stay_apart_and_an_encoding_is_pythons(path):
    labels = {"school": {1: "Lincoln", 2: "Lincoln", 3: "Grant", 4: "Adams", 5: "Adams"}}
    table = pd.DataFrame({"school": [1, 2, 3, 4]})
    pyreadstat.write_sav(table, str(path), variable_value_labels=labels)
    for encoding in (None, "latin-1", "latin_1", "mac_roman", "shift_jis", "utf-8-sig"):
        ids = read_ids(read(path, encoding=encoding), "school")
        assert ids.to_list() == ["Lincoln (1)", "Lincoln (2)", "Grant", "Adams (4)"]
    with pytest.raises(ValueError, match="--encoding 'klingon' is not known"):
        read(path, encoding="klingon")


def test_a_bad_byte_is_named_by_its_line_and_nothing_is_logged(path, capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    with pytest.raises(ValueError, match=r"Line 3 of .* is not valid utf-8"):
        read(path, "id,x\nZürich,1\n".encode("utf-8-sig") + b"K\xf6ln,2\n")
    with pytest.raises(ValueError, match="--encoding"):
        read(path, b"id,x\n\x81\x8d\xf6,2\n")
    assert not capsys.readouterr().err


def test_parquet_with_old_times_a_range_index_uuids_bands_and_bytes(path):
    never = pa.table({"t": pa.array([datetime(9999, 12, 31)], pa.timestamp("us"))})
    pq.write_table(never, path, use_deprecated_int96_timestamps=True, store_schema=False)
    assert read_column(read(path), "t")[0] == datetime(9999, 12, 31)
    bands = pd.DataFrame({"band": pd.interval_range(0, 2), "word": [b"a", b"b"]})
    bands.set_axis(pd.RangeIndex(2020, 2030, 5, name="year")).to_parquet(path)
    assert read(path).cells.rows() == [("(0, 1]", "a", 2020), ("(1, 2]", "b", 2025)]
    assert read(path, bands.to_parquet()).names == ["band", "word"]
    pq.write_table(pa.table({"id": pa.array([UUID(int=7).bytes], pa.uuid())}), path)
    assert read_ids(read(path), "id").to_list() == [str(UUID(int=7))]


@pytest.mark.parametrize("log", ["_delta_log/0.json", ".hoodie/0", "metadata/v1.metadata.json"])
def test_a_table_that_keeps_its_superseded_files_is_refused(tmp_path, log):
    for name in (log, "k=1/a.parquet"):
        (tmp_path / name).parent.mkdir()
        pl.DataFrame({"x": [1]}).write_parquet(tmp_path / name)
    for folder in (tmp_path, tmp_path / "k=1"):
        with pytest.raises(ValueError, match="changed or deleted"):
            read(folder)


@pytest.mark.parametrize(
    ("form", "shown_as", "hour"),
    [("sav", "TIME8", 3600), ("xport", "TIME8", 3600), ("dta", "%tcHH:MM", 3.6e6)],
)
def test_durations_of_statistical_files_are_days(path, form, shown_as, hour):
    table = pd.DataFrame({"spent": np.array([6.0, 30, -6]) * hour})
    getattr(pyreadstat, f"write_{form}")(table, str(path), variable_format={"spent": shown_as})
    assert read_column(read(path), "spent").to_list() == [0.25, 1.25, -0.25]


def test_times_of_day_in_parquet_are_days(path):
    pl.DataFrame({"at": [time(6), time(18)]}).write_parquet(path)
    assert read_column(read(path), "at").to_list() == [0.25, 0.75]


@pytest.mark.parametrize("since_1904", [False, True])
def test_a_workbooks_clock_keeps_its_days_and_its_sign(path, since_1904):
    columns = {"long": [1.25, 2, 70.5], "signed": [-0.25, 0.5, -1.25]}
    with xlsxwriter.Workbook(path, {"date_1904": since_1904}) as book:
        sheet = book.add_worksheet()
        for place, (name, days) in enumerate(columns.items()):
            sheet.write_column(0, place, [name, *days], book.add_format({"num_format": "h:mm"}))
        years = [datetime(year, 3, 1) for year in (1904, 1905, 2020)]
        sheet.write_column(0, 2, ["day", *years], book.add_format({"num_format": "yyyy-mm-dd"}))
    for name, values in (columns | {"day": years}).items():
        assert read_column(read(path), name).to_list() == values


@pytest.mark.parametrize("cells", [["inf", "inf", "sup"], ["nan", "lampang"], ["Inf", "none"]])
def test_inf_and_nan_among_words_are_words(path, cells):
    assert column(path, cells) == cells
