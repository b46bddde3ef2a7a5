"""Tables for the user, in the library that the user's own table came in."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import narwhals.stable.v2 as nw


def make_frame(names: Sequence[str], columns: Sequence[Any], library: str) -> Any:
    """A pandas or polars frame. A name that is taken already gets underscores after it."""
    named: dict[str, Any] = {}
    for name, column in zip(names, columns, strict=True):
        while name in named:
            name += "_"
        named[name] = column
    backend: Any = library if find_spec(library) else "polars"
    return nw.from_dict(named, backend=backend).to_native()
