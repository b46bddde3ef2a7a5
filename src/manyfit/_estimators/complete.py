"""Fill the holes of an array or a frame."""

import warnings
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from manyfit._checks import Message, Option, check_choice, preview
from manyfit._estimators.matrix_completion import MatrixCompletion
from manyfit._methods.matrix.scales import differ_in_scale, standard_units
from manyfit._table.cells import as_numbers, is_empty, unmask
from manyfit._table.table import as_table
from manyfit._table.task_index import UNSEEN_RULES, UnseenWarning
from manyfit._typing import Array


def complete(array: Any, *, standardize: Any = "auto", **params: Any) -> Any:
    """Return a copy of an array or a frame with its NaN, null or masked cells filled in.

    Observed cells come back unchanged, and what lies under a mask is never read. A row, column or
    slice with no observed cell is filled from the offsets, with a warning.

    Parameters
    ----------
    array : array of two or more dimensions, masked array, or pandas or polars frame
        A frame's columns of text, dates, categories or booleans are left alone. Every numeric
        column is used, so keep numeric ids in the index or drop them.
    standardize : "auto" or bool, default="auto"
        Whether to centre and scale each column (each position on the last axis) for the fit.
        "auto" does so for a frame whose columns clearly differ in scale, and for a 2-D array whose
        columns differ by far more than those of one quantity would.
    **params
        For `MatrixCompletion` or, with more than two dimensions or with ``method=``, for
        `TensorCompletion`. `unseen` is the rule for wholly empty rows, columns and slices.

    Returns
    -------
    The same type, with the same labels. Floats keep their precision; integers with holes become
    64-bit floats. A masked array comes back with nothing masked.

    Examples
    --------
    >>> import numpy as np
    >>> from manyfit import complete
    >>> table = np.outer(np.arange(1.0, 11), np.arange(1.0, 11))
    >>> table[6, 7] = np.nan
    >>> round(float(complete(table)[6, 7]))
    56
    """
    if not (isinstance(standardize, bool | np.bool_) or standardize == "auto"):
        raise ValueError(f"standardize={standardize!r} is not valid; give 'auto', True or False.")
    if sparse.issparse(array):
        raise ValueError(
            "array is a sparse matrix, whose completion would be dense. Fit MatrixCompletion on "
            "its row and column numbers and its values, and predict the cells that you need."
        )
    if isinstance(array, np.ndarray | list | tuple) or not nw.dependencies.is_into_dataframe(array):
        return _complete_array(array, standardize, params)
    return _complete_frame(array, standardize, params)


def _complete_array(array: Any, standardize: bool | str, params: dict[str, Any]) -> Any:
    is_masked = isinstance(array, np.ma.MaskedArray)
    source: Any = array if is_masked else np.asarray(array)
    if source.ndim < 2 or source.dtype.kind in "Mm":
        raise ValueError(
            f"array has the shape {source.shape} and the type {source.dtype}; give numbers in two "
            "or more dimensions, or a data frame."
        )
    values = as_numbers(np.asarray(unmask(source) if is_masked else source), "the array")
    if standardize == "auto":
        standardize = values.ndim == 2 and differ_in_scale(values, ratio=20, share=0.25)
    holes = np.isnan(values)
    keeps_type = source.dtype.kind == "f" or (source.dtype.kind in "iub" and not holes.any())
    result = np.array(np.ma.getdata(source)) if keeps_type else values.copy()
    result[holes] = _filled(values, bool(standardize), params, {})[holes]
    if is_masked:
        return np.ma.MaskedArray(result, mask=np.zeros(result.shape, bool))
    return result.view(np.matrix) if isinstance(array, np.matrix) else result


