"""Features that are too many to be held dense: columns that are mostly zero, and free text."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from manyfit._checks import Message, Option, warn
from manyfit._model.hashes import row_hashes
from manyfit._model.matrices import Sparse, sparse, sums_by
from manyfit._model.records import storable
from manyfit._table.assignment import Assignment
from manyfit._table.columns import find_levels, read_numbers
from manyfit._table.encoder import Encoder
from manyfit._table.levels import Levels
from manyfit._table.table import Table
from manyfit._table.text import MANY_TEXTS, Embedding, Vocabulary, is_free_text
from manyfit._typing import Bools, Floats, Ints

FEWEST_COLUMNS = 128  # that are mostly zero, for them to form a block
FEWEST_IF_LINEAR = 1024  # in a model whose user may want to see each one's weight
MOSTLY_ZERO = 0.25  # the largest share of other cells
PEEKED = 32  # columns; if none of them is mostly zero, the rest are not read
UNLIKE = 3.0  # a column's size may be this many times off the median column's


@storable("sparse_columns")
@dataclass(frozen=True)
class SparseColumns:
    """An empty cell counts as 0."""

    sources: Ints  # the columns of X
    factors: Floats  # 0 for a column that is constant
    limit: float  # of a scaled value

    def read(self, table: Table, places: Sequence[int]) -> Sparse:
        X = _numbers(table, np.asarray(places)[self.sources].tolist())
        X.data = (np.nan_to_num(X.data) * self.factors[X.indices]).clip(-self.limit, self.limit)
        X.eliminate_zeros()
        return X


Block = SparseColumns | Vocabulary | Embedding


def find_blocks(
    table: Table, assignment: Assignment, counted: Bools
) -> tuple[list[Block], set[int]]:
    """And the columns of which they say all. A text that often recurs is a category as well."""
    if assignment.is_plain:
        if assignment.text or assignment.encoder is not None:
            raise ValueError(
                Message(
                    "The plain mixed model cannot read free text; leave out ", Option("text"),
                    " and ", Option("encoder"), ", or let the model choose its slopes.",
                )
            )  # fmt: skip
        return [], set()
    terms = [term for named in (assignment.varying or {}).values() for term in named.terms]
    named = {j for term in terms + assignment.interactions for j in term}
    named |= {*assignment.time_columns, *assignment.categorical}
    free = [j for j in assignment.feature_columns(table.n_columns) if j not in named]
    objects, texts, taken = table.columns_of_objects(), [], set[int]()
    for j in assignment.text or []:
        texts.append((j, Levels.find(table.labels(j)[counted])[0]))
    for j in free if assignment.text is None and len(objects) else []:
        if j in objects and (levels := _levels_of_text(table, j, counted)) is not None:
            texts.append((j, levels))
    blocks: list[Block] = []
    encoder = _encoder(assignment.encoder, bool(texts))
    for j, levels in texts:
        blocks += [Vocabulary.learn(table, j, unit, counted) for unit in ("words", "letters")]
        blocks += [Embedding.learn(j, encoder)] if encoder else []
        if not MANY_TEXTS < len(levels) < counted.sum() / 2:
            taken.add(j)
    numeric = [j for j in free if j not in objects or _is_numeric(table, j)]
    numeric = [j for j in numeric if j not in (assignment.text or ())]
    fewest = FEWEST_IF_LINEAR if assignment.is_linear else FEWEST_COLUMNS
    if len(numeric) >= fewest and (found := _mostly_zero(table, numeric, counted, fewest)):
        blocks.append(found)
        taken.update(found.sources.tolist())
    return [block for block in blocks if len(block.sources)], taken


def read_blocks(blocks: Sequence[Block], table: Table, places: Sequence[int]) -> "Sparse | None":
    return (
        sparse().hstack([block.read(table, places) for block in blocks], "csr") if blocks else None
    )


def block_slices(blocks: Sequence[Block]) -> tuple[slice, ...]:
    """Each one's columns in what `read_blocks` returns."""
    ends = np.cumsum([0, *(len(block.sources) for block in blocks)]).tolist()
    return tuple(slice(*pair) for pair in pairwise(ends))


def block_sources(blocks: Sequence[Block]) -> Ints:
    """For each column of what `read_blocks` returns, the column of X that it comes from."""
    return np.concatenate([np.empty(0, int), *(block.sources for block in blocks)])


def text_columns(blocks: Sequence[Block]) -> list[int]:
    return sorted({block.column for block in blocks if not isinstance(block, SparseColumns)})


def stand_in(values: Floats, rows: "Sparse | None") -> Floats:
    """The dense features, and one more that is equal only where the sparse rows are."""
    return values if rows is None else np.column_stack([values, row_hashes(rows, 0) >> 12])


def _levels_of_text(table: Table, position: int, counted: Bools) -> Levels | None:
    if not table.is_categorical(position) or table.is_declared(position):
        return None
    with warnings.catch_warnings(action="ignore"):  # the column is read again if it is no text
        levels = find_levels(table, position, counted)
    return levels if levels and is_free_text(levels.labels, int(counted.sum())) else None


def _is_numeric(table: Table, position: int) -> bool:
    return not table.is_categorical(position) and table.column(position).dtype.kind in "fiub"


def _encoder(name: object, has_text: bool) -> Encoder | None:
    if name is not None and not has_text:
        advice = " was not used, since no column holds free text; name one in "
        warn(Message(Option("encoder", name), advice, Option("text"), "."))
    return Encoder.fetch(name) if name is not None and has_text else None


def _mostly_zero(
    table: Table, columns: list[int], rows: Bools, fewest: int
) -> SparseColumns | None:
    """Other columns of bits join them, since a fingerprint has a few that are often set."""

    def counts(X: Sparse) -> Ints:
        return np.bincount(X.indices, minlength=X.shape[1])

    n_rows = np.count_nonzero(rows)
    if (
        counts(_numbers(table, columns[:: len(columns) // PEEKED])[rows]).min()
        > MOSTLY_ZERO * n_rows
    ):
        return None
    X = _numbers(table, columns)[rows]
    is_rare = counts(X) <= MOSTLY_ZERO * n_rows
    if np.count_nonzero(is_rare) < fewest:
        return None
    X.data = np.nan_to_num(X.data)
    X.eliminate_zeros()
    filled, is_bits = counts(X), sums_by(X.indices, 1.0 * (X.data != 1), len(columns)) == 0
    varies = (is_rare | is_bits) & (filled > 0) & (filled < n_rows)
    sizes, factors = sums_by(X.indices, np.abs(X.data), len(columns)), np.zeros(len(columns))
    if varies.any():
        sizes = sizes[varies] / filled[varies]
        factors[varies] = (sizes / np.median(sizes)).clip(1 / UNLIKE, UNLIKE) / sizes
    limit = 2 * np.abs(X.data * factors[X.indices]).max(initial=0.0)
    return SparseColumns(
        np.array(columns)[is_rare | is_bits], factors[is_rare | is_bits], float(limit)
    )


def _numbers(table: Table, positions: list[int]) -> Sparse:
    X = sparse().csr_array(read_numbers(table, positions)[0], dtype=float, copy=True)
    X.eliminate_zeros()
    return X
