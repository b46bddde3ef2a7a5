"""The `reproduce` command."""

from pathlib import Path

import click

from manyfit._app.cli.console import as_json


@click.command()
@click.argument("name", required=False)
@click.option(
    "-o",
    "--output",
    "folder",
    type=click.Path(file_okay=False, writable=True, path_type=Path),
    default=".",
    help="The folder for NAME.png and NAME.json; by default the current one.",
)
@click.option("--list", "list_only", is_flag=True, help="List the experiments.")
@click.option("--quick", is_flag=True, help="Run a small version, to try the command.")
def reproduce(name: str | None, folder: Path, list_only: bool, quick: bool) -> None:
    """Run one of the sources' experiments, and write its figure and its numbers.

    Each takes up to two minutes. With no NAME, the experiments are listed.
    """
    from manyfit._app import reproduce as _reproduce
    from manyfit._model.atomic import atomic_write

    if list_only or name is None:
        for known, description in _reproduce.EXPERIMENTS.items():
            click.echo(f"{known:<18} {description}")
        return
    name = name.lower().replace("_", "-")
    if name not in _reproduce.EXPERIMENTS:
        listed = ", ".join(_reproduce.EXPERIMENTS)
        raise click.UsageError(f"There is no experiment {name!r}; choose from {listed}.")
    paths = folder / f"{name}.png", folder / f"{name}.json"
    try:
        folder.mkdir(parents=True, exist_ok=True)  # now, so that a bad path costs no waiting
        with atomic_write(paths[0]) as picture, atomic_write(paths[1]) as numbers:
            result = _reproduce.run(name, quick)
            result.figure.savefig(picture, format="png")
            numbers.write(f"{as_json(result.numbers)}\n".encode())
    except OSError as error:
        raise click.ClickException(
            f"Cannot write to {str(folder)!r}: {error.strerror or error}. Choose another with -o."
        ) from None
    click.echo(f"{result.summary}\nWrote {paths[0]} and {paths[1]}.".lstrip())
