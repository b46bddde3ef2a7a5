"""The flags that several commands share, gathered into one record for each purpose."""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any

import click

Command = Callable[..., Any]  # click passes each flag's value by name

SHARINGS = (
    "auto", "independent", "pooled", "mean", "graph", "joint-sparse", "trace-norm",
    "random-effects", "dictionary", "multilinear", "sparse", "outlier-tasks", "ordered",
)  # fmt: skip
MODELS = ("linear", "network", "subcategories", "matrix", "tensor")

TABLE = click.Path(exists=True, allow_dash=True)
MODEL = click.Path(exists=True, dir_okay=False)
OUTPUT = click.Path(dir_okay=False, readable=False)


@dataclass(frozen=True)
class Reading:
    sheet: str | None = None
    separator: str | None = None
    decimal: str | None = None
    dates: str | None = None
    encoding: str | None = None
    header_row: int | None = None
    last_year: int | None = None
    missing: tuple[str, ...] = ()


@dataclass(frozen=True)
class Roles:
    task: tuple[str, ...] = ()
    target: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    classify: bool | None = None
    factor: tuple[str, ...] = ()
    time: tuple[str, ...] = ()
    exposure: str | None = None
    trials: str | None = None
    text: tuple[str, ...] = ()
    wide: bool = False


@dataclass(frozen=True)
class Method:
    sharing: tuple[str, ...] = ()
    edges: str | None = None
    kernel: str | None = None
    loss: str | None = None
    alpha: float | None = None
    seed: int | None = None
    jobs: int | None = None
    settings: tuple[str, ...] = ()
    weights: str | None = None
    typos: str | None = None


@dataclass(frozen=True)
class Auto:
    loss: str | None = None
    order: str | None = None
    shared: str | None = None
    slopes: tuple[str, ...] = ()
    interaction: tuple[str, ...] = ()
    encoder: str | None = None
    gaps: str | None = None
    typos: str | None = None
    noise: str | None = None
    weights: str | None = None
    folds: int | None = None
    seed: int | None = None
    jobs: int | None = None


class _Name(click.Choice[str]):
    """Takes TraceNorm and trace_norm for trace-norm too, and sums such as trace-norm+sparse."""

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        known = {re.sub("[-_]", "", name): name for name in self.choices}
        names = [known.get(re.sub("[-_ ]", "", name.lower()), name) for name in value.split("+")]
        check = super().convert
        return "+".join(check(name, param, ctx) for name in names)


class _Loss(_Name):
    """The losses of auto. The library's list is imported only when it is needed."""

    def __init__(self) -> None:
        self.case_sensitive = True

    @functools.cached_property
    def choices(self) -> tuple[str, ...]:  # type: ignore[override]
        from manyfit._model.likelihoods import CLASS_LOSSES, NUMBER_LOSSES

        return ("auto", *NUMBER_LOSSES, *CLASS_LOSSES)


class _LossOption(click.Option):
    def get_help_record(self, ctx: click.Context) -> tuple[str, str]:
        return "--loss NAME", f"{', '.join(_Loss().choices)}."


def is_for_classes(loss: str | None) -> bool | None:
    """None if the name settles nothing."""
    from manyfit._model.likelihoods import CLASS_LOSSES, LOSSES, Hinge

    return loss in (*CLASS_LOSSES, Hinge.name) if loss in LOSSES else None


def with_flags(command: Command, options: Sequence[Command]) -> Command:
    return functools.reduce(lambda inner, option: option(inner), reversed(options), command)


