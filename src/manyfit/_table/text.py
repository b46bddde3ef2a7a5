"""Free text as numbers: its words, its runs of letters, and an encoder's embedding of it."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Literal, Self

import numpy as np

from manyfit._model.matrices import Sparse, sparse, squared_norms
from manyfit._model.records import storable
from manyfit._table.encoder import Encoder
from manyfit._table.levels import Levels, as_text
from manyfit._table.table import Table
from manyfit._typing import Array, Bools, Floats, Ints

UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, Japanese, Chinese: a sign is a word
MARKS = "\u0300-\u036f\u0900-\u0dff"  # accents and Indic vowels, which \w leaves out
WORD = re.compile(
    rf"[{UNSPACED}]|(?:[^\W{UNSPACED}]|[{MARKS}]|(?<=\w)'(?=\w)){{1,30}}|[!?\U0001f300-\U0001faff]"
)
LEAST_WORDS, FEWEST_TEXTS, MANY_TEXTS = 3, 10, 50
RUN_LENGTHS = 3, 4, 5
LEAST_ROWS = 2  # in which an entry of a vocabulary occurs
MOST_ENTRIES = 50_000
WHOLE_TEXT = "(meaning)"  # in place of a word, for what an encoder adds


def is_free_text(distinct: Sequence[object] | Array, n_rows: int) -> bool:
    """Whether a column's distinct values have several words each, and are too many for labels."""
    if len(distinct) <= MANY_TEXTS and len(distinct) < max(FEWEST_TEXTS, n_rows / 2):
        return False
    sample = [as_text(value) for value in distinct[:: len(distinct) // 500 + 1]]
    spaced = [re.sub(f"[{UNSPACED}]", "x ", text).split() for text in sample]
    counts = [sum(any(map(str.isalpha, word)) for word in words) for words in spaced]
    return bool(np.mean(counts) >= LEAST_WORDS)


def read_texts(table: Table, position: int) -> tuple[list[str], Ints]:
    """The distinct texts, the last of which is empty, and each row's place among them."""
    levels, codes = Levels.find(table.labels(position))
    return [*map(as_text, levels.labels), ""], codes


@storable("vocabulary")
@dataclass(frozen=True)
class Vocabulary:
    """How often a text has each entry, damped, times the entry's rarity, at length 1 (TF-IDF)."""

    column: int
    unit: Literal["words", "letters"]  # words and pairs of them, or runs inside each word
    entries: Array
    rarity: Floats

    @classmethod
    def learn(
        cls, table: Table, column: int, unit: Literal["words", "letters"], counted: Bools
    ) -> Self:
        texts, codes = read_texts(table, column)
        blank = cls(column, unit, np.empty(0, str), np.empty(0))
        counts, tokens = blank._tokens([texts[code] for code in np.unique(codes[counted])])
        spelling, entries = _counted(map(blank._entries_of, tokens))
        found = np.bincount((counts @ spelling).indices, minlength=len(entries))
        kept = np.lexsort((np.array(entries, str), -found))[:MOST_ENTRIES]
        kept = kept[found[kept] >= LEAST_ROWS]
        rarity = 1 + np.log((1 + counts.shape[0]) / (1 + found[kept]))
        return replace(blank, entries=np.array([entries[j] for j in kept], str), rarity=rarity)

    @property
    def sources(self) -> Ints:
        return np.full(len(self.entries), self.column)

    def read(self, table: Table, places: Sequence[int]) -> Sparse:
        texts, codes = read_texts(table, places[self.column])
        counts, tokens = self._tokens(texts)
        found = counts @ self._spelling(tokens)
        found.sort_indices()
        found.data = (1 + np.log(found.data)) * self.rarity[found.indices]
        found.data /= np.sqrt(squared_norms(found)).repeat(np.diff(found.indptr))
        return found[codes]

    def by_word(self, texts: list[str], parts: Floats) -> tuple[Ints, Array, Floats]:
        """Rows, their words, and what each gets of the parts of the entries that it holds."""
        counts, tokens = self._tokens(texts)
        spelling = self._spelling(tokens)
        each = counts @ spelling
        each.data = 1 / each.data
        found = ((each * parts).tocsr() @ spelling.T * counts).tocoo()
        return found.row, np.array(tokens, str)[found.col], found.data

    @cached_property
    def _places(self) -> dict[str, int]:
        return {entry: place for place, entry in enumerate(self.entries.tolist())}

    def _tokens(self, texts: list[str]) -> tuple[Sparse, list[str]]:
        def of(text: str) -> list[str]:
            words = WORD.findall(
                unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'")
            )
            return words if self.unit == "letters" else [*words, *map(" ".join, pairwise(words))]

        return _counted(map(of, texts))

    def _entries_of(self, token: str) -> list[str]:
        if self.unit == "words":
            return [token]
        return [f" {token} "[j : j + n] for n in RUN_LENGTHS for j in range(len(token) + 3 - n)]

    def _spelling(self, tokens: list[str]) -> Sparse:
        """How often each token holds each entry."""
        known = self._places
        found = [[known[e] for e in self._entries_of(token) if e in known] for token in tokens]
        return _matrix(found, len(known))


@storable("embedding")
@dataclass(frozen=True)
class Embedding:
    column: int
    encoder: Encoder
    width: int

    @classmethod
    def learn(cls, column: int, encoder: Encoder) -> Self:
        return cls(column, encoder, encoder.embed([""]).shape[1])

    @property
    def sources(self) -> Ints:
        return np.full(self.width, self.column)

    def read(self, table: Table, places: Sequence[int]) -> Sparse:
        texts, codes = read_texts(table, places[self.column])
        has_text = np.array([[bool(text.strip())] for text in texts])
        return sparse().csr_array(self.encoder.embed(texts) * has_text)[codes]

    def by_word(self, texts: list[str], parts: Floats) -> tuple[Ints, Array, Floats]:
        return np.arange(len(texts)), np.full(len(texts), WHOLE_TEXT), parts.sum(axis=1)


def _counted(lists: Iterable[list[str]]) -> tuple[Sparse, list[str]]:
    """How often each list holds each of the items, and the items."""
    places: dict[str, int] = {}
    found = [[places.setdefault(item, len(places)) for item in items] for items in lists]
    return _matrix(found, len(places)), list(places)


def _matrix(rows: list[list[int]], width: int) -> Sparse:
    starts = np.cumsum([0, *map(len, rows)])
    places = np.fromiter((place for row in rows for place in row), int, starts[-1])
    counts = sparse().csr_array((np.ones(len(places)), places, starts), (len(rows), width))
    counts.sum_duplicates()
    return counts
