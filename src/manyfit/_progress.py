"""Progress bars on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Report = Callable[[str, float], None]
"""Takes what is being done, and the share of the work that is finished."""

_instead: ContextVar[Report | None] = ContextVar("instead", default=None)


def silent(description: str, done: float) -> None:
    """Report nothing."""


def part(report: Report, index: int, count: int) -> Report:
    """The reporter for one of `count` equal parts of the work."""
    return lambda description, done: report(description, (index + done) / count)


@contextmanager
def reported_to(report: Report) -> Iterator[None]:
    """Inside, `report` takes the place of the bars."""
    token = _instead.set(report)
    try:
        yield
    finally:
        _instead.reset(token)


@contextmanager
def progress(verbose: bool | int) -> Iterator[Report]:
    """Give a reporter that draws a bar if `verbose`."""
    if not verbose:
        yield silent
        return
    if (report := _instead.get()) is not None:
        yield report
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeElapsedColumn(),
    )
    with bars.Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        job = bar.add_task("Starting", total=1.0)
        yield lambda description, done: bar.update(job, description=description, completed=done)
        bar.update(job, description="Done", completed=1.0)
