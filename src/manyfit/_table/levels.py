"""The distinct values of a column of ids or categories, fixed at fit."""

import datetime
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np

from manyfit._model.records import storable
from manyfit._table.cells import Coded, is_all_text, is_empty
from manyfit._table.spelling import plain_text
from manyfit._typing import Array

FEW = 8  # values are looked up one by one


@storable("levels")
@dataclass(frozen=True)
class Levels:
    """Distinct labels. A value matches whatever its type: 7, 7.0 and "7" are one level.

    A value that is no level still matches the only label that a reader could have turned into it:
    the number 7 matches "007", though the text "7" does not.
    """

    labels: Array
    is_sorted: bool = True  # declared categories and the columns of a wide y keep their order

    @classmethod
    def find(cls, values: Array | Coded) -> tuple["Levels", Array]:
        """The levels of a column, and each cell's position among them or -1 if it is empty."""
        if isinstance(values, Coded):
            distinct, inverse = values.values, values.codes
            filled = ~is_empty(distinct) & (values.counts() > 0)
        else:
            distinct, inverse = factorize(values)
            filled = ~is_empty(distinct)
        labels, place = factorize(_common_type(distinct[filled]))
        codes = np.full(len(distinct), -1)
        codes[filled] = place
        return cls(labels), codes[inverse]

    def __len__(self) -> int:
        return len(self.labels)

    def in_order(self, declared: Array | None) -> "Levels":
        """In the order of these values, among which all levels are."""
        places = np.arange(len(self)) if declared is None else self.lookup(declared)
        places = places[places >= 0]
        if len(places) != len(self) or (np.diff(places) > 0).all():
            return self
        return Levels(self.labels[places], is_sorted=False)

    def lookup(self, values: Array | Coded) -> Array:
        """Each value's position, or -1 if it is not a level."""
        if isinstance(values, np.ndarray) and len(values) <= FEW and values.dtype.kind in "ifUO":
            places = [self._find_exact(value) for value in values.tolist()]
            if -1 not in places:
                return np.array(places, int)
        found, codes = Levels.find(values)
        if not len(self) or not len(found):
            return np.full(len(values), -1)
        if self.is_sorted and found.labels.dtype.kind == self.labels.dtype.kind:
            place = np.searchsorted(self.labels, found.labels).clip(max=len(self) - 1)
            place[self.labels[place] != found.labels] = -1
        else:
            place = np.array([self._by_text.get(as_text(label), -1) for label in found.labels])
        if "U" in (found.labels.dtype.kind, self.labels.dtype.kind) and (place < 0).any():
            known = self._by_plain_text if found.labels.dtype.kind == "U" else self._by_value
            unknown = found.labels[place < 0]
            place[place < 0] = [known.get(plain_text(as_text(label)), -1) for label in unknown]
        return np.append(place, -1)[codes]

    def _find_exact(self, value: object) -> int:
        """The position of a word or a number that is a label just as it stands, or -1."""
        if type(value) is float and value.is_integer():
            value = int(value)
        if type(value) is not {"i": int, "U": str}.get(self.labels.dtype.kind):
            return -1
        place = self.labels.searchsorted(np.asarray(value)) if self.is_sorted else len(self)
        return int(place) if place < len(self) and self.labels[place] == value else -1

    def union(self, column: Array | Coded) -> "Levels":
        """With any values of the column that are not levels yet."""
        values = np.asarray(column)
        new = Levels.find(values[self.lookup(values) < 0])[0].labels
        if not len(new):
            return self
        if not self.is_sorted:
            labels = np.fromiter([*self.labels, *values[self.lookup(values) < 0]], object)
            return Levels(_common_type(factorize(labels)[0]), is_sorted=False)
        if new.dtype.kind == self.labels.dtype.kind:
            return Levels.find(np.concatenate([self.labels, new]))[0]
        return Levels.find(np.fromiter([*self.labels, *new], object))[0]

    @cached_property
    def _by_text(self) -> dict[str, int]:
        return {as_text(label): place for place, label in enumerate(self.labels)}

    @cached_property
    def _by_plain_text(self) -> dict[str, int]:
        return _unambiguous(map(plain_text, map(as_text, self.labels)))

    @cached_property
    def _by_value(self) -> dict[str, int]:
        return _unambiguous(_value_text(plain_text(as_text(label))) for label in self.labels)


def _unambiguous(keys: Iterable[str]) -> dict[str, int]:
    """Each key's position, or -1 for one that occurs twice."""
    places: dict[str, int] = {}
    for place, key in enumerate(keys):
        places[key] = -1 if key in places else place
    return places


def _value_text(text: str) -> str:
    """The text of the number or the time that `text` spells, if it spells one."""
    for parse in (int, float, datetime.datetime.fromisoformat):
        with suppress(ValueError, OverflowError):
            return as_text(parse(text))
    return text


def _plain(value: object) -> Any:
    """One type for each kind of value."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return np.timedelta64(value).astype("timedelta64[us]")
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Real | Decimal):
        return int(value) if float(value).is_integer() else float(value)  # type: ignore[arg-type]
    if isinstance(value, datetime.datetime) and value.tzinfo is not None:
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    if isinstance(value, datetime.date | np.datetime64):
        return np.datetime64(value).astype("datetime64[us]")
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def as_text(value: object) -> str:
    value = _plain(value)
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, unit="auto"))
    return str(value)


def _common_type(values: Array) -> Array:
    """Whole numbers as integers, and a mixture of kinds as text."""
    kind = values.dtype.kind
    if kind == "f" and (np.abs(values) < 2.0**63).all() and (values == np.floor(values)).all():
        return values.astype(np.int64)
    if kind == "i" or (kind == "u" and values.max(initial=0) < 2**63):
        return values.astype(np.int64, copy=False)
    if kind in "bfMmU":
        return values
    if is_all_text(values):
        return values.astype(str)
    plain = [_plain(value) for value in values]
    kinds = set(map(type, plain))
    fits = all(abs(value) < 2**63 for value in plain if type(value) is int)
    if fits and (len(kinds) == 1 or kinds == {int, float}):
        return np.array(plain)
    return np.array([as_text(value) for value in plain], str)


def factorize(values: Array) -> tuple[Array, Array]:
    """The distinct values, sorted unless they are objects, and each cell's position among them."""
    if values.dtype.kind in "OT":
        seen: dict[Any, int] = {}
        inverse = np.fromiter(
            (seen.setdefault(v, len(seen)) for v in values), np.int64, len(values)
        )
        return np.fromiter(seen, object, len(seen)), inverse
    values = np.ascontiguousarray(values)
    if len(values) > 1 and (values[1:] >= values[:-1]).all():
        is_first = np.append(True, values[1:] != values[:-1])
        return values[is_first], np.cumsum(is_first) - 1
    return _counted(values) or np.unique(values, return_inverse=True)


def _counted(values: Array) -> tuple[Array, Array] | None:
    """As `factorize` but with no sorting, for many whole numbers that lie close together."""
    if values.dtype.kind not in "iuf" or len(values) < 1000:
        return None
    low, high = float(values.min()), float(values.max())
    if not (-(2**52) < low <= high < 2**52 and high - low < 4 * len(values)):
        return None
    whole = values.astype(np.int64)
    if values.dtype.kind == "f" and (whole != values).any():
        return None
    whole -= int(low)
    is_used = np.bincount(whole) > 0
    distinct = (np.flatnonzero(is_used) + int(low)).astype(values.dtype)
    return distinct, (np.cumsum(is_used) - 1)[whole]
