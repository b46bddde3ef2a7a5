"""From the arguments of `fit` to a study: roles, clean values, and rows in a fixed order."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from manyfit._checks import Message, Option, preview
from manyfit._default.folds import is_nested
from manyfit._default.plain import VALIDATED_ROWS
from manyfit._default.ranges import find_own_ranges, unknown_range
from manyfit._default.study import Study
from manyfit._estimators.default.later_rows import set_aside_last
from manyfit._estimators.default.screening import Screening, report_typos
from manyfit._estimators.default.target import Target
from manyfit._methods.time.fit import rough_links
from manyfit._model.design import EMPTY, Design
from manyfit._model.terms.base import Inputs
from manyfit._predictors.outlook import Outlook
from manyfit._table.assignment import Assignment
from manyfit._table.blocks import block_slices, block_sources, stand_in
from manyfit._table.copies import find_observations, stacked_counts
from manyfit._table.features import TASK_MEAN
from manyfit._table.reading import Reading
from manyfit._table.roles import Roles
from manyfit._table.schema import Schema
from manyfit._table.table import Table
from manyfit._table.task_index import warn_if_all_distinct
from manyfit._table.typos import LEFT_OUT
from manyfit._typing import Floats, Ints

FEW_COPIES = 0.3  # of the rows; the plain model takes fewer for rows that are equal by chance


@dataclass(frozen=True)
class Prepared:
    roles: Roles
    study: Study
    origin: Ints  # each of the study's rows, as a row of X
    weight_unit: float
    notes: list[str]
    outlook: Outlook | None = None
    n_left_out: int = 0  # rows of X, as typos


def prepare(
    table: Table, assignment: Assignment, target: Target, weight: Floats, *, weights: str,
    is_plain: bool, is_linear: bool, may_center: bool = False, typos: str = "auto",
) -> Prepared:  # fmt: skip
    counted = weight > 0
    reading = Reading.of(table, assignment, counted, is_plain)
    reading = replace(reading, inputs=replace(reading.inputs, trials=target.trials))
    origin, count, notes = _independent(reading.inputs, target.y, weight, weights, is_plain)
    weight_unit = float(weight.sum() / count.sum())
    if not is_plain:
        reading = reading.with_nested_ids(table, target.y, counted, origin)
    groupings, features, inputs = reading.groupings, reading.features, reading.inputs
    task = inputs.levels[:, 0] if assignment.task else np.zeros(table.n_rows, int)

    trust = np.zeros(table.n_rows)
    trust[origin] = 1.0
    screening = Screening(
        table, features, assignment.exposure, target, inputs, trust, is_linear,
        judges_target=not assignment.has_precisions,  # an imprecise study lies far out
    )  # fmt: skip
    if typos == "auto":
        notes += report_typos(screening.find(is_plain=is_plain))
    kept, fences, given = trust[origin] > 0, screening.fences, target.y
    n_left_out = round(weight_unit * (count / weight[origin])[~kept].sum())
    unusual = set_aside_last(inputs, given, trust > 0, [c.row for c in screening.found[LEFT_OUT]])
    excess = None if screening.target.y is given else given - screening.target.y
    notes += screening.take_out_changes()
    kept = trust[origin] > 0
    inputs, target, count, origin = screening.inputs, screening.target, count[kept], origin[kept]
    if assignment.task and not assignment.has_precisions:  # a study is often one row
        where = table.names[assignment.task[0]] if table.names else assignment.task[0]
        warn_if_all_distinct(len(groupings[0].index), len(origin), where)

    if not is_plain or len(origin) <= VALIDATED_ROWS:
        by_row, by_column = _fixed_order(inputs.take(origin), task[origin], target.y[origin])
        origin, count = origin[by_row], count[by_row]
        if not is_plain:
            names = [(table.describe(f.column), f.part or "") for f in features]
            order = sorted(range(len(features)), key=lambda j: (by_column[j], names[j]))
            features = [features[j] for j in order]
            inputs = replace(inputs, values=inputs.values[:, order])
            fences = fences and fences.take(order)
    inputs, y, ranges = _take(inputs, origin), target.y[origin], None
    likelihood = target.likelihood(y).start(y, count, inputs.offset)[0]
    if may_center and assignment.task:
        numeric = np.flatnonzero([f.levels is None and f.part is None for f in features])
        z = rough_links(likelihood, y, count, np.tile(inputs.offset[:, None], likelihood.n_outputs))
        ranges = find_own_ranges(inputs.values, numeric, task[origin], len(groupings[0].index), z)
    if ranges is not None:
        inputs = replace(inputs, values=ranges.split(inputs.values, task[origin]))
        features += [replace(features[j], part=TASK_MEAN) for j in ranges.places]

    n_categories = np.array([feature.n_levels for feature in features], int)
    design = Design.learn(
        inputs.values, n_categories, count, contrasts=is_plain, clip=not is_linear
    )
    inputs = replace(inputs, design=design.matrix(inputs.values))
    groupings = [
        replace(ids, is_nested=bool(assignment.task) and is_nested(own, inputs.levels[:, 0]))
        for ids, own in zip(groupings, inputs.levels.T, strict=True)
    ]
    schema = Schema(table.n_columns, table.names, table.own_library, assignment.task, {})
    roles = Roles(
        schema, groupings, features, design, assignment.exposure, assignment.time, ranges,
        reading.time, blocks=tuple(reading.blocks), fences=fences, unusual=unusual,
        trials=assignment.trials,
    )  # fmt: skip
    study = Study(
        inputs, y, count, likelihood, [len(ids.index) for ids in groupings], n_categories,
        design.source, blocks=block_slices(roles.blocks),
        excess=None if excess is None else excess[origin], changes=screening.changes,
        for_new_tasks=None if ranges is None else partial(unknown_range, ranges, design, inputs),
    )  # fmt: skip
    notes += reading.notes + column_notes(roles, assignment, reading.renaming)
    outlook = Outlook.learn(table, roles, origin, inputs)
    return Prepared(roles, study, origin, weight_unit, notes, outlook, n_left_out)


def _independent(
    inputs: Inputs, y: Floats, weight: Floats, meaning: str, is_plain: bool
) -> tuple[Ints, Floats, list[str]]:
    """The rows of X that are independent observations, what each counts for, and notes."""
    origin, notes = np.flatnonzero(weight), []
    # A group with no successes has a row of weight 0, which shows that the table is stacked.
    stacked = None
    if meaning == "auto" and len(origin) < len(y):
        stacked = stacked_counts(*_identity(inputs), y, weight)
    given, taken = (weight, meaning) if stacked is None else (stacked, "repeats")
    rows, count = observations(_take(inputs, origin), y[origin], given[origin], taken, is_plain)
    if rows is not None and (merged := len(origin) - len(rows)) > 0:
        notes.append(f"{merged:,} row(s) repeat others, and were merged with them.")
    if meaning == "auto" and np.ptp(weight[origin]) and inputs.trials is None:
        are_counts = count.sum() > len(origin) + 0.5
        reading = f"counts of {count.sum():,.0f} observations" if are_counts else "relative"
        other = Option("weights", "relative" if are_counts else "repeats")
        notes.append(
            Message(f"The weights were read as {reading}; if they are not, set ", other, ".")
        )
    return origin if rows is None else origin[rows], count, notes


def _take(inputs: Inputs, rows: Ints) -> Inputs:
    """Without a copy if these are all the rows in their order."""
    return inputs if np.array_equal(rows, np.arange(len(inputs))) else inputs.take(rows)


def observations(
    inputs: Inputs, y: Floats, weight: Floats, meaning: str, is_plain: bool
) -> tuple[Ints | None, Floats]:
    """The rows that are independent observations, or None for all, and what each counts for."""
    rows, count = find_observations(*_identity(inputs), y, weight, meaning).rows()
    if is_plain and rows is not None and len(y) >= len(rows) > (1 - FEW_COPIES) * len(y):
        return None, weight if meaning == "repeats" else weight / weight.mean()
    return rows, count


def _identity(inputs: Inputs) -> tuple[Floats, Ints]:
    """Everything that tells a task's rows apart, and the task."""
    task = inputs.levels[:, 0] if inputs.levels.shape[1] else np.zeros(len(inputs), int)
    X = stand_in(inputs.values, inputs.sparse)
    if inputs.levels.shape[1] > 1 or inputs.offset.any():
        X = np.column_stack([X, inputs.levels[:, 1:], inputs.offset])
    return X if inputs.trials is None else np.column_stack([X, inputs.trials]), task


