"""The `manyfit` command itself: its subcommands, and how it ends when something goes wrong."""

import errno
import os
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import click

from manyfit import __version__
from manyfit._app.cli import commands
from manyfit._app.cli.console import in_flags, note, printable
from manyfit._app.cli.reproduce import reproduce

_INTERRUPTED = 130

reproduce.epilog = "\b\nExample:\n  manyfit reproduce half-spaces -o figures"


class _Group(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in the order of use

    def invoke(self, ctx: click.Context) -> object:
        try:
            with _warnings_as_notes(ctx), _termination_as_interrupt():
                return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, click.Abort):
            raise
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(_INTERRUPTED)
        except Exception as error:
            # click ends quietly when the reader of a pipe, such as head, has had enough.
            if os.environ.get("MANYFIT_DEBUG") or getattr(error, "errno", None) == errno.EPIPE:
                raise
            raise click.ClickException(printable(_sentence(error))) from None


def _sentence(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}." if error.filename else f"{error.strerror}."
    if isinstance(error, ValueError | ImportError | OSError):
        return in_flags(str(error))
    if isinstance(error, MemoryError):
        return "There is not enough memory; use fewer rows or columns, or a simpler --sharing."
    return (
        f"manyfit failed unexpectedly ({type(error).__name__}: {error}); set MANYFIT_DEBUG=1 to "
        "see where."
    )


@contextmanager
def _warnings_as_notes(ctx: click.Context) -> Iterator[None]:
    def show(message: Warning | str, *where: object, **more: object) -> None:
        with ctx.scope(cleanup=False):  # other threads warn too, and have no context of their own
            note(in_flags(str(message)), label="Warning")

    with warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = show
        yield


@contextmanager
def _termination_as_interrupt() -> Iterator[None]:
    """So that `kill`, like Ctrl-C, removes a half-written file."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


@click.group(
    cls=_Group,
    commands=[
        commands.demo, commands.auto, commands.fit, commands.predict, commands.update,
        commands.adapt, commands.inspect, commands.compare, commands.complete, commands.certify,
        reproduce,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)  # fmt: skip
@click.version_option(__version__, prog_name="manyfit")
def main() -> None:
    """Fit many small related models together: one for each school, store or patient.

    \b
    Example:
      manyfit auto exams.csv --task school --target score -o exams.manyfit
      manyfit predict exams.manyfit pupils.csv -o predictions.csv
    """
