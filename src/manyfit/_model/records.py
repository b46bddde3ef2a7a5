"""Objects to plain JSON and arrays, and back. A file names classes only by registered tags.

Tags, the fields of tagged dataclasses and the `_saved` attributes of tagged estimators are the file
format. After a release a field may be added, with a default; anything else needs a migration.
"""

import dataclasses
import datetime
import math
from collections.abc import Callable
from typing import Any, TypeVar

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from manyfit._typing import Array

Class = TypeVar("Class", bound=type)

_classes: dict[str, type] = {}
_tags: dict[type, str] = {}


class UnknownTagError(Exception):
    """The file holds a kind of object that this version does not have."""


def storable(tag: str) -> Callable[[Class], Class]:
    """Let a dataclass, or a class with `get_params`, go into model files under this tag."""

    def register(cls: Class) -> Class:
        _classes[tag], _tags[cls] = cls, tag
        return cls

    return register


def encode(value: Any, arrays: list[Array], name: str = "the model") -> Any:
    """Return JSON for `value`, appending its arrays to `arrays`."""

    def each(items: Any) -> list[Any]:
        return [encode(item, arrays, name) for item in items]

    def named(items: dict[str, Any]) -> dict[str, Any]:
        return {key: encode(item, arrays, key) for key, item in items.items()}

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
    if isinstance(value, list):
        return each(value)
    if isinstance(value, tuple | range | set | frozenset):
        return {"type": "tuple", "items": each(value)}
    if isinstance(value, dict):
        return {"type": "dict", "keys": each(value), "values": each(value.values())}
    if nw.dependencies.is_into_dataframe(value):  # a frame of edges
        return each(nw.from_native(value, eager_only=True).rows())
    if isinstance(value, np.random.RandomState):
        return {"type": "random_state", "state": encode(value.get_state(), arrays)}
    if isinstance(value, np.ndarray):
        if value.dtype == object:
            return {"type": "objects", "shape": list(value.shape), "items": each(value.ravel())}
        arrays.append(value)
        return {"type": "array", "index": len(arrays) - 1}
    if sparse.issparse(value):
        matrix = sparse.csr_array(value)
        parts = each([matrix.data, matrix.indices, matrix.indptr])
        return {"type": "csr", "shape": each(matrix.shape), "parts": parts}
    if type(value) not in _tags:
        raise ValueError(
            f"This model cannot be saved: {name} holds a {type(value).__name__}, and a model file "
            f"stores only data, never code. Give {name} a plain value, or use pickle."
        )
    tag = _tags[type(value)]
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {"type": "record", "tag": tag, "fields": named(fields)}
    state = {key: vars(value)[key] for key in _state_names(value) if key in vars(value)}
    params = value.get_params(deep=False)
    return {"type": "record", "tag": tag, "fields": named(params), "state": named(state)}


def _state_names(estimator: Any) -> tuple[str, ...]:
    return (*getattr(estimator, "_saved", ()), "_origin")


def decode(node: Any, array: Callable[[int], Array]) -> Any:
    """The inverse of `encode`; `array` reads an array by its index."""
    if isinstance(node, list):
        return [decode(item, array) for item in node]
    if not isinstance(node, dict):
        return node
    match node["type"]:
        case "float":
            return float(node["text"])
        case "datetime64":
            return np.datetime64(node["text"])
        case "date":
            return datetime.date.fromisoformat(node["text"])
        case "datetime":
            return datetime.datetime.fromisoformat(node["text"])
        case "tuple":
            return tuple(decode(node["items"], array))
        case "dict":
            return dict(
                zip(decode(node["keys"], array), decode(node["values"], array), strict=True)
            )
        case "objects":
            return np.fromiter(decode(node["items"], array), object).reshape(node["shape"])
        case "array":
            return array(node["index"])
        case "csr":
            matrix = sparse.csr_array(tuple(decode(node["parts"], array)), tuple(node["shape"]))
            matrix.check_format()
            return matrix
        case "random_state":
            generator = np.random.RandomState()
            generator.set_state(decode(node["state"], array))
            return generator
        case "record":
            return _record(node, array)
    raise UnknownTagError(node["type"])


def _record(node: dict[str, Any], array: Callable[[int], Array]) -> Any:
    if node["tag"] not in _classes:
        raise UnknownTagError(node["tag"])
    cls = _classes[node["tag"]]
    record = cls(**{key: decode(item, array) for key, item in node["fields"].items()})
    for key, item in node.get("state", {}).items():
        if key not in _state_names(cls):
            raise UnknownTagError(key)
        setattr(record, key, decode(item, array))
    return record