def _complete_frame(native: Any, standardize: bool | str, params: dict[str, Any]) -> Any:
    table = as_table(native)
    frame = table.source
    keys, types = frame.columns, frame.schema.dtypes()
    numeric = [
        j for j, kind in enumerate(types) if kind.is_numeric() or _is_untyped(table, j, kind)
    ]
    if not numeric:
        raise ValueError(
            f"The frame has no numeric column to fill; convert some of {preview(keys)} to numbers."
        )
    values = np.asarray(table.numbers(numeric), float)
    if standardize == "auto":
        standardize = differ_in_scale(values, ratio=2, share=0.0)
    labels = {1: [keys[j] for j in numeric]}
    if table.library == "pandas":
        labels[0] = native.index
    filled = _filled(values, bool(standardize), params, labels)
    changed = {numeric[k]: filled[:, k] for k in np.flatnonzero(np.isnan(values).any(axis=0))}
    if table.library == "pandas":
        return _with_pandas_columns(native, changed)
    columns = [
        nw.new_series(keys[j], column, backend=frame.implementation).cast(
            types[j] if types[j].is_float() else nw.Float64
        )
        for j, column in changed.items()
    ]
    return frame.with_columns(columns).to_native() if columns else frame.clone().to_native()


def _is_untyped(table: Any, position: int, kind: Any) -> bool:
    """Whether a column of Python objects, or of nothing but nulls, holds only numbers."""
    if kind not in (nw.Object, nw.Unknown):
        return False
    cells = table.column(position)
    return all(isinstance(c, Real) and not isinstance(c, bool) for c in cells[~is_empty(cells)])


def _with_pandas_columns(frame: Any, columns: dict[int, Array]) -> Any:
    """By position, which keeps any index and any kind of column label as it is."""
    import pandas as pd

    result, types = frame.copy(), list(frame.dtypes)
    for position, values in columns.items():
        kind = types[position] if types[position].kind == "f" else float
        result.isetitem(position, pd.Series(values, frame.index).astype(kind))
    return result


def _filled(
    values: Array, standardize: bool, params: dict[str, Any], labels: dict[int, Any]
) -> Array:
    """`values` with predictions for its NaNs. `labels` names the positions along some axes."""
    params = dict(params)
    rule = params.pop("unseen", "warn")
    check_choice("unseen", rule, UNSEEN_RULES)
    estimator = _estimator(values.ndim, params)
    holes = np.isnan(values)
    if np.isinf(values).any():
        cell = tuple(np.argwhere(np.isinf(values))[0].tolist())
        raise ValueError(f"The cell {cell} is infinite; correct it, or make it NaN to fill it in.")
    if not holes.any():
        return values
    if holes.all():
        raise ValueError("Every cell is empty (NaN or masked); there is nothing to fill them from.")
    _report_empty_slices(holes, rule, labels)
    size = values.shape[-1]
    center, scale = standard_units(values) if standardize else (np.zeros(size), np.ones(size))
    seen, wanted = np.argwhere(~holes), np.argwhere(holes)
    divisor = np.where(scale > 0, scale, 1.0)
    estimator.fit(seen, (values[~holes] - center[seen[:, -1]]) / divisor[seen[:, -1]])
    result = values.copy()
    result[holes] = center[wanted[:, -1]] + scale[wanted[:, -1]] * estimator.predict(wanted)
    return result


def _estimator(n_modes: int, params: dict[str, Any]) -> Any:
    kind: Any = MatrixCompletion
    if n_modes > 2 or "method" in params:
        from manyfit._estimators.tensor_completion import TensorCompletion

        kind = TensorCompletion
    return kind(unseen="ignore").set_params(**params)


def _report_empty_slices(holes: Array, rule: str, labels: dict[int, Any]) -> None:
    found = []
    for axis in range(holes.ndim):
        empty = np.flatnonzero(holes.all(axis=tuple(k for k in range(holes.ndim) if k != axis)))
        if len(empty):
            kind = ("row(s)", "column(s)")[axis] if holes.ndim == 2 else f"slice(s) of axis {axis}:"
            names = [labels[axis][k] for k in empty] if axis in labels else empty
            found.append(f"the {kind} {preview(names)}")
    if not found or rule == "ignore":
        return
    message = f"Nothing was observed in {', or in '.join(found)}: they are wholly empty."
    if rule == "error":
        raise ValueError(Message(f"{message} Drop them, or set ", Option("unseen", "warn"), "."))
    filled = f"{message} They are filled from the offsets alone; set "
    warnings.warn(
        Message(filled, Option("unseen", "ignore"), " to accept that."),
        UnseenWarning,
        stacklevel=5,
    )
