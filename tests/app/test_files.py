import datetime
import gzip
import io
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from manyfit._app.files import limits
from manyfit._app.files.columns import read_column, read_ids
from manyfit._app.files.reading import read_sheet
from manyfit._app.files.sheet import ReadOptions
from manyfit._app.files.writing import as_csv, write_table
from manyfit._table.levels import Levels

CLEAN = """store,day,price,visits,open,region
001,2024-01-31,-1.5,1200,yes,Zürich
1,2024-02-01,1234.25,950,no,São Paulo
NA,2024-03-15,,28268,yes,Zürich
1e3,2024-04-02,0.125,7,no,north
"""
VALUES = {
    "store": ["001", "1", "NA", "1e3"],
    "day": [datetime.datetime(2024, *day) for day in [(1, 31), (2, 1), (3, 15), (4, 2)]],
    "price": [-1.5, 1234.25, None, 0.125],
    "visits": [1200, 950, 28268, 7],
    "open": [True, False, True, False],
    "region": ["Zürich", "São Paulo", "Zürich", "north"],
}
GERMAN = """Umsatz 2024;;;;;
;;;;;
Store;Day;Price;Visits;Open;Region
001;31.01.2024;-1,5;1.200;ja;Zürich
1;01.02.2024;1.234,25;950;nein;São Paulo
NA;15.03.2024;#NV;28.268;ja;Zürich
1e3;02.04.2024;0,125;7;nein;north
Summe;;1.232,875;30.425;;
"""
AMERICAN = """store, day, price, visits, open, region
001, 1/31/2024, ($1.50), "1,200", TRUE, Zürich
1, 2/1/2024, "$1,234.25", 950, False, "São Paulo"
NA, 3/15/2024, N/A, "28,268", true, Zürich
1e3, 4/2/2024, $0.125, 7, FALSE, north
"""
FORMS = {
    "clean": CLEAN.encode(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "utf-32": CLEAN.encode("utf-32"),
    "cp1252": CLEAN.encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "gzip": gzip.compress(CLEAN.encode()),
    "sep line": ("sep=|\n" + CLEAN.replace(",", "|")).encode(),
    "titles": ('Sales, by store\nExported:,today\nThe 5" report\n\n' + CLEAN).encode(),
    "empty rows and columns": ("," + CLEAN.replace("\n", ",,\n,,\n  \n,")).encode(),
    "spaces": CLEAN.replace(",", " , ").replace("o P", "o\xa0P").encode(),
    "loose accents": CLEAN.replace("ü", "u\u0308", 1).encode(),
    "footer": (CLEAN + "\nSource: our tills\n").encode(),
    "german": GERMAN.encode("cp1252"),
    "american": AMERICAN.encode(),
}


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "table [1].csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_sheet(str(path), ReadOptions(**options))

    return read


def values_of(sheet):
    found = {"store": read_ids(sheet, sheet.find("store")).to_list()}
    return found | {name: read_column(sheet, sheet.find(name)).to_list() for name in [*VALUES][1:]}


def workbook(**sheets):
    out = io.BytesIO()
    with xlsxwriter.Workbook(out, {"default_date_format": "d/m/yy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for place, row in enumerate(rows):
                sheet.write_row(place, 0, row)
    return out.getvalue()


def one_column(cells, separator=";"):
    return f"id{separator}x\n" + "".join(f'a{separator}"{cell}"\n' for cell in cells)


@pytest.mark.parametrize("expected", [(), ("store", "visits")])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_file_gives_the_same_values(read, form, expected):
    sheet = read(FORMS[form], expected=expected)
    assert len(sheet.names) == 6
    assert values_of(sheet) == VALUES


def test_workbook_and_parquet_give_the_same_values(read):
    rows = [list(VALUES), *zip(*VALUES.values(), strict=True)]
    book = workbook(Notes=[["Read me"]], Data=[["A title"], [], *rows], Other=[["a", "b"], [1, 2]])
    assert values_of(read(book)) == VALUES
    assert read(book).rows.to_list() == [4, 5, 6, 7]
    assert read(book, sheet="other").names == read(book, sheet="3").names == ["a", "b"]
    with pytest.raises(ValueError, match="it has 'Notes', 'Data', 'Other'"):
        read(book, sheet="Sales")
    assert values_of(read(pd.DataFrame(VALUES).to_parquet())) == VALUES


def test_a_workbooks_numbers_are_exact_and_never_ambiguous(read):
    sheet = read(workbook(Data=[["a", "x"], ["p", 1.234], ["q", "2,5"], ["r", 1.23456789e-12]]))
    assert read_column(sheet, "x").to_list() == [1.234, 2.5, 1.23456789e-12]


def test_a_folder_of_parquet_files_keeps_its_order_and_its_ids(tmp_path):
    for store, part in [("001", 10), ("001", 9), ("1", 0)]:
        (tmp_path / f"store={store}").mkdir(exist_ok=True)
        pl.DataFrame({"x": [part]}).write_parquet(tmp_path / f"store={store}/p{part}.parquet")
    (tmp_path / "_SUCCESS").touch()
    rows = read_sheet(str(tmp_path), ReadOptions()).cells.rows()
    assert sorted(rows, key=lambda row: row[1]) == [(9, "001"), (10, "001"), (0, "1")]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1 234,5", "12"], [1234.5, 12]),
        (["1'234.5", "\u22123"], [1234.5, -3]),
        (["1,23,456.5", "4-"], [123456.5, -4]),
        (["1.234.567", "1.000"], [1234567, 1000]),
        (["12,5 %", "50%", "0"], [0.125, 0.5, 0]),
        (["1,5E-3", "2 €"], [0.0015, 2]),
        (["1.234", "0.500"], [1.234, 0.5]),
        (["1", "NULL", "-", ".", "n/a", "None", "#DIV/0!"], [1, *[None] * 6]),
        (["Y", "n", "?"], [True, False, None]),
        (["T", "N"], ["T", "N"]),
        (["yes", "none"], ["yes", "none"]),
        (["none", "Na", "NA", "+", "-"], ["none", "Na", None, "+", "-"]),
        (["1.2.10", "1.3.11"], ["1.2.10", "1.3.11"]),
        (["10 mg", "20 mg"], ["10 mg", "20 mg"]),
    ],
)
def test_spellings(read, cells, values):
    assert read_column(read(one_column(cells)), "x").to_list() == values


@pytest.mark.parametrize(
    "cell",
    ["2024-03-15T13:30:00+02:00", "15/03/24 13:30", "3/15/2024 1:30 PM", "Mar 15, 2024 13:30:00",
     "15-Mar-24 13:30", "2024/3/15 13:30"],
)  # fmt: skip
def test_times(read, cell):
    assert read_column(read(one_column([cell])), "x")[0] == datetime.datetime(2024, 3, 15, 13, 30)


@pytest.mark.parametrize(
    ("cells", "separator", "flag", "options", "value"),
    [
        (["1.234", "950"], ";", "--decimal", {"decimal": ","}, 1234),
        (["1,234", "950"], ";", "--decimal", {"decimal": ","}, 1.234),
        (["1,234", "950"], ",", "--decimal", {"decimal": "."}, 1234),
        (["01/02/2024"], ",", "--dates", {"dates": "day-first"}, datetime.datetime(2024, 2, 1)),
        (["01/02/2024"], ",", "--dates", {"dates": "month-first"}, datetime.datetime(2024, 1, 2)),
        (["lost", "1", "2"], ",", "--missing 'lost'", {"missing": ["lost"]}, None),
    ],
)
def test_an_ambiguity_names_the_flag_that_settles_it(read, cells, separator, flag, options, value):
    with pytest.raises(ValueError, match=f"row 2 of the column 'x' has '{cells[0]}'.*{flag}"):
        read_column(read(one_column(cells, separator)), "x")
    assert read_column(read(one_column(cells, separator), **options), "x")[0] == value


@pytest.mark.parametrize(
    ("cells", "row"),
    [
        (["1.5", "2.5", "oops"], 4),
        (["1.5", "2,5", "3.5"], 3),
        (["1", "5%", "3"], 3),
        (["$1", "$2", "€3"], 4),
        (["1", "inf"], 3),
        (["2024-01-31", "2024-02-31"], 3),
        ([*range(10), *["<LOD"] * 30], 12),
        ([f"{weight} kg" for weight in range(20)], 2),
    ],
)
def test_a_stray_cell_is_reported_with_its_row(read, cells, row):
    with pytest.raises(ValueError, match=f"row {row} of the column 'x'"):
        read_column(read(one_column(cells)), "x")


def test_rows_are_numbered_as_a_spreadsheet_shows_them(read):
    sheet = read('sep=,\nTitle\n\na,b\n\n"two\nlines",1\n,\n5" disk,2\nshort\nz,3\n')
    assert sheet.cells.rows() == [
        ("two\nlines", "1"),
        ('5" disk', "2"),
        ("short", None),
        ("z", "3"),
    ]
    assert sheet.rows.to_list() == [6, 8, 9, 10]


@pytest.mark.parametrize(
    ("content", "names"),
    [
        (",a,b\n0,1,2\n1,3,4\n", ["column_1", "a", "b"]),
        ("a,,b\nx,1,2\ny,3,4\n", ["a", "column_2", "b"]),
        ("Report,2024\nid,2019,2020\nx,1,2\ny,3,4\n", ["id", "2019", "2020"]),
        ("id,a,b,c\nx,,,1\ny,2,,\nz,,3,\n", ["id", "a", "b", "c"]),
        (",2010,2020\nx,1,2\ny,3,4\n", ["column_1", "2010", "2020"]),
        ("a,b\nx,1\ny,2\nz,3,\n", ["a", "b"]),
        ("name;price, net\nx;1,5\ny;2,5\n", ["name", "price, net"]),
    ],
)
def test_the_header_is_found(read, content, names):
    assert read(content).names == names


def test_a_task_called_total_is_kept(read):
    assert read("firm,x\nBP,1\nShell,2\nTotal,7\n").cells.height == 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows"),
        ("a,a\nx,2\n", "2 columns named 'a'"),
        ("a,b\nx,2\ny,3,5\nz,1\n", "Row 3 .* has 3 cells"),
        ('a,b\nx,2\n"y,3\nz,1\n', "Row 3 .* quote"),
        ('a,b\n"x,2\ny,3\n"z",1\nw,2\n', "Row 2 .* quote"),
        ("1.5,2\n3,4\n", "--header-row 0"),
        (gzip.compress(CLEAN.encode())[:-20], "damaged gzip"),
        (b"PK\x03\x04 and no more", "damaged"),
        (b"PAR1\0 and no more", "damaged"),
        (bytes(range(256)) * 4, "not a CSV"),
    ],
    ids=range(11),
)
def test_a_broken_file_is_refused(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_other_encodings_are_named(read):
    for text, encoding in [(CLEAN, "utf-16-le"), ("店,値\n、,1\n", "shift-jis")]:
        with pytest.raises(ValueError, match="needs --encoding"):
            read(text.encode(encoding))
        assert read(text.encode(encoding), encoding=encoding).cells.equals(read(text).cells)


def test_limits(read, monkeypatch):
    with pytest.raises(ValueError, match="50,001 columns, over the limit of 50,000"):
        read(("x," * limits.MAX_COLUMNS + "x\n") * 2)
    out = io.BytesIO()
    with xlsxwriter.Workbook(out) as book:
        book.add_worksheet().write("XFD1048576", 1)
    with pytest.raises(ValueError, match="1,048,576 rows by 16,384 columns"):
        read(out.getvalue())
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 100)
    for content in (FORMS["gzip"], out.getvalue()):
        with pytest.raises(ValueError, match="unpacks to more than"):
            read(content)


