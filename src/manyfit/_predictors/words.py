"""What each word of a text adds to its row's prediction."""

from collections.abc import Iterator, Sequence

import numpy as np

from manyfit._checks import Message, Option
from manyfit._model.matrices import sums_by
from manyfit._predictors.results import frame
from manyfit._table.blocks import SparseColumns, block_slices, text_columns
from manyfit._table.roles import Roles
from manyfit._table.table import Table
from manyfit._table.text import read_texts
from manyfit._typing import Floats, UserTable


def by_word(
    roles: Roles, table: Table, places: Sequence[int], chunks: Iterator[tuple[slice, Floats]]
) -> UserTable:
    """`chunks` has rows with their parts, one for each column of `Inputs.sparse`."""
    if not (columns := text_columns(roles.blocks)):
        raise ValueError(
            Message("This model reads no free text, so leave out ", Option("words", True), ".")
        )
    cells, found = {j: read_texts(table, places[j]) for j in columns}, []
    for rows, parts in chunks:
        for block, own in zip(roles.blocks, block_slices(roles.blocks), strict=True):
            if not isinstance(block, SparseColumns):
                texts, codes = cells[block.column]
                row, word, part = block.by_word([texts[c] for c in codes[rows]], parts[:, own])
                found.append((row + rows.start, np.full(len(row), block.column), word, part))
    row, column, word, part = map(np.concatenate, zip(*found, strict=True))
    keys = np.column_stack([row, column, np.unique(word, return_inverse=True)[1]])
    _, first, place = np.unique(keys, True, True, axis=0)
    part = sums_by(place, part)
    order = np.lexsort((-np.abs(part), row[first]))
    order = order[part[order] != 0]
    names = np.array([roles.schema.name(j) for j in columns])[np.searchsorted(columns, column)]
    result = {"row": row, "column": names, "word": word}
    pairs = [(name, values[first[order]]) for name, values in result.items()]
    return frame([*pairs, ("part", part[order])], table.own_library)
