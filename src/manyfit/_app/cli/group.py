"""The `manyfit` command itself: its subcommands, and how it ends when something goes wrong."""

import copy
import errno
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from manyfit import __version__
from manyfit._app.cli import commands
from manyfit._app.cli.console import note, printable
from manyfit._app.cli.flags import in_flags
from manyfit._app.cli.reproduce import reproduce
from manyfit._app.cli.running import INTERRUPTED, interruptible, progress_in_logs

reproduce.epilog = "\b\nExample:\n  manyfit reproduce half-spaces -o figures"


class _Group(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in the order of use

    def main(self, *args: Any, **settings: Any) -> Any:
        # On Windows click would expand a word such as the * of --missing into file names.
        settings.setdefault("windows_expand_args", False)
        return super().main(*args, **settings)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if command is not None and not ctx.resilient_parsing:
            _refuse_repeats(click.Context(command, ctx, name, resilient_parsing=True), rest)
        return name, command, rest

    def invoke(self, ctx: click.Context) -> object:
        try:
            with _warnings_as_notes(ctx), interruptible(), progress_in_logs(ctx):
                return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, click.Abort):
            raise
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(INTERRUPTED)
        except Exception as error:
            # click ends quietly when the reader of a pipe, such as head, has had enough.
            if os.environ.get("MANYFIT_DEBUG") or getattr(error, "errno", None) == errno.EPIPE:
                raise
            raise click.ClickException(printable(_sentence(error))) from None


def _refuse_repeats(ctx: click.Context, args: list[str]) -> None:
    """Of a flag that takes one value, click would keep the last in silence."""
    counting = copy.copy(ctx.command)
    counting.params = [copy.copy(param) for param in ctx.command.params]
    single = [p for p in counting.params if isinstance(p, click.Option) and not p.multiple]
    for flag in single:
        flag.multiple = True
    given = counting.make_parser(ctx).parse_args(list(args))[0]
    for flag in single:
        if len(set(given.get(flag.name or "", ()))) > 1:
            names = "/".join([*flag.opts, *flag.secondary_opts])
            raise click.UsageError(f"{names} is given twice, with unlike values; keep one.", ctx)


def _text(problem: BaseException | str) -> str:
    """A message of the library's knows its options, which `str` would forget."""
    first = next(iter(getattr(problem, "args", ())), None)
    return first if isinstance(first, str) and first == str(problem) else str(problem)


def _sentence(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}." if error.filename else f"{error.strerror}."
    if isinstance(error, ValueError | ImportError | OSError):
        return in_flags(_text(error))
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
            note(_text(message), label="Warning")

    with warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = show
        yield


@click.group(
    cls=_Group,
    commands=[
        commands.demo, commands.auto, commands.fit, commands.predict, commands.forecast,
        commands.update, commands.adapt, commands.inspect, commands.compare, commands.complete,
        commands.certify, reproduce,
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
