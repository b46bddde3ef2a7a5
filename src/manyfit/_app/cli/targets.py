"""The target's columns: numbers to regress on, or classes."""

from collections.abc import Sequence

import polars as pl

from manyfit._app.cli.console import note
from manyfit._app.files.columns import Kind, kind_of, read_column
from manyfit._app.files.missing import read_categories
from manyfit._app.files.sheet import Sheet, count
from manyfit._checks import preview
from manyfit._table.levels import Levels, as_text
from manyfit._table.spelling import YES_NO
from manyfit._typing import Array, UserTable

MAX_CLASSES = 1000
_FEW_VALUES = 10


def read_targets(
    sheet: Sheet, names: list[str], classify: bool | None
) -> tuple[pl.DataFrame, bool]:
    """The values, and whether they are classes. With `classify` at None that is inferred."""
    columns = [_read_target(sheet, name, classify) for name in names]
    kinds = {kind_of(column) for column in columns if column.count()}
    if not kinds:
        raise ValueError(f"The target {preview(names)} is empty in every row of {sheet.source}.")
    if "date" in kinds or (len(kinds) > 1 and "category" in kinds):
        raise ValueError(
            f"The target {preview(names)} holds {' and '.join(sorted(kinds))} values; it must be "
            "all numbers or all classes."
        )
    common = pl.String if "category" in kinds else pl.Float64
    distinct = pl.concat([column.cast(common) for column in columns]).drop_nulls().unique()
    is_whole = common == pl.Float64 and bool((distinct == distinct.floor()).all())
    hint, shown = "", preview(names)
    subject = f"the targets {shown} hold" if names[1:] else f"the target {shown} holds"
    if classify is None:
        classify = "number" not in kinds or (is_whole and len(distinct) == 2)
        if "number" in kinds and is_whole and len(distinct) <= _FEW_VALUES:
            hint = f"; --{'regress' if classify else 'classify'} changes that"
    if not classify:
        note(f"Regression: {subject} numbers{hint}.")
        return pl.DataFrame(columns).cast(pl.Float64), False
    labels = _as_labels(sheet, columns, kinds, is_whole)
    classes = pl.concat(labels.get_columns()).drop_nulls().unique().sort()
    _check_classes(classes, names)
    note(f"Classification: {subject} the classes {preview(classes)}{hint}.")
    return labels, True


def read_known_targets(sheet: Sheet, names: list[str], classes: Array | None) -> pl.DataFrame:
    """The values for a fitted model, whose `classes` are None if it is a regression."""
    if classes is None:
        return pl.DataFrame([_read_target(sheet, name, classify=False) for name in names])
    return pl.DataFrame([_known_labels(sheet, name, classes) for name in names])


def with_target(sheet: Sheet, y: pl.DataFrame, quietly: bool = False) -> tuple[Sheet, pl.DataFrame]:
    """Without the rows that have no target."""
    measured = y.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
    if not measured.any():
        raise ValueError(
            f"The target {preview(y.columns)} is empty in every row of {sheet.source}."
        )
    if measured.all():
        return sheet, y
    lost = sheet.rows.filter(~measured)
    if not quietly:
        what = "empty cell" if sheet.wide else "row"
        note(f"Dropped {count(len(lost), what)} with no target, first row {lost[0]}.")
    return sheet.keep(measured), y.filter(measured)


def for_estimator(y: pl.DataFrame) -> UserTable:
    return y if y.width > 1 else y.to_series().to_numpy()


def _read_target(sheet: Sheet, name: str, classify: bool | None) -> pl.Series:
    if classify is None:
        return read_column(sheet, name, remedy=", or --classify if the values are classes")
    if classify:
        try:
            return read_column(sheet, name)
        except ValueError:  # a mixture such as 1, 2 and "other" is fine for classes
            return read_categories(sheet, name)
    column = read_column(sheet, name)
    return column.cast(pl.Float64) if column.dtype == pl.Boolean else _numbers(sheet, column)


def _numbers(sheet: Sheet, column: pl.Series) -> pl.Series:
    return column if kind_of(column) == "number" else read_column(sheet, column.name, "number")


def _as_labels(
    sheet: Sheet, columns: Sequence[pl.Series], kinds: set[Kind], is_whole: bool
) -> pl.DataFrame:
    """Classes as the file spells them, so that predictions are spelled so too."""
    values = pl.DataFrame(columns)
    if "category" in kinds:
        return values.cast(pl.String)
    text = pl.DataFrame([sheet.text(c.name).set(c.is_null(), None) for c in columns])
    words = pl.concat(text.get_columns())
    if kinds != {"yes/no"}:
        is_code = words.str.contains(r"^0\d").any()
        return values.cast(pl.Int64) if is_whole and not is_code else text
    if sheet.cells[columns[0].name].dtype == pl.Boolean:
        return values.cast(pl.Boolean)
    answers = pl.concat(values.cast(pl.Boolean).get_columns())
    spelling = {
        answer: words.filter(answers == answer).mode().min() for answer in set(answers.drop_nulls())
    }
    return values.select(pl.all().cast(pl.Boolean).replace_strict(spelling, default=None))


def _check_classes(classes: pl.Series, names: list[str]) -> None:
    if len(classes) < 2:
        raise ValueError(
            f"The target {preview(names)} has only one class, {preview(classes)}; there is nothing "
            "to tell apart."
        )
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"The target {preview(names)} has {len(classes):,} classes, over the limit of "
            f"{MAX_CLASSES:,}; check that it is the right column."
        )


def _known_labels(sheet: Sheet, name: str, classes: Array) -> pl.Series:
    """Each cell as the model's own label for it."""
    text = read_categories(sheet, name, known=[str(label) for label in classes])
    answers = [YES_NO.get(as_text(label).lower()) for label in classes]
    places = pl.Series(Levels(classes).lookup(text.to_numpy()))
    if len(answers) == 2 and set(answers) == {False, True}:
        spelled = {word: answers.index(answer) for word, answer in YES_NO.items()}
        places = text.str.to_lowercase().replace_strict(spelled, default=places)
    unknown = (places < 0) & text.is_not_null()
    if unknown.any():
        raise ValueError(
            f"{sheet.first(name, unknown)}, which is not one of the model's classes, "
            f"{preview(classes)}; correct it or leave it empty."
        )
    return pl.Series(name, classes.tolist()).gather(places.set(places < 0, None))
