"""Targets and sample weights."""

import numpy as np

from manyfit._checks import preview, warn
from manyfit._model.matrices import is_sparse
from manyfit._table.cells import as_numbers, is_empty, unmask
from manyfit._typing import Array, UserTable


def read_target(y: UserTable, n_rows: int, wide: bool) -> tuple[Array, list[str] | None]:
    """`y` as a vector with no empty cell or, if `wide` allows, a matrix; and its column names."""
    from sklearn.exceptions import DataConversionWarning

    from manyfit._table.frames import read_frame, read_series

    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if is_sparse(y):
        raise ValueError("y is a sparse matrix; pass an array, with NaN in unmeasured cells.")
    names = None
    if type(y) is np.ndarray:
        values = y
    elif table := read_frame(y, "y"):
        columns = [table.column(j) for j in range(table.n_columns)]
        numeric = all(column.dtype.kind in "fiub" for column in columns)
        values = np.column_stack(columns if numeric else [c.astype(object) for c in columns])
        names = table.names
    elif isinstance(y, np.ma.MaskedArray):
        values = unmask(y)
    else:
        values = series[0] if (series := read_series(y, "y")) else np.asarray(y)
    if values.ndim == 2 and values.shape[1] == 1 and not wide:
        warn(
            "A column-vector y was passed when a 1d array was expected. Please change the shape "
            "of y to (n_samples,), for example using ravel().",
            DataConversionWarning,
        )
        values, names = values[:, 0], None
    if values.ndim != 1 and not (wide and values.ndim == 2):
        raise ValueError(
            f"y has the shape {values.shape}; y should be a 1d array with one value a row. "
            "(A 2-D y, one task a column, goes with task=None in a multitask estimator.)"
        )
    if len(values) != n_rows:
        raise ValueError(
            f"X has {n_rows} rows but y has {len(values)}: inconsistent numbers of samples. "
            "Give one target a row."
        )
    if values.ndim == 1 and is_empty(values).any():
        empty = np.flatnonzero(is_empty(values))
        raise ValueError(
            f"Input y contains NaN or an empty cell in {len(empty):,} row(s), first row "
            f"{empty[0]}; drop the rows that lack {target_name(y)}."
        )
    return values, names


def target_name(y: UserTable) -> str:
    """For messages."""
    title = getattr(y, "name", None)
    return f"the target {title!r}" if isinstance(title, str) and title else "the target y"


def numeric_target(values: Array, name: str = "the target y") -> Array:
    numbers = as_numbers(values, name)
    if np.isinf(numbers).any():
        row = np.argwhere(np.isinf(numbers))[0, 0]
        raise ValueError(
            f"Input y contains infinity (inf) in row {row}; correct {name} or drop the row."
        )
    return numbers


def find_classes(values: Array) -> Array:
    """The sorted labels, of which there must be two or more."""
    if values.dtype.kind == "O" and not any(isinstance(value, str) for value in values):
        values = np.array(values.tolist())
    if values.dtype.kind in "fc" and (numeric_target(values) % 1).any():
        raise ValueError(
            f"Unknown label type: y is continuous (it holds {values[values % 1 != 0][0]}), not "
            "classes; use a regressor, or turn the labels into text."
        )
    try:
        classes = np.unique(values)
    except TypeError:
        raise ValueError("Unknown label type: y mixes text and numbers; use one type.") from None
    if len(classes) < 2:
        raise ValueError(
            f"y has only one class, {preview(classes)}; a classifier needs rows of at least two."
        )
    return classes


def class_positions(classes: Array, values: Array) -> Array:
    """Each label's position among `classes`."""
    positions = np.full(len(values), -1)
    for position, label in enumerate(classes):
        positions[values == label] = position
    if (positions < 0).any():
        new = dict.fromkeys(values[positions < 0].tolist())
        raise ValueError(
            f"y has labels that fit did not see: {preview(new)}; "
            f"the classes are {preview(classes)}."
        )
    return positions


def read_sample_weight(sample_weight: UserTable, n_rows: int) -> Array:
    if sample_weight is None:
        return np.ones(n_rows)
    count = as_numbers(np.asarray(sample_weight), "sample_weight")
    if count.ndim == 0:
        count = np.full(n_rows, count)
    if count.shape != (n_rows,):
        raise ValueError(
            f"sample_weight has the shape {count.shape}, but X has {n_rows} rows; give one a row."
        )
    bad = np.flatnonzero(~np.isfinite(count) | (count < 0))
    if len(bad):
        raise ValueError(
            f"sample_weight is {count[bad[0]]} in row {bad[0]}; give finite weights of 0 or more."
        )
    if not count.any():
        raise ValueError("Every sample_weight is zero; at least one must be a non-zero number.")
    return count
