"""Checks of parameters, with messages that name the value and the way out."""

import difflib
import inspect
import math
import warnings
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Self

import numpy as np

from manyfit._typing import RandomState


@dataclass(frozen=True)
class Option:
    """An argument or a method that a message names, with the value to give it if there is one."""

    name: str
    value: object = ...

    def __str__(self) -> str:
        return self.name if self.value is ... else f"{self.name}={self.value!r}"


class Message(str):
    """The text of an error, a warning or a note, which knows the options that it names.

    ``Message("Drop them, or set ", Option("unseen", "warn"), ".")`` is that sentence in Python's
    words. The command spells each option as its flag. A part may be a message itself.
    """

    parts: tuple[str | Option, ...]

    def __new__(cls, *parts: str | Option) -> Self:
        message = super().__new__(cls, "".join(map(str, parts)))
        message.parts = parts
        return message


MORE_STEPS = Message("Raise ", Option("max_iter"), " or ", Option("tol"))


def invalid(name: str, value: object, remedy: str) -> ValueError:
    return ValueError(Message(Option(name, value), f" is not valid; {remedy}."))


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not (isinstance(value, str) and value in choices):
        raise invalid(name, value, f"choose one of {', '.join(map(repr, choices))}")


def check_flag(name: str, value: object) -> None:
    if not isinstance(value, bool | np.bool_):
        raise invalid(name, value, "give True or False")


def check_number(name: str, value: object, *, zero: bool = False, optional: bool = False) -> None:
    """Require a finite number above 0 or, with `zero`, at least 0."""
    if value is None and optional:
        return
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not (0 < number < math.inf or (zero and number == 0)):
        wanted = "of 0 or more" if zero else "above 0"
        ending = ", or None" if optional else ""
        raise invalid(name, value, f"give a finite number {wanted}{ending}")


def check_count(name: str, value: object, *, least: int = 1, optional: bool = False) -> None:
    if value is None and optional:
        return
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        ending = ", or None" if optional else ""
        raise invalid(name, value, f"give a whole number of {least} or more{ending}")


def check_share(name: str, value: object) -> None:
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        raise invalid(name, value, "give a number between 0 and 1")


def draw_seed(random_state: RandomState) -> int:
    """Turn any of the usual forms of `random_state` into one integer."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31))
    check_count("random_state", random_state, least=0, optional=True)
    return int(random_state)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the user's own line, however deep in the package the cause was found."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("manyfit."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def preview(values: Iterable[object], limit: int = 5) -> str:
    """The first few values, for a message."""
    items = [v.item() if isinstance(v, np.generic) else v for v in values]
    rest = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(map(repr, items[:limit])) + rest


def suggestion(name: str, known: Iterable[str]) -> str:
    """End a sentence about an unknown column with the closest known name, or with a list."""
    names = list(known)
    close = [n for n in names if n.lower() == name.lower() or n.endswith(f"__{name}")]
    close = close or difflib.get_close_matches(name, names, n=1)
    return f"did you mean {close[0]!r}?" if close else f"the columns are {preview(names, 10)}."
