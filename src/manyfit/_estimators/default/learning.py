"""`update` and `adapt`: from more rows of a table to a predictor that has learned them."""

from dataclasses import replace

import numpy as np

from manyfit._checks import Message, Option, preview, warn
from manyfit._default.update import learn_rows
from manyfit._estimators.default.later_rows import screen_later
from manyfit._estimators.default.screening import Screening, circumstances
from manyfit._estimators.default.target import Target
from manyfit._model.changes import Change, Changes
from manyfit._model.terms.base import Inputs
from manyfit._predictors.roles import RolePredictor
from manyfit._table.roles import Ids, Roles
from manyfit._table.table import Table, as_table
from manyfit._table.targets import read_sample_weight
from manyfit._typing import Bools, Floats, Ints, UserTable

LATER_ROWS = "The model has learned from more rows since it was fitted, which these figures omit."


def learn(
    predictor: RolePredictor, X: UserTable, y: UserTable, sample_weight: UserTable, forget: bool
) -> RolePredictor:
    """With `forget`, the tasks of X start again from the prior, and crossed levels stay."""
    table, roles, model = as_table(X), predictor.roles, predictor.model
    is_series = model.last_time is not None
    if not (roles.groupings or is_series) or (forget and not roles.has_task):
        raise ValueError(
            "This model has no task, so there are no effects to learn from more rows; fit it anew."
        )
    places = roles.schema.align(table, predictor.estimator)
    given = None if sample_weight is None else read_sample_weight(sample_weight, table.n_rows)
    target = Target.later(predictor, table, y, given)
    weight = target.later_weights(predictor, given)
    extended = [ids.extended(table, places, weight > 0) for ids in roles.groupings]
    groupings, sources = [ids for ids, _ in extended], [source for _, source in extended]
    roles = replace(roles, groupings=groupings)
    inputs = replace(roles.cells(table, places, "ignore"), trials=target.trials)
    steps: list[Change] = []
    if predictor.typos == "auto":
        # The target is judged as it was given, and not as it was moved into the loss's range.
        is_number = target.classes is None and target.trials is None
        raw = Target.read(y, weight > 0, "auto") if is_number else target
        roles, screening, steps = _screened(
            predictor, roles, sources, table, places, raw, inputs, weight
        )
        target = replace(
            target, y=np.where(screening.target.y == raw.y, target.y, screening.target.y)
        )
        inputs, weight = screening.inputs, weight * screening.trust
    counted = weight > 0
    if not counted.any():
        return replace(predictor, roles=replace(predictor.roles, unusual=_of_old(roles, sources)))
    inputs = inputs.take(counted)

    sizes, free = [], []
    for g, (ids, source) in enumerate(zip(groupings, sources, strict=True)):
        old = np.append(predictor.sizes[g], 0)[source]
        new = np.bincount(inputs.levels[:, g] + 1, minlength=len(source) + 1)[1:]
        if forget and g == 0:
            _warn_if_fewer(roles, old, new)
        free.append(_start_again(ids, source, new > 0) if forget else new > 0)
        sizes.append(np.where(source < 0, 0, old) + new * free[-1])
    if roles.ranges is not None:
        ranges = roles.ranges.renumbered(sources[0], inputs.values, inputs.levels[:, 0])
        roles = replace(roles, ranges=ranges)
    model, inputs = model.renumbered(sources), roles.encoded(inputs)
    if steps and not forget:
        earlier = [] if model.changes is None else model.changes.listed()
        model = replace(model, changes=Changes.of(earlier + steps))
    model = learn_rows(model, inputs, target.y[counted], weight[counted], free, forget)
    if sizes:
        later = np.bincount(inputs.levels[:, 0] + 1, minlength=len(sizes[0]) + 1)[1:]
        later = later / sizes[0].clip(min=1)
        model = replace(model, relearned=model.relearned + (1 - model.relearned) * later)
    notes = [note for note in predictor.summary.notes if note != LATER_ROWS]
    summary = replace(predictor.summary, notes=[*notes, LATER_ROWS])
    outlook = predictor.outlook and predictor.outlook.extended(table, places, counted, inputs)
    return replace(
        predictor, roles=roles, model=model, sizes=sizes, summary=summary, outlook=outlook
    )


def _screened(
    predictor: RolePredictor, roles: Roles, sources: list[Ints], table: Table, places: list[int],
    target: Target, cells: Inputs, weight: Floats,
) -> tuple[Roles, Screening, list[Change]]:  # fmt: skip
    """`roles` have the new levels, whose old numbers are in `sources`."""
    if roles.fences is not None:
        roles = replace(
            roles, fences=roles.fences.opened(cells.values, circumstances([], cells).task)
        )
    cells = roles.fenced(cells, table, places)
    moved = [replace(feature, column=places[feature.column]) for feature in roles.table_features]
    exposure = None if roles.exposure is None else places[roles.exposure]
    screening = Screening(table, moved, exposure, target, cells, np.sign(weight))
    levels = cells.levels.copy()
    for g, source in enumerate(sources):
        levels[:, g] = np.append(source, -1)[levels[:, g]]
    source = sources[0] if sources else np.zeros(1, int)
    last = np.full(source.max() + 2, np.nan)
    if roles.unusual is not None:
        last[: len(roles.unusual)] = roles.unusual
    as_known = predictor.roles.encoded(replace(cells, levels=levels))
    unusual, steps = screen_later(
        screening, predictor.model, as_known, weight, last[source], predictor.is_plain
    )
    return replace(roles, unusual=None if np.isnan(unusual).all() else unusual), screening, steps


def _of_old(roles: Roles, sources: list[Ints]) -> Floats | None:
    if roles.unusual is None or not sources:
        return roles.unusual
    return roles.unusual[sources[0] >= 0]


def _start_again(ids: Ids, source: Ints, is_present: Bools) -> Bools:
    """Mark in `source` the levels that forget, and return those that the new rows are to fit."""
    if ids.is_nested:  # as the task is in itself
        source[is_present] = -1
    return source < 0


def _warn_if_fewer(roles: Roles, old: Ints, new: Ints) -> None:
    fewer = np.flatnonzero((new > 0) & (new < old))
    if len(fewer):
        replaced = (
            f"adapt replaces what was learned of {preview(roles.groupings[0].index.labels[fewer])} "
            f"from {old[fewer].sum():,} rows with a fit on only {new[fewer].sum():,}. "
        )
        warn(Message(replaced, "To add these rows to the old ones, call ", Option("update"), "."))
