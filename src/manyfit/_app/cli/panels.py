"""A new model's file, which --wide turns into one row for each value."""

import shlex
from contextlib import suppress
from dataclasses import replace

import click

from manyfit._app.cli import console, tables
from manyfit._app.cli.options import Reading, Roles
from manyfit._app.cli.roles import listed_or_none, read_factors
from manyfit._app.files import wide
from manyfit._app.files.columns import kind_of, read_column
from manyfit._app.files.sheet import Sheet, Wide

_LEAST_TIMES = 4  # columns named by times, for a table to look like a panel


def read(
    file: str, reading: Reading, roles: Roles, weight: str | None = None
) -> tuple[Sheet, Roles]:
    """The sheet, and the roles of its columns."""
    if roles.wide and not (roles.task or roles.time):
        raise click.UsageError(
            "--wide needs --task if the other columns are times, or --time if they are tasks."
        )
    expected = [*roles.task, *roles.time, *([] if roles.wide else roles.target)]
    sheet = tables.read(file, reading, expected)
    if roles.wide:
        return _lengthened(sheet, roles, weight)
    has_target = any(sheet.find(name) or sheet.find(name.split(",")[0]) for name in roles.target)
    if advice := _advice(sheet, roles, has_target):
        if not has_target:
            lack = "There is no --target."
            for name in roles.target[:1]:
                lack = f"--target {name!r} is not a column of {sheet.source}; {sheet.suggest(name)}"
            raise ValueError(f"{lack} {advice}")
        console.note(advice)
    if not roles.target:
        raise click.UsageError("Say which column to predict, with --target COLUMN.")
    return sheet, roles


def _lengthened(sheet: Sheet, roles: Roles, weight: str | None) -> tuple[Sheet, Roles]:
    if len(roles.target) > 1:
        raise click.UsageError("With --wide, --target is one name, for the values in the columns.")
    given = {
        "--task": roles.task, "--time": roles.time, "--drop": roles.drop,
        "--categorical": roles.categorical,
    }  # fmt: skip
    taken = {name for flag, names in given.items() for name in sheet.columns(names, flag)}
    taken |= {name for factor in read_factors(sheet, roles.factor).values() for name in factor}
    taken |= set(listed_or_none(sheet, roles.text, "--text"))
    taken |= {sheet.find(name) or "" for name in (weight, roles.exposure, roles.trials) if name}
    others = [name for name in sheet.names if name not in taken]
    kept = [name for name in sheet.names if name in taken]
    value = roles.target[0] if roles.target else "value"
    if not roles.time:
        layout = Wide("times", "time", value, kept)
    elif seasons := wide.season_headers(sheet, others):
        layout = Wide("seasons", "month" if len(seasons) > 4 else "quarter", value, kept)
    else:
        layout = Wide("tasks", "series" if sheet.find("task") else "task", value, kept)
    headers = wide.HEADERS[layout.across](sheet, others)
    _check_headers(sheet, headers, others, layout)
    if layout.across == "tasks":
        roles = replace(roles, task=(*roles.task, layout.header))
    else:
        roles = replace(roles, time=(*roles.time, layout.header))
    return wide.lengthen(sheet, headers, layout), replace(roles, target=(value,))


def _check_headers(sheet: Sheet, headers: dict[str, str], others: list[str], layout: Wide) -> None:
    if not headers:
        wanted = "holds numbers"
        if layout.across == "times":
            wanted = "is named by a time, such as 2024-01; months with no year need --time YEAR too"
        raise ValueError(f"With --wide, no other column of {sheet.source} {wanted}.")
    again = wide.time_headers(sheet, [name for name in others if name not in headers])
    if layout.across == "times" and len(set(again.values()) & set(headers.values())) > 1:
        raise ValueError(
            f"{sheet.source} has several columns for each time, such as {next(iter(headers))!r} "
            f"and {next(iter(again))!r}; leave one set out with --drop, or give each time a row."
        )


def _advice(sheet: Sheet, roles: Roles, has_target: bool) -> str | None:
    """For a table that looks like a wide panel."""
    target = sheet.find(roles.target[0]) if has_target else None
    if has_target and (len(roles.target) > 1 or not any(map(str.isdigit, target or ""))):
        return None
    times = wide.time_headers(sheet, sheet.names)
    if len(times) >= _LEAST_TIMES and (target is None or times.get(target) == target):
        task = shlex.quote(next(filter(None, map(sheet.find, roles.task)), sheet.names[0]))
        return f"If it has a column for each time, use manyfit auto --task {task} --wide."
    time = next(filter(None, map(sheet.find, roles.time)), sheet.names[0])
    with suppress(ValueError):  # this is only advice
        if has_target or not sheet.text(time).is_unique().all():
            return None
        is_time = bool(roles.time) or kind_of(read_column(sheet, time, "date")) == "date"
        if is_time and len(wide.task_headers(sheet, [n for n in sheet.names if n != time])) > 1:
            return f"If it has a column for each task, use --time {shlex.quote(time)} --wide."
    return None