def _gathered(name: str, record: type, *options: Command) -> Command:
    """A decorator that adds `options`, and passes their values as one `record` called `name`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gather(**values: Any) -> Any:
            given = {f.name: values.pop(f.name) for f in fields(record) if f.name in values}
            return command(**values, **{name: record(**given)})

        return with_flags(gather, options)

    return decorate


def _separator(ctx: click.Context, param: click.Parameter, value: str | None) -> str | None:
    if value is None:
        return None
    names = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " ", "pipe": "|"}
    mark = names.get(value.lower(), value)
    if len(mark) != 1 or not mark.isascii() or mark.isalnum() or mark in '"\r\n':
        raise click.BadParameter(f"{value!r} is not one mark such as ';', or the word tab.")
    return mark


def _decimal(ctx: click.Context, param: click.Parameter, value: str | None) -> str | None:
    marks = {None: None, "point": ".", ".": ".", "comma": ",", ",": ","}
    if value not in marks:
        raise click.BadParameter(f"{value!r} is neither point nor comma.")
    return marks[value]


def _quiet(ctx: click.Context, param: click.Parameter, value: bool) -> None:
    ctx.meta["manyfit.quiet"] = value


def columns(*flags: str, help: str, required: bool = False) -> Command:
    return click.option(*flags, metavar="COLUMN", multiple=True, required=required, help=help)


reading = _gathered(
    "reading",
    Reading,
    click.option("--sheet", metavar="NAME", help="A workbook's sheet, by name or number."),
    click.option("--separator", metavar="MARK", callback=_separator, help="Such as ';' or tab."),
    click.option("--decimal", metavar="point|comma", callback=_decimal, help="The decimal mark."),
    click.option(
        "--dates",
        type=click.Choice(["day-first", "month-first", "serial"]),
        help="How to read 01/02/2024, or serial for a spreadsheet's day numbers.",
    ),
    click.option(
        "--last-year",
        metavar="YEAR",
        type=click.IntRange(1100, 9999),
        help="The latest year that two digits can mean.",
    ),
    click.option("--encoding", metavar="NAME", help="Such as cp1251 or shift-jis."),
    click.option(
        "--header-row",
        metavar="ROW",
        type=click.IntRange(min=0),
        help="The row with the columns' names, or 0 for none.",
    ),
    click.option("--missing", metavar="WORD", multiple=True, help="A word that means no value."),
)

_TASK = columns("--task", help="The column that says whose row it is. Repeat it for several.")
_TARGET = "What to predict. Repeat it for several, each of which is then a task."
_ROLES = (
    columns("--drop", help="A column to leave out. All others are features."),
    columns("--categorical", help="A column to read as categories, though it holds numbers."),
    click.option(
        "--classify/--regress", default=None, help="Overrule what the target's values suggest."
    ),
)

_EXPOSURE = click.option(
    "--exposure", metavar="COLUMN", help="What a count is proportional to, such as years at risk."
)
roles = _gathered(
    "roles", Roles, _TASK, columns("--target", required=True, help=_TARGET), *_ROLES, _EXPOSURE
)
every_role = _gathered(
    "roles",
    Roles,
    _TASK,
    columns("--target", help=_TARGET),
    *_ROLES,
    columns("--factor", help="A further column of ids. A:B is each combination of two."),
    columns("--time", help="The dates or numbers to forecast along. Repeat it for year and week."),
    click.option(
        "--wide",
        is_flag=True,
        help="The other columns are the times of each --task, or the tasks at each --time.",
    ),
    _EXPOSURE,
    click.option("--trials", metavar="COLUMN", help="Of which the target counts the successes."),
    columns("--text", help="A column of free text, or the word none. [default: from the data]"),
)

_SEED_AND_JOBS = (
    click.option("--seed", type=click.IntRange(min=0), metavar="N", help="[default: 0]"),
    click.option("--jobs", type=int, metavar="N", help="Threads. [default: all]"),
)
_WEIGHTS = click.option(
    "--weights",
    type=click.Choice(["auto", "repeats", "relative", "precision"]),
    help="Whether --weight counts repeated rows, matters only in its ratios or, for auto, is one "
    "over each row's known variance.",
)
_TYPOS = click.option(
    "--typos", type=click.Choice(["auto", "keep"]), help="keep takes every value as it is."
)

auto = _gathered(
    "auto",
    Auto,
    click.option("--loss", type=_Loss(), cls=_LossOption),
    click.option("--order", metavar="A,B,C", help="The classes from lowest to highest."),
    click.option(
        "--shared", type=click.Choice(["auto", "linear", "trees"]), help="What all tasks share."
    ),
    columns(
        "--slopes",
        help="A feature whose effect varies by task, or the word none. 'dose|site' varies by a "
        "factor, and 'dose||site' without correlations.",
    ),
    click.option(
        "--interaction", metavar="A:B", multiple=True, help="Features whose product has an effect."
    ),
    click.option(
        "--gaps",
        type=click.Choice(["unknown", "zero"]),
        help="zero: a period with no row had a target of 0.",
    ),
    click.option("--encoder", metavar="NAME", help="A pretrained sentence encoder for the text."),
    _TYPOS,
    click.option(
        "--noise", type=click.Choice(["auto", "shared", "task"]), help="Whether it varies by task."
    ),
    _WEIGHTS,
    click.option("--folds", type=click.IntRange(min=2), metavar="N", help="For validation."),
    *_SEED_AND_JOBS,
)

_TUNING = (
    click.option("--alpha", type=float, help="The penalty's strength. [default: from the data]"),
    click.option(
        "--set",
        "settings",
        metavar="NAME=VALUE",
        multiple=True,
        help="Any parameter of the estimator, its sharing or its kernel, such as rank=3.",
    ),
    *_SEED_AND_JOBS,
)

tuning = _gathered("method", Method, *_TUNING)

method = _gathered(
    "method",
    Method,
    click.option(
        "--sharing",
        type=_Name(SHARINGS),
        metavar="NAME",
        multiple=True,
        help=f"What the tasks share: {', '.join(SHARINGS)}, or a sum such as trace-norm+sparse. "
        "Repeat it to try several.",
    ),
    click.option("--edges", type=TABLE, help="For graph: a table of task, task and any weight."),
    click.option("--kernel", metavar="NAME", help="For curves: rbf, poly, tanimoto or linear."),
    click.option(
        "--loss", metavar="NAME", help="squared, huber, absolute, poisson; logistic, hinge."
    ),
    _WEIGHTS,
    _TYPOS,
    *_TUNING,
)

quiet = click.option(
    "-q", "--quiet", is_flag=True, expose_value=False, callback=_quiet, help="No notes or progress."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
weight = click.option("--weight", metavar="COLUMN", help="How many times each row counts.")
report = click.option(
    "--report", type=OUTPUT, metavar="HTML", help="Write a page on the model and how good it is."
)
table_output = click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, readable=False, allow_dash=True),
    help="A .csv, .tsv, .xlsx, .parquet or .json file. [default: CSV on standard output]",
)
known_target = columns("--target", help="The true values. [default: the column used in fit]")
