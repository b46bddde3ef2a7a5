"""`update` and `adapt`: from more rows of a table to a predictor that has learned them."""

from dataclasses import replace

import numpy as np

from manyfit._checks import Message, Option, preview, warn
from manyfit._default.update import learn_rows
from manyfit._estimators.default.screening import Screening
from manyfit._estimators.default.target import Target
from manyfit._predictors.roles import RolePredictor
from manyfit._table.roles import Ids, Roles
from manyfit._table.table import as_table
from manyfit._table.targets import read_sample_weight
from manyfit._typing import Bools, Ints, UserTable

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
    weight = read_sample_weight(sample_weight, table.n_rows)
    if sample_weight is not None:
        weight = weight / predictor.weight_unit
    target = Target.read(y, weight > 0, model.loss, classes=predictor.labels)
    extended = [ids.extended(table, places, weight > 0) for ids in roles.groupings]
    groupings, sources = [ids for ids, _ in extended], [source for _, source in extended]
    roles = replace(roles, groupings=groupings)
    inputs = roles.cells(table, places, "ignore")
    moved = [replace(own, column=places[own.column]) for own in roles.table_features]
    exposure = None if roles.exposure is None else places[roles.exposure]
    screening = Screening(table, moved, exposure, target, inputs, (weight > 0).astype(float))
    screening.run(is_plain=predictor.is_plain)
    weight, counted = weight * screening.trust, screening.trust > 0
    inputs = screening.inputs.take(counted)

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
