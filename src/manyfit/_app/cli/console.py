"""Results on standard output; notes and progress on standard error."""

import json
import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import click

from manyfit._app.cli.flags import in_flags
from manyfit._app.files.printable import printable


def _shared() -> dict[str, Any]:
    return click.get_current_context().meta


def notes(label: str = "") -> list[str]:
    """All that this run has noted so far, or only what had this label."""
    return _shared().setdefault(f"manyfit.notes.{label}", [])


def note(sentence: str, label: str = "Note") -> None:
    """Say what was done to the data, once, and remember it for the report and the model file."""
    sentence = in_flags(sentence)
    if sentence not in notes():
        notes().append(sentence)
        notes(label).append(sentence)
        if label != "Note" or not _shared().get("manyfit.quiet"):
            _echo(f"{label}: {sentence}", err=True)


def status(sentence: str) -> None:
    if not _shared().get("manyfit.quiet"):
        _echo(sentence, err=True)


def shows_progress() -> bool:
    return not _shared().get("manyfit.quiet")


def say(text: str) -> None:
    _echo(text, err=False)


def _echo(text: str, err: bool) -> None:
    encoding = getattr(sys.stderr if err else sys.stdout, "encoding", None) or "utf-8"
    click.echo(printable(text).encode(encoding, "backslashreplace").decode(encoding), err=err)


def say_bytes(data: bytes) -> None:
    click.echo(data, nl=False)


def say_json(result: object) -> None:
    click.echo(as_json(result))


def as_json(result: object) -> str:
    return json.dumps(_plain(result), indent=2, allow_nan=False, default=str)


def _plain(value: object) -> object:
    """JSON has neither arrays of NumPy's nor NaN."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def say_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """The first column to the left and the others to the right."""
    lines = [[_cell(value) for value in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for first, *others in lines:
        cells = [first.ljust(widths[0]), *map(str.rjust, others, widths[1:])]
        say("  ".join(cells).rstrip())


def _cell(value: object) -> str:
    if isinstance(value, float):
        return (
            "" if math.isnan(value) else f"{value:,.0f}" if abs(value) >= 1e3 else f"{value:#.4g}"
        )
    return "" if value is None else printable(str(value)).replace("\n", " ")
