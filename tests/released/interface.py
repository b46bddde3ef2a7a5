"""The public interface as plain data. Run it at a release to record what that release promises."""

import inspect
import json
from pathlib import Path

import click

import manyfit
from manyfit.__main__ import main

RECORD = Path(__file__).with_name("interface.json")


def arguments(function):
    """Each argument's name, how it is passed, and its default or None."""
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def names(module=manyfit):
    """Every public name, with its arguments if it is ours and can be called."""
    found = {}
    for name in module.__all__:
        value, path = getattr(module, name), f"{module.__name__}.{name}"
        if inspect.ismodule(value):
            found |= names(value)
            continue
        is_error = inspect.isclass(value) and issubclass(value, Exception)
        found[path] = arguments(value) if callable(value) and not is_error else []
        for member, item in inspect.getmembers(value) if inspect.isclass(value) else []:
            owner = next((c for c in value.__mro__ if member in vars(c)), object)
            if not member.startswith(("_", "set_")) and owner.__module__.startswith("manyfit"):
                found[f"{path}.{member}"] = arguments(item) if inspect.isfunction(item) else []
    return found


def flags():
    """For each command, what every spelling of every flag takes and defaults to."""
    context = click.Context(main)
    return {
        command: {
            spelling: {
                "is_flag": bool(getattr(p, "is_flag", False)),
                "required": p.required,
                "default": p.default if isinstance(p.default, str | int | float) else None,
                "choices": list(getattr(p.type, "choices", [])),
            }
            for p in main.get_command(context, command).params
            for spelling in (*p.opts, *p.secondary_opts)
        }
        for command in main.list_commands(context)
    }


if __name__ == "__main__":
    record = {"names": names(), **{f"manyfit {name}": own for name, own in flags().items()}}
    groups = [
        f"{json.dumps(group)}: {{\n"
        + ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in items.items())
        for group, items in record.items()
    ]
    RECORD.write_text("{" + "\n},\n".join(groups) + "\n}}\n")