RISKY = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "{=1}", "mailto:a", "\x1b[31mred", "-1.5", "-2e-3"]


def test_text_stays_text_in_csv(read):
    data = as_csv(pl.DataFrame({"=name": RISKY, "number": -1.5}))
    lines = [line.removesuffix(",-1.5") for line in data.decode().splitlines()]
    assert lines[:5] == ["'=name,number", "'=1+1", "'+A1", "'-2+3", "'@SUM(A1)"]
    assert lines[7:] == ["\\x1b[31mred", "-1.5", "-2e-3"]
    assert read(data).cells["=name"].to_list()[:6] == RISKY[:6]


def test_text_stays_text_in_a_workbook(tmp_path):
    path = tmp_path / "out.xlsx"
    write_table(pl.DataFrame({"=name": RISKY, "id": "7", "number": "-1.5"}), str(path), ["id"])
    page = zipfile.ZipFile(path).read("xl/worksheets/sheet1.xml")
    assert b"<f" not in page and b"hyperlink" not in page
    stored = read_sheet(str(path), ReadOptions()).stored
    assert stored.unique().rows() == [(None, None, -1.5)]


@settings(derandomize=True, deadline=None, max_examples=15)
@given(
    words=st.lists(st.text('ab,;"\n\t =é', max_size=6), min_size=2, max_size=5),
    number=st.floats(allow_nan=False, allow_infinity=False),
    ending=st.sampled_from(["csv", "tsv", "csv.gz", "parquet"]),
)
def test_what_is_written_is_read_back(tmp_path_factory, words, number, ending):
    path = str(tmp_path_factory.mktemp("out") / f"table.{ending}")
    table = pl.DataFrame({"word": [f"<{word}>" for word in words], "x": number})
    write_table(table, path, [])
    sheet = read_sheet(path, ReadOptions(expected=["word", "x"]))
    assert sheet.cells["word"].equals(table["word"])
    assert read_column(sheet, "x").equals(table["x"])


@pytest.mark.parametrize(
    ("labels", "values", "places"),
    [
        (["001", "002"], [2, 1, 3], [1, 0, -1]),
        (["001", "002"], ["1", "002"], [-1, 1]),
        (["001", "01"], [1], [-1]),
        (["001", "1", "1e3"], [1.0, 1000.0], [1, 2]),
        ([7, 8], ["7.0", "8", "007"], [0, 1, -1]),
        (["false", "true"], [True, False], [1, 0]),
        (["Zürich"], [" Zu\u0308rich"], [0]),
        (["2024-01-31 10:30:00"], [np.datetime64("2024-01-31T10:30")], [0]),
    ],
)
def test_labels_match_across_readers_only_where_that_is_unambiguous(labels, values, places):
    assert Levels.find(np.array(labels))[0].lookup(np.array(values)).tolist() == places
