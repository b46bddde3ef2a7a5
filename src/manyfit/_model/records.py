"""Objects to plain JSON and arrays, and back. A file names classes only by registered tags.

Tags, the fields of tagged dataclasses and the saved attributes of tagged estimators are the file
format. After a release a field may be added, with a default; anything else needs a migration.
"""

import dataclasses
import datetime
import inspect
import math
from collections.abc import Callable, Mapping
from importlib import import_module
from types import SimpleNamespace
from typing import Any, Protocol, TypeAlias, TypeVar, runtime_checkable

import numpy as np

from manyfit._model.matrices import is_sparse, sparse
from manyfit._typing import Array

Class = TypeVar("Class", bound=type)
Json: TypeAlias = Any

FOR_FITTING = {"for_fitting": True}
"""The metadata of a dataclass's field that no prediction reads."""

HAS_COMMON_PARTS = {"has_common_parts": True}
"""That of a field whose items hold the very same arrays and records, which are stored once."""

_classes: dict[str, type] = {}
_tags: dict[type, str] = {}


class UnknownNameError(Exception):
    """The file holds a kind of object, or a field, that this version does not have."""


@runtime_checkable
class Stateful(Protocol):
    """An object that has more to save than its constructor's arguments."""

    @classmethod
    def __manyfit_state__(cls) -> tuple[str, ...]:
        """The names of those attributes."""


def storable(tag: str) -> Callable[[Class], Class]:
    """Let a class go into model files under this tag.

    It is a dataclass, or keeps each of its constructor's arguments as an attribute.
    """

    def register(cls: Class) -> Class:
        _classes[tag], _tags[cls] = cls, tag
        return cls

    return register


def _state_names(cls: type) -> tuple[str, ...]:
    return cls.__manyfit_state__() if issubclass(cls, Stateful) else ()


@dataclasses.dataclass(frozen=True)
class Encoder:
    simplify: Callable[[object], object]
    """Something storable in place of another library's object, or that object if there is none."""

    arrays: list[Array] = dataclasses.field(default_factory=list)
    seen: dict[int, tuple[int, Json, object]] | None = None
    """Inside a field with common parts: by their ids, the objects so far, with number and JSON."""

    def encode(self, value: object, name: str = "the model") -> Json:
        """Return JSON for `value`, appending its arrays to `arrays`."""
        if self.seen is None:
            return self._encode(value, name)
        if id(value) in self.seen:
            number, node, _ = self.seen[id(value)]
            node["number"] = number
            return {"type": "same", "as": number}
        node = self._encode(value, name)
        if isinstance(node, dict) and node["type"] in ("array", "objects", "csr", "record"):
            self.seen[id(value)] = len(self.seen), node, value
        return node

    def _encode(self, value: object, name: str) -> Json:
        def each(items: Any) -> list[Json]:
            return [self.encode(item, name) for item in items]

        if isinstance(value, np.datetime64):
            return {"type": "datetime64", "text": str(value)}
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"type": "float", "text": str(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, datetime.date):
            kind = "datetime" if isinstance(value, datetime.datetime) else "date"
            return {"type": kind, "text": value.isoformat()}
        if type(value).__name__ == "Interval":  # a band of pandas.cut, as a class
            parts = each(getattr(value, part) for part in ("left", "right", "closed"))
            return {"type": "interval", "parts": parts, "text": str(value)}
        if isinstance(value, list):
            return each(value)
        if isinstance(value, tuple | range | set | frozenset):
            return {"type": "tuple", "items": each(value)}
        if isinstance(value, dict):
            return {"type": "dict", "keys": each(value), "values": each(value.values())}
        if isinstance(value, np.ndarray):
            if value.dtype == object:
                return {"type": "objects", "shape": list(value.shape), "items": each(value.ravel())}
            self.arrays.append(value)
            return {"type": "array", "index": len(self.arrays) - 1}
        if type(value) in _tags:
            return self._record(value)
        if isinstance(value, np.random.RandomState):
            return {"type": "random_state", "state": self.encode(value.get_state())}
        if is_sparse(value):
            matrix = sparse().csr_array(value)
            parts = each([matrix.data, matrix.indices, matrix.indptr])
            return {"type": "csr", "shape": each(matrix.shape), "parts": parts}
        if (simple := self.simplify(value)) is not value:
            return self.encode(simple, name)
        raise ValueError(
            f"This model cannot be saved: {name} holds a {type(value).__name__}, and a model file "
            f"stores only data, never code. Give {name} a plain value, or use pickle."
        )

    def _record(self, value: object) -> Json:
        cls = type(value)
        names = inspect.signature(cls).parameters
        parts = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
        common = [part.name for part in parts if part.metadata == HAS_COMMON_PARTS]
        encoders = {name: dataclasses.replace(self, seen={}) for name in common}
        fields = {
            name: encoders.get(name, self).encode(getattr(value, name), name) for name in names
        }
        record = {"type": "record", "tag": _tags[cls], "fields": fields}
        if dataclasses.is_dataclass(cls):
            return record
        state = {name: vars(value)[name] for name in _state_names(cls) if name in vars(value)}
        return record | {"state": {name: self.encode(item, name) for name, item in state.items()}}