def _fixed_order(inputs: Inputs, task: Ints, y: Floats) -> tuple[Ints, list[tuple[float, ...]]]:
    """Rows by task and then at random, and a key for each feature, from their contents alone.

    So neither folds nor trees depend on the order of the rows or of the columns, or on units.
    """

    def standard(column: Floats) -> Floats:
        column = np.where(np.isnan(column), np.fmax.reduce(column, initial=0.0), column)
        column = (column - column.min()) / (np.ptp(column) or 1.0)
        return (column - column.mean()) / (column.std() or 1.0)

    target = standard(y)
    mixture, keys = np.pi * target + standard(inputs.offset), []
    more = [] if inputs.sparse is None else [inputs.sparse @ inputs.sparse.mean(axis=0)]
    for column in map(standard, [*inputs.values.T, *inputs.levels.T.astype(float), *more]):
        keys.append(tuple(round(float(column @ own) / len(y), 6) for own in (target, column**2)))
        mixture += column * (2 + np.sin(1000 * sum(keys[-1])))
    # A fast-turning but continuous scramble, which rounding does not reorder. Rows that are
    # equal are independent observations by now, so each is moved along by a number of its own.
    first = np.argsort(mixture.round(7), kind="stable")
    sorted_mixture = mixture.round(7)[first]
    mixture[first] += (
        math.e * (np.arange(len(y)) - np.searchsorted(sorted_mixture, sorted_mixture)) ** 2
    )
    return np.lexsort((np.sin(1000 * mixture).round(6), task)), keys


def column_notes(roles: Roles, assignment: Assignment, explained: Sequence[int] = ()) -> list[str]:
    many = [ids for ids in roles.groupings if ids.role == "category"]
    used = {*roles.term_columns().tolist(), *(ids.columns[0] for ids in many)}
    used |= {*block_sources(roles.blocks).tolist(), *explained, *roles.time_columns[1:]}
    idle = [j for j in assignment.feature_columns(roles.schema.n_columns) if j not in used]
    empty = np.unique(roles.term_columns()[roles.design.level == EMPTY]).tolist()
    ranged = sorted(f.column for f in roles.features if f.part == TASK_MEAN)
    notes = [
        f"{roles.name(ids.columns)!r} has {len(ids.index):,} categories, so it is a factor."
        for ids in many
    ]
    for columns, what in (
        (idle, "are constant, and were not used"),
        (empty, "have empty cells, which count as a value of their own"),
        (ranged, "have a range of their own in each task, and are measured from its mean"),
    ):
        if columns:
            notes.append(f"These columns {what}: {preview(map(roles.schema.name, columns), 10)}.")
    return notes
