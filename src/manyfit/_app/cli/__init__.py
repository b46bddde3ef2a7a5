"""The command. Its modules import NumPy and the like only when they run, so --help is quick."""

from manyfit._app.cli.group import main

__all__ = ["main"]