@dataclasses.dataclass(frozen=True)
class Decoder:
    array: Callable[[int], Array]
    """Reads an array by its index."""

    only_to_predict: bool = False
    """Build no estimator, kernel or kind of sharing, whose classes are slow to import.

    A namespace of its arguments and attributes stands for each, and `FOR_FITTING` fields are None.
    """

    common: dict[int, Any] = dataclasses.field(default_factory=dict)

    def decode(self, node: Json) -> Any:
        """The inverse of `Encoder.encode`."""
        value = self._decode(node)
        if isinstance(node, dict) and "number" in node:
            self.common[node["number"]] = value
        return value

    def _decode(self, node: Json) -> Any:
        if isinstance(node, list):
            return [self.decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        match node["type"]:
            case "same":
                return self.common[node["as"]]
            case "float":
                return float(node["text"])
            case "datetime64":
                return np.datetime64(node["text"])
            case "date":
                return datetime.date.fromisoformat(node["text"])
            case "datetime":
                return datetime.datetime.fromisoformat(node["text"])
            case "interval" if self.only_to_predict:
                return node["text"]
            case "interval":
                return import_module("pandas").Interval(*self.decode(node["parts"]))
            case "tuple":
                return tuple(self.decode(node["items"]))
            case "dict":
                keys, values = self.decode(node["keys"]), self.decode(node["values"])
                return dict(zip(keys, values, strict=True))
            case "objects":
                return np.fromiter(self.decode(node["items"]), object).reshape(node["shape"])
            case "array":
                return self.array(node["index"])
            case "csr":
                matrix = sparse().csr_array(tuple(self.decode(node["parts"])), tuple(node["shape"]))
                matrix.check_format()
                return matrix
            case "random_state":
                generator = np.random.RandomState()
                generator.set_state(self.decode(node["state"]))
                return generator
            case "record":
                return self._record(node)
        raise UnknownNameError(repr(node["type"]))

    def _each(self, nodes: Mapping[str, Json]) -> dict[str, object]:
        return {name: self.decode(node) for name, node in nodes.items()}

    def _record(self, node: Json) -> object:
        tag, fields, state = node["tag"], node["fields"], node.get("state", {})
        if self.only_to_predict and "state" in node:
            return SimpleNamespace(**self._each(fields | state))
        if tag not in _classes:
            raise UnknownNameError(repr(tag))
        cls = _classes[tag]
        unknown = fields.keys() - inspect.signature(cls).parameters.keys()
        if unknown := unknown | state.keys() - set(_state_names(cls)):
            raise UnknownNameError(f"the field {min(unknown)!r} of {tag!r}")
        if self.only_to_predict:
            unread = (part.name for part in dataclasses.fields(cls) if part.metadata == FOR_FITTING)
            fields = fields | dict.fromkeys(unread)
        record = cls(**self._each(fields))
        vars(record).update(self._each(state))
        return record
