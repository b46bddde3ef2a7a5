"""Products with the sparse matrix that couples the largest grouping to the others."""

import numpy as np
from scipy.sparse import csr_array

from manyfit._methods.numerics.compiled import jit, prefetch
from manyfit._typing import Floats, Ints

LINE = 8  # numbers in a line of the cache
AHEAD = 32  # entries, by which a sparse product asks for memory before it needs it
FUSED_ENTRIES = 8192  # a matrix with fewer is left to SciPy


def less_gram(whole: csr_array, matrix: csr_array) -> Floats:
    """whole - matrix' matrix, which is symmetric. Only its lower triangle is sure to be filled."""
    if matrix.nnz <= FUSED_ENTRIES:
        return (whole - matrix.T @ matrix).toarray("F")
    dense = whole.toarray("F")
    matrix.sort_indices()
    _subtract_gram(matrix.indptr, matrix.indices, matrix.data, dense.T)
    return dense


def gram_product(matrix: csr_array, columns: Floats) -> Floats:
    """matrix' matrix columns.

    SciPy's two products wait for memory at each entry once the columns outgrow the cache.
    """
    if columns.shape[1] == 1 or matrix.nnz <= FUSED_ENTRIES:
        return matrix.T @ (matrix @ columns)
    out, (side, image) = np.empty(columns.shape), _lines(2, len(columns))
    starts, places = matrix.indptr, matrix.indices
    for first in range(0, columns.shape[1], LINE):
        part = columns[:, first : first + LINE]
        side[:, : part.shape[1]], image[:] = part, 0.0
        _add_gram_product(starts, places, matrix.data, side, np.empty(LINE), image)
        out[:, first : first + LINE] = image[:, : part.shape[1]]
    return out


def _lines(count: int, size: int) -> Floats:
    """Zeros of the shape (count, size, LINE), each of whose rows is one line of the cache."""
    flat = np.zeros((count * size + 1) * LINE)
    first = -flat.ctypes.data // flat.itemsize % LINE
    return flat[first : first + count * size * LINE].reshape(count, size, LINE)


@jit
def _subtract_gram(starts: Ints, places: Ints, data: Floats, upper: Floats) -> None:
    for row in range(len(starts) - 1):
        stop = np.uintp(starts[row + 1])
        for entry in range(np.uintp(starts[row]), stop):
            value, place = data[entry], np.uintp(places[entry])
            for later in range(entry, stop):
                upper[place, np.uintp(places[later])] -= value * data[later]


@jit
def _add_gram_product(
    starts: Ints, places: Ints, data: Floats, side: Floats, sums: Floats, out: Floats
) -> None:
    """`sums` is room for one row of the first product."""
    for row in range(len(starts) - 1):
        for k in range(LINE):
            sums[k] = 0.0
        for entry in range(starts[row], starts[row + 1]):
            ahead = 8 * LINE * np.intp(places[np.uintp(min(entry + AHEAD, len(places) - 1))])
            prefetch(np.intp(side.ctypes.data) + ahead)  # type: ignore[call-arg]
            prefetch(np.intp(out.ctypes.data) + ahead)
            value, place = data[np.uintp(entry)], np.uintp(places[np.uintp(entry)])
            for k in range(LINE):
                sums[k] += value * side[place, k]
        for entry in range(starts[row], starts[row + 1]):
            value, place = data[np.uintp(entry)], np.uintp(places[np.uintp(entry)])
            for k in range(LINE):
                out[place, k] += value * sums[k]


@jit
def sample_product(
    starts: Ints, places: Ints, data: Floats, dense: Floats, rows: Ints, columns: Ints, out: Floats
) -> None:
    """Single entries of a CSR matrix times the transpose of a dense one."""
    for k in range(len(rows)):
        total, column = 0.0, columns[k]
        for entry in range(starts[rows[k]], starts[rows[k] + 1]):
            total += data[entry] * dense[column, places[entry]]
        out[k] = total
