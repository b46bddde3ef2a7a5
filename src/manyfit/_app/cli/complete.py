"""manyfit complete."""

import math

import click
import polars as pl

import manyfit
from manyfit._app.cli import estimators, tables
from manyfit._app.cli.console import note, shows_progress
from manyfit._app.cli.options import Method, Reading
from manyfit._app.cli.training import as_new_ids, is_id_name, looks_like_ids
from manyfit._app.files.columns import kind_of, read_column, read_task_ids
from manyfit._app.files.sheet import Sheet, as_text, count
from manyfit._checks import preview

MAX_COMBINATIONS = 50_000_000


def run(
    *, file: str, ids: tuple[str, ...], target: str | None, drop: tuple[str, ...], every: bool,
    top: int | None, output: str | None, method: Method, reading: Reading, as_json: bool,
) -> None:  # fmt: skip
    if target is None and (every or top):
        raise click.UsageError("--all and --top are for a long table, which has a --target.")
    tables.check_table_output(output, as_json, [file])
    sheet = tables.read(file, reading, [*ids, *filter(None, [target])])
    labels, dropped = sheet.columns(ids, "--id"), sheet.columns(drop, "--drop")
    if target is None:
        labels = labels or _row_labels(sheet)
        table = _complete_wide(sheet, labels + dropped, method)
    else:
        target = sheet.column(target, "--target")
        labels = labels or [name for name in sheet.names if name not in (target, *dropped)]
        table = _complete_long(sheet, labels, target, every, top, method)
    tables.write(table, output, as_json, labels)


def _row_labels(sheet: Sheet) -> list[str]:
    """The columns that number the rows. Labels that are words are left alone in any case."""
    labels = []
    for name in sheet.names:
        text = sheet.text(name).drop_nulls()
        is_code = is_id_name(name) or text.str.contains(r"^0\d+$").any()
        if name == sheet.names[0] and len(text) == len(sheet.rows):
            numbers = text.cast(pl.Int64, strict=False)
            is_code |= name in sheet.unnamed or (not numbers.has_nulls() and numbers.is_sorted())
        if is_code and text.n_unique() == len(text):
            labels.append(name)
    if labels:
        note(f"Took {preview(labels)} as the rows' labels; --id names other columns.")
    return labels


def _complete_wide(sheet: Sheet, kept: list[str], method: Method) -> pl.DataFrame:
    remedy = ", or leave the column as it is with --id"
    columns = [read_column(sheet, name, None, remedy) for name in sheet.names if name not in kept]
    if others := [column.name for column in columns if kind_of(column) != "number"]:
        note(f"Left {preview(others)} alone, as only columns of numbers are filled.")
    columns = [column for column in columns if kind_of(column) == "number"]
    if sum(column.count() > 0 for column in columns) < 2:
        raise ValueError(
            f"{sheet.source} has fewer than two columns of numbers. If it is a long table, with "
            "one value a row, name that column with --target."
        )
    if ids := [column.name for column in columns if looks_like_ids(column)]:
        note(f"Used {preview(ids)} as values, though it looks like an id; --id leaves it out.")
    values, table = pl.DataFrame(columns), tables.echo(sheet, columns)
    n_holes = sum(column.null_count() for column in columns)
    if n_holes:
        given = {"random_state": method.seed, "n_jobs": method.jobs, "verbose": shows_progress()}
        params: dict[str, object] = {
            name: value for name, value in given.items() if value is not None
        }
        _warn_of_empty_lines(sheet, values)
        params |= {"unseen": "ignore"} | estimators.settings(method)
        filled = manyfit.complete(values, **params)
        table = table.with_columns(
            _filled(table[c.name], c, filled[c.name]) for c in columns if c.has_nulls()
        )
    hint = "" if n_holes else " If this is a long table, name its column of values with --target."
    note(f"Filled {count(n_holes, 'empty cell')} of {values.height * values.width:,}.{hint}")
    return table


def _warn_of_empty_lines(sheet: Sheet, values: pl.DataFrame) -> None:
    """The library would count rows from 0, and only those below the header."""
    rows = sheet.rows.filter(values.select(pl.all_horizontal(pl.all().is_null())).to_series())
    columns = [column.name for column in values if not column.count()]
    for noun, empty in (("row", rows.to_list()), ("column", columns)):
        if empty:
            lines = f"{count(len(empty), noun)} ({preview(empty)})"
            note(f"Filled {lines} from averages alone, with no value to go by.", label="Warning")


def _filled(written: pl.Series, values: pl.Series, estimates: pl.Series) -> pl.Series:
    """Cells that had a value stay as they were written."""
    if written.dtype == pl.String:
        return written.zip_with(values.is_not_null(), as_text(estimates))
    return values.fill_null(estimates)


def _complete_long(
    sheet: Sheet, ids: list[str], target: str, every: bool, top: int | None, method: Method
) -> pl.DataFrame:
    if len(ids) < 2 or target in ids or (top and len(ids) > 2):
        wanted = "two" if top else "two or more"
        raise ValueError(f"This needs {wanted} --id columns besides the --target, not {len(ids)}.")
    X = pl.DataFrame([as_new_ids(part) for part in read_task_ids(sheet, ids)])
    values = read_column(sheet, target, "number")
    known = values.is_not_null()
    if not known.any():
        raise ValueError(f"The target {target!r} is empty in every row of {sheet.source}.")
    note(f"Read a long table: {target!r} by {preview(ids)}.")
    absent = _absent(X) if not top and (every or known.all()) else X.clear()
    is_matrix = len(ids) == 2 and (top or "method" not in estimators.settings(method))
    model = estimators.build("matrix" if is_matrix else "tensor", method, classify=False)
    model.fit(X.filter(known), values.filter(known).to_numpy())
    if top:
        return model.recommend(X.to_series().unique(maintain_order=True).to_numpy(), top)
    wanted_cells = pl.concat([X.filter(~known), absent])
    values = values.extend_constant(None, absent.height)
    estimates = values.clone()
    if wanted_cells.height:
        estimates.scatter(values.is_null().arg_true(), model.predict(wanted_cells))
    table = tables.echo(sheet, [values.head(X.height)])
    if absent.height:
        table = table.with_columns(X.get_columns())
        table = pl.concat([table, absent], how="diagonal_relaxed")
    note(
        f"Filled {count(int((~known).sum()), 'empty cell')}, and added "
        f"{count(absent.height, 'combination')} of ids that had no row."
    )
    table = table.with_columns(_filled(table[target], values, estimates))
    return tables.beside(table, [values.is_null().alias("filled")])


def _absent(X: pl.DataFrame) -> pl.DataFrame:
    """The combinations of ids that are in no row."""
    levels = [column.unique(maintain_order=True).to_frame() for column in X]
    size = math.prod(level.height for level in levels)
    if size > MAX_COMBINATIONS:
        raise ValueError(
            f"The ids make {size:,} combinations, over the limit of {MAX_COMBINATIONS:,}; add a "
            "row with an empty value for each that you want, or use --top."
        )
    grid = levels[0]
    for level in levels[1:]:
        grid = grid.join(level, how="cross", maintain_order="left_right")
    return grid.join(X, on=X.columns, how="anti", maintain_order="left")
