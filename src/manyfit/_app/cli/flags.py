"""The options that the library's messages name, as the command spells them."""

import shlex
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:  # it imports NumPy, which --help should not wait for
    from manyfit._checks import Option

_FLAGS = {  # of the arguments whose flags have other names
    "cv": "--folds", "n_splits": "--folds", "random_state": "--seed", "n_jobs": "--jobs",
    "factors": "--factor", "interactions": "--interaction", "sample_weight": "--weight",
    "y_range": "--range", "quantiles": "--quantile", "missing": None,
}  # fmt: skip


def in_flags(sentence: str, named: set[str] | None = None) -> str:
    """`named` holds the subcommands that the sentence has named so far."""
    named = set() if named is None else named
    if not (parts := getattr(sentence, "parts", None)):  # it is plain text, and no Message
        return sentence
    return "".join(in_flags(p, named) if isinstance(p, str) else _spelled(p, named) for p in parts)


def _spelled(option: "Option", named: set[str]) -> str:
    """As a subcommand, a flag or a setting. What only Python has stays in Python's words."""
    root = click.get_current_context().find_root()
    commands = getattr(root.command, "commands", {})
    if option.name in commands:
        return f"manyfit {option.name}"
    if option.name == "groups" and isinstance(option.value, range):
        return "--independent-rows"
    flag = _FLAGS.get(option.name, f"--{option.name.replace('_', '-')}")
    values = [] if option.value is ... else _words(option.value)
    running = root.invoked_subcommand
    for name in sorted(commands, key=lambda name: (name != running, name != "auto")):
        known = {spelling: param for param in commands[name].params for spelling in param.opts}
        if flag and flag in known:
            words = [f"{flag} {v}" for v in values] if known[flag].multiple else []
            given = " ".join(words or [flag, *values])
            is_clear = name == running or name in named
            named.add(name)
            return given if is_clear else f"manyfit {name} {given}"
        if name == running and "--set" in known:
            return f"--set {option.name}={','.join(values)}".removesuffix("=")
    return str(option)


def _words(value: object) -> list[str]:
    values = list(value) if isinstance(value, list | tuple) else [value]
    return [
        shlex.quote(":".join(map(str, item)) if isinstance(item, tuple) else str(item))
        for item in values or ["none"]
    ]
